//! Each codec, as the vector kernels see it.

#![allow(unsafe_code)]

use super::Simd;
use crate::Codec;

/// Turns part of a stored row into a vector of `f32`.
pub(super) trait Decode {
    const CODEC: Codec;
    /// Stored bits for each value. Only prefetching relies on it, so it may leave out scales.
    const BITS: usize;

    /// Decodes `S::LANES` values from `column` on. It is given the start of the row so that a
    /// codec can find a scale that is stored there.
    ///
    /// # Safety
    ///
    /// `row` points to a whole row in this codec, at least `column + S::LANES` values wide.
    unsafe fn load<S: Simd>(simd: S, row: *const u8, column: usize) -> S::Vector;
}

pub(super) struct F32;
pub(super) struct F16;
pub(super) struct Bf16;

impl Decode for F32 {
    const CODEC: Codec = Codec::F32;
    const BITS: usize = 32;

    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, row: *const u8, column: usize) -> S::Vector {
        // SAFETY: the row has `LANES` values of four bytes from `column` on.
        unsafe { simd.load_f32(row.add(4 * column)) }
    }
}

impl Decode for F16 {
    const CODEC: Codec = Codec::F16;
    const BITS: usize = 16;

    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, row: *const u8, column: usize) -> S::Vector {
        // SAFETY: the row has `LANES` values of two bytes from `column` on.
        unsafe { simd.load_f16(row.add(2 * column)) }
    }
}

impl Decode for Bf16 {
    const CODEC: Codec = Codec::Bf16;
    const BITS: usize = 16;

    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, row: *const u8, column: usize) -> S::Vector {
        // SAFETY: the row has `LANES` values of two bytes from `column` on.
        unsafe { simd.load_bf16(row.add(2 * column)) }
    }
}

/// Evaluates `$body` with `$D` naming the [`Decode`] of `$codec`.
macro_rules! with_codec {
    ($codec:expr, $D:ident => $body:expr) => {
        match $codec {
            $crate::Codec::F32 => {
                type $D = $crate::simd::decode::F32;
                $body
            }
            $crate::Codec::F16 => {
                type $D = $crate::simd::decode::F16;
                $body
            }
            $crate::Codec::Bf16 => {
                type $D = $crate::simd::decode::Bf16;
                $body
            }
        }
    };
}
pub(super) use with_codec;
