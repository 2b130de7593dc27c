//! Where the copies of each row lie, in the same bytes on disk and in memory.
//!
//! The index is an array of 40-bit entries: a flag and a 39-bit value. Entry `r` belongs to row
//! `r`. With the flag clear its value is the row's only place. With the flag set its value is
//! the number of a later entry that starts the list of the row's places, home first, in which
//! the flag means that another follows. So a row costs 5 bytes, and a replica 10 at most.

use super::Geometry;
use crate::error::{Result, require, zeroed};
use crate::units::{BlockId, Place, RowId, to_u32, to_usize};

const ENTRY_BYTES: usize = 5;
const FLAG: u64 = 1 << 39;

#[derive(Debug)]
pub(crate) struct Index {
    bytes: Vec<u8>,
    /// A place is its block shifted left by this, plus its slot.
    slot_bits: u32,
    replicas: u64,
}

impl Index {
    /// Accepts `bytes` only if no row can lead outside the table or the index.
    pub(crate) fn decode(
        bytes: Vec<u8>,
        geometry: &Geometry,
        rows: u64,
        blocks: u32,
    ) -> Result<Self, String> {
        let entries = (bytes.len() / ENTRY_BYTES) as u64;
        if !bytes.len().is_multiple_of(ENTRY_BYTES) || entries < rows {
            return Err(format!(
                "an index of {} bytes does not fit {rows} rows",
                bytes.len()
            ));
        }
        let mut index = Self {
            bytes,
            slot_bits: slot_bits(geometry),
            replicas: 0,
        };
        let is_place = |value: u64| {
            value >> index.slot_bits < u64::from(blocks)
                && (index.place(value).slot as usize) < geometry.rows_per_block
        };
        // Lists follow one another in row order, so one pass checks them all.
        let (mut next_list, mut replicas) = (rows, 0);
        for row in 0..rows {
            let (mut more, value) = index.entry(row);
            let mut sound = if more {
                value == next_list
            } else {
                is_place(value)
            };
            while more && sound {
                let entry = (next_list < entries).then(|| index.entry(next_list));
                sound = entry.is_some_and(|(_, value)| is_place(value));
                more = entry.is_some_and(|(more, _)| more);
                replicas += u64::from(more);
                next_list += 1;
            }
            if !sound {
                return Err(format!("the index leads row {row} outside the table"));
            }
        }
        index.replicas = replicas;
        Ok(index)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The number of copies beyond each row's first.
    pub(crate) fn replicas(&self) -> u64 {
        self.replicas
    }

    /// The places of a row: at least one, and its home first.
    pub(crate) fn places(&self, row: RowId) -> impl Iterator<Item = Place> {
        let (is_list, value) = self.entry(row.0);
        let mut next = Some(if is_list { value } else { row.0 });
        std::iter::from_fn(move || {
            let at = next?;
            let (more, value) = self.entry(at);
            next = more.then_some(at + 1);
            Some(self.place(value))
        })
    }

    fn entry(&self, at: u64) -> (bool, u64) {
        let [a, b, c, d, e] = self.bytes.as_chunks::<ENTRY_BYTES>().0[to_usize(at)];
        let entry = u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]);
        (entry & FLAG != 0, entry & !FLAG)
    }

    fn place(&self, value: u64) -> Place {
        let value = to_usize(value);
        Place {
            block: BlockId(to_u32(value >> self.slot_bits)),
            slot: to_u32(value & ((1 << self.slot_bits) - 1)),
        }
    }
}

/// Builds an [`Index`] one row at a time, in id order.
pub(crate) struct IndexBuilder {
    index: Index,
    next_row: u64,
}

impl IndexBuilder {
    pub(crate) fn new(geometry: &Geometry, rows: u64, blocks: u64) -> Result<Self> {
        let slot_bits = slot_bits(geometry);
        require!(
            blocks <= FLAG >> slot_bits,
            "{blocks} pages of {} rows are more than an index can address",
            geometry.rows_per_block
        );
        let bytes = zeroed(to_usize(rows) * ENTRY_BYTES, "a table's index")?;
        Ok(Self {
            index: Index {
                bytes,
                slot_bits,
                replicas: 0,
            },
            next_row: 0,
        })
    }

    pub(crate) fn push_row(&mut self, places: &[Place]) {
        let Index {
            bytes,
            slot_bits,
            replicas,
        } = &mut self.index;
        let value = |place: &Place| u64::from(place.block.0) << *slot_bits | u64::from(place.slot);
        let (last, others) = places.split_last().expect("every row has a home");
        let mut entry = value(last);
        if !others.is_empty() {
            entry = FLAG | (bytes.len() / ENTRY_BYTES) as u64;
            for listed in others
                .iter()
                .map(|place| FLAG | value(place))
                .chain([value(last)])
            {
                bytes.extend(&listed.to_le_bytes()[..ENTRY_BYTES]);
            }
            *replicas += others.len() as u64;
        }
        bytes[to_usize(self.next_row) * ENTRY_BYTES..][..ENTRY_BYTES]
            .copy_from_slice(&entry.to_le_bytes()[..ENTRY_BYTES]);
        self.next_row += 1;
    }

    pub(crate) fn finish(self) -> Index {
        self.index
    }
}

fn slot_bits(geometry: &Geometry) -> u32 {
    geometry.rows_per_block.next_power_of_two().trailing_zeros()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKS: u32 = 1 << 30;

    fn example() -> (Geometry, Vec<Vec<Place>>, Vec<u8>) {
        let place = |block, slot| Place {
            block: BlockId(block),
            slot,
        };
        let geometry = Geometry::new(300, 4096).unwrap();
        let rows = vec![
            vec![place(0, 12)],
            vec![place(1, 0), place(7, 3), place(BLOCKS - 1, 12)],
            vec![place(BLOCKS - 1, 0)],
            vec![place(2, 5), place(3, 6)],
        ];
        let mut builder = IndexBuilder::new(&geometry, 4, BLOCKS.into()).unwrap();
        rows.iter().for_each(|places| builder.push_row(places));
        (geometry, rows, builder.finish().bytes)
    }

    #[test]
    fn places_come_back_as_they_went_in() {
        let (geometry, rows, bytes) = example();
        assert_eq!(bytes.len(), 5 * (4 + 3 + 2));
        let index = Index::decode(bytes, &geometry, 4, BLOCKS).unwrap();
        assert_eq!(index.replicas(), 3);
        for (row, places) in (0..).zip(rows) {
            assert_eq!(index.places(RowId(row)).collect::<Vec<_>>(), places);
        }
    }

    #[test]
    fn no_accepted_index_leads_outside_the_table() {
        let (geometry, _, bytes) = example();
        let mut refused = 0;
        for bit in 0..bytes.len() * 8 {
            let mut bytes = bytes.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let Ok(index) = Index::decode(bytes, &geometry, 4, BLOCKS) else {
                refused += 1;
                continue;
            };
            for place in (0..4).flat_map(|row| index.places(RowId(row))) {
                assert!(
                    place.block.0 < BLOCKS && place.slot < 13,
                    "bit {bit}: {place:?}"
                );
            }
        }
        assert!(refused > 0);
        for len in 0..bytes.len() {
            assert!(Index::decode(bytes[..len].to_vec(), &geometry, 4, BLOCKS).is_err());
        }
    }
}
