//! The portable back end: a pool of threads that each make one blocking call.
//!
//! Transfers go to the threads through one ring and come back through another,
//! and whoever finds its ring empty sleeps at a [`Gate`]. A thread owns its
//! transfer's buffer and a reference to everything shared, so one that is stuck
//! on a dead device can simply be left behind.

use std::collections::VecDeque;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{io, mem};

use tilefeed_core::host::{Process, Thread};
use tilefeed_core::ring::Ring;

use super::file::HostFile;
use super::gate::Gate;
use super::queue::{DRAIN_TIME, Engine};

use super::transfer::Transfer;
use crate::error::context;
use crate::{Completion, Operation, Signal};

/// The most threads that serve one file, and that one queue starts.
const THREADS_PER_FILE: usize = 32;
const MOST_THREADS: usize = 256;

pub(super) struct Pread {
    shared: Arc<Shared>,
    pushed: VecDeque<Transfer>,
    /// Transfers given to the threads and not yet collected.
    submitted: usize,
    /// How many more each file may be given. Where there are several, one that
    /// hangs thus cannot take the threads of the others.
    allowance: Vec<usize>,
    threads: Vec<Thread>,
    most_threads: usize,
    process: Process,
}

struct Shared {
    files: Vec<Arc<HostFile>>,
    jobs: Ring<Transfer>,
    /// Each with its file.
    finished: Ring<(usize, Completion)>,
    /// Where threads sleep for a job.
    workers: Gate,
    /// Where the queue's user sleeps for a completion, or for the threads to leave.
    owner: Gate,
    /// Spares the lock until there is a signal.
    notifying: AtomicBool,
    signal: Mutex<Option<Arc<Signal>>>,
    closed: AtomicBool,
    threads_gone: AtomicUsize,
}

impl Pread {
    pub(super) fn new(files: &[Arc<HostFile>], depth: usize) -> Self {
        let most_threads = depth.min(THREADS_PER_FILE * files.len()).min(MOST_THREADS);
        let allowance = if files.len() > 1 {
            THREADS_PER_FILE
        } else {
            depth
        };
        Self {
            shared: Arc::new(Shared {
                files: files.to_vec(),
                jobs: Ring::with_capacity(depth),
                finished: Ring::with_capacity(depth),
                workers: Gate::default(),
                owner: Gate::default(),
                notifying: AtomicBool::new(false),
                signal: Mutex::new(None),
                closed: AtomicBool::new(false),
                threads_gone: AtomicUsize::new(0),
            }),
            pushed: VecDeque::with_capacity(depth),
            submitted: 0,
            allowance: vec![allowance; files.len()],
            threads: Vec::with_capacity(most_threads),
            most_threads,
            process: Process::current(),
        }
    }

    /// Starts threads until there is one for each transfer, within the bound.
    fn grow(&mut self, transfers: usize) -> io::Result<()> {
        while self.threads.len() < transfers.min(self.most_threads) {
            let shared = Arc::clone(&self.shared);
            match Thread::spawn("tilefeed-pread", move || shared.work()) {
                Ok(thread) => self.threads.push(thread),
                Err(cause) if self.threads.is_empty() => {
                    return Err(context("cannot start a thread for the pread pool", cause));
                }
                // Fewer threads are slower, but they do serve.
                Err(_) => self.most_threads = self.threads.len(),
            }
        }
        Ok(())
    }
}

impl Engine for Pread {
    fn push(&mut self, transfer: Transfer) {
        self.pushed.push_back(transfer);
    }

    fn submit(&mut self) -> io::Result<()> {
        let count = self.pushed.len();
        if count > 0 {
            self.grow(self.submitted + count)?;
            for _ in 0..count {
                let transfer = self.pushed.pop_front().expect("counted");
                match &mut self.allowance[transfer.request.file] {
                    0 => self.pushed.push_back(transfer),
                    allowance => {
                        *allowance -= 1;
                        put(&self.shared.jobs, transfer);
                    }
                }
            }
            let given = count - self.pushed.len();
            self.submitted += given;
            self.shared.workers.wake(given);
        }
        Ok(())
    }

