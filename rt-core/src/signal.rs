//! A word that contexts wait on until another changes it.
//!
//! # Protocol
//!
//! | Writer | Waiter |
//! |---|---|
//! | store `value`, releasing | add one to `sleepers` |
//! | full fence | full fence |
//! | if `sleepers` is not zero, wake | sleep if `value` is unchanged |
//!
//! One of the two fences comes first. If it is the writer's, the waiter sees the new value and
//! does not sleep; if it is the waiter's, the writer sees the sleeper and wakes it. So no wake-up
//! is lost, and a waiter that is still spinning costs the writer no system call.
//!
//! The store and the fence are separate steps, so that a writer of many signals has all of its
//! cache misses in flight together and pays for one fence.
//!
//! Here and in the other protocols, an `// ordering:` tag marks each ordering that matters. The
//! project's CI weakens them one at a time, and requires loom to notice.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sync::{AtomicU32, const_fn, fence};
use crate::{Context, Error, Platform};

#[derive(Debug)]
pub(crate) struct Signal {
    value: AtomicU32,
    sleepers: AtomicU32,
}

impl Signal {
    const_fn! {
        pub(crate) fn new() -> Self {
            Self { value: AtomicU32::new(0), sleepers: AtomicU32::new(0) }
        }
    }

    /// The value, for a context that wrote it or has already synchronised with the writer.
    #[inline]
    pub(crate) fn peek(&self) -> u32 {
        self.value.load(Relaxed)
    }

    /// Publishes `value` and all that came before it. Sleepers need [`notify`] as well.
    #[inline]
    pub(crate) fn set(&self, value: u32) {
        self.value.store(value, Release); // ordering: signal-set
    }

    /// Like [`set`](Self::set), for a word whose other bits have another writer.
    #[inline]
    pub(crate) fn flip(&self, bits: u32) {
        self.value.fetch_xor(bits, Release); // ordering: barrier-flip
    }

    /// Waits for a value that `wanted` accepts, and returns it.
    #[inline]
    pub(crate) fn wait(
        &self,
        platform: &dyn Platform,
        who: Context,
        wanted: impl Fn(u32) -> bool,
    ) -> Result<u32, Error> {
        loop {
            let seen = self.value.load(Acquire); // ordering: signal-wait
            if wanted(seen) {
                return Ok(seen);
            }
            platform.spin(who, &self.value, seen);
            if self.peek() == seen {
                self.sleep(platform, who, seen)?;
            }
        }
    }

    #[cold]
    fn sleep(&self, platform: &dyn Platform, who: Context, seen: u32) -> Result<(), Error> {
        self.sleepers.fetch_add(1, Relaxed);
        fence(SeqCst); // ordering: signal-sleep
        let outcome = platform.sleep(who, &self.value, seen);
        self.sleepers.fetch_sub(1, Relaxed);
        outcome
    }
}

/// Wakes whoever sleeps on `signals`, which the caller has set.
#[inline]
pub(crate) fn notify<'a>(platform: &dyn Platform, signals: impl IntoIterator<Item = &'a Signal>) {
    fence(SeqCst); // ordering: signal-notify
    for signal in signals {
        if signal.sleepers.load(Relaxed) != 0 {
            platform.wake(&signal.value);
        }
    }
}
