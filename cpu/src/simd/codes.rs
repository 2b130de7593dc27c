//! The vector operations that quantised rows need.

#![allow(unsafe_code)]

use super::Simd;
use crate::codec::gguf::Levels;

/// Turns a byte or less for each lane into a vector. Every conversion is exact.
pub(super) trait Codes: Simd {
    /// A byte for each lane.
    type Bytes: Copy;

    /// # Safety
    ///
    /// `LANES` bytes at `from` are readable.
    unsafe fn load_bytes(self, from: *const u8) -> Self::Bytes;
    /// Two values from each byte, its low nibble first.
    ///
    /// # Safety
    ///
    /// `LANES.div_ceil(2)` bytes at `from` are readable.
    unsafe fn load_nibbles(self, from: *const u8) -> Self::Vector;

    /// The high nibble of each byte, or the low.
    fn nibbles(self, bytes: Self::Bytes, high: bool) -> Self::Bytes;
    /// `levels[nibble]`, for bytes below 16.
    fn look_up(self, levels: &Levels, nibbles: Self::Bytes) -> Self::Bytes;
    fn or(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;

    fn unsigned(self, bytes: Self::Bytes) -> Self::Vector;
    fn signed(self, bytes: Self::Bytes) -> Self::Vector;
    /// E4M3 values, divided by 256.
    ///
    /// That is what their bits mean as an f16: sign-extended and shifted up by 7, all is in place
    /// but for a second copy of the sign at the top of the exponent. That bit should be set only
    /// for NaN, the one magnitude that carries into it when 1 is added, so `h ^ (h + 0x80) & 0x4000`
    /// mends it.
    fn e4m3_over_256(self, bytes: Self::Bytes) -> Self::Vector;
    fn e5m2(self, bytes: Self::Bytes) -> Self::Vector;
    fn splat_f16(self, half: u16) -> Self::Vector;
    /// `code * scale + bias`, rounded once.
    fn mul_add(self, code: Self::Vector, scale: Self::Vector, bias: Self::Vector) -> Self::Vector;

    /// The f16 in the low half of `pair`, and the one in the high half.
    #[inline(always)]
    fn splat_f16_pair(self, pair: u32) -> [Self::Vector; 2] {
        let (low, high) = ((pair & 0xffff) as u16, (pair >> 16) as u16);
        [self.splat_f16(low), self.splat_f16(high)]
    }

    /// The bytes from `offset` on.
    #[inline(always)]
    fn bytes(self, from: &[u8], offset: usize) -> Self::Bytes {
        // SAFETY: the slice has `LANES` bytes.
        unsafe { self.load_bytes(from[offset..offset + Self::LANES].as_ptr()) }
    }

    /// The first values of `from`.
    #[inline(always)]
    fn read(self, from: &[f32]) -> Self::Vector {
        // SAFETY: the slice has `LANES` values. Only little-endian targets have vector kernels.
        unsafe { self.load_f32(from[..Self::LANES].as_ptr().cast()) }
    }

    /// Sets the first values of `to`.
    #[inline(always)]
    fn write(self, to: &mut [f32], value: Self::Vector) {
        // SAFETY: the slice has `LANES` values.
        unsafe { self.store(to[..Self::LANES].as_mut_ptr(), value) }
    }
}
