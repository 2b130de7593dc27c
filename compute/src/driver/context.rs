//! A driver, with the state that all its users share.

#![allow(unsafe_code)]

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::allocator::{Allocator, Block, Paid, block_bytes};
use super::erased::{Erased, Native};
use super::flights::Flights;
use super::memory::{HostBlock, HostMemory};
use super::{Buffer, Driver, Kernel, MemoryUse, Param, Pinned, Stream};
use crate::lease::Ledger;
use crate::{Error, Facts, Fault, lock};

const DEFAULT_BUDGET_BYTES: usize = 256 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The part of a context that its objects refer to. It owns none of them, so there is no cycle.
pub(super) struct Core {
    pub(super) driver: Box<dyn Erased>,
    pub(super) timeout: Mutex<Duration>,
    /// Streams with no work on them.
    pub(super) idle_streams: Mutex<Vec<Box<Native>>>,
}

impl Core {
    /// Checks that an object which refers to `owner` is one of this context's.
    pub(super) fn check_owns(self: &Arc<Self>, owner: &Arc<Self>, what: &str) -> Result<(), Error> {
        if Arc::ptr_eq(self, owner) {
            return Ok(());
        }
        Err(Error::Misuse(format!(
            "the {what} belongs to another context, on {}, than this one on {}",
            owner.driver.name(),
            self.driver.name()
        )))
    }
}

/// Buffers may outlive their context, and then no ledger could ask for their blocks again.
struct Closer(Arc<Allocator<Box<Native>>>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close();
    }
}

pub(super) struct Shared {
    /// First, so that work ends before anything else is dropped.
    pub(super) flights: Flights,
    _closer: Closer,
    pub(super) device_memory: Arc<Allocator<Box<Native>>>,
    pub(super) ledger: Ledger,
    host_memory: Arc<Allocator<HostMemory>>,
    /// Pinned blocks by address.
    pinned: Mutex<BTreeMap<usize, Weak<HostBlock>>>,
    budget_bytes: AtomicUsize,
    max_buffer_bytes: usize,
    buffer_alignment: usize,
    pub(super) core: Arc<Core>,
}

/// What a context that was lost passes on to the one that replaces it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    timeout: Duration,
    budget_bytes: usize,
    limit_bytes: Option<usize>,
}

/// An open device. It is cheap to clone, and may be used from many threads.
///
/// Dropping the last clone, and the last of its streams, waits for recorded work.
#[derive(Clone)]
pub struct Context(pub(super) Arc<Shared>);

impl Context {
    /// Takes charge of a driver.
    ///
    /// # Errors
    /// If it cannot say what its device is.
    pub fn new(driver: impl Driver) -> Result<Self, Error> {
        let uuid = driver.uuid();
        let driver: Box<dyn Erased> = Box::new(driver);
        let facts = driver.facts()?;
        let memory_bytes = facts.memory_bytes.and_then(|all| all.try_into().ok());
        let ledger = Ledger::of_device(driver.name(), uuid, memory_bytes);
        let device_memory = Arc::new(Allocator::new(driver.name(), Some(ledger.clone())));
        let quarter = memory_bytes.map(|all: usize| all / 4);
        let budget_bytes = quarter.unwrap_or(usize::MAX).min(DEFAULT_BUDGET_BYTES);
        let shared = Arc::new(Shared {
            flights: Flights::default(),
            _closer: Closer(Arc::clone(&device_memory)),
            device_memory,
            ledger,
            host_memory: Arc::new(Allocator::new(driver.name(), None)),
            pinned: Mutex::default(),
            budget_bytes: budget_bytes.into(),
            max_buffer_bytes: facts.max_buffer_bytes,
            buffer_alignment: facts.buffer_alignment.max(1),
            core: Arc::new(Core {
                driver,
                timeout: Mutex::new(DEFAULT_TIMEOUT),
                idle_streams: Mutex::default(),
            }),
        });
        shared
            .ledger
            .add_tenant(Arc::downgrade(&shared) as Weak<Shared>);
        Ok(Self(shared))
    }

