//! Requests in flight. Each takes effect when it completes, which is at a random later call.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use rand::Rng;
use tilefeed_block_io::{
    self as block_io, Buffer, BufferPool, Completion, Queue, QueueOptions, Rejected, Request,
    Route, Signal,
};

use crate::dice::{Fault, Operation, Verdict, failure};
use crate::disk::{Disk, Health, Kind, State};
use crate::medium::BLOCK;
use crate::storage::{Handle, position};

#[derive(Debug)]
pub(crate) struct FaultyQueue {
    disk: Disk,
    files: Vec<Arc<Handle>>,
    buffers: BufferPool,
    depth: usize,
    route: Route,
    /// Oldest first, each with the writes that its file had had when it was pushed.
    pending: Vec<(Request, u64)>,
    polls: u64,
    signal: Option<Arc<Signal>>,
}

impl FaultyQueue {
    pub(crate) fn new(
        disk: &Disk,
        files: Vec<Arc<Handle>>,
        options: QueueOptions,
    ) -> io::Result<Self> {
        let mut route = Route::new("faulty");
        route.alignment = disk.lock().sector_bytes;
        Ok(Self {
            disk: disk.clone(),
            files,
            buffers: BufferPool::new(options)?,
            depth: options.depth,
            route,
            pending: Vec::new(),
            polls: 0,
            signal: None,
        })
    }

    fn announce(&self) {
        if let Some(signal) = self.signal.as_ref().filter(|_| !self.pending.is_empty()) {
            signal.raise();
        }
    }
}

impl Queue for FaultyQueue {
    fn route(&self) -> &Route {
        &self.route
    }

    fn take_buffer(&mut self) -> Option<Buffer> {
        self.buffers.take()
    }

    fn return_buffer(&mut self, buffer: Buffer) {
        self.buffers.put(buffer);
    }

    fn push(&mut self, request: Request) -> Result<(), Rejected> {
        // A real queue refuses these. Here they would pass for faults, and hide a bug.
        let checked = request.check(&self.buffers, self.files.len(), self.route.alignment);
        checked.expect("a request keeps the rules");
        let file = &self.files[request.file];
        assert!(file.has_lock || request.operation == block_io::Operation::Read);
        assert!(self.pending.len() < self.depth, "the queue is full");

        let mut state = self.disk.lock();
        if state.dice.has_halted() {
            state.dice.tally.faults += 1;
            let error = failure();
            return Err(Rejected { request, error });
        }
        (self.pending).push((request, state.node(file.node).medium.writes));
        Ok(())
    }

    fn submit(&mut self) -> io::Result<()> {
        self.announce();
        match self.pending.is_empty() {
            true => Ok(()),
            false => self.disk.lock().dice.allow(Operation::Drive, None),
        }
    }

    fn poll(&mut self, finished: &mut Vec<Completion>) -> io::Result<()> {
        self.submit()?;
        let state = &mut *self.disk.lock();
        self.polls += 1;
        let is_stuck = |(request, _): &mut (Request, u64)| {
            let health = state.node(self.files[request.file].node).health;
            health == Health::Hung || health == Health::Slow && !self.polls.is_multiple_of(20)
        };
        let stuck = Vec::from_iter(self.pending.extract_if(.., is_stuck));
        for _ in 0..self.pending.len() {
            if state.dice.rng.random_bool(state.dice.odds.delay) {
                continue;
            }
            let at = state.dice.rng.random_range(0..self.pending.len());
            state.dice.tally.reordered += u64::from(at > 0);
            let (mut request, writes) = self.pending.remove(at);
            let (node, offset) = (self.files[request.file].node, position(request.offset));
            let result = match (request.operation, &mut request.buffer) {
                _ if !state.lives(node) => Err(failure()),
                (block_io::Operation::Read, Some(it)) => {
                    state.read(node, offset, &mut it[..request.len])
                }
                (block_io::Operation::Write, Some(it)) => {
                    state.write(node, offset, &it[..request.len])
                }
                _ => state.sync(node, writes).map(|()| 0),
            };
            finished.push(Completion {
                tag: request.tag,
                buffer: request.buffer,
                result,
            });
        }
        self.pending.splice(..0, stuck);
        Ok(())
    }

    /// It may come back with nothing, as when a signal handler interrupts a real one.
    fn wait(&mut self, finished: &mut Vec<Completion>, _: Option<Duration>) -> io::Result<()> {
        self.poll(finished)
    }

    fn in_flight(&self) -> usize {
        self.pending.len()
    }

    fn notify(&mut self, signal: Arc<Signal>) -> io::Result<()> {
        self.signal = Some(signal);
        self.announce();
        Ok(())
    }

