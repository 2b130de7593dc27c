//! A queue over namespaces of any number of controllers.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, hint, mem, thread};

use tilefeed_block_io::{
    Buffer, Completion, Operation, Queue, QueueOptions, Rejected, Request, Route, Signal,
};

use super::channel::Channel;
use super::dma::{DmaPool, Transfer};
use super::environment::Environment;
use super::link::Link;
use super::namespace::{Namespace, read_only};
use super::volume::Volume;
use crate::invalid;

/// How long dropping a queue waits for the drives before it leaves the rest to their keepers.
const DRAIN_TIME: Duration = Duration::from_secs(2);

pub(super) struct SpdkQueue {
    environment: Environment,
    files: Vec<Member>,
    buffers: DmaPool,
    /// Finished, and not yet handed out.
    ready: Vec<Completion>,
    /// After the buffers, so that those are freed before a controller is detached.
    lanes: Vec<Lane>,
    route: Route,
    depth: usize,
    in_flight: usize,
    signal: Option<Arc<Signal>>,
}

struct Member {
    volume: Arc<Volume>,
    lane: usize,
}

/// The requests for one controller.
struct Lane {
    /// Those that no queue pair has yet.
    waiting: VecDeque<Transfer>,
    /// Those and the ones in the channel.
    unfinished: usize,
    channel: Arc<Channel>,
    link: Arc<Link>,
}

impl SpdkQueue {
    pub(super) fn new(
        environment: Environment,
        namespaces: &[&Namespace],
        size: QueueOptions,
    ) -> io::Result<Self> {
        let buffers = DmaPool::new(environment, size)?;
        let mut route = Route::new("spdk");
        (route.direct, route.registered_buffers, route.alignment) = (true, true, 512);

        let (mut lanes, mut files) = (Vec::<Lane>::new(), Vec::new());
        for Namespace { link, volume, .. } in namespaces {
            let known = lanes.iter().position(|lane| Arc::ptr_eq(&lane.link, link));
            let lane = known.unwrap_or(lanes.len());
            if known.is_none() {
                lanes.push(Lane::new(link, size.depth)?);
                if let Some(fault) = lanes[lane].channel.fault() {
                    let note = format!("{} is down: {fault}; reconnecting", link.target);
                    route.notes.push(note);
                }
            }
            route.alignment = route.alignment.max(1 << volume.shape.sector_shift());
            let volume = Arc::clone(volume);
            files.push(Member { volume, lane });
        }
        Ok(Self {
            environment,
            files,
            buffers,
            ready: Vec::with_capacity(size.depth),
            lanes,
            route,
            depth: size.depth,
            in_flight: 0,
            signal: None,
        })
    }

    fn admit(&self, request: &Request) -> io::Result<()> {
        let volume = &self.files[request.file].volume;
        match request.operation {
            Operation::Write if !volume.writable => return Err(read_only()),
            Operation::Read | Operation::Write | Operation::Flush => {}
            other => return Err(invalid(format!("SPDK queues cannot do {other:?}"))),
        }
        if self.in_flight == self.depth {
            let message = format!("the queue is full, with {} requests in flight", self.depth);
            return Err(io::Error::new(ErrorKind::WouldBlock, message));
        }
        Ok(())
    }

    fn advance(&mut self) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.unfinished > 0) {
            let (before, volume_of) = (self.ready.len(), |file: usize| &*self.files[file].volume);
            if lane
                .channel
                .exchange(&mut lane.waiting, volume_of, &mut self.ready)
            {
                lane.link.wake_keeper();
            }
            lane.unfinished -= self.ready.len() - before;
        }
    }

    /// Nothing interrupts when a command finishes, so whoever sleeps on the signal must be kept
    /// polling for as long as anything is in flight.
    fn keep_awake(&self) {
        if let Some(signal) = self.signal.as_ref().filter(|_| self.in_flight > 0) {
            signal.raise();
        }
    }
}

impl Queue for SpdkQueue {
    fn route(&self) -> &Route {
        &self.route
    }

    fn take_buffer(&mut self) -> Option<Buffer> {
        // A forked child shares the memory itself, and would scribble on its parent's reads.
        if self.is_inherited() {
            return None;
        }
        self.buffers.take()
    }

