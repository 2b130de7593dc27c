//! The supervisor's side of a round.

use core::sync::atomic::Ordering::Relaxed;
use core::{marker::PhantomData, mem, ops::Range, ptr};

use super::serve::{call, carry_out};
use super::{Frame, Order, Results};
use crate::platform::Event;
use crate::signal::notify;
use crate::slot::{Parcel, Slot};
use crate::{Action, Context, Error, Platform, Trap, TrapHook, Worker, barrier};

/// What the barrier needs a team to remember between rounds.
#[derive(Debug, Default)]
pub(crate) struct Rota {
    parity: bool,
    workers: Range<usize>,
}

/// The right to start and join a team's workers. Dropping it joins them.
pub(crate) struct Lead<'a, 'env> {
    platform: &'a dyn Platform,
    slots: &'a [Slot],
    frame: &'a Frame<'env>,
    rota: &'a mut Rota,
    /// The slots of the round that has not been joined.
    running: &'a [Slot],
    /// Drops the job that the frame holds.
    drop_job: Option<unsafe fn(&Parcel)>,
}

impl<'a, 'env> Lead<'a, 'env> {
    /// # Safety
    ///
    /// This is the platform's and the frame's only lead, and it is dropped, not leaked.
    #[inline]
    pub(crate) unsafe fn new(
        platform: &'a dyn Platform,
        rota: &'a mut Rota,
        frame: &'a Frame<'env>,
    ) -> Self {
        Self {
            platform,
            slots: platform.slots(),
            frame,
            rota,
            running: &[],
            drop_job: None,
        }
    }

    pub(crate) fn worker_count(&self) -> usize {
        self.slots.len()
    }

    /// # Safety
    ///
    /// No round is running.
    pub(crate) unsafe fn set_hook(&mut self, hook: &'env dyn TrapHook) {
        // SAFETY: only the workers of a running round read the cell.
        self.frame
            .hook
            .with_mut(|cell| unsafe { *cell = Some(hook) });
    }

    /// Raises a trap on the supervisor. If the hook says so, a running round is stopped.
    pub(crate) fn trap(&mut self, trap: Trap<'static>) -> Result<(), Error> {
        if self.frame.ask_hook(self.platform, &trap) == Action::Resume {
            return Ok(());
        }
        if !self.running.is_empty() {
            self.frame.fail(Error::Trapped(trap));
            self.stop();
        }
        Err(Error::Trapped(trap))
    }

    /// Asks a running round to stop. That alone does not make it fail.
    pub(crate) fn stop(&mut self) {
        if !self.running.is_empty() {
            self.frame.stop(self.platform, self.running);
        }
    }

    #[track_caller]
    pub(crate) fn is_stopped(&self) -> bool {
        self.platform.checkpoint(Context::Supervisor);
        self.frame.is_stopped()
    }

    /// Starts one worker for each of `parts`, from worker `first` on, and does not wait.
    ///
    /// # Safety
    ///
    /// No round is running, and no [`Results`] of an earlier one exist.
    pub(crate) unsafe fn start<T, R, F>(
        &mut self,
        first: usize,
        parts: impl Iterator<Item = T>,
        job: F,
    ) -> Result<(), Error>
    where
        T: Send + 'env,
        R: Send + 'env,
        F: Fn(&Worker<'_>, T) -> R + Sync + 'env,
    {
        // SAFETY: no round is running.
        let slots = unsafe { self.deal(first, parts) }?;
        // SAFETY: the last join emptied the parcel, and no worker is reading it.
        unsafe { self.frame.job.put(job) };
        // SAFETY: `join` calls this once, on the parcel that was just given an `F`.
        self.drop_job = Some(|parcel| drop(unsafe { parcel.take::<F>() }));
        let order = self.order::<T, R, F>(first, slots, self.frame.job.address());
        // SAFETY: the slots are idle and hold their parts; the job lives until the join.
        unsafe { self.post(slots, order) };
        self.platform.checkpoint(Context::Supervisor);
        Ok(())
    }

    /// Runs a whole round. If `lend`, the calling context does worker 0's share.
    ///
    /// # Safety
    ///
    /// As for [`Self::start`], and no round is started during `'r`, for which the slots live.
    pub(crate) unsafe fn run<'r, T: Send, R: Send, F>(
        mut self,
        lend: bool,
        parts: impl Iterator<Item = T>,
        job: &'a F,
    ) -> Result<Results<'r, R>, Error>
    where
        F: Fn(&Worker<'_>, T) -> R + Sync,
    {
        // SAFETY: no round is running.
        let slots = unsafe { self.deal(0, parts) }?;
        let order = self.order::<T, R, F>(0, slots, ptr::from_ref(job).cast());
        let (own, others) = slots.split_at(usize::from(lend).min(slots.len()));
        // SAFETY: the slots are idle and hold their parts; the job outlives `self`, which joins.
        unsafe { self.post(others, order) };
        if let [own] = own {
            // SAFETY: worker 0 was not started, so its slot and its part are this context's.
            unsafe { carry_out(self.platform, 0, order) };
            notify(self.platform, [&*own.progress]);
        }
        // A slot that was not started has equal counters, so the join passes over it.
        self.running = slots;
        // SAFETY: the job returns `R`, and the caller keeps the slots alive and idle for `'r`.
        unsafe { self.sync() }
    }

    /// Joins the round and hands over its results.
    ///
    /// # Safety
    ///
    /// The round's job returns `R`. No round is started during `'r`, for which the slots live.
    pub(crate) unsafe fn sync<'r, R>(&mut self) -> Result<Results<'r, R>, Error> {
        let slots = ptr::from_ref(self.running);
        let cause = self.join()?;
        // SAFETY: the slots are joined, and the caller vouches for `R` and `'r`.
        let results = unsafe { Results::new(&*slots) };
        cause.map_or(Ok(results), Err)
    }

    /// Waits for the running round, if any, and returns why it failed.
    ///
    /// It fails if the workers have vanished. What they held is then in no known state, and leaks.
    #[inline]
    pub(crate) fn join(&mut self) -> Result<Option<Error>, Error> {
        let drop_job = self.drop_job.take();
        let running = mem::take(&mut self.running);
        for slot in running {
            let started = slot.inbox.started.peek();
            let finished = |count| count == started;
            slot.outbox
                .finished
                .wait(self.platform, Context::Supervisor, finished)?;
        }
        if !running.is_empty() {
            self.platform.observe(Context::Supervisor, Event::Sync);
        }
        let stopped = self.frame.is_stopped();
        let cause = stopped.then(|| self.end_stop(running)).flatten();
        if let Some(drop_job) = drop_job {
            // SAFETY: `start` stored this function with the job, which no worker uses any more.
            unsafe { drop_job(&self.frame.job) };
        }
        Ok(cause)
    }

    /// Undoes the stop of the round that was just joined on `slots`, and takes its cause.
    #[cold]
    fn end_stop(&mut self, slots: &[Slot]) -> Option<Error> {
        let halted = |slot: &Slot| slot.outbox.halted.load(Relaxed);
        if let Some(worker) = self.slots.iter().position(halted) {
            never_return(worker);
        }
        slots.iter().for_each(barrier::clear);
        self.frame.stopped.store(false, Relaxed);
        self.frame.failed.store(false, Relaxed);
        // SAFETY: every worker that could have written the cell has been joined.
        self.frame.cause.with_mut(|cell| unsafe { (*cell).take() })
    }

    /// Moves each part into a slot, and returns the slots. On failure every part is dropped.
    ///
    /// # Safety
    ///
    /// No round is running.
    unsafe fn deal<T>(
        &mut self,
        first: usize,
        parts: impl Iterator<Item = T>,
    ) -> Result<&'a [Slot], Error> {
        struct Dealt<'a, T>(&'a [Slot], PhantomData<T>);

