//! Writes the next generation of a store: its pages, with the updates in them.
//!
//! This is a pack whose source is the store itself. The old pages are read from first to last,
//! whatever order their rows are in, since the packer can scatter rows that come in any order.

use std::borrow::Cow;

use tilefeed_plan::Placement;

use super::current::CurrentRows;
use super::snapshot::Snapshot;
use crate::base::load_manifest;
use crate::bulk::Bulk;
use crate::drives::Drives;
use crate::error::{Error, Result, require};
use crate::format::{Directory, Kind, LogEnd, Places, SUPERBLOCKS_BYTES, Superblock};
use crate::layout::Layout;
use crate::pack::{Arrangement, Draft, Generation, Shape, Visit, WINDOW_BYTES_DEFAULT};
use crate::table::Table;
use crate::units::{Offset, to_usize};
use crate::verify::damaged_pages;

pub(super) struct Compaction<'a> {
    old: Superblock,
    /// Where the old generation starts.
    old_start: Offset,
    generation: Generation<'a>,
}

impl<'a> Compaction<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, placements: &[(&Table, &Placement)]) -> Result<Self> {
        let draft = |table: usize| {
            let mut given = placements.iter().filter(|(it, _)| it.number == table);
            let placement = given.next().map(|&(_, placement)| placement);
            require!(
                given.next().is_none(),
                "table {:?} is given two placements",
                snapshot.base.tables[table].name
            );
            redraft(snapshot, table, placement)
        };
        let drafts = (0..snapshot.tables.len())
            .map(draft)
            .collect::<Result<_>>()?;
        Ok(Self {
            old: snapshot.superblock().expect("a writer has a store"),
            old_start: snapshot.base.start(),
            generation: Generation::new(drafts, snapshot.base.drives.stripes),
        })
    }

    /// Finds it a place: on new drives, or clear of the old generation and its log.
    pub(super) fn reserve(
        &self,
        drives: &Drives,
        is_fresh: bool,
        log_bytes_max: u64,
    ) -> Result<Offset> {
        let (front, back) = (Offset(0) + SUPERBLOCKS_BYTES, Offset(self.old.end()));
        let bytes = self.generation.bytes();
        let fits_in_front = |spare: u64| front.0 + bytes + spare <= self.old_start.0;
        let reserve = |start: Offset| {
            drives
                .reserve(start.0 + bytes, start.0 + bytes)
                .map(|()| start)
        };
        // With room to spare, the next log does not run into pages that a reader may still use.
        match is_fresh || fits_in_front(log_bytes_max.min(bytes)) {
            true => reserve(front),
            false => reserve(back).or_else(|full| fits_in_front(0).then_some(front).ok_or(full)),
        }
    }

    /// Writes all but the superblock.
    pub(super) fn write(
        self,
        start: Offset,
        bulk: &mut Bulk,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Superblock> {
        let written = self
            .generation
            .write(start, WINDOW_BYTES_DEFAULT, bulk, progress)?;
        read_back(bulk, &written)?;
        Ok(Superblock {
            generation: self.old.generation + 1,
            lineage: self.old.lineage,
            log: LogEnd {
                batches: self.old.log.batches,
                ..written.log
            },
            compacted_batches: self.old.log.batches,
            ..written
        })
    }
}

/// The new generation is about to be the only copy of the rows, so it is checked on every drive.
fn read_back(bulk: &mut Bulk, superblock: &Superblock) -> Result<()> {
    bulk.finish_writes()?;
    let (drives, manifest) = (bulk.drives, load_manifest(bulk, superblock)?);
    let listed = manifest.tables.iter().flat_map(|it| it.sections.values());
    for &section in listed.chain([&superblock.manifest]) {
        for drive in 0..drives.members.len() {
            bulk.read_section_on(drive, section, "the metadata that was just written")?;
        }
    }
    for entry in manifest.tables {
        let layout = Layout::load(entry, bulk)?;
        for mirror in 0..drives.mirrors() {
            if let [(_, drive), ..] = damaged_pages(&layout, mirror, bulk, &mut |_| {})?[..] {
                return Err(Error::read_back_changed(&drives.members[drive].path));
            }
        }
    }
    Ok(())
}

fn redraft<'a>(
    snapshot: &'a Snapshot,
    table: usize,
    placement: Option<&Placement>,
) -> Result<Draft<'a>> {
    let (layout, updated) = (snapshot.base.layout(table), snapshot.updated_rows(table));
    let entry = &layout.entry;
    let shape = Shape {
        path: &snapshot.base.drives.site.path,
        name: &entry.name,
        format: entry.format,
        geometry: entry.geometry,
        rows: snapshot.tables[table].rows,
    };
    let arrangement = match (placement, &layout.places) {
        (Some(placement), _) => Some(Arrangement::placed(&shape, placement)?),
        (None, Places::InOrder) => None,
        (None, _) => Some(Arrangement::extended(&shape, layout)?),
    };
    let mut sections = Vec::new();
    if let Some(keys) = &layout.keys {
        let inserted = updated.iter().filter(|it| it.row.0 >= entry.rows);
        let pairs = keys.iter().chain(inserted.map(|it| (it.id, it.row.0)));
        let bytes = match shape.rows == entry.rows {
            true => Cow::Borrowed(keys.bytes()),
            false => Cow::Owned(Directory::new(to_usize(shape.rows), pairs)?.into_bytes()),
        };
        sections.push((Kind::Keys, bytes));
    }
    sections.extend(
        layout
            .default_row
            .as_deref()
            .map(|row| (Kind::DefaultRow, row.into())),
    );
    let rows = move |visit: &mut Visit| CurrentRows::new(snapshot, table, &updated)?.stream(visit);
    Draft::new(shape, arrangement, sections, Box::new(rows))
}
