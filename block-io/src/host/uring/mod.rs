//! The io_uring back end.
//!
//! A transfer sits in a slot from its push to its last completion entry, and
//! its one submission entry carries the slot's number. The slot owns the buffer,
//! so nothing else can reach the memory while the kernel may. There are as many
//! submission entries as slots and twice as many completion entries, so neither
//! ring can overflow.

#![allow(unsafe_code)]

mod setup;
#[cfg(test)]
mod tests;

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, opcode, squeue};
use tilefeed_core::host::Process;

use self::setup::Runs;
use super::Backend;
use super::queue::{DRAIN_TIME, Engine};
use super::transfer::Transfer;
use crate::error::context;
use crate::{BufferPool, Completion, Operation, QueueOptions, Route, Signal};

/// Times in a row that the kernel may lack the memory to take any request.
const MOST_REFUSALS: u32 = 100;

pub(super) struct Uring {
    ring: IoUring,
    slots: Vec<Option<Transfer>>,
    free_slots: Vec<usize>,
    /// What an entry calls each file: its descriptor, or its registered number.
    files: Vec<RawFd>,
    file_flags: squeue::Flags,
    runs: Option<Runs>,
    notifying: bool,
    process: Process,
}

impl Uring {
    /// The caller keeps `files` open, and pushes only the buffers of `buffers`.
    pub(super) fn new(
        mut files: Vec<RawFd>,
        buffers: &BufferPool,
        options: QueueOptions,
        route: &mut Route,
    ) -> io::Result<Self> {
        let ring = setup::ring(options.depth, &mut route.notes)?;
        let mut file_flags = squeue::Flags::empty();
        if setup::register_files(&ring, &files, &mut route.notes) {
            files = (0..).take(files.len()).collect();
            file_flags = squeue::Flags::FIXED_FILE;
        }
        let runs = setup::register_buffers(&ring, buffers, options, &mut route.notes);
        route.backend = Backend::Uring.name();
        route.registered_buffers = runs.is_some();
        Ok(Self {
            ring,
            slots: (0..options.depth).map(|_| None).collect(),
            free_slots: (0..options.depth).rev().collect(),
            files,
            file_flags,
            runs,
            notifying: false,
            process: Process::current(),
        })
    }

    /// Puts a transfer in `slot`, and its next attempt in the submission ring.
    fn start(&mut self, slot: usize, mut transfer: Transfer) {
        let entry = self.entry(&mut transfer).user_data(slot as u64);
        self.slots[slot] = Some(transfer);
        // SAFETY: the entry points within the transfer's buffer, as
        // `Request::check` saw to. The slot keeps that buffer until the entry
        // has completed, and `drop` leaks it if that never happens.
        let pushed = unsafe { self.ring.submission().push(&entry) };
        debug_assert!(pushed.is_ok(), "the ring has an entry for every slot");
    }

    fn entry(&self, transfer: &mut Transfer) -> squeue::Entry {
        let (offset, part) = transfer.remainder();
        let request = &mut transfer.request;
        let file = Fd(self.files[request.file]);
        let entry = match (request.operation, &mut request.buffer) {
            (Operation::Flush, _) | (_, None) => {
                opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build()
            }
            (operation, Some(buffer)) => {
                let at = buffer.as_mut_ptr().wrapping_add(part.start);
                #[expect(clippy::cast_possible_truncation, reason = "a buffer is at most 1 GiB")]
                let len = part.len() as u32;
                match (operation, self.runs.map(|runs| runs.index(at))) {
                    (Operation::Read, Some(run)) => opcode::ReadFixed::new(file, at, len, run)
                        .offset(offset)
                        .build(),
                    (Operation::Read, None) => {
                        opcode::Read::new(file, at, len).offset(offset).build()
                    }
                    (_, Some(run)) => opcode::WriteFixed::new(file, at, len, run)
                        .offset(offset)
                        .build(),
                    (_, None) => opcode::Write::new(file, at, len).offset(offset).build(),
                }
            }
        };
        entry.flags(self.file_flags)
    }

    fn unsubmitted(&mut self) -> usize {
        self.ring.submission().len()
    }

    /// One system call: submits `submit` entries, then waits up to `patience`
    /// until `want` completion entries are there.
    fn enter(&self, submit: usize, want: usize, patience: Option<Duration>) -> io::Result<usize> {
        let count = |entries| u32::try_from(entries).unwrap_or(u32::MAX);
        let timeout = patience.map(Timespec::from);
        let arguments = match &timeout {
            Some(timeout) => SubmitArgs::new().timespec(timeout),
            None => SubmitArgs::new(),
        };
        let flags = (EnterFlags::GETEVENTS | EnterFlags::EXT_ARG).bits();
        let submitter = self.ring.submitter();
        // SAFETY: EXT_ARG asks for the structure that `SubmitArgs` is, and the
        // timeout that it points to outlives the call.
        unsafe { submitter.enter(count(submit), count(want), flags, Some(&arguments)) }
    }

