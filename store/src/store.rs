//! Opens a store.

use std::path::Path;
use std::sync::Arc;

use tilefeed_block_io::{Backend, Host, Storage};

use crate::bulk::Bulk;
use crate::cache::{Cache, Key, RowSizes};
use crate::drives::{DriveStatus, Drives};
use crate::engine::{Reader, ReaderOptions};
use crate::error::{Error, Result, select};
use crate::format::{MANIFEST_BYTES_MAX, Manifest, Superblock, VERSION};
use crate::table::{Layout, Table};
use crate::units::{RowId, to_u32, to_usize};

/// How to open a [`Store`].
#[derive(Clone, Debug)]
pub struct StoreOptions {
    cache_bytes: usize,
    storage: Arc<dyn Storage>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            cache_bytes: 64 << 20,
            storage: Arc::new(Host::new(Backend::Auto)),
        }
    }
}

impl StoreOptions {
    /// A cache of 64 MiB, and the best I/O back end that this machine allows.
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

    /// Opens the store at a path or on a [`DriveSet`](crate::DriveSet). This reads its index,
    /// checksums and pinned rows, and no other page.
    ///
    /// # Errors
    /// If the file cannot be read, is not a store, is cut short, or is damaged outside its pages.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        let (drives, superblock) = Drives::open(&self.storage, path.as_ref())?;
        let tables = load_tables(&superblock, &mut Bulk::new(&drives)?)?;
        let cache = cache_for(&tables, self.cache_bytes)?;
        let shared = Shared {
            drives,
            superblock,
            tables,
            cache,
        };
        Ok(Store {
            shared: Arc::new(shared),
        })
    }
}

fn load_tables(superblock: &Superblock, bulk: &mut Bulk) -> Result<Vec<Layout>> {
    let path = &bulk.drives.path;
    let refuse = |cause| Error::bad_file(path)(format!("cannot use the manifest: {cause}"));
    if superblock.manifest.bytes > MANIFEST_BYTES_MAX {
        return Err(refuse(format!(
            "it is larger than {MANIFEST_BYTES_MAX} bytes"
        )));
    }
    let manifest = bulk.read_section(superblock.manifest, "the manifest")?;
    let manifest =
        Manifest::decode(&manifest, superblock.store_bytes, superblock.stripes).map_err(refuse)?;
    let load = |entry| {
        let mut layout = Layout::load(entry, bulk)?;
        layout.pin(bulk)?;
        Ok(layout)
    };
    manifest.tables.into_iter().map(load).collect()
}

fn cache_for(tables: &[Layout], budget_bytes: usize) -> Result<Cache> {
    let (mut rows, mut bytes, mut largest_bytes) = (0, 0, 0);
    for entry in tables.iter().map(|table| &table.entry) {
        rows += to_usize(entry.rows);
        bytes += to_usize(entry.rows) * entry.geometry.row_bytes;
        largest_bytes = entry.geometry.row_bytes.max(largest_bytes);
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

/// An open store: named tables that share their drives and one row cache.
///
/// It is cheap to clone, and shared between threads. Each thread that looks rows up takes a
/// [`Reader`] of its own.
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub(crate) drives: Drives,
    pub(crate) tables: Vec<Layout>,
    pub(crate) cache: Cache,
    pub(crate) superblock: Superblock,
}

impl Shared {
    pub(crate) fn key(&self, table: usize, row: RowId) -> Key {
        Key {
            table: to_u32(table),
            generation: self.superblock.generation,
            row: row.0,
        }
    }
}

impl Store {
    /// Opens a store with the default [`StoreOptions`].
    ///
    /// # Errors
    /// As [`StoreOptions::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        StoreOptions::new().open(path)
    }

    /// The table of this name, or with `None` the only one.
    ///
    /// # Errors
    /// If there is no such table.
    pub fn table<'a>(&self, name: impl Into<Option<&'a str>>) -> Result<Table> {
        let names = self
            .shared
            .tables
            .iter()
            .map(|table| table.entry.name.as_str());
        Ok(Table {
            store: self.clone(),
            number: select(self.path(), names, name.into())?,
        })
    }

    /// All tables, in the order in which they were packed.
    pub fn tables(&self) -> impl ExactSizeIterator<Item = Table> {
        (0..self.shared.tables.len()).map(|number| Table {
            store: self.clone(),
            number,
        })
    }

    /// A reader with the default [`ReaderOptions`].
    ///
    /// # Errors
    /// As [`ReaderOptions::open`].
    pub fn reader(&self) -> Result<Reader> {
        ReaderOptions::new().open(self)
    }

    /// The path that it was opened from.
    pub fn path(&self) -> &Path {
        &self.shared.drives.path
    }

    /// Its drives and how they are doing, missing mirrors included.
    pub fn drives(&self) -> Vec<DriveStatus> {
        self.shared.drives.status()
    }

    /// The version of its format.
    pub fn format_version(&self) -> u32 {
        VERSION
    }

    /// The number of the commit that is being served, from 1.
    pub fn generation(&self) -> u64 {
        self.shared.superblock.generation
    }

    /// The space that it takes on each of its drives.
    pub fn bytes(&self) -> u64 {
        self.shared.superblock.store_bytes
    }

    /// What the row cache takes when it is full: the budget, or less if the tables are small.
    pub fn cache_bytes(&self) -> usize {
        self.shared.cache.bytes()
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Store")
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}
