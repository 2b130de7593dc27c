//! A circular queue of records, each a header and a row, in atomic words.
//!
//! [`Words`] is the memory, which anyone may read at any time; [`Cursor`] says which part of it
//! is in use, and belongs to the writer. A record may wrap around the end.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{HEADER_WORDS, Header};

#[derive(Debug)]
pub(super) struct Words(Vec<AtomicU64>);

#[derive(Debug, Default)]
pub(super) struct Cursor {
    pub(super) oldest: usize,
    used: usize,
}

impl Words {
    /// The memory is not touched, and so not resident, until rows arrive.
    pub(super) fn new(len: usize) -> Option<Self> {
        bytemuck::try_zeroed_vec(len).ok().map(Self)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn has_room(&self, cursor: &Cursor, words: usize) -> bool {
        cursor.used + words <= self.len()
    }

    pub(super) fn header(&self, at: usize) -> Header {
        Header([0, 1].map(|word| self.0[self.wrap(at + word)].load(Relaxed)))
    }

    /// Copies out the row of the record at `at`, which the caller knows to fit the queue.
    pub(super) fn copy_row(&self, at: usize, out: &mut [u8]) {
        let (whole, tail) = out.as_chunks_mut();
        let [first, second] = self.span(at + HEADER_WORDS, whole.len());
        let (before_end, after_end) = whole.split_at_mut(first.len());
        for (words, out) in [(first, before_end), (second, after_end)] {
            for (word, out) in words.iter().zip(out) {
                *out = word.load(Relaxed).to_ne_bytes();
            }
        }
        if !tail.is_empty() {
            let last = self.0[self.wrap(at + HEADER_WORDS + whole.len())].load(Relaxed);
            tail.copy_from_slice(&last.to_ne_bytes()[..tail.len()]);
        }
    }

    /// The words of the record at `at`, read as they are consumed.
    pub(super) fn record(&self, at: usize, words: usize) -> impl Iterator<Item = u64> {
        let [first, second] = self.span(at, words);
        first.iter().chain(second).map(|word| word.load(Relaxed))
    }

    /// Appends a record for which there is room, and returns its position.
    ///
    /// `record` may read from the record just popped: writing starts at or behind that one's
    /// start and moves the same way, so no word is overwritten before it is read.
    pub(super) fn push(&self, cursor: &mut Cursor, record: impl Iterator<Item = u64>) -> usize {
        let start = self.wrap(cursor.oldest + cursor.used);
        let mut at = start;
        record.for_each(|word| {
            self.0[at].store(word, Relaxed);
            at = self.wrap(at + 1);
            cursor.used += 1;
        });
        start
    }

    pub(super) fn pop(&self, cursor: &mut Cursor, words: usize) {
        cursor.oldest = self.wrap(cursor.oldest + words);
        cursor.used -= words;
    }

    fn span(&self, at: usize, words: usize) -> [&[AtomicU64]; 2] {
        let rest = &self.0[self.wrap(at)..];
        let first = &rest[..words.min(rest.len())];
        [first, &self.0[..words - first.len()]]
    }

    fn wrap(&self, at: usize) -> usize {
        at.checked_sub(self.len()).unwrap_or(at)
    }
}