    /// The name of the device.
    pub fn name(&self) -> &str {
        self.0.core.driver.name()
    }

    /// Asks the device about itself.
    ///
    /// # Errors
    /// If it does not answer.
    pub fn facts(&self) -> Result<Facts, Error> {
        self.0.core.driver.facts()
    }

    /// [`Facts::max_buffer_bytes`], without asking the device.
    pub fn max_buffer_bytes(&self) -> usize {
        self.0.max_buffer_bytes
    }

    /// [`Facts::buffer_alignment`], without asking the device.
    pub fn buffer_alignment(&self) -> usize {
        self.0.buffer_alignment
    }

    /// The device memory that one operation may take. Larger work is cut into tiles. It starts as
    /// 256 MiB, or a quarter of the device's memory if that is less. Inside
    /// [`operate`](Self::operate) it is the part of that which the device can spare.
    pub fn budget_bytes(&self) -> usize {
        self.granted_bytes().unwrap_or_else(|| self.wish_bytes())
    }

    pub(super) fn wish_bytes(&self) -> usize {
        self.0.budget_bytes.load(Relaxed)
    }

    /// Sets the budget of operations that start from now on.
    pub fn set_budget_bytes(&self, bytes: usize) {
        self.0.budget_bytes.store(bytes, Relaxed);
    }

    /// Limits all the device memory that this context has at once. Buffers that exist are kept.
    /// Nothing waits or shrinks for this limit, as it does for the [`ledger`](Self::ledger)'s.
    pub fn set_limit_bytes(&self, bytes: Option<usize>) {
        self.0.device_memory.set_limit(bytes);
    }

    /// Sets how long the host waits for the device before [`Fault::Timeout`]. It starts as 60 s.
    pub fn set_timeout(&self, timeout: Duration) {
        *lock(&self.0.core.timeout) = timeout;
    }

    pub(crate) fn settings(&self) -> Settings {
        let timeout = *lock(&self.0.core.timeout);
        Settings {
            timeout,
            budget_bytes: self.wish_bytes(),
            limit_bytes: self.0.device_memory.tally().limit_bytes,
        }
    }

    pub(crate) fn inherit(&self, settings: Settings) {
        self.set_timeout(settings.timeout);
        self.set_budget_bytes(settings.budget_bytes);
        self.set_limit_bytes(settings.limit_bytes);
    }

    /// Allocates host memory that the device copies to and from at full speed. Its contents are
    /// arbitrary.
    ///
    /// # Errors
    /// [`Fault::OutOfMemory`], if there is not that much.
    pub fn pin(&self, bytes: usize) -> Result<Pinned, Error> {
        let Some(size) = block_bytes(bytes).filter(|&size| isize::try_from(size).is_ok()) else {
            let cause = format!("{bytes} bytes cannot be addressed");
            return Err(Error::faulted(self.name(), Fault::OutOfMemory, cause));
        };
        self.reap();
        let (allocator, driver) = (&self.0.host_memory, &*self.0.core.driver);
        let make = || {
            Ok(Paid {
                memory: allocator.insist(|| HostMemory::new(driver, size))?,
                _lease: None,
            })
        };
        let block = Arc::new(HostBlock::new(allocator.allocate(size, true, make)?, bytes));
        let mut pinned = lock(&self.0.pinned);
        pinned.retain(|_, block| block.strong_count() > 0);
        pinned.insert(block.address(), Arc::downgrade(&block));
        Ok(Pinned::new(self.core(), block))
    }

    /// The pinned block that holds all of `bytes`, and where they start in it.
    pub(super) fn find_pinned(&self, bytes: &[u8]) -> Option<(Arc<HostBlock>, usize)> {
        let address = bytes.as_ptr().addr();
        let (start, block) = {
            let pinned = lock(&self.0.pinned);
            let (&start, block) = pinned.range(..=address).next_back()?;
            (start, block.upgrade()?)
        };
        let offset = address - start;
        (offset + bytes.len() <= block.len()).then_some((block, offset))
    }

