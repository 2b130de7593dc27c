//! A namespace as a file.

use std::any::Any;
use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tilefeed_block_io::{File, Queue, QueueOptions, Request};

use super::environment::Environment;
use super::link::Link;
use super::lock;
use super::queue::SpdkQueue;
use super::volume::Volume;
use crate::invalid;

const CHUNK_BYTES: usize = 128 << 10;
const CHUNKS: usize = 4;

pub(super) struct Namespace {
    /// For blocking reads and the flush, made when first needed. Idle between calls.
    own_queue: Mutex<Option<SpdkQueue>>,
    pub(super) volume: Arc<Volume>,
    pub(super) link: Arc<Link>,
    unpublished: AtomicBool,
}

impl Namespace {
    pub(super) fn new(link: Arc<Link>, volume: Arc<Volume>) -> Self {
        Self {
            own_queue: Mutex::new(None),
            unpublished: AtomicBool::new(volume.writable),
            volume,
            link,
        }
    }

    pub(super) fn of(file: &dyn File) -> io::Result<&Self> {
        let ours = (file as &dyn Any).downcast_ref();
        ours.ok_or_else(|| invalid("the file is from another storage, not an NVMe namespace"))
    }

    pub(super) fn environment(&self) -> io::Result<Environment> {
        let environment = self.link.environment;
        environment.check().map(|()| environment)
    }

    pub(super) fn publish(&self) -> io::Result<()> {
        if !self.unpublished.load(Relaxed) {
            return Err(invalid("the namespace is read-only or already published"));
        }
        self.with_queue(|queue| {
            queue.push(Request::flush(0, 0))?;
            drain(queue, |_, _| {})
        })?;
        self.unpublished.store(false, Relaxed);
        Ok(())
    }

    fn with_queue(&self, work: impl FnOnce(&mut SpdkQueue) -> io::Result<()>) -> io::Result<()> {
        let environment = self.environment()?;
        let mut kept = lock(&self.own_queue);
        let mut queue = match kept.take() {
            Some(queue) => queue,
            None => SpdkQueue::new(environment, &[self], QueueOptions::new(CHUNKS, CHUNK_BYTES))?,
        };
        // After an error it may have requests in flight, so it is not kept.
        work(&mut queue)?;
        *kept = Some(queue);
        Ok(())
    }
}

impl File for Namespace {
    fn size(&self) -> io::Result<u64> {
        self.environment().map(|_| self.volume.shape.bytes())
    }

    fn is_device(&self) -> bool {
        true
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        let capacity = self.size()?;
        if !self.volume.writable {
            return Err(read_only());
        }
        if len > capacity {
            let message = format!("{len} bytes do not fit in a namespace of {capacity}");
            return Err(io::Error::new(ErrorKind::StorageFull, message));
        }
        Ok(())
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let (capacity, len) = (self.size()?, bytes.len());
        if len == 0 {
            return Ok(());
        }
        if offset.saturating_add(len as u64) > capacity {
            let message =
                format!("the namespace ends at {capacity}, before {len} bytes at {offset}");
            return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
        }
        // Positions below count from the start of the sector that holds `offset`.
        let sector = 1_usize << self.volume.shape.sector_shift();
        let skip = usize::try_from(offset % sector as u64).map_err(io::Error::other)?;
        let (base, end) = (offset - skip as u64, skip + len);

        self.with_queue(|queue| {
            for round in (0..end).step_by(CHUNKS * CHUNK_BYTES) {
                let starts = (round..end).step_by(CHUNK_BYTES).take(CHUNKS);
                for start in starts {
                    let buffer = queue.take_buffer().ok_or(ErrorKind::OutOfMemory)?;
                    let len = CHUNK_BYTES.min(end - start).next_multiple_of(sector);
                    let start = start as u64;
                    queue.push(Request::read(0, base + start, len, buffer, start))?;
                }
                drain(queue, |start, chunk| {
                    #[expect(clippy::cast_possible_truncation, reason = "the tag was a usize")]
                    let start = start as usize;
                    let (first, stop) = (start.max(skip), end.min(start + chunk.len()));
                    let wanted = &chunk[first - start..stop - start];
                    bytes[first - skip..stop - skip].copy_from_slice(wanted);
                })?;
            }
            Ok(())
        })
    }
}

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.link.target, self.volume.shape.id())
    }
}

pub(super) fn read_only() -> io::Error {
    invalid("the namespace was opened read-only")
}

/// Waits for every request, and hands each one's tag and bytes to `deliver`.
fn drain(queue: &mut SpdkQueue, mut deliver: impl FnMut(u64, &[u8])) -> io::Result<()> {
    let mut finished = Vec::new();
    while queue.in_flight() > 0 {
        queue.wait(&mut finished, None)?;
    }
    for done in finished {
        let len = done.result?;
        if let Some(buffer) = done.buffer {
            deliver(done.tag, &buffer[..len]);
            queue.return_buffer(buffer);
        }
    }
    Ok(())
}
