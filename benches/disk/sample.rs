//! One timed turn, and the summary of several.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

pub(crate) type Random = Xoshiro256PlusPlus;

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) page_reads: f64,
    pub(crate) seconds: f64,
    pub(crate) cpu_seconds: f64,
}

impl Sample {
    pub(crate) fn rate(&self) -> f64 {
        self.page_reads / self.seconds
    }

    pub(crate) fn cpu_us(&self) -> f64 {
        1e6 * self.cpu_seconds / self.page_reads
    }

    /// Runs `work` on a thread for each part. It gets the time at which to stop, and returns its
    /// page reads. No two turns draw the same rows, which a cache below the disk might remember.
    pub(crate) fn on_threads<T: Send>(
        parts: impl IntoIterator<Item = T>,
        time: Duration,
        work: impl Fn(T, Random, Instant) -> Result<u64> + Sync,
    ) -> Result<Self> {
        let clock = std::time::SystemTime::UNIX_EPOCH.elapsed()?;
        let mut seeds = Random::seed_from_u64(clock.as_nanos().try_into()?);
        let (cpu_before, started) = (cpu_seconds()?, Instant::now());
        let page_reads: Result<u64> = std::thread::scope(|scope| {
            let spawn = |part| {
                let (work, random) = (&work, Random::from_rng(&mut seeds));
                scope.spawn(move || work(part, random, started + time))
            };
            let threads: Vec<_> = parts.into_iter().map(spawn).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("no panic"))
                .sum()
        });
        Ok(Self {
            page_reads: page_reads? as f64,
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds()? - cpu_before,
        })
    }
}

fn cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

pub(crate) struct Spread {
    pub(crate) median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self {
            median,
            least: values[0],
            most: values[last],
        }
    }

    pub(crate) fn show(&self, digits: usize) -> String {
        format!(
            "{:.digits$} ({:.digits$} to {:.digits$})",
            self.median, self.least, self.most
        )
    }
}