    /// Submits every entry, and then waits as `enter` does.
    fn submit_and_wait(&mut self, want: usize, patience: Option<Duration>) -> io::Result<()> {
        let mut refusals = 0;
        loop {
            // The kernel does not wait unless it took every entry.
            let pushed = self.unsubmitted();
            if let Err(cause) = self.enter(pushed, want, patience) {
                match cause.raw_os_error() {
                    Some(libc::ETIME | libc::EINTR) => {}
                    Some(libc::EAGAIN | libc::EBUSY) if refusals < MOST_REFUSALS => {
                        refusals += 1;
                        thread::yield_now();
                    }
                    _ => return Err(context("io_uring_enter failed", cause)),
                }
            }
            if self.unsubmitted() == 0 {
                return Ok(());
            }
        }
    }

    /// Appends the transfers that are over, and restarts those that are not.
    fn reap(&mut self, finished: &mut Vec<Completion>) {
        while let Some((slot, mut transfer, outcome)) = self.next_outcome() {
            match transfer.advance(outcome) {
                Some(result) => {
                    self.free_slots.push(slot);
                    finished.push(transfer.complete(result));
                }
                None => self.start(slot, transfer),
            }
        }
    }

    /// Takes a transfer that the kernel is done with out of its slot.
    fn next_outcome(&mut self) -> Option<(usize, Transfer, io::Result<usize>)> {
        let entry = self.ring.completion().next()?;
        let slot = usize::try_from(entry.user_data()).ok()?;
        let outcome = usize::try_from(entry.result())
            .map_err(|_| io::Error::from_raw_os_error(-entry.result()));
        Some((slot, self.slots[slot].take()?, outcome))
    }

    /// Waits for the kernel to finish what it has. Says whether it did.
    fn drain(&mut self) -> bool {
        let deadline = Instant::now() + DRAIN_TIME;
        let mut with_kernel = self.slots.iter().flatten().count() - self.unsubmitted();
        loop {
            while self.next_outcome().is_some() {
                with_kernel -= 1;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if with_kernel == 0 || left.is_zero() {
                return with_kernel == 0;
            }
            match self.enter(0, with_kernel, Some(left)) {
                Err(cause) if !matches!(cause.raw_os_error(), Some(libc::ETIME | libc::EINTR)) => {
                    return false;
                }
                _ => {}
            }
        }
    }
}

impl Engine for Uring {
    fn push(&mut self, transfer: Transfer) {
        let slot = self.free_slots.pop();
        self.start(slot.expect("the queue keeps to its depth"), transfer);
    }

    fn submit(&mut self) -> io::Result<()> {
        if self.unsubmitted() > 0 {
            self.submit_and_wait(0, None)?;
        }
        Ok(())
    }

    fn collect(
        &mut self,
        finished: &mut Vec<Completion>,
        mut patience: Option<Duration>,
    ) -> io::Result<()> {
        let before = finished.len();
        loop {
            let block = patience != Some(Duration::ZERO) && self.ring.completion().is_empty();
            let deadline = patience.filter(|_| block).map(|time| Instant::now() + time);
            // The flag says that completions are waiting for us to enter the kernel.
            let entered = if block || self.unsubmitted() > 0 || self.ring.submission().taskrun() {
                self.submit_and_wait(usize::from(block), patience)
            } else {
                Ok(())
            };
            self.reap(finished);
            entered?;
            if self.unsubmitted() == 0 {
                return Ok(());
            }
            // Some transfers were restarted, and the caller may next sleep on
            // its signal, so they cannot be left for a later call to submit.
            if finished.len() > before || patience == Some(Duration::ZERO) {
                return self.submit();
            }
            if let Some(deadline) = deadline {
                patience = Some(deadline.saturating_duration_since(Instant::now()));
            }
        }
    }

    fn notify(&mut self, signal: Arc<Signal>) -> io::Result<()> {
        let refused = |cause| context("io_uring cannot register the signal", cause);
        let submitter = self.ring.submitter();
        if self.notifying {
            submitter.unregister_eventfd().map_err(refused)?;
            self.notifying = false;
        }
        // The kernel takes its own reference to the eventfd.
        let eventfd = signal.as_fd().as_raw_fd();
        submitter.register_eventfd(eventfd).map_err(refused)?;
        self.notifying = true;
        if !self.ring.completion().is_empty() {
            signal.raise();
        }
        Ok(())
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // A forked child shares the rings with its parent and must not touch
        // them. Its buffers are private copies, which no device writes to.
        if !self.process.is_current() {
            return;
        }
        if !self.drain() {
            mem::forget(mem::take(&mut self.slots));
        } else if self.runs.is_some() {
            // Closing the ring would unpin them only later, and the next queue
            // may need their share of `ulimit -l` now.
            let _ = self.ring.submitter().unregister_buffers();
        }
    }
}
