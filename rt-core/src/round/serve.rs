//! The worker's side of a round.

use core::sync::atomic::Ordering::Relaxed;
use core::{marker::PhantomData, panic::Location};

use super::{Order, panic::contain};
use crate::barrier::Barrier;
use crate::signal::notify;
use crate::slot::Slot;
use crate::{Context, Error, Panic, Platform, Trap, Worker};

/// Makes the calling context worker `id`, and runs its jobs until the team is dropped.
///
/// # Safety
///
/// It is called at most once for each slot.
///
/// # Panics
///
/// If the platform has no slot `id`.
pub unsafe fn serve(platform: &dyn Platform, id: usize) {
    let slot = &platform.slots()[id];
    let who = Context::Worker(id);
    let mut done = 0;
    while let Ok(started) = slot
        .inbox
        .started
        .wait(platform, who, |count| count != done)
    {
        // SAFETY: `started` has moved, so the slot is this worker's until it says `finished`.
        let Some(order) = slot.inbox.order.with(|cell| unsafe { *cell }) else {
            break;
        };
        // SAFETY: the order is this worker's, fresh, and the supervisor waits for `finish`.
        unsafe { carry_out(platform, id, order) };
        finish(platform, slot, started);
        done = started;
    }
}

/// Turns a panic that cannot unwind into a trap. A `#[panic_handler]` calls it, then halts.
///
/// The hook hears of the panic, and the round is stopped, which releases the other workers. The
/// job's destructors have not run, so what it borrowed may be invalid and is never given back: when
/// the others have returned, the supervisor's sync ends in a panic that cannot unwind.
///
/// # Safety
///
/// The calling context is inside [`serve`] for worker `id`, never returns or unwinds to the code
/// that panicked, and leaves that code's stack as it is.
pub unsafe fn report_panic(platform: &dyn Platform, id: usize, location: Option<&Location<'_>>) {
    // SAFETY: the caller never goes on with the job, whose frames it keeps.
    unsafe { retire(platform, id, location, Frames::Halted) };
}

/// What a panic has done with a job's frames.
#[derive(PartialEq)]
pub(super) enum Frames {
    Halted,
    #[cfg(not(feature = "std"))]
    Unwound,
}

/// Fails the round that worker `id` is in, if any, and finishes for it.
///
/// # Safety
///
/// The calling context is that worker, serves no more, and tells the truth in `frames`.
pub(super) unsafe fn retire(
    platform: &dyn Platform,
    id: usize,
    location: Option<&Location<'_>>,
    frames: Frames,
) {
    let slot = &platform.slots()[id];
    // A hook that panics comes back here, and must not be called again.
    let hook_panicked = slot.outbox.lost.swap(true, Relaxed);
    let started = slot.inbox.started.peek();
    if started == slot.outbox.finished.peek() {
        return;
    }
    // SAFETY: the counters differ, so the slot is still this worker's.
    if let Some(order) = slot.inbox.order.with(|cell| unsafe { *cell }) {
        // SAFETY: the supervisor keeps the frame until `finish`, below.
        let worker = unsafe { order.worker(platform, id) };
        worker.stop(Error::Panicked(Panic::new(id)));
        if !hook_panicked {
            worker.frame.ask_hook(platform, &Trap::panic(id, location));
        }
    }
    slot.outbox.halted.store(frames == Frames::Halted, Relaxed);
    slot.outbox.returned.store(false, Relaxed);
    finish(platform, slot, started);
}

#[inline]
fn finish(platform: &dyn Platform, slot: &Slot, started: u32) {
    slot.outbox.finished.set(started);
    notify(platform, [&slot.outbox.finished, &*slot.progress]);
}

/// Runs the job and leaves the barrier. The caller notifies the slot's `progress`.
///
/// # Safety
///
/// `order` was written for worker `id` in this round and has not been carried out.
#[inline]
pub(super) unsafe fn carry_out(platform: &dyn Platform, id: usize, order: Order) {
    // SAFETY: the round is still on, so the frame is alive.
    let worker = unsafe { order.worker(platform, id) };
    let slot = &worker.barrier.slots[worker.barrier.rank];
    // SAFETY: `call` was chosen for the types of this job and of the part in this slot.
    let returned = contain(&worker, || unsafe {
        (order.call)(order.job, slot, &worker)
    });
    worker.barrier.leave();
    slot.outbox.returned.store(returned, Relaxed);
}

/// What an order's `call` points at.
///
/// # Safety
///
/// `job` points at an `F`, and `slot` is the caller's and holds a `T`.
pub(super) unsafe fn call<T, R, F>(job: *const (), slot: &Slot, worker: &Worker<'_>)
where
    F: Fn(&Worker<'_>, T) -> R,
{
    // SAFETY: the caller vouches for both types, and the job is only ever shared.
    let (job, part) = unsafe { (&*job.cast::<F>(), slot.inbox.part.take::<T>()) };
    worker.platform.checkpoint(worker.context());
    let result = job(worker, part);
    // SAFETY: the slot is this worker's until it has finished.
    unsafe { slot.outbox.result.put(result) };
}

impl Order {
    /// # Safety
    ///
    /// The handle is not used after worker `id` has finished this order.
    #[inline]
    unsafe fn worker<'a>(&self, platform: &'a dyn Platform, id: usize) -> Worker<'a> {
        let first = usize::from(self.first);
        let slots = &platform.slots()[first..][..usize::from(self.count)];
        Worker {
            id,
            barrier: Barrier {
                slots,
                rank: id - first,
                parity: self.parity,
            },
            // SAFETY: the supervisor keeps the frame until every worker has finished.
            frame: unsafe { &*self.frame.cast() },
            platform,
            not_sync: PhantomData,
        }
    }
}
