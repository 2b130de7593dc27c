//! The updated rows of one table: a map from id to row that all its snapshots share.
//!
//! Records are only ever appended. A snapshot owns a count of them, and ignores those beyond it.
//! A hash table leads to an id's newest record, and each record to the one that it replaced.
//!
//! - Whoever appends first claims the records after its own count, with a compare-and-swap. If
//!   another has claimed them, or there is no room, it copies its live rows to a new arena. So an
//!   arena has one appender at a time, and a batch that was abandoned half-way is never seen.
//! - A record is written before the release store that puts it in the hash table, and never again.
//!   A reader acquires that slot, and so sees the record and all that it links to.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::error::{Result, require, zeroed};
use crate::units::{mix, scale, to_usize};
use crate::words::{copy_out, words_of};

/// A record starts with its id, and the link to the record that it replaced.
const HEADER_WORDS: usize = 2;
/// A link is a record's number plus one, or zero. A slot is a link under half of the id's hash.
const LINK_BITS: u32 = 32;
const LINK_MASK: u64 = (1 << LINK_BITS) - 1;

#[derive(Clone, Default)]
pub(crate) struct Overlay {
    arena: Option<Arc<Arena>>,
    records: usize,
    rows: usize,
}

struct Arena {
    record_words: usize,
    words: Vec<AtomicU64>,
    /// Twice as many as there can be records.
    slots: Vec<AtomicU64>,
    claimed: AtomicUsize,
}

impl Overlay {
    /// The number of distinct ids.
    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.arena.as_ref().map_or(0, |arena| {
            8 * (self.records * arena.record_words + arena.slots.len())
        })
    }

    /// Copies the row to `out` and returns true, or returns false.
    #[inline]
    pub(crate) fn get(&self, id: u64, out: &mut [u8]) -> bool {
        let Some(record) = self.record_of(id) else {
            return false;
        };
        copy_out(&record[HEADER_WORDS..], out);
        true
    }

    /// Each id once, in no particular order.
    pub(crate) fn ids(&self) -> impl Iterator<Item = u64> {
        self.live().map(|record| record[0].load(Relaxed))
    }

    /// Visits each id whose row may differ between the two, at least once.
    pub(crate) fn differences(&self, other: &Self, mut visit: impl FnMut(u64)) {
        let id = |record: &[AtomicU64]| record[0].load(Relaxed);
        if let Some((arena, others)) = self.arena.as_ref().zip(other.arena.as_ref())
            && Arc::ptr_eq(arena, others)
        {
            let later = self.records.min(other.records) + 1..=self.records.max(other.records);
            return later.for_each(|link| visit(id(arena.record(link))));
        }
        // An arena is replaced about once for each doubling, so comparing all rows is amortised.
        for record in self.live() {
            let same = |(a, b): (&AtomicU64, &AtomicU64)| a.load(Relaxed) == b.load(Relaxed);
            let is_same = other
                .record_of(id(record))
                .is_some_and(|theirs| record.iter().zip(theirs).skip(HEADER_WORDS).all(same));
            if !is_same {
                visit(id(record));
            }
        }
        (other.ids().filter(|&id| self.record_of(id).is_none())).for_each(visit);
    }

    #[inline]
    fn record_of(&self, id: u64) -> Option<&[AtomicU64]> {
        let arena = self.arena.as_ref()?;
        self.visible(arena, arena.find(id).1)
    }

    /// Adds rows, and calls `on_new` with each id that had none. Clones are not affected.
    pub(crate) fn extend<'a>(
        &mut self,
        row_bytes: usize,
        rows: impl ExactSizeIterator<Item = (u64, &'a [u8])>,
        mut on_new: impl FnMut(u64),
    ) -> Result<()> {
        if !self.claim(rows.len()) {
            *self = self.copy(HEADER_WORDS + row_bytes.div_ceil(8), rows.len())?;
        }
        for (id, row) in rows {
            if self.push(id, words_of(row)) {
                on_new(id);
            }
        }
        Ok(())
    }

    fn claim(&self, more: usize) -> bool {
        let end = self.records + more;
        // The records before ours reached this thread with the snapshot, so this orders nothing.
        self.arena.as_ref().is_some_and(|arena| {
            2 * end <= arena.slots.len()
                && arena
                    .claimed
                    .compare_exchange(self.records, end, Relaxed, Relaxed)
                    .is_ok()
        })
    }

    /// The live rows in an arena of their own, with `more` records claimed after them.
    fn copy(&self, record_words: usize, more: usize) -> Result<Self> {
        let capacity = (2 * self.rows + more).max(16);
        require!(
            capacity as u64 <= LINK_MASK,
            "too many rows have been updated: compact the store"
        );
        let arena = Arena {
            record_words,
            words: zeroed(capacity * record_words, "updated rows")?,
            slots: zeroed(2 * capacity, "updated rows")?,
            claimed: AtomicUsize::new(self.rows + more),
        };
        let mut copy = Self {
            arena: Some(Arc::new(arena)),
            ..Self::default()
        };
        for record in self.live() {
            copy.push(
                record[0].load(Relaxed),
                record[HEADER_WORDS..].iter().map(|word| word.load(Relaxed)),
            );
        }
        Ok(copy)
    }

    /// Fills the next record, which has been claimed, and says whether its id is new.
    fn push(&mut self, id: u64, row: impl Iterator<Item = u64>) -> bool {
        let arena = self.arena.as_ref().expect("a claim needs an arena");
        let (slot, replaced) = arena.find(id);
        self.records += 1;
        for (word, value) in arena
            .record(self.records)
            .iter()
            .zip([id, replaced as u64].into_iter().chain(row))
        {
            word.store(value, Relaxed);
        }
        slot.store(mix(id) << LINK_BITS | self.records as u64, Release);
        self.rows += usize::from(replaced == 0);
        replaced == 0
    }

    fn live(&self) -> impl Iterator<Item = &[AtomicU64]> {
        self.arena.iter().flat_map(move |arena| {
            let links = arena
                .slots
                .iter()
                .map(|slot| to_usize(slot.load(Acquire) & LINK_MASK));
            links.filter_map(move |link| self.visible(arena, link))
        })
    }

    /// The newest record from `link` back that this overlay has.
    fn visible<'a>(&self, arena: &'a Arena, mut link: usize) -> Option<&'a [AtomicU64]> {
        while link > self.records {
            link = to_usize(arena.record(link)[1].load(Relaxed));
        }
        (link > 0).then(|| arena.record(link))
    }
}

