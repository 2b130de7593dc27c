//! Lookups, blocking or by ticket.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use tilefeed::serve::{DeviceCache, DeviceReader, Pending};
use tilefeed::{Output, Reader, ReaderOptions, Ticket};

use crate::arrays::{TILEFEED_F32, tilefeed_output};
use crate::device::{DEVICES, tilefeed_device};
use crate::handles::Handles;
use crate::raw::{self, Growable};
use crate::request::{Requests, tilefeed_request};
use crate::status::*;
use crate::store::{STORES, tilefeed_store};

pub(crate) static READERS: Handles<Mutex<Option<State>>> = Handles::new("reader");

/// An I/O queue and its buffers, for the tables of one store. Take one for each thread.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tilefeed_reader {
    /// Opaque.
    pub id: u64,
}

/// A batch in flight. It holds a place in its reader's queue until it is waited for or cancelled,
/// or the reader is closed.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tilefeed_ticket {
    /// Its reader.
    pub reader: tilefeed_reader,
    /// Opaque.
    pub id: u64,
}

/// How to make a reader.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tilefeed_reader_options {
    /// The struct's sizeof.
    pub size: usize,
    /// The most reads in flight. 0 is the default, 128.
    pub depth: usize,
    /// The most batches in flight. 0 is the default, 16.
    pub batches: usize,
    /// The most that the distinct rows of one batch may take. 0 is the default, 1 GiB.
    pub batch_bytes: usize,
    /// 1 starts a thread that keeps reads going between calls.
    pub progress_thread: u64,
    /// Optional: a device that pools the rows. Such a reader takes one request to a batch, with
    /// no timeout, and gives floats.
    pub device: tilefeed_device,
    /// The most of that device's memory for a cache of this reader's hot rows. 0 is no cache.
    pub device_cache_bytes: usize,
}

// SAFETY: its fields are all integers of eight bytes, the size first.
unsafe impl Growable for tilefeed_reader_options {
    const FIRST_BYTES: usize = 48;
}

pub(crate) struct State {
    server: Server,
    flying: Vec<(u64, Flying)>,
    issued: u64,
}

#[expect(
    clippy::large_enum_variant,
    reason = "a handle has one, behind its Arc"
)]
enum Server {
    Cpu(Reader),
    Device(DeviceReader),
}

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each lookup an allocation"
)]
enum Flying {
    Cpu(Ticket),
    Device(Pending),
}

impl State {
    fn submit(&mut self, requests: &Requests, timeout_us: u64) -> Result<u64> {
        let flying = match &mut self.server {
            Server::Cpu(reader) => {
                Flying::Cpu(requests.as_batch(timeout_us, |batch| Ok(reader.submit(batch)?))?)
            }
            Server::Device(reader) => Flying::Device(requests.submit_on(reader, timeout_us)?),
        };
        self.issued += 1;
        self.flying.push((self.issued, flying));
        Ok(self.issued)
    }

    fn find(&self, ticket: u64) -> Result<usize> {
        let found = self.flying.iter().position(|&(id, _)| id == ticket);
        found.ok_or_else(|| {
            Failure(
                TILEFEED_CLOSED,
                "the ticket has been used already".to_owned(),
            )
        })
    }

    /// # Safety
    /// `output` describes a writable array that nothing else touches meanwhile.
    unsafe fn wait(&mut self, ticket: u64, output: tilefeed_output) -> Result {
        let at = self.find(ticket)?;
        match &self.flying[at].1 {
            Flying::Cpu(ticket) => output.check(ticket.output_len(), ticket.stored_len())?,
            Flying::Device(_) if output.dtype != TILEFEED_F32 => {
                return Err(invalid("a reader with a device gives TILEFEED_F32"));
            }
            Flying::Device(pending) => output.check(pending.output_len(), None)?,
        }
        // SAFETY: that is this function's contract.
        match (&mut self.server, self.flying.swap_remove(at).1, unsafe {
            output.borrow()
        }?) {
            (Server::Cpu(reader), Flying::Cpu(ticket), output) => Ok(reader.wait(ticket, output)?),
            (Server::Device(reader), Flying::Device(pending), Output::F32(output)) => {
                Ok(reader.wait(pending, output).map(drop)?)
            }
            _ => unreachable!("a reader's batches are of its own kind"),
        }
    }

    pub(crate) fn on_cpu(&mut self) -> Result<&mut Reader> {
        match &mut self.server {
            Server::Cpu(reader) => Ok(reader),
            Server::Device(_) => Err(Failure(
                TILEFEED_UNSUPPORTED,
                "only a reader without a device can do that".to_owned(),
            )),
        }
    }
}

