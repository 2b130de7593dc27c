//! Exact search: workers claim runs of the table, and each keeps its own best for every query.

use alloc::{vec, vec::Vec};
use core::{
    iter,
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering},
};

use tilefeed_core::split;

use super::{
    best::Best,
    blocks::{Decoder, block_rows, in_place, stored},
    distances::Query,
    runs,
    screen::{self, Screen},
    spread, work,
};
use crate::{
    Kernels,
    operations::{Error, Matrix, Search, Workers, lanes::Isa},
    workers::shares,
};

/// Queries that share one pass over the table. With this many, memory is never waited for.
const BATCH: usize = 256;
/// Fewer queries than this are measured faster than a panel of sixteen is screened.
const MIN_SCREENED_QUERIES: usize = 9;
/// With fewer rows than this for each neighbour, the screen lets too many through to pay.
const MIN_SCREENED_ROWS: usize = 32;
/// The most blocks that are claimed at once.
const MAX_CLAIM: usize = 32;

impl Kernels {
    /// Computes [`Search`].
    ///
    /// # Errors
    ///
    /// If an output has the wrong length, or a team cannot start its workers.
    pub fn search(
        self,
        workers: &mut impl Workers,
        job: &Search<'_>,
        ids: &mut [i64],
        distances: &mut [f32],
    ) -> Result<(), Error> {
        job.check_output(ids, distances)?;
        let (rows, queries, k) = (job.table().count(), job.queries(), job.k());
        let work = work([rows, queries.width(), queries.count() + 3]);
        let shares = shares(workers, rows.max(queries.count()), work);

        // Where there are queries enough to go round, nothing need be merged.
        if queries.count() > rows.min(shares * BATCH) {
            let parts = split::rows(ids, k, shares).zip(split::rows(distances, k, shares));
            return spread(workers, parts, |((share, ids), (_, distances))| {
                for (batch, ids, distances) in batches(queries.only(share), k, ids, distances) {
                    write(Pass::new(self, job, batch, 1).scan(), k, ids, distances);
                }
            });
        }

        for (batch, ids, distances) in batches(queries, k, ids, distances) {
            let pass = Pass::new(self, job, batch, shares);
            let mut parts = Vec::from_iter(iter::repeat_with(Vec::new).take(shares));
            spread(workers, parts.iter_mut(), |part| *part = pass.scan())?;
            let mut all = parts.swap_remove(0);
            for part in parts {
                iter::zip(&mut all, part).for_each(|(all, part)| all.absorb(part));
            }
            write(all, k, ids, distances);
        }
        Ok(())
    }
}

fn batches<'q, 'o>(
    queries: Matrix<'q>,
    k: usize,
    ids: &'o mut [i64],
    distances: &'o mut [f32],
) -> impl Iterator<Item = (Matrix<'q>, &'o mut [i64], &'o mut [f32])> {
    let len = k.saturating_mul(BATCH);
    let outputs = ids.chunks_mut(len).zip(distances.chunks_mut(len));
    runs(0..queries.count(), BATCH)
        .zip(outputs)
        .map(move |(batch, (ids, distances))| (queries.only(batch), ids, distances))
}

fn write(best: Vec<Best>, k: usize, ids: &mut [i64], distances: &mut [f32]) {
    for (best, (ids, distances)) in iter::zip(best, ids.chunks_mut(k).zip(distances.chunks_mut(k)))
    {
        best.write(1.0, ids, distances);
    }
}

/// One pass over the table, for one batch of queries.
struct Pass<'a> {
    kernels: Kernels,
    job: &'a Search<'a>,
    queries: Matrix<'a>,
    block_rows: usize,
    claim_rows: usize,
    /// Claims made so far. Claiming keeps a worker that is held up from holding up the rest.
    claims: AtomicUsize,
}

impl<'a> Pass<'a> {
    fn new(kernels: Kernels, job: &'a Search<'a>, queries: Matrix<'a>, shares: usize) -> Self {
        let block_rows = block_rows(queries.width());
        let blocks_a_share = job.table().count() / block_rows / shares;
        Self {
            kernels,
            job,
            queries,
            block_rows,
            claim_rows: block_rows * (blocks_a_share / 8).clamp(1, MAX_CLAIM),
            claims: AtomicUsize::new(0),
        }
    }

    fn claim(&self) -> Option<Range<usize>> {
        let claim = self.claims.fetch_add(1, Ordering::Relaxed);
        let (start, rows) = (
            claim.saturating_mul(self.claim_rows),
            self.job.table().count(),
        );
        (start < rows).then(|| start..rows.min(start + self.claim_rows))
    }

    /// Claims rows until there are none, and returns the best of them for each query.
    fn scan(&self) -> Vec<Best> {
        let (table, metric, k) = (self.job.table(), self.job.metric(), self.job.k());
        let (isa, mut decoder) = (Isa::of(self.kernels), Decoder::new(self.kernels));
        let queries = Vec::from_iter(self.queries.rows().map(|row| Query::new(isa, metric, row)));
        let mut best = Vec::from_iter(queries.iter().map(|_| Best::new(k)));
        let worth_screening = queries.len() >= MIN_SCREENED_QUERIES
            && table.count() / MIN_SCREENED_ROWS >= k
            && self.queries.width() <= screen::MAX_WIDTH;
        let mut screen = worth_screening.then(|| Screen::new(isa, metric, self.queries));

        let mut distances = vec![0.0; self.claim_rows];
        let mut measure = |best: &mut [Best], rows: &[f32], ids: Range<usize>| {
            let distances = &mut distances[..ids.len()];
            for (query, best) in queries.iter().zip(best) {
                query.measure(isa, rows, distances);
                best.offer_all(isa, distances, 1.0, ids.start);
            }
        };
        while let Some(claim) = self.claim() {
            // A lone query reads each row once, so it needs no cache, and long streams are faster.
            if queries.len() == 1
                && let Some(rows) = in_place(table, claim.clone())
            {
                measure(&mut best, rows, claim);
                continue;
            }
            for block in runs(claim.clone(), self.block_rows) {
                let rows = decoder.decode(table, block.clone());
                let coming = stored(table, block.end..claim.end.min(block.end + self.block_rows));
                match &mut screen {
                    Some(screen) => screen.offer(&queries, &mut best, rows, block.start, coming),
                    None => measure(&mut best, rows, block),
                }
            }
        }
        best
    }
}
