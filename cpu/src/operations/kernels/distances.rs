//! Distances, as [`Metric`] defines them.

use alloc::vec::Vec;
use core::array;

use super::{
    blocks::{Decoder, block_rows},
    runs, spread,
    window::Window,
    work,
};
use crate::{
    Kernels,
    operations::{
        Distances, Error, Metric, Workers,
        lanes::{Isa, LANES, Lanes, with_lanes},
        reference::{cosine, one_nan},
    },
    workers::shares,
};

/// Rows that are measured together, so that their sums hide each other's latency. They are taken
/// from far apart: the hardware fetches four streams faster than one, and software prefetches add
/// nothing to that.
const STREAMS: usize = 4;

impl Kernels {
    /// Computes [`Distances`].
    ///
    /// # Errors
    ///
    /// If `out` has the wrong length, or a team cannot start its workers.
    pub fn distances(
        self,
        workers: &mut impl Workers,
        job: &Distances<'_>,
        out: &mut [f32],
    ) -> Result<(), Error> {
        job.check_output(out)?;
        if out.is_empty() {
            return Ok(());
        }
        let work = work([out.len(), job.queries().width(), size_of::<f32>()]);
        let shares = shares(workers, out.len(), work);
        let windows = Window::cut(out, job.table().count(), shares);
        spread(workers, windows.into_iter(), |window| {
            fill(self, job, window)
        })
    }
}

fn fill(kernels: Kernels, job: &Distances<'_>, mut window: Window<'_>) {
    let (isa, mut decoder) = (Isa::of(kernels), Decoder::new(kernels));
    let queries = job.queries().only(window.rows.clone());
    let queries = Vec::from_iter(
        queries
            .rows()
            .map(|query| Query::new(isa, job.metric(), query)),
    );
    for block in runs(window.columns.clone(), block_rows(job.queries().width())) {
        let rows = decoder.decode(job.table(), block.clone());
        for (line, query) in window.rows.clone().zip(&queries) {
            query.measure(isa, rows, window.cells(line, block.clone()));
        }
    }
}

pub(super) struct Query<'a> {
    pub(super) values: &'a [f32],
    pub(super) squares: f32,
    metric: Metric,
}

impl<'a> Query<'a> {
    pub(super) fn new(isa: Isa, metric: Metric, values: &'a [f32]) -> Self {
        Self {
            values,
            squares: with_lanes!(isa, lanes => sum_of_squares(lanes, values)),
            metric,
        }
    }

    /// Writes the distance to each of `rows`.
    pub(super) fn measure(&self, isa: Isa, rows: &[f32], out: &mut [f32]) {
        // Each arm gets a copy of the loop in which the metric is a constant.
        with_lanes!(isa, lanes => match self.metric {
            Metric::L2 => self.measure_all(lanes, Metric::L2, rows, out),
            Metric::Cosine => self.measure_all(lanes, Metric::Cosine, rows, out),
            Metric::Dot => self.measure_all(lanes, Metric::Dot, rows, out),
        });
    }

    #[inline(always)]
    fn measure_all(&self, lanes: impl Lanes, metric: Metric, rows: &[f32], out: &mut [f32]) {
        let (width, gap) = (self.values.len(), out.len() / STREAMS);
        for row in 0..gap {
            let group: [_; STREAMS] =
                self.measure_group(lanes, metric, &rows[row * width..], gap * width);
            for (stream, distance) in group.into_iter().enumerate() {
                out[row + stream * gap] = distance;
            }
        }
        for row in gap * STREAMS..out.len() {
            [out[row]] = self.measure_group(lanes, metric, &rows[row * width..], 0);
        }
    }

    /// The distances to `N` rows that start `stride` values apart.
    #[inline(always)]
    fn measure_group<L: Lanes, const N: usize>(
        &self,
        lanes: L,
        metric: Metric,
        rows: &[f32],
        stride: usize,
    ) -> [f32; N] {
        let width = self.values.len();
        let (query, query_tail) = self.values.as_chunks::<LANES>();
        let rows: [_; N] = array::from_fn(|row| rows[row * stride..][..width].as_chunks::<LANES>());

        let mut sums = [Sums::new(lanes); N];
        for (index, query) in query.iter().enumerate() {
            let query = lanes.load(query);
            for row in 0..N {
                sums[row].take(lanes, metric, query, lanes.load(&rows[row].0[index]));
            }
        }
        if !query_tail.is_empty() {
            let query = lanes.load_padded(query_tail);
            for row in 0..N {
                sums[row].take(lanes, metric, query, lanes.load_padded(rows[row].1));
            }
        }

        let mut distances = [0.0; N];
        for row in 0..N {
            let sum = lanes.sum(sums[row].pair);
            let distance = match metric {
                Metric::L2 => sum,
                Metric::Cosine => cosine(sum, self.squares, lanes.sum(sums[row].squares)),
                Metric::Dot => 0.0 - sum,
            };
            distances[row] = one_nan(distance);
        }
        distances
    }
}

#[derive(Clone, Copy)]
struct Sums<L: Lanes> {
    /// Of squared differences or of products.
    pair: L::Vector,
    /// Of the row alone, for the cosine.
    squares: L::Vector,
}

impl<L: Lanes> Sums<L> {
    #[inline(always)]
    fn new(lanes: L) -> Self {
        Self {
            pair: lanes.splat(0.0),
            squares: lanes.splat(0.0),
        }
    }

    #[inline(always)]
    fn take(&mut self, lanes: L, metric: Metric, query: L::Vector, row: L::Vector) {
        if metric == Metric::L2 {
            let difference = lanes.sub(query, row);
            self.pair = lanes.mul_add(difference, difference, self.pair);
        } else {
            self.pair = lanes.mul_add(query, row, self.pair);
        }
        if metric == Metric::Cosine {
            self.squares = lanes.mul_add(row, row, self.squares);
        }
    }
}

#[inline(always)]
pub(super) fn sum_of_squares(lanes: impl Lanes, values: &[f32]) -> f32 {
    let (vectors, tail) = values.as_chunks::<LANES>();
    let mut sums = lanes.splat(0.0);
    for vector in vectors {
        let vector = lanes.load(vector);
        sums = lanes.mul_add(vector, vector, sums);
    }
    if !tail.is_empty() {
        let tail = lanes.load_padded(tail);
        sums = lanes.mul_add(tail, tail, sums);
    }
    lanes.sum(sums)
}
