//! Long sequential reads and writes of one store, over a queue: for opening, packing, updating and
//! verifying. Going through the queue keeps them out of the page cache, and makes them work on
//! any device that a lookup works on.

use std::io;
use std::ops::Range;
use std::path::Path;

use tilefeed_block_io::{Buffer, Completion, Queue, QueueOptions, Request, Route};

use crate::drives::Drives;
use crate::error::{Error, Result, zeroed};
use crate::format::{DRIVES_MAX, Extent, SUPERBLOCKS_BYTES, Section, checksum};
use crate::units::{ALIGN, Offset, to_usize};

/// The most in one transfer: a whole number of pages of any size.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
const DEPTH: usize = 16;
/// Tags from here up are writes and flushes, plus their drive. A read's tag is its position.
const WRITE: u64 = u64::MAX - DRIVES_MAX as u64;

/// After an error of its own, as against a chunk's, every call fails: a read that was left in
/// flight would be taken for part of the next.
pub(crate) struct Bulk<'a> {
    pub(crate) drives: &'a Drives,
    queue: Box<dyn Queue>,
    completions: Vec<Completion>,
    /// Bytes pushed to be written that no completion has yet accounted for.
    unwritten: usize,
    /// The first error of its own.
    failure: Option<String>,
}

/// One read of a stream.
pub(crate) struct Chunk<'a> {
    /// Its place in the extent.
    pub(crate) range: Range<usize>,
    pub(crate) drive: usize,
    pub(crate) bytes: io::Result<&'a [u8]>,
}

impl<'a> Bulk<'a> {
    pub(crate) fn new(drives: &'a Drives) -> Result<Self> {
        Self::sized(drives, QueueOptions::new(DEPTH, CHUNK_BYTES))
    }

    /// Cheap to make, and good for nothing longer.
    pub(crate) fn for_superblocks(drives: &'a Drives) -> Result<Self> {
        Self::sized(drives, QueueOptions::new(1, SUPERBLOCKS_BYTES))
    }

    fn sized(drives: &'a Drives, options: QueueOptions) -> Result<Self> {
        Ok(Self::resume(drives, drives.queue(&[], options)?))
    }

    /// Gives up the queue, which is idle, so that it can be kept without the borrow.
    pub(crate) fn suspend(self) -> Box<dyn Queue> {
        self.queue
    }

    pub(crate) fn resume(drives: &'a Drives, queue: Box<dyn Queue>) -> Self {
        Self {
            drives,
            queue,
            completions: Vec::new(),
            unwritten: 0,
            failure: None,
        }
    }

    pub(crate) fn route(&self) -> &Route {
        self.queue.route()
    }

    /// Reads a range of an extent, and hands each chunk to `visit`, in any order. What several
    /// drives have is read from the one numbered `copy`.
    pub(crate) fn stream(
        &mut self,
        copy: usize,
        extent: Extent,
        range: Range<usize>,
        mut visit: impl FnMut(Chunk),
    ) -> Result<()> {
        let plan = |at: usize| {
            let spot = extent.locate(at);
            let len = CHUNK_BYTES.min(spot.run_bytes).min(range.end - at);
            (spot.drive.unwrap_or(copy), spot.offset, len)
        };
        let mut on_read = |at: usize, read: io::Result<&[u8]>| {
            let (drive, _, len) = plan(at);
            let bytes = read.and_then(|bytes| bytes.get(..len).ok_or_else(ended_early));
            visit(Chunk {
                range: at..at + len,
                drive,
                bytes,
            });
        };
        let mut at = range.start;
        while at < range.end {
            let (buffer, (drive, offset, len)) = (self.buffer(&mut on_read)?, plan(at));
            self.push(Request::read(
                drive,
                offset.0,
                len.next_multiple_of(ALIGN),
                buffer,
                at as u64,
            ))?;
            at += len;
        }
        self.drain(&mut on_read)
    }

