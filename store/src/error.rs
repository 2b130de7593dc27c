//! The one error type of this crate.

use std::io;
use std::path::{Path, PathBuf};

/// Why a table could not be read, packed or served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system or the device refused an operation.
    #[error("{}: cannot {action}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What was being done, such as `open`.
        action: &'static str,
        /// The refusal.
        cause: io::Error,
    },
    /// A table file or a store is malformed, cut short, or of a kind that cannot be read.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    BadFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// Something other than a store is where only a store can be.
    #[error("{}: is not a tilefeed store", path.display())]
    #[non_exhaustive]
    NotAStore {
        /// The file.
        path: PathBuf,
    },
    /// A device holds data that is not a store, and the packer was not told to overwrite it.
    #[error("{}: holds data that is not a tilefeed store, at byte {offset}", path.display())]
    #[non_exhaustive]
    Occupied {
        /// The device.
        path: PathBuf,
        /// The first such byte that was found.
        offset: u64,
    },
    /// The file has no table of the name given, or it has several and none was named.
    #[error("{}: {}", path.display(), choice(wanted.as_deref(), available))]
    #[non_exhaustive]
    NoSuchTable {
        /// The file.
        path: PathBuf,
        /// The name given, if any.
        wanted: Option<String>,
        /// The tables that the file has.
        available: Vec<String>,
    },
    /// Every page that holds a row is damaged or unreadable.
    #[error(
        "{}: row {row} of table {table:?} has no sound copy: page {page} {cause}",
        path.display()
    )]
    #[non_exhaustive]
    Damaged {
        /// The drive that was tried last.
        path: PathBuf,
        /// The table.
        table: String,
        /// The row.
        row: u64,
        /// The last page tried, counted from the table's first.
        page: u64,
        /// What is wrong with that page.
        cause: String,
    },
    /// An id is not a row of its table.
    #[error("id {id} at position {position} is outside table {table:?}, which has {rows} rows")]
    #[non_exhaustive]
    IdOutOfRange {
        /// The table.
        table: String,
        /// The id's place among those of its lookup.
        position: usize,
        /// The id.
        id: i128,
        /// The rows of the table.
        rows: u64,
    },
    /// A key is not in its table, and the table has no default row.
    #[error("key {key} at position {position} is not in table {table:?}, which has no default row")]
    #[non_exhaustive]
    UnknownKey {
        /// The table.
        table: String,
        /// The key's place among those of its lookup.
        position: usize,
        /// The key, as it was given.
        key: i128,
    },
    /// The store has a writer already, in this process or another.
    #[error("{}: is in use by another writer", path.display())]
    #[non_exhaustive]
    Locked {
        /// The drive.
        path: PathBuf,
    },
    /// The batch would take the update log past the writer's limit. Compact, and commit it again.
    #[error("the update log would take {bytes} bytes, and its limit is {limit}: compact the store")]
    #[non_exhaustive]
    LogFull {
        /// The log with the batch.
        bytes: u64,
        /// The limit.
        limit: u64,
    },
    /// An argument is wrong. Nothing was read or written.
    #[error("{0}")]
    Invalid(String),
    /// The reader has as many batches in flight as it was built for. Finish one and try again.
    #[error("the reader's queue is full: finish or cancel a batch first")]
    QueueFull,
    /// The batch's deadline passed before its rows arrived.
    #[error("the deadline passed before the rows arrived")]
    TimedOut,
    /// The batch was in flight when the process forked, and this is the child.
    #[error("the batch was submitted before this process was forked: submit it again")]
    Forked,
    /// The allocator refused.
    #[error("cannot allocate {bytes} bytes for {purpose}")]
    #[non_exhaustive]
    OutOfMemory {
        /// How much was asked for.
        bytes: usize,
        /// What it was for.
        purpose: &'static str,
    },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// For `map_err`: attaches the file and the action to an I/O error.
    #[doc(hidden)]
    pub fn io(path: &Path, action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.to_owned(),
            action,
            cause,
        }
    }

    pub(crate) fn read_back_changed(path: &Path) -> Self {
        let cause = "bytes that were just written read back changed; the drive is at fault";
        Self::bad_file(path)(cause.to_owned())
    }

    /// Whether it only says that a file is not there.
    pub(crate) fn is_absence(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    /// For `map_err`: attaches the file to a parser's complaint.
    #[doc(hidden)]
    pub fn bad_file(path: &Path) -> impl Fn(String) -> Self {
        move |cause| Self::BadFile {
            path: path.to_owned(),
            cause,
        }
    }
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Finds `wanted` among `names`, or the only name if none is wanted.
pub(crate) fn select<'a>(
    path: &Path,
    names: impl ExactSizeIterator<Item = &'a str> + Clone,
    wanted: Option<&str>,
) -> Result<usize> {
    let found = match wanted {
        Some(wanted) => names.clone().position(|name| name == wanted),
        None => (names.len() == 1).then_some(0),
    };
    found.ok_or_else(|| Error::NoSuchTable {
        path: path.to_owned(),
        wanted: wanted.map(str::to_owned),
        available: names.map(str::to_owned).collect(),
    })
}

fn choice(wanted: Option<&str>, available: &[String]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = available
        .iter()
        .take(SHOWN)
        .map(|name| format!("{name:?}"))
        .collect();
    let mut list = shown.join(", ");
    if available.len() > SHOWN {
        list += &format!(" and {} more", available.len() - SHOWN);
    }
    match wanted {
        _ if available.is_empty() => "holds no two-dimensional tensor".to_owned(),
        Some(name) => format!("has no table {name:?}; it has {list}"),
        None => format!(
            "holds {} tables, so one must be named: {list}",
            available.len()
        ),
    }
}

/// Zeroed memory whose size came from a file or a caller, and so may be refused.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(len: usize, purpose: &'static str) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory {
        bytes: len.saturating_mul(size_of::<T>()),
        purpose,
    })
}
