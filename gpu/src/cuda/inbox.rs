//! Making a stream, or a graph that is replayed, wait for the host's next lookup.
//!
//! | Who | Does, in order |
//! |---|---|
//! | The host | Copies the flag to `overwritten`; writes the rows; stores the new flag |
//! | `await_lookup` | Adds one to the sequence number in device memory; reads the flag until it has that number, or time is up |
//! | A copy | Takes the rows to the device |
//! | `confirm_lookup` | Reads `overwritten`; publishes the outcome; turns the copy into NaNs unless it is good |
//!
//! If the host began on a later lookup's rows before the copy had ended, then `overwritten` has
//! this lookup's number or a later one. So rows that are reported as delivered are never a mixture.

#![allow(unsafe_code)]

use std::any::{self, Any};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, slice};

use tilefeed_compute::Error;
use tilefeed_compute::driver::{Buffer, Grid, Kernel, Param, Stream};

use super::Cuda;
use crate::kernels::table::THREADS;
use crate::native::{self, Driver, Memory, api, call};

/// The statuses that the device adds to the host's.
const OVERTAKEN: u8 = 0xfe;
const OVERDUE: u8 = 0xff;

/// Where the rows start in memory that also holds their flag.
const ROWS_OFFSET: usize = 256;

/// How the wait for one lookup ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Its rows are on the device.
    Delivered,
    /// It failed, with this status in its flag.
    Failed(u8),
    /// A later lookup was written over it before the device had its rows.
    Overtaken,
    /// Its flag was not set in time.
    Overdue,
}

/// As in `inbox.cu`.
#[repr(C)]
struct Ledger {
    overwritten: AtomicU32,
    harmless: AtomicU32,
    outcome: AtomicU32,
    failures: AtomicU32,
}

/// Pinned memory that the host delivers lookups to, one after another, and a device waits for.
///
/// Its flag is a sequence number of 24 bits above a status of 8, of which zero means success. For
/// each lookup the host calls [`fill`](Self::fill), unless the lookup failed, and then stores the
/// flag with the next number and [`Ordering::Release`]. The device takes each with one
/// [`receive`](Self::receive).
///
/// Lookups must be delivered in the order of their numbers, and one at a time from the start of
/// `fill` to the flag. The `tilefeed` crate's `CudaInbox` sees to that for a store's reader.
pub struct Inbox {
    flag: Mapped<AtomicU32>,
    ledger: Mapped<Ledger>,
    rows: Mapped<u8>,
    filling: Mutex<()>,
    outcome: Buffer,
    timeout_ns: u64,
    await_lookup: Kernel,
    confirm_lookup: Kernel,
}

/// Pinned memory as the host and the device see it. The buffer keeps it alive.
struct Mapped<T> {
    host: NonNull<T>,
    device: Buffer,
}

// SAFETY: the flag and the ledger are atomics, and the rows are lent only under `filling`.
unsafe impl Send for Inbox {}
// SAFETY: as for `Send`.
unsafe impl Sync for Inbox {}

impl Cuda {
    /// An inbox for `bytes` of rows, whose first lookup is number 1. The device waits at most
    /// `timeout` for each. Keep that below the watchdog's limit on a GPU that drives a display.
    ///
    /// # Errors
    /// If the memory cannot be had; [`Error::Unsupported`] if the driver cannot run the kernels
    /// that wait, as ZLUDA cannot.
    pub fn inbox(&self, bytes: usize, timeout: Duration) -> Result<Inbox, Error> {
        let (flag, owner) = self.zeroed(bytes.saturating_add(ROWS_OFFSET))?;
        // SAFETY: the block is aligned, pinned and long enough for both, and only `owner` has it.
        unsafe {
            let rows = NonNull::slice_from_raw_parts(flag.add(ROWS_OFFSET), bytes);
            self.adopt_inbox(flag.cast(), rows, owner, timeout)
        }
    }

