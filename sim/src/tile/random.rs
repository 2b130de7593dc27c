//! A worker's random numbers.
//!
//! The generator is xoroshiro128aox, which Graphcore has published as the IPU's. The distributions
//! are the documented ones, but which bits an instruction draws is not public, so the stream is
//! not the hardware's.

use super::thread::{join, split};

#[derive(Default)]
pub(super) struct Random {
    /// `$PRNG_0_0` to `$PRNG_1_1`.
    pub words: [u32; 4],
}

impl Random {
    /// What writing `$PRNG_SEED` gives.
    pub(super) fn seeded(seed: u32) -> Self {
        let mixed = seed << 13 | !seed >> 19;
        Self {
            words: [seed, !seed, mixed, !mixed],
        }
    }

    pub(super) fn next(&mut self) -> u64 {
        let [a, b, c, d] = self.words;
        let (first, second) = (join(a, b), join(c, d));
        let (differing, common) = (first ^ second, first & second);
        let [a, b] = split(first.rotate_left(55) ^ differing ^ differing << 14);
        let [c, d] = split(differing.rotate_left(36));
        self.words = [a, b, c, d];
        differing ^ (common.rotate_left(1) | common.rotate_left(2))
    }

    /// Uniform in `0..1`.
    pub(super) fn fraction(&mut self) -> f32 {
        (self.next() >> 40) as f32 / (1 << 24) as f32
    }

    /// Nearly normal: the centred sum of twelve 5-bit numbers.
    pub(super) fn gaussian(&mut self) -> f32 {
        let bits = self.next();
        let sum: u64 = (0..12).map(|field| bits >> (5 * field) & 31).sum();
        (sum as f32 - 186.0) / 32.0
    }
}
