//! Counts the page reads that a log would cost, with no I/O.

use crate::options::check_batch;
use crate::{Chooser, Error, Placement, QueryLog};

/// What serving a log from a placement would read, with no cache.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// Queries in the log, empty ones too.
    pub queries: u64,
    /// Batches that they formed.
    pub requests: u64,
    /// Rows that came from disk. A row counts once in each batch that names it.
    pub rows_read: u64,
    /// Rows that were pinned, counted in the same way.
    pub rows_pinned: u64,
    /// Pages read.
    pub page_reads: u64,
    /// Pages read for each query, or 0 for an empty log.
    pub page_reads_per_query: f64,
}

/// Counts the reads that a reader makes for `log`, with each run of `batch` queries as one
/// request. Pinned rows cost nothing.
///
/// # Errors
///
/// If `batch` is 0, or the log names a row that the placement lacks.
pub fn evaluate(placement: &Placement, log: &QueryLog, batch: usize) -> Result<Evaluation, Error> {
    check_batch(batch)?;
    log.check_ids(placement.rows().into())?;
    let mut pinned = vec![false; placement.rows() as usize];
    placement
        .pinned()
        .iter()
        .for_each(|&row| pinned[row as usize] = true);

    let mut total = Evaluation {
        queries: log.len() as u64,
        ..Evaluation::default()
    };
    let (mut chooser, mut rows, mut pages) = (Chooser::default(), Vec::new(), Vec::new());
    for request in log.requests(batch) {
        rows.clear();
        rows.extend_from_slice(request);
        rows.sort_unstable();
        rows.dedup();
        let distinct = rows.len();
        rows.retain(|&row| !pinned[row as usize]);

        chooser.clear();
        rows.iter()
            .for_each(|&row| chooser.add_row(placement.copies(row).iter().copied()));
        pages.clear();
        pages.extend(
            rows.iter()
                .zip(chooser.choose())
                .map(|(&row, &copy)| placement.copies(row)[copy as usize]),
        );
        pages.sort_unstable();
        pages.dedup();

        total.requests += 1;
        total.rows_read += rows.len() as u64;
        total.rows_pinned += (distinct - rows.len()) as u64;
        total.page_reads += pages.len() as u64;
    }
    total.page_reads_per_query = total.page_reads as f64 / total.queries.max(1) as f64;
    Ok(total)
}
