//! Sixteen lanes of `f32` on every instruction set.
//!
//! Kernels are written once over [`Lanes`], and always see [`LANES`] of them: a [`Pair`] joins
//! narrower registers. So sums are taken in one order everywhere, and give the same bits.

mod pair;
mod single;

use pair::Pair;
use single::Single;

use crate::Kernels;

pub(super) const LANES: usize = 16;
/// The greatest [`Lanes::TILE_ROWS`], and a multiple of each.
pub(super) const MAX_TILE_ROWS: usize = 12;

/// Operations on a vector of `f32`. A value of the type is proof that the CPU has them.
///
/// Each lane is rounded as IEEE 754 says, but may yield any NaN. Methods are `#[inline(always)]`,
/// and so is everything that calls them, up to [`with_lanes`]: outside it each instruction would
/// be a function call.
pub(super) trait Lanes: Copy {
    const WIDTH: usize;
    /// How many sums of sixteen lanes a matrix product keeps in registers.
    const TILE_ROWS: usize;
    type Vector: Copy;
    type Mask: Copy;

    /// Runs `kernel` in a function that is compiled for this instruction set.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;
    /// Panics if there are fewer than `WIDTH` values.
    fn load(self, from: &[f32]) -> Self::Vector;
    /// Fills the lanes that `from` is too short for with zeros.
    fn load_padded(self, from: &[f32]) -> Self::Vector;
    /// `table[index]` for each of the first `WIDTH` indices. One that is out of range may panic,
    /// or yield any value of the table.
    fn gather(self, table: &[f32], indices: &[u32]) -> Self::Vector;
    /// Panics if there is room for fewer than `WIDTH` values.
    fn store(self, value: Self::Vector, to: &mut [f32]);

    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    fn sqrt(self, value: Self::Vector) -> Self::Vector;
    fn abs(self, value: Self::Vector) -> Self::Vector;
    /// Adds the upper half of the lanes to the lower half, until one is left.
    fn sum(self, value: Self::Vector) -> f32;

    fn less(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    fn less_or_equal(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    fn and(self, a: Self::Mask, b: Self::Mask) -> Self::Mask;
    fn select(self, mask: Self::Mask, set: Self::Vector, clear: Self::Vector) -> Self::Vector;
    /// Bit `i` is lane `i`.
    fn bits(self, mask: Self::Mask) -> u32;
    /// Bit `i` is the sign bit of lane `i`.
    fn signs(self, value: Self::Vector) -> u32;
}

/// What [`Lanes::bits`] gives when all sixteen are set.
pub(super) const ALL_LANES: u32 = (1 << LANES) - 1;

/// The lanes whose bits are set, lowest first.
#[inline(always)]
pub(super) fn set_lanes(mut bits: u32) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lane = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lane
    })
}

type Portable<const TILE_ROWS: usize> = Pair<Pair<Pair<Pair<Single<TILE_ROWS>>>>>;

/// Declares [`Isa`] and [`with_lanes`] for the instruction sets of one architecture.
macro_rules! instruction_sets {
    ($($name:literal => $variant:ident($lanes:ty) if $detect:expr,)*) => {
        /// An instruction set that this CPU has.
        #[derive(Clone, Copy)]
        pub(super) enum Isa {
            $($variant($lanes),)*
            Portable(Portable<2>),
            /// AVX-512's shape of tile, for tests on a CPU that lacks it.
            #[cfg(test)]
            Tall(Portable<MAX_TILE_ROWS>),
        }

        impl Isa {
            pub(super) fn of(kernels: Kernels) -> Self {
                let found = match kernels.name() {
                    $($name => $detect.map(Self::$variant),)*
                    #[cfg(test)]
                    "tall" => Some(Self::Tall(Portable::default())),
                    _ => None,
                };
                found.unwrap_or(Self::Portable(Portable::default()))
            }
        }

        /// Evaluates `$kernel` in a function that is compiled for `$isa`, with its `$bound` lanes.
        macro_rules! with_lanes {
            ($isa:expr, $bound:ident => $kernel:expr) => {
                match $isa {
                    $(Isa::$variant($bound) => $bound.enter(#[inline(always)] || $kernel),)*
                    Isa::Portable($bound) => $bound.enter(#[inline(always)] || $kernel),
                    #[cfg(test)]
                    Isa::Tall($bound) => $bound.enter(#[inline(always)] || $kernel),
                }
            };
        }
        pub(super) use with_lanes;
    };
}

core::cfg_select! {
    all(target_arch = "x86_64", target_feature = "sse2") => {
        mod x86;
        pub(super) use x86::sqrt;
        instruction_sets! {
            "avx512" => Avx512(x86::Avx512) if x86::Avx512::detect(),
            "avx2" => Avx2(Pair<x86::Avx2>) if x86::Avx2::detect().map(Pair),
        }
    }
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little") => {
        mod arm;
        pub(super) use libm::sqrt;
        instruction_sets! {
            "neon" => Neon(Pair<Pair<arm::Neon>>) if Some(Pair(Pair(arm::Neon))),
        }
    }
    _ => {
        pub(super) use libm::sqrt;
        instruction_sets! {}
    }
}
