//! A word for flags, counters and locks that the explorer can see.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{panic::Location, thread};

use super::execution::current;
use super::order::Object;
use super::step::Step;

/// A sequentially consistent 32-bit word. It never races, and it orders other accesses: what a
/// context did before writing it comes before what another does after reading that value.
///
/// Under an explorer each operation is a step. Anywhere else it is an ordinary atomic.
#[derive(Debug)]
pub struct Atomic {
    name: &'static str,
    object: Object,
    word: AtomicU32,
}

/// What an operation did to the word.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Read,
    Wrote,
    Both,
}

impl Atomic {
    /// A word that holds `value`. Reports call it `name`.
    pub fn new(name: &'static str, value: u32) -> Self {
        Self {
            name,
            object: Object::new(),
            word: AtomicU32::new(value),
        }
    }

    /// Reads the word.
    #[track_caller]
    pub fn load(&self) -> u32 {
        self.operate("load", |word| (word.load(SeqCst), Effect::Read))
    }

    /// Writes the word.
    #[track_caller]
    pub fn store(&self, value: u32) {
        self.operate("store", |word| (word.store(value, SeqCst), Effect::Wrote));
    }

    /// Adds to the word, wrapping, and returns what it held.
    #[track_caller]
    pub fn fetch_add(&self, amount: u32) -> u32 {
        self.operate("fetch_add", |word| {
            (word.fetch_add(amount, SeqCst), Effect::Both)
        })
    }

    /// Writes `new` if the word holds `old`, and returns what it held.
    ///
    /// # Errors
    ///
    /// With what it holds, if that is not `old`.
    #[track_caller]
    pub fn compare_exchange(&self, old: u32, new: u32) -> Result<u32, u32> {
        self.operate("compare_exchange", |word| {
            let outcome = word.compare_exchange(old, new, SeqCst, SeqCst);
            (outcome, outcome.map_or(Effect::Read, |_| Effect::Both))
        })
    }

    /// Waits for a value that `wanted` accepts, and returns it.
    ///
    /// Unlike a loop over [`load`](Self::load), it spends no steps on waiting, and a wait that can
    /// never end is a [deadlock](super::Kind::Deadlock) at once. Outside an explorer it polls.
    #[track_caller]
    pub fn wait_until(&self, wanted: impl Fn(u32) -> bool) -> u32 {
        loop {
            let seen = self.operate("wait_until", |word| (word.load(SeqCst), Effect::Read));
            if wanted(seen) {
                return seen;
            }
            match current() {
                Some((execution, who)) => execution.await_write(who, &self.word, seen),
                None => thread::yield_now(),
            }
        }
    }

    #[track_caller]
    fn operate<T>(&self, name: &'static str, apply: impl FnOnce(&AtomicU32) -> (T, Effect)) -> T {
        let Some((execution, who)) = current() else {
            return apply(&self.word).0;
        };
        let state = execution.step(who, Step::Atomic(name, self.name, Location::caller()));
        let (value, effect) = apply(&self.word);
        if let Some(mut state) = state {
            if effect != Effect::Wrote {
                state.order.acquire(who, self.object);
            }
            if effect != Effect::Read {
                state.order.release(who, self.object);
                drop(state);
                execution.wake(&self.word);
            }
        }
        value
    }
}
