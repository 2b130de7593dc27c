//! How to make a reader.

use std::sync::Arc;

use tilefeed_block_io::{Route, Signal};

use super::driver::Driver;
use super::fetch::Fetcher;
use super::progress::Progress;
use super::reader::Reader;
use super::ticket::Abandoned;
use crate::error::{Result, require};
use crate::store::Store;

const DEPTH_MAX: usize = 4096;
const BATCHES_MAX: usize = 1024;

/// How to make a [`Reader`].
#[derive(Clone, Debug)]
pub struct ReaderOptions {
    depth: usize,
    pub(super) batches: usize,
    pub(super) batch_bytes: usize,
    pub(super) progress_thread: bool,
    pub(super) time_preparation: bool,
    pub(super) record_reads: bool,
    pub(super) recorded_ids_max: usize,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self {
            depth: 128,
            batches: 16,
            batch_bytes: 1 << 30,
            progress_thread: false,
            time_preparation: false,
            record_reads: false,
            recorded_ids_max: 0,
        }
    }
}

impl ReaderOptions {
    /// 128 reads and 16 batches in flight, and no progress thread.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most reads in flight, from 1 to 4,096. Each has two buffers of a page, or of a row if
    /// that is wider; there are fewer if they would take more than 64 MiB.
    #[must_use]
    pub fn depth(mut self, reads: usize) -> Self {
        self.depth = reads;
        self
    }

    /// The most batches in flight, from 1 to 1,024.
    #[must_use]
    pub fn batches(mut self, batches: usize) -> Self {
        self.batches = batches;
        self
    }

    /// The most that the distinct rows of one batch may take, as stored; 1 GiB by default.
    /// Each batch in flight has memory of its own for them, which is kept for the next.
    #[must_use]
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.batch_bytes = bytes;
        self
    }

    /// Starts a thread, `tilefeed-reader`, that keeps reads going between the caller's calls.
    /// Without it, a batch gets no further than one queue of reads until it is polled.
    #[must_use]
    pub fn progress_thread(mut self, wanted: bool) -> Self {
        self.progress_thread = wanted;
        self
    }

    /// Fills in [`Stats::preparing`](crate::Stats::preparing), at the cost of reading the clock
    /// twice for each batch.
    #[must_use]
    #[doc(hidden)]
    pub fn time_preparation(mut self, wanted: bool) -> Self {
        self.time_preparation = wanted;
        self
    }

    /// Keeps a record for [`Reader::drain_reads`]. It grows by four bytes a read until drained.
    #[must_use]
    #[doc(hidden)]
    pub fn record_reads(mut self, wanted: bool) -> Self {
        self.record_reads = wanted;
        self
    }

    /// Keeps the queries that it serves for [`Reader::take_queries`], until they have `ids` ids
    /// in all, at 16 bytes each at most. Recording allocates.
    #[must_use]
    pub fn record_queries(mut self, ids: usize) -> Self {
        self.recorded_ids_max = ids;
        self
    }

    /// Makes a reader for all tables of `store`.
    ///
    /// # Errors
    /// If an option is out of range, or the I/O queue or the thread cannot be had.
    pub fn open(&self, store: &Store) -> Result<Reader> {
        let Self { depth, batches, .. } = *self;
        require!(
            (1..=DEPTH_MAX).contains(&depth),
            "depth must be 1 to {DEPTH_MAX}, not {depth}"
        );
        require!(
            (1..=BATCHES_MAX).contains(&batches),
            "batches in flight must be 1 to {BATCHES_MAX}, not {batches}"
        );
        Reader::new(store, self)
    }

    pub(super) fn start_driver(
        &self,
        store: &Store,
        abandoned: &Abandoned,
        watched: Option<Arc<Signal>>,
    ) -> Result<(Driver, Route)> {
        let fetcher = Fetcher::new(&store.shared, self.depth, self.batches, abandoned)?;
        let route = fetcher.route().clone();
        let driver = match self.progress_thread {
            true => Driver::Thread(Progress::start(
                fetcher,
                self.batches,
                store.path(),
                watched,
            )?),
            false => Driver::Caller(fetcher),
        };
        Ok((driver, route))
    }
}
