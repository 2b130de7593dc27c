//! A schedule, and its text.

use std::{fmt, str::FromStr};

use tilefeed_core::Context;

use super::step::Who;

/// The size of a team and the order of its steps. Its text parses back to it.
///
/// | Text | Order |
/// |---|---|
/// | `workers=6` | Plain: a context runs until it must wait, and then the next one does |
/// | `workers=6 seed=17` | Drawn from the seed |
/// | `workers=6 seed=17 until=40` | Drawn from the seed for 40 steps, then plain |
/// | `workers=2 switches=s@1:1,1@3:0` | Plain, but worker 1 takes over at the supervisor's first step, and worker 0 at worker 1's third |
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Schedule {
    pub(super) workers: usize,
    pub(super) source: Source,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Seed { seed: u64, until: u32 },
    Switches(Vec<Switch>),
}

/// A departure from the plain order. It is tied to a count of one context's own steps, so that it
/// keeps its meaning when shrinking removes the switches before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Switch {
    pub(super) from: Who,
    pub(super) step: u32,
    pub(super) to: Who,
}

impl Schedule {
    /// The order that `seed` gives a team of `workers`.
    pub fn seeded(workers: usize, seed: u64) -> Self {
        let until = u32::MAX;
        let source = Source::Seed { seed, until };
        Self { workers, source }
    }

    /// The order in which each context runs until it must wait.
    pub fn plain(workers: usize) -> Self {
        Self::switching(workers, Vec::new())
    }

    /// How many workers the team has.
    pub fn workers(&self) -> usize {
        self.workers
    }

    pub(super) fn switching(workers: usize, switches: Vec<Switch>) -> Self {
        let source = Source::Switches(switches);
        Self { workers, source }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "workers={}", self.workers)?;
        match &self.source {
            Source::Seed { seed, until } if *until == u32::MAX => write!(f, " seed={seed}"),
            Source::Seed { seed, until } => write!(f, " seed={seed} until={until}"),
            Source::Switches(switches) => {
                switches.iter().enumerate().try_for_each(|(i, switch)| {
                    let lead = if i == 0 { " switches=" } else { "," };
                    let (from, to) = (letter(switch.from), letter(switch.to));
                    write!(f, "{lead}{from}@{}:{to}", switch.step)
                })
            }
        }
    }
}

/// The quoted text, so that what proptest prints can be parsed.
impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

fn letter(who: Who) -> String {
    match who.context() {
        Context::Supervisor => "s".into(),
        Context::Worker(id) => id.to_string(),
    }
}

/// Text that is not a [`Schedule`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected} in the schedule, but found `{found}`")]
pub struct ParseScheduleError {
    expected: &'static str,
    found: String,
}

fn expected(expected: &'static str, found: &str) -> ParseScheduleError {
    let found = found.into();
    ParseScheduleError { expected, found }
}

impl FromStr for Schedule {
    type Err = ParseScheduleError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut words = text.split_whitespace();
        let workers = number(words.next().unwrap_or(""), "workers=N")?;
        let source = match words.next() {
            None => Source::Switches(Vec::new()),
            Some(word) => match word.strip_prefix("switches=") {
                Some(list) => {
                    let switches = list.split(',').map(|text| {
                        switch(text, workers)
                            .ok_or_else(|| expected("FROM@STEP:TO, both in the team", text))
                    });
                    Source::Switches(switches.collect::<Result<_, _>>()?)
                }
                None => Source::Seed {
                    seed: number(word, "seed=N")?,
                    until: words
                        .next()
                        .map_or(Ok(u32::MAX), |word| number(word, "until=N"))?,
                },
            },
        };
        match words.next() {
            Some(word) => Err(expected("nothing more", word)),
            None => Ok(Self { workers, source }),
        }
    }
}

fn number<T: FromStr>(word: &str, form: &'static str) -> Result<T, ParseScheduleError> {
    word.strip_prefix(form.trim_end_matches('N'))
        .and_then(|digits| digits.parse().ok())
        .ok_or_else(|| expected(form, word))
}

fn switch(text: &str, workers: usize) -> Option<Switch> {
    let who = |text: &str| match text {
        "s" => Some(Who::SUPERVISOR),
        id => Some(Context::Worker(id.parse().ok().filter(|&id| id < workers)?).into()),
    };
    let (from, rest) = text.split_once('@')?;
    let (step, to) = rest.split_once(':')?;
    Some(Switch {
        from: who(from)?,
        step: step.parse().ok()?,
        to: who(to)?,
    })
}