    /// As [`Bulk::stream`], but fails if any chunk does. `visit` gets a chunk's position.
    pub(crate) fn read_chunks(
        &mut self,
        copy: usize,
        extent: Extent,
        range: Range<usize>,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (drives, mut outcome) = (self.drives, Ok(()));
        self.stream(copy, extent, range, |chunk| match chunk.bytes {
            Ok(bytes) => visit(chunk.range.start, bytes),
            Err(cause) => {
                outcome = Err(Error::io(&drives.members[chunk.drive].path, "read")(cause))
            }
        })?;
        outcome
    }

    /// Fills `out` from position `from` of an extent.
    pub(crate) fn read(
        &mut self,
        copy: usize,
        extent: Extent,
        from: usize,
        out: &mut [u8],
    ) -> Result<()> {
        self.read_chunks(copy, extent, from..from + out.len(), |at, bytes| {
            out[at - from..][..bytes.len()].copy_from_slice(bytes);
        })
    }

    /// Reads a section that is known to lie within the store, from the first drive that has it
    /// sound.
    pub(crate) fn read_section(&mut self, section: Section, what: &str) -> Result<Vec<u8>> {
        let mut outcome = self.read_section_on(0, section, what);
        for drive in 1..self.drives.members.len() {
            outcome =
                outcome.or_else(|first| self.read_section_on(drive, section, what).or(Err(first)));
        }
        outcome
    }

    pub(crate) fn read_section_on(
        &mut self,
        drive: usize,
        section: Section,
        what: &str,
    ) -> Result<Vec<u8>> {
        let mut bytes = zeroed(to_usize(section.bytes), "a store's index and checksums")?;
        self.read(drive, Extent::on_every_drive(section.offset), 0, &mut bytes)?;
        if checksum(0, &bytes) != section.checksum {
            let cause = format!("is damaged in {what}, at offset {}", section.offset.0);
            return Err(Error::bad_file(&self.drives.members[drive].path)(cause));
        }
        Ok(bytes)
    }

