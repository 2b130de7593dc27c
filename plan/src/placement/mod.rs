//! Which pages hold each row.

mod file;

use std::fmt;
use std::path::Path;

pub use self::file::pinned_path;
use crate::options::check_replicate;
use crate::{Error, Location, narrow};

/// The file's positions are `i32`.
pub(crate) const MAX_COPIES: usize = i32::MAX as usize;

/// The pages that hold each row of a table, and the rows to keep in memory.
///
/// Every row has a home page and may have copies on others. A row's slot in a page is its rank by
/// id among that page's rows.
#[derive(Clone, PartialEq, Eq)]
pub struct Placement {
    /// Row `r` is on `copies[starts[r]..starts[r + 1]]`.
    starts: Vec<u32>,
    copies: Vec<u32>,
    pinned: Vec<u32>,
    pages: u32,
    home_pages: u32,
    widest_page: u32,
}

impl Placement {
    /// Builds a placement from each row's pages, home first, and the ids of the pinned rows.
    ///
    /// # Errors
    ///
    /// If there are no rows, a row is on no page or twice on one, a page number is not below the
    /// number of copies (so that most pages would be empty), or a pinned id is not a row.
    pub fn from_copies(
        rows: impl IntoIterator<Item = impl AsRef<[u32]>>,
        pinned: impl IntoIterator<Item = u32>,
    ) -> Result<Self, Error> {
        let (mut starts, mut copies) = (vec![0], Vec::new());
        for pages in rows {
            copies.extend_from_slice(pages.as_ref());
            if copies.len() > MAX_COPIES {
                let cause = format!("a placement holds at most {MAX_COPIES} copies of rows");
                return Err(Error::Limit { cause });
            }
            starts.push(narrow(copies.len()));
        }
        Self::new(starts, copies, pinned.into_iter().collect())
            .map_err(|cause| Location::default().malformed(cause))
    }

    /// `starts` must rise from 0 to `copies.len()`. The rest is checked here.
    pub(crate) fn new(
        starts: Vec<u32>,
        mut copies: Vec<u32>,
        mut pinned: Vec<u32>,
    ) -> Result<Self, String> {
        let (rows, total) = (starts.len() - 1, copies.len());
        if rows == 0 {
            return Err("the placement has no rows".into());
        }
        let (mut pages, mut home_pages) = (0, 0);
        for (row, span) in starts.windows(2).enumerate() {
            let Some((&mut home, replicas)) =
                copies[span[0] as usize..span[1] as usize].split_first_mut()
            else {
                return Err(format!("row {row} is on no page"));
            };
            replicas.sort_unstable();
            let repeat = replicas
                .windows(2)
                .find(|pair| pair[0] == pair[1])
                .map(|pair| pair[0]);
            if let Some(page) = repeat.or(replicas.contains(&home).then_some(home)) {
                return Err(format!("row {row} is on page {page} twice"));
            }
            let last = replicas.last().map_or(home, |&last| last.max(home));
            if last as usize >= total {
                return Err(format!(
                    "row {row} is on page {last}, but {total} copies of rows cannot fill so many pages"
                ));
            }
            pages = pages.max(last + 1);
            home_pages = home_pages.max(home + 1);
        }
        pinned.sort_unstable();
        pinned.dedup();
        if let Some(id) = pinned.last().filter(|&&id| id as usize >= rows) {
            return Err(format!("pinned id {id} is out of range for {rows} rows"));
        }
        let mut widths = vec![0u32; pages as usize];
        copies.iter().for_each(|&page| widths[page as usize] += 1);
        let widest_page = widths.into_iter().max().unwrap_or(0);
        Ok(Self {
            starts,
            copies,
            pinned,
            pages,
            home_pages,
            widest_page,
        })
    }

    /// Reads a placement in MaxEmbed's format, and `PATH.pinned` if there is one.
    ///
    /// # Errors
    ///
    /// If a file cannot be read, its counts do not fit its length, or it breaks a rule of
    /// [`from_copies`](Self::from_copies).
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        file::read(path.as_ref())
    }

    /// Writes the placement in MaxEmbed's format, and any pinned ids, one a line, to
    /// `PATH.pinned`. An older `PATH.pinned` is replaced or removed.
    ///
    /// # Errors
    ///
    /// If a file cannot be written. No partial file is left.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        file::write(self, path.as_ref())
    }

    /// The placement without its last, least useful replica pages, so that it has no more pages
    /// than `1 + replicate` times its rows would fill. Home pages always stay.
    ///
    /// # Errors
    ///
    /// If `replicate` is negative or not finite, or most of the pages that stay would be empty.
    pub fn shrink(&self, replicate: f64) -> Result<Self, Error> {
        check_replicate(replicate)?;
        let copies = (f64::from(self.rows()) * (1.0 + replicate)).floor();
        let pages = (copies / f64::from(self.widest_page)).ceil();
        let stays = |&page: &u32| page < self.home_pages || f64::from(page) < pages;
        let rows = (0..self.rows()).map(|row| {
            // Replicas are in rising order, so those that stay come first.
            let copies = self.copies(row);
            &copies[..copies.partition_point(stays)]
        });
        Self::from_copies(rows, self.pinned.iter().copied())
    }

    /// The number of rows.
    pub fn rows(&self) -> u32 {
        narrow(self.starts.len() - 1)
    }

    /// The highest page number plus one.
    pub fn pages(&self) -> u32 {
        self.pages
    }

    /// The highest home page number plus one. Later pages hold only replicas.
    #[doc(hidden)]
    pub fn home_pages(&self) -> u32 {
        self.home_pages
    }

    /// The number of copies beyond each row's first.
    pub fn replicas(&self) -> u64 {
        self.copies.len() as u64 - u64::from(self.rows())
    }

    /// The pages that hold `row`: its home, then its replicas in rising order.
    ///
    /// # Panics
    ///
    /// If `row` is not below [`rows`](Self::rows).
    #[inline]
    pub fn copies(&self, row: u32) -> &[u32] {
        let row = row as usize;
        &self.copies[self.starts[row] as usize..self.starts[row + 1] as usize]
    }

    /// The rows that were planned to stay in memory, in rising order. They are on pages too.
    pub fn pinned(&self) -> &[u32] {
        &self.pinned
    }

    /// The most rows on one page.
    #[doc(hidden)]
    pub fn widest_page(&self) -> u32 {
        self.widest_page
    }
}

impl fmt::Debug for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Placement")
            .field("rows", &self.rows())
            .field("pages", &self.pages)
            .field("replicas", &self.replicas())
            .field("pinned", &self.pinned.len())
            .finish_non_exhaustive()
    }
}
