//! NEON on little-endian AArch64.

#![allow(unsafe_code)]

use core::arch::aarch64::*;

use super::{Narrow, Simd, codes::Codes};
use crate::{codec::gguf::Levels, kernels::Detected};

/// This module is compiled only for targets that always have NEON.
#[derive(Clone, Copy)]
struct Neon;

pub(crate) fn neon() -> Detected {
    Ok(&Neon)
}

impl Simd for Neon {
    const LANES: usize = 4;
    type Vector = float32x4_t;
    type Narrower = Narrow;

    fn narrower(self) -> Narrow {
        Narrow
    }

    #[inline(always)]
    fn enter(self, kernel: impl FnOnce()) {
        kernel();
    }

    on_registers! {
        fn splat(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t { vdivq_f32(a, b) }
        fn keep_greater(best: float32x4_t, next: float32x4_t) -> float32x4_t {
            // FMAX would pass on a later NaN, and prefer +0 to an earlier -0.
            vbslq_f32(vcgtq_f32(next, best), next, best)
        }
        fn replace_nan(value: float32x4_t, with: float32x4_t) -> float32x4_t {
            vbslq_f32(vceqq_f32(value, value), value, with)
        }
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

impl Codes for Neon {
    /// Only the lower four lanes count.
    type Bytes = uint8x8_t;

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> uint8x8_t {
        // SAFETY: the target has NEON, and the caller vouches for the 4 bytes read.
        unsafe { vreinterpret_u8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned())) }
    }

    #[inline(always)]
    unsafe fn load_nibbles(self, from: *const u8) -> float32x4_t {
        // SAFETY: the target has NEON, the caller vouches for the 2 bytes read, and the array has
        // the 4 shifts that are loaded.
        unsafe {
            let all = vdupq_n_u32(from.cast::<u16>().read_unaligned().into());
            let own = vshlq_u32(all, vld1q_s32([0, -4, -8, -12].as_ptr()));
            vcvtq_f32_u32(vandq_u32(own, vdupq_n_u32(15)))
        }
    }

    #[inline(always)]
    fn nibbles(self, bytes: uint8x8_t, high: bool) -> uint8x8_t {
        // SAFETY: the target has NEON.
        unsafe {
            if high {
                vshr_n_u8::<4>(bytes)
            } else {
                vand_u8(bytes, vdup_n_u8(15))
            }
        }
    }

    #[inline(always)]
    fn look_up(self, levels: &Levels, nibbles: uint8x8_t) -> uint8x8_t {
        // SAFETY: the target has NEON, and `levels` is the 16 bytes read.
        unsafe { vqtbl1_u8(vld1q_u8(levels.as_ptr().cast()), nibbles) }
    }

    #[inline(always)]
    fn or(self, a: uint8x8_t, b: uint8x8_t) -> uint8x8_t {
        // SAFETY: the target has NEON.
        unsafe { vorr_u8(a, b) }
    }

    #[inline(always)]
    fn unsigned(self, bytes: uint8x8_t) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes)))) }
    }

    #[inline(always)]
    fn signed(self, bytes: uint8x8_t) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8(bytes))))) }
    }

    #[inline(always)]
    fn e4m3_over_256(self, bytes: uint8x8_t) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe {
            let halves = vget_low_s16(vshll_n_s8::<7>(vreinterpret_s8_u8(bytes)));
            let mend = vand_s16(vadd_s16(halves, vdup_n_s16(0x80)), vdup_n_s16(0x4000));
            vcvt_f32_f16(vreinterpret_f16_s16(veor_s16(halves, mend)))
        }
    }

    #[inline(always)]
    fn e5m2(self, bytes: uint8x8_t) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16(vshll_n_u8::<8>(bytes)))) }
    }

    #[inline(always)]
    fn splat_f16(self, half: u16) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(half))) }
    }

    #[inline(always)]
    fn mul_add(self, code: float32x4_t, scale: float32x4_t, bias: float32x4_t) -> float32x4_t {
        // SAFETY: the target has NEON.
        unsafe { vfmaq_f32(bias, code, scale) }
    }
}
