//! Gathering and pooling, spread over workers.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tilefeed_core::split;

use crate::{
    Bags, Error, Kernels, Mode, Rows, Workers, bags::Pooling, error::check_output, workers::shares,
};

impl Kernels {
    /// Checks that each pick names a row. Errors number the picks from `first_position`.
    ///
    /// Narrow rows pool so fast that this pass counts, so it too is vectorised and spread.
    pub(crate) fn check_picks(
        self,
        workers: &mut impl Workers,
        rows: Rows<'_>,
        picks: &[u32],
        first_position: usize,
    ) -> Result<(), Error> {
        let doubtful = AtomicBool::new(false);
        let scan = |picks| {
            if self.backend.greatest(picks) as usize >= rows.count() {
                doubtful.store(true, Relaxed);
            }
        };
        match shares(workers, picks.len(), size_of_val(picks) as u64) {
            1 => scan(picks),
            shares => workers.spread(picks.chunks(picks.len().div_ceil(shares)), scan)?,
        }
        if doubtful.into_inner() {
            return rows.find_bad_pick(picks, first_position);
        }
        Ok(())
    }

    /// Does what [`gather`](Self::gather) does, with the picks spread over `workers`.
    ///
    /// # Errors
    ///
    /// As for `gather`, and if a team cannot start its workers.
    pub fn gather_on(
        self,
        workers: &mut impl Workers,
        rows: Rows<'_>,
        picks: &[u32],
        out: &mut [f32],
    ) -> Result<(), Error> {
        let width = rows.format().width();
        self.check_picks(workers, rows, picks, 0)?;
        check_output(out, picks.len(), width)?;

        let shares = shares(workers, picks.len(), size_of_val(out) as u64);
        if shares == 1 {
            self.backend.gather(rows, picks, out);
            return Ok(());
        }
        workers.spread(split::rows(out, width, shares), |(share, out)| {
            self.backend.gather(rows, &picks[share], out);
        })
    }

    /// Does what [`pool`](Self::pool) does, to the same bits, with the bags spread over `workers`.
    ///
    /// Each worker takes a run of whole bags, and the runs are about equal in work. A small batch
    /// uses fewer workers; the smallest stays on the calling thread.
    ///
    /// ```
    /// use tilefeed_core::host::Team;
    /// use tilefeed_cpu::{Bags, Codec, Kernels, Mode, RowFormat, Rows};
    ///
    /// let mut team = Team::with_workers(2)?;
    /// let table = 1.5f32.to_le_bytes().repeat(1024);
    /// let rows = Rows::new(RowFormat::new(Codec::F32, 1024)?, &table)?;
    /// let bags = Bags::new(&[0; 300], &[0, 100, 300]);
    ///
    /// let mut sums = vec![0.0; 2 * 1024];
    /// Kernels::best().pool_on(&mut team, rows, bags, Mode::Sum, &mut sums)?;
    /// assert_eq!((sums[0], sums[1024]), (150.0, 300.0));
    /// # Ok::<(), tilefeed_cpu::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for `pool`, and if a team cannot start its workers.
    pub fn pool_on(
        self,
        workers: &mut impl Workers,
        rows: Rows<'_>,
        bags: Bags<'_>,
        mode: Mode,
        out: &mut [f32],
    ) -> Result<(), Error> {
        let job = Pooling::check(self, workers, rows, bags, mode, out)?;
        let (offsets, width) = (bags.offsets, rows.format().width());

        let bytes = work_before(offsets, offsets.len() - 1)
            .saturating_mul(rows.format().row_bytes() as u64);
        let shares = shares(workers, offsets.len() - 1, bytes);
        if shares == 1 {
            self.backend.pool(job, out);
            return Ok(());
        }

        let parts = split::at(out, share_ends(offsets, shares).map(|bag| bag * width));
        workers.spread(parts, |(values, out)| {
            self.backend
                .pool(job.only(values.start / width..values.end / width), out);
        })
    }
}

/// The rows that are read and written for the bags before `bag`.
fn work_before(offsets: &[u32], bag: usize) -> u64 {
    u64::from(offsets[bag] - offsets[0]) + bag as u64
}

/// The bag before which each share ends: the boundary nearest to an even cut of the work.
fn share_ends(offsets: &[u32], shares: usize) -> impl Iterator<Item = usize> {
    let bags = offsets.len() - 1;
    (1..=shares).map(move |share| {
        let target = work_before(offsets, bags) * share as u64 / shares as u64;
        // Find the first bag whose middle lies beyond the target.
        let (mut low, mut high) = (0, bags);
        while low < high {
            let bag = low.midpoint(high);
            if work_before(offsets, bag) + work_before(offsets, bag + 1) <= 2 * target {
                low = bag + 1;
            } else {
                high = bag;
            }
        }
        low
    })
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    fn ends(offsets: &[u32], shares: usize) -> Vec<usize> {
        super::share_ends(offsets, shares).collect()
    }

    #[test]
    fn shares_are_even_in_work_and_not_in_bags() {
        assert_eq!(ends(&[50, 60, 70, 80, 90], 2), [2, 4]);
        assert_eq!(ends(&[0, 100, 101, 102, 103], 2), [1, 4]);
        assert_eq!(ends(&[0, 1, 2, 3, 103], 2), [3, 4]);
        assert_eq!(ends(&[0; 7], 3), [2, 4, 6]);
    }
}
