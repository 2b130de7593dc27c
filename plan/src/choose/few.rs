//! Covers up to 64 rows. A set of rows is one word, so the rules are a few bit operations a page.

use super::PageMap;
use crate::lists::Lists;
use crate::narrow;

pub(super) const MOST_ROWS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Few {
    /// The pages that hold two or more missing rows, and then leftovers.
    shared: Vec<Page>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Page {
    number: u32,
    /// Bit `i` is `open[i]`.
    rows: u64,
}

#[inline]
fn several(rows: u64) -> bool {
    rows & rows.wrapping_sub(1) != 0
}

impl Few {
    /// Sets the choice of each row of `open` to the first of its pages that is taken.
    pub(super) fn cover(
        &mut self,
        rows: &Lists,
        open: &[u32],
        map: &mut PageMap,
        choices: &mut [u32],
    ) {
        let mut shared = self.find_shared(rows, open, map);
        let (mut missing, mut served) = (u64::MAX, 0u64);
        loop {
            // The rows that are on at least one shared page, and on at least two.
            let (mut once, mut twice, mut kept) = (0, 0, 0);
            for at in 0..shared.len() {
                let rest = shared[at].rows & missing;
                let rest = if several(rest) { rest } else { 0 };
                twice |= once & rest;
                once |= rest;
                shared[kept] = shared[at];
                kept += usize::from(rest != 0);
            }
            shared = &mut shared[..kept];

            let mut take = |page: &Page| {
                let mut bits = page.rows;
                while bits != 0 {
                    let bit = bits.trailing_zeros();
                    let row = open[bit as usize];
                    let copy = rows[row]
                        .iter()
                        .position(|&number| number == page.number)
                        .map_or(0, narrow);
                    let choice = &mut choices[row as usize];
                    *choice = if served >> bit & 1 == 1 {
                        copy.min(*choice)
                    } else {
                        copy
                    };
                    bits &= bits - 1;
                }
                served |= page.rows;
            };
            let cornered = once & !twice;
            let size = |page: &&Page| {
                u64::from((page.rows & missing).count_ones()) << 32 | u64::from(!page.number)
            };
            if cornered != 0 {
                shared
                    .iter()
                    .filter(|page| page.rows & cornered != 0)
                    .for_each(take);
            } else if let Some(best) = shared.iter().max_by_key(size) {
                take(best);
            } else {
                return;
            }
            missing = !served;
        }
    }

    fn find_shared(&mut self, rows: &Lists, open: &[u32], map: &mut PageMap) -> &mut [Page] {
        let copies = open.iter().map(|&row| rows[row].len()).sum();
        map.reset(copies);
        if self.shared.len() < copies {
            self.shared.resize(copies, Page::default());
        }
        let mut count = 0;
        for (bit, &row) in open.iter().enumerate() {
            for &number in &rows[row] {
                let held = map.entry(number);
                // Written always and kept only for a page's second row, which saves a branch.
                self.shared[count].number = number;
                count += usize::from((*held != 0) & !several(*held));
                *held |= 1 << bit;
            }
        }
        let shared = &mut self.shared[..count];
        shared
            .iter_mut()
            .for_each(|page| page.rows = *map.entry(page.number));
        shared
    }
}
