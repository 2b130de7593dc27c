//! Sorts a table's rows into pinned, planned and unseen ones, and at the end gives each its pages.

use std::cmp::Reverse;

use super::HOLE;
use crate::lists::Lists;
use crate::placement::MAX_COPIES;
use crate::{Error, Location, Placement, PlanOptions, QueryLog, index, memory, narrow};

/// With batches every id is in two edges, and positions in the graph have 32 bits.
const MAX_IDS: u64 = 2_000_000_000;

pub(super) struct Rows {
    /// The planned rows are the vertices, numbered from the most used down.
    row_of: Vec<u32>,
    /// [`HOLE`] for the other rows.
    vertex_of: Vec<u32>,
    /// In rising order.
    pinned: Vec<u32>,
    per_page: usize,
    mean_query: f32,
}

impl Rows {
    /// The `kept` rows, in rising order, are pinned beside the share that `options` asks for.
    pub(super) fn rank(log: &QueryLog, options: &PlanOptions, kept: &[u32]) -> Result<Self, Error> {
        let rows = row_count(log, options)?;
        let uses = count_uses(log, rows);
        let uses_of = |row: &u32| uses[*row as usize];
        let mut row_of: Vec<u32> = (0..narrow(rows)).filter(|row| uses_of(row) > 0).collect();
        row_of.retain(|row| kept.binary_search(row).is_err());
        row_of.sort_by_key(|row| Reverse(uses_of(row)));

        let pins = whole(options.pin * rows as f64 + ROUNDING);
        let mut pinned: Vec<u32> = row_of.drain(..pins.min(row_of.len())).collect();
        pinned.extend(
            (0..narrow(rows))
                .filter(|row| uses_of(row) == 0)
                .take(pins - pinned.len()),
        );
        pinned.extend_from_slice(kept);
        pinned.sort_unstable();

        let planned_uses: u64 = row_of.iter().map(|row| u64::from(uses_of(row))).sum();
        let mut vertex_of = uses;
        vertex_of.fill(HOLE);
        (0..)
            .zip(&row_of)
            .for_each(|(vertex, &row)| vertex_of[row as usize] = vertex);
        Ok(Self {
            row_of,
            vertex_of,
            pinned,
            per_page: rows.min(options.rows_per_page as usize),
            mean_query: planned_uses.max(1) as f32 / log.len().max(1) as f32,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.vertex_of.len()
    }

    pub(super) fn vertices(&self) -> usize {
        self.row_of.len()
    }

    /// Rows on a full page, which is never more than the table has.
    pub(super) fn per_page(&self) -> usize {
        self.per_page
    }

    /// The mean number of planned rows in a query. Above zero.
    pub(super) fn mean_query(&self) -> f32 {
        self.mean_query
    }

    #[inline]
    pub(super) fn vertex(&self, row: u32) -> Option<u32> {
        Some(self.vertex_of[row as usize]).filter(|&vertex| vertex != HOLE)
    }

    fn home_pages(&self) -> usize {
        self.len().div_ceil(self.per_page)
    }

    /// How many holes the planned pages may have while pinned rows keep pages of their own.
    pub(super) fn spare_slots(&self) -> usize {
        let pages = self.home_pages() - self.pinned.len().div_ceil(self.per_page);
        (pages * self.per_page).saturating_sub(self.vertices())
    }

    /// Each row's pages, given the planned pages' slots and the replica pages' vertices.
    ///
    /// Unseen rows fill the first free slots in id order, and pinned rows the last.
    pub(super) fn copies(&self, slots: &[u32], replicas: &Lists) -> Lists {
        let page = |slot: usize| narrow(slot / self.per_page);
        let row = |vertex: u32| self.row_of[vertex as usize];
        let filled = slots
            .iter()
            .enumerate()
            .filter(|&(_, &vertex)| vertex != HOLE);
        let planned = filled.map(|(slot, &vertex)| (row(vertex), page(slot)));

        let all_slots = 0..self.home_pages() * self.per_page;
        let free = all_slots
            .filter(|&slot| slots.get(slot).is_none_or(|&vertex| vertex == HOLE))
            .map(page);
        let unseen = (0..narrow(self.len()))
            .filter(|&row| self.vertex(row).is_none() && self.pinned.binary_search(&row).is_err());
        let pinned = self.pinned.iter().rev().copied().zip(free.clone().rev());

        let replicas = self.replica_copies(replicas, narrow(self.home_pages()));
        Lists::gather(
            self.len(),
            planned
                .chain(unseen.zip(free))
                .chain(pinned)
                .chain(replicas),
        )
    }

    /// The home page that `placement` gives each vertex.
    pub(super) fn homes_in(&self, placement: &Placement) -> Vec<u32> {
        let homes = self.row_of.iter().map(|&row| placement.copies(row)[0]);
        homes.collect()
    }

    /// Each row's pages, given a placement of their homes and the replica pages' vertices.
    pub(super) fn copies_beside(&self, placement: &Placement, replicas: &Lists) -> Lists {
        let homes = (0..placement.rows()).map(|row| (row, placement.copies(row)[0]));
        let replicas = self.replica_copies(replicas, placement.home_pages());
        Lists::gather(self.len(), homes.chain(replicas))
    }

    /// Each row of each replica page, with that page's number.
    fn replica_copies(
        &self,
        replicas: &Lists,
        first_page: u32,
    ) -> impl Iterator<Item = (u32, u32)> + Clone {
        replicas
            .pairs()
            .map(move |(page, &vertex)| (self.row_of[vertex as usize], first_page + page))
    }

    pub(super) fn into_pinned(self) -> Vec<u32> {
        self.pinned
    }
}

/// How many queries name each row.
fn count_uses(log: &QueryLog, rows: usize) -> Vec<u32> {
    // Beside each count is the last query that raised it, so that a repeat counts once.
    let mut uses = vec![[0u32; 2]; rows];
    for (number, query) in (1..).zip(log.iter().filter(|query| !query.is_empty())) {
        for &row in query {
            let [count, last] = &mut uses[row as usize];
            *count += u32::from(std::mem::replace(last, number) != number);
        }
    }
    uses.iter().map(|&[count, _]| count).collect()
}

/// Keeps 0.1 times 160 from counting as just over or under 16.
pub(super) const ROUNDING: f64 = 1e-6;

/// Rounds down, and saturates.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "that is the job"
)]
pub(super) fn whole(value: f64) -> usize {
    value as usize
}

/// The table's row count, once it is clear that a plan for so many rows can be made.
fn row_count(log: &QueryLog, options: &PlanOptions) -> Result<usize, Error> {
    let (rows, ids) = (
        options.rows.map_or_else(|| log.plausible_rows(), Ok)?,
        log.ids().len() as u64,
    );
    log.check_ids(rows)?;
    let file = || Location {
        path: log.location(0).path,
        ..Location::default()
    };
    if rows == 0 {
        return Err(
            file().malformed("the log names no row, so the table's row count must be given")
        );
    }
    let least_bytes = rows.saturating_mul(16).saturating_add(8 * ids);
    let cause = if rows > MAX_COPIES as u64 {
        format!("a placement holds at most {MAX_COPIES} rows, not {rows}")
    } else if ids > MAX_IDS {
        format!("the planner takes at most {MAX_IDS} ids, not {ids}; plan on a sample of the log")
    } else if let Some(free) = memory::available().filter(|&free| free < least_bytes) {
        let (least, free) = (least_bytes >> 20, free >> 20);
        format!(
            "planning {rows} rows from {ids} ids needs over {least} MiB of memory, and {free} MiB are free"
        )
    } else {
        return Ok(index(rows));
    };
    Err(Error::Limit { cause })
}
