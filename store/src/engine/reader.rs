//! The caller's side of the engine: submit, poll, wait.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tilefeed_block_io::{Route, Signal};
use tilefeed_core::host::Process;
use tilefeed_plan::QueryLog;
use tilefeed_timeline::Timeline;
use tracing::trace_span;

use super::deliver::{Deliverer, Output};
use super::driver::Driver;
use super::inbox::{Inbox, Promise};
use super::job::Job;
use super::options::ReaderOptions;
use super::prepare::Preparer;
use super::record::Recorder;
use super::request::Batch;
use super::stats::Stats;
use super::ticket::{Abandoned, Ticket};
use crate::error::{Error, Result};
use crate::store::Store;
use crate::table::Table;
use crate::units::to_u32;

/// Looks rows up in one [`Store`], through an I/O queue and buffers of its own.
///
/// Use one on each thread; it may move between threads. Each place in its queue keeps the memory
/// of its largest batch, so a steady stream of lookups allocates nothing. It goes on working in a
/// forked child, where only the batches that were in flight fail.
// Readers that lie side by side, as in a `Vec`, share no cache line.
#[repr(align(128))]
pub struct Reader {
    store: Store,
    options: ReaderOptions,
    /// The process that `driver` and `signal` belong to.
    process: Process,
    driver: Driver,
    route: Route,
    /// Present once the caller has asked for a descriptor.
    signal: Option<Arc<Signal>>,
    slots: Vec<Slot>,
    abandoned: Abandoned,
    preparer: Preparer,
    deliverer: Deliverer,
    stats: Stats,
    /// Where it adds to the store's counters.
    stripe: usize,
    /// Of each read since the last drain, if reads are recorded.
    useful_rows: Vec<u32>,
    recorder: Recorder,
}

/// A place in the reader's queue. It is in use from `submit` until its ticket is gone.
enum Slot {
    Free(Box<Job>),
    /// The driver has the job, and with it the ticket if the job goes to an inbox.
    Running {
        has_ticket: bool,
    },
    Ended(Box<Job>),
}

impl Reader {
    pub(super) fn new(store: &Store, options: &ReaderOptions) -> Result<Self> {
        let abandoned = Abandoned::new(options.batches);
        let (driver, route) = options.start_driver(store, &abandoned, None)?;
        Ok(Self {
            store: store.clone(),
            options: options.clone(),
            process: Process::current(),
            driver,
            route,
            signal: None,
            slots: (0..options.batches)
                .map(|slot| Slot::Free(Job::new(slot)))
                .collect(),
            abandoned,
            preparer: Preparer::new(options.batch_bytes),
            deliverer: Deliverer::new(),
            stats: Stats::default(),
            stripe: store.shared.totals.take_stripe(),
            useful_rows: Vec::new(),
            recorder: Recorder::new(options.recorded_ids_max),
        })
    }

    /// Serves a batch into `output`, and blocks until it is done.
    ///
    /// # Errors
    /// As [`Reader::submit`] and [`Reader::wait`].
    pub fn lookup<'a, 'b>(
        &mut self,
        batch: impl Into<Batch<'a>>,
        output: impl Into<Output<'b>>,
    ) -> Result<()> {
        let output = output.into();
        let (slot, ticket) = self.prepare(batch.into(), Some(&output))?;
        self.start(slot, None);
        self.wait(ticket, output)
    }

