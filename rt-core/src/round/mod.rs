//! One round: a start, the workers' jobs, and the join.
//!
//! # Protocol
//!
//! Each worker has a [`Slot`](crate::slot::Slot) with two counters. While they are equal the slot
//! is the supervisor's, and otherwise the worker's.
//!
//! | | Supervisor (`lead`) | Worker (`serve`) |
//! |---|---|---|
//! | 1 | writes the part and the [`Order`] | |
//! | 2 | adds one to `started` | waits for `started` to change |
//! | 3 | is free | takes the part, runs the job, writes the result |
//! | 4 | waits for `finished == started` | sets `finished` to `started` |
//! | 5 | takes the result | |
//!
//! Steps 2 and 4 are signals, so each releases what came before it to the other side. A worker
//! that is not part of a round is not told of it, and so cannot mistake one round for another when
//! their sizes differ.
//!
//! An order points at the job and at the [`Frame`], both on the supervisor's stack. A worker
//! follows neither pointer after step 4, and the supervisor does not give up that stack before it.
//! The [`Lead`] that sees to this is owned by the library's own function, so no `mem::forget` can
//! reach it.
//!
//! A worker that halts in its job takes step 4 from [`report_panic`], with its frames never unwound.
//! What it borrowed may then be invalid, as a slice is in the middle of a sort, so the join does
//! not return.

#![allow(unsafe_code)]

mod lead;
mod panic;
mod results;
mod serve;

use core::sync::atomic::Ordering::Relaxed;

pub(crate) use lead::{Lead, Rota, dismiss};
pub use results::Results;
pub use serve::{report_panic, serve};

use crate::slot::{Parcel, Slot};
use crate::sync::{AtomicBool, UnsafeCell};
use crate::{Action, Error, Platform, Trap, TrapHook, Worker, barrier};

/// What a worker is to do, with the types erased.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    /// Takes the part, calls the job and stores the result.
    call: unsafe fn(job: *const (), &Slot, &Worker<'_>),
    job: *const (),
    frame: *const Frame<'static>,
    /// The round runs on the workers `first..first + count`.
    first: u16,
    count: u16,
    parity: bool,
}

/// The most workers that an order can name.
pub(crate) const MAX_WORKERS: usize = u16::MAX as usize;

/// What the contexts of a scope share. It has its own cache lines, so that the supervisor's use of
/// its stack does not slow workers that poll `stopped`.
#[cfg_attr(target_pointer_width = "64", repr(align(128)))]
pub(crate) struct Frame<'env> {
    stopped: AtomicBool,
    /// Apart from `stopped`, so that a panic in a round that was stopped on request is not lost.
    failed: AtomicBool,
    /// Written by whoever set `failed`, and read after the join.
    cause: UnsafeCell<Option<Error>>,
    /// Written only between rounds.
    hook: UnsafeCell<Option<&'env dyn TrapHook>>,
    /// The job of a non-blocking start, which must outlive a forgotten guard.
    job: Parcel,
}

impl Frame<'_> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            stopped: AtomicBool::new(false),
            failed: AtomicBool::new(false),
            cause: UnsafeCell::new(None),
            hook: UnsafeCell::new(None),
            job: Parcel::new(),
        }
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// Asks the round on `slots` to stop, and wakes those of its workers that wait at a barrier.
    #[cold]
    pub(crate) fn stop(&self, platform: &dyn Platform, slots: &[Slot]) {
        if !self.stopped.swap(true, Relaxed) {
            barrier::stop(platform, slots);
        }
    }

    /// Keeps the round's first cause of failure. The caller goes on to stop the round.
    #[cold]
    pub(crate) fn fail(&self, cause: Error) {
        if !self.failed.swap(true, Relaxed) {
            // SAFETY: one context a round wins the swap, and the supervisor reads the cell only
            // after it has joined that context.
            self.cause.with_mut(|cell| unsafe { *cell = Some(cause) });
        }
    }

    pub(crate) fn ask_hook(&self, platform: &dyn Platform, trap: &Trap<'_>) -> Action {
        // SAFETY: the cell is written only while no worker runs, by the supervisor.
        match self.hook.with(|cell| unsafe { *cell }) {
            Some(hook) => hook.on_trap(trap),
            None => platform.on_trap(trap),
        }
    }
}
