//! A place to sleep until a lock-free ring has something.
//!
//! A sleeper counts itself, fences, and checks its condition. A waker makes the
//! condition true, fences, and reads the count. Whichever fence is second sees
//! the other side's write, so the sleeper stays up or the waker knows of it.
//! The sleeper holds the lock from counting itself until it sleeps, and a waker
//! that knows of it passes through the lock, so the wake-up cannot come between.
//! With no sleeper, waking costs one fence.

use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

#[derive(Default)]
pub(super) struct Gate {
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    woken: Condvar,
}

impl Gate {
    /// Sleeps until `ready` holds or `patience` runs out.
    pub(super) fn sleep_until(&self, patience: Option<Duration>, mut ready: impl FnMut() -> bool) {
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        let not_ready = |(): &mut ()| {
            fence(Ordering::SeqCst);
            !ready()
        };
        match patience {
            Some(time) => drop(self.woken.wait_timeout_while(guard, time, not_ready)),
            None => drop(self.woken.wait_while(guard, not_ready)),
        }
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
    }

    /// Wakes up to `count` sleepers. Call it after making their condition true.
    pub(super) fn wake(&self, count: usize) {
        fence(Ordering::SeqCst);
        let sleepers = self.sleepers.load(Ordering::Relaxed);
        if sleepers == 0 {
            return;
        }
        drop(self.lock.lock());
        if count >= sleepers {
            self.woken.notify_all();
        } else {
            (0..count).for_each(|_| self.woken.notify_one());
        }
    }
}
