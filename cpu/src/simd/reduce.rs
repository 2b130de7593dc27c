//! The modes of pooling, as the vector kernels see them.

use super::Simd;
use crate::bags::CANONICAL_NAN;

/// What a [`Mode`](crate::Mode) does to one vector of columns.
pub(super) trait Reduce: Copy {
    /// Whether the first row is the starting value. Otherwise zero is.
    const STARTS_FROM_FIRST_ROW: bool = false;

    /// Takes in the row that was picked at `position`.
    fn step<S: Simd>(
        self,
        simd: S,
        so_far: S::Vector,
        row: S::Vector,
        position: usize,
    ) -> S::Vector;

    /// Turns the totals for a bag of `count` picks into its result.
    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, totals: &mut [S::Vector], _count: usize) {
        settle_nans(simd, totals);
    }
}

#[inline(always)]
fn settle_nans<S: Simd>(simd: S, sums: &mut [S::Vector]) {
    for sum in sums {
        *sum = simd.replace_nan(*sum, simd.splat(CANONICAL_NAN));
    }
}

/// Serves the mean too: each of these types multiplies the code to compile.
#[derive(Clone, Copy)]
pub(super) struct Sum {
    pub(super) mean: bool,
}
#[derive(Clone, Copy)]
pub(super) struct WeightedSum<'a>(pub(super) &'a [f32]);
#[derive(Clone, Copy)]
pub(super) struct Max;

impl Reduce for Sum {
    #[inline(always)]
    fn step<S: Simd>(self, simd: S, sum: S::Vector, row: S::Vector, _: usize) -> S::Vector {
        simd.add(sum, row)
    }

    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, sums: &mut [S::Vector], count: usize) {
        if self.mean && count > 1 {
            for sum in &mut *sums {
                *sum = simd.div(*sum, simd.splat(count as f32));
            }
        }
        settle_nans(simd, sums);
    }
}

impl Reduce for WeightedSum<'_> {
    #[inline(always)]
    fn step<S: Simd>(self, simd: S, sum: S::Vector, row: S::Vector, position: usize) -> S::Vector {
        simd.add(sum, simd.mul(row, simd.splat(self.0[position])))
    }
}

impl Reduce for Max {
    const STARTS_FROM_FIRST_ROW: bool = true;

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, best: S::Vector, row: S::Vector, _: usize) -> S::Vector {
        simd.keep_greater(best, row)
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, _: &mut [S::Vector], _: usize) {}
}
