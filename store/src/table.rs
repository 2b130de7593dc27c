//! One table of an open store: what is known of it, and what is held in memory for it.

use std::path::Path;

use tilefeed_cpu::RowFormat;

use crate::bulk::Bulk;
use crate::engine::Reader;
use crate::error::{Error, Result, zeroed};
use crate::format::{Index, Spot, TableEntry, page_checksum};
use crate::store::Store;
use crate::units::{BlockId, Place, RowId, to_u32, to_usize};

/// A table of a [`Store`]. Cheap to clone, and shared between threads.
#[derive(Clone)]
pub struct Table {
    pub(crate) store: Store,
    pub(crate) number: usize,
}

impl Table {
    /// Opens a store that has one table, with the default options.
    ///
    /// # Errors
    /// As [`Store::open`], or if the store has several tables.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Store::open(path)?.table(None)
    }

    /// A reader with the default options, for this table and the others of its store.
    ///
    /// # Errors
    /// As [`Store::reader`].
    pub fn reader(&self) -> Result<Reader> {
        self.store.reader()
    }

    /// The store that holds this table.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The table's name.
    pub fn name(&self) -> &str {
        &self.layout().entry.name
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.layout().entry.rows
    }

    /// The stored type and the width of a row.
    pub fn format(&self) -> RowFormat {
        self.layout().entry.format
    }

    /// How the table lies on disk, and what it takes in memory.
    pub fn footprint(&self) -> Footprint {
        let layout = self.layout();
        let entry = &layout.entry;
        Footprint {
            page_bytes: entry.geometry.page_bytes,
            rows_per_page: entry.geometry.rows_per_block,
            pages: entry.pages(),
            in_id_order: layout.index.is_none(),
            replicas: layout.replicas(),
            pinned_rows: entry.pinned_rows,
            index_bytes: layout.checksums.len()
                + layout.index.as_ref().map_or(0, |index| index.bytes().len()),
            pinned_bytes: layout.pinned.len(),
            damaged_pinned_pages: layout.unpinned.len() * entry.geometry.pages_per_block(),
        }
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.store.shared.tables[self.number]
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Table")
            .field("name", &self.name())
            .field("store", &self.store)
            .finish()
    }
}

/// How a table lies on disk, and what it takes in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The size of a page.
    pub page_bytes: usize,
    /// The rows that fit on a page; 1 also when a row takes several pages.
    pub rows_per_page: usize,
    /// All pages, those of replicas and pinned rows included.
    pub pages: u64,
    /// Whether the table was packed without a placement.
    pub in_id_order: bool,
    /// Copies of rows beyond each row's first.
    pub replicas: u64,
    /// Rows that are held in memory.
    pub pinned_rows: u64,
    /// Memory for page checksums and for finding rows.
    pub index_bytes: usize,
    /// Memory for the pinned rows.
    pub pinned_bytes: usize,
    /// Pages of pinned rows that could not be loaded. Looking those rows up goes to the disk.
    pub damaged_pinned_pages: usize,
}

/// A page that failed its checksum, counted from the table's first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BadPage(pub(crate) u64);

impl BadPage {
    pub(crate) const CAUSE: &str = "fails its checksum";
}

/// All that a lookup needs to find and check a row.
pub(crate) struct Layout {
    pub(crate) entry: TableEntry,
    checksums: Vec<u8>,
    index: Option<Index>,
    /// The first blocks of the table, which hold the pinned rows.
    pinned: Vec<u8>,
    /// Those of them that are damaged, in rising order.
    unpinned: Vec<BlockId>,
}

impl Layout {
    /// Reads the table's sections, but none of its pages.
    pub(crate) fn load(entry: TableEntry, bulk: &mut Bulk) -> Result<Self> {
        let name = &entry.name;
        let checksums =
            bulk.read_section(entry.checksums, &format!("the checksums of {name:?}"))?;
        let index = entry.index.map(|section| {
            let bytes = bulk.read_section(section, &format!("the index of {name:?}"))?;
            Index::decode(bytes, &entry.geometry, entry.rows, entry.blocks).map_err(|cause| {
                Error::bad_file(&bulk.drives.path)(format!("table {name:?}: {cause}"))
            })
        });
        Ok(Self {
            index: index.transpose()?,
            entry,
            checksums,
            pinned: Vec::new(),
            unpinned: Vec::new(),
        })
    }

