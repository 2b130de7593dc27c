//! NEON on little-endian AArch64.

#![allow(unsafe_code)]

use core::{
    arch::aarch64::*,
    array,
};

use super::Lanes;

/// This module is compiled only for targets that always have NEON.
#[derive(Clone, Copy)]
pub(in crate::operations) struct Neon;

impl Lanes for Neon {
    const WIDTH: usize = 4;
    // Twenty-four sums and four vectors of the panel leave four registers for the rows.
    const TILE_ROWS: usize = 6;
    type Vector = float32x4_t;
    type Mask = uint32x4_t;

    on_registers! {
        fn splat(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn sub(a: float32x4_t, b: float32x4_t) -> float32x4_t { vsubq_f32(a, b) }
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t { vdivq_f32(a, b) }
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
            vfmaq_f32(c, a, b)
        }
        fn sqrt(value: float32x4_t) -> float32x4_t { vsqrtq_f32(value) }
        fn abs(value: float32x4_t) -> float32x4_t { vabsq_f32(value) }
        fn sum(value: float32x4_t) -> f32 {
            vpadds_f32(vadd_f32(vget_low_f32(value), vget_high_f32(value)))
        }
        fn less(a: float32x4_t, b: float32x4_t) -> uint32x4_t { vcltq_f32(a, b) }
        fn less_or_equal(a: float32x4_t, b: float32x4_t) -> uint32x4_t { vcleq_f32(a, b) }
        fn and(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { vandq_u32(a, b) }
        fn select(mask: uint32x4_t, set: float32x4_t, clear: float32x4_t) -> float32x4_t {
            vbslq_f32(mask, set, clear)
        }
        fn bits(mask: uint32x4_t) -> u32 {
            let weights = vcombine_u32(vcreate_u32(2 << 32 | 1), vcreate_u32(8 << 32 | 4));
            vaddvq_u32(vandq_u32(mask, weights))
        }
        fn signs(value: float32x4_t) -> u32 { Neon.bits(vcltzq_s32(vreinterpretq_s32_f32(value))) }
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> float32x4_t {
        // SAFETY: the target has NEON, and the slice is cut to the 4 values read.
        unsafe { vld1q_f32(from[..4].as_ptr()) }
    }

    #[inline(always)]
    fn load_padded(self, from: &[f32]) -> float32x4_t {
        self.load(&array::from_fn::<_, 4, _>(|lane| from.get(lane).copied().unwrap_or(0.0)))
    }

    #[inline(always)]
    fn gather(self, table: &[f32], indices: &[u32]) -> float32x4_t {
        self.load(&array::from_fn::<_, 4, _>(|lane| table[indices[lane] as usize]))
    }

    #[inline(always)]
    fn store(self, value: float32x4_t, to: &mut [f32]) {
        // SAFETY: the target has NEON, and the slice is cut to the 4 values written.
        unsafe { vst1q_f32(to[..4].as_mut_ptr(), value) }
    }
}
