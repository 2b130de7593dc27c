//! How a context's buffers and operations get their leases. [`crate::lease`] gives the protocol.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::debug;

use super::allocator::{Allocator, Block, GRAIN, Paid, block_bytes};
use super::context::Shared;
use super::erased::Native;
use super::{Buffer, Context};
use crate::lease::{Lease, Ledger, Patience, Priority, Tenant};
use crate::{Error, Fault};

/// Smaller tiles are very slow. So an operation waits a moment for this much, in case another is
/// about to end, before it settles for less.
const DECENT_BYTES: usize = 64 << 10;
const MOMENT: Duration = Duration::from_millis(5);
/// Tiles of this size keep a bus busy, so an operation takes no more than this from caches.
const AMPLE_BYTES: usize = 16 << 20;

type DeviceMemory = Arc<Allocator<Box<Native>>>;

/// One try at an operation.
struct Attempt {
    context: Context,
    budget_bytes: usize,
    /// What it has leased beforehand, if anything.
    allowance: Option<DeviceMemory>,
    /// Whether the ledger has refused it a block.
    ran_short: bool,
}

thread_local! {
    /// Those that this thread is in, outermost first.
    static ATTEMPTS: RefCell<Vec<Attempt>> = const { RefCell::new(Vec::new()) };
}

/// Ends the innermost attempt, even in a panic.
struct Leave;

impl Drop for Leave {
    fn drop(&mut self) {
        // It is dropped after the borrow, since that may call the driver.
        drop(ATTEMPTS.with_borrow_mut(Vec::pop));
    }
}

fn is_in_attempt() -> bool {
    (ATTEMPTS.try_with(|attempts| !attempts.borrow().is_empty())).unwrap_or(false)
}

impl Context {
    /// The budget of the physical device, which all its contexts share.
    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Allocates device memory, whose contents are arbitrary, under a lease of
    /// [`Priority::Normal`].
    ///
    /// If the budget is short, it asks caches to shrink, and waits for them and for work in flight
    /// that holds dropped buffers. It never waits for a buffer or a lease that is still in use.
    ///
    /// # Errors
    /// [`Error::TooLarge`] if no buffer can be that large, or [`Fault::OutOfMemory`].
    pub fn allocate(&self, bytes: usize) -> Result<Buffer, Error> {
        let size = self.block_for(bytes, block_bytes(bytes))?;
        self.reap();
        let allowance = self.in_attempt(|attempt| attempt.allowance.clone());
        let block = match allowance.flatten().filter(|it| it.room() >= size) {
            Some(allowance) => allowance.allocate(size, true, || self.make(size, None)),
            None => self.lease_block(size),
        };
        Ok(Buffer::new(self.core(), block?, bytes))
    }

    /// Allocates device memory under part of `lease`: `bytes`, rounded up to a multiple of 256.
    /// That part returns to the ledger when the buffer is freed, or if the driver refuses.
    ///
    /// # Errors
    /// [`Error::Misuse`] if the lease is too small or another device's; or as
    /// [`allocate`](Self::allocate).
    pub fn allocate_from(&self, lease: &mut Lease, bytes: usize) -> Result<Buffer, Error> {
        let size = self.block_for(bytes, bytes.max(1).checked_next_multiple_of(GRAIN))?;
        let part = lease.is_from(self.ledger()).then(|| lease.split(size));
        let Some(part) = part.flatten() else {
            let device = self.name();
            let message = format!("{lease:?} does not cover {size} bytes of {device}");
            return Err(Error::Misuse(message));
        };
        let block = (self.0.device_memory).allocate(size, false, || self.make(size, Some(part)))?;
        Ok(Buffer::new(self.core(), block, bytes))
    }

