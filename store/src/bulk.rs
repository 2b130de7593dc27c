//! Long sequential reads and writes of one store, over a queue: for opening, packing and
//! verifying. Going through the queue keeps them out of the page cache, and makes them work on
//! any device that a lookup works on.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tilefeed_block_io::{Buffer, Completion, File, Queue, QueueOptions, Request, Route, Storage};

use crate::error::{Error, Result, zeroed};
use crate::format::{Section, checksum};
use crate::units::{ALIGN, Offset, to_usize};

/// The size of one transfer: a whole number of pages of any size.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
const DEPTH: usize = 16;
/// The tag of writes and flushes. A read's tag is its distance from the start of its range.
const WRITE: u64 = u64::MAX;

/// After an error, transfers may still be in flight: drop it.
pub(crate) struct Bulk<'a> {
    queue: Box<dyn Queue>,
    path: &'a Path,
    completions: Vec<Completion>,
    /// Bytes pushed to be written that no completion has yet accounted for.
    unwritten: usize,
}

impl<'a> Bulk<'a> {
    pub(crate) fn new(storage: &dyn Storage, file: &Arc<dyn File>, path: &'a Path) -> Result<Self> {
        let queue = storage
            .queue(
                std::slice::from_ref(file),
                QueueOptions::new(DEPTH, CHUNK_BYTES),
            )
            .map_err(Error::io(path, "set up I/O"))?;
        Ok(Self {
            queue,
            path,
            completions: Vec::new(),
            unwritten: 0,
        })
    }

    pub(crate) fn path(&self) -> &'a Path {
        self.path
    }

    pub(crate) fn route(&self) -> &Route {
        self.queue.route()
    }

    /// Reads `len` bytes from `start`, and hands each chunk, or its error, to `visit` with its
    /// distance from `start`. Chunks come in any order.
    pub(crate) fn stream(
        &mut self,
        start: Offset,
        len: usize,
        mut visit: impl FnMut(usize, io::Result<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        let chunk_len = |at: usize| CHUNK_BYTES.min(len - at);
        let mut on_read = |at: usize, read: io::Result<&[u8]>| {
            let whole = |bytes| <[u8]>::get(bytes, ..chunk_len(at)).ok_or_else(ended_early);
            visit(at, read.and_then(whole))
        };
        for at in (0..len).step_by(CHUNK_BYTES) {
            let buffer = self.buffer(&mut on_read)?;
            let len = chunk_len(at).next_multiple_of(ALIGN);
            self.push(Request::read(0, (start + at).0, len, buffer, at as u64))?;
        }
        self.drain(&mut on_read)
    }

    pub(crate) fn read(&mut self, start: Offset, out: &mut [u8]) -> Result<()> {
        let path = self.path;
        self.stream(start, out.len(), |at, chunk| {
            let chunk = chunk.map_err(Error::io(path, "read"))?;
            out[at..][..chunk.len()].copy_from_slice(chunk);
            Ok(())
        })
    }

    /// Reads a section that is known to lie within the file, and checks it.
    pub(crate) fn read_section(&mut self, section: Section, what: &str) -> Result<Vec<u8>> {
        let mut bytes = zeroed(to_usize(section.bytes), "a store's index and checksums")?;
        self.read(section.offset, &mut bytes)?;
        if checksum(0, &bytes) != section.checksum {
            return Err(Error::bad_file(self.path)(format!(
                "is damaged in {what}, at offset {}",
                section.offset.0
            )));
        }
        Ok(bytes)
    }

    /// Starts writing `bytes`, padded with zeros to the alignment. A failure may surface later.
    pub(crate) fn write(&mut self, start: Offset, bytes: &[u8]) -> Result<()> {
        for (at, chunk) in (0..).step_by(CHUNK_BYTES).zip(bytes.chunks(CHUNK_BYTES)) {
            let mut buffer = self.buffer(&mut no_reads)?;
            let len = chunk.len().next_multiple_of(ALIGN);
            buffer[..chunk.len()].copy_from_slice(chunk);
            buffer[chunk.len()..len].fill(0);
            self.unwritten += len;
            self.push(Request::write(0, (start + at).0, len, buffer, WRITE))?;
        }
        Ok(())
    }

    /// Writes `bytes` as a section at `end`, and moves `end` past it.
    pub(crate) fn append_section(&mut self, end: &mut Offset, bytes: &[u8]) -> Result<Section> {
        let offset = std::mem::replace(end, (*end + bytes.len()).aligned());
        self.write(offset, bytes)?;
        Ok(Section {
            offset,
            bytes: bytes.len() as u64,
            checksum: checksum(0, bytes),
        })
    }

    /// Waits until all that was written can be read back.
    pub(crate) fn finish_writes(&mut self) -> Result<()> {
        self.drain(&mut no_reads)?;
        match self.unwritten {
            0 => Ok(()),
            _ => Err(Error::io(self.path, "write")(
                io::ErrorKind::WriteZero.into(),
            )),
        }
    }

    /// Waits until all that was written is durable.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.finish_writes()?;
        self.push(Request::flush(0, WRITE))?;
        self.drain(&mut no_reads)
    }

    fn push(&mut self, request: Request) -> Result<()> {
        let pushed = self.queue.push(request).map_err(|rejected| rejected.error);
        pushed
            .and_then(|()| self.queue.submit())
            .map_err(Error::io(self.path, "submit I/O"))
    }

    fn buffer(&mut self, on_read: &mut OnRead) -> Result<Buffer> {
        loop {
            match self.queue.take_buffer() {
                Some(buffer) => return Ok(buffer),
                None => self.reap(on_read)?,
            }
        }
    }

    fn drain(&mut self, on_read: &mut OnRead) -> Result<()> {
        while self.queue.in_flight() > 0 {
            self.reap(on_read)?;
        }
        Ok(())
    }

    fn reap(&mut self, on_read: &mut OnRead) -> Result<()> {
        self.queue
            .wait(&mut self.completions, None)
            .map_err(Error::io(self.path, "await I/O"))?;
        for Completion {
            tag,
            buffer,
            result,
            ..
        } in self.completions.drain(..)
        {
            if tag == WRITE {
                self.unwritten -= result.map_err(Error::io(self.path, "write"))?;
            } else {
                let bytes = buffer.as_deref().unwrap_or_default();
                on_read(to_usize(tag), result.map(|count| &bytes[..count]))?;
            }
            if let Some(buffer) = buffer {
                self.queue.return_buffer(buffer);
            }
        }
        Ok(())
    }
}

type OnRead<'a> = dyn FnMut(usize, io::Result<&[u8]>) -> Result<()> + 'a;

fn no_reads(_: usize, _: io::Result<&[u8]>) -> Result<()> {
    unreachable!("a stream returns only when its reads have ended")
}

pub(crate) fn ended_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file ends too early")
}
