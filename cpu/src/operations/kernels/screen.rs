//! Rules out most rows of a search at the speed of a matrix product, and no row wrongly.
//!
//! The product gives `s`, near to `q·r`, for sixteen queries at once. Distances made from it would
//! cancel, and would differ from those of a lone query. So it only yields a bound: a row is
//! dropped when it is certainly further than the query's `k`th best so far, `worst`. Any other row
//! is measured as [`Metric`] defines.
//!
//! With `n` columns and `u = 2⁻²⁴`, `s` is within `n u |q| |r|` of `q·r`. A defined distance or a
//! sum of squares passes through at most `n / 16 + 8` roundings. So `e = (2 n + 64) u` covers all
//! of those and the few roundings below, and a row may be dropped if:
//!
//! | Metric | Bound | As `s + row × query < bar` |
//! |---|---|---|
//! | L2 | `(1 - e)(q·q + r·r) - 2 s > worst` | `s + (e - 1) r·r / 2 × 1 < ((1 - e) q·q - worst) / 2` |
//! | Cosine | `1 - s / (‖q‖ ‖r‖) - e > worst` | `s + ‖r‖ × ‖q‖ (worst - 1 + e) < 0` |
//! | Dot | `-s - e ‖q‖ ‖r‖ > worst` | `s + ‖r‖ × e ‖q‖ < -worst` |
//!
//! Those errors are relative only while nothing overflows or underflows. A vector that might
//! overflow gets NaN for its term, so the test fails and it is measured. [`TINY`] sees to underflow.

use alloc::vec::Vec;

use super::{
    best::Best,
    blocks::MAX_BLOCK_ROWS,
    distances::{Query, sum_of_squares},
    tile::{Line, Panels, tile},
};
use crate::arch::{CACHE_LINE, prefetch};
use crate::operations::{
    Matrix, Metric,
    lanes::{ALL_LANES, Isa, LANES, Lanes, set_lanes, sqrt, with_lanes},
    reference::narrow,
};

/// Up to this width, errors of the second order are far inside the slack in `e`.
pub(super) const MAX_WIDTH: usize = 1 << 16;
/// Nothing overflows between vectors whose sums of squares are at most this.
const HUGE: f32 = 1e37;
/// Next to this, what underflow loses from a sum is less than one rounding.
const TINY: f32 = 1e-30;

#[inline(always)]
fn root(squares: f32) -> f32 {
    narrow(sqrt(squares.into()))
}

/// The terms of the test, under one metric at one width.
#[derive(Clone, Copy)]
struct Bound {
    metric: Metric,
    error: f32,
}

impl Bound {
    #[inline(always)]
    fn holds_for(self, squares: f32) -> bool {
        squares <= HUGE && (self.metric != Metric::Cosine || squares >= TINY)
    }

    #[inline(always)]
    fn row_term(self, squares: f32) -> f32 {
        match self.metric {
            _ if !self.holds_for(squares) => f32::NAN,
            Metric::L2 => (self.error - 1.0) / 2.0 * squares,
            Metric::Cosine => root(squares),
            Metric::Dot => root(squares + TINY),
        }
    }

    fn query_term_and_bar(self, squares: f32, worst: f32) -> (f32, f32) {
        match self.metric {
            _ if !self.holds_for(squares) => (f32::NAN, 0.0),
            Metric::L2 => (1.0, ((1.0 - self.error) * squares - worst) / 2.0 - TINY),
            Metric::Cosine => (root(squares) * (worst - 1.0 + self.error), 0.0),
            Metric::Dot => (self.error * root(squares + TINY), -worst - TINY),
        }
    }
}

/// The queries' side of the test, for one panel.
#[derive(Clone, Copy)]
struct Hurdles {
    terms: [f32; LANES],
    bars: [f32; LANES],
}

pub(super) struct Screen {
    isa: Isa,
    bound: Bound,
    width: usize,
    panels: Panels,
    hurdles: Vec<Hurdles>,
}