    /// An inbox in an engine's own pinned memory. The first lookup is the one after the number that
    /// the flag has now. `owner`, which may be `()`, is dropped when the result is gone and the
    /// work that used it has ended.
    ///
    /// # Errors
    /// If the flag is misaligned, or the memory is not pinned.
    ///
    /// # Safety
    /// Both are initialised, apart, each within one allocation, and valid until `owner` is dropped.
    /// Nothing else touches the rows during a call of [`Inbox::fill`]. Rows that are written
    /// without it are not protected from being overtaken.
    pub unsafe fn adopt_inbox(
        &self,
        flag: NonNull<AtomicU32>,
        rows: NonNull<[u8]>,
        owner: impl Any + Send + Sync,
        timeout: Duration,
    ) -> Result<Inbox, Error> {
        use Param::{Buffer, U64};

        if !flag.is_aligned() {
            return Err(Error::Misuse(format!("the flag at {flag:p} is misaligned")));
        }
        let (owner, kernels) = (Arc::new(owner), self.inbox_kernels()?);
        let (ledger, ledger_owner) = self.zeroed(size_of::<Ledger>())?;
        // SAFETY: each piece of memory lives as long as its owner, and the kernels are this
        // context's.
        let inbox = unsafe {
            let kernel = |name, params: &[Param]| kernels.kernel(self.context(), name, params);
            Inbox {
                flag: self.map(flag, size_of::<u32>(), Arc::clone(&owner))?,
                ledger: self.map(ledger.cast(), size_of::<Ledger>(), ledger_owner)?,
                rows: self.map(rows.cast(), rows.len(), owner)?,
                filling: Mutex::new(()),
                outcome: self.context().allocate(size_of::<u32>())?,
                timeout_ns: timeout.as_nanos().try_into().unwrap_or(u64::MAX),
                await_lookup: kernel("await_lookup", &[Buffer, Buffer, U64])?,
                confirm_lookup: kernel("confirm_lookup", &[Buffer, Buffer, U64, U64])?,
            }
        };

        let last = inbox.flag().load(Ordering::Acquire);
        let ledger = inbox.ledger();
        for word in [&ledger.overwritten, &ledger.harmless, &ledger.outcome] {
            word.store(last, Ordering::Relaxed);
        }
        let mut stream = self.context().stream()?;
        stream.fill(&inbox.outcome, last)?;
        stream.synchronise()?;
        Ok(inbox)
    }

    fn zeroed(&self, bytes: usize) -> Result<(NonNull<u8>, impl Any + Send + Sync), Error> {
        let mut pinned = self.context().pin(bytes)?;
        let bytes = pinned.bytes()?;
        bytes.fill(0);
        Ok((NonNull::from(bytes).cast(), pinned))
    }

    /// # Safety
    /// `bytes` bytes at `host` are one allocation, which lives as long as `owner`.
    unsafe fn map<T>(
        &self,
        host: NonNull<T>,
        bytes: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Mapped<T>, Error> {
        let mut address = 0;
        if bytes > 0 {
            // SAFETY: it writes one address, and refuses memory that is not pinned.
            let found = self.0.session().enter_aside(|api| unsafe {
                call!(api, map(&mut address, host.as_ptr().cast(), 0))
            });
            found.map_err(|failure| match failure.is(api::INVALID_VALUE) {
                true => Error::Misuse(format!("the memory at {host:p} is not pinned: {failure}")),
                false => self.0.session().error(failure),
            })?;
        }
        let memory = Memory::borrowed(address, owner);
        // SAFETY: the device reaches the memory at that address for as long as it lives.
        let device = unsafe { self.context().adopt_memory::<Driver>(memory, bytes)? };
        Ok(Mapped { host, device })
    }
}

impl Inbox {
    /// The flag.
    pub fn flag(&self) -> &AtomicU32 {
        // SAFETY: it is aligned, and lives as long as its buffer.
        unsafe { self.flag.host.as_ref() }
    }

    fn ledger(&self) -> &Ledger {
        // SAFETY: it is aligned, zeros are a ledger, and it lives as long as its buffer.
        unsafe { self.ledger.host.as_ref() }
    }

