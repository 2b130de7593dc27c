//! How values are stored, and the scalar conversions that define each codec.

use core::{fmt, str::FromStr};

use crate::Error;

/// How a row's values are stored. Every codec is little-endian.
///
/// Decoding is exact. Encoding rounds to nearest, ties to even, and overflows to infinity. A NaN
/// that is narrowed becomes quiet, and keeps its sign and the top of its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codec {
    /// IEEE 754 binary32. Its bits pass untouched in both directions.
    F32,
    /// IEEE 754 binary16. Decoding makes a signalling NaN quiet, as the hardware does.
    F16,
    /// bfloat16, the upper half of an `f32`. Decoding appends sixteen zero bits, to a NaN too.
    Bf16,
}

impl Codec {
    const ALL: [Self; 3] = [Self::F32, Self::F16, Self::Bf16];

    const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
        }
    }

    pub(crate) const fn value_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Codec {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL
            .into_iter()
            .find(|codec| codec.name() == name)
            .ok_or(Error::UnknownCodec)
    }
}

const F32_INFINITY: u32 = 0x7f80_0000;
const F32_QUIET: u32 = 0x0040_0000;
/// The difference between the exponent biases of f32 and f16, in f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// The mantissa bits that f32 has and f16 lacks.
const F16_DROPPED: u32 = 13;

#[inline]
pub(crate) fn decode_f16(half: u16) -> f32 {
    let sign = u32::from(half & 0x8000) << 16;
    let magnitude = half & 0x7fff;
    let shifted = u32::from(magnitude) << F16_DROPPED;
    let bits = match magnitude {
        // A subnormal counts units of 2^-24.
        ..0x0400 => (f32::from(magnitude) / 16_777_216.0).to_bits(),
        0x0400..0x7c00 => shifted + REBIAS,
        0x7c00 => F32_INFINITY,
        _ => F32_INFINITY | F32_QUIET | shifted,
    };
    f32::from_bits(sign | bits)
}

#[inline]
pub(crate) fn encode_f16(value: f32) -> u16 {
    let sign = (value.to_bits() >> 16) & 0x8000;
    let magnitude = value.abs().to_bits();
    let bits = match magnitude {
        // Below 2^-14 the result is subnormal. Floats next to 0.5 are 2^-24 apart, as f16's
        // subnormals are, so the addition does the rounding.
        ..0x3880_0000 => (value.abs() + 0.5).to_bits() - 0.5f32.to_bits(),
        // Below 2^16. A carry out of the mantissa raises the exponent, at the last to infinity.
        0x3880_0000..0x4780_0000 => round_off(magnitude - REBIAS, F16_DROPPED),
        0x4780_0000..=F32_INFINITY => 0x7c00,
        _ => 0x7e00 | (magnitude >> F16_DROPPED) & 0x03ff,
    };
    low_half(sign | bits)
}

#[inline]
pub(crate) fn decode_bf16(half: u16) -> f32 {
    f32::from_bits(u32::from(half) << 16)
}

#[inline]
pub(crate) fn encode_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    low_half(if value.is_nan() {
        (bits | F32_QUIET) >> 16
    } else {
        round_off(bits, 16)
    })
}

/// Shifts `bits` right by `dropped`, rounding to nearest, ties to even.
#[inline]
fn round_off(bits: u32, dropped: u32) -> u32 {
    let odd = (bits >> dropped) & 1;
    let just_under_half = (1 << (dropped - 1)) - 1;
    (bits + just_under_half + odd) >> dropped
}

#[inline]
fn low_half(bits: u32) -> u16 {
    (bits & 0xffff) as u16
}
