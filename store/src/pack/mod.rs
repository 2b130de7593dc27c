//! Builds a store from table files, streaming, in bounded memory.

mod arrange;
mod claim;
mod draft;
mod generation;
mod pages;
mod scatter;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use tilefeed_block_io::{Backend, Host, Route, Storage};
use tilefeed_cpu::RowFormat;
use tilefeed_plan::Placement;
use tracing::info_span;

pub(crate) use self::arrange::Arrangement;
pub(crate) use self::claim::{Expendable, claim};
pub(crate) use self::draft::{Draft, Shape, Visit};
pub(crate) use self::generation::Generation;
use crate::bulk::Bulk;
use crate::commit::commit;
use crate::drives::{Drives, Site};
use crate::encode::encode_rows;
use crate::error::{Error, Result, require};
use crate::format::{Geometry, Kind, PAGE_BYTES_DEFAULT, SUPERBLOCKS_BYTES, check_names};
use crate::keys::Keys;
use crate::source::Source;
use crate::units::{Offset, to_u32};

pub(crate) const WINDOW_BYTES_DEFAULT: usize = 32 << 20;

/// Writes a store of one or more tables, or a side file of replica pages.
///
/// A file appears at its path whole and durable, or not at all: after a failure or a kill,
/// whatever was there before is untouched. A device is overwritten where it lies, and then holds
/// the whole store or nothing that opens.
#[derive(Debug)]
pub struct Packer<'a> {
    tables: Vec<(&'a Source, Wanted<'a>)>,
    page_bytes: usize,
    window_bytes: usize,
    overwrite: bool,
    storage: Arc<dyn Storage>,
}

/// What to write of a source.
#[derive(Clone, Copy, Debug)]
enum Wanted<'a> {
    Table(Option<&'a Placement>, Option<&'a Keys>),
    Replicas(&'a [Vec<u32>]),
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
            window_bytes: WINDOW_BYTES_DEFAULT,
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
        self.tables.push((source, Wanted::Table(placement, None)));
        self
    }

    /// Adds a table whose rows are looked up by sparse keys. The placement is still in rows.
    #[must_use]
    pub fn keyed_table(
        mut self,
        source: &'a Source,
        placement: Option<&'a Placement>,
        keys: &'a Keys,
    ) -> Self {
        self.tables
            .push((source, Wanted::Table(placement, Some(keys))));
        self
    }

    /// Adds copies of some rows of a table that stays in place, each list of rows on one page.
    /// The result is a side file for [`StoreOptions::replicas`](crate::StoreOptions::replicas),
    /// and can hold no whole table.
    #[must_use]
    pub fn replicas(mut self, source: &'a Source, pages: &'a [Vec<u32>]) -> Self {
        self.tables.push((source, Wanted::Replicas(pages)));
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

    /// Writes the store to a path, or a `stripe:` or `mirror:` of paths, calling `progress` with
    /// the bytes written so far and in all.
    ///
    /// # Errors
    /// If a placement does not fit its table, a name is used twice, `path` is a table file or a
    /// device that is too small or [occupied](Error::Occupied), the store there has a
    /// [writer](Error::Locked), or I/O fails.
    pub fn write(
        &self,
        path: impl AsRef<Path>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Packed> {
        let path = path.as_ref();
        let _span = info_span!("pack", store = ?path).entered();
        check_names(self.tables.iter().map(|(source, _)| source.name())).map_err(Error::Invalid)?;
        let is_side = |(_, wanted): &(_, Wanted)| matches!(wanted, Wanted::Replicas(_));
        require!(
            self.tables.iter().all(is_side) || !self.tables.iter().any(is_side),
            "whole tables and replica pages cannot share a file"
        );
        let drives = Drives::create(&Site::new(&self.storage, path)?)?;
        let _locks = claim::lock(&drives)?;

        // Everything is laid out first, so that a drive that is too small is left as it was.
        let drafts = self
            .tables
            .iter()
            .map(|&(source, wanted)| self.draft(source, wanted));
        let generation = Generation::new(drafts.collect::<Result<_>>()?, drives.stripes);
        let (start, pages) = (Offset(0) + SUPERBLOCKS_BYTES, generation.pages());
        let mut bulk = Bulk::new(&drives)?;
        let expendable = match self.overwrite {
            true => Expendable::Anything,
            false => Expendable::AStore,
        };
        claim(&mut bulk, start.0 + generation.bytes(), expendable)?;

        let superblock = generation.write(start, self.window_bytes, &mut bulk, &mut progress)?;
        commit(&mut bulk, superblock)?;
        drives.publish()?;
        Ok(Packed {
            store_bytes: superblock.store_bytes,
            pages,
            route: bulk.route().clone(),
        })
    }

    fn draft(&self, source: &'a Source, wanted: Wanted<'a>) -> Result<Draft<'a>> {
        let shape = Shape {
            path: source.path(),
            name: source.name(),
            format: source.format(),
            geometry: self.geometry(source.format())?,
            rows: source.rows(),
        };
        let supply = Box::new(move |visit: &mut Visit| source.stream(visit));
        match wanted {
            Wanted::Table(placement, keys) => {
                let arrangement = placement
                    .map(|it| Arrangement::placed(&shape, it))
                    .transpose()?;
                let sections = keys.map(|keys| key_sections(&shape, keys)).transpose()?;
                Draft::new(shape, arrangement, sections.unwrap_or_default(), supply)
            }
            Wanted::Replicas(pages) => {
                require!(
                    !source.is_view(),
                    "replica pages hold the rows as the checkpoint has them, and cannot quantise"
                );
                let arrangement = Arrangement::copies_only(&shape, pages)?;
                Ok(Draft::new(shape, Some(arrangement), Vec::new(), supply)?.beside(source))
            }
        }
    }

    fn geometry(&self, format: RowFormat) -> Result<Geometry> {
        Geometry::new(format.row_bytes(), self.page_bytes).map_err(Error::Invalid)
    }
}

fn key_sections<'a>(shape: &Shape, keys: &'a Keys) -> Result<Vec<(Kind, Cow<'a, [u8]>)>> {
    let (
        Shape {
            name, rows, format, ..
        },
        count,
    ) = (*shape, keys.directory.len());
    require!(
        count as u64 == rows,
        "there are {count} keys for the {rows} rows of table {name:?}"
    );
    let mut sections = vec![(Kind::Keys, keys.directory.bytes().into())];
    if let Some(values) = &keys.default_row {
        let (given, width) = (values.len(), format.width());
        require!(
            given == width,
            "the default row has {given} values, and a row of table {name:?} has {width}"
        );
        let mut row = vec![0; format.row_bytes()];
        encode_rows(format, values, &mut row)
            .map_err(|cause| Error::Invalid(format!("the default row: {cause}")))?;
        sections.push((Kind::DefaultRow, row.into()));
    }
    Ok(sections)
}

fn random(path: &Path) -> Result<u64> {
    getrandom::u64().map_err(|cause| Error::io(path, "draw a build number")(cause.into()))
}
