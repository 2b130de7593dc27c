//! The matrix unit: dot products with the weights that the supervisor loaded.
//!
//! It has two sets of eight units, and only the `v2` and `v4` instructions use the second. Unit `u`
//! sums into accumulator `2 u`. The odd accumulators of a set are a queue, which carries partial
//! sums in and finished ones out, two at a time, while the next sums are being made.

use super::float::FloatUnit;
use super::numbers::lane;
use super::thread::{join, split};
use crate::FaultKind;
use crate::isa::{Lanes, Matrix};

const UNITS: usize = 8;

/// What a `TAMP_` or `TSLIC_` constant says. The hardware's encoding is not public, so the built-in
/// header gives the names values that no real immediate has, and a bare number is refused.
#[derive(Clone, Copy)]
struct Flags {
    /// Which of a unit's weights to use. For a product it is also the phase.
    step: usize,
    /// How many units of a set take part.
    units: usize,
}

impl Flags {
    fn decode(immediate: u32, steps: usize) -> Result<Self, FaultKind> {
        let (step, engines) = (immediate as usize & 0xf, immediate as usize >> 4 & 0xf);
        if immediate >> 8 != 1 || step >= steps || !(1..=UNITS / 2).contains(&engines) {
            let what = format!("the matrix flags {immediate:#x}; use a TAMP_ or TSLIC_ name");
            return Err(FaultKind::Unmodelled(what));
        }
        let units = 2 * engines;
        Ok(Self { step, units })
    }
}

impl FloatUnit {
    /// One phase of a matrix-vector product, or one step of a slim convolution.
    pub(super) fn matrix(
        &mut self,
        shape: Matrix,
        [x, partials]: [u64; 2],
        immediate: u32,
        weights: &[u64; 64],
    ) -> Result<u64, FaultKind> {
        let is_half = shape.input.is_half();
        let flags = Flags::decode(immediate, if is_half { 4 } else { 8 })?;
        let mut output = [0.0; 4];
        for set in 0..usize::from(shape.sets) {
            let dots: [f32; UNITS] = std::array::from_fn(|unit| {
                let row = &weights[4 * (UNITS * set + unit)..];
                let term = |i, weight| lane(shape.input, x, i) * weight;
                match is_half {
                    true => (0..4)
                        .map(|i| term(i, lane(shape.input, row[flags.step], i)))
                        .sum(),
                    false => term(0, lane(Lanes::F32x2, row[flags.step / 2], flags.step % 2)),
                }
            });
            // With `f32` inputs the sets take turns at the one pair of operands.
            let port = if is_half { 2 * set } else { 0 };
            let has_turn = is_half || flags.step % 2 == set;
            let incoming = [port, port + 1].map(|i| lane(shape.partials, partials, i));
            let first = 2 * UNITS * set;

            let outgoing = if shape.is_convolution {
                Some(self.shift_chain(first, flags.units, incoming))
            } else {
                if flags.step == 0 {
                    self.swap_sums_and_queue(first, flags.units);
                }
                has_turn.then(|| self.shift_chain(first + 1, flags.units, incoming))
            };
            if let Some(outgoing) = outgoing {
                output[port..][..2].copy_from_slice(&outgoing);
            }
            for (unit, dot) in dots.into_iter().enumerate().take(flags.units) {
                self.add_to(UNITS * set + unit, dot);
            }
        }
        Ok(self.pack(shape.output, |_, index| output[index]))
    }

    /// `f16v4istacc`: gives two more words of the last transpose, and takes two rows of the next.
    pub(super) fn sort_in(&mut self, rows: [u64; 2], phase: u32) -> u64 {
        let output = self.shift_chain(1, UNITS, [0.0; 2]);
        for column in 0..4 {
            let [top, bottom] = rows.map(|row| split(row >> (16 * column) & 0xffff)[0]);
            let unit = 2 * column + phase as usize;
            self.accumulators[2 * unit] = f32::from_bits(top | bottom << 16);
        }
        raw(output)
    }

    /// `f16v4stacc`: the queue's part of a product's phase, with no arithmetic.
    pub(super) fn sort_out(&mut self, phase: u32) -> u64 {
        if phase == 0 {
            self.swap_sums_and_queue(0, UNITS);
        }
        raw(self.shift_chain(1, UNITS, [0.0; 2]))
    }

    fn swap_sums_and_queue(&mut self, first: usize, units: usize) {
        for sum in (first..).step_by(2).take(units) {
            self.accumulators.swap(sum, sum + 1);
        }
    }
}

fn raw([low, high]: [f32; 2]) -> u64 {
    join(low.to_bits(), high.to_bits())
}
