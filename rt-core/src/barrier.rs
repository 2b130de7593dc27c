//! The barrier between the workers of a round.
//!
//! # Protocol
//!
//! Each worker has one progress word, which it alone writes during a round:
//!
//! ```text
//! | steps taken, wrapping (30 bits) | LEFT | parity of the round |
//! ```
//!
//! It is a dissemination barrier of radix 8. In a step with stride `s`, a worker publishes its new
//! step count and waits for the workers `s`, `2s`, .. `7s` places behind it to publish theirs.
//! Strides are 1, 8, 64, so up to eight workers take one step, and after the last step each has
//! heard, directly or through others, from all. No word is contended, and no count is ever reset
//! between barriers, so a fast worker cannot disturb a slow one that is still leaving.
//!
//! A worker that returns or is stopped sets `LEFT`. Whoever waits for a step that it never took
//! gives up and leaves in turn, so that nobody waits for ever.
//!
//! A fast worker may read a word that its slow neighbour wrote in the last round. The parity
//! tells it so: every worker writes its word in every round that it takes part in. When a round
//! has other workers than the last one, the supervisor clears their words first.

use crate::signal::{Signal, notify};
use crate::slot::Slot;
use crate::{Context, Platform};

const PARITY: u32 = 1;
const LEFT: u32 = 2;
const STEP: u32 = 4;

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
            self.own().set(goal);
            notify(platform, [self.own()]);

            let mut distance = stride;
            stride *= RADIX;
            let step = distance;
            while distance < count.min(stride) {
                let peer = self
                    .rank
                    .checked_sub(distance)
                    .unwrap_or(self.rank + count - distance);
                let settled = |word| reached(word, goal) || has_left(word, goal);
                let word = self.slots[peer].progress.wait(platform, who, settled);
                if !reached(word.map_err(Broken::Alone)?, goal) {
                    return Err(Broken::Left(peer));
                }
                distance += step;
            }
        }
        Ok(())
    }

    /// Says that this worker takes no more steps. The caller notifies [`Self::own`].
    #[inline]
    pub(crate) fn leave(&self) {
        self.own().set(self.progress() | LEFT);
    }

    #[inline]
    pub(crate) fn own(&self) -> &Signal {
        &self.slots[self.rank].progress
    }

    #[inline]
    fn progress(&self) -> u32 {
        let (word, parity) = (self.own().peek(), u32::from(self.parity));
        if word & PARITY == parity {
            word
        } else {
            parity
        }
    }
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
        assert!(!reached(last | LEFT, wrapped));
        assert!(reached(wrapped | LEFT, wrapped));
    }

    #[test]
    fn a_word_from_the_last_round_says_nothing() {
        let stale = (9 * STEP) | LEFT | PARITY;
        assert!(!reached(stale, STEP));
        assert!(!has_left(stale, STEP));
    }
}
