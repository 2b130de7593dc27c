//! The cache's memory, and the two hints that make random access to it fast.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::slice;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapMut, MmapRaw};

pub(super) const LINE_WORDS: usize = 8;

/// Words that start as zeros, on a page boundary. A page is resident only once it is touched.
#[derive(Debug)]
pub(super) struct Memory(MmapRaw);

impl Memory {
    pub(super) fn new(words: usize) -> Option<Self> {
        let mapping = MmapMut::map_anon(words.checked_mul(8)?).ok()?;
        // On small pages nearly every hit would miss the TLB twice. A refusal only costs that.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        Some(Self(mapping.into()))
    }
}

impl Deref for Memory {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is private, zeroed, writable and aligned to a page, it lasts as long
        // as `self`, and it is reached only through these atomics.
        unsafe { slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len() / 8) }
    }
}

/// Starts to bring `words` into the CPU's cache.
#[inline]
pub(super) fn prefetch(words: &[AtomicU64]) {
    words
        .chunks(LINE_WORDS)
        .for_each(|line| prefetch_line(&line[0]));
    // They need not start on a line, and may so reach into one more.
    if let Some(last) = words.last() {
        prefetch_line(last);
    }
}

#[inline]
pub(super) fn prefetch_line(word: &AtomicU64) {
    tilefeed_cpu::prefetch(word.as_ptr().cast());
}
