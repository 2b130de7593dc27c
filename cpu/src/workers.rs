//! The threads that work is spread over.

use tilefeed_core::{Platform, Team};

use crate::Error;

/// Threads to spread work over: a [`Team`], the [`Caller`] alone or, with the `rayon` feature, a
/// `&rayon::ThreadPool` or the `CurrentPool`. The choice never changes a result.
pub trait Workers: sealed::Spread {}

impl<W: sealed::Spread> Workers for W {}

mod sealed {
    pub trait Spread {
        /// How many parts can run at once. At least one.
        fn count(&self) -> usize;

        /// Runs `job` on each of at most `count` parts, and waits. No part may wait for another.
        fn spread<T: Send>(
            &mut self,
            parts: impl Iterator<Item = T>,
            job: impl Fn(T) + Sync,
        ) -> Result<(), crate::Error>;
    }
}

/// The calling thread and no other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller;

impl sealed::Spread for Caller {
    fn count(&self) -> usize {
        1
    }

    fn spread<T: Send>(
        &mut self,
        parts: impl Iterator<Item = T>,
        job: impl Fn(T) + Sync,
    ) -> Result<(), Error> {
        parts.for_each(job);
        Ok(())
    }
}

impl<P: Platform> sealed::Spread for Team<P> {
    fn count(&self) -> usize {
        self.worker_count()
    }

    fn spread<T: Send>(
        &mut self,
        parts: impl Iterator<Item = T>,
        job: impl Fn(T) + Sync,
    ) -> Result<(), Error> {
        let job = &job;
        self.run_with(parts, move |_, part| job(part))?;
        Ok(())
    }
}

/// The rayon pool that the calling thread belongs to, or else the global one.
#[cfg(feature = "rayon")]
#[derive(Clone, Copy, Debug, Default)]
pub struct CurrentPool;

#[cfg(feature = "rayon")]
impl sealed::Spread for CurrentPool {
    fn count(&self) -> usize {
        rayon_core::current_num_threads()
    }

    fn spread<T: Send>(
        &mut self,
        parts: impl Iterator<Item = T>,
        job: impl Fn(T) + Sync,
    ) -> Result<(), Error> {
        let job = &job;
        rayon_core::in_place_scope(|scope| parts.for_each(|part| scope.spawn(|_| job(part))));
        Ok(())
    }
}

#[cfg(feature = "rayon")]
impl sealed::Spread for &rayon_core::ThreadPool {
    fn count(&self) -> usize {
        self.current_num_threads()
    }

    fn spread<T: Send>(
        &mut self,
        parts: impl Iterator<Item = T>,
        job: impl Fn(T) + Sync,
    ) -> Result<(), Error> {
        let job = &job;
        self.in_place_scope(|scope| parts.for_each(|part| scope.spawn(|_| job(part))));
        Ok(())
    }
}

/// The least that is worth handing to another worker: a few microseconds of work.
const MIN_SHARE_BYTES: u64 = 128 << 10;

/// How many of `workers` are worth waking for `items` that cannot be cut, and that together take
/// as long as reading `bytes`. At least one.
pub(crate) fn shares(workers: &impl Workers, items: usize, bytes: u64) -> usize {
    match usize::try_from(bytes / MIN_SHARE_BYTES)
        .unwrap_or(usize::MAX)
        .min(items)
    {
        // Asking rayon for its count would start its global pool.
        0 | 1 => 1,
        worthwhile => worthwhile.min(workers.count()),
    }
}