    /// How much device memory this context has.
    pub fn device_memory(&self) -> MemoryUse {
        self.reap();
        self.0.device_memory.tally()
    }

    /// How much pinned memory it has.
    pub fn pinned_memory(&self) -> MemoryUse {
        self.reap();
        self.0.host_memory.tally()
    }

    /// Starts both [`MemoryUse::peak_bytes`] again from what is in use.
    #[doc(hidden)]
    pub fn reset_peaks(&self) {
        self.reap();
        self.0.device_memory.reset_peak();
        self.0.host_memory.reset_peak();
    }

    /// Returns cached memory to the driver, which may wait for the device to do so.
    pub fn trim(&self) {
        self.reap();
        self.0.device_memory.trim();
        self.0.host_memory.trim();
    }

    /// A stream with no work on it, which waits for no other.
    ///
    /// # Errors
    /// If the driver cannot make one.
    pub fn stream(&self) -> Result<Stream, Error> {
        self.reap();
        let idle = lock(&self.0.core.idle_streams).pop();
        let native = idle.map_or_else(|| self.0.core.driver.stream(), Ok)?;
        Ok(Stream::new(self, native, true))
    }

    /// Releases what finished work held, and reports that work to any timeline.
    pub(crate) fn reap(&self) {
        self.0.flights.reap();
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }

    pub(super) fn flights(&self) -> &Flights {
        &self.0.flights
    }
}

/// The ways in and out for a back end's own objects.
impl Context {
    /// The driver, if it is a `D`.
    pub fn driver<D: Driver>(&self) -> Option<&D> {
        (&*self.0.core.driver as &dyn Any).downcast_ref()
    }

    fn check_driver<D: Driver>(&self) -> Result<(), Error> {
        self.driver::<D>().map(drop).ok_or_else(|| {
            let wanted = std::any::type_name::<D>();
            Error::Misuse(format!("device {} is not driven by {wanted}", self.name()))
        })
    }

    /// Wraps a kernel that the driver has loaded. Launches are checked against `params`.
    ///
    /// # Errors
    /// If the driver is not a `D`.
    ///
    /// # Safety
    /// This very driver can launch `kernel`.
    pub unsafe fn adopt_kernel<D: Driver>(
        &self,
        kernel: D::Kernel,
        name: &str,
        params: &[Param],
    ) -> Result<Kernel, Error> {
        self.check_driver::<D>()?;
        Ok(Kernel::new(self.core(), Box::new(kernel), name, params))
    }

    /// Wraps a stream that was made elsewhere. Nobody else is ever given it.
    ///
    /// # Errors
    /// If the driver is not a `D`.
    ///
    /// # Safety
    /// This very driver can use `stream` until the result is dropped.
    pub unsafe fn adopt_stream<D: Driver>(&self, stream: D::Stream) -> Result<Stream, Error> {
        self.check_driver::<D>()?;
        Ok(Stream::new(self, Box::new(stream), false))
    }

    /// Wraps device memory that was allocated elsewhere. It counts against no limit, so its
    /// owner should hold a [lease](Ledger::lease) for it.
    ///
    /// # Errors
    /// If the driver is not a `D`.
    ///
    /// # Safety
    /// This very driver can reach `bytes` bytes of `memory` until all work on the result has ended.
    pub unsafe fn adopt_memory<D: Driver>(
        &self,
        memory: D::Memory,
        bytes: usize,
    ) -> Result<Buffer, Error> {
        self.check_driver::<D>()?;
        let block = Block::foreign(Box::new(memory) as Box<Native>);
        Ok(Buffer::new(self.core(), block, bytes))
    }
}

/// Whether two are clones of one context.
impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Context").field(&self.name()).finish()
    }
}
