//! Covers any number of rows. Each page counts its missing rows, and each row its shared pages, so
//! that taking a page costs only as much as the copies of the rows that it serves.

use std::ops::Range;

use super::PageMap;
use crate::lists::Lists;
use crate::{index, narrow};

const NONE: u32 = u32::MAX;

#[derive(Debug, Default)]
pub(super) struct Many {
    rows: Vec<Row>,
    /// The pages that hold two or more of the rows.
    pages: Vec<Page>,
    /// The rows' copies on those pages, row after row.
    links: Vec<Link>,
    /// Rows that rule 2 may fit, and the pages that it forces.
    cornered: Vec<u32>,
    forced: Vec<u32>,
    /// For each count of missing rows, a chain of the pages that had so many when last seen.
    buckets: Vec<u32>,
    /// The number and index of each page that has the highest count.
    fullest: Vec<(u32, u32)>,
}

#[derive(Debug, Clone)]
struct Row {
    links: Range<usize>,
    /// How many of its pages hold another missing row.
    shared: u32,
    missing: bool,
}

#[derive(Debug, Clone, Copy)]
struct Page {
    number: u32,
    /// How many of its rows are missing, and their xor, which names the last of them.
    missing: u32,
    missing_xor: u32,
    first_link: u32,
    next_in_bucket: u32,
    taken: bool,
}

/// One copy of a row, chained to the others on its page.
#[derive(Debug, Clone, Copy)]
struct Link {
    page: u32,
    row: u32,
    copy: u32,
    next: u32,
}

impl Many {
    /// Sets the choice of each row of `open` to the first of its pages that is taken.
    pub(super) fn cover(
        &mut self,
        rows: &Lists,
        open: &[u32],
        map: &mut PageMap,
        choices: &mut [u32],
    ) {
        self.link(rows, open, map);
        self.cornered.extend(0..narrow(open.len()));
        self.take_forced();
        self.take_fullest();

        for (state, &row) in self.rows.iter().zip(open) {
            let taken = self.links[state.links.clone()]
                .iter()
                .find(|link| self.pages[link.page as usize].taken);
            choices[row as usize] = taken.map_or(0, |link| link.copy);
        }
    }

    fn link(&mut self, rows: &Lists, open: &[u32], map: &mut PageMap) {
        self.rows.clear();
        self.pages.clear();
        self.links.clear();
        map.reset(open.iter().map(|&row| rows[row].len()).sum());
        // A page's value is 1 after its first row, and from its second on its index plus 2.
        for &number in open.iter().flat_map(|&row| &rows[row]) {
            let value = map.entry(number);
            if *value == 1 {
                *value = self.pages.len() as u64 + 2;
                self.pages.push(Page {
                    number,
                    missing: 0,
                    missing_xor: 0,
                    first_link: NONE,
                    next_in_bucket: NONE,
                    taken: false,
                });
            }
            *value = (*value).max(1);
        }
        for (row, &listed) in (0..).zip(open) {
            let start = self.links.len();
            for (copy, &number) in (0..).zip(&rows[listed]) {
                if let Some(at) = index(*map.entry(number)).checked_sub(2) {
                    let page = &mut self.pages[at];
                    let next = std::mem::replace(&mut page.first_link, narrow(self.links.len()));
                    self.links.push(Link {
                        page: narrow(at),
                        row,
                        copy,
                        next,
                    });
                    page.missing += 1;
                    page.missing_xor ^= row;
                }
            }
            let links = start..self.links.len();
            self.rows.push(Row {
                shared: narrow(links.len()),
                links,
                missing: true,
            });
        }
    }

    /// Takes the fullest page until none is shared. Counts only fall, so one pass down the buckets
    /// meets the pages in order.
    fn take_fullest(&mut self) {
        self.buckets.clear();
        self.buckets.resize(self.rows.len() + 1, NONE);
        (0..narrow(self.pages.len())).for_each(|page| self.file(page));
        for count in (2..=narrow(self.rows.len())).rev() {
            let mut next = self.buckets[count as usize];
            while let Some(&page) = self.pages.get(next as usize) {
                if page.missing >= count {
                    self.fullest.push((page.number, next));
                } else {
                    self.file(next);
                }
                next = page.next_in_bucket;
            }
            self.fullest.sort_unstable_by_key(|&(number, _)| !number);
            while let Some((_, page)) = self.fullest.pop() {
                if self.pages[page as usize].missing >= count {
                    self.take(page);
                    self.take_forced();
                } else {
                    self.file(page);
                }
            }
        }
    }

    #[inline]
    fn file(&mut self, index: u32) {
        let page = &mut self.pages[index as usize];
        // Only a row that lists a page twice can make a count exceed the rows.
        let bucket = self.rows.len().min(page.missing as usize);
        page.next_in_bucket = std::mem::replace(&mut self.buckets[bucket], index);
    }

    /// Rule 2, until it fits no row.
    fn take_forced(&mut self) {
        while !self.cornered.is_empty() {
            for row in self.cornered.drain(..) {
                let row = &self.rows[row as usize];
                if row.missing && row.shared == 1 {
                    let mut pages = self.links[row.links.clone()].iter().map(|link| link.page);
                    self.forced
                        .extend(pages.find(|&page| self.pages[page as usize].missing > 1));
                }
            }
            while let Some(page) = self.forced.pop() {
                self.take(page);
            }
        }
    }

    fn take(&mut self, page: u32) {
        let page = &mut self.pages[page as usize];
        page.taken = true;
        let mut next = std::mem::replace(&mut page.first_link, NONE);
        while let Some(&Link {
            row, next: after, ..
        }) = self.links.get(next as usize)
        {
            next = after;
            if !std::mem::take(&mut self.rows[row as usize].missing) {
                continue;
            }
            for link in &self.links[self.rows[row as usize].links.clone()] {
                let page = &mut self.pages[link.page as usize];
                page.missing -= 1;
                page.missing_xor ^= row;
                if page.missing == 1 {
                    let last = &mut self.rows[page.missing_xor as usize];
                    last.shared -= 1;
                    if last.shared == 1 {
                        self.cornered.push(page.missing_xor);
                    }
                }
            }
        }
    }
}
