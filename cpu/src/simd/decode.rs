//! The codecs in which a vector may start at any column, as the vector kernels see them.

#![allow(unsafe_code)]

use super::codes::Codes;
use crate::{Codec, RowFormat};

/// Turns part of a stored row into a vector of `f32`.
pub(super) trait Decode: Copy {
    /// Stored bits for each value, leaving out scales.
    const BITS: usize;
    /// Whether decoding is arithmetic, which may yield any NaN.
    const COMPUTES: bool = false;
    /// What is read once for all of a row's vectors.
    type Scales<S: Codes>: Copy;

    /// Panics unless rows of `format` are in this codec.
    fn new(format: RowFormat) -> Self;

    /// Where a row's values start, and where its scales do.
    fn offsets(self) -> (usize, usize) {
        (0, 0)
    }

    /// # Safety
    ///
    /// `at` points to the scales of a row of the format that `new` was given.
    unsafe fn scales<S: Codes>(self, simd: S, at: *const u8) -> Self::Scales<S>;

    /// Decodes the vector that starts `column` values after `values`.
    ///
    /// # Safety
    ///
    /// `column + S::LANES` values at `values` are readable.
    unsafe fn load<S: Codes>(
        simd: S,
        scales: Self::Scales<S>,
        values: *const u8,
        column: usize,
    ) -> S::Vector;
}

macro_rules! float {
    ($Codec:ident, $bytes:literal, $load:ident) => {
        #[derive(Clone, Copy)]
        pub(super) struct $Codec;

        impl Decode for $Codec {
            const BITS: usize = 8 * $bytes;
            type Scales<S: Codes> = ();

            fn new(format: RowFormat) -> Self {
                assert!(format.codec() == Codec::$Codec);
                Self
            }

            #[inline(always)]
            unsafe fn scales<S: Codes>(self, _: S, _: *const u8) {}

            #[inline(always)]
            unsafe fn load<S: Codes>(
                simd: S,
                (): (),
                values: *const u8,
                column: usize,
            ) -> S::Vector {
                // SAFETY: there are `LANES` values of this size from `column` on.
                unsafe { simd.$load(values.add($bytes * column)) }
            }
        }
    };
}

float!(F32, 4, load_f32);
float!(F16, 2, load_f16);
float!(Bf16, 2, load_bf16);

/// FBGEMM's rows of `BITS`-bit codes, in either layout.
///
/// A row of nibbles is an even number of values wide, as a vector is, so every vector that the
/// kernels ask for starts on a byte.
#[derive(Clone, Copy)]
pub(super) struct Rowwise<const BITS: usize> {
    offsets: (usize, usize),
    /// Whether the scale and bias are f32, and not f16.
    wide: bool,
}

impl<const BITS: usize> Decode for Rowwise<BITS> {
    const BITS: usize = BITS;
    const COMPUTES: bool = true;
    /// The scale and the bias.
    type Scales<S: Codes> = [S::Vector; 2];

    fn new(format: RowFormat) -> Self {
        let codec = format.codec();
        assert!(matches!(
            (codec, BITS),
            (Codec::Int8Fused | Codec::Int8Tbe, 8) | (Codec::Int4Fused | Codec::Int4Tbe, 4)
        ));
        Self {
            offsets: codec.rowwise_offsets(format.row_bytes()),
            wide: codec == Codec::Int8Fused,
        }
    }

    fn offsets(self) -> (usize, usize) {
        self.offsets
    }

    #[inline(always)]
    unsafe fn scales<S: Codes>(self, simd: S, at: *const u8) -> [S::Vector; 2] {
        if BITS == 8 && self.wide {
            // SAFETY: this format's scale and bias are two f32.
            let (scale, bias) = unsafe {
                (
                    at.cast::<[u8; 4]>().read(),
                    at.add(4).cast::<[u8; 4]>().read(),
                )
            };
            [
                simd.splat(f32::from_le_bytes(scale)),
                simd.splat(f32::from_le_bytes(bias)),
            ]
        } else {
            // SAFETY: this format's scale and bias are two f16.
            simd.splat_f16_pair(u32::from_le_bytes(unsafe { at.cast::<[u8; 4]>().read() }))
        }
    }

    #[inline(always)]
    unsafe fn load<S: Codes>(
        simd: S,
        [scale, bias]: [S::Vector; 2],
        codes: *const u8,
        column: usize,
    ) -> S::Vector {
        // SAFETY: there are `LANES` codes of `BITS` bits from `column` on.
        let codes = unsafe {
            if BITS == 8 {
                simd.unsigned(simd.load_bytes(codes.add(column)))
            } else {
                simd.load_nibbles(codes.add(column / 2))
            }
        };
        simd.mul_add(codes, scale, bias)
    }
}

/// Evaluates `$body` with `$D` naming the [`Decode`] of `$codec`, if that is one of those listed,
/// and otherwise `$other`.
macro_rules! with_codec {
    ($codec:expr, floats: $D:ident => $body:expr, else $other:expr) => {
        $crate::simd::decode::with_codec!(@ $codec, $D => $body, $other,
            F32 => F32, F16 => F16, Bf16 => Bf16)
    };
    ($codec:expr, $D:ident => $body:expr, else $other:expr) => {
        $crate::simd::decode::with_codec!(@ $codec, $D => $body, $other,
            F32 => F32, F16 => F16, Bf16 => Bf16,
            Int8Fused | Int8Tbe => Rowwise<8>, Int4Fused | Int4Tbe => Rowwise<4>)
    };
    (@ $codec:expr, $D:ident => $body:expr, $other:expr,
        $($($Codec:ident)|+ => $Decode:ident $(<$bits:literal>)?),+) => {
        match $codec {
            $($($crate::Codec::$Codec)|+ => {
                type $D = $crate::simd::decode::$Decode $(<$bits>)?;
                $body
            })+
            _ => $other,
        }
    };
}
pub(super) use with_codec;
