//! The number formats of the aux pipeline, and its exceptions.

use half::f16;

use super::float::FloatUnit;
use crate::isa::Lanes;

/// The exceptions, as bits of `$FP_STS`, `$FP_CLR` and `$FP_CTL`.
pub(super) const INVALID: u32 = 1 << 0;
pub(super) const DIVISION_BY_ZERO: u32 = 1 << 1;
pub(super) const OVERFLOW: u32 = 1 << 2;

/// More bits of `$FP_CTL`.
const STOCHASTIC_ROUNDING: u32 = 1 << 19;
const NAN_ON_OVERFLOW: u32 = 1 << 20;

/// The hardware has no subnormal `f32`: one counts as zero, as an operand and as a result.
#[inline(always)]
pub(super) fn flush(value: f32) -> f32 {
    let bits = value.to_bits();
    let is_tiny = bits & 0x7f80_0000 == 0;
    f32::from_bits(if is_tiny { bits & 0x8000_0000 } else { bits })
}

/// Lane `index` of up to 64 bits.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "the cast picks the lane")]
pub(super) fn lane(lanes: Lanes, bits: u64, index: usize) -> f32 {
    if lanes.is_half() {
        f16::from_bits((bits >> (16 * index)) as u16).to_f32()
    } else {
        flush(f32::from_bits((bits >> (32 * index)) as u32))
    }
}

/// Puts the bits that `each` gives for each lane side by side.
#[inline(always)]
pub(super) fn gather(lanes: Lanes, mut each: impl FnMut(usize) -> u32) -> u64 {
    let mut each = |index| u64::from(each(index));
    match lanes {
        Lanes::F32 => each(0),
        Lanes::F32x2 | Lanes::F32x4 => each(0) | each(1) << 32,
        Lanes::F16 => (each(0) & 0xffff) * 0x1_0001,
        _ => (0..lanes.count()).fold(0, |bits, i| bits | (each(i) & 0xffff) << (16 * i)),
    }
}

impl FloatUnit {
    /// Passes on the result of an operation on `inputs`, noting the exception that it implies.
    #[inline(always)]
    pub(super) fn result(&mut self, value: f32, inputs: &[f32]) -> f32 {
        if value.is_finite() {
            flush(value)
        } else {
            self.non_finite(value, inputs)
        }
    }

    #[cold]
    fn non_finite(&mut self, value: f32, inputs: &[f32]) -> f32 {
        if value.is_nan() {
            if !inputs.iter().any(|input| input.is_nan()) {
                self.raise(INVALID);
            }
            // Hosts differ in the sign of the NaN that they make.
            return f32::from_bits(0x7fc0_0000);
        }
        if inputs.iter().all(|input| input.is_finite()) {
            let is_pole = inputs.contains(&0.0);
            self.raise(if is_pole { DIVISION_BY_ZERO } else { OVERFLOW });
        }
        value
    }

    /// Rounds each lane's value to the format of `lanes`.
    #[inline(always)]
    pub(super) fn pack(
        &mut self,
        lanes: Lanes,
        mut each: impl FnMut(&mut Self, usize) -> f32,
    ) -> u64 {
        gather(lanes, |index| {
            let value = each(self, index);
            if lanes.is_half() {
                self.narrow(value).to_bits().into()
            } else {
                value.to_bits()
            }
        })
    }

    /// An `f16` that overflows saturates, or becomes a NaN if `$FP_CTL` says so; never an infinity.
    fn narrow(&mut self, value: f32) -> f16 {
        let mut half = f16::from_f32(value);
        if self.control & STOCHASTIC_ROUNDING != 0 && half.is_finite() {
            half = self.round_at_random(value, half);
        }
        if !half.is_infinite() {
            return half;
        }
        self.raise(OVERFLOW);
        match self.control & NAN_ON_OVERFLOW {
            0 => f16::MAX.copysign(half),
            _ => f16::NAN,
        }
    }

    /// Picks one of the two neighbours of `value`, the nearer one more often.
    fn round_at_random(&mut self, value: f32, nearest: f16) -> f16 {
        let is_above = nearest.to_f32().abs() > value.abs();
        let below = nearest.to_bits() - u16::from(is_above);
        let [below, above] = [below, below + 1].map(f16::from_bits);
        let share = (value - below.to_f32()) / (above.to_f32() - below.to_f32());
        if self.random.fraction() < share {
            above
        } else {
            below
        }
    }
}
