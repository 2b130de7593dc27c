//! One cache line of the cache's index, and the protocol that lets hits go without a lock.
//!
//! A shard has one writer at a time. It copies a row into a queue, then *links* it with a
//! release store, so a reader that sees the link sees the row. Before it overwrites a row it
//! *unlinks* it: it changes the entry, raises the bucket's version, and fences.
//!
//! A reader notes the version, finds an entry, copies the row, fences, and reads the version
//! again. If any word that it copied was written after the unlinking, the two fences pair up and
//! it sees the raised version, so it discards the copy. If it noted the raised version to begin
//! with, it also saw the changed entry. Versions have 64 bits and never come round.
//!
//! Rows are stored as atomic words, so a copy that loses this race is wasted but not undefined.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

#[derive(Debug, Default)]
#[repr(align(64))]
pub(super) struct Bucket {
    version: AtomicU64,
    entries: [AtomicU64; 7],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Empty,
    /// The row was evicted. The entry's position is the time at which it was.
    Ghost,
    Small,
    Main,
}

/// From the top: 28 bits of the key's hash, 2 of state, 2 that count uses, 32 of position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry(u64);

const USES_MAX: u64 = 3;

impl Entry {
    pub(super) fn new(hash: u64, state: State, uses: u64, position: u32) -> Self {
        Self(tag(hash) << 36 | (state as u64) << 34 | uses << 32 | u64::from(position))
    }

    pub(super) fn matches(self, hash: u64) -> bool {
        self.0 >> 36 == tag(hash)
    }

    pub(super) fn state(self) -> State {
        [State::Empty, State::Ghost, State::Small, State::Main][(self.0 >> 34 & 3) as usize]
    }

    pub(super) fn uses(self) -> u64 {
        self.0 >> 32 & USES_MAX
    }

    pub(super) fn position(self) -> u32 {
        (self.0 & 0xFFFF_FFFF) as u32
    }
}

/// The low bits, since the high ones chose the shard and the bucket.
fn tag(hash: u64) -> u64 {
    hash & ((1 << 28) - 1)
}

impl Bucket {
    /// Rows to a bucket in a full cache. The other entries hold ghosts, and absorb bad luck.
    pub(super) const MEAN_LOAD: usize = 3;

    pub(super) fn entries(&self) -> impl Iterator<Item = (usize, Entry)> {
        self.entries
            .iter()
            .map(|entry| Entry(entry.load(Acquire)))
            .enumerate()
    }

    /// Runs `copy` on the entry for `hash`. Returns true, and counts a use, if it returned true
    /// and no row of this bucket was unlinked meanwhile.
    pub(super) fn read(&self, hash: u64, copy: impl FnOnce(Entry) -> bool) -> bool {
        let version = self.version.load(Acquire);
        let Some((way, entry)) = self.entries().find(|(_, entry)| entry.matches(hash)) else {
            return false;
        };
        if !copy(entry) {
            return false;
        }
        fence(Acquire);
        if self.version.load(Relaxed) != version {
            return false;
        }
        if entry.uses() < USES_MAX {
            // Losing to the writer or to another reader only loses a count.
            let _ =
                self.entries[way].compare_exchange(entry.0, entry.0 + (1 << 32), Relaxed, Relaxed);
        }
        true
    }

    /// For the writer: replaces an entry whose row is intact, or that has none.
    pub(super) fn link(&self, way: usize, entry: Entry) {
        self.entries[way].store(entry.0, Release);
    }

    /// For the writer: replaces an entry, after which its row may be overwritten.
    pub(super) fn unlink(&self, way: usize, replacement: Entry) {
        self.link(way, replacement);
        self.version.store(self.version.load(Relaxed) + 1, Release);
        fence(Release);
    }
}