impl Screen {
    pub(super) fn new(isa: Isa, metric: Metric, queries: Matrix<'_>) -> Self {
        let width = queries.width();
        let mut panels = Panels::default();
        panels.reset(width, queries.count());
        panels.set_columns(0, queries.values());

        // A query lets everything through at first, and a lane with no query drops all it can.
        let mut hurdles = Vec::new();
        for first in (0..queries.count()).step_by(LANES) {
            let mut bars = [f32::INFINITY; LANES];
            bars[..LANES.min(queries.count() - first)].fill(f32::NEG_INFINITY);
            let terms = [0.0; LANES];
            hurdles.push(Hurdles { terms, bars });
        }
        let error = (width + 32) as f32 * f32::EPSILON;
        Self {
            isa,
            bound: Bound { metric, error },
            width,
            panels,
            hurdles,
        }
    }

    /// Offers to each query's `best` the rows of `block` that might get in, and meanwhile
    /// prefetches the `coming` bytes.
    pub(super) fn offer(
        &mut self,
        queries: &[Query<'_>],
        best: &mut [Best],
        block: &[f32],
        first_id: usize,
        coming: &[u8],
    ) {
        let (isa, bound, width) = (self.isa, self.bound, self.width);
        let mut row_terms = [0.0; MAX_BLOCK_ROWS];
        with_lanes!(isa, lanes => {
            for (term, row) in row_terms.iter_mut().zip(block.chunks_exact(width)) {
                *term = bound.row_term(sum_of_squares(lanes, row));
            }
        });
        let row_terms = &row_terms[..block.len() / width];

        let mut coming = coming.chunks(coming.len().div_ceil(self.hurdles.len()).max(1));
        let mut passed = [0; MAX_BLOCK_ROWS];
        let groups = queries.chunks(LANES).zip(best.chunks_mut(LANES));
        for ((panel, hurdles), (queries, best)) in
            self.panels.iter().zip(&mut self.hurdles).zip(groups)
        {
            let coming = coming.next().unwrap_or_default();
            if !with_lanes!(isa, lanes => {
                sift(lanes, block, row_terms, panel, hurdles, coming, &mut passed)
            }) {
                continue;
            }
            for ((id, row), &passed) in (first_id..).zip(block.chunks_exact(width)).zip(&passed) {
                for lane in set_lanes(passed).take_while(|&lane| lane < queries.len()) {
                    let mut distance = [0.0];
                    queries[lane].measure(isa, row, &mut distance);
                    best[lane].offer(distance[0], id);
                    (hurdles.terms[lane], hurdles.bars[lane]) =
                        bound.query_term_and_bar(queries[lane].squares, best[lane].worst());
                }
            }
        }
    }
}

/// Writes for each row the lanes that could not drop it, and says whether there were any.
#[inline(always)]
fn sift<L: Lanes>(
    lanes: L,
    block: &[f32],
    row_terms: &[f32],
    panel: &[Line],
    hurdles: &Hurdles,
    coming: &[u8],
    passed: &mut [u32; MAX_BLOCK_ROWS],
) -> bool {
    let count = row_terms.len();
    let lines_a_tile = (coming.len() / CACHE_LINE + 1).div_ceil(count.div_ceil(L::TILE_ROWS));
    let mut coming = coming.as_ptr();
    let mut any = 0;
    for first in (0..count).step_by(L::TILE_ROWS) {
        for _ in 0..lines_a_tile {
            prefetch(coming);
            coming = coming.wrapping_add(CACHE_LINE);
        }
        let sums = tile(lanes, block, first, count, panel);
        let (terms, bars) = (lanes.load(&hurdles.terms), lanes.load(&hurdles.bars));
        for row in 0..L::TILE_ROWS {
            let row_term = lanes.splat(row_terms[(first + row).min(count - 1)]);
            let dropped = lanes.less(lanes.mul_add(row_term, terms, sums[row]), bars);
            passed[first + row] = lanes.bits(dropped) ^ ALL_LANES;
            any |= passed[first + row];
        }
    }
    any != 0
}
