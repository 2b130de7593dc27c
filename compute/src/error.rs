//! Errors, sorted by what the caller can do about them.

/// Why an operation was not done.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller's mistake. No device would take these arguments.
    #[error(transparent)]
    Invalid(#[from] tilefeed_cpu::Error),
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
    #[error("device {device} failed: {cause}")]
    #[non_exhaustive]
    Failed {
        /// The device.
        device: String,
        /// The back end's own error.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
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

    /// An [`Error::Failed`].
    pub fn failed(
        device: &str,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self::Failed {
            device: device.to_owned(),
            cause: cause.into(),
        }
    }
}
