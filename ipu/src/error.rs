//! The one error type of this crate.

use alloc::string::String;

use tilefeed_core::{Context, TrapCode};

/// Why a codelet, a graph or a run failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A codelet has a mistake.
    #[error("codelet {codelet}, `{part}`: {cause}")]
    #[non_exhaustive]
    Build {
        /// The codelet.
        codelet: String,
        /// The function or field with the mistake.
        part: String,
        /// The mistake.
        cause: String,
    },
    /// A graph, a program or a call to an engine has a mistake.
    #[error("{0}")]
    Invalid(String),
    /// What is mapped to a tile does not fit in the memory that code and stacks leave.
    #[error("tile {tile} needs {needed_bytes} bytes for data, and has {available_bytes}")]
    #[non_exhaustive]
    TileFull {
        /// The first such tile.
        tile: u32,
        /// Its tensors, vertex state, and copies of what its vertices use from other tiles.
        needed_bytes: usize,
        /// What there is.
        available_bytes: usize,
    },
    /// A trap ended the run.
    #[error("{report}")]
    #[non_exhaustive]
    Trapped {
        /// Who trapped.
        context: Context,
        /// With which code.
        code: TrapCode,
        /// What the engine said of it.
        report: String,
    },
    /// The simulator found a fault.
    #[cfg(feature = "std")]
    #[error(transparent)]
    Simulator(#[from] tilefeed_sim::Error),
    /// There is no Poplar, or no IPU.
    #[error("{0}")]
    Unavailable(String),
    /// Poplar threw an exception.
    #[error("Poplar cannot {action}: {message}")]
    #[non_exhaustive]
    Poplar {
        /// What was asked of it.
        action: &'static str,
        /// The exception's type and text.
        message: String,
    },
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err($crate::Error::Invalid(alloc::format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
