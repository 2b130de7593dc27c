//! The threads that plan, and the caller who watches.

use std::sync::Mutex;

use tilefeed_core::host::{Team, available_cpus};

use crate::{Error, PlanOptions, Progress};

/// Fewer vertices than this do not repay the start of a thread.
const VERTICES_PER_THREAD: usize = 512;
/// Tasks that each thread does between two reports.
const TASKS_PER_WAVE: usize = 32;
const REPORTS_PER_STAGE: usize = 256;

pub(super) struct Crew<'a> {
    team: Team,
    progress: &'a mut dyn FnMut(Progress),
}

impl<'a> Crew<'a> {
    pub(super) fn new(
        options: &PlanOptions,
        vertices: usize,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Result<Self, Error> {
        let wanted = if options.threads == 0 {
            available_cpus()
        } else {
            options.threads
        };
        let workers = wanted.min(1 + vertices / VERTICES_PER_THREAD);
        let team = Team::builder()
            .workers(workers)
            .pin(options.pin_threads)
            .build()
            .map_err(failed)?;
        Ok(Self { team, progress })
    }

    /// Begins a stage of `steps` steps that runs on this thread.
    pub(super) fn stage(&mut self, name: &'static str, steps: usize) -> Stage<'_> {
        self.shared_stage(name, steps).1
    }

    /// Begins a stage that uses the team.
    pub(super) fn shared_stage(
        &mut self,
        name: &'static str,
        steps: usize,
    ) -> (Workers<'_>, Stage<'_>) {
        let mut stage = Stage {
            progress: self.progress,
            name,
            steps,
            done: 0,
            next_report: 0,
        };
        stage.advance(0);
        (Workers(&mut self.team), stage)
    }
}

fn failed(cause: tilefeed_core::Error) -> Error {
    Error::Limit {
        cause: format!("the planner's threads failed: {cause}"),
    }
}

pub(super) struct Workers<'a>(&'a mut Team);

impl Workers<'_> {
    /// Gives each task to whichever worker is free, with that worker's scratch state, and tells
    /// `done` on this thread how many have finished since it last heard.
    pub(super) fn share<T: Send, S: Default + Send>(
        &mut self,
        mut tasks: impl Iterator<Item = T>,
        work: impl Fn(T, &mut S) + Sync,
        mut done: impl FnMut(usize),
    ) -> Result<(), Error> {
        let mut scratch: Vec<S> = (0..self.0.worker_count()).map(|_| S::default()).collect();
        loop {
            let wave: Vec<T> = tasks
                .by_ref()
                .take(TASKS_PER_WAVE * scratch.len())
                .collect();
            let count = wave.len();
            if count == 0 {
                return Ok(());
            }
            let wave = Mutex::new(wave.into_iter());
            let next = || wave.lock().ok()?.next();
            let job = |_: &tilefeed_core::Worker<'_>, scratch: &mut S| {
                std::iter::from_fn(next).for_each(|task| work(task, scratch));
            };
            self.0
                .run_with(scratch.iter_mut().take(count), job)
                .map_err(failed)?;
            done(count);
        }
    }
}

/// Reports a stage's progress, a few hundred times at most.
pub(super) struct Stage<'a> {
    progress: &'a mut dyn FnMut(Progress),
    name: &'static str,
    steps: usize,
    done: usize,
    next_report: usize,
}

impl Stage<'_> {
    #[inline]
    pub(super) fn advance(&mut self, steps: usize) {
        self.done += steps;
        if (self.next_report..self.steps).contains(&self.done) {
            self.next_report = self.done + self.steps.div_ceil(REPORTS_PER_STAGE);
            self.report();
        }
    }

    pub(super) fn finish(mut self) {
        self.done = self.steps;
        if self.steps > 0 {
            self.report();
        }
    }

    fn report(&mut self) {
        (self.progress)(Progress {
            stage: self.name,
            done: self.done as u64,
            total: self.steps as u64,
        });
    }
}
