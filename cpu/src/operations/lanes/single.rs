//! One lane in plain Rust, for CPUs with no vector instruction set that is supported.

use super::Lanes;

#[derive(Clone, Copy, Default)]
pub(in crate::operations) struct Single<const TILE_ROWS: usize>;

impl<const TILE_ROWS: usize> Lanes for Single<TILE_ROWS> {
    const WIDTH: usize = 1;
    const TILE_ROWS: usize = TILE_ROWS;
    type Vector = f32;
    type Mask = bool;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> f32 {
        from[0]
    }

    #[inline(always)]
    fn load_padded(self, from: &[f32]) -> f32 {
        from.first().copied().unwrap_or(0.0)
    }

    #[inline(always)]
    fn gather(self, table: &[f32], indices: &[u32]) -> f32 {
        table[indices[0] as usize]
    }

    #[inline(always)]
    fn store(self, value: f32, to: &mut [f32]) {
        to[0] = value;
    }

    #[inline(always)]
    fn add(self, a: f32, b: f32) -> f32 {
        a + b
    }

    #[inline(always)]
    fn sub(self, a: f32, b: f32) -> f32 {
        a - b
    }

    #[inline(always)]
    fn mul(self, a: f32, b: f32) -> f32 {
        a * b
    }

    #[inline(always)]
    fn div(self, a: f32, b: f32) -> f32 {
        a / b
    }

    #[inline(always)]
    fn mul_add(self, a: f32, b: f32, c: f32) -> f32 {
        libm::fmaf(a, b, c)
    }

    #[inline(always)]
    fn sqrt(self, value: f32) -> f32 {
        libm::sqrtf(value)
    }

    #[inline(always)]
    fn abs(self, value: f32) -> f32 {
        value.abs()
    }

    #[inline(always)]
    fn sum(self, value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn less(self, a: f32, b: f32) -> bool {
        a < b
    }

    #[inline(always)]
    fn less_or_equal(self, a: f32, b: f32) -> bool {
        a <= b
    }

    #[inline(always)]
    fn and(self, a: bool, b: bool) -> bool {
        a & b
    }

    #[inline(always)]
    fn select(self, mask: bool, set: f32, clear: f32) -> f32 {
        if mask { set } else { clear }
    }

    #[inline(always)]
    fn bits(self, mask: bool) -> u32 {
        u32::from(mask)
    }

    #[inline(always)]
    fn signs(self, value: f32) -> u32 {
        value.to_bits() >> 31
    }
}