    fn is_inherited(&self) -> bool {
        false
    }
}

impl Drop for FaultyQueue {
    /// Any part of a write that is abandoned may have been made.
    fn drop(&mut self) {
        let state = &mut *self.disk.lock();
        for (request, _) in &self.pending {
            if let (block_io::Operation::Write, Some(bytes)) = (request.operation, &request.buffer)
            {
                let (node, offset) = (self.files[request.file].node, position(request.offset));
                state.dice.tally.abandoned_writes += 1;
                state.tear(node, offset, &bytes[..request.len]);
            }
        }
    }
}

impl State {
    /// Whether it has the life for one more request, which this spends.
    fn lives(&mut self, number: u64) -> bool {
        match &mut self.node(number).health {
            Health::DiesAfter(0) => return false,
            Health::DiesAfter(left) => *left -= 1,
            _ => {}
        }
        true
    }

    fn read(&mut self, number: u64, offset: usize, out: &mut [u8]) -> io::Result<usize> {
        let node = &self.nodes[&number];
        let operation = match node.kind {
            Kind::HonestFile => Operation::HonestRead,
            _ => Operation::Read,
        };
        let (verdict, medium) = (self.dice.judge(operation, Some(number)), &node.medium);
        let rng = &mut self.dice.rng;
        match verdict {
            _ if !medium.can_read(offset, out.len()) => Err(failure()),
            Verdict::Sound => Ok(medium.read(offset, out)),
            Verdict::Void | Verdict::Faulty(Fault::Fail) => {
                out.fill(rng.random());
                Err(failure())
            }
            Verdict::Faulty(Fault::Shorten) => {
                let len = rng.random_range(0..out.len());
                Ok(medium.read(offset, &mut out[..len]))
            }
            Verdict::Faulty(Fault::Corrupt) => {
                let len = medium.read(offset, out);
                corrupt(out, rng);
                Ok(len)
            }
            Verdict::Faulty(Fault::Misplace) => {
                Ok(medium.read(elsewhere(medium.len(), out.len(), rng), out))
            }
            Verdict::Faulty(Fault::Swallow) => Ok(out.len()),
        }
    }

    fn write(&mut self, number: u64, offset: usize, bytes: &[u8]) -> io::Result<usize> {
        let fault = match self.dice.judge(Operation::Write, Some(number)) {
            Verdict::Void => return Err(failure()),
            Verdict::Sound => None,
            Verdict::Faulty(fault) => Some(fault),
        };
        self.grow(number, offset + bytes.len())?;
        let node = self.nodes.get_mut(&number).expect("it is open");
        let (medium, rng) = (&mut node.medium, &mut self.dice.rng);
        match fault {
            None => medium.write(offset, bytes),
            Some(Fault::Fail) => {
                medium.tear(offset, bytes, rng);
                // File systems that copy on write can be full in spite of a reservation.
                return Err(match rng.random() {
                    true => ErrorKind::StorageFull.into(),
                    false => failure(),
                });
            }
            Some(Fault::Shorten) => {
                let len = rng.random_range(0..bytes.len() / BLOCK) * BLOCK;
                medium.write(offset, &bytes[..len]);
                return Ok(len);
            }
            Some(Fault::Corrupt) => {
                let mut bytes = bytes.to_vec();
                corrupt(&mut bytes, rng);
                medium.write(offset, &bytes);
            }
            Some(Fault::Misplace) => medium.write(elsewhere(medium.len(), bytes.len(), rng), bytes),
            Some(Fault::Swallow) => {}
        }
        node.is_scarred |= fault.is_some();
        self.dice.tally.scars += u64::from(fault.is_some());
        Ok(bytes.len())
    }

    fn tear(&mut self, number: u64, offset: usize, bytes: &[u8]) {
        let medium = &mut self.nodes.get_mut(&number).expect("it is open").medium;
        if offset + bytes.len() <= medium.len() {
            medium.tear(offset, bytes, &mut self.dice.rng);
        }
    }
}

/// Flips one bit, most often near the start, where a block that is mostly padding has its data.
fn corrupt(bytes: &mut [u8], rng: &mut impl Rng) {
    let reach = bytes.len() >> rng.random_range(0..8);
    bytes[rng.random_range(0..reach)] ^= 1 << rng.random_range(0..8);
}

/// Any place for `len` bytes on a medium of `size`.
fn elsewhere(size: usize, len: usize, rng: &mut impl Rng) -> usize {
    rng.random_range(0..=size.saturating_sub(len) / BLOCK) * BLOCK
}
