//! One turn of one contender: some threads that each serve a request at a time.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use serde::{Deserialize, Serialize};

use super::contender::{Server, Setting};
use super::queries::Queries;
use crate::common::sample::{Random, Sample, Work};
use crate::table::{self, BAGS, IDS, WIDTH};

#[derive(Serialize, Deserialize)]
pub(super) struct Turn {
    pub(super) setting: Setting,
    /// Which requests. No contender meets a stream twice.
    pub(super) stream: u32,
    pub(super) load: Load,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Load {
    /// So many requests, as fast as it can.
    Count(u32),
    /// As many as it can.
    Closed(Duration),
    /// Requests arrive at random, so many a second, whether or not it keeps up.
    Open(Duration, f64),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    pub(super) rows_per_second: f64,
    pub(super) cpu_us_per_row: f64,
    pub(super) disk_bytes_per_row: f64,
    /// From the time at which a request was due, in an open loop.
    pub(super) median_ms: f64,
    pub(super) p99_ms: f64,
}

impl Turn {
    pub(super) fn run(&self, server: &dyn Server, queries: &Queries) -> Result<Outcome> {
        let workers = (0..self.setting.threads).map(|_| server.worker(self.setting.way));
        let mut workers: Vec<_> = workers.collect::<Result<_>>()?;
        let (arrivals, next) = (self.arrivals(), AtomicU32::new(0));
        let latencies = Mutex::new(Vec::with_capacity(arrivals.len()));
        let bytes_before = disk_bytes()?;
        let sample = Sample::on_threads(&mut workers, Duration::ZERO, |worker, _, start| {
            let (mut sums, mut work) = ([[0.0; WIDTH]; BAGS], Work::default());
            loop {
                let number = next.fetch_add(1, Relaxed);
                let due = arrivals.get(number as usize).map(|&after| start + after);
                let is_over = match self.load {
                    Load::Count(requests) => number >= requests,
                    Load::Closed(time) => start.elapsed() >= time,
                    Load::Open(..) => due.is_none(),
                };
                if is_over {
                    return Ok(work);
                }
                let ids = queries.request(self.stream, number);
                if let Some(due) = due {
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                }
                worker(&ids, &mut sums)?;
                if let Some(latency) = due.map(|due| due.elapsed()) {
                    latencies.lock().expect("no panic").push(latency);
                }
                table::check(&ids, &sums)?;
                work.lookups += 1;
            }
        })?;
        let rows = sample.work.lookups as f64 * IDS as f64;
        let mut latencies = latencies.into_inner()?;
        latencies.sort_unstable();
        let percentile_ms = |percent: usize| {
            let latency = latencies.get(latencies.len() * percent / 100);
            latency.map_or(0.0, |latency| 1e3 * latency.as_secs_f64())
        };
        Ok(Outcome {
            rows_per_second: rows / sample.seconds,
            cpu_us_per_row: 1e6 * sample.cpu_seconds / rows,
            disk_bytes_per_row: (disk_bytes()? - bytes_before) / rows,
            median_ms: percentile_ms(50),
            p99_ms: percentile_ms(99),
        })
    }

    /// A Poisson process, which leaves the threads time to start.
    fn arrivals(&self) -> Vec<Duration> {
        const FIRST: Duration = Duration::from_millis(20);
        let Load::Open(time, rate) = self.load else {
            return Vec::new();
        };
        let mut random = Random::seed_from_u64(self.stream.into());
        let mut gap = || Duration::from_secs_f64(random.sample::<f64, _>(Exp1) / rate);
        std::iter::successors(Some(FIRST), |&last| Some(last + gap()))
            .take_while(|&due| due < FIRST + time)
            .collect()
    }
}

fn disk_bytes() -> Result<f64> {
    Ok(512.0 * getrusage(UsageWho::RUSAGE_SELF)?.block_reads() as f64)
}
