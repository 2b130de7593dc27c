//! A batch in flight. Jobs are reused, so their vectors stop growing once they have seen the
//! largest batch.

use std::ops::Range;
use std::time::Instant;

use tilefeed_cpu::Mode;

use super::stats::Stats;
use crate::error::Error;
use crate::store::Shared;
use crate::units::{BlockId, Place, RowId};

#[derive(Debug, Default)]
pub(super) struct Job {
    /// Its place in its reader, which never changes.
    pub(super) slot: usize,
    pub(super) deadline: Option<Instant>,
    pub(super) failure: Option<Error>,
    pub(super) stats: Stats,

    /// One for each lookup, in the caller's order.
    pub(super) parts: Vec<Part>,
    /// For each id that counts, its row's number among the staged rows of its table.
    pub(super) picks: Vec<u32>,
    /// The bounds of the bags within their part's picks.
    pub(super) offsets: Vec<u32>,
    pub(super) weights: Vec<f32>,
    /// The distinct rows of each table, as stored. Bytes of earlier batches remain until they
    /// are overwritten, so a job is delivered only if every want was met.
    pub(super) staging: Vec<u8>,

    /// Rows that must come from the disk. Those of one read are adjacent.
    pub(super) wants: Vec<Want>,
    pub(super) reads: Vec<Read>,
    /// How many of `reads` were handed to the queue, and how many have come back.
    pub(super) issued: usize,
    pub(super) landed: usize,
}

/// One lookup, as ranges of its job's vectors.
#[derive(Clone, Debug, Default)]
pub(super) struct Part {
    pub(super) table: usize,
    /// `None` gathers.
    pub(super) mode: Option<Mode>,
    pub(super) output_rows: usize,
    pub(super) staged: Range<usize>,
    pub(super) picks: Range<usize>,
    pub(super) offsets: Range<usize>,
    pub(super) weights: Option<Range<usize>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Want {
    pub(super) row: RowId,
    /// The copy to read.
    pub(super) place: Place,
    /// Where the row goes in `staging`.
    pub(super) staged_at: usize,
    /// How many of the row's copies have proved bad.
    pub(super) tried: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Read {
    pub(super) table: usize,
    pub(super) block: BlockId,
    pub(super) wants: Range<usize>,
    /// A bit for each drive on which the block has proved bad.
    pub(super) tried_drives: u64,
}

/// Why a block cannot be used.
pub(super) struct Fault {
    pub(super) drive: usize,
    pub(super) page: u64,
    pub(super) cause: String,
}

impl Job {
    pub(super) fn new(slot: usize) -> Box<Self> {
        Box::new(Self {
            slot,
            ..Self::default()
        })
    }

    pub(super) fn clear(&mut self) {
        self.failure = None;
        self.stats = Stats::default();
        self.parts.clear();
        self.picks.clear();
        self.offsets.clear();
        self.weights.clear();
        self.wants.clear();
        self.reads.clear();
        (self.issued, self.landed) = (0, 0);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.failure.is_some() || self.landed == self.reads.len()
    }

    /// Adds a read for each block that `wants[first..]` name, all in one table.
    pub(super) fn add_reads(&mut self, table: usize, mut first: usize) {
        self.wants[first..].sort_unstable_by_key(|want| want.place.block);
        for wants in self.wants[first..].chunk_by(|a, b| a.place.block == b.place.block) {
            let end = first + wants.len();
            self.reads.push(Read {
                table,
                block: wants[0].place.block,
                wants: first..end,
                tried_drives: 0,
            });
            first = end;
        }
    }

    /// Takes the wanted rows from a block that has passed its checksum.
    pub(super) fn take_rows(&mut self, store: &Shared, read: &Read, block: &[u8]) {
        let geometry = &store.tables[read.table].entry.geometry;
        for want in &self.wants[read.wants.clone()] {
            let row = &block[geometry.slot_range(want.place.slot)];
            self.staging[want.staged_at..][..row.len()].copy_from_slice(row);
            store.cache.insert(store.key(read.table, want.row), row);
        }
    }

    /// Queues a read again, if a mirror other than `drive` has yet to be tried.
    pub(super) fn try_another_mirror(&mut self, store: &Shared, read: &Read, drive: usize) -> bool {
        let tried_drives = read.tried_drives | 1 << drive;
        let is_left = (tried_drives.count_ones() as usize) < store.drives.mirrors();
        self.reads.extend(is_left.then(|| Read {
            tried_drives,
            ..read.clone()
        }));
        is_left
    }

    /// Sends a bad read to another mirror; failing that, each of its rows to its next copy;
    /// failing that, fails the job.
    pub(super) fn reroute(&mut self, store: &Shared, read: &Read, fault: Fault) {
        self.stats.bad_reads += 1;
        if self.try_another_mirror(store, read, fault.drive) {
            return;
        }
        let table = &store.tables[read.table];
        let first = self.wants.len();
        for at in read.wants.clone() {
            let want = self.wants[at];
            let copies = table.places(want.row).count();
            if want.tried as usize + 1 >= copies {
                self.failure = Some(Error::Damaged {
                    path: store.drives.members[fault.drive].path.clone(),
                    table: table.entry.name.clone(),
                    row: want.row.0,
                    page: fault.page,
                    cause: fault.cause,
                });
                return;
            }
            let after = table
                .places(want.row)
                .skip_while(|&place| place != want.place)
                .nth(1);
            let place = after.unwrap_or_else(|| table.home(want.row));
            self.wants.push(Want {
                place,
                tried: want.tried + 1,
                ..want
            });
        }
        self.add_reads(read.table, first);
    }
}
