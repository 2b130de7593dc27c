//! Makes a failure smaller: fewer workers, then fewer departures from the plain order.

use std::fmt::Debug;

use super::judge::Judge;
use super::{Failure, Schedule};

/// A count and not a time, so that a seed shrinks to the same failure on every machine.
const MAX_ATTEMPTS: u32 = 4096;
/// How many new schedules are tried on a smaller team or input, where the old one may not fit.
const SEEDS: u64 = 24;

pub(super) struct Shrinker {
    best: Failure,
    seed: u64,
    attempts_left: u32,
}

impl Shrinker {
    pub(super) fn new(failure: Failure, seed: u64) -> Self {
        Self {
            attempts_left: if failure.bears_shrinking() {
                MAX_ATTEMPTS
            } else {
                0
            },
            best: failure,
            seed,
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.attempts_left == 0
    }

    pub(super) fn workers(&self) -> usize {
        self.best.schedule().workers
    }

    pub(super) fn finish(self) -> Failure {
        self.best.found_by(self.seed)
    }

    /// The failure under `schedule`, if there is one and it is like the one in hand.
    fn attempt<T>(&mut self, judge: &mut Judge<'_, T>, schedule: &Schedule) -> Option<Failure>
    where
        T: PartialEq + Debug + Send + 'static,
    {
        self.attempts_left = self.attempts_left.checked_sub(1)?;
        let failure = judge.try_out(schedule).err()?;
        if !failure.bears_shrinking() {
            self.attempts_left = 0;
        }
        failure.resembles(&self.best).then_some(failure)
    }

    /// Looks for the failure on a team of `workers`, and keeps it if it is there.
    pub(super) fn find_again<T>(&mut self, judge: &mut Judge<'_, T>, workers: usize) -> bool
    where
        T: PartialEq + Debug + Send + 'static,
    {
        let seed = self.seed;
        let old = Schedule::switching(workers, self.best.switches().to_vec());
        let new = (0..SEEDS).map(|offset| Schedule::seeded(workers, seed.wrapping_add(offset)));
        let mut schedules = [old].into_iter().chain(new);
        let found = schedules.find_map(|schedule| self.attempt(judge, &schedule));
        found.map(|found| self.best = found.spelled_out()).is_some()
    }

    pub(super) fn shrink_schedule<T>(&mut self, judge: &mut Judge<'_, T>, fewest_workers: usize)
    where
        T: PartialEq + Debug + Send + 'static,
    {
        for workers in fewest_workers..self.workers() {
            if self.find_again(judge, workers) {
                break;
            }
        }
        // Runs of switches are cut out, of halving length, until no single one can go.
        let mut run = self.best.switches().len();
        while run > 0 && !self.is_spent() {
            if !self.cut_switches(judge, run) {
                run /= 2;
            }
            run = run.min(self.best.switches().len());
        }
        while self.skip_detour(judge) {}
        if !self.is_spent() {
            self.best = self.best.clone().spelled_out();
        }
    }

    /// Replaces two switches in a row with one that goes straight to where the second went.
    fn skip_detour<T>(&mut self, judge: &mut Judge<'_, T>) -> bool
    where
        T: PartialEq + Debug + Send + 'static,
    {
        let old = self.best.switches().to_vec();
        for second in 1..old.len() {
            if self.is_spent() {
                break;
            }
            let mut switches = old.clone();
            switches[second - 1].to = switches.remove(second).to;
            let schedule = Schedule::switching(self.workers(), switches);
            if let Some(smaller) = self.attempt(judge, &schedule) {
                self.best = smaller.spelled_out();
                return true;
            }
        }
        false
    }

    /// Works from the end, since a cut there leaves what the earlier switches mean unchanged.
    fn cut_switches<T>(&mut self, judge: &mut Judge<'_, T>, run: usize) -> bool
    where
        T: PartialEq + Debug + Send + 'static,
    {
        let before = self.best.switches().len();
        let mut end = before;
        while end > 0 && !self.is_spent() {
            let start = end.saturating_sub(run);
            let mut switches = self.best.switches().to_vec();
            switches.drain(start..end);
            let schedule = Schedule::switching(self.workers(), switches);
            if let Some(smaller) = self.attempt(judge, &schedule) {
                self.best = smaller.spelled_out();
            }
            end = start.min(self.best.switches().len());
        }
        self.best.switches().len() < before
    }
}
