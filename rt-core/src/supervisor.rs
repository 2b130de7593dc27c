//! Starting without blocking, and joining later.

#![allow(unsafe_code)]

use core::{fmt, iter, marker::PhantomData};

use crate::round::Lead;
use crate::{Context, Error, Results, Trap, TrapCode, TrapHook, Worker};

/// The supervisor inside a [`Team::scope`](crate::Team::scope). Jobs may borrow for `'env`.
///
/// A start returns a [`Running`] guard that borrows the supervisor, so there is one round at a
/// time. A start cannot fail: if the round cannot begin, the sync says why.
pub struct Supervisor<'scope, 'env> {
    lead: Lead<'scope, 'env>,
    /// Why the current round did not begin.
    refused: Option<Error>,
    /// The first failure of a round that was never synced.
    unreported: Option<Error>,
    /// The scope was opened by a destructor during a panic, which is no reason to stop its rounds.
    opened_unwinding: bool,
    /// Shortening `'env` would let a job borrow what dies before the scope ends.
    invariant: PhantomData<fn(&'env ()) -> &'env ()>,
}

impl<'scope, 'env> Supervisor<'scope, 'env> {
    pub(crate) fn new(lead: Lead<'scope, 'env>) -> Self {
        Self {
            lead,
            refused: None,
            unreported: None,
            opened_unwinding: unwinding(),
            invariant: PhantomData,
        }
    }

    /// How many workers the team has.
    pub fn worker_count(&self) -> usize {
        self.lead.worker_count()
    }

    /// Starts `job` on every worker, and returns at once.
    pub fn start_on_all_workers<R, F>(&mut self, job: F) -> Running<'_, 'scope, 'env, R>
    where
        R: Send + 'env,
        F: Fn(&Worker<'_>) -> R + Sync + 'env,
    {
        self.start(
            0,
            iter::repeat_n((), self.worker_count()),
            move |worker, ()| job(worker),
        )
    }

    /// Starts `job` on worker `id` alone, and returns at once.
    pub fn start_on_worker<R, F>(&mut self, id: usize, job: F) -> Running<'_, 'scope, 'env, R>
    where
        R: Send + 'env,
        F: FnOnce(&Worker<'_>) -> R + Send + 'env,
    {
        self.start(id, iter::once(job), |worker, job: F| job(worker))
    }

    /// Starts one worker for each item of `parts`, moves the item to it, and returns at once.
    ///
    /// See [`Team::run_with`](crate::Team::run_with).
    pub fn start_with<I, R, F>(&mut self, parts: I, job: F) -> Running<'_, 'scope, 'env, R>
    where
        I: IntoIterator<Item: Send + 'env>,
        R: Send + 'env,
        F: Fn(&Worker<'_>, I::Item) -> R + Sync + 'env,
    {
        self.start(0, parts.into_iter(), job)
    }

    /// Sends traps to `hook`, instead of the platform's, for the rest of the scope.
    pub fn set_trap_hook(&mut self, hook: &'env dyn TrapHook) {
        self.join_forgotten();
        // SAFETY: any round has just been joined.
        unsafe { self.lead.set_hook(hook) };
    }

    /// Raises a trap, and returns when the hook has answered.
    ///
    /// # Errors
    ///
    /// When the hook stops the run, or there is no hook.
    #[track_caller]
    pub fn trap(&mut self, code: TrapCode) -> Result<(), Error> {
        self.lead.trap(Trap::here(Context::Supervisor, code))
    }

    pub(crate) fn start<T: Send + 'env, R: Send + 'env>(
        &mut self,
        first: usize,
        parts: impl Iterator<Item = T>,
        job: impl Fn(&Worker<'_>, T) -> R + Sync + 'env,
    ) -> Running<'_, 'scope, 'env, R> {
        self.join_forgotten();
        // SAFETY: any round has just been joined, and its results would borrow `self`.
        self.refused = unsafe { self.lead.start(first, parts, job) }.err();
        Running {
            supervisor: Some(self),
            results: PhantomData,
        }
    }

    /// # Safety
    ///
    /// The current round's job returns `R`.
    unsafe fn sync<R>(&mut self) -> Result<Results<'_, R>, Error> {
        match self.refused.take() {
            Some(error) => Err(error),
            // SAFETY: the results borrow `self`, which rules out a start and outlives no slot.
            None => unsafe { self.lead.sync() },
        }
    }

    /// Joins a round whose guard was forgotten. Its results leak, as the guard did.
    #[inline]
    fn join_forgotten(&mut self) {
        let stopped = self.lead.join().unwrap_or_else(Some);
        if let Some(error) = self.refused.take().or(stopped) {
            self.unreported.get_or_insert(error);
        }
    }

    pub(crate) fn close<T>(&mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        self.join_forgotten();
        let value = outcome?;
        self.unreported.take().map_or(Ok(value), Err)
    }
}

impl fmt::Debug for Supervisor<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor")
            .field("workers", &self.worker_count())
            .finish_non_exhaustive()
    }
}

/// A round in progress, whose workers return `R`.
///
/// Dropping it waits for them, and leaves any error for the scope to return; a panic that drops it
/// asks them to stop first. Forgetting it is safe: the next start, or the end of the scope, waits
/// instead.
#[must_use = "dropping the guard waits for the workers at once"]
#[derive(Debug)]
pub struct Running<'a, 'scope, 'env, R> {
    /// Taken by whichever method ends the round.
    supervisor: Option<&'a mut Supervisor<'scope, 'env>>,
    results: PhantomData<R>,
}

