//! The instructions that work on a worker's 32 single-precision accumulators.
//!
//! Lane `i` of an instruction uses accumulator `2 i`. The odd ones belong to the matrix unit.

use super::float::FloatUnit;
use super::numbers::lane;
use crate::isa::{Lanes, Term};

impl FloatUnit {
    pub(super) fn add_to(&mut self, index: usize, term: f32) {
        let old = self.accumulators[2 * index];
        self.accumulators[2 * index] = self.result(old + term, &[old, term]);
    }

    fn product(&mut self, x: f32, y: f32) -> f32 {
        self.result(x * y, &[x, y])
    }

    /// `source` is up to 128 bits.
    pub(super) fn accumulate(&mut self, lanes: Lanes, term: Term, source: [u64; 2]) {
        let per_pair = if lanes.is_half() { 4 } else { 2 };
        for index in 0..lanes.count() {
            let value = lane(lanes, source[index / per_pair], index % per_pair);
            let term = match term {
                Term::Value => value,
                Term::Magnitude => value.abs(),
                Term::Square => self.product(value, value),
            };
            self.add_to(index, term);
        }
    }

    /// Each `f32` product has an accumulator, and so has each pair of `f16` products.
    pub(super) fn multiply_accumulate(&mut self, lanes: Lanes, x: u64, y: u64) {
        let group = if lanes.is_half() { 2 } else { 1 };
        for index in 0..lanes.count() / group {
            let members = group * index..group * (index + 1);
            let products = members.map(|i| self.product(lane(lanes, x, i), lane(lanes, y, i)));
            let sum = products.sum();
            self.add_to(index, sum);
        }
    }

    pub(super) fn read_accumulators(&mut self, lanes: Lanes) -> u64 {
        self.pack(lanes, |unit, index| unit.accumulators[2 * index])
    }

    /// `gina`. Bit 0 of `chain` picks the odd accumulators, and bit 1 the upper sixteen.
    pub(super) fn shift_accumulators(&mut self, lanes: Lanes, input: u64, chain: u32) -> u64 {
        let first = (chain & 1 | (chain & 2) << 3) as usize;
        let output = self.shift_chain(first, 8, [0, 1].map(|index| lane(lanes, input, index)));
        self.pack(lanes, |_, index| output[index])
    }

    /// Treats `len` alternate accumulators from `first` as a queue, and moves it on by two.
    pub(super) fn shift_chain(&mut self, first: usize, len: usize, input: [f32; 2]) -> [f32; 2] {
        let mut carried = input;
        for pair in (0..len / 2).rev() {
            for (index, value) in (2 * pair..).zip(&mut carried) {
                std::mem::swap(&mut self.accumulators[first + 2 * index], value);
            }
        }
        carried
    }

    /// `f32v2axpy` and `f16v4mix`: stores `a x + b y`, and returns what was there before.
    pub(super) fn blend(&mut self, lanes: Lanes, [a, b]: [f32; 2], x: u64, y: u64) -> u64 {
        let output = self.read_accumulators(lanes);
        for index in 0..lanes.count() {
            self.accumulators[2 * index] = self.product(a, lane(lanes, x, index));
            let term = self.product(b, lane(lanes, y, index));
            self.add_to(index, term);
        }
        output
    }
}
