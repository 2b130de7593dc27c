//! Errors that many requests share.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

/// An `io::Error` that can be cloned.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    kind: ErrorKind,
    message: Arc<str>,
}

impl Fault {
    pub(super) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    pub(super) fn lost() -> Self {
        let message = "the connection to the drive was lost";
        Self::new(ErrorKind::ConnectionAborted, message)
    }

    pub(super) fn silent(timeout: Duration) -> Self {
        let message = format!("the drive did not answer within {timeout:?}");
        Self::new(ErrorKind::TimedOut, message)
    }

    /// Says what was being done, and keeps the cause's kind.
    pub(super) fn while_doing(doing: impl Display, cause: &io::Error) -> Self {
        Self::new(cause.kind(), format!("{doing}: {cause}"))
    }

    /// Explains a command's status: NVMe's status code type, then its status code.
    pub(super) fn from_status(status: u16) -> Self {
        let (kind, meaning) = match status {
            // SPDK gives these to the commands of a connection that has closed.
            0x007 | 0x008 => return Self::lost(),
            0x004 => (ErrorKind::Other, "a data transfer error"),
            0x006 => (ErrorKind::Other, "an internal error"),
            0x00b => (ErrorKind::NotFound, "no such namespace"),
            0x020 | 0x182 => (ErrorKind::ReadOnlyFilesystem, "write protection"),
            0x080 => (ErrorKind::InvalidInput, "a sector out of range"),
            0x081 => (ErrorKind::StorageFull, "no capacity left"),
            0x082 => (ErrorKind::ResourceBusy, "a namespace that is not ready"),
            0x083 => (ErrorKind::ResourceBusy, "another host's reservation"),
            0x280 => (ErrorKind::Other, "a write fault"),
            0x281 => (ErrorKind::Other, "an unrecovered read error"),
            0x286 => (ErrorKind::PermissionDenied, "that access is denied"),
            0x300..=0x3ff => (ErrorKind::HostUnreachable, "a path error"),
            _ => (ErrorKind::Other, "an error"),
        };
        let message = format!("the drive reported {meaning} (NVMe status {status:#05x})");
        Self::new(kind, message)
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::new(fault.kind, &*fault.message)
    }
}
