//! The driver.
//!
//! ```text
//! caller's thread                          one thread for each controller
//!
//! Namespace ──> Link ───── orders ──────>  Keeper ──> Controller
//! SpdkQueue ──> Channel <─── each tick ────┘              ^
//!                  └──> QueuePair ────────────────────────┘
//! ```
//!
//! Whatever can block inside SPDK (attaching, opening or closing a queue pair, detaching) runs
//! on the controller's keeper, and callers wait for it no longer than the timeout. Callers
//! themselves only submit and poll.
//!
//! A queue pair sits behind its channel's lock, which is all but uncontended. That lets the
//! keeper take it away when the controller is lost and put in a new one when it is back, whether
//! the reader is busy, idle or forgotten. A reader holds one channel's lock at a time, and the
//! keeper never takes one from inside SPDK, so neither can wait for the other in a circle.
//!
//! The unsafe code is in `environment`, `dma`, `controller` and `pair`, whose types keep SPDK's
//! rules: a pair holds its controller attached, and owns the buffers of its commands.

mod channel;
mod controller;
mod dma;
mod environment;
mod fault;
mod keeper;
mod link;
mod machine;
mod namespace;
mod pair;
mod queue;
mod target;
mod volume;

#[cfg(test)]
mod stand_in;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[cfg(not(test))]
use spdk_sys as shim;
use tilefeed_block_io::{File, Queue, QueueOptions};

use self::environment::Environment;
use self::link::Link;
use self::namespace::Namespace;
use self::queue::SpdkQueue;
#[cfg(test)]
use self::stand_in::shim;
use self::target::Target;
use crate::SpdkOptions;
use crate::address::{Address, Transport};

pub(crate) fn version() -> Result<String, String> {
    Ok(environment::version())
}

pub(crate) fn open(
    address: &Address,
    writable: bool,
    options: &SpdkOptions,
) -> io::Result<Arc<dyn File>> {
    Environment::check_not_inherited()?;
    let target = Target::find(&address.transport, options.timeout)?;
    let pcie = matches!(address.transport, Transport::Pcie(_));
    let environment = Environment::start(options, pcie)?;
    let link = Link::to(target, environment, options)?;
    let volume = link.open(address.namespace, writable)?;
    Ok(Arc::new(Namespace::new(link, volume)))
}

pub(crate) fn publish(file: &dyn File) -> io::Result<()> {
    Namespace::of(file)?.publish()
}

pub(crate) fn queue(
    files: &[Arc<dyn File>],
    size: QueueOptions,
    options: &SpdkOptions,
) -> io::Result<Box<dyn Queue>> {
    size.memory_bytes()?;
    let namespaces = files.iter().map(|file| Namespace::of(&**file));
    let namespaces: Vec<_> = namespaces.collect::<io::Result<_>>()?;
    let environment = match namespaces.first() {
        Some(namespace) => namespace.environment()?,
        None => Environment::start(options, false)?,
    };
    Ok(Box::new(SpdkQueue::new(environment, &namespaces, size)?))
}

/// No holder of these locks leaves its data half changed, so a panic elsewhere need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
