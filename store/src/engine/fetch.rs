//! Keeps one I/O queue full with the reads of several jobs, oldest job first.
//!
//! A job may end before its reads do: it fails, times out or is abandoned. Those reads are then
//! orphaned. Their buffers belong to the queue, so the job can be reused at once, and they are
//! thrown away when they land.
//!
//! A queue reads the files of one [`Base`]. After a compaction, jobs of the new base wait until
//! those of the old have ended, and the queue is then replaced.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tilefeed_block_io::{Completion, Queue, QueueOptions, Request, Route, Signal};
use tilefeed_timeline::Timeline;

use super::balance::Balancer;
use super::job::Job;
use super::reads::{Landing, Target};
use super::ticket::Abandoned;
use crate::base::Base;
use crate::error::{Error, Result};
use crate::store::Shared;
use crate::units::to_usize;

/// Wide rows make the queue shallower rather than let its buffers outgrow this.
const BUFFER_BYTES_MAX: usize = 64 << 20;

/// A read that a mirror has not answered after this long, or up to twice that, goes to another.
const STALL: Duration = Duration::from_millis(500);

/// Reads are submitted in groups that double from the first size to the second. However many
/// seem to be in flight, the disk may have finished them and be idle, so the first go at once;
/// the later ones share the cost of a system call.
const GROUP_READS: (usize, usize) = (2, 16);

pub(super) struct Fetcher {
    store: Arc<Shared>,
    base: Arc<Base>,
    queue: Box<dyn Queue>,
    signal: Option<Arc<Signal>>,
    /// The most reads in flight.
    depth: usize,
    abandoned: Abandoned,
    /// By slot.
    jobs: Vec<Option<Box<Job>>>,
    /// The slots of those jobs, oldest first.
    active: Vec<usize>,
    ended: VecDeque<Box<Job>>,
    /// By tag.
    flights: Vec<Flight>,
    free_tags: Vec<usize>,
    completions: Vec<Completion>,
    balancer: Balancer,
    /// When to look for stalled reads next; never, without mirrors.
    next_patrol: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Flight {
    /// `None` for a read of a checkpoint.
    drive: Option<usize>,
    /// The slot of its job and its number there, or `None` for an orphan and a tag not in use.
    owner: Option<(usize, usize)>,
    /// Whether a patrol has seen it already.
    is_old: bool,
    /// When it was pushed, if a timeline is being recorded.
    since: Option<Instant>,
}

impl Fetcher {
    pub(super) fn new(
        store: &Arc<Shared>,
        depth: usize,
        slots: usize,
        abandoned: &Abandoned,
    ) -> Result<Self> {
        let base = Arc::clone(&store.snapshot.load().base);
        base.check_whole()?;
        let (queue, buffers) = open_queue(&base, depth)?;
        Ok(Self {
            store: Arc::clone(store),
            queue,
            signal: None,
            depth,
            abandoned: abandoned.clone(),
            jobs: (0..slots).map(|_| None).collect(),
            active: Vec::with_capacity(slots),
            ended: VecDeque::with_capacity(slots),
            flights: vec![Flight::default(); buffers],
            free_tags: (0..buffers).collect(),
            completions: Vec::with_capacity(depth),
            balancer: Balancer::new(&base.drives),
            next_patrol: (base.drives.mirrors() > 1).then(Instant::now),
            base,
        })
    }

    /// Turns to the base of the oldest job. Any reads in flight are then orphans.
    fn follow(&mut self) -> Result<()> {
        let oldest = self
            .active
            .first()
            .and_then(|&slot| self.jobs[slot].as_ref());
        let Some(base) = oldest
            .filter(|job| !job.reads_from(&self.base))
            .and_then(|job| job.base.clone())
        else {
            return Ok(());
        };
        let (mut queue, buffers) = open_queue(&base, self.depth)?;
        if let Some(signal) = &self.signal {
            queue
                .notify(Arc::clone(signal))
                .map_err(Error::io(&self.store.path, "set up I/O"))?;
        }
        self.queue = queue;
        self.flights = vec![Flight::default(); buffers];
        self.free_tags = (0..buffers).collect();
        self.balancer = Balancer::new(&base.drives);
        self.next_patrol = (base.drives.mirrors() > 1).then(Instant::now);
        self.base = base;
        Ok(())
    }

