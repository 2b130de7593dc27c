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

/// A count from a file as a count in memory.
#[expect(
    clippy::cast_possible_truncation,
    reason = "usize has 64 bits, as asserted above"
)]
pub(crate) const fn to_usize(count: u64) -> usize {
    count as usize
}

/// A count that an earlier check has bounded.
pub(crate) fn to_u32(count: usize) -> u32 {
    u32::try_from(count).expect("checked against a limit below 2^32")
}
