//! Streams a table as a snapshot has it: its pages, checked, with the updates laid over them.

use super::snapshot::{Snapshot, UpdatedRow};
use crate::bulk::Bulk;
use crate::error::{Error, Result, zeroed};
use crate::format::Kind;
use crate::layout::{BadPage, Layout};
use crate::pack::Visit;
use crate::units::{BlockId, Place, RowId, to_u32, to_usize};

const STEP_BYTES: usize = 4 << 20;

/// The rows of one table of a snapshot.
pub(crate) struct CurrentRows<'a> {
    snapshot: &'a Snapshot,
    table: usize,
    layout: &'a Layout,
    updated: &'a [UpdatedRow],
    bulk: Bulk<'a>,
    /// For a row that does not come from the page at hand.
    spare: Vec<u8>,
}

impl<'a> CurrentRows<'a> {
    pub(crate) fn new(
        snapshot: &'a Snapshot,
        table: usize,
        updated: &'a [UpdatedRow],
    ) -> Result<Self> {
        let layout = snapshot.base.layout(table);
        Ok(Self {
            snapshot,
            table,
            layout,
            updated,
            bulk: Bulk::new(&snapshot.base.drives)?,
            spare: zeroed(layout.entry.geometry.block_bytes, "a scan")?,
        })
    }

    /// Visits each row once: in the order of their homes, and the inserted ones last.
    pub(crate) fn stream(mut self, visit: &mut Visit) -> Result<()> {
        let (layout, entry) = (self.layout, &self.layout.entry);
        let (geometry, residents) = (entry.geometry, self.residents()?);
        let resident = |place| {
            let number = geometry.number_of(place);
            let row = residents
                .as_ref()
                .map_or(Some(number), |rows| rows[to_usize(number)].checked_sub(1));
            row.filter(|&row| row < entry.rows).map(RowId)
        };
        let step = STEP_BYTES
            .div_ceil(geometry.block_bytes)
            .min(entry.blocks as usize)
            .max(1);
        let mut buffer: Vec<u8> = zeroed(step * geometry.block_bytes, "a scan")?;
        for first in (0..entry.blocks as usize).step_by(step) {
            let blocks =
                &mut buffer[..step.min(entry.blocks as usize - first) * geometry.block_bytes];
            // What cannot be read keeps its old bytes, and fails its checksum like any damage.
            let start = first * geometry.block_bytes;
            self.bulk
                .stream(0, entry.area, start..start + blocks.len(), |chunk| {
                    if let Ok(bytes) = chunk.bytes {
                        blocks[chunk.range.start - start..][..bytes.len()].copy_from_slice(bytes);
                    }
                })?;
            for (block, bytes) in (to_u32(first)..)
                .map(BlockId)
                .zip(blocks.chunks(geometry.block_bytes))
            {
                let is_sound = layout.check_pages(layout.first_page(block), bytes).is_ok();
                for slot in 0..to_u32(geometry.rows_per_block) {
                    let Some(row) = resident(Place { block, slot }) else {
                        continue;
                    };
                    match self.updated.binary_search_by_key(&row.0, |it| it.row.0) {
                        Ok(at) => visit(row, self.updated_row(at))?,
                        Err(_) if is_sound => visit(row, &bytes[geometry.slot_range(slot)])?,
                        Err(_) => visit(row, self.rescue(row)?)?,
                    }
                }
            }
        }
        for at in self.updated.partition_point(|it| it.row.0 < entry.rows)..self.updated.len() {
            visit(self.updated[at].row, self.updated_row(at))?;
        }
        Ok(())
    }

    /// For each slot, one more than the row whose home it is, or zero. `None` in id order.
    fn residents(&self) -> Result<Option<Vec<u64>>> {
        let entry = &self.layout.entry;
        if !entry.has(Kind::Index) {
            return Ok(None);
        }
        let mut rows: Vec<u64> = zeroed(
            entry.blocks as usize * entry.geometry.rows_per_block,
            "a scan",
        )?;
        for row in 0..entry.rows {
            let home = self
                .layout
                .places(RowId(row))
                .next()
                .expect("every row has a home");
            if std::mem::replace(&mut rows[to_usize(entry.geometry.number_of(home))], row + 1) != 0
            {
                let cause = format!("the index of {:?} gives two rows one home", entry.name);
                return Err(Error::bad_file(&self.bulk.drives.site.path)(cause));
            }
        }
        Ok(Some(rows))
    }

    fn updated_row(&mut self, at: usize) -> &[u8] {
        let row = &mut self.spare[..self.layout.entry.geometry.row_bytes];
        let is_there = self.snapshot.tables[self.table]
            .updates
            .get(self.updated[at].id, row);
        assert!(is_there, "the list was made from this overlay");
        row
    }

    /// Finds a sound copy of a row whose home has failed on the first mirror.
    fn rescue(&mut self, row: RowId) -> Result<&[u8]> {
        let (layout, entry, drives) = (self.layout, &self.layout.entry, self.bulk.drives);
        let mut page = 0;
        for place in layout.places(row) {
            page = layout.first_page(place.block);
            for mirror in 0..drives.mirrors() {
                let start = entry.geometry.block_start(place.block);
                if self
                    .bulk
                    .read(mirror, entry.area, start, &mut self.spare)
                    .is_ok()
                    && layout.check_pages(page, &self.spare).is_ok()
                {
                    return Ok(&self.spare[entry.geometry.slot_range(place.slot)]);
                }
            }
        }
        Err(Error::Damaged {
            path: drives.site.path.clone(),
            table: entry.name.clone(),
            row: row.0,
            page,
            cause: format!("{}, or cannot be read", BadPage::CAUSE),
        })
    }
}
