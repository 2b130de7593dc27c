//! NEON on little-endian AArch64.

#![allow(unsafe_code)]

use core::arch::{aarch64::*, asm};

use super::{Simd, portable::Portable};
use crate::kernels::Detected;

/// This module is compiled only for targets that always have NEON.
#[derive(Clone, Copy)]
struct Neon;

pub(crate) fn neon() -> Detected {
    Ok(&Neon)
}

impl Simd for Neon {
    const LANES: usize = 4;
    type Vector = float32x4_t;
    type Narrower = Portable<1>;

    fn narrower(self) -> Portable<1> {
        Portable
    }

    #[inline(always)]
    fn enter(self, kernel: impl FnOnce()) {
        kernel();
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: the instruction changes no register or memory, and faults on no address.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    fn add(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vaddq_f32(a, b) }
    }

    #[inline(always)]
    fn mul(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vmulq_f32(a, b) }
    }

    #[inline(always)]
    fn div(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vdivq_f32(a, b) }
    }

    #[inline(always)]
    fn keep_greater(self, best: float32x4_t, next: float32x4_t) -> float32x4_t {
        // FMAX would pass on a later NaN, and prefer +0 to an earlier -0.
        // SAFETY: the target has NEON.
        unsafe { vbslq_f32(vcgtq_f32(next, best), next, best) }
    }

    #[inline(always)]
    fn replace_nan(self, value: float32x4_t, with: float32x4_t) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vbslq_f32(vceqq_f32(value, value), value, with) }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const u8) -> float32x4_t {
        // SAFETY: the target has NEON, and the caller vouches for the 16 bytes read.
        unsafe { vreinterpretq_f32_u8(vld1q_u8(from)) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> float32x4_t {
        // SAFETY: the target has NEON, and the caller vouches for the 8 bytes read.
        unsafe { vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from))) }
    }

    #[inline(always)]
    unsafe fn load_bf16(self, from: *const u8) -> float32x4_t {
        // SAFETY: the target has NEON, and the caller vouches for the 8 bytes read.
        unsafe { vreinterpretq_f32_u32(vshll_n_u16::<16>(vreinterpret_u16_u8(vld1_u8(from)))) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: float32x4_t) {
        // SAFETY: the target has NEON, and the caller vouches for the 4 values written.
        unsafe { vst1q_f32(to, value) }
    }

    #[inline(always)]
    unsafe fn encode_f16(self, from: *const f32, to: *mut u8) {
        // SAFETY: the target has NEON, and the caller vouches for 4 values and 8 bytes.
        unsafe { vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(vld1q_f32(from)))) }
    }
}