impl<'a, 'scope, 'env, R> Running<'a, 'scope, 'env, R> {
    /// Waits for the round's workers, and returns their results.
    ///
    /// # Errors
    ///
    /// If a worker panicked or abandoned a barrier, a trap stopped the run, or the round could not
    /// begin. Every worker has returned in these cases too.
    pub fn sync_all_workers(mut self) -> Result<Results<'a, R>, Error> {
        // SAFETY: the guard was made for this round, with its job's `R`.
        unsafe { self.take().sync() }
    }

    /// Waits for this round, drops its results, and starts `job` on every worker.
    ///
    /// # Errors
    ///
    /// As for [`sync_all_workers`](Self::sync_all_workers). `job` is then not started.
    pub fn sync_and_start_on_all_workers<Next, F>(
        self,
        job: F,
    ) -> Result<Running<'a, 'scope, 'env, Next>, Error>
    where
        Next: Send + 'env,
        F: Fn(&Worker<'_>) -> Next + Sync + 'env,
    {
        Ok(self.finish()?.start_on_all_workers(job))
    }

    /// Raises a trap on the supervisor while the workers run.
    ///
    /// # Errors
    ///
    /// When the hook stops the run, or there is no hook. The workers are asked to stop.
    #[track_caller]
    pub fn trap(&mut self, code: TrapCode) -> Result<(), Error> {
        match &mut self.supervisor {
            Some(supervisor) => supervisor.trap(code),
            None => unreachable!("the round has not ended"),
        }
    }

    pub(crate) fn finish(mut self) -> Result<&'a mut Supervisor<'scope, 'env>, Error> {
        let supervisor = self.take();
        // SAFETY: the guard was made for this round, with its job's `R`.
        unsafe { supervisor.sync::<R>() }?;
        Ok(supervisor)
    }

    fn take(&mut self) -> &'a mut Supervisor<'scope, 'env> {
        self.supervisor.take().expect("a round ends once")
    }
}

impl<R> Drop for Running<'_, '_, '_, R> {
    fn drop(&mut self) {
        let Some(supervisor) = self.supervisor.take() else {
            return;
        };
        if unwinding() && !supervisor.opened_unwinding {
            supervisor.lead.cancel();
        }
        // SAFETY: the guard was made for this round, with its job's `R`.
        if let Some(error) = unsafe { supervisor.sync::<R>() }.err() {
            supervisor.unreported.get_or_insert(error);
        }
    }
}

#[inline]
fn unwinding() -> bool {
    #[cfg(feature = "std")]
    return std::thread::panicking();
    #[cfg(not(feature = "std"))]
    false
}
