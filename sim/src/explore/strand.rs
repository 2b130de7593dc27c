//! Where one context stands.

use super::step::{Step, Who};

#[derive(Clone, Default)]
pub(super) struct Strand {
    pub(super) step: Step,
    pub(super) stage: Stage,
    /// The address of the word that it sleeps on.
    pub(super) asleep_on: Option<usize>,
    /// The address of the word that a worker sleeps on between jobs.
    pub(super) home: Option<usize>,
    /// The barriers that it has come to in this round.
    pub(super) barriers: usize,
    /// Its next checkpoint is the one that opens a barrier.
    pub(super) arriving: bool,
}

/// How far a context is with its step.
#[derive(Clone, Copy, Default)]
pub(super) enum Stage {
    Before,
    Waiting,
    #[default]
    Past,
}

impl Strand {
    pub(super) fn describe(&self, who: Who) -> String {
        match (self.step, self.stage) {
            (Step::Idle, _) => format!("{who} has no job"),
            (Step::Return, _) => match self.barriers {
                1 => format!("{who} returned after 1 barrier"),
                count => format!("{who} returned after {count} barriers"),
            },
            (step @ Step::Start, _) | (step, Stage::Past) => format!("{who} is past {step}"),
            (step, Stage::Before) => format!("{who} is at {step}"),
            (step, Stage::Waiting) => format!("{who} waits at {step}"),
        }
    }
}
