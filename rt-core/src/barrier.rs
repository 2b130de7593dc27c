//! The barrier between the workers of a round.
//!
//! # Protocol
//!
//! Each worker has one progress word, of which it alone writes all but `STOP` during a round:
//!
//! ```text
//! | steps taken, wrapping (29 bits) | STOP | LEFT | parity of the round |
//! ```
//!
//! It is a dissemination barrier of radix 8. In a step with stride `s`, a worker publishes its new
//! step count and waits for the workers `s`, `2s`, .. `7s` places behind it to publish theirs.
//! Strides are 1, 8, 64, so up to eight workers take one step, and after the last step each has
//! heard, directly or through others, from all. No word is contended, and no count is ever reset
//! between barriers, so a fast worker cannot disturb a slow one that is still leaving.
//!
//! A worker that returns sets `LEFT`. Whoever waits for a step that it never took stops the round.
//!
//! The one context that stops a round sets `STOP` in every word, so that each waiter wakes at once,
//! however slow the worker that it waits for. Both writers only flip their own bits, so neither
//! undoes the other's. The supervisor clears the words when it has joined a stopped round.
//!
//! A fast worker may read a word that its slow neighbour wrote in the last round. The parity
//! tells it so: every worker writes its word in every round that it takes part in. When a round
//! has other workers than the last one, the supervisor clears their words first.

use crate::signal::{Signal, notify};
use crate::slot::Slot;
use crate::{Context, Platform};

const PARITY: u32 = 1;
const LEFT: u32 = 2;
const STOP: u32 = 4;
const STEP: u32 = 8;

crate::sync::if_loom! {{
    // So that three workers, which is all that loom can afford, take two steps.
    const RADIX: usize = 2;
} else {
    const RADIX: usize = 8;
}}

/// One worker's view of the barrier.
pub(crate) struct Barrier<'a> {
    /// The slots of this round's workers.
    pub(crate) slots: &'a [Slot],
    /// This worker's place among them.
    pub(crate) rank: usize,
    pub(crate) parity: bool,
}

/// Why a barrier will never open.
pub(crate) enum Broken {
    /// The worker of this rank has left.
    Left(usize),
    /// The round is being stopped.
    Stopped,
    /// The platform has no other contexts any more.
    Alone(crate::Error),
}

impl Barrier<'_> {
    pub(crate) fn wait(&self, platform: &dyn Platform, who: Context) -> Result<(), Broken> {
        let count = self.slots.len();
        let mut goal = self.progress();
        let mut stride = 1;
        while stride < count {
            goal = goal.wrapping_add(STEP);
            self.publish(goal);
            notify(platform, [self.own()]);

            let mut distance = stride;
            stride *= RADIX;
            let step = distance;
            while distance < count.min(stride) {
                let peer = self
                    .rank
                    .checked_sub(distance)
                    .unwrap_or(self.rank + count - distance);
                let settled =
                    |word| reached(word, goal) || has_left(word, goal) || word & STOP != 0;
                match self.slots[peer].progress.wait(platform, who, settled) {
                    Ok(word) if reached(word, goal) => {}
                    Ok(word) if word & STOP != 0 => return Err(Broken::Stopped),
                    Ok(_) => return Err(Broken::Left(peer)),
                    Err(error) => return Err(Broken::Alone(error)),
                }
                distance += step;
            }
        }
        Ok(())
    }

    /// Says that this worker takes no more steps. The caller notifies its word.
    #[inline]
    pub(crate) fn leave(&self) {
        self.publish(self.progress() | LEFT);
    }

    #[inline]
    fn publish(&self, word: u32) {
        self.own().flip((self.own().peek() ^ word) & !STOP);
    }

    #[inline]
    fn own(&self) -> &Signal {
        &self.slots[self.rank].progress
    }

    #[inline]
    fn progress(&self) -> u32 {
        let (word, parity) = (self.own().peek() & !STOP, u32::from(self.parity));
        if word & PARITY == parity {
            word
        } else {
            parity
        }
    }
}

/// Wakes every worker that waits at a barrier of the round on `slots`. Called once a round at most.
pub(crate) fn stop(platform: &dyn Platform, slots: &[Slot]) {
    let words = slots.iter().map(|slot| &*slot.progress);
    words.clone().for_each(|word| word.flip(STOP));
    notify(platform, words);
}

/// Makes a worker's word read "no steps yet", whatever the next round's parity.
pub(crate) fn clear(slot: &Slot) {
    slot.progress.set(0);
}

fn same_round(word: u32, goal: u32) -> bool {
    (word ^ goal) & PARITY == 0
}

/// Neighbours are never more than a barrier apart, so the difference survives wrapping.
fn reached(word: u32, goal: u32) -> bool {
    same_round(word, goal) && word.wrapping_sub(goal).cast_signed() >= 0
}

fn has_left(word: u32, goal: u32) -> bool {
    same_round(word, goal) && word & LEFT != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn step_counts_compare_across_the_wrap() {
        let last = 0u32.wrapping_sub(STEP) | PARITY;
        let wrapped = last.wrapping_add(STEP);
        assert!(reached(wrapped, last));
        assert!(!reached(last, wrapped));
        assert!(!reached(last | LEFT | STOP, wrapped));
        assert!(reached(wrapped | LEFT, wrapped));
    }

    #[test]
    fn a_word_from_the_last_round_says_nothing() {
        let stale = (9 * STEP) | LEFT | PARITY;
        assert!(!reached(stale, STEP));
        assert!(!has_left(stale, STEP));
    }
}
