//! What both back ends share: buffers, checks, the count in flight, and fork.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tilefeed_core::host::Process;

use super::Backend;
use super::direct::SECTOR;
use super::file::HostFile;
use super::pread::Pread;
use super::transfer::Transfer;
use crate::error::inherited;
use crate::signal::LONGEST_WAIT;
use crate::{
    Buffer, BufferPool, Completion, Operation, Queue, QueueOptions, Rejected, Request, Route,
    Signal,
};

/// How long dropping a queue waits for the device before it leaks the buffers.
pub(super) const DRAIN_TIME: Duration = Duration::from_secs(2);

/// Runs transfers. It is given only checked requests, never more than the
/// queue's depth at once, and in a forked child it is only ever dropped.
pub(super) trait Engine: Send {
    fn push(&mut self, transfer: Transfer);

    fn submit(&mut self) -> io::Result<()>;

    /// Submits, waits up to `patience` for a first completion, and appends all
    /// that there are.
    fn collect(
        &mut self,
        finished: &mut Vec<Completion>,
        patience: Option<Duration>,
    ) -> io::Result<()>;

    fn notify(&mut self, signal: Arc<Signal>) -> io::Result<()>;
}

pub(super) struct HostQueue {
    engine: Box<dyn Engine>,
    files: Vec<Arc<HostFile>>,
    buffers: BufferPool,
    route: Route,
    depth: usize,
    in_flight: usize,
    process: Process,
}

impl HostQueue {
    pub(super) fn new(
        backend: Backend,
        files: Vec<Arc<HostFile>>,
        options: QueueOptions,
    ) -> io::Result<Self> {
        let buffers = BufferPool::new(options)?;
        let mut route = Route::new(Backend::Pread.name());
        let pread = || Box::new(Pread::new(&files, options.depth));
        let engine = match backend {
            Backend::Pread => pread(),
            Backend::Uring => uring(&files, &buffers, options, &mut route)?,
            Backend::Auto => uring(&files, &buffers, options, &mut route).unwrap_or_else(|cause| {
                route.notes.push(format!("{cause}; using the pread pool"));
                pread()
            }),
        };
        describe_files(&files, &mut route);
        Ok(Self {
            engine,
            files,
            buffers,
            route,
            depth: options.depth,
            in_flight: 0,
            process: Process::current(),
        })
    }

    fn check_process(&self) -> io::Result<()> {
        if self.is_inherited() {
            return Err(inherited("I/O queue"));
        }
        Ok(())
    }

    fn admit(&self, request: &Request) -> io::Result<()> {
        self.check_process()?;
        request.check(&self.buffers, self.files.len(), self.route.alignment)?;
        if request.operation == Operation::Write {
            self.files[request.file].check_writable()?;
        }
        if self.in_flight == self.depth {
            let message = format!("the queue is full, with {} requests in flight", self.depth);
            return Err(io::Error::new(io::ErrorKind::WouldBlock, message));
        }
        Ok(())
    }
}

impl Queue for HostQueue {
    fn route(&self) -> &Route {
        &self.route
    }

    fn take_buffer(&mut self) -> Option<Buffer> {
        self.buffers.take()
    }

    fn return_buffer(&mut self, buffer: Buffer) {
        self.buffers.put(buffer);
    }

    fn push(&mut self, request: Request) -> Result<(), Rejected> {
        if let Err(error) = self.admit(&request) {
            return Err(Rejected { request, error });
        }
        let alignment = self.files[request.file].channel.alignment;
        self.engine.push(Transfer::new(request, alignment));
        self.in_flight += 1;
        Ok(())
    }

    fn submit(&mut self) -> io::Result<()> {
        self.check_process()?;
        self.engine.submit()
    }

    fn poll(&mut self, finished: &mut Vec<Completion>) -> io::Result<()> {
        self.wait(finished, Some(Duration::ZERO))
    }

    fn wait(
        &mut self,
        finished: &mut Vec<Completion>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        self.check_process()?;
        if self.in_flight == 0 {
            return Ok(());
        }
        let before = finished.len();
        let patience = timeout.map(|time| time.min(LONGEST_WAIT));
        let result = self.engine.collect(finished, patience);
        self.in_flight -= finished.len() - before;
        result
    }

    fn in_flight(&self) -> usize {
        self.in_flight
    }

    fn notify(&mut self, signal: Arc<Signal>) -> io::Result<()> {
        self.check_process()?;
        signal.check_process()?;
        self.engine.notify(signal)
    }

    fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }
}

impl fmt::Debug for HostQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostQueue")
            .field("route", &self.route)
            .field("depth", &self.depth)
            .field("in_flight", &self.in_flight)
            .finish_non_exhaustive()
    }
}

#[cfg(target_os = "linux")]
fn uring(
    files: &[Arc<HostFile>],
    buffers: &BufferPool,
    options: QueueOptions,
    route: &mut Route,
) -> io::Result<Box<dyn Engine>> {
    use std::os::fd::AsRawFd;

    let descriptors = files.iter().map(|file| file.channel.file.as_raw_fd());
    let engine = super::uring::Uring::new(descriptors.collect(), buffers, options, route)?;
    Ok(Box::new(engine))
}

#[cfg(not(target_os = "linux"))]
fn uring(
    _: &[Arc<HostFile>],
    _: &BufferPool,
    _: QueueOptions,
    _: &mut Route,
) -> io::Result<Box<dyn Engine>> {
    let message = "io_uring is unavailable: it exists only on Linux";
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}

/// Notes each cause of buffered I/O once, however many shards it affects.
fn describe_files(files: &[Arc<HostFile>], route: &mut Route) {
    let alignments = files.iter().map(|file| file.channel.alignment);
    route.alignment = alignments.fold(SECTOR, usize::max);

    let mut refusals = BTreeMap::new();
    for file in files {
        if let Some(cause) = &file.channel.refusal {
            refusals.entry(cause).or_insert((&file.path, 0)).1 += 1;
        }
    }
    route.direct = refusals.is_empty();
    for (cause, (first, count)) in refusals {
        let others = match count - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        route.notes.push(format!(
            "direct I/O is unavailable for {}{others}: {cause}; using buffered I/O",
            first.display()
        ));
    }
}