    fn return_buffer(&mut self, buffer: Buffer) {
        self.buffers.put(buffer);
    }

    fn push(&mut self, request: Request) -> Result<(), Rejected> {
        if let Err(error) = self.environment.check() {
            return Err(Rejected { request, error });
        }
        let (files, alignment) = (self.files.len(), self.route.alignment);
        let mut transfer = self
            .buffers
            .admit(request, files, alignment, |it| self.admit(it))?;
        self.in_flight += 1;

        let Member { volume, lane } = &self.files[transfer.file()];
        let (capacity, asked) = (volume.shape.bytes(), transfer.remaining());
        transfer.stop_at(capacity);
        match transfer.operation() {
            Operation::Read if transfer.remaining() == 0 => self.ready.push(transfer.succeed()),
            Operation::Write if transfer.remaining() < asked => {
                let message = format!("the write passes the namespace's end, at {capacity}");
                let error = io::Error::new(ErrorKind::StorageFull, message);
                self.ready.push(transfer.fail(error));
            }
            _ => {
                self.lanes[*lane].waiting.push_back(transfer);
                self.lanes[*lane].unfinished += 1;
            }
        }
        Ok(())
    }

    fn submit(&mut self) -> io::Result<()> {
        self.environment.check()?;
        self.advance();
        self.keep_awake();
        Ok(())
    }

    fn poll(&mut self, finished: &mut Vec<Completion>) -> io::Result<()> {
        self.wait(finished, Some(Duration::ZERO))
    }

    fn wait(
        &mut self,
        finished: &mut Vec<Completion>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        self.environment.check()?;
        self.advance();
        if self.ready.is_empty() && self.in_flight > 0 && timeout != Some(Duration::ZERO) {
            let (start, patience) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
            let mut waited = Duration::ZERO;
            while self.ready.is_empty() && waited < patience {
                pause(waited, patience - waited);
                self.advance();
                waited = start.elapsed();
            }
        }
        self.in_flight -= self.ready.len();
        finished.append(&mut self.ready);
        self.keep_awake();
        Ok(())
    }

    fn in_flight(&self) -> usize {
        self.in_flight
    }

    fn notify(&mut self, signal: Arc<Signal>) -> io::Result<()> {
        self.environment.check()?;
        // This fails for a signal from before a fork, which could never be raised.
        signal.wait(Some(Duration::ZERO))?;
        self.signal = Some(signal);
        self.keep_awake();
        Ok(())
    }

    fn is_inherited(&self) -> bool {
        self.environment.is_inherited()
    }
}

/// Spins for about as long as a fast drive takes, then offers the core to others, and sleeps
/// once the drive is plainly slow: never for more than an eighth of the wait so far.
fn pause(waited: Duration, left: Duration) {
    if waited < Duration::from_micros(20) {
        hint::spin_loop();
    } else if waited < Duration::from_millis(2) {
        thread::yield_now();
    } else {
        thread::sleep((waited / 8).min(Duration::from_millis(2)).min(left));
    }
}

impl Drop for SpdkQueue {
    fn drop(&mut self) {
        if self.is_inherited() {
            return mem::forget(mem::take(&mut self.lanes));
        }
        let start = Instant::now();
        loop {
            for lane in &mut self.lanes {
                lane.unfinished -= lane.waiting.len();
                lane.waiting.clear();
            }
            let waited = start.elapsed();
            if waited >= DRAIN_TIME || self.lanes.iter().all(|lane| lane.unfinished == 0) {
                return;
            }
            pause(waited, DRAIN_TIME - waited);
            self.advance();
        }
    }
}

impl fmt::Debug for SpdkQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpdkQueue")
            .field("route", &self.route)
            .field("depth", &self.depth)
            .field("in_flight", &self.in_flight)
            .finish_non_exhaustive()
    }
}

impl Lane {
    fn new(link: &Arc<Link>, depth: usize) -> io::Result<Self> {
        Ok(Self {
            waiting: VecDeque::with_capacity(depth),
            unfinished: 0,
            channel: link.channel(depth)?,
            link: Arc::clone(link),
        })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.channel.release();
        self.link.wake_keeper();
    }
}
