//! Polled queues of reads, writes and flushes on files and block devices.
//!
//! [`Storage`] is the one layer that every file operation of a store passes
//! through, and [`Host`] is the real one: io_uring with direct I/O where the
//! machine allows it, and a pool of `pread` threads elsewhere. A queue's
//! [`Route`] says which it got, and why.
//!
//! A [`Queue`] has a fixed number of aligned [`Buffer`]s. A buffer moves into
//! the queue with its [`Request`] and comes back with its [`Completion`], so
//! safe code cannot touch memory that a device is using.
//!
//! ```
//! use tilefeed_block_io::{Backend, Host, QueueOptions, Request, Storage};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("pages");
//! std::fs::write(&path, [[1u8; 4096], [2; 4096]].concat())?;
//!
//! let host = Host::new(Backend::Auto);
//! let mut queue = host.queue(&[host.open(&path)?], QueueOptions::new(32, 4096))?;
//! for note in &queue.route().notes {
//!     eprintln!("{note}");
//! }
//!
//! let buffer = queue.take_buffer().expect("a new queue has all its buffers");
//! queue.push(Request::read(0, 4096, 4096, buffer, 7))?;
//!
//! let mut finished = Vec::new();
//! while queue.in_flight() > 0 {
//!     queue.wait(&mut finished, None)?;
//! }
//! for completion in finished {
//!     assert_eq!((completion.tag, completion.result?), (7, 4096));
//!     let buffer = completion.buffer.expect("a read returns its buffer");
//!     assert_eq!(*buffer, [2; 4096]);
//!     queue.return_buffer(buffer);
//! }
//! # Ok::<(), std::io::Error>(())
//! ```

mod buffer;
mod error;
mod host;
mod queue;
mod request;
mod signal;
mod storage;

pub use buffer::{Buffer, BufferPool};
pub use host::{Availability, Backend, Host, WholeFile, follow_links, probe};
pub use queue::{Queue, QueueOptions, Route};
pub use request::{Completion, Operation, Rejected, Request};
pub use signal::Signal;
pub use storage::{File, Storage};

/// The alignment of every [`Buffer`], in bytes. Offsets and lengths that are
/// multiples of it suit every queue; [`Route::alignment`] may allow smaller.
pub const ALIGNMENT: usize = 4096;
