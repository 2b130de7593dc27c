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
    /// Joins the round that has not been synced, and drops its results.
    discard: Option<Discard>,
    /// Why the current round did not begin.
    refused: Option<Error>,
    /// The first failure of a round that was never synced.
    unreported: Option<Error>,
    /// The scope was opened by a destructor during a panic, which is no reason to stop its rounds.
    opened_unwinding: bool,
    /// Shortening `'env` would let a job borrow what dies before the scope ends.
    invariant: PhantomData<fn(&'env ()) -> &'env ()>,
}

/// It may be called only for the round that it was made for, whose result type it knows.
type Discard = unsafe fn(&mut Lead<'_, '_>) -> Result<(), Error>;

impl<'scope, 'env> Supervisor<'scope, 'env> {
    pub(crate) fn new(lead: Lead<'scope, 'env>) -> Self {
        Self {
            lead,
            discard: None,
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
        self.join_unsynced();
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
        self.join_unsynced();
        // SAFETY: any round has just been joined, and its results would borrow `self`.
        self.refused = unsafe { self.lead.start(first, parts, job) }.err();
        // SAFETY: it is called before the next start, so for this round, whose job returns `R`.
        self.discard = Some(|lead| unsafe { lead.sync::<R>() }.map(drop));
        Running {
            supervisor: Some(self),
            results: PhantomData,
        }
    }

    /// # Safety
    ///
    /// The current round's job returns `R`.
    unsafe fn sync<R>(&mut self) -> Result<Results<'_, R>, Error> {
        self.discard = None;
        match self.refused.take() {
            Some(error) => Err(error),
            // SAFETY: the results borrow `self`, which rules out a start and outlives no slot.
            None => unsafe { self.lead.sync() },
        }
    }

    /// Joins a round whose guard was dropped or forgotten.
    #[inline]
    fn join_unsynced(&mut self) {
        let Some(discard) = self.discard.take() else {
            return;
        };
        // SAFETY: the last start stored it, and a sync would have removed it.
        let failure = unsafe { discard(&mut self.lead) }.err();
        if let Some(error) = self.refused.take().or(failure) {
            self.unreported.get_or_insert(error);
        }
    }

    pub(crate) fn close<T>(&mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        if outcome.is_err() {
            self.lead.stop();
        }
        self.join_unsynced();
        let value = outcome?;
        self.unreported.take().map_or(Ok(value), Err)
    }
}

impl Drop for Supervisor<'_, '_> {
    /// Only a routine that unwinds gets here with a round unsynced.
    #[inline]
    fn drop(&mut self) {
        self.lead.stop();
        self.join_unsynced();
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
/// Only a sync waits for them. If the guard is dropped or forgotten, the next start or the end of
/// the scope waits instead, and the scope returns the round's error. A routine that fails or panics
/// has that round stopped first, so a `?` does not leave it waiting for ever.
#[must_use = "the workers run on until they are synced"]
#[derive(Debug)]
pub struct Running<'a, 'scope, 'env, R> {
    /// Taken by whichever method ends the round.
    supervisor: Option<&'a mut Supervisor<'scope, 'env>>,
    results: PhantomData<R>,
}

const LIVE: &str = "what ends a round consumes its guard";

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
        self.supervisor.as_mut().expect(LIVE).trap(code)
    }

    /// Asks the workers to stop, and returns at once. Their barriers and checkpoints then fail.
    ///
    /// This is no failure of the round: unless a worker also panics or is stopped by a trap, the
    /// sync gives what each returned.
    pub fn stop(&mut self) {
        self.supervisor.as_mut().expect(LIVE).lead.stop();
    }

    /// Whether the round was asked to stop, has failed, or could not begin.
    ///
    /// A supervisor that polls for its workers' output asks this, so as not to outwait a panic.
    #[track_caller]
    pub fn is_stopped(&self) -> bool {
        let supervisor = self.supervisor.as_ref().expect(LIVE);
        supervisor.lead.is_stopped() || supervisor.refused.is_some()
    }

    pub(crate) fn finish(mut self) -> Result<&'a mut Supervisor<'scope, 'env>, Error> {
        let supervisor = self.take();
        // SAFETY: the guard was made for this round, with its job's `R`.
        unsafe { supervisor.sync::<R>() }?;
        Ok(supervisor)
    }

    fn take(&mut self) -> &'a mut Supervisor<'scope, 'env> {
        self.supervisor.take().expect(LIVE)
    }
}

impl<R> Drop for Running<'_, '_, '_, R> {
    /// It cannot wait: whether to stop the workers first depends on what the routine returns.
    fn drop(&mut self) {
        if let Some(supervisor) = self.supervisor.take()
            && unwinding()
            && !supervisor.opened_unwinding
        {
            supervisor.lead.stop();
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
