//! What is held in memory to find and check the rows on one table's pages.

use crate::bulk::Bulk;
use crate::error::{Error, Result, zeroed};
use crate::format::{Directory, Fingerprint, Index, Kind, Places, Spot, TableEntry, page_checksum};
use crate::units::{BlockId, Place, RowId, to_u32, to_usize};

/// A page that failed its checksum, counted from the table's first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BadPage(pub(crate) u64);

impl BadPage {
    pub(crate) const CAUSE: &str = "fails its checksum";
}

pub(crate) struct Layout {
    pub(crate) entry: TableEntry,
    checksums: Vec<u8>,
    pub(crate) places: Places,
    pub(crate) keys: Option<Directory>,
    pub(crate) default_row: Option<Vec<u8>>,
    /// Present in a side file.
    pub(crate) fingerprint: Option<Fingerprint>,
    /// The first blocks of the table, which hold the pinned rows.
    pub(crate) pinned: Vec<u8>,
    /// Those of them that are damaged, in rising order.
    pub(crate) unpinned: Vec<BlockId>,
}

impl Layout {
    /// Reads the table's sections, but none of its pages.
    pub(crate) fn load(entry: TableEntry, bulk: &mut Bulk) -> Result<Self> {
        let (name, path) = (&entry.name, &bulk.drives.site.path);
        let refuse = |cause| Error::bad_file(path)(format!("table {name:?}: {cause}"));
        let mut read = |kind, what| {
            let section = entry.sections.get(&kind);
            section
                .map(|&section| bulk.read_section(section, &format!("the {what} of {name:?}")))
                .transpose()
        };
        let TableEntry {
            geometry,
            rows,
            blocks,
            ..
        } = entry;
        let checksums = read(Kind::Checksums, "checksums")?.unwrap_or_default();
        let slots = u64::from(blocks) * geometry.rows_per_block as u64;
        let places = match (read(Kind::Index, "index")?, read(Kind::Copies, "index")?) {
            (Some(bytes), _) => Index::decode(bytes, &geometry, rows, blocks).map(Places::Listed),
            (_, Some(bytes)) => Directory::decode(bytes, slots).map(Places::Sparse),
            _ => Ok(Places::InOrder),
        };
        let keys = read(Kind::Keys, "keys")?.map(|bytes| decode_keys(bytes, rows));
        let fingerprint =
            read(Kind::Fingerprint, "fingerprint")?.map(|bytes| Fingerprint::decode(&bytes));
        Ok(Self {
            places: places.map_err(refuse)?,
            keys: keys.transpose().map_err(refuse)?,
            default_row: read(Kind::DefaultRow, "default row")?,
            fingerprint: fingerprint.transpose().map_err(refuse)?,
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

    /// Memory for checksums, and for finding rows.
    pub(crate) fn index_bytes(&self) -> usize {
        self.checksums.len()
            + self.places.memory_bytes()
            + self.keys.as_ref().map_or(0, Directory::memory_bytes)
    }

    /// The places of a row, its home first. In a side file there may be none.
    pub(crate) fn places(&self, row: RowId) -> impl Iterator<Item = Place> {
        self.places.of(&self.entry.geometry, row)
    }

    /// The row, if it is held in memory.
    #[inline]
    pub(crate) fn pinned_row(&self, row: RowId) -> Option<&[u8]> {
        if self.pinned.is_empty() {
            return None;
        }
        let (geometry, home) = (&self.entry.geometry, self.places(row).next()?);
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

fn decode_keys(bytes: Vec<u8>, rows: u64) -> Result<Directory, String> {
    let keys = Directory::decode(bytes, rows)?;
    let is_whole = keys.len() as u64 == rows && keys.find_repeat().is_none();
    match is_whole && keys.has_each_value_once().map_err(|it| it.to_string())? {
        true => Ok(keys),
        false => Err("it does not have one key for each row".to_owned()),
    }
}
