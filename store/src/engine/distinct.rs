//! Numbers the distinct ids of a batch in the order in which they first appear.

use crate::units::{mix, to_u32, to_usize};

const EMPTY: u32 = u32::MAX;
const SPARSE_PLACES_MAX: usize = 1 << 13;

/// An open-addressed set. Unlike a general one, it is cleared in time proportional to the coming
/// batch and not to the largest so far.
#[derive(Debug, Default)]
pub(super) struct Distinct {
    ids: Vec<u64>,
    /// The number that stands for a row of zeros. Every id is possible, so it has none.
    zeros: Option<u32>,
    /// Positions in `ids`; at most half are taken.
    table: Vec<u32>,
}

impl Distinct {
    /// Forgets all ids, and makes room for `ids` more, which is less than `u32::MAX`.
    pub(super) fn reset(&mut self, ids: usize) {
        self.ids.clear();
        self.ids.reserve(ids);
        self.zeros = None;
        self.table.clear();
        // A collision is a mispredicted branch, so a table that stays in the CPU's cache is sparser.
        let places = (2 * ids).max((8 * ids).min(SPARSE_PLACES_MAX));
        self.table.resize(places.next_power_of_two().max(2), EMPTY);
    }

    #[inline]
    pub(super) fn number(&mut self, id: u64) -> u32 {
        let mask = self.table.len() - 1;
        let mut at = to_usize(mix(id) >> 31);
        loop {
            match self.table[at & mask] {
                EMPTY => break,
                number if self.ids[number as usize] == id => return number,
                _ => at += 1,
            }
        }
        let number = to_u32(self.ids.len());
        self.table[at & mask] = number;
        self.ids.push(id);
        number
    }

    pub(super) fn number_zeros(&mut self) -> u32 {
        *self.zeros.get_or_insert_with(|| {
            self.ids.push(0);
            to_u32(self.ids.len() - 1)
        })
    }

    /// By number; `None` for the row of zeros.
    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = Option<u64>> {
        let zeros = self.zeros.map(|number| number as usize);
        self.ids
            .iter()
            .enumerate()
            .map(move |(number, &id)| (Some(number) != zeros).then_some(id))
    }
}
