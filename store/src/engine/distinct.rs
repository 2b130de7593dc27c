//! Numbers the distinct rows of a batch in the order in which they first appear.

use crate::units::{RowId, to_u32, to_usize};

const EMPTY: u32 = u32::MAX;

/// An open-addressed set. Unlike a general one, it is cleared in time proportional to the coming
/// batch and not to the largest so far.
#[derive(Debug, Default)]
pub(super) struct Distinct {
    rows: Vec<RowId>,
    /// Positions in `rows`; at most half are taken.
    table: Vec<u32>,
}

impl Distinct {
    /// Forgets all rows, and makes room for `ids` more, which is less than `u32::MAX`.
    pub(super) fn reset(&mut self, ids: usize) {
        self.rows.clear();
        self.table.clear();
        self.table
            .resize((2 * ids).next_power_of_two().max(2), EMPTY);
    }

    pub(super) fn number(&mut self, row: RowId) -> u32 {
        let mask = self.table.len() - 1;
        // Two rounds, since one multiplication clusters ids that come in strides.
        let mixed = row.0.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mut at = to_usize((mixed ^ mixed >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 31);
        loop {
            match self.table[at & mask] {
                EMPTY => break,
                number if self.rows[number as usize] == row => return number,
                _ => at += 1,
            }
        }
        let number = to_u32(self.rows.len());
        self.table[at & mask] = number;
        self.rows.push(row);
        number
    }

    pub(super) fn rows(&self) -> &[RowId] {
        &self.rows
    }
}
