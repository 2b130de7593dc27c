//! A reader's counters.

use std::ops::AddAssign;
use std::time::Duration;

/// What a reader, or all readers of a store, have done.
/// A batch is counted when it has ended and the reader has seen that.
/// Add the counters of several readers with `+=`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Batches that ended, in any way.
    pub batches: u64,
    /// Of those, the ones that failed, timed out or were cancelled.
    pub failed_batches: u64,
    /// Ids in those batches, repeats and padding included.
    pub ids: u64,
    /// Distinct rows of a batch that were pinned in memory.
    pub pinned_hits: u64,
    /// Distinct rows of a batch that were in the cache.
    pub cache_hits: u64,
    /// Distinct rows of a batch that had been updated, and so were in memory.
    pub updated_hits: u64,
    /// Distinct keys of a batch that their table lacks, and answered with its default row.
    pub unknown_keys: u64,
    /// Distinct rows of a batch that had to be read.
    pub misses: u64,
    /// Pages asked of the disk. A run of sectors in a checkpoint counts as one.
    pub page_reads: u64,
    /// Bytes asked of the disk.
    pub bytes_read: u64,
    /// Reads that failed, or failed their checksum. If no batch failed, other copies stood in.
    pub bad_reads: u64,
    /// Time spent blocked until rows arrived.
    pub waited: Duration,
    /// Time spent checking batches, taking rows from memory and choosing pages. Zero unless
    /// [`ReaderOptions::time_preparation`](crate::ReaderOptions::time_preparation) is set.
    #[doc(hidden)]
    pub preparing: Duration,
}

/// Lists the fields once, for all that treats them alike.
macro_rules! counters {
    ($($count:ident),*; $($time:ident),*) => {
        pub(super) const COUNTERS: usize = [$(stringify!($count),)* $(stringify!($time)),*].len();

        impl Stats {
            /// Times are in nanoseconds.
            pub(super) fn to_counters(self) -> [u64; COUNTERS] {
                [$(self.$count,)* $(self.$time.as_nanos().try_into().unwrap_or(u64::MAX)),*]
            }

            pub(super) fn from_counters([$($count,)* $($time),*]: [u64; COUNTERS]) -> Self {
                Self { $($count,)* $($time: Duration::from_nanos($time)),* }
            }
        }

        impl AddAssign for Stats {
            fn add_assign(&mut self, other: Self) {
                $(self.$count += other.$count;)*
                $(self.$time += other.$time;)*
            }
        }
    };
}
counters!(
    batches, failed_batches, ids, pinned_hits, cache_hits, updated_hits, unknown_keys, misses,
    page_reads, bytes_read, bad_reads; waited, preparing
);