    /// Starts writing `bytes` at position `at` of an extent, padded with zeros to the alignment.
    /// A failure may surface later.
    pub(crate) fn write(&mut self, extent: Extent, mut at: usize, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let spot = extent.locate(at);
            let (chunk, rest) = bytes.split_at(CHUNK_BYTES.min(spot.run_bytes).min(bytes.len()));
            for drive in self.drives.holders(spot) {
                self.write_on(drive, spot.offset, chunk)?;
            }
            (at, bytes) = (at + chunk.len(), rest);
        }
        Ok(())
    }

    /// Starts writing at most a chunk to one drive.
    pub(crate) fn write_on(&mut self, drive: usize, offset: Offset, chunk: &[u8]) -> Result<()> {
        let mut buffer = self.buffer(&mut no_reads)?;
        let len = chunk.len().next_multiple_of(ALIGN);
        buffer[..chunk.len()].copy_from_slice(chunk);
        buffer[chunk.len()..len].fill(0);
        self.unwritten += len;
        self.push(Request::write(
            drive,
            offset.0,
            len,
            buffer,
            WRITE + drive as u64,
        ))
    }

    /// Starts writing a section to every drive, and records its checksum.
    pub(crate) fn write_section(&mut self, section: &mut Section, bytes: &[u8]) -> Result<()> {
        assert_eq!(
            section.bytes,
            bytes.len() as u64,
            "the section was laid out for these bytes"
        );
        section.checksum = checksum(0, bytes);
        self.write(Extent::on_every_drive(section.offset), 0, bytes)
    }

    /// Writes `bytes` to one drive, and waits until they can be read back.
    pub(crate) fn write_all_on(
        &mut self,
        drive: usize,
        offset: Offset,
        bytes: &[u8],
    ) -> Result<()> {
        for (at, chunk) in (0..).step_by(CHUNK_BYTES).zip(bytes.chunks(CHUNK_BYTES)) {
            self.write_on(drive, offset + at, chunk)?;
        }
        self.finish_writes()
    }

    /// Checks that every drive has `bytes` at `offset`, once all writes have ended.
    pub(crate) fn read_back(&mut self, offset: Offset, bytes: &[u8]) -> Result<()> {
        self.finish_writes()?;
        (0..self.drives.members.len()).try_for_each(|drive| self.read_back_on(drive, offset, bytes))
    }

    /// Checks that one drive has `bytes` at `offset`. Its writes have ended.
    pub(crate) fn read_back_on(
        &mut self,
        drive: usize,
        offset: Offset,
        bytes: &[u8],
    ) -> Result<()> {
        let (extent, mut is_same) = (Extent::on_every_drive(offset), true);
        self.read_chunks(drive, extent, 0..bytes.len(), |at, found| {
            is_same &= bytes[at..].starts_with(found);
        })?;
        match is_same {
            true => Ok(()),
            false => Err(Error::read_back_changed(&self.drives.members[drive].path)),
        }
    }

    /// Waits until all that was written can be read back.
    pub(crate) fn finish_writes(&mut self) -> Result<()> {
        self.drain(&mut no_reads)?;
        match self.unwritten {
            0 => Ok(()),
            _ => Err(Error::io(&self.drives.site.path, "write")(
                io::ErrorKind::WriteZero.into(),
            )),
        }
    }

    /// Waits until all that was written is durable.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.finish_writes()?;
        for drive in 0..self.drives.members.len() {
            self.push(Request::flush(drive, WRITE + drive as u64))?;
            self.drain(&mut no_reads)?;
        }
        Ok(())
    }

    fn push(&mut self, request: Request) -> Result<()> {
        let pushed = self.queue.push(request).map_err(|rejected| rejected.error);
        pushed
            .and_then(|()| self.queue.submit())
            .map_err(|cause| self.fail(&self.drives.site.path, "submit I/O", cause))
    }

    /// Waits for what is in flight, if the queue still can. A write that was left behind could
    /// land after the lock has gone, on what the next writer has put there.
    fn fail(&mut self, path: &Path, action: &'static str, cause: io::Error) -> Error {
        self.failure = Some(cause.to_string());
        while self.queue.in_flight() > 0 && self.queue.wait(&mut self.completions, None).is_ok() {}
        Error::io(path, action)(cause)
    }

    pub(crate) fn check_usable(&self) -> Result<()> {
        self.failure.as_deref().map_or(Ok(()), |cause| {
            let cause = io::Error::other(cause);
            Err(Error::io(&self.drives.site.path, "await I/O")(cause))
        })
    }

    fn buffer(&mut self, on_read: &mut OnRead) -> Result<Buffer> {
        self.check_usable()?;
        loop {
            match self.queue.take_buffer() {
                Some(buffer) => return Ok(buffer),
                None => self.reap(on_read)?,
            }
        }
    }

    fn drain(&mut self, on_read: &mut OnRead) -> Result<()> {
        self.check_usable()?;
        while self.queue.in_flight() > 0 {
            self.reap(on_read)?;
        }
        Ok(())
    }

    fn reap(&mut self, on_read: &mut OnRead) -> Result<()> {
        let drives = self.drives;
        self.queue
            .wait(&mut self.completions, None)
            .map_err(|cause| self.fail(&drives.site.path, "await I/O", cause))?;
        let mut refusal = None;
        for Completion {
            tag,
            buffer,
            result,
        } in self.completions.drain(..)
        {
            if let Some(drive) = tag.checked_sub(WRITE) {
                match result {
                    Ok(bytes) => self.unwritten -= bytes,
                    Err(cause) => refusal = refusal.or(Some((to_usize(drive), cause))),
                }
            } else {
                let bytes = buffer.as_deref().unwrap_or_default();
                on_read(to_usize(tag), result.map(|count| &bytes[..count]));
            }
            if let Some(buffer) = buffer {
                self.queue.return_buffer(buffer);
            }
        }
        refusal.map_or(Ok(()), |(drive, cause)| {
            Err(self.fail(&drives.members[drive].path, "write", cause))
        })
    }
}

type OnRead<'a> = dyn FnMut(usize, io::Result<&[u8]>) + 'a;

fn no_reads(_: usize, _: io::Result<&[u8]>) {
    unreachable!("a stream returns only when its reads have ended")
}

pub(crate) fn ended_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file ends too early")
}
