//! Turns a log into a placement.
//!
//! The rows that the log names become the vertices of a hypergraph ([`rows`], [`graph`]) and its
//! queries the edges. A query costs one read for each page that it touches, so the aim is pages
//! that few edges touch. [`smooth`] adds edges for pairs that the log suggests but has not shown,
//! [`grow`] builds pages greedily, [`refine`] anneals them against their [`cost`], and
//! [`mod@replicate`] adds pages of copies.
//!
//! Every budget counts steps, never time, and parallel work is cut into the same pieces on any
//! number of threads. So a seed fixes the result.

mod anneal;
mod budget;
mod candidates;
mod cost;
mod crew;
mod graph;
mod grow;
mod in_place;
mod reads;
mod refine;
mod replicate;
mod rows;
mod smooth;

use crate::lists::Lists;
use crate::options::require;
use crate::{Error, Location, Placement, PlanOptions, Progress, QueryLog};
use budget::Budget;
use cost::PageCost;
use crew::Crew;
use graph::{Edges, Graph};
pub use in_place::replica_pages;
use rows::Rows;

/// No vertex: a slot that a row outside the plan will fill, or such a row.
const HOLE: u32 = u32::MAX;
/// What a batch counts for beside a query. Its queries meet partly by chance, and will not again.
const BATCH_WEIGHT: f32 = 0.4;

/// Plans which rows share a page.
///
/// There are exactly `ceil(rows / rows_per_page)` home pages. At most
/// `ceil(replicate * rows / rows_per_page)` replica pages follow, the most useful first, and no row
/// is on more than 32 pages. The same log and options give the same placement on any number of
/// threads.
///
/// `progress` is called on this thread. Any other threads end before this returns.
///
/// # Errors
///
/// If an option is out of range; if the log names a row past the table's end; if no row count is
/// given and the log's is 0 or implausibly large; or if memory or threads are lacking.
pub fn plan(
    log: &QueryLog,
    options: &PlanOptions,
    progress: &mut dyn FnMut(Progress),
) -> Result<Placement, Error> {
    options.check()?;
    let rows = Rows::rank(log, options, &[])?;
    let (width, batch) = (rows.per_page(), options.batch);
    let budget = Budget::new(log, &rows, options);
    let mut crew = Crew::new(options, rows.vertices(), progress)?;

    let graph = build_graph(log, &rows, batch, &budget, &mut crew)?;

    let stage = crew.stage("growing pages", rows.vertices());
    let annealed = budget.refining.rounds > 0;
    let cost = PageCost::new(&graph.heat, rows.mean_query(), width, batch, annealed);
    let mut slots = grow::home_pages(&graph, width, rows.spare_slots(), cost, batch, stage);
    refine::home_pages(
        &graph,
        &mut slots,
        width,
        cost,
        budget.refining,
        options.seed,
        &mut crew,
    )?;
    let homes = refine::pages_of(&slots, width, rows.vertices());
    let replicas = replicate::pages(graph, &homes, width, budget.replicating, &mut crew);
    finish(rows.copies(&slots, &replicas), rows)
}

/// Plans replica pages for a placement that exists, as [`plan`] does for its own.
///
/// The home pages and pinned rows of `placement` stay, and its replicas are replaced. It also
/// gives the row count, so `rows` and `pin` in `options` are not used.
///
/// # Errors
///
/// As [`plan`], or if a page of `placement` has more rows than `options` allows.
pub fn replicate(
    placement: &Placement,
    log: &QueryLog,
    options: &PlanOptions,
    progress: &mut dyn FnMut(Progress),
) -> Result<Placement, Error> {
    let options = &options.clone().rows(placement.rows().into()).pin(0.0);
    options.check()?;
    let (widest, allowed) = (placement.widest_page(), options.rows_per_page);
    require(widest <= allowed, "rows per page", || {
        format!("the placement has a page of {widest} rows, which is more than {allowed}")
    })?;
    let rows = Rows::rank(log, options, placement.pinned())?;
    let budget = Budget::new(log, &rows, options);
    let mut crew = Crew::new(options, rows.vertices(), progress)?;

    let graph = build_graph(log, &rows, options.batch, &budget, &mut crew)?;
    let (homes, width) = (rows.homes_in(placement), rows.per_page());
    let replicas = replicate::pages(graph, &homes, width, budget.replicating, &mut crew);
    finish(rows.copies_beside(placement, &replicas), rows)
}

fn build_graph(
    log: &QueryLog,
    rows: &Rows,
    batch: usize,
    budget: &Budget,
    crew: &mut Crew<'_>,
) -> Result<Graph, Error> {
    let mut edges = Edges::new(rows.vertices());
    // With one row a page, no choice changes a count.
    if rows.per_page() > 1 {
        edges.add_requests(
            log.requests(1),
            rows,
            budget.longest_edge,
            |length| budget.query_weight(length),
            crew.stage("indexing queries", log.len()),
        );
        for (pair, weight) in smooth::likely_pairs(&edges, budget.smoothed_vertices, crew)? {
            edges.add(&pair, weight);
        }
        if batch > 1 {
            let batches = log.requests(batch);
            let stage = crew.stage("indexing batches", batches.len());
            edges.add_requests(
                batches,
                rows,
                budget.longest_batch_edge(),
                |_| BATCH_WEIGHT,
                stage,
            );
        }
    }
    Ok(edges.index())
}

fn finish(copies: Lists, rows: Rows) -> Result<Placement, Error> {
    let (starts, copies) = copies.into_parts();
    Placement::new(starts, copies, rows.into_pinned())
        .map_err(|cause| Location::default().malformed(cause))
}

/// Packs a score of zero or more with its vertex, to order by score and then by lowest vertex.
#[inline]
fn ranked(score: f32, vertex: u32) -> u64 {
    u64::from(score.to_bits()) << 32 | u64::from(!vertex)
}

/// The score and the vertex that [`ranked`] packed.
#[inline]
fn unranked(key: u64) -> (f32, u32) {
    let (high, low) = halves(key);
    (f32::from_bits(high), !low)
}

/// The high and the low half.
#[inline]
fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, (word & 0xffff_ffff) as u32)
}

/// At most `most` of `edges`, evenly spaced from a start that `phase` shifts, and how many each stands for.
fn sample(edges: &[u32], most: usize, phase: usize) -> (impl Iterator<Item = u32>, f32) {
    let stride = edges.len().div_ceil(most).max(1);
    (
        edges[phase % stride..].iter().copied().step_by(stride),
        stride as f32,
    )
}