impl Arena {
    fn record(&self, link: usize) -> &[AtomicU64] {
        &self.words[(link - 1) * self.record_words..][..self.record_words]
    }

    /// The id's slot and the link to its newest record; or the slot that it would take, and zero.
    fn find(&self, id: u64) -> (&AtomicU64, usize) {
        let hash = mix(id);
        let mut at = scale(hash, self.slots.len());
        loop {
            let slot = &self.slots[at];
            let value = slot.load(Acquire);
            let link = to_usize(value & LINK_MASK);
            if link == 0
                || (value >> LINK_BITS == hash & LINK_MASK
                    && self.record(link)[0].load(Relaxed) == id)
            {
                return (slot, link);
            }
            at = if at + 1 == self.slots.len() {
                0
            } else {
                at + 1
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Each batch extends the newest overlay or, as a lost race does, an earlier one.
        #[test]
        fn every_overlay_keeps_the_rows_that_it_had(
            batches in prop::collection::vec(
                (prop_oneof![4 => Just(0), 1 => 0..4_usize], prop::collection::vec((0..40_u64, any::<[u8; 11]>()), 0..12)),
                1..20,
            ),
        ) {
            let mut versions = vec![(Overlay::default(), BTreeMap::new())];
            for (back, rows) in batches {
                let (mut overlay, mut model) = versions[(versions.len() - 1).saturating_sub(back)].clone();
                let mut count = model.len();
                overlay.extend(11, rows.iter().map(|(id, row)| (*id, &row[..])), |_| count += 1).unwrap();
                model.extend(rows);
                prop_assert_eq!(count, model.len());
                versions.push((overlay, model));
            }
            for pair in versions.windows(2) {
                let mut visited = Vec::new();
                pair[1].0.differences(&pair[0].0, |id| visited.push(id));
                let differs = |id: &u64| pair[0].1.get(id) != pair[1].1.get(id);
                prop_assert!((0..40).filter(differs).all(|id| visited.contains(&id)));
                prop_assert!(visited.iter().all(differs));
            }
            for (overlay, model) in versions {
                let mut ids: Vec<_> = overlay.ids().collect();
                ids.sort_unstable();
                prop_assert!(ids.iter().eq(model.keys()) && overlay.rows() == model.len());
                for id in 0..40 {
                    let mut row = [0; 11];
                    prop_assert_eq!(overlay.get(id, &mut row).then_some(&row), model.get(&id));
                }
            }
        }
    }
}
