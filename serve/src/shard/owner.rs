//! The rank that holds a shard, and the functions through which it serves the others.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tilefeed_compute::{Cpu, Device, Matrix, Neighbour};
use tilefeed_remote::{Builder, Function, TaskError};
use tilefeed_store::{Lookup, Output, Reader, ReaderOptions, Stats, Store, StoreOptions, Table};

use super::numbering::Numbering;
use super::{Error, Result, ShardMap};
use crate::Scan;

/// Bags of one shard's rows. Ids are always those of the whole table.
#[derive(Serialize, Deserialize)]
pub(super) struct OwnBags {
    pub(super) ids: Vec<u32>,
    pub(super) offsets: Vec<u32>,
    pub(super) weights: Option<Vec<f32>>,
    pub(super) mode: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Queries {
    pub(super) values: Vec<f32>,
    pub(super) metric: String,
    pub(super) k: usize,
}

pub(super) struct Functions {
    /// Answers with the shard's name and its row format.
    pub(super) identity: Function<(), (String, String)>,
    /// Answers with the rows as they are stored.
    pub(super) rows: Function<Vec<u32>, ByteBuf>,
    /// Answers with a row of little-endian `f32` for each bag.
    pub(super) pool: Function<OwnBags, ByteBuf>,
    pub(super) search: Function<Queries, Vec<Vec<(u64, f32)>>>,
}

/// One rank's part of a sharded table. It is cheap to clone.
#[derive(Clone)]
pub struct Shard {
    held: Arc<Held>,
    reader_options: ReaderOptions,
    device: Arc<dyn Device>,
    scan_bytes: Option<usize>,
}

struct Held {
    map: ShardMap,
    number: usize,
    table: Table,
    numbering: Numbering,
    functions: Functions,
    /// Those that no executor is using.
    readers: Mutex<Vec<Reader>>,
}

impl Shard {
    /// Reads the map at `path`, and opens the shard beside it that rank `number` serves.
    ///
    /// # Errors
    /// As [`ShardMap::read`], [`StoreOptions::open`] and [`Shard::new`].
    pub fn open(path: impl AsRef<Path>, number: usize, options: &StoreOptions) -> Result<Self> {
        let map = ShardMap::read(path)?;
        check_number(&map, number)?;
        Self::new(&map, number, &options.open(map.shard_path(number))?)
    }

    /// Takes a shard from a store that is open already, wherever it lies.
    ///
    /// # Errors
    /// If the map has no such shard, or the store is another shard, or one of another packing.
    pub fn new(map: &ShardMap, number: usize, store: &Store) -> Result<Self> {
        check_number(map, number)?;
        let wanted = map.shard_name(number);
        let Some(table) = store.tables().find(|table| table.name() == wanted) else {
            let found = Vec::from_iter(store.tables().map(|table| table.name().to_owned()));
            let cause = format!("holds {found:?}, and the map wants {wanted:?}");
            return Err(Error::bad_file(store.path())(cause));
        };
        let rows = map.owners().filter(|&owner| owner == number).count();
        if table.rows() != rows as u64 {
            let cause = format!("has {} rows, and the map gives it {rows}", table.rows());
            return Err(Error::bad_file(store.path())(cause));
        }
        if table.has_keys() {
            let cause = "has keys, and no shard does".to_owned();
            return Err(Error::bad_file(store.path())(cause));
        }
        let name = |function| format!("tilefeed.{function}:{}", map.name());
        let held = Held {
            map: map.clone(),
            number,
            table,
            numbering: Numbering::new(map, number),
            functions: Functions {
                identity: Function::named(name("identity")),
                rows: Function::named(name("rows")),
                pool: Function::named(name("pool")),
                search: Function::named(name("search")),
            },
            readers: Mutex::default(),
        };
        Ok(Self {
            held: Arc::new(held),
            reader_options: ReaderOptions::new().batches(1),
            device: Arc::new(Cpu::on_caller()),
            scan_bytes: None,
        })
    }

    /// How to make its readers. There is one for each request that it serves at a time.
    #[must_use]
    pub fn reader_options(mut self, options: ReaderOptions) -> Self {
        self.reader_options = options;
        self
    }

    /// What it searches on; by default the CPU, on the executor's own thread.
    #[must_use]
    pub fn device(mut self, device: Arc<dyn Device>) -> Self {
        self.device = device;
        self
    }

    /// The memory for rows in each search, as [`Scan::memory_bytes`].
    #[must_use]
    pub fn scan_bytes(mut self, bytes: usize) -> Self {
        self.scan_bytes = Some(bytes);
        self
    }