    fn collect(
        &mut self,
        finished: &mut Vec<Completion>,
        patience: Option<Duration>,
    ) -> io::Result<()> {
        self.submit()?;
        let (shared, before) = (&*self.shared, finished.len());
        let mut gather = || {
            while let Some((file, completion)) = shared.finished.pop() {
                self.allowance[file] += 1;
                finished.push(completion);
            }
            finished.len() > before
        };
        if !gather() && patience != Some(Duration::ZERO) {
            shared.owner.sleep_until(patience, gather);
        }
        self.submitted -= finished.len() - before;
        // What was held back may go now.
        self.submit()
    }

    fn notify(&mut self, signal: Arc<Signal>) -> io::Result<()> {
        let shared = &self.shared;
        *shared.signal.lock().unwrap_or_else(PoisonError::into_inner) = Some(signal);
        shared.notifying.store(true, Ordering::Release);
        // A thread that finishes now sees the flag, or we see its completion.
        fence(Ordering::SeqCst);
        if !shared.finished.is_empty() {
            shared.raise();
        }
        Ok(())
    }
}

impl Drop for Pread {
    fn drop(&mut self) {
        let (shared, threads) = (&self.shared, mem::take(&mut self.threads));
        if !self.process.is_current() {
            // The threads do not exist here, and the fork may have caught them
            // holding a lock or halfway through a ring's slot.
            mem::forget((Arc::clone(shared), threads));
            return;
        }
        shared.closed.store(true, Ordering::Release);
        shared.workers.wake(usize::MAX);
        let all_gone = || shared.threads_gone.load(Ordering::Acquire) == threads.len();
        shared.owner.sleep_until(Some(DRAIN_TIME), all_gone);
        if all_gone() {
            threads.into_iter().for_each(Thread::join);
        }
    }
}

impl Shared {
    fn work(&self) {
        while let Some(mut transfer) = self.next_job() {
            let result = loop {
                let outcome = self.attempt(&mut transfer);
                if let Some(result) = transfer.advance(outcome) {
                    break result;
                }
            };
            put(
                &self.finished,
                (transfer.request.file, transfer.complete(result)),
            );
            // Its fence also orders the push before the look at `notifying`.
            self.owner.wake(1);
            self.raise();
        }
        self.threads_gone.fetch_add(1, Ordering::Release);
        self.owner.wake(1);
    }

    /// Blocks for a job. Gives `None` once the queue is dropped.
    fn next_job(&self) -> Option<Transfer> {
        let mut job = None;
        let mut look = || {
            if self.closed.load(Ordering::Acquire) {
                return true;
            }
            job = self.jobs.pop();
            job.is_some()
        };
        if !look() {
            self.workers.sleep_until(None, look);
        }
        job
    }

    fn attempt(&self, transfer: &mut Transfer) -> io::Result<usize> {
        let (offset, part) = transfer.remainder();
        let request = &mut transfer.request;
        let file = &self.files[request.file].channel.file;
        match (request.operation, &mut request.buffer) {
            (Operation::Flush, _) | (_, None) => file.sync_data().map(|()| 0),
            (Operation::Read, Some(buffer)) => file.read_at(&mut buffer[part], offset),
            (Operation::Write, Some(buffer)) => file.write_at(&buffer[part], offset),
        }
    }

    fn raise(&self) {
        if self.notifying.load(Ordering::Acquire)
            && let Some(signal) = &*self.signal.lock().unwrap_or_else(PoisonError::into_inner)
        {
            signal.raise();
        }
    }
}

fn put<T>(ring: &Ring<T>, item: T) {
    let pushed = ring.push(item);
    debug_assert!(pushed.is_ok(), "each ring is as deep as the queue");
}