    /// Checks a batch, starts its reads, and returns without waiting for them.
    ///
    /// # Errors
    /// [`Error::QueueFull`] if no more batches may be in flight. [`Error::IdOutOfRange`],
    /// [`Error::UnknownKey`] or [`Error::Invalid`], before any read, if the batch is wrong.
    pub fn submit<'a>(&mut self, batch: impl Into<Batch<'a>>) -> Result<Ticket> {
        let (slot, ticket) = self.prepare(batch.into(), None)?;
        self.start(slot, None);
        Ok(ticket)
    }

    /// Starts a batch that the progress thread will deliver into `inbox`, with no further call.
    ///
    /// However it ends, and if this call fails too, the inbox's flag is set once, to a
    /// [`Completion`](crate::Completion) with `sequence`. Give each batch in flight an inbox of
    /// its own, and each use of an inbox a new number: 1, 2, 3 and so on, if its flag starts at 0.
    ///
    /// # Errors
    /// As [`Reader::submit`], or if the reader has no progress thread.
    pub fn submit_to<'a>(
        &mut self,
        batch: impl Into<Batch<'a>>,
        inbox: Arc<dyn Inbox>,
        sequence: u32,
    ) -> Result<()> {
        let mut promise = Promise::new(inbox, sequence);
        let prepared = match self.options.progress_thread {
            true => self.prepare(batch.into(), None),
            false => Err(Error::Invalid(
                "only a reader with a progress thread delivers into an inbox".to_owned(),
            )),
        };
        match prepared {
            Ok((slot, ticket)) => {
                promise.ticket = Some(ticket);
                self.start(slot, Some(promise));
                Ok(())
            }
            Err(error) => {
                promise.refuse(&error);
                Err(error)
            }
        }
    }

    /// Moves all batches on without blocking, and says whether [`Reader::wait`] would return
    /// at once for this one.
    pub fn poll(&mut self, ticket: &Ticket) -> bool {
        self.advance();
        let slot = self.abandoned.slot_of(ticket);
        slot.is_none_or(|slot| !matches!(self.slots[slot], Slot::Running { .. }))
    }

    /// Like [`poll`](Reader::poll), but blocks for up to `timeout` until the answer is yes. Unlike
    /// a deadline, that leaves the batch in flight.
    pub fn poll_for(&mut self, ticket: &Ticket, timeout: Duration) -> bool {
        let Some(slot) = self.abandoned.slot_of(ticket) else {
            return true;
        };
        self.block_on(slot, Some(timeout));
        self.announce();
        !matches!(self.slots[slot], Slot::Running { .. })
    }

    /// Moves all batches on without blocking.
    pub fn advance(&mut self) {
        // A driver that cannot be replaced has no batches left, and `submit` reports why.
        if self.revive().is_err() {
            return;
        }
        if let Some(signal) = &self.signal {
            signal.clear();
        }
        self.driver.poll();
        self.collect();
        self.announce();
    }

    /// Blocks until the batch's rows have arrived, and writes its result to `output`, which
    /// holds [`Ticket::output_len`] values. After an error `output` is untouched.
    ///
    /// # Errors
    /// [`Error::Damaged`] if a row has no sound copy, [`Error::TimedOut`], [`Error::Forked`],
    /// [`Error::Io`] if the queue itself fails, or [`Error::Invalid`] for a wrong length or
    /// another reader's ticket.
    pub fn wait<'b>(&mut self, ticket: Ticket, output: impl Into<Output<'b>>) -> Result<()> {
        let output = output.into();
        let _span = trace_span!("wait", values = ticket.output_len()).entered();
        let slot = self.abandoned.slot_of(&ticket);
        let slot =
            slot.ok_or_else(|| Error::Invalid("the ticket is another reader's".to_owned()))?;
        output.check_len(ticket.size)?;
        self.block_on(slot, None);
        let Slot::Ended(job) = &mut self.slots[slot] else {
            unreachable!("its ticket is alive")
        };
        let result = match job.failure.take() {
            Some(failure) => Err(failure),
            None => self.deliverer.deliver(job, output),
        };
        drop(ticket);
        if self.signal.is_some() {
            self.advance();
        }
        result
    }

    /// Gives a batch up, and frees its place in the queue. It does not wait for the disk: reads
    /// that have started finish in the queue's own buffers.
    pub fn cancel(&mut self, ticket: Ticket) {
        drop(ticket);
        self.reclaim();
    }

    /// A descriptor for an event loop. It is readable while a batch is ready or the reader has
    /// work to do; then [`poll`](Reader::poll) each ticket, or [`advance`](Reader::advance) if
    /// there is none. Never read from it, and ask again in a forked child.
    ///
    /// Without a progress thread a deadline does not make it readable: poll at the deadline.
    ///
    /// # Errors
    /// If the process is out of descriptors.
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        self.revive()?;
        if self.signal.is_none() {
            self.signal = Some(self.driver.signal()?);
            self.announce();
        }
        Ok(self.signal.as_deref().expect("set above").as_fd())
    }

    /// Which I/O back end this reader got, and why it went without anything better.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The counters since the reader was made.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// How many rows each read was made for, in the batches that have ended since the last call.
    /// Empty unless [`ReaderOptions::record_reads`] is set.
    #[doc(hidden)]
    pub fn drain_reads(&mut self) -> impl ExactSizeIterator<Item = u32> {
        self.useful_rows.drain(..)
    }

    /// The queries of `table` that were recorded since the last call, in row numbers, as the
    /// planner takes them. Each bag is a query, and so is a whole gather. Padding is left out,
    /// and so are ids that have no [row](Table::row_of) below 2^32.
    ///
    /// # Errors
    /// If `table` is of another store.
    pub fn take_queries(&mut self, table: &Table) -> Result<QueryLog> {
        table.check_store(&self.store.shared)?;
        Ok(self.recorder.take(table))
    }

    /// Makes a free slot's job ready to [start](Reader::start).
    fn prepare(&mut self, batch: Batch, output: Option<&Output>) -> Result<(usize, Ticket)> {
        let _span = trace_span!("submit", lookups = batch.lookups.len()).entered();
        self.revive()?;
        self.collect();
        let is_free = |slot: &Slot| matches!(slot, Slot::Free(_));
        if !self.slots.iter().any(is_free) {
            self.reclaim();
        }
        // The lowest, so that a caller with few batches in flight keeps few jobs warm.
        let slot = self
            .slots
            .iter()
            .position(is_free)
            .ok_or(Error::QueueFull)?;
        let Slot::Free(job) = &mut self.slots[slot] else {
            unreachable!("found free")
        };
        let since = (self.options.time_preparation || Timeline::is_recording()).then(Instant::now);
        self.preparer.prepare(&self.store.shared, batch, job)?;
        if let Some(since) = since {
            let now = Instant::now();
            Timeline::record("lookups", "prepare", since..now, 0);
            if self.options.time_preparation {
                job.stats.preparing = now - since;
            }
        }
        if let Some(output) = output {
            output
                .check_len(job.size)
                .inspect_err(|_| job.base = None)?;
        }
        self.recorder.add(batch);
        Ok((slot, self.abandoned.issue(slot, job.size)))
    }

    fn start(&mut self, slot: usize, promise: Option<Promise>) {
        let mut job = self.slots[slot].take_job();
        if job.has_ended() {
            job.promise = promise;
            // The slot is sound again before any code of the caller's runs, and perhaps panics.
            self.end(job);
            if let Slot::Ended(job) = &mut self.slots[slot] {
                let failed_batches = Promise::keep(job, &mut self.deliverer).into();
                self.count(Stats {
                    failed_batches,
                    ..Stats::default()
                });
            }
        } else {
            self.slots[slot] = Slot::Running {
                has_ticket: promise.is_some(),
            };
            job.promise = promise;
            self.driver.start(job);
        }
        self.collect();
        self.announce();
    }

    /// Returns when the slot's job has ended, or after `timeout`.
    fn block_on(&mut self, slot: usize, timeout: Option<Duration>) {
        let mut since = None;
        // A lost driver's jobs end with an error whether or not it can be replaced.
        while self.revive().is_ok() && matches!(self.slots[slot], Slot::Running { .. }) {
            let since = since.get_or_insert_with(Instant::now);
            let left = timeout.map(|timeout| timeout.saturating_sub(since.elapsed()));
            self.driver.wait(left);
            self.collect();
            if left == Some(Duration::ZERO) {
                break;
            }
        }
        if let Some(since) = since {
            self.count(Stats {
                waited: since.elapsed(),
                ..Stats::default()
            });
        }
    }

    fn count(&mut self, stats: Stats) {
        self.stats += stats;
        self.store.shared.totals.add(self.stripe, stats);
    }

    /// Frees the slots of all dropped tickets.
    fn reclaim(&mut self) {
        for slot in 0..self.slots.len() {
            if self.abandoned.get(slot) && self.revive().is_ok() {
                self.driver.end_abandoned();
                self.collect();
                self.block_on(slot, None);
            }
        }
        self.advance();
    }

    /// Takes ended jobs from the driver, and frees those whose tickets are gone.
    fn collect(&mut self) {
        while let Some(job) = self.driver.take_ended() {
            self.end(job);
        }
        for (number, slot) in self.slots.iter_mut().enumerate() {
            if matches!(slot, Slot::Ended(_)) && self.abandoned.get(number) {
                *slot = Slot::Free(slot.take_job());
                self.abandoned.set(number, false);
            }
        }
    }

    fn end(&mut self, mut job: Box<Job>) {
        job.stats.batches = 1;
        job.stats.failed_batches |= u64::from(job.failure.is_some() || !job.has_ended());
        self.count(job.stats);
        if self.options.record_reads {
            let reads = job.reads.list[..job.issued].iter();
            self.useful_rows
                .extend(reads.map(|read| to_u32(read.parts.len())));
        }
        let slot = job.slot;
        self.slots[slot] = Slot::Ended(job);
    }

    /// Keeps the descriptor readable for as long as a batch is ready.
    fn announce(&self) {
        if let Some(signal) = &self.signal
            && self.slots.iter().any(|slot| matches!(slot, Slot::Ended(_)))
        {
            signal.raise();
        }
    }

    /// Replaces a driver that a fork or a panic has lost, and fails the jobs that it had.
    fn revive(&mut self) -> Result<()> {
        let forked = !self.process.is_current();
        if !forked && !self.driver.has_died() {
            return Ok(());
        }
        for slot in 0..self.slots.len() {
            if let Slot::Running { has_ticket } = self.slots[slot] {
                if has_ticket {
                    self.abandoned.set(slot, true);
                }
                let mut job = Job::new(slot);
                job.failure = Some(match forked {
                    true => Error::Forked,
                    false => Error::io(self.store.path(), "read")(io::Error::other(
                        "the progress thread panicked",
                    )),
                });
                self.end(job);
            }
        }
        // After a panic the caller's descriptor goes on working. A child needs one of its own.
        let signal = self.signal.clone().filter(|_| !forked);
        (self.driver, self.route) =
            self.options
                .start_driver(&self.store, &self.abandoned, signal.clone())?;
        (self.process, self.signal) = (Process::current(), signal);
        Ok(())
    }
}

impl Slot {
    fn take_job(&mut self) -> Box<Job> {
        match std::mem::replace(self, Self::Running { has_ticket: false }) {
            Self::Free(job) | Self::Ended(job) => job,
            Self::Running { .. } => unreachable!("the driver has this job"),
        }
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Reader")
            .field("store", &self.store)
            .field("route", &self.route)
            .finish_non_exhaustive()
    }
}
