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

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use crate::narrow;

const NONE: u32 = u32::MAX;

/// Chooses which copy of each row to read.
///
/// It takes time in proportion to the copies added (times a logarithm, at worst), and allocates
/// only when a request is larger than any before it.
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
    /// The pages of every row, end to end.
    numbers: Vec<u32>,
    rows: Vec<Row>,
    choices: Vec<u32>,

    /// Open addressing, from a page's number to its index in `pages`.
    table: Vec<u32>,
    pages: Vec<Page>,
    /// One for each of `numbers`. Valid for the rows that rule 1 left missing.
    links: Vec<Link>,
    /// The rows that rule 1 left missing.
    open: Vec<u32>,
    /// Rows that rule 2 may fit, and the pages that it forces.
    cornered: Vec<u32>,
    forced: Vec<u32>,
    /// Missing rows when last seen, page number, and index in `pages`.
    best: BinaryHeap<(u32, Reverse<u32>, u32)>,
}

#[derive(Debug, Clone, Copy)]
struct Row {
    start: u32,
    end: u32,
    /// How many of its pages hold another missing row.
    shared: u32,
    missing: bool,
}

impl Row {
    fn copies(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Debug, Clone, Copy)]
struct Page {
    number: u32,
    /// How many of its rows are missing, and their xor, which names the last of them.
    missing: u32,
    missing_xor: u32,
    first_link: u32,
    taken: bool,
}

/// One copy of a row, chained to the others on its page.
#[derive(Debug, Clone, Copy, Default)]
struct Link {
    page: u32,
    row: u32,
    next: u32,
}

impl Chooser {
    /// Forgets the rows, and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.numbers.clear();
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
        let start = narrow(self.numbers.len());
        self.numbers.extend(pages);
        assert!(
            self.numbers.len() < 1 << 31,
            "a request holds fewer than 2^31 copies"
        );
        self.rows.push(Row {
            start,
            end: narrow(self.numbers.len()),
            shared: 0,
            missing: false,
        });
    }

    /// For each row in the order added, the position in its own list of the page to read.
    pub fn choose(&mut self) -> &[u32] {
        self.choices.clear();
        self.choices.resize(self.rows.len(), 0);
        if self.rows.len() > 1 && self.rows.iter().any(|row| row.copies().len() > 1) {
            self.take_only_copies();
            if self.open.len() > 1 {
                self.link_open_rows();
                self.cover_open_rows();
            }
        }
        &self.choices
    }

    /// Where `number` is in `table`, or the free slot where it belongs.
    #[inline]
    fn slot(&self, number: u32) -> usize {
        let mask = self.table.len() - 1;
        let mut slot =
            (u64::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & mask;
        while self
            .pages
            .get(self.table[slot] as usize)
            .is_some_and(|page| page.number != number)
        {
            slot = (slot + 1) & mask;
        }
        slot
    }

    #[inline]
    fn intern(&mut self, number: u32) -> u32 {
        let slot = self.slot(number);
        if self.table[slot] == NONE {
            self.table[slot] = narrow(self.pages.len());
            self.pages.push(Page {
                number,
                missing: 0,
                missing_xor: 0,
                first_link: NONE,
                taken: false,
            });
        }
        self.table[slot]
    }

    /// Rule 1.
    fn take_only_copies(&mut self) {
        self.table.clear();
        self.table
            .resize((4 * self.numbers.len()).next_power_of_two(), NONE);
        self.pages.clear();
        self.open.clear();
        for row in 0..self.rows.len() {
            if let [only] = self.numbers[self.rows[row].copies()] {
                self.intern(only);
            }
        }
        for row in 0..self.rows.len() {
            let copies = &self.numbers[self.rows[row].copies()];
            if copies.len() > 1 {
                match copies
                    .iter()
                    .position(|&number| self.table[self.slot(number)] != NONE)
                {
                    Some(copy) => self.choices[row] = narrow(copy),
                    None => self.open.push(narrow(row)),
                }
            }
        }
    }

    fn link_open_rows(&mut self) {
        if self.links.len() < self.numbers.len() {
            self.links.resize(self.numbers.len(), Link::default());
        }
        for i in 0..self.open.len() {
            let row = self.open[i];
            let mut shared = 0;
            for copy in self.rows[row as usize].copies() {
                let index = self.intern(self.numbers[copy]);
                let page = &mut self.pages[index as usize];
                if page.missing == 1 {
                    self.rows[page.missing_xor as usize].shared += 1;
                }
                shared += u32::from(page.missing > 0);
                self.links[copy] = Link {
                    page: index,
                    row,
                    next: page.first_link,
                };
                page.first_link = narrow(copy);
                page.missing += 1;
                page.missing_xor ^= row;
            }
            let row = &mut self.rows[row as usize];
            (row.shared, row.missing) = (shared, true);
        }
    }

    fn cover_open_rows(&mut self) {
        self.cornered.clear();
        self.cornered.extend(&self.open);
        self.take_forced();

        self.best.clear();
        let shared = (0..).zip(&self.pages).filter(|(_, page)| page.missing > 1);
        self.best
            .extend(shared.map(|(index, page)| (page.missing, Reverse(page.number), index)));
        while let Some((counted, number, index)) = self.best.pop() {
            match self.pages[index as usize].missing {
                0 | 1 => {}
                missing if missing < counted => self.best.push((missing, number, index)),
                _ => {
                    self.take(index);
                    self.take_forced();
                }
            }
        }

        // A row on no taken page shares none with another such row, so its home will do.
        for &row in &self.open {
            let links = &self.links[self.rows[row as usize].copies()];
            let copy = links
                .iter()
                .position(|link| self.pages[link.page as usize].taken);
            self.choices[row as usize] = copy.map_or(0, narrow);
        }
    }

    /// Rule 2, until it fits no row.
    fn take_forced(&mut self) {
        while !self.cornered.is_empty() {
            for row in self.cornered.drain(..) {
                let row = self.rows[row as usize];
                if row.missing && row.shared == 1 {
                    let mut pages = self.links[row.copies()].iter().map(|link| link.page);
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
        while let Some(&link) = self.links.get(next as usize) {
            next = link.next;
            let row = &mut self.rows[link.row as usize];
            if !std::mem::take(&mut row.missing) {
                continue;
            }
            for copy in row.copies() {
                let page = &mut self.pages[self.links[copy].page as usize];
                page.missing -= 1;
                page.missing_xor ^= link.row;
                if page.missing == 1 {
                    let last = &mut self.rows[page.missing_xor as usize];
                    last.shared = last.shared.saturating_sub(1);
                    if last.shared == 1 {
                        self.cornered.push(page.missing_xor);
                    }
                }
            }
        }
    }
}
