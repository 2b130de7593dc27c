//! Memory that a drive can reach.
//!
//! A heap buffer works over TCP and fails over PCIe, so tests on one would not protect the other.
//! Instead a queue pair takes only a `Transfer`, and only a `DmaPool` makes one, from a request
//! whose buffer it owns.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::{self, ErrorKind};
use std::mem;
use std::ptr::{self, NonNull};

use tilefeed_block_io::{
    ALIGNMENT, Buffer, BufferPool, Completion, Operation, QueueOptions, Rejected, Request,
};

use super::environment::Environment;
use super::shim;

/// A queue's buffers, all in DMA memory.
#[derive(Debug)]
pub(super) struct DmaPool(BufferPool);

impl DmaPool {
    pub(super) fn new(environment: Environment, size: QueueOptions) -> io::Result<Self> {
        environment.check()?;
        let bytes = size.memory_bytes()?;
        // SAFETY: the environment was started, and by this process.
        let start = unsafe { shim::spdk_shim_dma_alloc(bytes, ALIGNMENT) };
        let start = NonNull::new(start).ok_or_else(|| {
            let advice = environment.how_to_get_more_memory();
            let message = format!("SPDK has no room for {bytes} bytes of buffers: {advice}");
            io::Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let block = Block { start, environment };
        // SAFETY: the block is fresh, zeroed and `bytes` long, and is freed only when dropped.
        unsafe { BufferPool::from_raw(start.cast(), size, block) }.map(Self)
    }

    pub(super) fn take(&mut self) -> Option<Buffer> {
        self.0.take()
    }

    pub(super) fn put(&mut self, buffer: Buffer) {
        self.0.put(buffer);
    }

    /// Makes the checks that all back ends share, one of which is that the buffer is this
    /// pool's, and then the caller's own.
    pub(super) fn admit(
        &self,
        request: Request,
        files: usize,
        alignment: usize,
        also: impl FnOnce(&Request) -> io::Result<()>,
    ) -> Result<Transfer, Rejected> {
        let checked = request.check(&self.0, files, alignment);
        match checked.and_then(|()| also(&request)) {
            Ok(()) => Ok(Transfer::new(request)),
            Err(error) => Err(Rejected { request, error }),
        }
    }
}

struct Block {
    start: NonNull<c_void>,
    environment: Environment,
}

// SAFETY: it only frees, and SPDK's heap takes a lock.
unsafe impl Send for Block {}
// SAFETY: a shared reference can do nothing with it.
unsafe impl Sync for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        // A forked child shares the heap with its parent, which may still be using the block.
        if !self.environment.is_inherited() {
            // SAFETY: the last buffer is gone, and a command in flight would own one.
            unsafe { shim::spdk_shim_dma_free(self.start.as_ptr()) };
        }
    }
}

/// A checked request and its progress. Unless it is a flush, its buffer is DMA memory of at least
/// `request.len` bytes, and `moved` is no more than that.
#[derive(Debug)]
pub(super) struct Transfer {
    request: Request,
    moved: usize,
}

impl Transfer {
    fn new(mut request: Request) -> Self {
        if request.operation == Operation::Flush {
            (request.offset, request.len) = (0, 0);
        }
        Self { request, moved: 0 }
    }

    pub(super) fn operation(&self) -> Operation {
        self.request.operation
    }

    pub(super) fn file(&self) -> usize {
        self.request.file
    }

    /// Where the part that is still to do starts.
    pub(super) fn offset(&self) -> u64 {
        self.request.offset + self.moved as u64
    }

    pub(super) fn remaining(&self) -> usize {
        self.request.len - self.moved
    }

    /// Leaves out whatever lies at or past `end`.
    pub(super) fn stop_at(&mut self, end: u64) {
        let room = usize::try_from(end.saturating_sub(self.offset())).unwrap_or(usize::MAX);
        self.request.len = self.moved + self.remaining().min(room);
    }

    pub(super) fn advance(&mut self, bytes: usize) {
        self.moved += bytes.min(self.remaining());
    }

    /// The start of [`remaining`](Self::remaining) bytes of DMA memory, or null if there are none.
    pub(super) fn memory(&mut self) -> *mut c_void {
        let wanted = self.remaining() > 0;
        match &mut self.request.buffer {
            Some(buffer) if wanted => buffer.as_mut_ptr().wrapping_add(self.moved).cast(),
            _ => ptr::null_mut(),
        }
    }

    pub(super) fn succeed(self) -> Completion {
        Completion {
            tag: self.request.tag,
            buffer: self.request.buffer,
            result: Ok(self.moved),
        }
    }

    pub(super) fn fail(self, error: impl Into<io::Error>) -> Completion {
        let result = Err(error.into());
        Completion {
            result,
            ..self.succeed()
        }
    }

    /// Fails, and leaks the buffer to a drive that could not be stopped. The caller is owed a
    /// buffer, and gets one from elsewhere, which the queue will not take back.
    pub(super) fn abandon(self, error: impl Into<io::Error>) -> Completion {
        let mut completion = self.fail(error);
        completion.buffer = completion.buffer.and_then(|buffer| {
            let size = QueueOptions::new(1, buffer.len());
            mem::forget(buffer);
            BufferPool::new(size).ok()?.take()
        });
        completion
    }
}
