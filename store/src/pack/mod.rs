//! Builds a store from table files, streaming, in bounded memory.

mod arrange;
mod pages;
mod scatter;

use std::path::Path;
use std::sync::Arc;

use tilefeed_block_io::{Backend, Host, Route, Storage};
use tilefeed_cpu::RowFormat;
use tilefeed_plan::Placement;

use self::arrange::Arrangement;
use self::pages::PageWriter;
use crate::bulk::Bulk;
use crate::error::{Error, Result, require};
use crate::format::{
    Geometry, Manifest, PAGE_BYTES_DEFAULT, SUPERBLOCKS_BYTES, Superblock, TableEntry, check_names,
};
use crate::source::{Source, is_table_file};
use crate::units::{ALIGN, Offset, to_u32};

/// Writes a store of one or more tables.
///
/// The store appears at its path whole and durable, or not at all: after a failure or a kill,
/// whatever was there before is untouched.
#[derive(Debug)]
pub struct Packer<'a> {
    tables: Vec<(&'a Source, Option<&'a Placement>)>,
    page_bytes: usize,
    window_bytes: usize,
    storage: Arc<dyn Storage>,
}

/// What [`Packer::write`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Packed {
    /// The size of the store.
    pub store_bytes: u64,
    /// The pages of all its tables.
    pub pages: u64,
    /// How the writes reached the disk.
    pub route: Route,
}

impl Default for Packer<'_> {
    fn default() -> Self {
        Self {
            tables: Vec::new(),
            page_bytes: PAGE_BYTES_DEFAULT,
            window_bytes: 32 << 20,
            storage: Arc::new(Host::new(Backend::Auto)),
        }
    }
}

impl<'a> Packer<'a> {
    /// A packer with no tables yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a table under its source's name, in id order if there is no placement. Rows past
    /// the end of a placement follow it in id order.
    #[must_use]
    pub fn table(mut self, source: &'a Source, placement: Option<&'a Placement>) -> Self {
        self.tables.push((source, placement));
        self
    }

    /// The size of a page: a power of two from 4 KiB, the default, to 64 KiB.
    #[must_use]
    pub fn page_bytes(mut self, bytes: usize) -> Self {
        self.page_bytes = bytes;
        self
    }

    /// How much of a table is reordered in memory at a time; 32 MiB by default. Packing with a
    /// placement holds two windows, and widens them if the table is too large for so few.
    #[must_use]
    pub fn window_bytes(mut self, bytes: usize) -> Self {
        self.window_bytes = bytes;
        self
    }

    /// The file layer to write through; by default this machine's, with its best back end.
    #[must_use]
    pub fn storage(mut self, storage: Arc<dyn Storage>) -> Self {
        self.storage = storage;
        self
    }

    /// How many rows of `format` share a page: the number to plan for.
    ///
    /// # Errors
    /// If the page size is not allowed, or the rows are too wide for a store.
    pub fn rows_per_page(&self, format: RowFormat) -> Result<u32> {
        Ok(to_u32(self.geometry(format)?.rows_per_block))
    }

