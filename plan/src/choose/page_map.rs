//! A map from page numbers that is emptied in constant time. The standard one takes several times
//! as long on the few dozen pages of a typical request.

/// Sparse enough that a probe seldom takes a second step, which the processor would mispredict.
const LEAST_SLOTS: usize = 1024;
const SLOTS_PER_PAGE: usize = 4;

#[derive(Debug, Default)]
pub(super) struct PageMap {
    /// Open addressing, in the first `mask + 1` slots.
    slots: Vec<Slot>,
    mask: usize,
    /// Slots of any other age are free.
    age: u32,
}

#[derive(Debug, Clone, Copy, Default)]
struct Slot {
    page: u32,
    age: u32,
    value: u64,
}

impl PageMap {
    /// Empties the map, and makes room for `pages`.
    #[inline]
    pub(super) fn reset(&mut self, pages: usize) {
        self.mask = (SLOTS_PER_PAGE * pages)
            .next_power_of_two()
            .max(LEAST_SLOTS)
            - 1;
        if self.slots.len() <= self.mask || self.age == u32::MAX {
            self.slots.clear();
            self.slots.resize(self.mask + 1, Slot::default());
            self.age = 0;
        }
        self.age += 1;
    }

    /// The slot that holds `page`, or the free one where it belongs.
    #[inline]
    fn find(&self, page: u32) -> usize {
        let mut at =
            (u64::from(page).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & self.mask;
        // One test, which nearly always fails, in place of two that cannot be predicted.
        while u32::from(self.slots[at].age == self.age) * (self.slots[at].page ^ page) != 0 {
            at = (at + 1) & self.mask;
        }
        at
    }

    #[inline]
    pub(super) fn contains(&self, page: u32) -> bool {
        self.slots[self.find(page)].age == self.age
    }

    /// The page's value, which starts at 0.
    #[inline]
    pub(super) fn entry(&mut self, page: u32) -> &mut u64 {
        let at = self.find(page);
        let slot = &mut self.slots[at];
        let value = std::hint::select_unpredictable(slot.age == self.age, slot.value, 0);
        *slot = Slot {
            page,
            age: self.age,
            value,
        };
        &mut slot.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_entries_stay_gone_when_the_age_wraps() {
        let mut map = PageMap::default();
        map.reset(1);
        *map.entry(7) = 5;
        map.age = u32::MAX;
        map.reset(1);
        assert!(!map.contains(7) && !map.contains(0));
        assert_eq!(*map.entry(7), 0);
    }
}
