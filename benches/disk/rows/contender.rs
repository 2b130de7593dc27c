//! What all contenders have in common, and tilefeed as one of them.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tilefeed::{Lookup, Mode, ReaderOptions, StoreOptions, Table};

use super::files::{Mapped, Pread};
use super::rocksdb::{self, Database};
use crate::table::{self, BAG_IDS, Ids, Row, Sums, WIDTH};

#[derive(Serialize, Deserialize)]
pub(super) enum Contender {
    Tilefeed { path: PathBuf, cache_bytes: usize },
    RocksDb(PathBuf, rocksdb::Args),
    Pread(PathBuf),
    Mmap(PathBuf),
}

/// What can change from one turn to the next while the caches stay warm.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Setting {
    pub(super) threads: usize,
    pub(super) way: Way,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Way {
    Plain,
    /// All rows of a request are first announced to the kernel, which reads them side by side.
    Hinted,
    /// Only the sectors of each row are read, past the page cache.
    Direct,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let way = match self.way {
            Way::Plain => "",
            Way::Hinted => ", WILLNEED",
            Way::Direct => ", direct",
        };
        write!(f, "{} threads{way}", self.threads)
    }
}

/// An open table.
pub(super) trait Server {
    fn worker(&self, way: Way) -> Result<Worker<'_>>;
}

/// Serves the requests of one thread.
pub(super) type Worker<'a> = Box<dyn FnMut(&Ids, &mut Sums) -> Result<()> + Send + 'a>;

impl Contender {
    pub(super) fn open(&self) -> Result<Box<dyn Server>> {
        let (Self::Tilefeed { path, .. }
        | Self::RocksDb(path, _)
        | Self::Pread(path)
        | Self::Mmap(path)) = self;
        table::evict(path)?;
        Ok(match self {
            Self::Tilefeed { cache_bytes, .. } => {
                let store = StoreOptions::new().cache_bytes(*cache_bytes).open(path)?;
                Box::new(store.table(None)?)
            }
            Self::RocksDb(_, args) => Box::new(Database::open(path, args)?),
            Self::Pread(_) => Box::new(Pread::open(path)?),
            Self::Mmap(_) => Box::new(Mapped::open(path)?),
        })
    }

    /// The settings to search.
    pub(super) fn settings(&self) -> Vec<Setting> {
        const MANY: &[usize] = &[8, 16, 32, 64, 128];
        const SOME: &[usize] = &[2, 4, 8, 16];
        let ways: &[(Way, &[usize])] = match self {
            Self::Tilefeed { .. } => &[(Way::Plain, &[2, 4, 6, 8])],
            Self::RocksDb(..) => &[(Way::Plain, &[2, 4, 8, 16, 32, 64])],
            Self::Pread(_) => &[(Way::Hinted, SOME), (Way::Plain, MANY), (Way::Direct, MANY)],
            Self::Mmap(_) => &[(Way::Hinted, SOME), (Way::Plain, MANY)],
        };
        let settings = |&(way, counts): &(Way, &'static [usize])| {
            counts.iter().map(move |&threads| Setting { threads, way })
        };
        ways.iter().flat_map(settings).collect()
    }

    /// The least that its cache spends on a row.
    pub(super) fn cached_bytes(&self) -> u64 {
        match self {
            Self::Tilefeed { .. } => table::ROW_BYTES as u64,
            Self::RocksDb(_, args) => args.cached_bytes(),
            Self::Pread(_) | Self::Mmap(_) => 4096,
        }
    }
}

impl Server for Table {
    fn worker(&self, _: Way) -> Result<Worker<'_>> {
        let (mut reader, offsets) = (ReaderOptions::new().open(self.store())?, table::offsets());
        let route = reader.route();
        ensure!(route.direct, "{}", route.notes.join("; "));
        Ok(Box::new(move |ids, sums| {
            let lookup = Lookup::pool(self, ids, &offsets, Mode::Sum);
            Ok(reader.lookup(&lookup, sums.as_flattened_mut())?)
        }))
    }
}

/// The ids of a request in rising order, so that a peer fetches a repeated row only once.
#[derive(Default)]
pub(super) struct Distinct(Vec<u64>);

impl Distinct {
    pub(super) fn of(&mut self, ids: &Ids) -> &[u64] {
        self.0.clear();
        self.0.extend(ids);
        self.0.sort_unstable();
        self.0.dedup();
        &self.0
    }

    /// `rows` has a row for each distinct id.
    pub(super) fn pool(&self, ids: &Ids, rows: &[Row], sums: &mut Sums) {
        let row = |id| &rows[self.0.partition_point(|&other| other < id)];
        pool(ids, row, sums);
    }
}

pub(super) fn pool<'a>(ids: &Ids, row: impl Fn(u64) -> &'a Row, sums: &mut Sums) {
    for (bag, sum) in ids.chunks(BAG_IDS).zip(sums) {
        *sum = [0.0; WIDTH];
        bag.iter().for_each(|&id| table::add(sum, row(id)));
    }
}