    /// Runs work that allocates several buffers, so that it cannot deadlock with other such work.
    ///
    /// Inside `work`, on this thread, [`budget_bytes`](Self::budget_bytes) is what the device can
    /// spare. If that is too little for its smallest piece, or is taken meanwhile, `work` fails and
    /// so drops its buffers. It is then called again, after a wait for one lease that covers them
    /// all. So it must be safe to repeat. A buffer that outlives `work` may keep that whole lease, so
    /// allocate results beforehand.
    ///
    /// # Errors
    /// Those of `work`, or [`Fault::OutOfMemory`] if the [ledger's time](Ledger::set_timeout) passes.
    pub fn operate<T>(&self, mut work: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
        if is_in_attempt() {
            return self.try_operate(work);
        }
        self.reap();
        let (ledger, wish) = (self.ledger(), self.wish_bytes());
        let mut bytes = ledger.room(wish, AMPLE_BYTES);
        let (mut allowance, mut since, mut failure) = (None, None, None);
        if bytes < self.decent_bytes() {
            let lease = self.lease_allowance(0, *since.insert(Instant::now()))?;
            (bytes, allowance) = (lease.bytes(), Some(self.0.device_memory.allowance(lease)?));
        }
        loop {
            let is_leased = allowance.is_some();
            let (outcome, ran_short) = self.attempt(bytes, allowance, &mut work);
            let error = match outcome {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            // Asking for much more than is needed could mean waiting for what a model holds.
            let (most, more) = (self.most_bytes(), |lacking: usize| {
                bytes.saturating_add(lacking.max(bytes / 8).max(GRAIN))
            });
            let least = match error {
                Error::TooLarge {
                    needed_bytes,
                    available_bytes,
                    ..
                } if bytes < most && needed_bytes <= most => {
                    more(needed_bytes.saturating_sub(available_bytes))
                }
                // Only a failure may leave the output partly written.
                Error::TooLarge { .. } => return Err(failure.unwrap_or(error)),
                _ if !ran_short || (is_leased && bytes >= most) => return Err(error),
                _ => {
                    debug!("starting again: {error}");
                    ledger.count(|balance| balance.restarts += 1);
                    failure = Some(error);
                    if is_leased { more(0) } else { 0 }
                }
            };
            let lease = self.lease_allowance(least, *since.get_or_insert_with(Instant::now))?;
            (bytes, allowance) = (lease.bytes(), Some(self.0.device_memory.allowance(lease)?));
        }
    }

    /// Like [`operate`](Self::operate), for a caller that holds memory which others may be waiting
    /// for. It calls `work` once, counts on no cache, and waits only for the device.
    ///
    /// # Errors
    /// Those of `work`.
    #[doc(hidden)]
    pub fn try_operate<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        self.reap();
        let allowance = self.in_attempt(|it| it.allowance.clone()).flatten();
        let bytes = match &allowance {
            Some(allowance) => allowance.room(),
            None => self.ledger().room(self.wish_bytes(), 0),
        };
        let (outcome, ran_short) = self.attempt(bytes, allowance, work);
        self.in_attempt(|outer| outer.ran_short |= ran_short);
        outcome
    }

    /// The budget of the operation that this thread is in.
    pub(super) fn granted_bytes(&self) -> Option<usize> {
        self.in_attempt(|attempt| attempt.budget_bytes)
    }

    /// The largest allowance that is worth waiting for.
    fn most_bytes(&self) -> usize {
        let most = self.wish_bytes().min(self.ledger().ceiling());
        most.min(self.0.device_memory.room())
    }

    fn decent_bytes(&self) -> usize {
        (self.wish_bytes().min(self.ledger().ceiling() / 4)).min(DECENT_BYTES)
    }

