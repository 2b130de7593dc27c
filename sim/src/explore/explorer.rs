//! The options of a search, and the search itself.

use std::collections::HashSet;
use std::fmt::{self, Debug};
use std::{env, ops::RangeInclusive, sync::Arc, time::Duration};

use tilefeed_core::{Error, TrapHook};

use super::judge::Judge;
use super::shrink::Shrinker;
use super::{Failure, Schedule, Team};

pub(super) const SEED_VARIABLE: &str = "TILEFEED_SEED";
const MAX_WORKERS: usize = 64;

/// Runs a routine under many schedules, or under one again.
///
/// A routine makes its own data, since it is run many times, and returns what must be the same
/// under every schedule. It is `'static` so that a thread which never returns can be left behind.
#[derive(Clone)]
#[must_use]
pub struct Explorer {
    pub(super) workers: RangeInclusive<usize>,
    seed: u64,
    schedules: u32,
    pub(super) max_steps: u32,
    pub(super) stall_timeout: Duration,
    pub(super) hook: Option<Arc<dyn TrapHook + Send>>,
}

/// How much a search that found nothing has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// How many schedules passed.
    pub schedules: usize,
    /// How many different orders of steps there were among them.
    pub interleavings: usize,
}

impl Default for Explorer {
    fn default() -> Self {
        Self {
            workers: 6..=6,
            seed: 0,
            schedules: 256,
            max_steps: 100_000,
            stall_timeout: Duration::from_secs(10),
            hook: None,
        }
    }
}

impl Explorer {
    /// An explorer with the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many workers, from 1 to 64. The default is a tile's six.
    pub fn workers(self, workers: usize) -> Self {
        self.worker_range(workers..=workers)
    }

    /// Tries teams of all these sizes in turn, and shrinks a failure to the smallest that has it.
    pub fn worker_range(mut self, workers: RangeInclusive<usize>) -> Self {
        self.workers = workers;
        self
    }

    /// The first seed; the others count up from it. The default is 0. The environment variable
    /// `TILEFEED_SEED` overrides it.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// How many schedules to try. The default is 256.
    pub fn schedules(mut self, schedules: u32) -> Self {
        self.schedules = schedules;
        self
    }

    /// After how many steps a run is a livelock. The default is 100,000.
    ///
    /// The second half of them goes round the contexts in short turns, so that polling ends. Allow
    /// twice the steps that the routine takes, or its end is not explored.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.max_steps = steps;
        self
    }

    /// How long a context may run without a step. The default is ten seconds.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
        self
    }

    /// Where traps go, unless a scope sets another hook. With no hook, a trap stops the round.
    pub fn trap_hook(mut self, hook: impl TrapHook + Send + 'static) -> Self {
        self.hook = Some(Arc::new(hook));
        self
    }

    /// Runs `routine` under one schedule for each seed.
    ///
    /// # Errors
    ///
    /// The first failure, shrunk.
    pub fn explore<T, F>(&self, routine: F) -> Result<Coverage, Failure>
    where
        T: PartialEq + Debug + Send + 'static,
        F: Fn(&mut Team) -> Result<T, Error> + Send + Sync + 'static,
    {
        let mut judge = Judge::new(self, Arc::new(routine));
        let mut tally = Tally::default();
        for (seed, schedule) in self.cases()? {
            match judge.try_out(&schedule) {
                Ok((_, record)) => tally.count(&schedule, record.fingerprint),
                Err(failure) => {
                    let mut shrinker = Shrinker::new(failure, seed);
                    shrinker.shrink_schedule(&mut judge, *self.workers.start());
                    return Err(shrinker.finish());
                }
            }
        }
        Ok(tally.coverage())
    }

    /// Runs `routine` under `schedule`, and returns its result. The schedule sets the team's size.
    ///
    /// If that run passes, the routine is run under the plain schedule too, to compare.
    ///
    /// # Errors
    ///
    /// The failure as it happened, not shrunk.
    pub fn replay<T, F>(&self, schedule: &Schedule, routine: F) -> Result<T, Failure>
    where
        T: PartialEq + Debug + Send + 'static,
        F: Fn(&mut Team) -> Result<T, Error> + Send + Sync + 'static,
    {
        Ok(Judge::new(self, Arc::new(routine)).try_out(schedule)?.0)
    }

    /// Each case follows from its seed alone, so a search that begins there repeats it.
    pub(super) fn cases(&self) -> Result<impl Iterator<Item = (u64, Schedule)>, Failure> {
        let (fewest, most) = (*self.workers.start(), *self.workers.end());
        check_size(fewest)?;
        check_size(most)?;
        let refuse = |message| Err(Failure::setup(fewest, message));
        if fewest > most {
            return refuse(format!("no team has {fewest}..={most} workers"));
        }
        if self.schedules == 0 {
            return refuse("a search of 0 schedules would check nothing".into());
        }
        let first = match env::var_os(SEED_VARIABLE).filter(|text| !text.is_empty()) {
            None => self.seed,
            Some(text) => match text.to_str().and_then(|text| text.parse().ok()) {
                Some(seed) => seed,
                None => return refuse(format!("{SEED_VARIABLE} is {text:?}, not a number")),
            },
        };
        let sizes = (most - fewest + 1) as u64;
        Ok((0..self.schedules).map(move |offset| {
            let seed = first.wrapping_add(offset.into());
            #[expect(clippy::cast_possible_truncation, reason = "below MAX_WORKERS")]
            let workers = most - (seed % sizes) as usize;
            (seed, Schedule::seeded(workers, seed))
        }))
    }
}

pub(super) fn check_size(workers: usize) -> Result<(), Failure> {
    let max = MAX_WORKERS;
    match workers {
        1..=MAX_WORKERS => Ok(()),
        _ => Err(Failure::setup(workers, Error::TeamSize { workers, max })),
    }
}

impl Debug for Explorer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Explorer")
            .field("workers", &self.workers)
            .field("seed", &self.seed)
            .field("schedules", &self.schedules)
            .field("max_steps", &self.max_steps)
            .field("stall_timeout", &self.stall_timeout)
            .finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(super) struct Tally {
    schedules: usize,
    seen: HashSet<(usize, u64)>,
}

impl Tally {
    pub(super) fn count(&mut self, schedule: &Schedule, fingerprint: u64) {
        self.schedules += 1;
        self.seen.insert((schedule.workers, fingerprint));
    }

    pub(super) fn coverage(&self) -> Coverage {
        Coverage {
            schedules: self.schedules,
            interleavings: self.seen.len(),
        }
    }
}
