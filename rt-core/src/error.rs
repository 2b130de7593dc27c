//! Why a round did not finish.

use core::fmt;

use crate::Trap;

/// Why a team could not be made, or a round did not finish.
///
/// When several things go wrong in one round, this is the first.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A trap was raised, and the hook stopped the run or there was no hook.
    #[error("stopped by {0}")]
    Trapped(Trap<'static>),
    /// A worker's job panicked.
    #[error("{0}")]
    Panicked(Panic),
    /// A worker returned while others waited for it at a barrier.
    #[error("worker {worker} returned without reaching a barrier that others wait at")]
    BarrierAbandoned {
        /// The worker that returned.
        worker: usize,
    },
    /// The round needs a worker that the team does not have. Nothing was started.
    #[error("the round needs worker {worker}, but the team has only {workers}")]
    NoSuchWorker {
        /// The missing worker's id.
        worker: usize,
        /// The size of the team.
        workers: usize,
    },
    /// The round needs a worker that a panic ended for good, as one does that unwinds with no `std`
    /// to catch it. Nothing was started.
    #[error("worker {worker} was ended by an earlier panic")]
    WorkerLost {
        /// The lost worker.
        worker: usize,
    },
    /// A team was asked to have no workers, or too many.
    #[error("a team has 1 to {max} workers, not {workers}")]
    TeamSize {
        /// The size that was asked for.
        workers: usize,
        /// The largest size.
        max: usize,
    },
    /// The process forked inside a scope, and the workers stayed in the parent.
    ///
    /// What a running job had borrowed mutably was copied in the middle of its work. As after any
    /// `fork` among threads, the child must neither use nor drop such data.
    #[error("the process forked inside a scope; leave the scope and open another")]
    Forked,
    /// The operating system refused something that the team needs.
    #[error("cannot {action}: {}", Errno(*errno))]
    Os {
        /// What was tried.
        action: &'static str,
        /// The system's error number.
        errno: i32,
    },
}

struct Errno(i32);

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "std")]
        return std::io::Error::from_raw_os_error(self.0).fmt(f);
        #[cfg(not(feature = "std"))]
        write!(f, "os error {}", self.0)
    }
}

/// A panic in a worker's job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Panic {
    worker: usize,
    #[cfg(feature = "std")]
    message: Option<std::boxed::Box<str>>,
}

impl Panic {
    pub(crate) fn new(worker: usize) -> Self {
        Self {
            worker,
            #[cfg(feature = "std")]
            message: None,
        }
    }

    #[cfg(all(feature = "std", panic = "unwind"))]
    pub(crate) fn caught(worker: usize, payload: &(dyn core::any::Any + Send)) -> Self {
        let literal = payload.downcast_ref::<&str>().copied();
        let formatted = || Some(payload.downcast_ref::<std::string::String>()?.as_str());
        let message = literal.or_else(formatted).map(Into::into);
        Self { worker, message }
    }

    /// The worker that panicked.
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// The panic's text, if it had one and was caught by unwinding.
    pub fn message(&self) -> Option<&str> {
        #[cfg(feature = "std")]
        return self.message.as_deref();
        #[cfg(not(feature = "std"))]
        None
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "worker {} panicked", self.worker)?;
        self.message().map_or(Ok(()), |text| write!(f, ": {text}"))
    }
}

/// Tells a worker that the round is being stopped, and that its job should return.
///
/// The supervisor gets the cause as an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the round was stopped")]
#[non_exhaustive]
pub struct Stopped;
