//! The vector kernels: written once over [`Simd`] and [`Decode`](decode::Decode), and compiled
//! for each pair.
//!
//! An instruction set is one implementation of the first trait and of [`Codes`], and a codec one of
//! the second. Codecs whose scale may change along a row have loops of their own, in [`blocks`].
//!
//! There are no masks and no scalar tails. Columns do not affect each other, so a row's last
//! vector is moved back to end where the row ends, and the columns that it shares with the vector
//! before it are computed twice, to the same bits. Rows narrower than one vector go to
//! [`Simd::Narrower`].

#![allow(unsafe_code)]

#[cfg(all(
    target_arch = "aarch64",
    target_feature = "neon",
    target_endian = "little"
))]
mod arm;
mod blocks;
mod codes;
mod convert;
mod decode;
mod pool;
mod portable;
mod reduce;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

#[cfg(test)]
pub(crate) use portable::Portable;

use self::{codes::Codes, decode::with_codec};
use crate::{Codec, Rows, bags::Pooling, kernels::Backend, reference::Scalar};

core::cfg_select! {
    all(target_arch = "x86_64", target_feature = "sse2") => {
        pub(crate) use x86::{avx2, avx512};
    }
    _ => {
        pub(crate) fn avx2() -> crate::kernels::Detected {
            Err("not built for x86-64 with vector registers")
        }
        pub(crate) use avx2 as avx512;
    }
}

core::cfg_select! {
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little") => {
        pub(crate) use arm::neon;
    }
    _ => {
        pub(crate) fn neon() -> crate::kernels::Detected {
            Err("not built for little-endian AArch64 with NEON")
        }
    }
}

/// How many picks ahead a whole row is prefetched. Half as many is slower, and more is no faster.
const LOOKAHEAD: usize = 16;
/// How much of a coming row is asked for. The hardware's own prefetcher follows a longer one.
const PREFETCH_BYTES: usize = 512;
/// A table this small fits in a typical core's second-level cache.
const CACHED_BYTES: usize = 256 << 10;

/// The row to prefetch at each position of `picks`, for as long as there is one.
///
/// There are none for a small table whose rows are picked again and again: it is soon in the
/// cache, and then prefetches only take the place of loads.
fn rows_to_prefetch<'a>(rows: Rows<'_>, picks: &'a [u32]) -> &'a [u32] {
    if rows.bytes().len() <= CACHED_BYTES && picks.len() / 2 >= rows.count() {
        return &[];
    }
    picks.get(LOOKAHEAD..).unwrap_or_default()
}

/// Operations on a vector of `f32`. A value of the type is proof that the CPU has them.
///
/// Each lane gets the bits that the scalar reference gives, except that arithmetic may yield any
/// NaN. Methods are `#[inline(always)]`, and so is everything that calls them, up to
/// [`Simd::enter`]: outside it each instruction would be a function call.
trait Simd: Copy + Sync + core::panic::RefUnwindSafe {
    const LANES: usize;
    /// How many vectors the kernels may keep in registers. At most 32.
    const REGISTERS: usize = 16;
    type Vector: Copy;
    /// Takes the rows that are narrower than one vector. The chain ends at [`Narrow`].
    type Narrower: Backend;

    fn narrower(self) -> Self::Narrower;
    /// Runs `kernel` in a function that is compiled for this instruction set.
    fn enter(self, kernel: impl FnOnce());

    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `if next > best { next } else { best }`, with the bits of the one chosen.
    fn keep_greater(self, best: Self::Vector, next: Self::Vector) -> Self::Vector;
    /// `if value.is_nan() { with } else { value }`.
    fn replace_nan(self, value: Self::Vector, with: Self::Vector) -> Self::Vector;

    /// # Safety
    ///
    /// `4 * LANES` bytes at `from` are readable. Any alignment will do.
    unsafe fn load_f32(self, from: *const u8) -> Self::Vector;
    /// # Safety
    ///
    /// `2 * LANES` bytes at `from` are readable. Any alignment will do.
    unsafe fn load_f16(self, from: *const u8) -> Self::Vector;
    /// # Safety
    ///
    /// As for [`Simd::load_f16`].
    unsafe fn load_bf16(self, from: *const u8) -> Self::Vector;
    /// # Safety
    ///
    /// `LANES` values at `to` are writable.
    unsafe fn store(self, to: *mut f32, value: Self::Vector);
    /// Encodes one vector's worth of values as f16.
    ///
    /// # Safety
    ///
    /// `LANES` values at `from` are readable, and `2 * LANES` bytes at `to` are writable.
    unsafe fn encode_f16(self, from: *const f32, to: *mut u8);
}

impl<S: Codes> Backend for S {
    fn gather(&self, rows: Rows<'_>, picks: &[u32], out: &mut [f32]) {
        if rows.format().width() < S::LANES {
            return self.narrower().gather(rows, picks, out);
        }
        with_codec!(rows.format().codec(),
            D => convert::gather::<S, D>(*self, rows, picks, out),
            else blocks::gather(*self, rows, picks, out));
    }

    fn pool(&self, job: Pooling<'_>, out: &mut [f32]) {
        let format = job.rows().format();
        if format.width() < S::LANES {
            return self.narrower().pool(job, out);
        }
        with_codec!(format.codec(),
            D => pool::pool::<S, D>(*self, job, out),
            else blocks::pool(*self, job, out));
    }

    fn encode(&self, codec: Codec, values: &[f32], out: &mut [u8]) {
        convert::encode(*self, codec, values, out);
    }

    fn greatest(&self, picks: &[u32]) -> u32 {
        let mut greatest = 0;
        self.enter(
            #[inline(always)]
            || greatest = Scalar.greatest(picks),
        );
        greatest
    }
}

/// Takes rows of any width: floats in vectors of one lane, and the rest as the reference does.
struct Narrow;

impl Narrow {
    const SIMD: portable::Portable<1> = portable::Portable;
}

impl Backend for Narrow {
    fn gather(&self, rows: Rows<'_>, picks: &[u32], out: &mut [f32]) {
        with_codec!(rows.format().codec(),
            floats: D => convert::gather::<_, D>(Self::SIMD, rows, picks, out),
            else Scalar.gather(rows, picks, out));
    }

    fn pool(&self, job: Pooling<'_>, out: &mut [f32]) {
        with_codec!(job.rows().format().codec(),
            floats: D => pool::pool::<_, D>(Self::SIMD, job, out),
            else Scalar.pool(job, out));
    }

    fn encode(&self, codec: Codec, values: &[f32], out: &mut [u8]) {
        Scalar.encode(codec, values, out);
    }
}