    fn lease_allowance(&self, least: usize, since: Instant) -> Result<Lease, Error> {
        // An allowance cannot reuse these blocks, and is the larger without them.
        self.0.device_memory.trim();
        let (ledger, most) = (self.ledger(), self.most_bytes());
        let room = ledger.room(most, AMPLE_BYTES);
        let decent = Some(self.decent_bytes().min(most)).filter(|&decent| decent > room);
        for bytes in decent.into_iter().chain([room]).filter(|&it| it > least) {
            let moment = MOMENT.min(ledger.timeout());
            if let Ok(lease) =
                ledger.request(bytes..=most, Priority::Normal, Patience::Holders, moment)
            {
                return Ok(lease);
            }
        }
        loop {
            let most = self.most_bytes();
            let bytes = least.max(GRAIN).min(most)..=most;
            let timeout = ledger.timeout().saturating_sub(since.elapsed());
            match ledger.request(bytes, Priority::Normal, Patience::Holders, timeout) {
                // The limits were lowered meanwhile, and smaller tiles may do.
                Err(refusal) if refusal.is_too_large() && !timeout.is_zero() => {}
                outcome => return outcome.map_err(|refusal| refusal.out_of_memory(self.name())),
            }
        }
    }

    /// Also says whether the ledger refused it a block.
    fn attempt<T>(
        &self,
        budget_bytes: usize,
        allowance: Option<DeviceMemory>,
        work: impl FnOnce() -> T,
    ) -> (T, bool) {
        if budget_bytes < self.wish_bytes() && !is_in_attempt() {
            self.ledger().count(|balance| balance.narrowed += 1);
        }
        let attempt = Attempt {
            context: self.clone(),
            budget_bytes,
            allowance,
            ran_short: false,
        };
        ATTEMPTS.with_borrow_mut(|attempts| attempts.push(attempt));
        let _leave = Leave;
        (work(), self.in_attempt(|it| it.ran_short) == Some(true))
    }

    /// Visits this thread's innermost attempt on this context.
    fn in_attempt<T>(&self, visit: impl FnOnce(&mut Attempt) -> T) -> Option<T> {
        let found = ATTEMPTS.try_with(|attempts| {
            let mut attempts = attempts.borrow_mut();
            (attempts.iter_mut().rfind(|it| it.context == *self)).map(visit)
        });
        found.ok().flatten()
    }

    fn block_for(&self, bytes: usize, rounded: Option<usize>) -> Result<usize, Error> {
        let most = self.max_buffer_bytes();
        let size = rounded.filter(|_| bytes <= most).map(|size| size.min(most));
        size.ok_or_else(|| Error::too_large(self.name(), "a buffer", bytes, most))
    }

    fn lease_block(&self, size: usize) -> Result<Block<Box<Native>>, Error> {
        self.0.device_memory.allocate(size, true, || {
            // An operation may itself be the user that a cache is waiting for.
            let patience = match is_in_attempt() {
                true => Patience::Device,
                false => Patience::Caches,
            };
            let ledger = self.ledger();
            let lease = ledger.request(size..=size, Priority::Normal, patience, ledger.timeout());
            let lease = lease.map_err(|refusal| {
                self.in_attempt(|attempt| attempt.ran_short = true);
                refusal.out_of_memory(self.name())
            })?;
            self.make(size, Some(lease))
        })
    }

    /// The only place where the driver is asked for device memory.
    fn make(&self, size: usize, lease: Option<Lease>) -> Result<Paid<Box<Native>>, Error> {
        let ask = || (self.0.device_memory).insist(|| self.core().driver.allocate(size));
        let priority = lease.as_ref().map_or(Priority::Normal, Lease::priority);
        let is_full = |error: &Error| error.fault() == Some(Fault::OutOfMemory);
        let memory = match ask() {
            Err(error) if is_full(&error) && self.ledger().make_room(priority, size) => ask(),
            outcome => outcome,
        };
        Ok(Paid {
            memory: memory?,
            _lease: lease,
        })
    }
}

impl Tenant for Shared {
    fn idle_bytes(&self) -> usize {
        self.device_memory.tally().cached_bytes
    }

    fn free_idle(&self, bytes: usize) {
        self.device_memory.free(bytes);
    }

    fn land(&self, timeout: Duration) -> usize {
        self.flights.land(timeout)
    }
}
