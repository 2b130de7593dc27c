//! A circular queue of records, each a header and a row, in atomic words.
//!
//! [`Words`] is the memory, which anyone may read at any time; [`Cursor`] says which part of it
//! is in use, and belongs to the writer. A record may wrap around the end.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::memory::prefetch;
use super::{HEADER_WORDS, Header};
use crate::words::copy_out;

/// The processor sees by itself that a longer record is read in order.
const PREFETCH_WORDS_MAX: usize = 72;

#[derive(Clone, Copy)]
pub(super) struct Words<'a>(pub(super) &'a [AtomicU64]);

#[derive(Debug, Default)]
pub(super) struct Cursor {
    pub(super) oldest: usize,
    used: usize,
}

impl<'a> Words<'a> {
    pub(super) fn len(self) -> usize {
        self.0.len()
    }

    pub(super) fn has_room(self, cursor: &Cursor, words: usize) -> bool {
        cursor.used + words <= self.len()
    }

    pub(super) fn header(self, at: usize) -> Header {
        Header([0, 1].map(|word| self.0[self.wrap(at + word)].load(Relaxed)))
    }

    #[inline]
    pub(super) fn prefetch(self, at: usize, words: usize) {
        prefetch(self.span(at, words.min(PREFETCH_WORDS_MAX))[0]);
    }

    /// Copies out the row at `at`, if that is the one with this header.
    #[inline]
    pub(super) fn copy_row(self, at: usize, header: Header, out: &mut [u8]) -> bool {
        // In a race these words may be anything, even this header in a queue too short.
        if self.header(at) != header || header.record_words() > self.len() {
            return false;
        }
        match self.span(at + HEADER_WORDS, out.len().div_ceil(8)) {
            [all, []] => copy_out(all, out),
            [first, second] => {
                let (before_end, after_end) = out.split_at_mut(8 * first.len());
                copy_out(first, before_end);
                copy_out(second, after_end);
            }
        }
        true
    }

    /// The words of the record at `at`, read as they are consumed.
    pub(super) fn record(self, at: usize, words: usize) -> impl Iterator<Item = u64> {
        let [first, second] = self.span(at, words);
        first.iter().chain(second).map(|word| word.load(Relaxed))
    }

    /// Appends a record for which there is room, and returns its position.
    ///
    /// `record` may read from the record just popped: writing starts at or behind that one's
    /// start and moves the same way, so no word is overwritten before it is read.
    pub(super) fn push(self, cursor: &mut Cursor, record: impl Iterator<Item = u64>) -> usize {
        let start = self.wrap(cursor.oldest + cursor.used);
        let mut end = start;
        record.for_each(|word| {
            self.0[self.wrap(end)].store(word, Relaxed);
            end += 1;
        });
        cursor.used += end - start;
        start
    }

    pub(super) fn pop(self, cursor: &mut Cursor, words: usize) {
        cursor.oldest = self.wrap(cursor.oldest + words);
        cursor.used -= words;
    }

    /// The part of these words before the end of the queue, and the part after it.
    fn span(self, at: usize, words: usize) -> [&'a [AtomicU64]; 2] {
        let (before, rest) = self.0.split_at(self.wrap(at));
        let first = &rest[..words.min(rest.len())];
        [first, &before[..before.len().min(words - first.len())]]
    }

    fn wrap(self, at: usize) -> usize {
        at.checked_sub(self.len()).unwrap_or(at)
    }
}
