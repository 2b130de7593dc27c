//! Rows, blocks and byte offsets, as types that cannot be mixed up.

use std::ops::Add;

const _: () = assert!(usize::BITS == 64, "the store needs a 64-bit target");

/// Every part of a store starts on a multiple of this, which direct I/O accepts on any drive.
pub(crate) const ALIGN: usize = 4096;

/// A row's number within its table, known to be in range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowId(pub(crate) u64);

/// A block's number within its table. A block is what one read fetches: one page, or as many
/// as a row wider than a page needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BlockId(pub(crate) u32);

/// Where one copy of a row lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) block: BlockId,
    pub(crate) slot: u32,
}

/// A byte's distance from the start of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Offset(pub(crate) u64);

impl Offset {
    pub(crate) fn aligned(self) -> Self {
        Self(self.0.next_multiple_of(ALIGN as u64))
    }
}

impl Add<usize> for Offset {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// Spreads the bits of an id. No two ids give the same result, and stores depend on the order
/// of the results, so this never changes.
pub(crate) const fn mix(id: u64) -> u64 {
    // Two rounds, since one multiplication clusters ids that come in strides.
    let mixed = id.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}

/// Maps the high bits of `hash` onto `0..len`, keeping their order.
#[expect(clippy::cast_possible_truncation, reason = "the result is below `len`")]
pub(crate) fn scale(hash: u64, len: usize) -> usize {
    ((u128::from(hash) * len as u128) >> 64) as usize
}

/// A count from a file as a count in memory.
#[expect(
    clippy::cast_possible_truncation,
    reason = "usize has 64 bits, as asserted above"
)]
pub(crate) const fn to_usize(count: u64) -> usize {
    count as usize
}

/// A count that an earlier check has bounded.
#[inline]
pub(crate) fn to_u32(count: usize) -> u32 {
    u32::try_from(count).expect("checked against a limit below 2^32")
}