    /// Writes the store, calling `progress` with the bytes written so far and in all.
    ///
    /// # Errors
    /// If a placement does not fit its table, a name is used twice, `path` is a table file, or
    /// I/O fails.
    pub fn write(
        &self,
        path: impl AsRef<Path>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Packed> {
        let path = path.as_ref();
        check_names(self.tables.iter().map(|(source, _)| source.name())).map_err(Error::Invalid)?;
        require!(
            !is_table_file(&*self.storage, path),
            "{} is a table file, which a store may not replace",
            path.display()
        );
        let drafts: Vec<_> = self
            .tables
            .iter()
            .map(|&(source, placement)| {
                Draft::new(source, placement, self.geometry(source.format())?)
            })
            .collect::<Result<_>>()?;

        let file = self
            .storage
            .create(path)
            .map_err(Error::io(path, "create"))?;
        let page_area_bytes: usize = drafts.iter().map(Draft::page_area_bytes).sum();
        file.allocate((SUPERBLOCKS_BYTES + page_area_bytes) as u64)
            .map_err(Error::io(path, "reserve space"))?;
        let mut bulk = Bulk::new(&*self.storage, &file, path)?;

        let (mut done, total) = (0, drafts.iter().map(Draft::work_bytes).sum());
        let mut advance = |bytes: usize| {
            done += bytes as u64;
            progress(done, total);
        };
        let mut end = Offset(0) + SUPERBLOCKS_BYTES;
        let tables: Vec<_> = drafts
            .iter()
            .map(|draft| draft.write(&mut bulk, &mut end, self.window_bytes, &mut advance))
            .collect::<Result<_>>()?;
        let pages = tables.iter().map(TableEntry::pages).sum();

        let manifest = bulk.append_section(&mut end, &Manifest { tables }.encode())?;
        let superblock = Superblock {
            generation: 1,
            store_bytes: end.0,
            manifest,
        }
        .encode();
        for copy in [0, ALIGN] {
            bulk.flush()?;
            bulk.write(Offset(0) + copy, &superblock)?;
        }
        bulk.finish_writes()?;
        self.storage
            .publish(&*file)
            .map_err(Error::io(path, "publish"))?;
        Ok(Packed {
            store_bytes: end.0,
            pages,
            route: bulk.route().clone(),
        })
    }

    fn geometry(&self, format: RowFormat) -> Result<Geometry> {
        Geometry::new(format.row_bytes(), self.page_bytes).map_err(Error::Invalid)
    }
}

/// A table that has been checked and laid out, but not yet written.
struct Draft<'a> {
    source: &'a Source,
    geometry: Geometry,
    blocks: u32,
    arrangement: Option<Arrangement>,
}

impl<'a> Draft<'a> {
    fn new(source: &'a Source, placement: Option<&Placement>, geometry: Geometry) -> Result<Self> {
        let arrangement = placement
            .map(|placement| Arrangement::new(source, placement, &geometry))
            .transpose()?;
        let blocks = match &arrangement {
            Some(arrangement) => arrangement.blocks(),
            None => block_count(source, geometry.blocks_for(source.rows()))?,
        };
        Ok(Self {
            source,
            geometry,
            blocks,
            arrangement,
        })
    }

    fn page_area_bytes(&self) -> usize {
        self.blocks as usize * self.geometry.block_bytes
    }

    /// Rows in a new order are written twice: near their place, then in it.
    fn work_bytes(&self) -> u64 {
        let copies = self.arrangement.as_ref().map_or(0, Arrangement::copies);
        (self.page_area_bytes() + copies * self.geometry.row_bytes) as u64
    }

    fn write(
        &self,
        bulk: &mut Bulk,
        end: &mut Offset,
        window_bytes: usize,
        advance: &mut dyn FnMut(usize),
    ) -> Result<TableEntry> {
        let Self {
            source,
            geometry,
            blocks,
            ..
        } = *self;
        let build = getrandom::u64()
            .map_err(|cause| Error::io(bulk.path(), "draw a build number")(cause.into()))?;
        let first_block = std::mem::replace(end, *end + self.page_area_bytes());
        let mut pages = PageWriter::new(geometry, build, first_block);
        match &self.arrangement {
            Some(arrangement) => {
                scatter::write(source, arrangement, window_bytes, &mut pages, bulk, advance)?;
            }
            None => pages.write_in_order(source, bulk, advance)?,
        }
        let checksums = bulk.append_section(end, pages.checksums())?;
        let index = self
            .arrangement
            .as_ref()
            .map(|arrangement| arrangement.index.bytes());
        Ok(TableEntry {
            name: source.name().to_owned(),
            format: source.format(),
            geometry,
            rows: source.rows(),
            build,
            first_block,
            blocks,
            pinned_rows: self
                .arrangement
                .as_ref()
                .map_or(0, |arrangement| arrangement.pinned_rows),
            checksums,
            index: index
                .map(|bytes| bulk.append_section(end, bytes))
                .transpose()?,
        })
    }
}

fn block_count(source: &Source, blocks: u64) -> Result<u32> {
    u32::try_from(blocks).map_err(|_| {
        Error::Invalid(format!(
            "{} needs {blocks} pages, and a table has at most {}: use larger pages",
            source.path().display(),
            u32::MAX
        ))
    })
}