    /// Reads the blocks of the pinned rows. One that no mirror has sound is left to be read like
    /// any other, so that damage costs only the rows that it hit.
    pub(crate) fn pin(&mut self, bulk: &mut Bulk) -> Result<()> {
        let (geometry, mirror_count) = (self.entry.geometry, bulk.drives.mirrors());
        let blocks = to_usize(geometry.blocks_for(self.entry.pinned_rows));
        let mut pinned = zeroed(blocks * geometry.block_bytes, "pinned rows")?;
        // What cannot be read keeps its old bytes, and is judged by its checksum like the rest.
        let mut read = |mirror, range, pinned: &mut [u8]| {
            bulk.stream(mirror, self.entry.area, range, |chunk| {
                if let Ok(bytes) = chunk.bytes {
                    pinned[chunk.range].copy_from_slice(bytes);
                }
            })
        };
        read(0, 0..pinned.len(), &mut pinned)?;
        let mut unpinned = Vec::new();
        for block in (0..to_u32(blocks)).map(BlockId) {
            let start = geometry.block_start(block);
            let range = start..start + geometry.block_bytes;
            let mut mirrors = 0..mirror_count;
            while self
                .check_pages(self.first_page(block), &pinned[range.clone()])
                .is_err()
            {
                let Some(mirror) = mirrors.next() else {
                    unpinned.push(block);
                    break;
                };
                read(mirror, range.clone(), &mut pinned)?;
            }
        }
        (self.pinned, self.unpinned) = (pinned, unpinned);
        Ok(())
    }

    pub(crate) fn replicas(&self) -> u64 {
        self.index.as_ref().map_or(0, Index::replicas)
    }

    /// The places of a row: at least one, and its home first.
    pub(crate) fn places(&self, row: RowId) -> impl Iterator<Item = Place> {
        let mut listed = self.index.as_ref().map(|index| index.places(row));
        let mut only = listed
            .is_none()
            .then(|| self.entry.geometry.place_in_order(row));
        std::iter::from_fn(move || only.take().or_else(|| listed.as_mut()?.next()))
    }

    pub(crate) fn home(&self, row: RowId) -> Place {
        self.places(row).next().expect("every row has a home")
    }

    /// The row, if it is held in memory.
    pub(crate) fn pinned_row(&self, row: RowId) -> Option<&[u8]> {
        if self.pinned.is_empty() {
            return None;
        }
        let (geometry, home) = (&self.entry.geometry, self.home(row));
        let block = self.pinned.get(geometry.block_start(home.block)..)?;
        block
            .get(geometry.slot_range(home.slot))
            .filter(|_| self.unpinned.binary_search(&home.block).is_err())
    }

    pub(crate) fn locate(&self, block: BlockId) -> Spot {
        self.entry
            .area
            .locate(self.entry.geometry.block_start(block))
    }

    pub(crate) fn first_page(&self, block: BlockId) -> u64 {
        u64::from(block.0) * self.entry.geometry.pages_per_block() as u64
    }

    pub(crate) fn block_of(&self, page: u64) -> BlockId {
        BlockId(to_u32(
            to_usize(page) / self.entry.geometry.pages_per_block(),
        ))
    }

    /// Checks whole pages, of which the first is the table's page `first`.
    pub(crate) fn check_pages(&self, first: u64, pages: &[u8]) -> Result<(), BadPage> {
        let (stored, _) = self.checksums.as_chunks();
        for (page, bytes) in (first..).zip(pages.chunks(self.entry.geometry.page_bytes)) {
            let computed = page_checksum(self.entry.build, page, bytes);
            if computed != u32::from_le_bytes(stored[to_usize(page)]) {
                return Err(BadPage(page));
            }
        }
        Ok(())
    }
}
