//! An open namespace, as its file, its queues and its keeper all see it.

use std::io::ErrorKind;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::controller::{Controller, Shape};
use super::fault::Fault;
use super::lock;

#[derive(Debug)]
pub(super) struct Volume {
    /// As it was when opened.
    pub(super) shape: Shape,
    pub(super) writable: bool,
    /// Why it cannot be used now.
    fault: Mutex<Option<Fault>>,
    /// Whether there is a fault, so that readers share no lock. The keeper sets it before it gives
    /// a channel a new pair, and readers test it under that channel's lock, which orders the two.
    barred: AtomicBool,
}

impl Volume {
    pub(super) fn new(shape: Shape, writable: bool) -> Self {
        Self {
            shape,
            writable,
            fault: Mutex::new(None),
            barred: AtomicBool::new(false),
        }
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        let barred = self.barred.load(Relaxed);
        barred.then(|| lock(&self.fault).clone()).flatten()
    }

    /// Bars the volume while its number is missing or names another namespace, whose sectors
    /// would be read as if they were the right ones.
    pub(super) fn review(&self, controller: &Controller) {
        let id = self.shape.id();
        let fault = match controller.shape(id) {
            Ok(shape) if shape.continues(&self.shape) => None,
            Ok(_) => Some(Fault::new(
                ErrorKind::StaleNetworkFileHandle,
                format!("namespace {id} has been replaced since it was opened; open it again"),
            )),
            Err(fault) => Some(fault),
        };
        if !(self.writable && self.barred.load(Relaxed)) {
            self.set(fault);
        }
    }

    /// A drive may lose its write cache with the connection. A later flush would still succeed,
    /// so a writable volume stays barred.
    pub(super) fn interrupt(&self, cause: &Fault) {
        if self.writable {
            let message = format!("{cause}, and writes since the last flush may be lost");
            self.set(Some(Fault::new(ErrorKind::ConnectionAborted, message)));
        }
    }

    fn set(&self, fault: Option<Fault>) {
        let mut current = lock(&self.fault);
        self.barred.store(fault.is_some(), Relaxed);
        *current = fault;
    }
}
