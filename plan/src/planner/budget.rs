//! How much work each stage may do. Small logs get all that helps; large ones get less for each
//! row, so that time and memory stay about linear.

use super::rows::{ROUNDING, Rows, whole};
use crate::placement::MAX_COPIES;
use crate::{Effort, PlanOptions, QueryLog};

pub(super) struct Budget {
    /// Longer queries are cut into parts of this size, since an edge costs its length squared.
    pub(super) longest_edge: usize,
    /// The length of a query that counts in full, if longer ones count for less.
    even_length: Option<f32>,
    /// How many of the most used vertices get edges to their likely companions.
    pub(super) smoothed_vertices: usize,
    pub(super) refining: Refining,
    pub(super) replicating: Replicating,
}

#[derive(Clone, Copy)]
pub(super) struct Refining {
    pub(super) rounds: usize,
    /// The most pages that are annealed together.
    pub(super) group_pages: usize,
    /// Steps a round, as a multiple of a group's size.
    pub(super) sweeps: usize,
    /// The first round's temperature, which later rounds must have the time to cool.
    pub(super) temperature: f32,
}

#[derive(Clone, Copy)]
pub(super) struct Replicating {
    pub(super) pages: usize,
    /// Pages built for each one kept.
    pub(super) tries: usize,
    /// Rows that a page takes beyond its width, before it drops the least useful.
    pub(super) surplus: usize,
    /// The most edges of one vertex that a page looks at.
    pub(super) edges_per_vertex: usize,
    /// What each further copy of a row is worth, against the one before.
    pub(super) next_copy: f32,
}

impl Budget {
    pub(super) fn new(log: &QueryLog, rows: &Rows, options: &PlanOptions) -> Self {
        let (ids, width) = (log.ids().len(), rows.per_page());
        let fast = options.effort == Effort::Fast;
        // The steps that growing may take on a log of any size.
        let (steps, smoothed_vertices, rounds, tries) = match options.effort {
            Effort::Fast => (1 << 24, 0, 0, 1),
            Effort::Default => (1 << 30, 1 << 18, 10, 2),
            Effort::Max => (1 << 33, 1 << 20, 60, 6),
        };
        let work = |longest: usize| -> usize {
            log.iter()
                .map(|query| query.len() * query.len().min(longest))
                .sum()
        };
        let affordable = |&longest: &usize| work(longest) <= (steps / 4).max(32 * ids);
        let longest_edge = [1024, 512, 256, 128, 64]
            .into_iter()
            .find(affordable)
            .unwrap_or(32);
        let mean_edge = (work(longest_edge) / ids.max(1)).max(2);

        // Whole rows are counted first, so that a fraction of one does not add a page.
        let copies = whole(options.replicate * rows.len() as f64 + ROUNDING);
        let pages = copies.div_ceil(options.rows_per_page as usize);
        let pages = pages.min((MAX_COPIES - rows.len()) / width);
        // Copying may take as many, except where time must stay in step with the log's size.
        let (steps_to_copy, least_edges) = if fast { (4 * ids, 24) } else { (steps, 48) };
        let visits = (pages * width).clamp(1, 4 * rows.vertices().max(1));
        let edges_per_vertex = steps_to_copy / (visits * mean_edge * options.batch.min(4));
        let tries = (edges_per_vertex / 128).clamp(1, tries);

        Self {
            // A query that is always the same then fills whole pages.
            longest_edge: if width < longest_edge {
                longest_edge / width * width
            } else {
                longest_edge
            },
            even_length: fast.then(|| rows.mean_query()),
            smoothed_vertices: rows.vertices().min(smoothed_vertices),
            refining: Refining::new(rounds, rows.vertices() + ids / 32, width, steps),
            replicating: Replicating {
                pages,
                tries,
                surplus: if tries > 1 { width / 4 } else { 0 },
                edges_per_vertex: (edges_per_vertex / tries).max(least_edges),
                // A batch reads the pages of the most used rows anyway.
                next_copy: if options.batch > 1 { 0.88 } else { 0.95 },
            },
        }
    }

    /// What a query of `length` planned rows counts for. Growing alone fits pages to long queries
    /// that will not come again, unless those count for less. Annealing gains nothing by it.
    pub(super) fn query_weight(&self, length: usize) -> f32 {
        let weight = |even: f32| ((even + 1.0) / (length + 1) as f32).sqrt().sqrt();
        self.even_length.map_or(1.0, weight)
    }

    /// Rows that only share a batch are weakly related, and repay less work.
    pub(super) fn longest_batch_edge(&self) -> usize {
        self.longest_edge.min(128)
    }
}

impl Refining {
    fn new(most_rounds: usize, size: usize, width: usize, steps: usize) -> Self {
        let rounds = (steps / 64 / size.max(1)).max(3).min(most_rounds);
        let hurried = rounds < most_rounds.min(10);
        Self {
            rounds,
            group_pages: (if hurried { 1024 } else { 4096 } / width).clamp(4, 256),
            sweeps: if hurried { 3 } else { 8 },
            temperature: if hurried { 0.25 } else { 1.1 },
        }
    }
}
