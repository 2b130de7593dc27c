//! Who does what, in the words of a report.

use std::{fmt, panic::Location};

use tilefeed_core::Context;

/// A context as an index: the supervisor, then the workers in order of id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Who(pub(super) usize);

impl Who {
    pub(super) const SUPERVISOR: Self = Self(0);

    pub(super) fn context(self) -> Context {
        self.0
            .checked_sub(1)
            .map_or(Context::Supervisor, Context::Worker)
    }
}

impl From<Context> for Who {
    fn from(context: Context) -> Self {
        match context {
            Context::Supervisor => Self::SUPERVISOR,
            Context::Worker(id) => Self(id + 1),
        }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.context().fmt(f)
    }
}

pub(super) type Line = &'static Location<'static>;

/// One load or store of a `Shared`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    pub(super) writes: bool,
    pub(super) array: &'static str,
    pub(super) index: usize,
    pub(super) line: Line,
}

/// Something that a context does. Barriers count from 1 in each round.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Step {
    #[default]
    Idle,
    Begin,
    Return,
    Start,
    Sync,
    Checkpoint(Line),
    Barrier(usize, Line),
    Access(Access),
    /// The operation, the word's name and the place.
    Atomic(&'static str, &'static str, Line),
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.writes { "write" } else { "read" };
        let (array, index, line) = (self.array, self.index, self.line);
        write!(f, "a {verb} of {array}[{index}] ({line})")
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Idle => f.write_str("rest"),
            Self::Begin => f.write_str("its first line"),
            Self::Return => f.write_str("the end of its job"),
            Self::Start => f.write_str("a start"),
            Self::Sync => f.write_str("a sync"),
            Self::Checkpoint(line) => write!(f, "a checkpoint ({line})"),
            Self::Barrier(count, line) => write!(f, "barrier {count} ({line})"),
            Self::Access(access) => access.fmt(f),
            Self::Atomic(operation, name, line) => write!(f, "{name}.{operation} ({line})"),
        }
    }
}
