//! One timed turn.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

pub(crate) type Random = Xoshiro256PlusPlus;

/// What a thread did in its turn.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub(crate) reads: u64,
    pub(crate) lookups: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) work: Work,
    pub(crate) seconds: f64,
    pub(crate) cpu_seconds: f64,
}

impl Sample {
    /// Reads a second.
    pub(crate) fn rate(&self) -> f64 {
        self.work.reads as f64 / self.seconds
    }

    /// CPU time for each read.
    pub(crate) fn cpu_us(&self) -> f64 {
        1e6 * self.cpu_seconds / self.work.reads as f64
    }

    /// Runs `work` on a thread for each part. It gets the time at which to stop. No two turns get
    /// the same random numbers, since a cache below the disk might remember the rows.
    pub(crate) fn on_threads<T: Send>(
        parts: impl IntoIterator<Item = T>,
        time: Duration,
        work: impl Fn(T, Random, Instant) -> Result<Work> + Sync,
    ) -> Result<Self> {
        let clock = std::time::SystemTime::UNIX_EPOCH.elapsed()?;
        let mut seeds = Random::seed_from_u64(clock.as_nanos().try_into()?);
        let (cpu_before, started) = (cpu_seconds()?, Instant::now());
        let mut total = Work::default();
        std::thread::scope(|scope| -> Result<()> {
            let spawn = |part| {
                let (work, random) = (&work, Random::from_rng(&mut seeds));
                scope.spawn(move || work(part, random, started + time))
            };
            let threads: Vec<_> = parts.into_iter().map(spawn).collect();
            for thread in threads {
                let work = thread.join().expect("no panic")?;
                total.reads += work.reads;
                total.lookups += work.lookups;
            }
            Ok(())
        })?;
        Ok(Self {
            work: total,
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds()? - cpu_before,
        })
    }
}

fn cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
