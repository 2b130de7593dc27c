//! What the model needs from a machine: contexts to run on, and a way to wait.
//!
//! A port owns one [`Slot`] for each worker, has each worker's context call [`serve`], and
//! implements [`Platform`]. Starting, joining, barriers and traps are the same code everywhere.
//! A context only ever blocks inside [`Platform::sleep`], so a platform that lets one context run
//! at a time, and switches in `sleep` and [`Platform::checkpoint`], decides the whole schedule.

#![allow(unsafe_code)]

use core::ops::Range;

pub use crate::round::{report_panic, serve};
pub use crate::slot::Slot;
use crate::sync::AtomicU32;
use crate::{Action, Context, Error, Trap};

/// What [`Platform::observe`] is told: the moments that order one context's work before another's.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The supervisor is about to start a round.
    Start,
    /// The supervisor has joined every worker of the round.
    Sync,
    /// A worker has come to a barrier. Its [`Platform::checkpoint`] follows.
    Arrive,
    /// A worker has passed that barrier.
    Pass,
    /// A worker is about to stop a round that had not failed yet, for this cause.
    Stop(&'a Error),
}

/// A machine that a [`Team`](crate::Team) can run on.
///
/// # Safety
///
/// - The slots are new when the platform is handed to a team, and serve no other team.
/// - [`slots`](Self::slots) returns the same slots every time, and they are the ones that its
///   workers [`serve`]. Only [`prepare`](Self::prepare) may replace them, with new ones.
/// - [`sleep`](Self::sleep) fails only when no other context will ever run again.
/// - `slots`, `spin`, `sleep`, `wake` and `observe` do not unwind.
pub unsafe trait Platform: Sync {
    /// One slot for each worker.
    fn slots(&self) -> &[Slot];

    /// Blocks `who` if `word` holds `seen`, until [`wake`](Self::wake) is called on that word.
    ///
    /// The test and the blocking are one step with respect to `wake`, as with a futex. Returning
    /// early is allowed, so a platform that can only poll returns at once.
    ///
    /// # Errors
    ///
    /// When every other context is gone, as in a forked child. The round ends with this error.
    fn sleep(&self, who: Context, word: &AtomicU32, seen: u32) -> Result<(), Error>;

    /// Wakes every context that sleeps on `word`.
    fn wake(&self, word: &AtomicU32);

    /// Polls `word` while it holds `seen`, for as long as that is cheaper than sleeping.
    fn spin(&self, who: Context, word: &AtomicU32, seen: u32) {
        let _ = (who, word, seen);
    }

    /// Marks a place where a simulated platform may switch contexts: the start of a job, a
    /// barrier, a worker's trap, [`Worker::checkpoint`](crate::Worker::checkpoint), the
    /// supervisor's return from a start, and [`Running::is_stopped`](crate::Running::is_stopped).
    /// It may panic to end a run that makes no progress.
    #[track_caller]
    fn checkpoint(&self, who: Context) {
        let _ = who;
    }

    /// Tells a race checker of an [`Event`]. It cannot learn of them from `sleep`, which a context
    /// that need not wait never calls.
    fn observe(&self, who: Context, event: Event<'_>) {
        let _ = (who, event);
    }

    /// Answers a trap for which the scope has set no hook.
    fn on_trap(&self, trap: &Trap<'_>) -> Action {
        let _ = trap;
        Action::Stop
    }

    /// Whether [`Team::run`](crate::Team::run) does worker 0's share on the calling context.
    fn lends_supervisor(&self) -> bool {
        false
    }

    /// Sees to it that `workers` are served. Called before each scope and each run.
    ///
    /// # Errors
    ///
    /// When a worker's context cannot be started.
    fn prepare(&mut self, workers: Range<usize>) -> Result<(), Error> {
        let _ = workers;
        Ok(())
    }
}
