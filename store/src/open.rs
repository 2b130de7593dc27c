//! Opens a store, or a checkpoint in place.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use tilefeed_block_io::{Backend, Host, Storage};
use tracing::info_span;

use crate::base::{Base, Body};
use crate::cache::{Cache, RowSizes};
use crate::drives::{Access, Drives, Site};
use crate::engine::Totals;
use crate::error::{Error, Result, require};
use crate::format::{SUPERBLOCKS_BYTES, Superblock};
use crate::source::{Source, SourceOptions};
use crate::store::{Schema, Shared, Store};
use crate::table::Table;
use crate::units::to_usize;
use crate::update::Snapshot;

/// How to open a [`Store`].
#[derive(Clone, Debug)]
pub struct StoreOptions {
    cache_bytes: usize,
    storage: Arc<dyn Storage>,
    source: SourceOptions,
    replicas: Option<PathBuf>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            cache_bytes: 32 << 20,
            storage: Arc::new(Host::new(Backend::Auto)),
            source: SourceOptions::new(),
            replicas: None,
        }
    }
}

impl StoreOptions {
    /// A cache of 32 MiB, and the best I/O back end that this machine allows.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most that the row cache may take, bookkeeping included. Zero turns it off.
    #[must_use]
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.cache_bytes = bytes;
        self
    }

    /// Reads this machine's files through one back end, which then works or fails.
    #[must_use]
    pub fn io(self, backend: Backend) -> Self {
        self.storage(Arc::new(Host::new(backend)))
    }

    /// Reads through another file layer.
    #[must_use]
    pub fn storage(mut self, storage: Arc<dyn Storage>) -> Self {
        self.storage = storage;
        self
    }

    /// Which tables of a checkpoint to serve, and how to read them; by default all that can be
    /// served. A packed store has no use for this.
    #[must_use]
    pub fn source(mut self, options: SourceOptions) -> Self {
        self.source = options;
        self
    }

    /// A side file from [`Packer::replicas`](crate::Packer::replicas), to use beside the
    /// checkpoint that it was built from. If the checkpoint's files have been touched or copied
    /// since, or the table has another name, opening reads all of the table to compare it.
    #[must_use]
    pub fn replicas(mut self, path: impl Into<PathBuf>) -> Self {
        self.replicas = Some(path.into());
        self
    }

    /// Opens a packed store, at a path or on a `stripe:` or `mirror:` of paths, or else a table
    /// file or checkpoint folder in place.
    ///
    /// Of a store this reads the index, the checksums, the pinned rows and the update log. Of a
    /// checkpoint it reads the headers.
    ///
    /// # Errors
    /// If a file cannot be read, is of no known kind, is cut short or is damaged outside its
    /// pages, or if the side file was built from another checkpoint.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        let path = path.as_ref();
        let _span = info_span!("open", store = ?path).entered();
        match self.packed(path)? {
            Some(store) => Ok(store),
            None => self.serve(path, self.source_options().open_all(path)?),
        }
    }

    /// Opens one table: that of this name, or with `None` the only one. Of a checkpoint it opens
    /// only the files that this table needs.
    ///
    /// # Errors
    /// As [`StoreOptions::open`], or if there is no such table.
    pub fn open_table<'a>(
        &self,
        path: impl AsRef<Path>,
        name: impl Into<Option<&'a str>>,
    ) -> Result<Table> {
        let (path, name) = (path.as_ref(), name.into());
        let _span = info_span!("open", store = ?path).entered();
        if let Some(store) = self.packed(path)? {
            return store.table(name);
        }
        let options = name
            .into_iter()
            .fold(self.source_options(), SourceOptions::tensor);
        self.serve(path, vec![options.open(path)?])?.table(None)
    }

    /// Serves these tables in place as one store, with one queue and one cache. They may come
    /// from different files.
    ///
    /// # Errors
    /// As [`StoreOptions::open`], or if there are none or two have the same name.
    pub fn open_sources(&self, sources: impl IntoIterator<Item = Source>) -> Result<Store> {
        let sources: Vec<_> = sources.into_iter().collect();
        let path = sources.first().map(|first| first.path().to_owned());
        self.serve(&path.unwrap_or_default(), sources)
    }

    /// Whether [`StoreOptions::open`] would read `path` in place: whether it is a folder, or a
    /// file that does not begin as a store does.
    #[doc(hidden)]
    pub fn is_checkpoint(&self, path: impl AsRef<Path>) -> bool {
        let (path, storage) = (path.as_ref(), &self.storage);
        if Site::new(storage, path).is_ok_and(|site| !site.is_set()) {
            let is_other = || {
                let file = storage.open(path).ok().filter(|file| !file.is_device())?;
                let mut start = vec![0; SUPERBLOCKS_BYTES.min(to_usize(file.size().ok()?))];
                file.read_exact_at(&mut start, 0).ok()?;
                Some(!Superblock::is_present(&start))
            };
            return matches!(storage.list(path), Ok(Some(_))) || is_other() == Some(true);
        }
        false
    }

    /// The store at `path`, or `None` if that is a checkpoint.
    fn packed(&self, path: &Path) -> Result<Option<Store>> {
        if matches!(self.storage.list(path), Ok(Some(_))) {
            return Ok(None);
        }
        let (drives, superblock) =
            match Drives::open(&Site::new(&self.storage, path)?, Access::Read) {
                Err(Error::NotAStore { .. }) if self.is_checkpoint(path) => return Ok(None),
                opened => opened?,
            };
        require!(
            self.replicas.is_none(),
            "{}: is a packed store, and only a checkpoint takes a side file of replicas",
            path.display()
        );
        self.share(path, Snapshot::load(drives, superblock)?)
            .map(Some)
    }

    fn source_options(&self) -> SourceOptions {
        self.source.clone().storage(Arc::clone(&self.storage))
    }

    fn serve(&self, path: &Path, sources: Vec<Source>) -> Result<Store> {
        let (drives, superblock) = match &self.replicas {
            Some(side) => {
                let (drives, superblock) =
                    Drives::open(&Site::new(&self.storage, side)?, Access::Read)?;
                (drives, Some(superblock))
            }
            None => (
                Drives::new(&Site::single(&self.storage, path), Vec::new(), 1),
                None,
            ),
        };
        self.share(
            path,
            Snapshot::new(Base::in_place(sources, drives, superblock)?),
        )
    }

    fn share(&self, path: &Path, snapshot: Snapshot) -> Result<Store> {
        let shared = Shared {
            path: path.to_owned(),
            totals: Totals::default(),
            schema: Schema::of(&snapshot.base)?,
            cache: cache_for(&snapshot.base.tables, self.cache_bytes)?,
            snapshot: ArcSwap::from_pointee(snapshot),
        };
        Ok(Store {
            shared: Arc::new(shared),
        })
    }
}

fn cache_for(tables: &[Body], budget_bytes: usize) -> Result<Cache> {
    let (mut rows, mut bytes, mut largest_bytes) = (0_usize, 0_usize, 0);
    for table in tables {
        let (count, row_bytes) = (to_usize(table.rows), table.format.row_bytes());
        rows = rows.saturating_add(count);
        bytes = bytes.saturating_add(count.saturating_mul(row_bytes));
        largest_bytes = row_bytes.max(largest_bytes);
    }
    let sizes = RowSizes {
        mean_bytes: bytes / rows,
        largest_bytes,
    };
    let bytes = budget_bytes.min(Cache::useful_bytes(rows, sizes));
    Cache::new(bytes, sizes).ok_or(Error::OutOfMemory {
        bytes,
        purpose: "the row cache",
    })
}
