//! Checks every page of a store, and works out what any damage costs.

use crate::bulk::{Bulk, CHUNK_BYTES};
use crate::error::Result;
use crate::format::{SUPERBLOCKS_BYTES, Superblock};
use crate::store::Store;
use crate::table::Layout;
use crate::units::{ALIGN, BlockId, Offset, RowId};

/// What [`Store::verify`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// The pages that were checked.
    pub pages: u64,
    /// How many of the two superblocks are damaged. A store opens with either.
    pub damaged_superblocks: usize,
    /// One entry for each table that has a damaged page.
    pub damage: Vec<Damage>,
}

/// The damage to one table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The table's name.
    pub table: String,
    /// Pages that fail their checksum or cannot be read, counted from the table's first.
    pub pages: Vec<u64>,
    /// Rows that have no sound copy, and so cannot be looked up.
    pub lost_rows: Vec<u64>,
}

impl Verified {
    /// Whether nothing is damaged.
    pub fn is_sound(&self) -> bool {
        self.damaged_superblocks == 0 && self.damage.is_empty()
    }
}

impl Store {
    /// Reads and checks every page, calling `progress` with the pages done so far and in all.
    /// The rest of the store was checked when it was opened.
    ///
    /// # Errors
    /// Only if I/O cannot be set up or fails as a whole. Damage is in the report.
    pub fn verify(&self, mut progress: impl FnMut(u64, u64)) -> Result<Verified> {
        let shared = &*self.shared;
        let mut bulk = Bulk::new(&*shared.storage, &shared.file, &shared.path)?;
        let mut superblocks = [0; SUPERBLOCKS_BYTES];
        bulk.read(Offset(0), &mut superblocks)?;
        let damaged_superblocks = superblocks
            .chunks(ALIGN)
            .filter(|copy| !Superblock::is_sound(copy))
            .count();

        let (mut done, total) = (
            0,
            shared.tables.iter().map(|table| table.entry.pages()).sum(),
        );
        let mut damage = Vec::new();
        for table in &shared.tables {
            let pages = damaged_pages(table, &mut bulk, |pages| {
                done += pages;
                progress(done, total);
            })?;
            if !pages.is_empty() {
                let lost_rows = lost_rows(table, &pages);
                damage.push(Damage {
                    table: table.entry.name.clone(),
                    pages,
                    lost_rows,
                });
            }
        }
        Ok(Verified {
            pages: total,
            damaged_superblocks,
            damage,
        })
    }
}

fn damaged_pages(
    table: &Layout,
    bulk: &mut Bulk,
    mut advance: impl FnMut(u64),
) -> Result<Vec<u64>> {
    let (page_bytes, area_bytes) = (
        table.entry.geometry.page_bytes,
        table.entry.page_area_bytes(),
    );
    let (mut damaged, mut unread) = (Vec::new(), Vec::new());
    bulk.stream(table.entry.first_block, area_bytes, |at, chunk| {
        let end = area_bytes.min(at + CHUNK_BYTES);
        let pages = (at / page_bytes) as u64..(end / page_bytes) as u64;
        advance(pages.end - pages.start);
        match chunk {
            Ok(chunk) => damaged.extend(pages.zip(chunk.chunks(page_bytes)).filter_map(
                |(page, bytes)| table.check_pages(page, bytes).is_err().then_some(page),
            )),
            Err(_) => unread.extend(pages),
        }
        Ok(())
    })?;
    // One bad sector fails a whole chunk, so its pages get a read each.
    for page in unread {
        bulk.stream(table.page_offset(page), page_bytes, |_, bytes| {
            if !bytes.is_ok_and(|bytes| table.check_pages(page, bytes).is_ok()) {
                damaged.push(page);
            }
            Ok(())
        })?;
    }
    damaged.sort_unstable();
    Ok(damaged)
}

fn lost_rows(table: &Layout, damaged_pages: &[u64]) -> Vec<u64> {
    let blocks: Vec<BlockId> = damaged_pages
        .iter()
        .map(|&page| table.block_of(page))
        .collect();
    let is_lost = |&row: &u64| {
        table
            .places(RowId(row))
            .all(|place| blocks.binary_search(&place.block).is_ok())
    };
    (0..table.entry.rows).filter(is_lost).collect()
}
