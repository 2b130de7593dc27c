//! AVX2 with FMA, and AVX-512F.

#![allow(unsafe_code)]

use core::arch::x86_64::*;

use super::Lanes;

/// Made only once the CPU is known to have AVX2 and FMA.
#[derive(Clone, Copy)]
pub(in crate::operations) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        has!("avx2", "fma").then_some(Self(()))
    }
}

/// Made only once the CPU is known to have AVX-512F, and what the compiler takes that to imply.
#[derive(Clone, Copy)]
pub(in crate::operations) struct Avx512(Avx2);

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        has!("avx512f", "avx2", "f16c", "fma").then_some(Self(Avx2(())))
    }
}

/// `libm`'s has the legacy SSE encoding, which stalls for hundreds of cycles amid AVX code.
#[inline(always)]
pub(in crate::operations) fn sqrt(value: f64) -> f64 {
    // SAFETY: this module is compiled only for targets that have SSE2.
    unsafe { _mm_cvtsd_f64(_mm_sqrt_pd(_mm_set_sd(value))) }
}

/// The last index of `table` that a gather can reach. Panics if it has none.
#[inline(always)]
fn last_index(table: &[f32]) -> i32 {
    assert!(!table.is_empty());
    i32::try_from(table.len() - 1).unwrap_or(i32::MAX)
}

impl Lanes for Avx2 {
    const WIDTH: usize = 8;
    // Twelve sums, two vectors of the panel and two broadcasts fill the sixteen registers.
    const TILE_ROWS: usize = 6;
    type Vector = __m256;
    type Mask = __m256;

    on_registers! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn sqrt(value: __m256) -> __m256 { _mm256_sqrt_ps(value) }
        fn abs(value: __m256) -> __m256 { _mm256_andnot_ps(_mm256_set1_ps(-0.0), value) }
        fn sum(value: __m256) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps::<1>(value));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn less(a: __m256, b: __m256) -> __m256 { _mm256_cmp_ps::<_CMP_LT_OQ>(a, b) }
        fn less_or_equal(a: __m256, b: __m256) -> __m256 { _mm256_cmp_ps::<_CMP_LE_OQ>(a, b) }
        fn and(a: __m256, b: __m256) -> __m256 { _mm256_and_ps(a, b) }
        fn select(mask: __m256, set: __m256, clear: __m256) -> __m256 {
            _mm256_blendv_ps(clear, set, mask)
        }
        fn bits(mask: __m256) -> u32 { _mm256_movemask_ps(mask).cast_unsigned() }
        fn signs(value: __m256) -> u32 { _mm256_movemask_ps(value).cast_unsigned() }
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves AVX2 and FMA.
        unsafe { enabled(kernel) }
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> __m256 {
        // SAFETY: `self` proves AVX2, and the slice is cut to the 8 values read.
        unsafe { _mm256_loadu_ps(from[..8].as_ptr()) }
    }

    #[inline(always)]
    fn load_padded(self, from: &[f32]) -> __m256 {
        const MASKS: &[i32; 16] = &[-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
        let mask = &MASKS[8 - from.len().min(8)..][..8];
        // SAFETY: `self` proves AVX2. `mask` is 32 bytes, and sets no lane beyond `from`; the
        // lanes that it leaves clear are not read.
        unsafe { _mm256_maskload_ps(from.as_ptr(), _mm256_loadu_si256(mask.as_ptr().cast())) }
    }

    #[inline(always)]
    fn gather(self, table: &[f32], indices: &[u32]) -> __m256 {
        // SAFETY: `self` proves AVX2, the slice is cut to the 8 indices read, and each is held to
        // the table's last.
        unsafe {
            let indices = _mm256_loadu_si256(indices[..8].as_ptr().cast());
            let indices = _mm256_min_epu32(indices, _mm256_set1_epi32(last_index(table)));
            _mm256_i32gather_ps::<4>(table.as_ptr(), indices)
        }
    }

    #[inline(always)]
    fn store(self, value: __m256, to: &mut [f32]) {
        // SAFETY: `self` proves AVX2, and the slice is cut to the 8 values written.
        unsafe { _mm256_storeu_ps(to[..8].as_mut_ptr(), value) }
    }
}

impl Lanes for Avx512 {
    const WIDTH: usize = 16;
    // Two units with a latency of four need eight sums in flight; more would run out of pointers.
    const TILE_ROWS: usize = 12;
    type Vector = __m512;
    type Mask = u16;

    on_registers! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn sqrt(value: __m512) -> __m512 { _mm512_sqrt_ps(value) }
        fn abs(value: __m512) -> __m512 { _mm512_abs_ps(value) }
        fn less(a: __m512, b: __m512) -> u16 { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b) }
        fn less_or_equal(a: __m512, b: __m512) -> u16 { _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b) }
        fn and(a: u16, b: u16) -> u16 { _mm512_kand(a, b) }
        fn select(mask: u16, set: __m512, clear: __m512) -> __m512 {
            _mm512_mask_blend_ps(mask, clear, set)
        }
        fn signs(value: __m512) -> u32 {
            _mm512_cmplt_epi32_mask(_mm512_castps_si512(value), _mm512_setzero_si512()).into()
        }
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves AVX-512F.
        unsafe { enabled(kernel) }
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> __m512 {
        // SAFETY: `self` proves AVX-512F, and the slice is cut to the 16 values read.
        unsafe { _mm512_loadu_ps(from[..16].as_ptr()) }
    }

    #[inline(always)]
    fn load_padded(self, from: &[f32]) -> __m512 {
        let mask = if from.len() < 16 { !(!0 << from.len()) } else { !0 };
        // SAFETY: `self` proves AVX-512F. `mask` sets no lane beyond `from`, and the lanes that it
        // leaves clear are not read.
        unsafe { _mm512_maskz_loadu_ps(mask, from.as_ptr()) }
    }

    #[inline(always)]
    fn gather(self, table: &[f32], indices: &[u32]) -> __m512 {
        // SAFETY: `self` proves AVX-512F, the slice is cut to the 16 indices read, and each is held
        // to the table's last.
        unsafe {
            let indices = _mm512_loadu_si512(indices[..16].as_ptr().cast());
            let indices = _mm512_min_epu32(indices, _mm512_set1_epi32(last_index(table)));
            _mm512_i32gather_ps::<4>(indices, table.as_ptr())
        }
    }

    #[inline(always)]
    fn store(self, value: __m512, to: &mut [f32]) {
        // SAFETY: `self` proves AVX-512F, and the slice is cut to the 16 values written.
        unsafe { _mm512_storeu_ps(to[..16].as_mut_ptr(), value) }
    }

    #[inline(always)]
    fn sum(self, value: __m512) -> f32 {
        // SAFETY: both types are sixteen `f32` in order, and allow any bits.
        let [low, high] = unsafe { core::mem::transmute::<__m512, [__m256; 2]>(value) };
        self.0.sum(self.0.add(low, high))
    }

    #[inline(always)]
    fn bits(self, mask: u16) -> u32 {
        mask.into()
    }
}
