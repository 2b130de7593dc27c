//! Checks every page on every drive of a store, and works out what any damage costs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::bulk::{Bulk, Chunk};
use crate::error::Result;
use crate::format::{Extent, SUPERBLOCKS_BYTES, Superblock};
use crate::store::{Shared, Store};
use crate::table::Layout;
use crate::units::{ALIGN, BlockId, Offset, RowId, to_usize};

/// What [`Store::verify`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// The pages that were checked, counting each mirror's.
    pub pages: u64,
    /// Faults outside the pages, which a spare superblock or another drive made up for.
    pub faults: Vec<String>,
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
    /// The drives that those are on.
    pub drives: Vec<PathBuf>,
    /// Rows that have no sound copy on any drive, and so cannot be looked up.
    pub lost_rows: Vec<u64>,
}

impl Verified {
    /// Whether nothing is damaged or missing.
    pub fn is_sound(&self) -> bool {
        self.faults.is_empty() && self.damage.is_empty()
    }
}

impl Store {
    /// Reads and checks all of the store, calling `progress` with the pages done so far and in
    /// all.
    ///
    /// # Errors
    /// Only if I/O cannot be set up or fails as a whole. Damage is in the report.
    pub fn verify(&self, mut progress: impl FnMut(u64, u64)) -> Result<Verified> {
        let Shared { drives, tables, .. } = &*self.shared;
        let mut bulk = Bulk::new(drives)?;
        let mut faults: Vec<_> = drives.missing().map(ToString::to_string).collect();
        for drive in 0..drives.members.len() {
            check_metadata(&self.shared, drive, &mut bulk, &mut faults);
        }

        let total = drives.mirrors() as u64 * tables.iter().map(|it| it.entry.pages()).sum::<u64>();
        let mut done = 0;
        let mut advance = |pages| {
            done += pages;
            progress(done, total);
        };
        let mut damage = Vec::new();
        for table in tables {
            let by_mirror: Vec<_> = (0..drives.mirrors())
                .map(|mirror| damaged_pages(table, mirror, &mut bulk, &mut advance))
                .collect::<Result<_>>()?;
            let (pages, at_fault): (BTreeSet<_>, BTreeSet<_>) =
                by_mirror.iter().flatten().copied().unzip();
            if !pages.is_empty() {
                damage.push(Damage {
                    table: table.entry.name.clone(),
                    pages: pages.into_iter().collect(),
                    drives: at_fault
                        .into_iter()
                        .map(|at| drives.members[at].path.clone())
                        .collect(),
                    lost_rows: lost_rows(table, &by_mirror),
                });
            }
        }
        Ok(Verified {
            pages: total,
            faults,
            damage,
        })
    }
}

fn check_metadata(store: &Shared, drive: usize, bulk: &mut Bulk, faults: &mut Vec<String>) {
    let name = store.drives.members[drive].path.display();
    for offset in (0..SUPERBLOCKS_BYTES).step_by(ALIGN) {
        let mut copy = [0; ALIGN];
        let read = bulk.read(drive, Extent::on_every_drive(Offset(0)), offset, &mut copy);
        if read.is_err() || !Superblock::is_sound(&copy) {
            faults.push(format!(
                "{name}: is damaged in the superblock at offset {offset}"
            ));
        }
    }
    let entries = store.tables.iter().map(|table| &table.entry);
    let sections = entries
        .flat_map(|entry| [Some(entry.checksums), entry.index])
        .flatten();
    for section in sections.chain([store.superblock.manifest]) {
        let read = bulk.read_section_on(drive, section, "its metadata");
        faults.extend(read.err().map(|fault| fault.to_string()));
    }
}

/// The bad pages of one mirror, each with its drive.
fn damaged_pages(
    table: &Layout,
    mirror: usize,
    bulk: &mut Bulk,
    advance: &mut impl FnMut(u64),
) -> Result<Vec<(u64, usize)>> {
    let (area, page_bytes) = (table.entry.area, table.entry.geometry.page_bytes);
    let pages_of = |chunk: &Chunk| {
        (chunk.range.start / page_bytes) as u64..(chunk.range.end / page_bytes) as u64
    };
    let (mut damaged, mut unread) = (Vec::new(), Vec::new());
    bulk.stream(mirror, area, 0..table.entry.page_area_bytes(), |chunk| {
        let pages = pages_of(&chunk);
        advance(pages.end - pages.start);
        let Ok(bytes) = chunk.bytes else {
            return unread.extend(pages);
        };
        for (page, bytes) in pages.zip(bytes.chunks(page_bytes)) {
            damaged.extend(
                table
                    .check_pages(page, bytes)
                    .is_err()
                    .then_some((page, chunk.drive)),
            );
        }
    })?;
    // One bad sector fails a whole chunk, so its pages get a read each.
    for page in unread {
        let start = to_usize(page) * page_bytes;
        bulk.stream(mirror, area, start..start + page_bytes, |chunk| {
            if !chunk
                .bytes
                .is_ok_and(|bytes| table.check_pages(page, bytes).is_ok())
            {
                damaged.push((page, chunk.drive));
            }
        })?;
    }
    Ok(damaged)
}

/// A lookup needs one drive on which a whole block is sound.
fn lost_rows(table: &Layout, by_mirror: &[Vec<(u64, usize)>]) -> Vec<u64> {
    let blocks = |pages: &Vec<(u64, usize)>| {
        pages
            .iter()
            .map(|&(page, _)| table.block_of(page))
            .collect()
    };
    let lost = by_mirror
        .iter()
        .map(blocks)
        .reduce(|all: BTreeSet<BlockId>, one| &all & &one);
    let lost = lost.expect("a store has a drive");
    let is_lost = |&row: &u64| {
        table
            .places(RowId(row))
            .all(|place| lost.contains(&place.block))
    };
    (0..table.entry.rows).filter(is_lost).collect()
}
