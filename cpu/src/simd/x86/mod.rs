//! AVX2 with F16C and FMA, and AVX-512F.

#![allow(unsafe_code)]

mod codes;

use core::arch::x86_64::*;

use super::{Narrow, Simd};
use crate::kernels::Detected;

core::cfg_select! {
    feature = "std" => {
        const NO_AVX2: &str = "the CPU or the operating system lacks AVX2, F16C or FMA";
        const NO_AVX512: &str = "the CPU or the operating system lacks AVX-512F";
    }
    _ => {
        const NO_AVX2: &str = "built with neither the `std` feature nor AVX2, F16C and FMA enabled";
        const NO_AVX512: &str = "built with neither the `std` feature nor AVX-512F enabled";
    }
}

/// Made only once the CPU is known to have AVX2, F16C and FMA.
#[derive(Clone, Copy)]
struct Avx2;

/// Made only once the CPU is known to have AVX-512F, and what the compiler takes that to imply:
/// AVX2, F16C and FMA.
#[derive(Clone, Copy)]
struct Avx512;

pub(crate) fn avx2() -> Detected {
    if has!("avx2", "f16c", "fma") {
        Ok(&Avx2)
    } else {
        Err(NO_AVX2)
    }
}

pub(crate) fn avx512() -> Detected {
    if has!("avx512f", "avx2", "f16c", "fma") {
        Ok(&Avx512)
    } else {
        Err(NO_AVX512)
    }
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    type Vector = __m256;
    type Narrower = Narrow;

    fn narrower(self) -> Narrow {
        Narrow
    }

    #[inline(always)]
    fn enter(self, kernel: impl FnOnce()) {
        #[target_feature(enable = "avx2,f16c,fma")]
        fn enabled(kernel: impl FnOnce()) {
            kernel();
        }
        // SAFETY: `self` proves AVX2, F16C and FMA.
        unsafe { enabled(kernel) }
    }

    on_registers! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn keep_greater(best: __m256, next: __m256) -> __m256 {
            // On a tie or a NaN the instruction returns its second operand, unchanged.
            _mm256_max_ps(next, best)
        }
        fn replace_nan(value: __m256, with: __m256) -> __m256 {
            _mm256_blendv_ps(value, with, _mm256_cmp_ps::<_CMP_UNORD_Q>(value, value))
        }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const u8) -> __m256 {
        // SAFETY: `self` proves AVX2, and the caller vouches for the 32 bytes read.
        unsafe { _mm256_loadu_ps(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> __m256 {
        // SAFETY: `self` proves F16C, and the caller vouches for the 16 bytes read.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(self, from: *const u8) -> __m256 {
        // SAFETY: `self` proves AVX2, and the caller vouches for the 16 bytes read.
        unsafe {
            // The load does the broadcast for nothing, so this is one shuffle where widening and
            // shifting would be two.
            let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast()));
            #[rustfmt::skip]
            let to_upper_halves = _mm256_setr_epi8(
                -1, -1, 0, 1, -1, -1,  2,  3, -1, -1,  4,  5, -1, -1,  6,  7,
                -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15,
            );
            _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, to_upper_halves))
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m256) {
        // SAFETY: `self` proves AVX2, and the caller vouches for the 8 values written.
        unsafe { _mm256_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn encode_f16(self, from: *const f32, to: *mut u8) {
        // SAFETY: `self` proves F16C, and the caller vouches for 8 values and 16 bytes.
        unsafe {
            let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(from));
            _mm_storeu_si128(to.cast(), halves);
        }
    }
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    type Vector = __m512;
    type Narrower = Avx2;

    fn narrower(self) -> Avx2 {
        Avx2
    }

    #[inline(always)]
    fn enter(self, kernel: impl FnOnce()) {
        #[target_feature(enable = "avx512f")]
        fn enabled(kernel: impl FnOnce()) {
            kernel();
        }
        // SAFETY: `self` proves AVX-512F.
        unsafe { enabled(kernel) }
    }

    on_registers! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn keep_greater(best: __m512, next: __m512) -> __m512 {
            // On a tie or a NaN the instruction returns its second operand, unchanged.
            _mm512_max_ps(next, best)
        }
        fn replace_nan(value: __m512, with: __m512) -> __m512 {
            _mm512_mask_mov_ps(value, _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(value, value), with)
        }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const u8) -> __m512 {
        // SAFETY: `self` proves AVX-512F, and the caller vouches for the 64 bytes read.
        unsafe { _mm512_loadu_ps(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> __m512 {
        // SAFETY: `self` proves AVX-512F, and the caller vouches for the 32 bytes read.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(self, from: *const u8) -> __m512 {
        // SAFETY: `self` proves AVX-512F, and the caller vouches for the 32 bytes read.
        unsafe {
            let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m512) {
        // SAFETY: `self` proves AVX-512F, and the caller vouches for the 16 values written.
        unsafe { _mm512_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn encode_f16(self, from: *const f32, to: *mut u8) {
        // SAFETY: `self` proves AVX-512F, and the caller vouches for 16 values and 32 bytes.
        unsafe {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_loadu_ps(from));
            _mm256_storeu_si256(to.cast(), halves);
        }
    }
}
