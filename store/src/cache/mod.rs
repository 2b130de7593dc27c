//! The row cache: one byte budget, rows of any size, shared by every reader of a store.
//!
//! Eviction follows S3-FIFO (Yang and others, SOSP 2023). A new row enters a small queue. If it
//! is asked for again before it leaves, it moves to the main queue; otherwise only a trace of
//! its key stays, which admits it to the main queue should it come back soon. Rows that are
//! read once, as in a scan, therefore never displace the main queue.
//!
//! Nobody ever waits here. A hit takes no lock, and for a row that is already hot writes no
//! shared memory. An insertion that finds its shard busy is dropped, so a lock held by another
//! thread at `fork` cannot hang the child.
//!
//! A hit in a large cache waits for memory twice, for its bucket and then for its row. So rows are
//! asked for a batch at a time, and those waits pass while earlier rows are copied.

mod bucket;
mod fifo;
mod memory;
mod shard;

use std::sync::Mutex;

use self::bucket::{Bucket, Entry, Sighting, State};
use self::fifo::Words;
use self::memory::{LINE_WORDS, Memory};
use self::shard::{Shard, Writer};
use crate::units::{mix, scale};

/// A row is prefetched this many rows before it is copied, and its bucket as many before that.
const AHEAD: usize = 8;

/// Rows are numbered below 2^48, tables below 2^16, and generations are told apart modulo 2^40.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    pub(crate) table: u32,
    pub(crate) generation: u64,
    pub(crate) row: u64,
}

/// The two words before a cached row: its whole key, and its length.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Header([u64; HEADER_WORDS]);

const HEADER_WORDS: usize = 2;
const LENGTH_BITS: u32 = 24;

impl Header {
    fn new(key: Key, row_bytes: usize) -> Self {
        let words = row_bytes.div_ceil(8) as u64;
        Self([
            key.row << 16 | u64::from(key.table),
            key.generation << LENGTH_BITS | words,
        ])
    }

    /// The words of the header and its row together.
    fn record_words(self) -> usize {
        HEADER_WORDS + (self.0[1] & ((1 << LENGTH_BITS) - 1)) as usize
    }

    fn hash(self) -> u64 {
        mix(self.0[0] ^ self.0[1].rotate_left(29))
    }
}

/// The rows that a cache will meet, which decide how its budget is divided.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowSizes {
    pub(crate) mean_bytes: usize,
    pub(crate) largest_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Cache {
    /// All buckets, and then each shard's small and main queue. The high bits of a hash choose
    /// both, and every shard has as many pairs of buckets, so a bucket has one writer.
    memory: Memory,
    buckets: usize,
    shard_words: usize,
    small_words: usize,
    /// One for each shard.
    writers: Vec<Padded<Mutex<Writer>>>,
}

/// On cache lines of its own.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// Where the index says that a row is.
#[derive(Clone, Copy)]
struct Lead<'a> {
    sighting: Sighting<'a>,
    queue: Words<'a>,
}

impl Cache {
    /// A cache that takes at most `budget_bytes`, bookkeeping included, or `None` if the
    /// system refuses. With too small a budget it holds nothing.
    pub(crate) fn new(budget_bytes: usize, sizes: RowSizes) -> Option<Self> {
        let shard_bytes_min = (256 << 10).max(64 * sizes.largest_bytes);
        let shards = (budget_bytes / shard_bytes_min)
            .clamp(1, 256)
            .max(budget_bytes >> 32);
        let bytes = (budget_bytes / shards).saturating_sub(size_of::<Padded<Mutex<Writer>>>());
        let buckets = bytes / bytes_per_bucket(sizes.mean_bytes) / 2 * 2;
        let shards = if buckets == 0 { 0 } else { shards };
        let shard_words = bytes / 8 - buckets * LINE_WORDS;
        Some(Self {
            memory: Memory::new(shards * (bytes / 8))?,
            buckets: shards * buckets,
            shard_words,
            small_words: shard_words / 20,
            writers: (0..shards).map(|_| Padded::default()).collect(),
        })
    }