    /// Lends the rows, for the next lookup to be written to. Those of [`Cuda::inbox`] are aligned
    /// to 16 bytes.
    pub fn fill<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> T {
        let _alone = self.filling.lock().unwrap_or_else(PoisonError::into_inner);
        let last = self.flag().load(Ordering::Relaxed);
        self.ledger().overwritten.store(last, Ordering::Relaxed);
        // No byte of the new rows may be seen before that.
        fence(Ordering::SeqCst);
        // SAFETY: the bytes are initialised, the lock makes this the only borrow, and the device
        // only reads them.
        write(unsafe { slice::from_raw_parts_mut(self.rows.host.as_ptr(), self.rows.device.len()) })
    }

    /// Like [`fill`](Self::fill), as values of `V`.
    ///
    /// # Errors
    /// If the rows are misaligned for those, or not a whole number of them.
    #[doc(hidden)]
    pub fn fill_values<V: bytemuck::Pod, T>(
        &self,
        write: impl FnOnce(&mut [V]) -> T,
    ) -> Result<T, Error> {
        self.fill(|bytes| {
            let (len, at, name) = (bytes.len(), bytes.as_ptr(), any::type_name::<V>());
            bytemuck::try_cast_slice_mut(bytes).map(write).map_err(|_| {
                Error::Misuse(format!("{len} bytes at {at:p} are not values of {name}"))
            })
        })
    }

    /// Makes `stream` wait for the next lookup, and then copy the first of its rows' bytes to fill
    /// `to`. In a graph, each replay takes one more lookup. The host does not wait.
    ///
    /// The stream goes on whatever the outcome. Unless that is [`Outcome::Delivered`], every byte
    /// of `to` is then 0xff, which is NaN in f32, f16 and bf16. Receipts have to be ordered, so use
    /// one stream, or events.
    ///
    /// # Errors
    /// If `to` is larger than the rows, anything belongs to another context, or the device fails.
    pub fn receive(&self, stream: &mut Stream, to: &Buffer) -> Result<(), Error> {
        let rows = self.rows.device.slice(0..to.len())?;
        // An empty copy finds any mistake before a sequence number is spent on it.
        stream.copy(&rows.slice(0..0)?, &to.slice(0..0)?)?;
        let address = to.native::<Driver>().map_or(0, |to| native::address(&to));

        let (flag, ledger, outcome) = (&self.flag.device, &self.ledger.device, &self.outcome);
        let waiting = [flag.into(), outcome.into(), self.timeout_ns.into()];
        let confirming = [
            ledger.into(),
            outcome.into(),
            address.into(),
            (to.len() as u64).into(),
        ];
        // SAFETY: these are the kernels' arguments. The second writes the bytes of `to`, which the
        // copy has made the stream hold.
        unsafe {
            stream.launch(&self.await_lookup, Grid::covering(1, 1), &waiting)?;
            stream.copy(&rows, to)?;
            stream.launch(
                &self.confirm_lookup,
                Grid::covering(THREADS, THREADS),
                &confirming,
            )
        }
    }

    /// The number of the last lookup that the device is done with, and how it ended. The next may
    /// be written from then on. Before the first, this is the flag as it was at the start.
    pub fn last(&self) -> (u32, Outcome) {
        let word = self.ledger().outcome.load(Ordering::Acquire);
        let outcome = match word.to_le_bytes()[0] {
            0 => Outcome::Delivered,
            OVERTAKEN => Outcome::Overtaken,
            OVERDUE => Outcome::Overdue,
            status => Outcome::Failed(status),
        };
        (word >> 8, outcome)
    }

    /// How many lookups were not delivered, for a host that does not look at each.
    pub fn failures(&self) -> u32 {
        self.ledger().failures.load(Ordering::Acquire)
    }

    /// One word like the flag, on the device, for kernels that come after a receipt. Its status is
    /// 254 for [`Outcome::Overtaken`], and 255 for [`Outcome::Overdue`].
    pub fn outcome(&self) -> &Buffer {
        &self.outcome
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("Inbox"))
            .field("bytes", &self.rows.device.len())
            .field("last", &self.last())
            .finish_non_exhaustive()
    }
}
