//! How a host thread waits: it polls, then yields, then sleeps on a futex.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

const POLLS: u32 = 128;
const SPIN: Duration = Duration::from_micros(50);

#[derive(Debug)]
pub(super) struct Spinner {
    crowded: bool,
}

impl Spinner {
    pub(super) fn new(crowded: bool) -> Self {
        Self { crowded }
    }

    pub(super) fn spin(&self, word: &AtomicU32, seen: u32) {
        if !self.crowded {
            for _ in 0..POLLS {
                if word.load(Relaxed) != seen {
                    return;
                }
                hint::spin_loop();
            }
        }
        let start = Instant::now();
        while word.load(Relaxed) == seen && start.elapsed() < SPIN {
            thread::yield_now();
        }
    }
}

/// Sleeps if `word` holds `seen`. A signal ends the sleep early, which callers allow for.
pub(super) fn sleep(word: &AtomicU32, seen: u32) {
    futex(word, libc::FUTEX_WAIT, seen);
}

pub(super) fn wake_all(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, i32::MAX.cast_unsigned());
}

fn futex(word: &AtomicU32, operation: i32, value: u32) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    let no_timeout = ptr::null::<libc::timespec>();
    // SAFETY: waiting and waking at most read the word, which the reference keeps alive.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, no_timeout) };
}