        impl<T> Drop for Dealt<'_, T> {
            fn drop(&mut self) {
                for slot in self.0 {
                    // SAFETY: each of these slots was given a `T`, and none was started.
                    drop(unsafe { slot.inbox.part.take::<T>() });
                }
            }
        }

        let mut dealt = Dealt::<T>(&[], PhantomData);
        for part in parts {
            let worker = first + dealt.0.len();
            let Some(slot) = self.slots.get(worker) else {
                return Err(Error::NoSuchWorker {
                    worker,
                    workers: self.slots.len(),
                });
            };
            if slot.outbox.lost.load(Relaxed) {
                return Err(Error::WorkerLost { worker });
            }
            // SAFETY: between rounds every slot is the supervisor's.
            unsafe { slot.inbox.part.put(part) };
            dealt.0 = &self.slots[first..=worker];
        }
        Ok(mem::take(&mut dealt.0))
    }

    /// Readies the barrier for a round on `slots`, and describes the round.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "a team has at most MAX_WORKERS"
    )]
    fn order<T, R, F>(&mut self, first: usize, slots: &[Slot], job: *const ()) -> Order
    where
        F: Fn(&Worker<'_>, T) -> R,
    {
        let workers = first..first + slots.len();
        if self.rota.workers != workers {
            slots.iter().for_each(barrier::clear);
            self.rota.workers = workers;
        }
        self.rota.parity ^= true;
        Order {
            call: call::<T, R, F>,
            job,
            frame: ptr::from_ref(self.frame).cast(),
            first: first as u16,
            count: slots.len() as u16,
            parity: self.rota.parity,
        }
    }

    /// # Safety
    ///
    /// The slots are idle, and hold the parts that `order` expects.
    #[inline]
    unsafe fn post(&mut self, slots: &'a [Slot], order: Order) {
        self.running = slots;
        self.platform.observe(Context::Supervisor, Event::Start);
        // SAFETY: passed on from the caller.
        unsafe { post(self.platform, slots, Some(order)) };
    }
}

impl Drop for Lead<'_, '_> {
    /// Only an unwinding supervisor gets here with workers running.
    #[inline]
    fn drop(&mut self) {
        if !self.running.is_empty() {
            self.stop();
            let _ = self.join();
        }
    }
}

/// No panic unwinds out of a C function, so not even a destructor sees what `worker` borrowed.
#[cold]
extern "C" fn never_return(worker: usize) -> ! {
    panic!("worker {worker} halted in its job, so what it borrowed cannot be given back")
}

/// Makes every worker return from `serve`.
///
/// # Safety
///
/// No round is running, and none will be started.
pub(crate) unsafe fn dismiss(platform: &dyn Platform) {
    // SAFETY: all slots are idle, and a dismissal expects no part.
    unsafe { post(platform, platform.slots(), None) };
}

/// # Safety
///
/// The slots are idle, and hold the parts that `order` expects.
#[inline]
unsafe fn post(platform: &dyn Platform, slots: &[Slot], order: Option<Order>) {
    for inbox in slots.iter().map(|slot| &slot.inbox) {
        // SAFETY: an idle slot is the supervisor's.
        inbox.order.with_mut(|cell| unsafe { *cell = order });
        inbox.started.set(inbox.started.peek().wrapping_add(1));
    }
    notify(platform, slots.iter().map(|slot| &slot.inbox.started));
}
