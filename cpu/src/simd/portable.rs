//! Vectors of any length, in plain Rust. One lane serves the narrowest rows; more let the tests
//! run the kernels at lengths that the CPU at hand lacks.

#![allow(unsafe_code)]

use core::array;

use super::{Narrow, Simd, codes::Codes};
use crate::codec::{Fp8, decode_bf16, decode_f16, encode_f16, fused, gguf::Levels};

#[derive(Clone, Copy)]
pub(crate) struct Portable<const L: usize>;

impl<const L: usize> Simd for Portable<L> {
    const LANES: usize = L;
    // Sixteen lanes stand in for AVX-512.
    const REGISTERS: usize = if L == 16 { 32 } else { 16 };
    type Vector = [f32; L];
    type Narrower = Narrow;

    fn narrower(self) -> Narrow {
        Narrow
    }

    #[inline(always)]
    fn enter(self, kernel: impl FnOnce()) {
        kernel();
    }

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; L] {
        [value; L]
    }

    #[inline(always)]
    fn add(self, a: [f32; L], b: [f32; L]) -> [f32; L] {
        array::from_fn(|i| a[i] + b[i])
    }

    #[inline(always)]
    fn mul(self, a: [f32; L], b: [f32; L]) -> [f32; L] {
        array::from_fn(|i| a[i] * b[i])
    }

    #[inline(always)]
    fn div(self, a: [f32; L], b: [f32; L]) -> [f32; L] {
        array::from_fn(|i| a[i] / b[i])
    }

    #[inline(always)]
    fn keep_greater(self, best: [f32; L], next: [f32; L]) -> [f32; L] {
        array::from_fn(|i| if next[i] > best[i] { next[i] } else { best[i] })
    }

    #[inline(always)]
    fn replace_nan(self, value: [f32; L], with: [f32; L]) -> [f32; L] {
        array::from_fn(|i| if value[i].is_nan() { with[i] } else { value[i] })
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const u8) -> [f32; L] {
        // SAFETY: the caller vouches for `4 * L` bytes, and byte arrays need no alignment.
        unsafe { from.cast::<[[u8; 4]; L]>().read() }.map(f32::from_le_bytes)
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> [f32; L] {
        // SAFETY: the caller vouches for `2 * L` bytes, and byte arrays need no alignment.
        unsafe { from.cast::<[[u8; 2]; L]>().read() }.map(|le| decode_f16(u16::from_le_bytes(le)))
    }

    #[inline(always)]
    unsafe fn load_bf16(self, from: *const u8) -> [f32; L] {
        // SAFETY: the caller vouches for `2 * L` bytes, and byte arrays need no alignment.
        unsafe { from.cast::<[[u8; 2]; L]>().read() }.map(|le| decode_bf16(u16::from_le_bytes(le)))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: [f32; L]) {
        // SAFETY: the caller vouches for `L` values, and an array is aligned as its elements are.
        unsafe { to.cast::<[f32; L]>().write(value) }
    }

    #[inline(always)]
    unsafe fn encode_f16(self, from: *const f32, to: *mut u8) {
        // SAFETY: the caller vouches for `L` values at `from` and `2 * L` bytes at `to`.
        unsafe {
            let halves = from
                .cast::<[f32; L]>()
                .read()
                .map(|value| encode_f16(value).to_le_bytes());
            to.cast::<[[u8; 2]; L]>().write(halves);
        }
    }
}

impl<const L: usize> Codes for Portable<L> {
    type Bytes = [u8; L];

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> [u8; L] {
        // SAFETY: the caller vouches for `L` bytes.
        unsafe { from.cast::<[u8; L]>().read() }
    }

    #[inline(always)]
    unsafe fn load_nibbles(self, from: *const u8) -> [f32; L] {
        // SAFETY: the caller vouches for a byte for every two lanes.
        array::from_fn(|i| f32::from(unsafe { *from.add(i / 2) } >> (i % 2 * 4) & 15))
    }

    #[inline(always)]
    fn nibbles(self, bytes: [u8; L], high: bool) -> [u8; L] {
        bytes.map(|byte| if high { byte >> 4 } else { byte & 15 })
    }

    #[inline(always)]
    fn look_up(self, levels: &Levels, nibbles: [u8; L]) -> [u8; L] {
        nibbles.map(|nibble| levels[usize::from(nibble)].cast_unsigned())
    }

    #[inline(always)]
    fn or(self, a: [u8; L], b: [u8; L]) -> [u8; L] {
        array::from_fn(|i| a[i] | b[i])
    }

    #[inline(always)]
    fn unsigned(self, bytes: [u8; L]) -> [f32; L] {
        bytes.map(f32::from)
    }

    #[inline(always)]
    fn signed(self, bytes: [u8; L]) -> [f32; L] {
        bytes.map(|byte| f32::from(byte.cast_signed()))
    }

    #[inline(always)]
    fn e4m3_over_256(self, bytes: [u8; L]) -> [f32; L] {
        bytes.map(|byte| Fp8::E4M3.decode(byte) / 256.0)
    }

    #[inline(always)]
    fn e5m2(self, bytes: [u8; L]) -> [f32; L] {
        bytes.map(|byte| Fp8::E5M2.decode(byte))
    }

    #[inline(always)]
    fn splat_f16(self, half: u16) -> [f32; L] {
        [decode_f16(half); L]
    }

    #[inline(always)]
    fn mul_add(self, code: [f32; L], scale: [f32; L], bias: [f32; L]) -> [f32; L] {
        array::from_fn(|i| fused(code[i], scale[i], bias[i]))
    }
}
