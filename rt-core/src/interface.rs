//! The supervisor's calls as traits, for routines that are not tied to running Rust.

use crate::{Error, Results, Running, Supervisor, TrapCode, Worker};

/// A supervisor of any kind: one that runs jobs, or one that writes a program which will.
///
/// What a job is differs: a closure on a [`Team`](crate::Team), a function of the program on a
/// tile. So a generic routine takes its jobs as arguments, and asks for [`Start`] on each:
///
/// ```
/// use tilefeed_core::{Join, Start};
///
/// fn two_phases<S, A, B>(supervisor: &mut S, first: A, second: B) -> Result<(), S::Error>
/// where
///     S: Start<A> + Start<B>,
/// {
///     let running = supervisor.start_on_all_workers(first);
///     running.sync_and_start_on_all_workers(second)?.sync_all_workers()?;
///     Ok(())
/// }
///
/// # #[cfg(feature = "std")] {
/// use tilefeed_core::{Worker, host::Team};
///
/// let job = |worker: &Worker| worker.id();
/// Team::with_workers(2)?.scope(|supervisor| two_phases(supervisor, job, job))?;
/// # }
/// # Ok::<(), tilefeed_core::Error>(())
/// ```
pub trait Supervise {
    /// Why a routine ends early.
    type Error;

    /// How many workers there are.
    fn worker_count(&self) -> usize;

    /// Raises a trap.
    ///
    /// # Errors
    ///
    /// When the run is stopped.
    #[track_caller]
    fn trap(&mut self, code: TrapCode) -> Result<(), Self::Error>;
}

/// A supervisor that can start jobs of type `Job`.
pub trait Start<Job>: Supervise {
    /// A round in progress. It borrows the supervisor, so that a second cannot be started.
    type Running<'a>: Join<'a, Self>
    where
        Self: 'a;

    /// Starts `job` on every worker, without blocking.
    fn start_on_all_workers(&mut self, job: Job) -> Self::Running<'_>;

    /// Starts `job` on worker `id` alone, without blocking.
    fn start_on_worker(&mut self, id: usize, job: Job) -> Self::Running<'_>;
}

/// A round that the supervisor `S` has started.
pub trait Join<'a, S: Supervise + ?Sized + 'a>: Sized {
    /// What the workers returned, or a stand-in for it.
    type Results;

    /// Waits for the workers.
    ///
    /// # Errors
    ///
    /// When the round failed.
    fn sync_all_workers(self) -> Result<Self::Results, S::Error>;

    /// Waits for the workers, drops their results, and gives the supervisor back.
    ///
    /// # Errors
    ///
    /// When the round failed.
    fn sync_and_discard(self) -> Result<&'a mut S, S::Error>;

    /// Waits for the workers, then starts `job` on all of them.
    ///
    /// # Errors
    ///
    /// When the round failed. `job` is then not started.
    fn sync_and_start_on_all_workers<Job>(self, job: Job) -> Result<S::Running<'a>, S::Error>
    where
        S: Start<Job>,
    {
        Ok(self.sync_and_discard()?.start_on_all_workers(job))
    }

    /// Raises a trap on the supervisor while the workers run.
    ///
    /// # Errors
    ///
    /// When the run is stopped.
    #[track_caller]
    fn trap(&mut self, code: TrapCode) -> Result<(), S::Error>;
}

impl Supervise for Supervisor<'_, '_> {
    type Error = Error;

    fn worker_count(&self) -> usize {
        Supervisor::worker_count(self)
    }

    fn trap(&mut self, code: TrapCode) -> Result<(), Error> {
        Supervisor::trap(self, code)
    }
}

impl<'scope, 'env, R, F> Start<F> for Supervisor<'scope, 'env>
where
    R: Send + 'env,
    F: Fn(&Worker<'_>) -> R + Sync + 'env,
{
    type Running<'a>
        = Running<'a, 'scope, 'env, R>
    where
        Self: 'a;

    fn start_on_all_workers(&mut self, job: F) -> Self::Running<'_> {
        Supervisor::start_on_all_workers(self, job)
    }

    fn start_on_worker(&mut self, id: usize, job: F) -> Self::Running<'_> {
        self.start(id, core::iter::once(()), move |worker, ()| job(worker))
    }
}

impl<'a, 'scope, 'env, R> Join<'a, Supervisor<'scope, 'env>> for Running<'a, 'scope, 'env, R> {
    type Results = Results<'a, R>;

    fn sync_all_workers(self) -> Result<Results<'a, R>, Error> {
        Running::sync_all_workers(self)
    }

    fn sync_and_discard(self) -> Result<&'a mut Supervisor<'scope, 'env>, Error> {
        self.finish()
    }

    fn trap(&mut self, code: TrapCode) -> Result<(), Error> {
        Running::trap(self, code)
    }
}
