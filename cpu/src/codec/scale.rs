//! What an 8-bit float is multiplied by.

use core::{fmt, num::NonZeroU32};

use super::{bytes_at, decode_bf16, f16_at, float::decode_e8m0};

/// What the 8-bit floats of a row are multiplied by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scale {
    /// Nothing: `e4m3:unscaled`.
    None,
    /// One number for the whole table, which its rows do not hold: `e4m3:tensor:0.5`.
    Tensor(Factor),
    /// One number, which follows the row's values: `e4m3:row:f32`.
    Row(ScaleType),
    /// One number for each block of so many values: `e4m3:32:e8m0`. They all follow the row's
    /// values. The last block may be short.
    Block(NonZeroU32, ScaleType),
}

impl Scale {
    /// How many values of a row share a scale.
    #[inline]
    pub(crate) const fn span(self, width: usize) -> usize {
        match self {
            Self::Block(values, _) => values.get() as usize,
            _ => width,
        }
    }

    /// What a row's scales take.
    pub(crate) const fn bytes(self, width: usize) -> usize {
        match self {
            Self::None | Self::Tensor(_) => 0,
            Self::Row(stored) | Self::Block(_, stored) => {
                width.div_ceil(self.span(width)) * stored.bytes()
            }
        }
    }

    /// The scale of a row's `block`, given the bytes that follow its values.
    #[inline(always)]
    pub(crate) fn of_block(self, scales: &[u8], block: usize) -> f32 {
        match self {
            Self::None => 1.0,
            Self::Tensor(factor) => factor.get(),
            Self::Row(stored) | Self::Block(_, stored) => stored.at(scales, block),
        }
    }
}

/// How a scale is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleType {
    /// IEEE 754 binary32.
    F32,
    /// IEEE 754 binary16.
    F16,
    /// bfloat16.
    Bf16,
    /// A byte `e` that stands for `2^(e - 127)`, or as 255 for NaN.
    E8M0,
}

impl ScaleType {
    /// The size of one scale.
    #[doc(hidden)]
    pub const fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::E8M0 => 1,
        }
    }

    /// The scales in `bytes`. Any bytes left over are ignored.
    #[doc(hidden)]
    pub fn decode(self, bytes: &[u8]) -> impl Iterator<Item = f32> {
        (0..bytes.len() / self.bytes()).map(move |index| self.at(bytes, index))
    }

    #[inline(always)]
    pub(crate) fn at(self, scales: &[u8], index: usize) -> f32 {
        match self {
            Self::F32 => f32::from_le_bytes(bytes_at(scales, 4 * index)),
            Self::F16 => f16_at(scales, 2 * index),
            Self::Bf16 => decode_bf16(u16::from_le_bytes(bytes_at(scales, 2 * index))),
            Self::E8M0 => decode_e8m0(scales[index]),
        }
    }
}

/// A finite `f32` above zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Factor(u32);

impl Factor {
    /// Returns `None` unless `value` is finite and above zero.
    pub const fn new(value: f32) -> Option<Self> {
        if value.is_finite() && value > 0.0 {
            Some(Self(value.to_bits()))
        } else {
            None
        }
    }

    /// The number.
    pub const fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

impl fmt::Debug for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
