//! The host's own files and block devices.
//!
//! Nothing here is global, and a file holds no mutex, so a forked child can make
//! new queues whatever the parent's other threads were doing.

mod direct;
mod draft;
mod file;
mod gate;
#[cfg(target_vendor = "apple")]
mod macos;
mod pread;
mod queue;
mod transfer;
#[cfg(target_os = "linux")]
mod uring;
mod whole;

use std::any::Any;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, fs, io};

pub use self::draft::follow_links;
use self::file::HostFile;
use self::queue::HostQueue;
pub use self::whole::WholeFile;
use crate::error::invalid;
use crate::{ALIGNMENT, File, Queue, QueueOptions, Storage};

/// How a [`Host`] runs its queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring if it works, and otherwise the `pread` pool, with a note.
    #[default]
    Auto,
    /// io_uring, or an error.
    Uring,
    /// A pool of threads that call `pread` and `pwrite`.
    Pread,
}

impl Backend {
    const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::Pread => "pread",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = io::Error;

    fn from_str(name: &str) -> io::Result<Self> {
        [Self::Auto, Self::Uring, Self::Pread]
            .into_iter()
            .find(|backend| backend.name() == name)
            .ok_or_else(|| {
                invalid(format!(
                    "unknown I/O back end {name:?}: expected auto, uring or pread"
                ))
            })
    }
}

/// Whether a back end works in this process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Availability {
    /// The name, as [`Backend`] spells it.
    pub name: &'static str,
    /// Why it does not work; `None` if it does.
    pub reason: Option<String>,
}

/// Tries to make a queue on each back end, best first.
#[must_use]
pub fn probe() -> Vec<Availability> {
    let attempt = |backend: Backend| Availability {
        name: backend.name(),
        reason: HostQueue::new(backend, Vec::new(), QueueOptions::new(1, ALIGNMENT))
            .err()
            .map(|error| error.to_string()),
    };
    [Backend::Uring, Backend::Pread].map(attempt).into()
}

/// The real [`Storage`]: regular files and block devices.
///
/// A file from one `Host` may be used with any other.
#[derive(Clone, Debug, Default)]
pub struct Host {
    backend: Backend,
}

impl Host {
    /// Storage whose queues run on `backend`. Nothing is tried or started
    /// until a queue is made.
    #[must_use]
    pub const fn new(backend: Backend) -> Self {
        Self { backend }
    }
}

impl Storage for Host {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(HostFile::open(path)?))
    }

    fn list(&self, path: &Path) -> io::Result<Option<Vec<OsString>>> {
        let names = || {
            fs::read_dir(path)?
                .map(|entry| Ok(entry?.file_name()))
                .collect()
        };
        path.is_dir().then(names).transpose()
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(HostFile::create(path)?))
    }

    fn edit(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(HostFile::edit(path)?))
    }

    fn anchor(&self, path: &Path) -> PathBuf {
        path::absolute(path).unwrap_or_else(|_| path.to_owned())
    }

    fn publish(&self, file: &dyn File) -> io::Result<()> {
        let file: &dyn Any = file;
        file.downcast_ref().map_or_else(foreign, HostFile::publish)
    }

    fn queue(&self, files: &[Arc<dyn File>], options: QueueOptions) -> io::Result<Box<dyn Queue>> {
        let own = |file: &Arc<dyn File>| {
            let file: Arc<dyn Any + Send + Sync> = file.clone();
            file.downcast().or_else(|_| foreign())
        };
        let files = files.iter().map(own).collect::<io::Result<_>>()?;
        Ok(Box::new(HostQueue::new(self.backend, files, options)?))
    }
}

fn foreign<T>() -> io::Result<T> {
    Err(invalid("the file was opened by another kind of storage"))
}
