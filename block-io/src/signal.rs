//! A descriptor that tells an event loop when to poll.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tilefeed_core::host::Process;

use crate::error::{context, inherited};

/// The longest wait given to the kernel at once; all systems can represent it.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// A level-triggered descriptor: readable from [`raise`](Self::raise) until
/// [`clear`](Self::clear). It is an eventfd on Linux and a pipe elsewhere.
///
/// A forked child shares the descriptor with its parent, so there `raise` and
/// `clear` do nothing. The child makes its own signal.
#[derive(Debug)]
pub struct Signal {
    reader: File,
    /// An eventfd is its own other end.
    writer: Option<File>,
    process: Process,
}

impl Signal {
    /// Makes a signal that is not raised.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = ends().map_err(|cause| context("cannot make a signal", cause))?;
        Ok(Self {
            reader,
            writer,
            process: Process::current(),
        })
    }

    /// Makes the descriptor readable. It never blocks.
    pub fn raise(&self) {
        if self.process.is_current() {
            let mut writer = self.writer.as_ref().unwrap_or(&self.reader);
            // This fails only when the counter or pipe is full, and so raised.
            let _ = writer.write(&1u64.to_ne_bytes());
        }
    }

    /// Undoes every `raise` so far. It never blocks.
    pub fn clear(&self) {
        if self.process.is_current() {
            let mut sink = [0; 512];
            while (&self.reader)
                .read(&mut sink)
                .is_ok_and(|n| n == sink.len())
            {}
        }
    }

    /// Blocks until the signal is raised, and says whether it is: not if the
    /// timeout passed or a signal handler ran first. It stays raised.
    ///
    /// # Errors
    ///
    /// In a forked child, or if the kernel is out of memory.
    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<bool> {
        self.check_process()?;
        let timeout = timeout.and_then(|time| Timespec::try_from(time.min(LONGEST_WAIT)).ok());
        match poll(&mut [PollFd::new(self, PollFlags::IN)], timeout.as_ref()) {
            Ok(ready) => Ok(ready > 0),
            Err(Errno::INTR) => Ok(false),
            Err(cause) => Err(context("cannot wait for a signal", cause)),
        }
    }

    pub(crate) fn check_process(&self) -> io::Result<()> {
        if self.process.is_current() {
            Ok(())
        } else {
            Err(inherited("signal"))
        }
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

#[cfg(target_os = "linux")]
fn ends() -> io::Result<(File, Option<File>)> {
    use rustix::event::{EventfdFlags, eventfd};

    let counter = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    Ok((counter.into(), None))
}

#[cfg(not(target_os = "linux"))]
fn ends() -> io::Result<(File, Option<File>)> {
    use std::os::fd::OwnedFd;

    let (reader, writer) = io::pipe()?;
    let [reader, writer] = [OwnedFd::from(reader), OwnedFd::from(writer)];
    rustix::io::ioctl_fionbio(&reader, true)?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    Ok((reader.into(), Some(writer.into())))
}
