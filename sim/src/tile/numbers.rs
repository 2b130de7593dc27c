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

/// The difference between the two formats' exponent biases, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;

/// Normal numbers are converted here, where the code can be inlined, and the rest by `half`.
#[inline(always)]
fn widen(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000), u32::from(bits & 0x7fff));
    match magnitude {
        0x0400..0x7c00 => f32::from_bits(sign << 16 | ((magnitude << 13) + REBIAS)),
        _ => f16::from_bits(bits).to_f32(),
    }
}

/// The bits of the nearest `f16`, ties to even, if `value` is in the range of the normal ones.
#[inline(always)]
fn narrow_normal(value: f32) -> Option<u32> {
    let (sign, magnitude) = (value.to_bits() & 1 << 31, value.abs().to_bits());
    (0x3880_0000..=0x477f_e000)
        .contains(&magnitude)
        .then(|| sign >> 16 | (magnitude - REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13)
}

/// Lane `index` of up to 64 bits.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "the cast picks the lane")]
pub(super) fn lane(lanes: Lanes, bits: u64, index: usize) -> f32 {
    if lanes.is_half() {
        widen((bits >> (16 * index)) as u16)
    } else {
        flush(f32::from_bits((bits >> (32 * index)) as u32))
    }
}

/// Ones in each lane for which `holds` is true, and zeros in the others.
pub(super) fn mask(lanes: Lanes, holds: impl Fn(usize) -> bool) -> u64 {
    let width = if lanes.is_half() { 16 } else { 32 };
    let set = (0..lanes.count()).filter(|&index| holds(index));
    set.fold(0, |bits, index| {
        bits | ((1 << width) - 1) << (width * index)
    })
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
        let mut bits = 0;
        for index in 0..lanes.count() {
            let value = each(self, index);
            bits |= if lanes.is_half() {
                let quick =
                    narrow_normal(value).filter(|_| self.control & STOCHASTIC_ROUNDING == 0);
                u64::from(quick.unwrap_or_else(|| self.narrow(value).to_bits().into()))
                    << (16 * index)
            } else {
                u64::from(value.to_bits()) << (32 * index)
            };
        }
        if lanes == Lanes::F16 {
            bits * 0x1_0001
        } else {
            bits
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_conversions_agree_with_half_on_every_value_and_tie() {
        for bits in 0..=u16::MAX {
            let wide = f16::from_bits(bits).to_f32().to_bits();
            assert_eq!(widen(bits).to_bits(), wide);
            for value in [0, 0xfff, 0x1000, 0x1001].map(|low| f32::from_bits(wide | low)) {
                let expected = f16::from_f32(value).to_bits().into();
                assert_eq!(narrow_normal(value).unwrap_or(expected), expected);
            }
        }
    }
}