    /// Adds the functions that serve this shard, which carry the table's name. An executor waits
    /// while the disk reads, so a [pool](tilefeed_remote::Progress::Pool) keeps more reads going.
    pub fn register(&self, builder: Builder) -> Builder {
        let (functions, [rows, pool, search]) = (self.functions(), [(); 3].map(|()| self.clone()));
        let identity = (self.name(), self.describe_rows());
        builder
            .register(&functions.identity, move |_, ()| Ok(identity.clone()))
            .register(&functions.rows, move |_, ids| rows.rows(ids))
            .register(&functions.pool, move |_, bags| pool.pool(bags))
            .register(&functions.search, move |_, it| search.search(&it))
    }

    /// The map of the whole table.
    pub fn map(&self) -> &ShardMap {
        &self.held.map
    }

    /// The shard's own rows, by its own numbers.
    pub fn table(&self) -> &Table {
        &self.held.table
    }

    /// What it has read for all ranks, apart from readers that are at work now.
    pub fn stats(&self) -> Stats {
        let mut sum = Stats::default();
        self.readers().iter().for_each(|it| sum += it.stats());
        sum
    }

    pub(super) fn describe_rows(&self) -> String {
        let format = self.table().format();
        format!("rows of {} {}", format.width(), format.codec())
    }

    pub(super) fn name(&self) -> String {
        self.map().shard_name(self.held.number)
    }

    pub(super) fn functions(&self) -> &Functions {
        &self.held.functions
    }

    fn rows(&self, mut ids: Vec<u32>) -> Result<ByteBuf, TaskError> {
        self.localise(&mut ids)?;
        let mut rows = zeroed(ids.len(), self.table().format().row_bytes())?;
        self.lookup(
            &Lookup::gather(self.table(), &ids),
            Output::Stored(&mut rows),
        )?;
        Ok(rows.into())
    }

    fn pool(&self, mut bags: OwnBags) -> Result<ByteBuf, TaskError> {
        self.localise(&mut bags.ids)?;
        let mut lookup = Lookup::pool(self.table(), &bags.ids, &bags.offsets, bags.mode.parse()?);
        if let Some(weights) = &bags.weights {
            lookup = lookup.weights(weights);
        }
        let mut pooled = zeroed::<f32>(lookup.output_len(), 1)?;
        self.lookup(&lookup, Output::F32(&mut pooled))?;
        let bytes = pooled.iter().flat_map(|value| value.to_le_bytes());
        Ok(Vec::from_iter(bytes).into())
    }

    fn search(&self, queries: &Queries) -> Result<Vec<Vec<(u64, f32)>>, TaskError> {
        let values = Matrix::new(&queries.values, self.table().format().width())?;
        let scan = Scan::new(self.table(), values, queries.metric.parse()?, queries.k)?;
        let scan = self.scan_bytes.into_iter().fold(scan, Scan::memory_bytes);
        // Both numberings rise together, so a tie goes to the lower id in either.
        let global = |row: &Neighbour| {
            let id = self.held.numbering.ids_from(row.id).next();
            Ok((id.ok_or("the shard has gained rows")?, row.distance))
        };
        let found = scan.run(&*self.device)?.neighbours;
        found
            .iter()
            .map(|it| it.iter().map(global).collect())
            .collect()
    }

    fn localise(&self, ids: &mut [u32]) -> Result<(), String> {
        for id in ids {
            let local = self.held.numbering.local(*id);
            *id = local.ok_or_else(|| format!("row {id} is not on {}", self.name()))?;
        }
        Ok(())
    }

    fn lookup(&self, lookup: &Lookup, output: Output) -> Result<()> {
        let idle = self.readers().pop();
        let mut reader = idle.map_or_else(|| self.reader_options.open(self.table().store()), Ok)?;
        let result = reader.lookup(lookup, output);
        self.readers().push(reader);
        result
    }

    fn readers(&self) -> MutexGuard<'_, Vec<Reader>> {
        let readers = self.held.readers.lock();
        readers.unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Shard").field(&self.name()).finish()
    }
}

fn check_number(map: &ShardMap, number: usize) -> Result<()> {
    let (name, shards) = (map.name(), map.shards());
    match number < shards {
        true => Ok(()),
        false => Err(Error::Invalid(format!(
            "table {name:?} has {shards} shards, and none for rank {number}"
        ))),
    }
}

/// Another rank chose the size, and must not be able to end this one with it.
fn zeroed<T: Clone + Default>(rows: usize, width: usize) -> Result<Vec<T>, TaskError> {
    let (mut values, len) = (Vec::new(), rows.saturating_mul(width));
    values.try_reserve_exact(len)?;
    values.resize(len, T::default());
    Ok(values)
}
