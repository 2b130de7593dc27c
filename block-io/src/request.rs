//! What goes into a queue and what comes out.

use std::{error, fmt, io};

use crate::error::invalid;
use crate::{Buffer, BufferPool};

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Fills the start of the buffer from the file.
    Read,
    /// Writes the start of the buffer to the file.
    Write,
    /// Makes durable the writes that completed before it was pushed.
    Flush,
}

/// One operation on one file. The fields are public so that a wrapper can
/// redirect a request; the queue that runs it checks them.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request {
    /// What to do.
    pub operation: Operation,
    /// The file's position among those that the queue was made with.
    pub file: usize,
    /// Where in the file, in bytes.
    pub offset: u64,
    /// How many bytes.
    pub len: usize,
    /// The memory of a read or write.
    pub buffer: Option<Buffer>,
    /// Any number; it comes back in the completion.
    pub tag: u64,
}

impl Request {
    /// Reads `len` bytes at `offset` into the start of `buffer`.
    #[must_use]
    pub fn read(file: usize, offset: u64, len: usize, buffer: Buffer, tag: u64) -> Self {
        Self {
            operation: Operation::Read,
            file,
            offset,
            len,
            buffer: Some(buffer),
            tag,
        }
    }

    /// Writes the first `len` bytes of `buffer` at `offset`.
    #[must_use]
    pub fn write(file: usize, offset: u64, len: usize, buffer: Buffer, tag: u64) -> Self {
        Self {
            operation: Operation::Write,
            ..Self::read(file, offset, len, buffer, tag)
        }
    }

    /// Makes durable the writes to `file` that have completed. Those still in
    /// flight are not ordered before it.
    #[must_use]
    pub fn flush(file: usize, tag: u64) -> Self {
        Self {
            operation: Operation::Flush,
            file,
            offset: 0,
            len: 0,
            buffer: None,
            tag,
        }
    }

    /// The checks that every back end's `push` makes, for a queue with these
    /// buffers, this many files and this alignment.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](io::ErrorKind::InvalidInput), with the rule broken.
    pub fn check(&self, buffers: &BufferPool, files: usize, alignment: usize) -> io::Result<()> {
        let Self {
            file, offset, len, ..
        } = *self;
        if file >= files {
            return Err(invalid(format!(
                "there is no file {file}: the queue has {files}"
            )));
        }
        if self.operation == Operation::Flush {
            return Ok(());
        }
        let Some(buffer) = &self.buffer else {
            return Err(invalid("a read or write needs a buffer"));
        };
        let broken = if !buffers.owns(buffer) {
            "the buffer belongs to another queue".to_owned()
        } else if !(1..=buffer.len()).contains(&len) {
            format!("length {len} is not within 1 to {}", buffer.len())
        } else if !(offset | len as u64).is_multiple_of(alignment as u64) {
            format!("offset {offset} and length {len} must be aligned to {alignment} bytes")
        } else if offset.saturating_add(len as u64) > i64::MAX.cast_unsigned() {
            format!("offset {offset} is past the largest possible file")
        } else {
            return Ok(());
        };
        Err(invalid(broken))
    }
}

/// A finished request.
#[derive(Debug)]
pub struct Completion {
    /// The request's tag.
    pub tag: u64,
    /// The request's buffer, whether it succeeded or not. A flush has none.
    pub buffer: Option<Buffer>,
    /// The bytes transferred: fewer than asked only for a read that met the end
    /// of the file, and 0 for a flush.
    pub result: io::Result<usize>,
}

/// A request that a queue would not take, handed back whole.
#[derive(Debug)]
pub struct Rejected {
    /// The request, with its buffer.
    pub request: Request,
    /// Why.
    pub error: io::Error,
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl error::Error for Rejected {}

/// Drops the request, and its buffer with it.
impl From<Rejected> for io::Error {
    fn from(rejected: Rejected) -> Self {
        rejected.error
    }
}
