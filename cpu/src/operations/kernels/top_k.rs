//! Top-k of each row of a matrix.

use alloc::vec::Vec;

use tilefeed_core::split;

use super::{best::Best, runs, spread};
use crate::{
    Kernels,
    operations::{Error, Order, TopK, Workers, lanes::Isa},
    workers::shares,
};

impl Kernels {
    /// Computes [`TopK`].
    ///
    /// # Errors
    ///
    /// If an output has the wrong length, or a team cannot start its workers.
    pub fn top_k(
        self,
        workers: &mut impl Workers,
        job: &TopK<'_>,
        ids: &mut [i64],
        scores: &mut [f32],
    ) -> Result<(), Error> {
        job.check_output(ids, scores)?;
        let (isa, matrix, k) = (Isa::of(self), job.scores(), job.k());
        let sign = match job.order() {
            Order::Smallest => 1.0,
            Order::Largest => -1.0,
        };

        let width = matrix.width();
        let row_shares = shares(workers, width, (width * size_of::<f32>()) as u64);
        if row_shares <= matrix.count() {
            let shares = shares(workers, matrix.count(), size_of_val(matrix.values()) as u64);
            let parts = split::rows(ids, k, shares).zip(split::rows(scores, k, shares));
            return spread(workers, parts, |((rows, ids), (_, scores))| {
                let lists = ids.chunks_mut(k).zip(scores.chunks_mut(k));
                for (row, (ids, scores)) in matrix.only(rows).rows().zip(lists) {
                    let mut best = Best::new(k);
                    best.offer_all(isa, row, sign, 0);
                    best.write(sign, ids, scores);
                }
            });
        }

        // There are too few rows to go round, so the workers share each.
        for (row, (ids, scores)) in matrix
            .rows()
            .zip(ids.chunks_mut(k).zip(scores.chunks_mut(k)))
        {
            let runs = runs(0..width, width.div_ceil(row_shares));
            let mut parts = Vec::from_iter(runs.map(|run| (run, Best::new(k))));
            spread(workers, parts.iter_mut(), |(run, kept)| {
                // Neighbouring parts share a cache line.
                let mut best = Best::new(k);
                best.offer_all(isa, &row[run.clone()], sign, run.start);
                *kept = best;
            })?;
            let mut best = Best::new(k);
            parts.into_iter().for_each(|(_, part)| best.absorb(part));
            best.write(sign, ids, scores);
        }
        Ok(())
    }
}
