//! The values that a round's workers returned.

use core::sync::atomic::Ordering::Relaxed;
use core::{fmt, iter::FusedIterator, marker::PhantomData, mem, slice};

use crate::slot::Slot;

/// What the workers returned, in order of id. Those that are not taken are dropped.
///
/// The values lie in the team's own memory, so the next round cannot start while this exists.
pub struct Results<'a, R> {
    slots: slice::Iter<'a, Slot>,
    values: PhantomData<R>,
}

impl<'a, R> Results<'a, R> {
    /// # Safety
    ///
    /// The slots were joined, their jobs return `R`, and nothing else uses them for `'a`.
    pub(super) unsafe fn new(slots: &'a [Slot]) -> Self {
        Self {
            slots: slots.iter(),
            values: PhantomData,
        }
    }
}

impl<R> Iterator for Results<'_, R> {
    type Item = R;

    fn next(&mut self) -> Option<R> {
        // Only a failed round has gaps, and its results are dropped unseen.
        let slot = self.slots.find(|slot| slot.outbox.returned.load(Relaxed))?;
        // SAFETY: the job returned, so it stored an `R`, and each slot is visited once.
        Some(unsafe { slot.outbox.result.take() })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.slots.size_hint()
    }
}

impl<R> ExactSizeIterator for Results<'_, R> {}
impl<R> FusedIterator for Results<'_, R> {}

impl<R> Drop for Results<'_, R> {
    fn drop(&mut self) {
        if mem::needs_drop::<R>() {
            self.for_each(drop);
        }
    }
}

impl<R> fmt::Debug for Results<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Results").field("len", &self.len()).finish()
    }
}
