//! Aligned buffers, cut from one block of memory.
//!
//! A pool makes exactly one `Buffer` for each piece of its block, and a buffer
//! cannot be copied, so holding one is exclusive access to the piece. Each also
//! holds the block alive: forget a buffer and the block is never freed.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{fmt, io, slice};

use rustix::mm::{self, MapFlags, ProtFlags};

use crate::error::{context, invalid};
use crate::{ALIGNMENT, QueueOptions};

/// Whatever frees a pool's block when it is dropped.
type Owner = Arc<Box<dyn Send + Sync>>;

/// Exclusive use of one of a queue's buffers, aligned to [`ALIGNMENT`].
///
/// It may outlive its queue. Dropping it, rather than returning it, leaves the
/// queue one buffer short.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    owner: Owner,
}

// SAFETY: no other handle reaches these bytes, so it is as a `Box<[u8]>` is,
// and the owner is `Send + Sync`.
unsafe impl Send for Buffer {}
// SAFETY: a shared reference gives only `&[u8]`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The address for a device to use. It does not change when the handle
    /// moves, and taking it makes no reference to the bytes.
    #[must_use]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the piece is initialised and `owner` keeps it allocated. Only
        // the handle's holder can write to it, and that needs `&mut self`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and this is the only handle to the piece.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:p})", self.len, self.start)
    }
}

/// The free buffers of one queue. Only those who implement
/// [`Queue`](crate::Queue) need it.
pub struct BufferPool {
    /// A stack: the buffer used last is the likeliest to be in a cache.
    free: Vec<Buffer>,
    owner: Owner,
}

impl BufferPool {
    /// Maps zeroed memory for a queue's buffers.
    ///
    /// # Errors
    ///
    /// If the options are out of range or memory is short.
    pub fn new(options: QueueOptions) -> io::Result<Self> {
        let len = options.memory_bytes()?;
        let mapping = Mapping::new(len)
            .map_err(|cause| context(format_args!("cannot map {len} bytes of buffers"), cause))?;
        #[cfg(target_os = "linux")]
        if options.buffer_bytes >= 64 << 10 {
            mapping.prefer_huge_pages();
        }
        // SAFETY: the mapping is fresh, zeroed and `len` bytes long, and it is
        // unmapped only when dropped.
        unsafe { Self::from_raw(mapping.start, options, mapping) }
    }

    /// Cuts buffers from the caller's memory, such as a driver's DMA memory.
    /// `owner` is dropped once the pool and all its buffers have been.
    ///
    /// # Errors
    ///
    /// If the options are out of range or `start` is not aligned to [`ALIGNMENT`].
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped, the [`QueueOptions::memory_bytes`] bytes at
    /// `start` must be initialised, readable and writable from any thread, and
    /// used only through the buffers.
    pub unsafe fn from_raw(
        start: NonNull<u8>,
        options: QueueOptions,
        owner: impl Send + Sync + 'static,
    ) -> io::Result<Self> {
        let len = options.memory_bytes()?;
        if !start.addr().get().is_multiple_of(ALIGNMENT) {
            return Err(invalid(format!(
                "buffer memory must be aligned to {ALIGNMENT} bytes"
            )));
        }
        let owner: Owner = Arc::new(Box::new(owner));
        let piece = |offset| Buffer {
            // SAFETY: `offset` is below `len`, the length that the caller vouches for.
            start: unsafe { start.add(offset) },
            len: options.buffer_bytes,
            owner: Arc::clone(&owner),
        };
        let offsets = (0..len).step_by(options.stride());
        let free = offsets.rev().map(piece).collect();
        Ok(Self { free, owner })
    }

    /// Takes a free buffer.
    pub fn take(&mut self) -> Option<Buffer> {
        self.free.pop()
    }

    /// Makes a buffer free again. One from another pool is dropped.
    pub fn put(&mut self, buffer: Buffer) {
        if self.owns(&buffer) {
            self.free.push(buffer);
        }
    }

    /// Whether `buffer` was cut from this pool's memory.
    #[must_use]
    pub fn owns(&self, buffer: &Buffer) -> bool {
        Arc::ptr_eq(&self.owner, &buffer.owner)
    }

    /// The lowest address of any free buffer: in a new pool, the block's.
    #[cfg(target_os = "linux")]
    pub(crate) fn start(&self) -> Option<NonNull<u8>> {
        self.free.iter().map(|buffer| buffer.start).min()
    }
}

impl fmt::Debug for BufferPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BufferPool({} free)", self.free.len())
    }
}

/// Anonymous private memory. Unlike the heap's, its pages hold nothing else, so
/// a write to a neighbour after a fork cannot move a page under a transfer.
struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it only unmaps, which any thread may do.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference can do nothing with it.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing in use is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, len })
    }

    /// A long transfer is then one segment for the device, and not one for each page.
    #[cfg(target_os = "linux")]
    fn prefer_huge_pages(&self) {
        let start = self.start.as_ptr().cast();
        // SAFETY: this is the range that `new` mapped, and the advice changes no byte of it.
        let _ = unsafe { mm::madvise(start, self.len, mm::Advice::LinuxHugepage) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and the last buffer that
        // pointed into it is gone.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
