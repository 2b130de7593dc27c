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

use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::memory::{LINE_WORDS, prefetch_line};

/// A version, and seven entries. Zeros are an empty bucket.
#[derive(Clone, Copy)]
pub(super) struct Bucket<'a>(pub(super) &'a [AtomicU64; LINE_WORDS]);

/// One of a bucket's seven places, and the entry that it had when it was read.
#[derive(Clone, Copy)]
pub(super) struct Way<'a> {
    version: &'a AtomicU64,
    word: &'a AtomicU64,
    pub(super) entry: Entry,
}

/// An entry as a reader found it.
#[derive(Clone, Copy)]
pub(super) struct Sighting<'a> {
    bucket: Bucket<'a>,
    version: u64,
    pub(super) entry: Entry,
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
    pub(super) const EMPTY: Self = Self(0);

    pub(super) fn new(hash: u64, state: State, uses: u64, position: u32) -> Self {
        Self(tag(hash) << 36 | (state as u64) << 34 | uses << 32 | u64::from(position))
    }

    pub(super) fn matches(self, hash: u64) -> bool {
        self.0 >> 36 == tag(hash)
    }

    pub(super) fn state(self) -> State {
        match self.0 >> 34 & 3 {
            0 => State::Empty,
            1 => State::Ghost,
            2 => State::Small,
            _ => State::Main,
        }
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

impl<'a> Bucket<'a> {
    /// Rows to a bucket in a full cache. The other entries hold ghosts, and absorb bad luck.
    pub(super) const MEAN_LOAD: usize = 3;

    pub(super) fn prefetch(self) {
        prefetch_line(self.version());
    }

    pub(super) fn ways(self) -> impl Iterator<Item = Way<'a>> {
        self.0[1..].iter().map(move |word| Way {
            version: self.version(),
            word,
            entry: Entry(word.load(Acquire)),
        })
    }

    /// The entry for `hash`, or else an empty one.
    #[inline]
    pub(super) fn find(self, hash: u64) -> Sighting<'a> {
        let version = self.version().load(Acquire);
        // Any way is as likely as another, so a search that stopped early would be mispredicted.
        let entry = self.ways().fold(Entry::EMPTY, |found, Way { entry, .. }| {
            select_unpredictable(entry.matches(hash), entry, found)
        });
        Sighting {
            bucket: self,
            version,
            entry,
        }
    }

    fn version(self) -> &'a AtomicU64 {
        &self.0[0]
    }
}

impl Way<'_> {
    /// For the writer: replaces an entry whose row is intact, or that has none.
    pub(super) fn link(self, entry: Entry) {
        self.word.store(entry.0, Release);
    }

    /// For the writer: replaces an entry, after which its row may be overwritten.
    pub(super) fn unlink(self, replacement: Entry) {
        self.link(replacement);
        self.version.store(self.version.load(Relaxed) + 1, Release);
        fence(Release);
    }
}

impl Sighting<'_> {
    /// To be called after the row has been copied. Returns true, and counts a use, if no row of
    /// the bucket was unlinked since the entry was found.
    #[inline]
    pub(super) fn confirm(self) -> bool {
        let Self {
            bucket,
            version,
            entry,
        } = self;
        fence(Acquire);
        if bucket.version().load(Relaxed) != version {
            return false;
        }
        if entry.uses() < USES_MAX
            && let Some(way) = bucket.ways().find(|way| way.entry == entry)
        {
            // Losing to the writer or to another reader only loses a count.
            let counted = entry.0 + (1 << 32);
            let _ = way
                .word
                .compare_exchange(entry.0, counted, Relaxed, Relaxed);
        }
        true
    }
}
