//! Cutting an output into disjoint parts, one for each worker.
//!
//! Each function yields `(range, part)`, where the range says which piece of the whole the part
//! is. They are conveniences: [`Team::run_with`](crate::Team::run_with) takes any iterator,
//! `chunks_mut` and `iter_mut` included.

use core::{mem, ops::Range};

/// Cuts `data`, a matrix with rows of `width`, into `parts` runs of whole rows, as evenly as can
/// be. The ranges count rows.
///
/// # Panics
///
/// If `parts` or `width` is zero, or `data` is not a whole number of rows.
pub fn rows<T>(
    mut data: &mut [T],
    width: usize,
    parts: usize,
) -> impl ExactSizeIterator<Item = (Range<usize>, &mut [T])> {
    let len = data.len();
    assert!(parts != 0, "cannot cut into zero parts");
    assert!(
        width != 0 && len.is_multiple_of(width),
        "{len} values do not make rows of {width}"
    );
    (0..parts).map(move |part| {
        let rows = share(len / width, part, parts);
        let cells = cut(&mut data, rows.len() * width);
        (rows, cells)
    })
}

/// Cuts `data` so that each part ends at the next of `ends`. What follows the last is left out.
///
/// ```
/// let mut data = [1, 2, 3, 4, 5];
/// let parts: Vec<_> = tilefeed_core::split::at(&mut data, [1, 1, 5]).collect();
/// assert_eq!(parts, [(0..1, &mut [1][..]), (1..1, &mut []), (1..5, &mut [2, 3, 4, 5])]);
/// ```
///
/// # Panics
///
/// The iterator panics at an end that is below the one before it, or beyond `data`.
pub fn at<T>(
    mut data: &mut [T],
    ends: impl IntoIterator<Item = usize>,
) -> impl Iterator<Item = (Range<usize>, &mut [T])> {
    let (mut start, len) = (0, data.len());
    ends.into_iter().map(move |end| {
        assert!(
            (start..=len).contains(&end),
            "a part ends at {end}, outside {start}..={len}"
        );
        let range = mem::replace(&mut start, end)..end;
        let part = cut(&mut data, range.len());
        (range, part)
    })
}

/// Part `part` of `0..len` cut into `parts`. The longer parts come first.
#[inline]
pub(crate) fn share(len: usize, part: usize, parts: usize) -> Range<usize> {
    let start = |part: usize| part * (len / parts) + part.min(len % parts);
    start(part)..start(part + 1)
}

fn cut<'a, T>(data: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    let (head, tail) = mem::take(data).split_at_mut(len);
    *data = tail;
    head
}
