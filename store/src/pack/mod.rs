//! Builds a store from table files, streaming, in bounded memory.

mod arrange;
mod claim;
mod draft;
mod pages;
mod scatter;

use std::path::Path;
use std::sync::Arc;

use tilefeed_block_io::{Backend, Host, Route, Storage};
use tilefeed_cpu::RowFormat;
use tilefeed_plan::Placement;

use self::draft::Draft;
use crate::bulk::Bulk;
use crate::drives::Drives;
use crate::error::{Error, Result};
use crate::format::{
    Geometry, Manifest, PAGE_BYTES_DEFAULT, SUPERBLOCKS_BYTES, Section, Superblock, TableEntry,
    check_names,
};
use crate::source::Source;
use crate::units::{Offset, to_u32};

/// Writes a store of one or more tables.
///
/// A file appears at its path whole and durable, or not at all: after a failure or a kill,
/// whatever was there before is untouched. A device is overwritten where it lies, and then holds
/// the whole store or nothing that opens.
#[derive(Debug)]
pub struct Packer<'a> {
    tables: Vec<(&'a Source, Option<&'a Placement>)>,
    page_bytes: usize,
    window_bytes: usize,
    overwrite: bool,
    storage: Arc<dyn Storage>,
}

/// What [`Packer::write`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Packed {
    /// The space that the store takes on each of its drives.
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
            overwrite: false,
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

    /// Allows a device to be overwritten whatever it holds. Otherwise it must hold a store, or
    /// be blank.
    #[must_use]
    pub fn overwrite(mut self, allowed: bool) -> Self {
        self.overwrite = allowed;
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

    /// Writes the store to a path or a [`DriveSet`](crate::DriveSet), calling `progress` with
    /// the bytes written so far and in all.
    ///
    /// # Errors
    /// If a placement does not fit its table, a name is used twice, `path` is a table file or a
    /// device that is too small or [occupied](Error::Occupied), or I/O fails.
    pub fn write(
        &self,
        path: impl AsRef<Path>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Packed> {
        let path = path.as_ref();
        check_names(self.tables.iter().map(|(source, _)| source.name())).map_err(Error::Invalid)?;
        let drives = Drives::create(&self.storage, path)?;

        // Everything is laid out first, so that a drive that is too small is left as it was.
        let mut end = Offset(0) + SUPERBLOCKS_BYTES;
        let mut drafts = Vec::new();
        for &(source, placement) in &self.tables {
            let geometry = self.geometry(source.format())?;
            drafts.push(Draft::new(
                source,
                placement,
                geometry,
                drives.stripes,
                &mut end,
            )?);
        }
        let tables = drafts.iter().map(|draft| draft.entry.clone()).collect();
        let mut manifest = Section::reserve(&mut end, Manifest { tables }.encode().len());
        let mut bulk = Bulk::new(&drives)?;
        claim::claim(&mut bulk, end.0, self.overwrite)?;

        let (mut done, total) = (0, drafts.iter().map(Draft::work_bytes).sum());
        let mut advance = |bytes: usize| {
            done += bytes as u64;
            progress(done, total);
        };
        let tables: Vec<_> = drafts
            .into_iter()
            .map(|draft| draft.write(&mut bulk, self.window_bytes, &mut advance))
            .collect::<Result<_>>()?;
        let pages = tables.iter().map(TableEntry::pages).sum();
        bulk.write_section(&mut manifest, &Manifest { tables }.encode())?;
        let (store_bytes, stripes) = (end.0, drives.stripes);
        claim::commit(
            &mut bulk,
            Superblock {
                generation: 1,
                store_bytes,
                manifest,
                stripe: 0,
                stripes,
            },
        )?;
        Ok(Packed {
            store_bytes,
            pages,
            route: bulk.route().clone(),
        })
    }

    fn geometry(&self, format: RowFormat) -> Result<Geometry> {
        Geometry::new(format.row_bytes(), self.page_bytes).map_err(Error::Invalid)
    }
}
