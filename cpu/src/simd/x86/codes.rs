//! Quantised rows on x86. Both instruction sets keep their bytes in one 128-bit register.

#![allow(unsafe_code)]

use core::arch::x86_64::*;

use super::{Avx2, Avx512};
use crate::{codec::gguf::Levels, simd::codes::Codes};

impl Codes for Avx2 {
    type Bytes = __m128i;

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> __m128i {
        // SAFETY: the caller vouches for the 8 bytes read.
        unsafe { _mm_loadl_epi64(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_nibbles(self, from: *const u8) -> __m256 {
        // SAFETY: `self` proves AVX2, and the caller vouches for the 4 bytes read.
        unsafe {
            let all = _mm256_set1_epi32(from.cast::<i32>().read_unaligned());
            let own = _mm256_srlv_epi32(all, _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
            _mm256_cvtepi32_ps(_mm256_and_si256(own, _mm256_set1_epi32(15)))
        }
    }

    #[inline(always)]
    fn nibbles(self, bytes: __m128i, high: bool) -> __m128i {
        // SAFETY: every x86-64 CPU has SSE2.
        unsafe {
            let shifted = _mm_srli_epi16::<4>(bytes);
            _mm_and_si128(if high { shifted } else { bytes }, _mm_set1_epi8(15))
        }
    }

    #[inline(always)]
    fn look_up(self, levels: &Levels, nibbles: __m128i) -> __m128i {
        // SAFETY: `self` proves AVX2, and `levels` is the 16 bytes read.
        unsafe { _mm_shuffle_epi8(_mm_loadu_si128(levels.as_ptr().cast()), nibbles) }
    }

    #[inline(always)]
    fn or(self, a: __m128i, b: __m128i) -> __m128i {
        // SAFETY: every x86-64 CPU has SSE2.
        unsafe { _mm_or_si128(a, b) }
    }

    #[inline(always)]
    fn unsigned(self, bytes: __m128i) -> __m256 {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)) }
    }

    #[inline(always)]
    fn signed(self, bytes: __m128i) -> __m256 {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)) }
    }

    #[inline(always)]
    fn e4m3_over_256(self, bytes: __m128i) -> __m256 {
        // SAFETY: `self` proves AVX2 and F16C.
        unsafe {
            let halves = _mm_slli_epi16::<7>(_mm_cvtepi8_epi16(bytes));
            let next = _mm_add_epi16(halves, _mm_set1_epi16(0x80));
            let mend = _mm_and_si128(next, _mm_set1_epi16(0x4000));
            _mm256_cvtph_ps(_mm_xor_si128(halves, mend))
        }
    }

    #[inline(always)]
    fn e5m2(self, bytes: __m128i) -> __m256 {
        // SAFETY: `self` proves F16C.
        unsafe { _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), bytes)) }
    }

    #[inline(always)]
    fn splat_f16(self, half: u16) -> __m256 {
        // SAFETY: `self` proves F16C.
        unsafe { _mm256_cvtph_ps(_mm_set1_epi16(half.cast_signed())) }
    }

    #[inline(always)]
    fn splat_f16_pair(self, pair: u32) -> [__m256; 2] {
        // SAFETY: `self` proves AVX2 and F16C.
        unsafe {
            let both = _mm256_cvtph_ps(_mm_set1_epi32(pair.cast_signed()));
            [_mm256_moveldup_ps(both), _mm256_movehdup_ps(both)]
        }
    }

    #[inline(always)]
    fn mul_add(self, code: __m256, scale: __m256, bias: __m256) -> __m256 {
        // SAFETY: `self` proves FMA.
        unsafe { _mm256_fmadd_ps(code, scale, bias) }
    }
}

impl Codes for Avx512 {
    type Bytes = __m128i;

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> __m128i {
        // SAFETY: the caller vouches for the 16 bytes read.
        unsafe { _mm_loadu_si128(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_nibbles(self, from: *const u8) -> __m512 {
        // SAFETY: the caller vouches for the 8 bytes read, and every x86-64 CPU has SSE2.
        let in_order = unsafe {
            let bytes = Avx2.load_bytes(from);
            _mm_unpacklo_epi8(bytes, _mm_srli_epi16::<4>(bytes))
        };
        self.unsigned(self.nibbles(in_order, false))
    }

    #[inline(always)]
    fn nibbles(self, bytes: __m128i, high: bool) -> __m128i {
        Avx2.nibbles(bytes, high)
    }

    #[inline(always)]
    fn look_up(self, levels: &Levels, nibbles: __m128i) -> __m128i {
        Avx2.look_up(levels, nibbles)
    }

    #[inline(always)]
    fn or(self, a: __m128i, b: __m128i) -> __m128i {
        Avx2.or(a, b)
    }

    #[inline(always)]
    fn unsigned(self, bytes: __m128i) -> __m512 {
        // SAFETY: `self` proves AVX-512F.
        unsafe { _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes)) }
    }

    #[inline(always)]
    fn signed(self, bytes: __m128i) -> __m512 {
        // SAFETY: `self` proves AVX-512F.
        unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(bytes)) }
    }

    #[inline(always)]
    fn e4m3_over_256(self, bytes: __m128i) -> __m512 {
        // SAFETY: `self` proves AVX-512F and AVX2.
        unsafe {
            let halves = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(bytes));
            let next = _mm256_add_epi16(halves, _mm256_set1_epi16(0x80));
            let mend = _mm256_and_si256(next, _mm256_set1_epi16(0x4000));
            _mm512_cvtph_ps(_mm256_xor_si256(halves, mend))
        }
    }

    #[inline(always)]
    fn e5m2(self, bytes: __m128i) -> __m512 {
        // SAFETY: `self` proves AVX-512F and AVX2.
        unsafe { _mm512_cvtph_ps(_mm256_slli_epi16::<8>(_mm256_cvtepu8_epi16(bytes))) }
    }

    #[inline(always)]
    fn splat_f16(self, half: u16) -> __m512 {
        // SAFETY: `self` proves AVX-512F and AVX2.
        unsafe { _mm512_cvtph_ps(_mm256_set1_epi16(half.cast_signed())) }
    }

    #[inline(always)]
    fn splat_f16_pair(self, pair: u32) -> [__m512; 2] {
        // SAFETY: `self` proves AVX-512F and AVX2.
        unsafe {
            let both = _mm512_cvtph_ps(_mm256_set1_epi32(pair.cast_signed()));
            [_mm512_moveldup_ps(both), _mm512_movehdup_ps(both)]
        }
    }

    #[inline(always)]
    fn mul_add(self, code: __m512, scale: __m512, bias: __m512) -> __m512 {
        // SAFETY: `self` proves AVX-512F.
        unsafe { _mm512_fmadd_ps(code, scale, bias) }
    }
}
