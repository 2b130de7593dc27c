//! A platform's workers, and the ways to put them to work.

#![allow(unsafe_code)]

use core::iter;

use crate::round::{Frame, Lead, MAX_WORKERS, Rota, dismiss};
use crate::{Error, Platform, Results, Supervisor, Worker};

/// The workers of a [`Platform`]. Whoever holds it mutably is their supervisor.
///
/// Code that should run anywhere takes a `&mut Team<impl Platform>`. Dropping the team dismisses
/// the workers.
#[derive(Debug)]
pub struct Team<P: Platform> {
    platform: P,
    rota: Rota,
}

impl<P: Platform> Team<P> {
    /// Takes charge of a platform's workers.
    ///
    /// # Errors
    ///
    /// If it has none, or more than 65,535.
    pub fn from_platform(platform: P) -> Result<Self, Error> {
        check_size(platform.slots().len())?;
        Ok(Self {
            platform,
            rota: Rota::default(),
        })
    }

    /// The platform that the team runs on.
    pub fn platform(&self) -> &P {
        &self.platform
    }

    /// How many workers the team has. At least one.
    pub fn worker_count(&self) -> usize {
        self.platform.slots().len()
    }

    /// Runs `job` on every worker, waits, and returns the results.
    ///
    /// This is a start and a sync in one call. Since the supervisor would only wait, a host team
    /// has it do worker 0's share, so that `n` workers keep `n` threads busy.
    ///
    /// # Errors
    ///
    /// If a worker panics, abandons a barrier or is stopped by a trap, or cannot be started.
    pub fn run<R, F>(&mut self, job: F) -> Result<Results<'_, R>, Error>
    where
        R: Send,
        F: Fn(&Worker<'_>) -> R + Sync,
    {
        self.run_with(
            iter::repeat_n((), self.worker_count()),
            move |worker, ()| job(worker),
        )
    }

    /// Like [`run`](Self::run), but moves one item of `parts` to each worker, in order of id.
    ///
    /// The round has as many workers as there are parts. Any iterator will do, so `zip` joins
    /// parts of an output (see [`split`](crate::split)) with each worker's scratch state:
    ///
    /// ```
    /// # #[cfg(feature = "std")] {
    /// use tilefeed_core::{host::Team, split};
    ///
    /// let mut team = Team::with_workers(2)?;
    /// let mut matrix = [0; 3 * 2];
    /// let mut rows_done = [0; 2];
    ///
    /// let parts = split::rows(&mut matrix, 2, team.worker_count()).zip(&mut rows_done);
    /// team.run_with(parts, |_, ((rows, cells), done)| {
    ///     for (row, cells) in rows.zip(cells.chunks_mut(2)) {
    ///         cells.fill(row);
    ///         *done += 1;
    ///     }
    /// })?;
    ///
    /// assert_eq!(matrix, [0, 0, 1, 1, 2, 2]);
    /// assert_eq!(rows_done, [2, 1]);
    /// # }
    /// # Ok::<(), tilefeed_core::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for `run`, and if there are more parts than workers, in which case nothing runs.
    pub fn run_with<I, R, F>(&mut self, parts: I, job: F) -> Result<Results<'_, R>, Error>
    where
        I: IntoIterator<Item: Send>,
        R: Send,
        F: Fn(&Worker<'_>, I::Item) -> R + Sync,
    {
        // Without `std` a panic in the lent share could not be told from the supervisor's own.
        let lend = cfg!(feature = "std") && self.platform.lends_supervisor();
        self.prepare(usize::from(lend))?;
        let frame = Frame::new();
        // SAFETY: `&mut self` rules out another lead or round, now and while the results borrow
        // the team, and `run` consumes the lead.
        unsafe {
            Lead::new(&self.platform, &mut self.rota, &frame).run(lend, parts.into_iter(), &job)
        }
    }

    /// Runs a supervisor routine, whose jobs may borrow anything that outlives this call.
    ///
    /// No worker is still running when it returns or unwinds, even if a guard was forgotten. A
    /// round that was not synced is stopped first, unless the routine returns `Ok`.
    ///
    /// # Errors
    ///
    /// The routine's own, or else that of the first round that failed and was never synced.
    pub fn scope<'env, T>(
        &mut self,
        routine: impl FnOnce(&mut Supervisor<'_, 'env>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.prepare(0)?;
        let frame = Frame::new();
        // SAFETY: `&mut self` rules out another lead. The routine only borrows this one, and
        // cannot swap it for another scope's, whose lifetime differs; so it is dropped here.
        let lead = unsafe { Lead::new(&self.platform, &mut self.rota, &frame) };
        let mut supervisor = Supervisor::new(lead);
        let outcome = routine(&mut supervisor);
        supervisor.close(outcome)
    }

    pub(crate) fn prepare(&mut self, first: usize) -> Result<(), Error> {
        self.platform.prepare(first..self.worker_count())?;
        check_size(self.worker_count())
    }
}

impl<P: Platform> Drop for Team<P> {
    fn drop(&mut self) {
        // SAFETY: a round borrows the team, so none is running, and this is the team's last act.
        unsafe { dismiss(&self.platform) };
    }
}

#[inline]
pub(crate) fn check_size(workers: usize) -> Result<(), Error> {
    match workers {
        1..=MAX_WORKERS => Ok(()),
        _ => Err(Error::TeamSize {
            workers,
            max: MAX_WORKERS,
        }),
    }
}
