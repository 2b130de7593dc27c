//! A team on cores with no operating system.
//!
//! Put a [`Cores`] in a `static`. One core calls [`Cores::team`] and supervises; each of the
//! others calls [`Cores::serve`]. Waiting is polling, so nothing is needed but shared memory and
//! atomic read-modify-write instructions.
//!
//! ```
//! use tilefeed_core::{Action, bare::Cores};
//!
//! static CORES: Cores<2> = Cores::new(|_trap| Action::Stop);
//!
//! // Threads stand in for the cores that a boot routine would send here.
//! let cores = [0, 1].map(|id| std::thread::spawn(move || CORES.serve(id)));
//!
//! let mut team = CORES.team().expect("this is the only supervisor");
//! assert!(team.run(|worker| worker.id() * 42)?.eq([0, 42]));
//! # drop(team);
//! # for core in cores { core.join().unwrap(); }
//! # Ok::<(), tilefeed_core::Error>(())
//! ```

#![allow(unsafe_code)]

use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::platform::{self, Slot};
use crate::sync::{AtomicU32, if_loom, spin_loop};
use crate::{Action, Context, Error, Platform, Team, Trap};

/// The memory that a supervisor core shares with `N` worker cores.
#[derive(Debug)]
pub struct Cores<const N: usize> {
    slots: [Slot; N],
    served: [AtomicBool; N],
    supervised: AtomicBool,
    hook: fn(&Trap<'_>) -> Action,
}

impl<const N: usize> Cores<N> {
    if_loom! {{} else {
        /// Cores whose traps go to `hook`, unless a scope sets another.
        pub const fn new(hook: fn(&Trap<'_>) -> Action) -> Self {
            const {
                let fits = N != 0 && N <= crate::round::MAX_WORKERS;
                assert!(fits, "a team has 1 to 65,535 workers");
            }
            Self {
                slots: [const { Slot::new() }; N],
                served: [const { AtomicBool::new(false) }; N],
                supervised: AtomicBool::new(false),
                hook,
            }
        }
    }}

    /// Makes the calling core the supervisor. Only the first call gets a team.
    ///
    /// The workers need not have arrived yet: a round waits for them.
    pub fn team(&self) -> Option<Team<Polling<'_>>> {
        if self.supervised.swap(true, Relaxed) {
            return None;
        }
        Team::from_platform(self.polling()).ok()
    }

    /// Makes the calling core worker `id`, until the team is dropped.
    ///
    /// # Panics
    ///
    /// If `id` is not below `N`, or has been served before.
    pub fn serve(&self, id: usize) {
        assert!(
            !self.served[id].swap(true, Relaxed),
            "worker {id} is served twice"
        );
        // SAFETY: the swap lets one call through for each slot.
        unsafe { platform::serve(&self.polling(), id) };
    }

    /// Turns a panic on worker `id` into a trap, and releases the other workers.
    ///
    /// The supervisor's sync then panics in turn, since the job may have left its data invalid.
    ///
    /// # Safety
    ///
    /// As for [`platform::report_panic`]: call it from the `#[panic_handler]` on that worker's
    /// core, and halt the core afterwards.
    pub unsafe fn report_panic(&self, id: usize, info: &PanicInfo<'_>) {
        // SAFETY: the caller has the same duties.
        unsafe { platform::report_panic(&self.polling(), id, info.location()) };
    }

    fn polling(&self) -> Polling<'_> {
        Polling {
            slots: &self.slots,
            hook: self.hook,
        }
    }
}

/// The platform of a [`Cores`].
#[derive(Debug)]
pub struct Polling<'a> {
    slots: &'a [Slot],
    hook: fn(&Trap<'_>) -> Action,
}

// SAFETY: `Cores::team` hands its new slots to one team, and `Cores::serve` serves those same
// slots. Nothing here fails or unwinds.
unsafe impl Platform for Polling<'_> {
    fn slots(&self) -> &[Slot] {
        self.slots
    }

    fn spin(&self, _: Context, word: &AtomicU32, seen: u32) {
        while word.load(Relaxed) == seen {
            spin_loop();
        }
    }

    fn sleep(&self, _: Context, _: &AtomicU32, _: u32) -> Result<(), Error> {
        Ok(())
    }

    fn wake(&self, _: &AtomicU32) {}

    fn on_trap(&self, trap: &Trap<'_>) -> Action {
        (self.hook)(trap)
    }
}
