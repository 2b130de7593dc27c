//! A queue pair, which owns the buffers of its commands.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tilefeed_block_io::{Completion, Operation};

use super::controller::{Controller, Shape};
use super::dma::Transfer;
use super::environment::complaint;
use super::fault::Fault;
use super::shim;

/// More than any drive needs to reach its best rate. A deeper queue keeps the rest waiting,
/// where their time does not count against the drive.
const SLOTS_MAX: u16 = 512;

pub(super) struct QueuePair {
    raw: NonNull<spdk_sys::Pair>,
    controller: Arc<Controller>,
    slots: Vec<Option<Command>>,
    free: Vec<u16>,
    /// Room for a result from every slot.
    results: Box<[u32]>,
    lost: bool,
}

// SAFETY: SPDK lets a pair move between threads, and every use needs `&mut self`.
unsafe impl Send for QueuePair {}

struct Command {
    transfer: Transfer,
    bytes: u32,
    /// When [`QueuePair::longest_wait`] first saw it. Submitting reads no clock.
    noticed: Option<Instant>,
}

/// What became of a command.
pub(super) enum Landed {
    Finished(Completion),
    /// The transfer is longer than one command can be, and has more to do.
    Partly(Transfer),
}

impl QueuePair {
    pub(super) fn open(controller: &Arc<Controller>, depth: usize) -> Result<Self, Fault> {
        let slots = u16::try_from(depth).map_or(SLOTS_MAX, |depth| depth.min(SLOTS_MAX));
        // SAFETY: `with` lends an attached controller to this thread alone.
        let raw = controller.with(|raw| unsafe { shim::spdk_shim_pair_open(raw, slots) });
        let raw = NonNull::new(raw).ok_or_else(|| {
            complaint("the drive refused another queue pair, and each reader needs one")
        })?;
        Ok(Self {
            raw,
            controller: Arc::clone(controller),
            slots: (0..slots).map(|_| None).collect(),
            free: (0..slots).rev().collect(),
            results: vec![0; slots.into()].into(),
            lost: false,
        })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.free.len() == self.slots.len()
    }

    /// Whether it has stopped working for good. It may still own buffers.
    pub(super) fn is_lost(&self) -> bool {
        self.lost
    }

    /// Queues the next command of `transfer`, or hands it back if the pair is full or lost.
    /// `shape` describes one of the controller's namespaces.
    pub(super) fn start(&mut self, mut transfer: Transfer, shape: &Shape) -> Result<(), Transfer> {
        let Some(&slot) = self.free.last().filter(|_| !self.lost) else {
            return Err(transfer);
        };
        let opcode = match transfer.operation() {
            Operation::Read => spdk_sys::READ,
            Operation::Write => spdk_sys::WRITE,
            _ => spdk_sys::FLUSH,
        };
        let remaining = u32::try_from(transfer.remaining()).unwrap_or(u32::MAX);
        let (bytes, shift) = (remaining.min(shape.transfer_bytes()), shape.sector_shift());
        // SAFETY: the slot is free. A `Transfer` vouches for `remaining` bytes of DMA memory, and
        // was checked to be whole sectors. It stays in the slot, out of anyone's reach, until
        // the slot's result comes back or the controller is halted.
        let code = unsafe {
            shim::spdk_shim_submit(
                self.raw.as_ptr(),
                slot,
                opcode,
                shape.id(),
                transfer.offset() >> shift,
                bytes >> shift,
                transfer.memory(),
                bytes,
            )
        };
        if code != 0 {
            // A full pair has room again after a completion, but an idle one has none to come.
            self.lost = code != -libc::ENOMEM || self.is_idle();
            return Err(transfer);
        }
        self.free.pop();
        self.slots[usize::from(slot)] = Some(Command {
            transfer,
            bytes,
            noticed: None,
        });
        Ok(())
    }

    /// Sends what is queued, and appends what has landed.
    pub(super) fn poll(&mut self, landed: &mut Vec<Landed>) {
        if self.lost || self.is_idle() {
            return;
        }
        let (results, mut count) = (self.results.as_mut_ptr(), 0);
        // SAFETY: `&mut self` keeps other threads off the pair, and `results` has an entry for
        // each slot.
        self.lost =
            unsafe { shim::spdk_shim_poll(self.raw.as_ptr(), results, &raw mut count) } != 0;

        for &result in &self.results[..count as usize] {
            let (slot, status) = spdk_sys::split_result(result);
            let Some(command) = self.slots[usize::from(slot)].take() else {
                self.lost = true;
                continue;
            };
            self.free.push(slot);
            let mut transfer = command.transfer;
            transfer.advance(command.bytes as usize);
            landed.push(match (status, transfer.remaining()) {
                (0, 0) => Landed::Finished(transfer.succeed()),
                (0, _) => Landed::Partly(transfer),
                _ => Landed::Finished(transfer.fail(Fault::from_status(status))),
            });
        }
    }

    /// How long the oldest command has waited since this method first saw it.
    pub(super) fn longest_wait(&mut self, now: Instant) -> Duration {
        let commands = self.slots.iter_mut().flatten();
        let oldest = commands.map(|it| *it.noticed.get_or_insert(now)).min();
        now - oldest.unwrap_or(now)
    }

    /// Closes the pair, and fails its commands. If it has any, that halts the controller.
    pub(super) fn abort(mut self, fault: &Fault, landed: &mut Vec<Landed>) {
        let (transfers, stopped) = self.evict();
        // Over TCP it is SPDK that fills the buffers, and it may until the pair is closed.
        drop(self);
        landed.extend(transfers.into_iter().map(|transfer| {
            Landed::Finished(match stopped {
                true => transfer.fail(fault.clone()),
                false => transfer.abandon(fault.clone()),
            })
        }));
    }

    /// Takes the unfinished transfers, and says whether the drive is sure to leave them alone.
    fn evict(&mut self) -> (Vec<Transfer>, bool) {
        let commands = self.slots.drain(..).flatten();
        let transfers: Vec<_> = commands.map(|command| command.transfer).collect();
        let stopped = transfers.is_empty() || self.controller.halt();
        (transfers, stopped)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let (transfers, stopped) = self.evict();
        // SAFETY: the pair has no command, or the controller is halted. `with` keeps other
        // threads off the controller, and the pointer is not used again.
        self.controller
            .with(|_| unsafe { shim::spdk_shim_pair_close(self.raw.as_ptr()) });
        if !stopped {
            std::mem::forget(transfers);
        }
    }
}
