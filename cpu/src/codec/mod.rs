//! How values are stored, and the scalar conversions that define each codec.

mod float;
pub(crate) mod gguf;
mod names;
mod scale;

use core::num::NonZeroU32;

pub(crate) use float::{Fp8, decode_bf16, decode_f16, encode_bf16, encode_f16, fused};
pub use scale::{Factor, Scale, ScaleType};

/// How a row's values are stored. Every codec is little-endian, and a row holds all that is needed
/// to decode it, its scales too.
///
/// The first three decode exactly. They encode to nearest, ties to even, and overflow to infinity;
/// a NaN that is narrowed becomes quiet, and keeps its sign and the top of its payload.
///
/// The others are quantised. Each value decodes with one rounding to `f32`, to the bits that
/// `ml_dtypes`, FBGEMM or `gguf` gives, except that every NaN has the bits `0x7fc0_0000`.
/// [`Kernels::encode_rows`](crate::Kernels::encode_rows) says how they are encoded.
///
/// A codec's name parses back to it exactly. Parsing ignores case, and takes some short names:
///
/// ```
/// use tilefeed_cpu::{Codec, Scale, ScaleType};
///
/// let codec: Codec = "fp8".parse()?;
/// assert_eq!(codec, Codec::E4M3(Scale::Row(ScaleType::F32)));
/// assert_eq!(codec.to_string(), "e4m3:row:f32");
/// assert_eq!("Q4_K".parse(), Ok(Codec::Q4K));
/// # Ok::<(), tilefeed_cpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codec {
    /// IEEE 754 binary32. Its bits pass untouched in both directions.
    F32,
    /// IEEE 754 binary16. Decoding makes a signalling NaN quiet, as the hardware does.
    F16,
    /// bfloat16, the upper half of an `f32`. Decoding appends sixteen zero bits, to a NaN too.
    Bf16,
    /// `e4m3`: PyTorch's `float8_e4m3fn`, times a scale. It reaches 448, and has no infinity.
    E4M3(Scale),
    /// `e5m2`: PyTorch's `float8_e5m2`, the upper half of an f16, times a scale.
    E5M2(Scale),
    /// `int8-fused`: unsigned bytes, then an f32 scale and bias. A value is `code * scale + bias`.
    /// FBGEMM's `FloatToFused8BitRowwiseQuantized` writes this.
    Int8Fused,
    /// `int8-tbe`: an f16 scale and bias, then unsigned bytes, as in FBGEMM's table-batched
    /// embeddings for inference.
    Int8Tbe,
    /// `int4-fused`: two codes a byte, the low one first, then an f16 scale and bias. FBGEMM's
    /// `FloatToFusedNBitRowwiseQuantizedSBHalf` writes this.
    Int4Fused,
    /// `int4-tbe`: an f16 scale and bias, then two codes a byte, the low one first.
    Int4Tbe,
    /// `q8_0`: GGUF's blocks of 32 values in 34 bytes.
    Q8_0,
    /// `q4_0`: GGUF's blocks of 32 values in 18 bytes.
    Q4_0,
    /// `q4_k`: GGUF's blocks of 256 values in 144 bytes.
    Q4K,
    /// `q6_k`: GGUF's blocks of 256 values in 210 bytes.
    Q6K,
    /// `iq4_nl`: GGUF's blocks of 32 values in 18 bytes, on unevenly spaced levels.
    Iq4Nl,
}

impl Codec {
    /// Every kind of codec, and every kind of scale in one FP8 type or the other: what the tests of
    /// a device should cover. All of them take rows of 256 values.
    #[doc(hidden)]
    pub fn samples() -> impl Iterator<Item = Self> {
        const SAMPLES: &[Codec] = &[
            Codec::F32,
            Codec::F16,
            Codec::Bf16,
            Codec::E4M3(Scale::Tensor(Factor::new(0.75).unwrap())),
            Codec::E4M3(Scale::Row(ScaleType::F32)),
            Codec::E4M3(Scale::Block(NonZeroU32::new(32).unwrap(), ScaleType::E8M0)),
            Codec::E5M2(Scale::None),
            Codec::E5M2(Scale::Row(ScaleType::Bf16)),
            Codec::E5M2(Scale::Block(NonZeroU32::new(100).unwrap(), ScaleType::F16)),
            Codec::Int8Fused,
            Codec::Int8Tbe,
            Codec::Int4Fused,
            Codec::Int4Tbe,
            Codec::Q8_0,
            Codec::Q4_0,
            Codec::Q4K,
            Codec::Q6K,
            Codec::Iq4Nl,
        ];
        SAMPLES.iter().copied()
    }

    /// Whether this is neither f32, f16 nor bf16.
    pub const fn is_quantised(self) -> bool {
        !matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    /// The fewest values that fill whole bytes, and those bytes. A row is a run of such units.
    pub(crate) const fn unit(self) -> (usize, usize) {
        match self {
            Self::F32 => (1, 4),
            Self::F16 | Self::Bf16 => (1, 2),
            Self::E4M3(_) | Self::E5M2(_) | Self::Int8Fused | Self::Int8Tbe => (1, 1),
            Self::Int4Fused | Self::Int4Tbe => (2, 1),
            Self::Q8_0 => (gguf::BLOCK, gguf::Q8_BYTES),
            Self::Q4_0 | Self::Iq4Nl => (gguf::BLOCK, gguf::Q4_BYTES),
            Self::Q4K => (gguf::K_BLOCK, gguf::Q4K_BYTES),
            Self::Q6K => (gguf::K_BLOCK, gguf::Q6K_BYTES),
        }
    }

    /// What a row of `width` values holds beside its units.
    pub(crate) const fn scale_bytes(self, width: usize) -> usize {
        match self {
            Self::E4M3(scale) | Self::E5M2(scale) => scale.bytes(width),
            Self::Int8Fused => 8,
            Self::Int8Tbe | Self::Int4Fused | Self::Int4Tbe => 4,
            _ => 0,
        }
    }

    /// Where the codes start in one of FBGEMM's rows, and where its scale and bias do.
    pub(crate) const fn rowwise_offsets(self, row_bytes: usize) -> (usize, usize) {
        match self {
            Self::Int8Tbe | Self::Int4Tbe => (4, 0),
            Self::Int8Fused => (0, row_bytes - 8),
            _ => (0, row_bytes - 4),
        }
    }
}

/// The `N` bytes at `offset`.
#[inline(always)]
pub(crate) fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    let mut found = [0; N];
    found.copy_from_slice(&bytes[offset..offset + N]);
    found
}

#[inline(always)]
pub(crate) fn f16_at(bytes: &[u8], offset: usize) -> f32 {
    decode_f16(u16::from_le_bytes(bytes_at(bytes, offset)))
}
