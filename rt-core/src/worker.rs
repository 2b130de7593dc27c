//! What a job can do while it runs.

use core::{fmt, marker::PhantomData, ops::Range};

use crate::barrier::{Barrier, Broken};
use crate::platform::Event;
use crate::round::Frame;
use crate::{Action, Context, Error, Platform, Stopped, Trap, TrapCode, split};

/// A job's handle on the worker that runs it.
pub struct Worker<'a> {
    pub(crate) id: usize,
    pub(crate) barrier: Barrier<'a>,
    pub(crate) frame: &'a Frame<'a>,
    pub(crate) platform: &'a dyn Platform,
    /// The barrier relies on one writer for each worker's word.
    pub(crate) not_sync: PhantomData<*const ()>,
}

impl Worker<'_> {
    /// This worker's place in the team, from 0.
    #[inline]
    pub fn id(&self) -> usize {
        self.id
    }

    /// How many workers this round runs on.
    #[inline]
    pub fn count(&self) -> usize {
        self.barrier.slots.len()
    }

    /// This worker's even share of `0..len`. The round's shares cover it once, in order of id.
    #[inline]
    pub fn share(&self, len: usize) -> Range<usize> {
        split::share(len, self.barrier.rank, self.count())
    }

    /// Waits until every worker of the round has called it as often as this one.
    ///
    /// What any of them did before the call is then visible to all.
    ///
    /// # Errors
    ///
    /// When the round is being stopped, or another worker returned or panicked before it got here.
    #[track_caller]
    pub fn barrier(&self) -> Result<(), Stopped> {
        self.platform.observe(self.context(), Event::Arrive);
        self.checkpoint()?;
        self.barrier
            .wait(self.platform, self.context())
            .map_err(|broken| match broken {
                // A worker that returns because the round is stopped has abandoned nothing.
                Broken::Left(rank) if !self.frame.is_stopped() => {
                    let worker = self.id - self.barrier.rank + rank;
                    self.stop(Error::BarrierAbandoned { worker })
                }
                Broken::Left(_) | Broken::Stopped => Stopped,
                Broken::Alone(error) => self.stop(error),
            })?;
        self.platform.observe(self.context(), Event::Pass);
        Ok(())
    }

    /// Raises a trap, and returns when the hook has answered.
    ///
    /// # Errors
    ///
    /// When the hook stops the run, there is no hook, or the round is being stopped anyway.
    #[track_caller]
    pub fn trap(&self, code: TrapCode) -> Result<(), Stopped> {
        let trap = Trap::here(self.context(), code);
        match self.frame.ask_hook(self.platform, &trap) {
            Action::Resume => self.checkpoint(),
            Action::Stop => Err(self.stop(Error::Trapped(trap))),
        }
    }

    /// Asks whether to go on. Stopping is cooperative, so a long job calls this now and then.
    ///
    /// # Errors
    ///
    /// When the round is being stopped.
    #[inline]
    #[track_caller]
    pub fn checkpoint(&self) -> Result<(), Stopped> {
        self.platform.checkpoint(self.context());
        if self.frame.is_stopped() {
            Err(Stopped)
        } else {
            Ok(())
        }
    }

    #[cold]
    pub(crate) fn stop(&self, cause: Error) -> Stopped {
        if !self.frame.has_failed() {
            self.platform.observe(self.context(), Event::Stop(&cause));
        }
        self.frame.fail(cause);
        self.frame.stop(self.platform, self.barrier.slots);
        Stopped
    }

    pub(crate) fn context(&self) -> Context {
        Context::Worker(self.id)
    }
}

impl fmt::Debug for Worker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Worker({} of {})", self.id, self.count())
    }
}