    pub(super) fn route(&self) -> &Route {
        self.queue.route()
    }

    /// A signal that is raised whenever a read lands. It replaces any earlier one.
    pub(super) fn new_signal(&mut self) -> Result<Arc<Signal>> {
        let attach = |signal| self.queue.notify(Arc::clone(&signal)).map(|()| signal);
        let signal = Signal::new().map(Arc::new).and_then(attach);
        let signal = signal.map_err(Error::io(&self.store.path, "set up I/O"))?;
        Ok(Arc::clone(self.signal.insert(signal)))
    }

    /// Takes a job on. Its reads start at the next [`Fetcher::poll`].
    pub(super) fn add(&mut self, job: Box<Job>) {
        let slot = job.slot;
        self.active.push(slot);
        self.jobs[slot] = Some(job);
    }

    pub(super) fn take_ended(&mut self) -> Option<Box<Job>> {
        self.ended.pop_front()
    }

    /// The time until the nearest deadline or patrol.
    pub(super) fn patience(&self) -> Option<Duration> {
        let deadlines = self
            .active
            .iter()
            .filter_map(|&slot| self.jobs[slot].as_ref()?.deadline);
        deadlines
            .chain(self.next_patrol.filter(|_| !self.active.is_empty()))
            .min()
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Does all that can be done without blocking.
    pub(super) fn poll(&mut self) {
        let reaped = self.queue.poll(&mut self.completions);
        self.advance(reaped);
    }

    /// Blocks until a read lands, or a deadline or `timeout` passes, and goes on from there.
    pub(super) fn wait(&mut self, timeout: Option<Duration>) {
        let patience = self.patience().into_iter().chain(timeout).min();
        let reaped = self.queue.wait(&mut self.completions, patience);
        self.advance(reaped);
    }

    /// Reads land before deadlines are judged, so a batch is not failed for a caller's delay.
    fn advance(&mut self, mut outcome: io::Result<()>) {
        for completion in &self.completions {
            if let Some(drive) = self.flights[to_usize(completion.tag)].drive {
                self.balancer.release(drive);
            }
        }
        if !self.completions.is_empty() {
            // The disk gets its next reads before these are checked.
            outcome = outcome.and_then(|()| self.issue());
        }
        let mut completions = std::mem::take(&mut self.completions);
        completions
            .drain(..)
            .for_each(|completion| self.land(completion));
        self.completions = completions;
        self.patrol();
        self.retire();
        let outcome = outcome.and_then(|()| self.follow().map_err(io::Error::other));
        if let Err(cause) = outcome.and_then(|()| self.issue()) {
            for job in self.jobs.iter_mut().flatten() {
                let cause = io::Error::new(cause.kind(), cause.to_string());
                job.failure = Some(Error::io(&self.store.path, "read")(cause));
            }
            self.retire();
        }
    }

    fn land(&mut self, completion: Completion) {
        let Completion {
            tag,
            buffer,
            result,
            ..
        } = completion;
        let tag = to_usize(tag);
        self.free_tags.push(tag);
        if let Some(since) = self.flights[tag].since {
            let bytes = result.as_ref().map_or(0, |&count| count as u64);
            Timeline::record("disk", "read", since..Instant::now(), bytes);
        }
        let drive = self.flights[tag].drive.unwrap_or_default();
        if let Some((slot, read)) = self.flights[tag].owner.take() {
            let job = self.jobs[slot]
                .as_mut()
                .expect("a job that ends orphans its reads");
            let read = job.reads.list[read].clone();
            let bytes = buffer.as_deref().unwrap_or_default();
            let mut landing = Landing {
                base: &self.base,
                cache: &self.store.cache,
                staging: &mut job.staging,
            };
            let outcome = job.reads.land(
                &mut landing,
                &read,
                drive,
                result.map(|count| &bytes[..count]),
            );
            job.stats.bad_reads += u64::from(!matches!(outcome, Ok(true)));
            job.failure = job.failure.take().or(outcome.err());
            job.landed += 1;
            if job.landed == job.reads.list.len() && job.failure.is_none() {
                job.reads.cache_split_rows(&landing);
            }
        }
        if let Some(buffer) = buffer {
            self.queue.return_buffer(buffer);
        }
    }

    /// Orphans the reads that were in flight at the last patrol too, if another mirror can answer.
    fn patrol(&mut self) {
        if self.next_patrol.is_none_or(|due| Instant::now() < due) {
            return;
        }
        self.next_patrol = Some(Instant::now() + STALL);
        for flight in &mut self.flights {
            let Some(((slot, read), drive)) = flight.owner.zip(flight.drive) else {
                continue;
            };
            let job = self.jobs[slot]
                .as_mut()
                .expect("a job that ends orphans its reads");
            if std::mem::replace(&mut flight.is_old, true)
                && job
                    .reads
                    .try_another_mirror(&self.base, &job.reads.list[read].clone(), drive)
            {
                self.base.drives.members[drive].health.note_failed_read();
                job.stats.bad_reads += 1;
                job.landed += 1;
                flight.owner = None;
            }
        }
    }

    fn retire(&mut self) {
        let mut now = None;
        self.active.retain(|&slot| {
            let ended = self.jobs[slot].take_if(|job| {
                let overdue = |deadline| deadline <= *now.get_or_insert_with(Instant::now);
                if !job.has_ended() && job.deadline.is_some_and(overdue) {
                    job.failure = Some(Error::TimedOut);
                }
                job.has_ended() || self.abandoned.get(slot)
            });
            let Some(mut job) = ended else { return true };
            job.base = None;
            if job.landed < job.issued {
                for flight in &mut self.flights {
                    flight.owner.take_if(|(owner, _)| *owner == slot);
                }
            }
            self.ended.push_back(job);
            false
        });
    }

    fn issue(&mut self) -> io::Result<()> {
        let (mut pushed, mut group) = (0, GROUP_READS.0);
        let mut in_flight = self.queue.in_flight();
        for &slot in &self.active {
            let job = self.jobs[slot].as_mut().expect("an active slot has a job");
            if !job.reads_from(&self.base) {
                break;
            }
            while let Some(read) = job
                .reads
                .list
                .get(job.issued)
                .filter(|_| job.failure.is_none())
            {
                let Some(buffer) = (in_flight < self.depth)
                    .then(|| self.queue.take_buffer())
                    .flatten()
                else {
                    return self.queue.submit();
                };
                let drives = &self.base.drives;
                let (drive, file, offset, bytes, pages) = match read.target {
                    Target::Block(block) => {
                        let layout = self.base.layout(read.table);
                        let (spot, geometry) = (layout.locate(block), layout.entry.geometry);
                        let drive = self.balancer.take(drives, spot, read.tried_drives);
                        (
                            Some(drive),
                            drive,
                            spot.offset.0,
                            geometry.block_bytes,
                            geometry.pages_per_block(),
                        )
                    }
                    Target::Sectors {
                        file,
                        offset,
                        bytes,
                    } => (None, drives.members.len() + file, offset, bytes, 1),
                };
                let tag = *self
                    .free_tags
                    .last()
                    .expect("there is a tag for each buffer");
                let request = Request::read(file, offset, bytes, buffer, tag as u64);
                if let Err(rejected) = self.queue.push(request) {
                    if let Some(buffer) = rejected.request.buffer {
                        self.queue.return_buffer(buffer);
                    }
                    if let Some(drive) = drive {
                        self.balancer.release(drive);
                    }
                    return Err(rejected.error);
                }
                self.free_tags.pop();
                self.flights[tag] = Flight {
                    drive,
                    owner: Some((slot, job.issued)),
                    is_old: false,
                    since: Timeline::is_recording().then(Instant::now),
                };
                job.issued += 1;
                job.stats.page_reads += pages as u64;
                job.stats.bytes_read += bytes as u64;
                (pushed, in_flight) = (pushed + 1, in_flight + 1);
                if pushed == group {
                    (pushed, group) = (0, (2 * group).min(GROUP_READS.1));
                    self.queue.submit()?;
                }
            }
        }
        self.queue.submit()
    }
}

/// A queue for `depth` reads of `base`, and the number of its buffers.
fn open_queue(base: &Base, depth: usize) -> Result<(Box<dyn Queue>, usize)> {
    let buffer_bytes = base.read_bytes_max();
    // Half of the buffers are for reads that have landed and are waiting to be checked.
    let buffers = (2 * depth).min(BUFFER_BYTES_MAX / buffer_bytes);
    let options = QueueOptions::new(buffers, buffer_bytes);
    Ok((base.drives.queue(&base.checkpoint.files, options)?, buffers))
}