    /// A budget beyond which `rows` rows gain nothing.
    pub(crate) fn useful_bytes(rows: usize, sizes: RowSizes) -> usize {
        // Twice the rows, since they do not spread evenly over shards and buckets.
        let buckets = 2 * rows.div_ceil(Bucket::MEAN_LOAD) + 64;
        buckets.saturating_mul(bytes_per_bucket(sizes.mean_bytes))
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.memory) + size_of_val(&self.writers[..])
    }

    /// Copies the `wanted` rows that it has to `out`, and leaves the others in the list, in order.
    /// `describe` gives a row's key and where in `out` it starts. The bytes of a row that is left
    /// may have changed.
    pub(crate) fn take<T: Copy>(
        &self,
        wanted: &mut Vec<T>,
        describe: impl Fn(T) -> (Key, usize),
        row_bytes: usize,
        out: &mut [u8],
    ) {
        if self.writers.is_empty() {
            return;
        }
        let header = |row| Header::new(describe(row).0, row_bytes);
        let (rows, mut left) = (&mut wanted[..], 0);
        let (ahead, mut leads) = (AHEAD.min(rows.len()), [None::<Lead>; AHEAD]);
        // Each step copies one row, looks up a later one, and prefetches for one later still. Before
        // the start of the list, a position wraps round to one past its end.
        for step in 0..rows.len() + 2 * ahead {
            let (copying, finding) = (step.wrapping_sub(2 * ahead), step.wrapping_sub(ahead));
            if let Some(&row) = rows.get(copying) {
                let out = &mut out[describe(row).1..][..row_bytes];
                if !leads[copying % AHEAD].is_some_and(|lead| lead.copy(header(row), out)) {
                    rows[left] = row;
                    left += 1;
                }
            }
            if let Some(&row) = rows.get(finding) {
                leads[finding % AHEAD] = self.find(header(row));
            }
            if let Some(&row) = rows.get(step) {
                self.buckets(header(row).hash())[0].prefetch();
            }
        }
        wanted.truncate(left);
    }

    /// Offers a row that has passed its checksum.
    pub(crate) fn insert(&self, key: Key, row: &[u8]) {
        let header = Header::new(key, row.len());
        let number = self.shard_number(header.hash());
        if let Some(Padded(writer)) = self.writers.get(number)
            && let Ok(mut writer) = writer.try_lock()
        {
            self.shard(number).insert(&mut writer, header, row);
        }
    }

    /// Looks in the index, and prefetches the row.
    #[inline]
    fn find(&self, header: Header) -> Option<Lead<'_>> {
        let hash = header.hash();
        let ([home, neighbour], shard) = (self.buckets(hash), self.shard_number(hash));
        let mut sighting = home.find(hash);
        if sighting.entry == Entry::EMPTY {
            sighting = neighbour.find(hash);
        }
        let queue = match sighting.entry.state() {
            State::Small => self.shard(shard).small,
            State::Main => self.shard(shard).main,
            State::Empty | State::Ghost => return None,
        };
        queue.prefetch(sighting.entry.position() as usize, header.record_words());
        Some(Lead { sighting, queue })
    }

    /// A row's home, and the neighbour that takes it when that is full. With one bucket alone, a
    /// row in 200 of a working set that fits would find no room, and so every large batch would
    /// wait for the disk.
    #[inline]
    fn buckets(&self, hash: u64) -> [Bucket<'_>; 2] {
        let home = scale(hash, self.buckets);
        let pair = &self.memory.as_chunks().0.as_chunks::<2>().0[home / 2];
        [Bucket(&pair[home % 2]), Bucket(&pair[1 - home % 2])]
    }

    fn shard_number(&self, hash: u64) -> usize {
        scale(hash, self.writers.len())
    }

    #[inline]
    fn shard(&self, number: usize) -> Shard<'_> {
        let start = self.buckets * LINE_WORDS + number * self.shard_words;
        let (small, main) = self.memory[start..][..self.shard_words].split_at(self.small_words);
        Shard {
            cache: self,
            small: Words(small),
            main: Words(main),
        }
    }
}

impl Lead<'_> {
    #[inline]
    fn copy(self, header: Header, out: &mut [u8]) -> bool {
        let at = self.sighting.entry.position() as usize;
        self.queue.copy_row(at, header, out) && self.sighting.confirm()
    }
}

/// A bucket and the rows that it leads to on average.
fn bytes_per_bucket(row_bytes: usize) -> usize {
    8 * (LINE_WORDS + Bucket::MEAN_LOAD * (HEADER_WORDS + row_bytes.div_ceil(8)))
}

#[cfg(test)]
mod tests;
