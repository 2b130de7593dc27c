//! Rows as atomic words, which one thread may read while another writes them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The words of a row. The last is padded with zeros.
#[inline]
pub(crate) fn words_of(row: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, tail) = row.as_chunks();
    let last = (!tail.is_empty()).then(|| {
        let mut last = [0; 8];
        last[..tail.len()].copy_from_slice(tail);
        last
    });
    whole.iter().copied().chain(last).map(u64::from_ne_bytes)
}

/// Fills `out` from the start of `words`, which has enough.
#[inline]
pub(crate) fn copy_out(words: &[AtomicU64], out: &mut [u8]) {
    let (whole, tail) = out.as_chunks_mut();
    for (word, out) in words.iter().zip(&mut *whole) {
        *out = word.load(Relaxed).to_ne_bytes();
    }
    if !tail.is_empty() {
        tail.copy_from_slice(&words[whole.len()].load(Relaxed).to_ne_bytes()[..tail.len()]);
    }
}
