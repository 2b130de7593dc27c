//! Errors, sorted by what the caller can do about them.

use std::fmt;
use std::sync::Arc;

use tilefeed_cpu::operations;

/// Why an operation was not done.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller's mistake. No device would take these arguments.
    #[error(transparent)]
    Invalid(operations::Error),
    /// The caller's mistake with a buffer, a stream, a kernel or a task.
    #[error("{0}")]
    Misuse(String),
    /// The device is not there.
    #[error("device {device} is not available: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// The device.
        device: String,
        /// What is missing.
        reason: String,
    },
    /// The device has no kernel for this. Another may.
    #[error("device {device} cannot {operation}")]
    #[non_exhaustive]
    Unsupported {
        /// The device.
        device: String,
        /// What was asked of it.
        operation: String,
    },
    /// The smallest piece that the work can be cut into is too large for the device.
    #[error("device {device}: {what} needs {needed_bytes} bytes, and there are {available_bytes}")]
    #[non_exhaustive]
    TooLarge {
        /// The device.
        device: String,
        /// The piece, and the memory that it has to fit in.
        what: String,
        /// Its size.
        needed_bytes: usize,
        /// The size of that memory.
        available_bytes: usize,
    },
    /// The device failed while it worked.
    #[error("device {device} {fault}: {cause}")]
    #[non_exhaustive]
    Failed {
        /// The device.
        device: String,
        /// The kind of failure.
        fault: Fault,
        /// The back end's own error.
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// A task's own code failed or panicked.
    #[error(transparent)]
    Task(Arc<dyn std::error::Error + Send + Sync>),
    /// A task did not run, because one that it depends on failed.
    #[error("it depends on the task {task:?}, which failed: {cause}")]
    #[non_exhaustive]
    Dependency {
        /// The task that failed first.
        task: String,
        /// Why that failed.
        cause: Arc<Error>,
    },
}

impl From<operations::Error> for Error {
    fn from(error: operations::Error) -> Self {
        match error {
            operations::Error::Kernel(tilefeed_cpu::Error::Team(cause)) => {
                Self::failed("cpu", cause)
            }
            mistake => Self::Invalid(mistake),
        }
    }
}

impl From<tilefeed_cpu::Error> for Error {
    fn from(error: tilefeed_cpu::Error) -> Self {
        operations::Error::from(error).into()
    }
}

/// The ways in which a device fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// It was reset or removed, or its context is beyond use. It touches no memory any more, and
    /// has to be opened again.
    Lost,
    /// Work did not finish in time, and may still be running.
    Timeout,
    /// A wait for work failed, so nobody knows whether it has finished.
    Synchronisation,
    /// Memory could not be had.
    OutOfMemory,
    /// Anything else.
    Other,
}

impl Fault {
    /// Whether the same call may succeed a moment later.
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::Lost | Self::Timeout | Self::Synchronisation)
    }
}

/// Follows the name of a device.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Lost => "was lost",
            Self::Timeout => "timed out",
            Self::Synchronisation => "failed to synchronise",
            Self::OutOfMemory => "is out of memory",
            Self::Other => "failed",
        })
    }
}

impl Error {
    /// How the device failed, if it did.
    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Failed { fault, .. } => Some(*fault),
            _ => None,
        }
    }

    /// Whether the call itself is wrong, so that no retry and no other device would help.
    pub fn is_mistake(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::Misuse(_))
    }

    /// Wraps what a task's code returned, unless that is one of these already.
    pub(crate) fn in_closure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = cause.into().downcast::<Self>();
        cause.map_or_else(|other| Self::Task(other.into()), |ours| *ours)
    }
}

/// Constructors, for back ends.
impl Error {
    /// An [`Error::Unavailable`].
    pub fn unavailable(device: &str, reason: impl Into<String>) -> Self {
        Self::Unavailable {
            device: device.to_owned(),
            reason: reason.into(),
        }
    }

    /// An [`Error::Unsupported`]. `operation` follows the word "cannot".
    pub fn unsupported(device: &str, operation: impl Into<String>) -> Self {
        Self::Unsupported {
            device: device.to_owned(),
            operation: operation.into(),
        }
    }

    /// An [`Error::TooLarge`].
    pub fn too_large(
        device: &str,
        what: impl Into<String>,
        needed_bytes: usize,
        available_bytes: usize,
    ) -> Self {
        Self::TooLarge {
            device: device.to_owned(),
            what: what.into(),
            needed_bytes,
            available_bytes,
        }
    }

    /// An [`Error::Failed`] of the kind [`Fault::Other`].
    pub fn failed(
        device: &str,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self::faulted(device, Fault::Other, cause)
    }

    /// An [`Error::Failed`].
    pub fn faulted(
        device: &str,
        fault: Fault,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self::Failed {
            device: device.to_owned(),
            fault,
            cause: cause.into().into(),
        }
    }
}
