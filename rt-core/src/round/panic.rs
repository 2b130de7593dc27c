//! What becomes of a panic in a job. `contain` calls the job and says whether it returned.

use crate::Worker;

/// The panic is caught, and stops the round.
#[cfg(all(feature = "std", panic = "unwind"))]
pub(super) fn contain(worker: &Worker<'_>, job: impl FnOnce()) -> bool {
    use crate::{Error, Panic};
    use std::panic::{AssertUnwindSafe, catch_unwind};

    let Err(payload) = catch_unwind(AssertUnwindSafe(job)) else {
        return true;
    };
    worker.stop(Error::Panicked(Panic::caught(worker.id, &*payload)));
    // The payload's own destructor may panic too.
    core::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    false
}

/// The trap hook hears of the panic, and the process then aborts, as its build asked.
///
/// The only code that runs between the two is the panic hook, so one is added after the program's.
#[cfg(all(feature = "std", not(panic = "unwind")))]
pub(super) fn contain(worker: &Worker<'_>, job: impl FnOnce()) -> bool {
    use std::{boxed::Box, cell::Cell, panic, ptr, sync::Once};

    std::thread_local! {
        static CURRENT: Cell<*const Worker<'static>> = const { Cell::new(ptr::null()) };
    }
    static HOOKED: Once = Once::new();

    // The hook cannot be changed from within it.
    if !HOOKED.is_completed() && !std::thread::panicking() {
        HOOKED.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                earlier(info);
                // SAFETY: the pointer is set only while this thread is inside that worker's job.
                if let Some(worker) = unsafe { CURRENT.get().as_ref() } {
                    let trap = crate::Trap::panic(worker.id, info.location());
                    worker.frame.ask_hook(worker.platform, &trap);
                }
            }));
        });
    }
    let outer = CURRENT.replace(ptr::from_ref(worker).cast());
    job();
    CURRENT.set(outer);
    true
}

/// Nothing can catch a panic without `std`. On bare metal the panic handler reports it; one that
/// unwinds all the same takes the context with it, and is reported on the way.
#[cfg(not(feature = "std"))]
pub(super) fn contain(worker: &Worker<'_>, job: impl FnOnce()) -> bool {
    use super::serve::{Frames, retire};

    struct Unwinding<'a>(&'a dyn crate::Platform, usize);

    impl Drop for Unwinding<'_> {
        fn drop(&mut self) {
            // SAFETY: the job's frames have been unwound, and `serve` is unwound next.
            unsafe { retire(self.0, self.1, None, Frames::Unwound) };
        }
    }

    let guard = Unwinding(worker.platform, worker.id);
    job();
    core::mem::forget(guard);
    true
}
