//! The caller's claim on a batch in flight.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::request::Size;

/// One flag for each of a reader's slots: whether the ticket for it was dropped.
///
/// A flag publishes nothing but itself, so its ordering is relaxed. The reader clears it only
/// when it frees the slot, by when no ticket or job for that slot is left.
#[derive(Clone, Debug)]
pub(super) struct Abandoned(Arc<[Line]>);

/// Every batch writes a flag and the `Arc`'s count, so they share no cache line with what the
/// allocator puts beside them, which may be another reader's.
#[derive(Debug)]
#[repr(align(128))]
struct Line([AtomicBool; LINE_FLAGS]);

const LINE_FLAGS: usize = 128;

impl Abandoned {
    pub(super) fn new(slots: usize) -> Self {
        let line = |_| Line([const { AtomicBool::new(false) }; LINE_FLAGS]);
        Self((0..slots.div_ceil(LINE_FLAGS)).map(line).collect())
    }

    pub(super) fn get(&self, slot: usize) -> bool {
        self.flag(slot).load(Relaxed)
    }

    pub(super) fn set(&self, slot: usize, abandoned: bool) {
        self.flag(slot).store(abandoned, Relaxed);
    }

    fn flag(&self, slot: usize) -> &AtomicBool {
        &self.0[slot / LINE_FLAGS].0[slot % LINE_FLAGS]
    }

    pub(super) fn issue(&self, slot: usize, size: Size) -> Ticket {
        Ticket {
            owner: self.clone(),
            slot,
            size,
        }
    }

    /// The ticket's slot, if it was issued here.
    pub(super) fn slot_of(&self, ticket: &Ticket) -> Option<usize> {
        Arc::ptr_eq(&self.0, &ticket.owner.0).then_some(ticket.slot)
    }
}

/// A batch in flight. Give it to [`Reader::wait`](crate::Reader::wait) for the result.
///
/// Dropping it, on any thread, cancels the batch. Forgetting it only costs its reader one place
/// in the queue.
#[derive(Debug)]
#[must_use = "dropping a ticket cancels its batch"]
pub struct Ticket {
    owner: Abandoned,
    slot: usize,
    pub(super) size: Size,
}

impl Ticket {
    /// The number of values in the batch's result.
    pub fn output_len(&self) -> usize {
        self.size.values
    }

    /// The bytes in its result as [`Output::Stored`](crate::Output::Stored), if it only gathers.
    pub fn stored_len(&self) -> Option<usize> {
        self.size.stored_bytes
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.owner.set(self.slot, true);
    }
}
