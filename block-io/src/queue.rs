//! The queue interface, its options and its account of itself.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::error::invalid;
use crate::{ALIGNMENT, Buffer, Completion, Rejected, Request, Signal};

/// A bounded queue of requests that complete in any order.
///
/// One thread uses a queue at a time, and it may move between threads with
/// requests in flight. Every request that [`push`](Self::push) accepts gives
/// exactly one [`Completion`]. Requests that succeed allocate nothing once the
/// queue is warm, if the caller's vector has room for them.
///
/// Dropping a queue abandons its requests. It waits a bounded time for those
/// that the device has, and leaks their memory if they have not finished.
pub trait Queue: Send + Debug {
    /// How this queue reaches the device.
    fn route(&self) -> &Route;

    /// Takes a free buffer, or `None` if all are out. It holds whatever its
    /// last user left in it.
    fn take_buffer(&mut self) -> Option<Buffer>;

    /// Makes a buffer free again. One from another queue is dropped.
    fn return_buffer(&mut self, buffer: Buffer);

    /// Queues a request, without a system call.
    ///
    /// # Errors
    ///
    /// Hands the request back with [`WouldBlock`](io::ErrorKind::WouldBlock)
    /// if the queue is full, or [`InvalidInput`](io::ErrorKind::InvalidInput)
    /// for a bad buffer, length, alignment or file.
    fn push(&mut self, request: Request) -> Result<(), Rejected>;

    /// Starts everything that has been pushed.
    ///
    /// # Errors
    ///
    /// If the queue itself fails. The requests stay in flight, and a later call
    /// tries again. A request's own failure arrives in its completion.
    fn submit(&mut self) -> io::Result<()>;

    /// Submits, and appends what has finished. It never waits for the device.
    ///
    /// # Errors
    ///
    /// As [`submit`](Self::submit). Completions may have been appended too.
    fn poll(&mut self, finished: &mut Vec<Completion>) -> io::Result<()>;

    /// Submits, blocks until something has finished, and appends it. It appends
    /// nothing if nothing is in flight, the timeout passes, or a signal handler
    /// interrupts it.
    ///
    /// # Errors
    ///
    /// As [`poll`](Self::poll).
    fn wait(&mut self, finished: &mut Vec<Completion>, timeout: Option<Duration>)
    -> io::Result<()>;

    /// The requests pushed whose completions have not been handed out.
    fn in_flight(&self) -> usize;

    /// Makes completions raise `signal` from now on, in place of any earlier
    /// one. Those that are already waiting raise it too.
    ///
    /// [`Signal::clear`] first and [`poll`](Self::poll) second, and none is
    /// missed. The signal may be raised with nothing to collect.
    ///
    /// # Errors
    ///
    /// If the kernel refuses the signal, or it was made before a fork.
    fn notify(&mut self, signal: Arc<Signal>) -> io::Result<()>;

    /// Whether this process is a forked child of the one that made the queue.
    ///
    /// If so, every call that can fail does, and dropping the queue is quick
    /// and leaves the parent alone. Make a new one from the same files.
    fn is_inherited(&self) -> bool;
}

/// The size of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueOptions {
    /// The number of buffers, and the most requests in flight: 1 to 32,768.
    pub depth: usize,
    /// The length of each buffer: 1 byte to 1 GiB.
    pub buffer_bytes: usize,
}

impl QueueOptions {
    // Both are io_uring's limits. Every back end keeps them, so that what works
    // on one works on all.
    const MAX_DEPTH: usize = 1 << 15;
    pub(crate) const MAX_BUFFER_BYTES: usize = 1 << 30;

    /// A queue with `depth` buffers of `buffer_bytes` each.
    #[must_use]
    pub const fn new(depth: usize, buffer_bytes: usize) -> Self {
        Self {
            depth,
            buffer_bytes,
        }
    }

    /// The memory that the buffers take, each padded to [`ALIGNMENT`].
    ///
    /// # Errors
    ///
    /// If the depth or the buffer length is out of range.
    pub fn memory_bytes(&self) -> io::Result<usize> {
        for (name, value, limit) in [
            ("depth", self.depth, Self::MAX_DEPTH),
            ("buffer length", self.buffer_bytes, Self::MAX_BUFFER_BYTES),
        ] {
            if !(1..=limit).contains(&value) {
                return Err(invalid(format!(
                    "a queue's {name} must be 1 to {limit}, not {value}"
                )));
            }
        }
        self.stride()
            .checked_mul(self.depth)
            .ok_or_else(|| invalid("the queue's buffers exceed the address space"))
    }

    pub(crate) fn stride(&self) -> usize {
        self.buffer_bytes.next_multiple_of(ALIGNMENT)
    }
}

/// How a queue reaches its device, and what it had to do without.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The back end's name: `"uring"` or `"pread"` on the host.
    pub backend: &'static str,
    /// Whether transfers on every file bypass the page cache.
    pub direct: bool,
    /// Whether the buffers are pinned once, rather than for each request.
    pub registered_buffers: bool,
    /// What every offset and length must be a multiple of: a power of two from
    /// 512 to [`ALIGNMENT`]. It binds buffered files too, so that code tried on
    /// them also works on a disk.
    pub alignment: usize,
    /// One line for each fallback, with its cause.
    pub notes: Vec<String>,
}

impl Route {
    /// A route that claims nothing, for a back end to fill in.
    #[must_use]
    pub const fn new(backend: &'static str) -> Self {
        Self {
            backend,
            direct: false,
            registered_buffers: false,
            alignment: ALIGNMENT,
            notes: Vec::new(),
        }
    }
}
