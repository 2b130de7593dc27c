//! Picks few pages that between them hold all of a request's rows.
//!
//! This is set cover, and two rules settle most requests exactly:
//!
//! 1. A row with one copy forces its page.
//! 2. A page that holds one missing row is no better than any other page of that row. So a row
//!    with only one page that it shares with another missing row forces that page.
//!
//! When neither applies, the page with the most missing rows is taken, the lowest on a tie. Each
//! rule fires for all the rows that it fits at once, so the order of the rows changes nothing.
//!
//! Rule 1 is here. [`few`] and [`many`] do the rest, and take the same pages.

mod few;
mod many;
mod page_map;

use crate::lists::Lists;
use crate::narrow;
use few::Few;
use many::Many;
use page_map::PageMap;

/// Chooses which copy of each row to read.
///
/// It takes time in proportion to the copies added (times a logarithm, at worst), and keeps its
/// memory between requests, so that steady use allocates nothing.
///
/// ```
/// let mut chooser = tilefeed_plan::Chooser::default();
/// chooser.add_row([0, 7]);
/// chooser.add_row([1, 5, 7]);
/// chooser.add_row([2]);
/// assert_eq!(chooser.choose(), [1, 2, 0]); // pages 7, 7 and 2
/// ```
#[derive(Debug, Default)]
pub struct Chooser {
    /// The pages of each row.
    rows: Lists,
    choices: Vec<u32>,
    /// The rows that rule 1 leaves missing.
    open: Vec<u32>,
    map: PageMap,
    few: Few,
    many: Many,
}

impl Chooser {
    /// Forgets the rows, and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.rows.clear();
    }

    /// Adds a row by the distinct pages that hold it. Add each row of a request once.
    ///
    /// A row with no pages gets choice 0 and affects no other.
    ///
    /// # Panics
    ///
    /// If the request grows to 2^31 copies, more than a placement can hold.
    #[inline]
    pub fn add_row(&mut self, pages: impl IntoIterator<Item = u32>) {
        self.rows.push(pages);
        assert!(
            self.rows.items().len() < 1 << 31,
            "a request holds fewer than 2^31 copies"
        );
    }

    /// For each row in the order added, the position in its own list of the page to read.
    pub fn choose(&mut self) -> &[u32] {
        self.take_only_copies();
        // A row on no taken page shares none with another such row, so its choice stays at home.
        let Self {
            rows,
            choices,
            open,
            map,
            ..
        } = self;
        match open.len() {
            0 | 1 => {}
            2..=few::MOST_ROWS => self.few.cover(rows, open, map, choices),
            _ => self.many.cover(rows, open, map, choices),
        }
        choices
    }

    /// Rule 1.
    fn take_only_copies(&mut self) {
        self.choices.clear();
        self.choices.resize(self.rows.len(), 0);
        self.open.clear();
        self.open
            .extend((0..narrow(self.rows.len())).filter(|&row| self.rows[row].len() > 1));
        let only_copies = self.rows.len() - self.open.len();
        if self.open.is_empty() || only_copies == 0 {
            return;
        }
        self.map.reset(only_copies);
        for pages in self.rows.iter() {
            if let [only] = *pages {
                self.map.entry(only);
            }
        }
        self.open.retain(|&row| {
            let taken = self.rows[row]
                .iter()
                .position(|&page| self.map.contains(page));
            self.choices[row as usize] = taken.map_or(0, narrow);
            taken.is_none()
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn both_ways_to_cover_take_the_same_pages() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let (mut few, mut many, mut map) = (Few::default(), Many::default(), PageMap::default());
        for _ in 0..3000 {
            let (count, pages) = (
                random.random_range(2..=few::MOST_ROWS),
                random.random_range(6..200),
            );
            let mut rows = Lists::default();
            for _ in 0..count {
                let copies = random.random_range(2..=6);
                rows.push(
                    (0..copies)
                        .map(|_| random.random_range(0..pages))
                        .collect::<BTreeSet<u32>>(),
                );
            }
            let open: Vec<u32> = (0..narrow(count)).collect();
            let (mut by_masks, mut by_links) = (vec![0; count], vec![0; count]);
            few.cover(&rows, &open, &mut map, &mut by_masks);
            many.cover(&rows, &open, &mut map, &mut by_links);
            assert_eq!(by_masks, by_links, "{rows:?}");
        }
    }
}
