//! The slots for rows of one format, and the choice of which rows have them.
//!
//! A slot is free, taken by a row, or promised to a row that is being copied. In any of those
//! states it may be pinned by lookups that read it.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use tilefeed_compute::RowFormat;
use tilefeed_compute::driver::Buffer;

use super::popularity::Popularity;

/// More would shrink in finer steps, and each costs every lookup a launch.
const CHUNKS: usize = 8;
const CHUNK_BYTES_MAX: usize = 1 << 30;
/// What a lease for a buffer is a multiple of.
const GRAIN: usize = 256;
/// Rows on a device are numbered in 31 bits, and a request's misses come after these.
const SLOTS_MAX: usize = 1 << 30;
/// A row replaces the least popular of this many.
const RIVALS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) table: usize,
    pub(super) id: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    slot: usize,
    /// The tick at which it entered.
    since: u64,
}

pub(super) struct Shelf {
    pub(super) format: RowFormat,
    /// Whether it has room for a row, and the device is not known to refuse its codec.
    pub(super) is_open: bool,
    pub(super) chunk_rows: usize,
    chunks_max: usize,
    pub(super) chunks: Vec<Arc<Buffer>>,
    index: HashMap<Key, Entry>,
    /// By slot.
    owners: Vec<Option<Key>>,
    /// By slot. It never gets shorter, since a lookup may outlast a chunk.
    pins: Vec<u32>,
    free: VecDeque<usize>,
    /// Where the search for a row to replace goes on.
    hand: usize,
    pub(super) popularity: Popularity,
}

impl Shelf {
    pub(super) fn new(format: RowFormat, bytes: usize, max_buffer_bytes: usize) -> Self {
        let (row_bytes, least) = (format.row_bytes(), least_bytes(format));
        let bytes = bytes.min(SLOTS_MAX.saturating_mul(row_bytes));
        let chunk_bytes = (bytes / CHUNKS).min(CHUNK_BYTES_MAX).max(least);
        let chunk_rows = chunk_bytes.min(max_buffer_bytes) / GRAIN * GRAIN / row_bytes;
        let chunks_max = bytes.checked_div((chunk_rows * row_bytes).next_multiple_of(GRAIN));
        let chunks_max = chunks_max.unwrap_or(0);
        Self {
            format,
            is_open: chunks_max > 0,
            chunk_rows,
            chunks_max,
            chunks: Vec::new(),
            index: HashMap::default(),
            owners: Vec::new(),
            pins: Vec::new(),
            free: VecDeque::new(),
            hand: 0,
            popularity: Popularity::new(chunks_max * chunk_rows),
        }
    }

    /// What it takes to hold one row.
    pub(super) fn least_bytes(&self) -> usize {
        least_bytes(self.format)
    }

    /// The lease for one chunk.
    pub(super) fn chunk_bytes(&self) -> usize {
        (self.chunk_rows * self.format.row_bytes()).next_multiple_of(GRAIN)
    }

    pub(super) fn bytes(&self) -> usize {
        self.chunks.len() * self.chunk_bytes()
    }

    pub(super) fn rows(&self) -> usize {
        self.index.len()
    }

    /// Whether it may grow, and has to in order to take `rows` more.
    pub(super) fn wants_chunk_for(&self, rows: usize) -> bool {
        self.free.len() < rows && self.chunks.len() < self.chunks_max
    }

    pub(super) fn push_chunk(&mut self, chunk: Arc<Buffer>) {
        let slots = self.owners.len()..self.owners.len() + self.chunk_rows;
        self.chunks.push(chunk);
        self.owners.resize(slots.end, None);
        self.pins.resize(self.pins.len().max(slots.end), 0);
        self.free.extend(slots);
    }

    /// The last chunk goes first: the most popular rows are likely to have come earliest.
    pub(super) fn pop_chunk(&mut self) -> Option<Arc<Buffer>> {
        let chunk = self.chunks.pop()?;
        let slots = self.chunks.len() * self.chunk_rows;
        for key in self.owners.drain(slots..).flatten() {
            self.index.remove(&key);
        }
        self.free.retain(|&slot| slot < slots);
        Some(chunk)
    }

    /// The slot that has had this row since `tick`, or longer.
    pub(super) fn find(&self, key: Key, tick: u64) -> Option<usize> {
        let entry = self.index.get(&key).filter(|entry| entry.since <= tick)?;
        Some(entry.slot)
    }

    pub(super) fn pin(&mut self, slot: usize) {
        self.pins[slot] += 1;
    }

    pub(super) fn unpin(&mut self, slot: usize) {
        self.pins[slot] -= 1;
    }

    /// Says whether the row was there.
    pub(super) fn evict(&mut self, key: Key) -> bool {
        let Some(Entry { slot, .. }) = self.index.remove(&key) else {
            return false;
        };
        self.owners[slot] = None;
        self.free.push_back(slot);
        true
    }

    /// Returns how many rows there were.
    pub(super) fn evict_all(&mut self) -> usize {
        let slots = self.owners.iter_mut().enumerate();
        (self.free).extend(slots.filter_map(|(slot, owner)| owner.take().map(|_| slot)));
        self.index.drain().len()
    }

    /// Promises the row a slot that nobody reads, if it deserves one, and says whether another row
    /// has left for it. Every promise ends in [`settle`](Self::settle), unless its chunk has gone.
    pub(super) fn promise(&mut self, key: Key) -> Option<(usize, bool)> {
        if self.index.contains_key(&key) {
            return None;
        }
        if let Some(slot) = self.free.pop_front() {
            if self.pins[slot] == 0 {
                return Some((slot, false));
            }
            self.free.push_back(slot);
        }
        // The margin keeps rows of about the same popularity from taking turns.
        let beaten_below = self
            .popularity
            .of(key)
            .checked_sub(1)
            .filter(|&it| it > 0)?;
        let (start, slots) = (self.hand, self.owners.len());
        self.hand = (start + RIVALS).checked_rem(slots)?;
        let rivals = (start..start + RIVALS).map(|at| at % slots);
        let (popularity, slot, rival) = rivals
            .filter_map(|slot| Some((slot, self.owners[slot].filter(|_| self.pins[slot] == 0)?)))
            .map(|(slot, rival)| (self.popularity.of(rival), slot, rival))
            .min_by_key(|&(popularity, ..)| popularity)?;
        if popularity >= beaten_below {
            return None;
        }
        self.index.remove(&rival);
        self.owners[slot] = None;
        Some((slot, true))
    }

    /// Gives a promised slot to the row that it now holds, or frees it.
    pub(super) fn settle(&mut self, slot: usize, row: Option<Key>, since: u64) {
        match row.filter(|key| !self.index.contains_key(key)) {
            Some(key) => {
                self.index.insert(key, Entry { slot, since });
                self.owners[slot] = Some(key);
            }
            None => self.free.push_back(slot),
        }
    }
}

fn least_bytes(format: RowFormat) -> usize {
    format.row_bytes().next_multiple_of(GRAIN)
}
