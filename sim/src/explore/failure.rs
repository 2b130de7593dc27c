//! What went wrong, and how to see it again.

use std::fmt;

use super::Schedule;
use super::execution::Record;
use super::explorer::SEED_VARIABLE;
use super::schedule::Switch;
use super::step::{Step, Who};

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Two contexts touched one word of a [`Shared`](super::Shared), at least one wrote, and no
    /// start, sync, barrier or [`Atomic`](super::Atomic) ordered them.
    Race,
    /// An element of a [`Shared`](super::Shared) was read before anything wrote it.
    UnwrittenRead,
    /// The routine returned something other than it does under the plain schedule.
    ScheduleDependent,
    /// A worker returned while others waited for it at a barrier.
    StuckBarrier,
    /// Every context waits for another.
    Deadlock,
    /// The run used up [`max_steps`](super::Explorer::max_steps).
    Livelock,
    /// A context took no step for [`stall_timeout`](super::Explorer::stall_timeout).
    Stall,
    /// A context panicked.
    Panic,
    /// The routine returned an error, such as that of a trap that stopped the run.
    Error,
    /// One schedule gave two results, so the routine depends on something outside the run.
    Unrepeatable,
    /// The options are wrong, or the system refused a thread.
    Setup,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Race => "race",
            Self::UnwrittenRead => "unwritten read",
            Self::ScheduleDependent => "schedule-dependent result",
            Self::StuckBarrier => "stuck barrier",
            Self::Deadlock => "deadlock",
            Self::Livelock => "livelock",
            Self::Stall => "stall",
            Self::Panic => "panic",
            Self::Error => "error",
            Self::Unrepeatable => "unrepeatable result",
            Self::Setup => "cannot explore",
        })
    }
}

/// What one run has to say against the routine.
#[derive(Clone)]
pub(super) struct Finding {
    pub(super) kind: Kind,
    message: String,
    /// Where a panic was raised. Shrinking must not wander off to another.
    pub(super) site: String,
    pub(super) positions: Vec<String>,
    /// Some context could not be ended.
    pub(super) left_threads: bool,
}

impl Finding {
    pub(super) fn new(kind: Kind, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
            site: String::new(),
            positions: Vec::new(),
            left_threads: false,
        }
    }
}

/// A run that went wrong.
///
/// It prints the cause, where each context stood, the last steps, the schedule and the seed.
/// `Debug` prints the same, so `unwrap` is all that a test needs.
#[derive(Clone)]
pub struct Failure(Box<Report>);

#[derive(Clone)]
struct Report {
    finding: Finding,
    schedule: Schedule,
    switches: Vec<Switch>,
    trace: Vec<(Who, Step)>,
    seed: Option<u64>,
}

impl Failure {
    pub(super) fn new(finding: Finding, schedule: &Schedule, record: Record) -> Self {
        Self(Box::new(Report {
            finding,
            schedule: schedule.clone(),
            switches: record.switches,
            trace: record.trace,
            seed: None,
        }))
    }

    pub(super) fn setup(workers: usize, message: impl ToString) -> Self {
        let finding = Finding::new(Kind::Setup, message);
        Self::new(finding, &Schedule::plain(workers), Record::default())
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> Kind {
        self.0.finding.kind
    }

    /// The cause alone.
    pub fn message(&self) -> &str {
        &self.0.finding.message
    }

    /// The schedule that fails this way, for [`replay`](super::Explorer::replay).
    pub fn schedule(&self) -> &Schedule {
        &self.0.schedule
    }

    /// The [`seed`](super::Explorer::seed) from which a search finds this at its first attempt,
    /// and shrinks it in the same way. A replay has none.
    pub fn seed(&self) -> Option<u64> {
        self.0.seed
    }

    pub(super) fn found_by(mut self, seed: u64) -> Self {
        self.0.seed = Some(seed);
        self
    }

    /// Where the run departed from the plain order.
    pub(super) fn switches(&self) -> &[Switch] {
        &self.0.switches
    }

    /// Names the schedule by the switches that it really made.
    pub(super) fn spelled_out(mut self) -> Self {
        self.0.schedule = Schedule::switching(self.0.schedule.workers, self.0.switches.clone());
        self
    }

    /// A stall costs a timeout at each attempt, and threads that are left behind add up. The other
    /// two have nothing to do with a schedule.
    pub(super) fn bears_shrinking(&self) -> bool {
        let hopeless = matches!(self.kind(), Kind::Stall | Kind::Unrepeatable | Kind::Setup);
        !hopeless && !self.0.finding.left_threads
    }

    pub(super) fn resembles(&self, other: &Self) -> bool {
        self.kind() == other.kind() && self.0.finding.site == other.0.finding.site
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = &*self.0;
        write!(f, "{}: {}", self.kind(), self.message())?;
        if self.kind() == Kind::Setup {
            return Ok(());
        }
        for position in &report.finding.positions {
            write!(f, "\n  {position}")?;
        }
        if report.finding.left_threads {
            f.write_str("\nthe run could not be ended, so its threads are left behind")?;
        }
        if !report.trace.is_empty() {
            f.write_str("\nlast steps:")?;
        }
        for (who, step) in &report.trace {
            write!(f, "\n  {who}: {step}")?;
        }
        write!(f, "\nschedule: {}", report.schedule)?;
        match report.seed {
            Some(seed) => write!(f, "\nseed: {seed} (run again with {SEED_VARIABLE}={seed})"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