/// Makes a reader. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_reader_open(
    store: tilefeed_store,
    options: *const tilefeed_reader_options,
    reader: *mut tilefeed_reader,
) -> tilefeed_status {
    guard(|| {
        // SAFETY: the header's rules for a struct and a place for a result.
        let (given, reader) = unsafe { (raw::options(options)?, raw::out(reader, "reader")?) };
        let set = |value: usize| (value > 0).then_some(value).into_iter();
        let mut options = ReaderOptions::new().progress_thread(given.progress_thread != 0);
        options = set(given.depth).fold(options, ReaderOptions::depth);
        options = set(given.batches).fold(options, ReaderOptions::batches);
        options = set(given.batch_bytes).fold(options, ReaderOptions::batch_bytes);
        let store = STORES.get(store.id)?;
        let inner = options.open(&store)?;
        let device = || DEVICES.get(given.device.id).map(|it| Arc::clone(&*it));
        let server = match (given.device.id, given.device_cache_bytes) {
            (0, 0) => Server::Cpu(inner),
            (0, _) => return Err(invalid("`device_cache_bytes` needs a `device`")),
            (_, 0) => Server::Device(DeviceReader::new(inner, device()?)),
            (_, bytes) => {
                let cache = DeviceCache::new(&store, device()?, bytes)?;
                Server::Device(DeviceReader::cached(inner, &cache))
            }
        };
        let state = State {
            server,
            flying: Vec::new(),
            issued: 0,
        };
        reader.write(tilefeed_reader {
            id: READERS.add(Mutex::new(Some(state))),
        });
        Ok(())
    })
}

/// Cancels its batches and closes it. Once this has succeeded, the reader touches no memory of
/// the caller's.
#[unsafe(no_mangle)]
pub extern "C" fn tilefeed_reader_close(reader: tilefeed_reader) -> tilefeed_status {
    guard(|| READERS.close(reader.id))
}

/// A descriptor for an event loop, readable while a batch is ready or there is work to do; then
/// poll each ticket. It stays the reader's: never read from it or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_reader_descriptor(
    reader: tilefeed_reader,
    descriptor: *mut i32,
) -> tilefeed_status {
    guard(|| {
        // SAFETY: the header's rule for a place for a result.
        let descriptor = unsafe { raw::out(descriptor, "descriptor") }?;
        descriptor.write(READERS.with(reader.id, |state| {
            Ok(state.on_cpu()?.descriptor()?.as_raw_fd())
        })?);
        Ok(())
    })
}

/// Serves `count` requests as one batch, and blocks until it is done. Their results lie one after
/// another in `output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_lookup(
    reader: tilefeed_reader,
    requests: *const tilefeed_request,
    count: usize,
    output: tilefeed_output,
) -> tilefeed_status {
    guard(|| {
        READERS.with(reader.id, |state| {
            // SAFETY: the header's rules for structs and arrays. The requests' arrays are no longer
            // borrowed when the output is, so the two may even overlap.
            unsafe {
                let ticket = state.submit(&Requests::read(requests, count)?, 0)?;
                state
                    .wait(ticket, output)
                    .inspect_err(|_| state.flying.retain(|&(id, _)| id != ticket))
            }
        })
    })
}

/// Checks and copies a batch, starts its reads, and returns at once. If rows are still missing
/// after `timeout_us` microseconds, the batch fails; 0 is no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_submit(
    reader: tilefeed_reader,
    requests: *const tilefeed_request,
    count: usize,
    timeout_us: u64,
    ticket: *mut tilefeed_ticket,
) -> tilefeed_status {
    guard(|| {
        // SAFETY: the header's rules for structs, arrays and a place for a result.
        let (requests, ticket) = unsafe {
            (
                Requests::read(requests, count)?,
                raw::out(ticket, "ticket")?,
            )
        };
        let id = READERS.with(reader.id, |state| state.submit(&requests, timeout_us))?;
        ticket.write(tilefeed_ticket { reader, id });
        Ok(())
    })
}

/// Moves all of the reader's batches on without blocking, and says whether this one is ready.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_poll(
    ticket: tilefeed_ticket,
    is_ready: *mut bool,
) -> tilefeed_status {
    guard(|| {
        // SAFETY: the header's rule for a place for a result.
        let is_ready = unsafe { raw::out(is_ready, "is_ready") }?;
        is_ready.write(READERS.with(ticket.reader.id, |state| {
            let at = state.find(ticket.id)?;
            Ok(match (&mut state.server, &state.flying[at].1) {
                (Server::Cpu(reader), Flying::Cpu(ticket)) => reader.poll(ticket),
                (Server::Device(reader), Flying::Device(pending)) => reader.poll(pending),
                _ => unreachable!("a reader's batches are of its own kind"),
            })
        })?);
        Ok(())
    })
}

/// Blocks until the batch is ready, and writes its result. This uses the ticket up, unless
/// `output` is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_wait(
    ticket: tilefeed_ticket,
    output: tilefeed_output,
) -> tilefeed_status {
    guard(|| {
        READERS.with(ticket.reader.id, |state| {
            // SAFETY: the header's rule for an array.
            unsafe { state.wait(ticket.id, output) }
        })
    })
}

/// Gives a batch up, without waiting for the disk.
#[unsafe(no_mangle)]
pub extern "C" fn tilefeed_cancel(ticket: tilefeed_ticket) -> tilefeed_status {
    guard(|| {
        READERS.with(ticket.reader.id, |state| {
            let at = state.find(ticket.id)?;
            state.flying.swap_remove(at);
            Ok(())
        })
    })
}
