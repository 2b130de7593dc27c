//! Adds replica pages one at a time, each for the reads that it saves on top of those before.
//!
//! Each edge is kept divided into [reads](mod@super::reads). A new page that holds `k` whole reads
//! of an edge merges them, and saves `k - 1`. A page is grown like a home page, from the vertex that
//! is read most wastefully.

use std::collections::BinaryHeap;

use super::budget::Replicating;
use super::candidates::Candidates;
use super::crew::Crew;
use super::graph::Graph;
use super::reads::{divide, merge, read_of, reads, vertices};
use super::{ranked, sample, unranked};
use crate::lists::Lists;
use crate::narrow;

/// The most pages that one row is on. Choosing among a row's pages takes time on every lookup.
const MAX_PAGES_PER_ROW: u8 = 32;
/// The heat at which a row's past queries are trusted by half. A rare row's companions are mostly
/// chance, and a copy that joins them saves little on new queries.
const TRUSTED_HEAT: f32 = 15.0;
/// Waste or savings below this, in reads over the whole log, are rounding errors or guesswork.
const NEGLIGIBLE: f32 = 0.05;

/// Returns the vertices of each replica page, the most useful page first. `page_of` has the home
/// of each vertex.
pub(super) fn pages(
    graph: Graph,
    page_of: &[u32],
    width: usize,
    budget: Replicating,
    crew: &mut Crew<'_>,
) -> Lists {
    let mut ordered = Lists::default();
    if budget.pages == 0 {
        return ordered;
    }
    let mut stage = crew.stage("adding replicas", budget.pages);
    let mut state = Replicator::new(graph, page_of, width, budget);
    let (mut pages, mut savings) = (Lists::default(), Vec::new());
    let (mut best, mut draft) = (Draft::default(), Draft::default());
    while pages.len() < budget.pages {
        best.saving = 0.0;
        let mut tries = 0;
        while (tries < budget.tries || best.saving < NEGLIGIBLE) && state.draft(&mut draft) {
            tries += 1;
            if draft.saving > best.saving {
                std::mem::swap(&mut best, &mut draft);
            }
        }
        if best.saving < NEGLIGIBLE {
            break;
        }
        state.keep(&best);
        savings.push(ranked(best.saving, narrow(pages.len())));
        pages.push(best.vertices.iter().copied());
        stage.advance(1);
    }
    savings.sort_unstable();
    savings
        .iter()
        .rev()
        .for_each(|&key| ordered.push(pages[unranked(key).1].iter().copied()));
    stage.finish();
    ordered
}

/// A page that may be kept.
#[derive(Default)]
struct Draft {
    vertices: Vec<u32>,
    /// The edges of which it holds a whole read; when it is finished, two or more.
    edges: Vec<u32>,
    saving: f32,
}

struct Replicator {
    graph: Graph,
    width: usize,
    budget: Replicating,
    candidates: Candidates,
    /// How many pages have been drafted. Each looks at another sample of a vertex's edges.
    drafts: usize,
    copies: Vec<u8>,
    /// For each vertex, its share of the reads that serve only part of a query.
    waste: Vec<f32>,
    /// The saving for each unit of waste when the vertex last seeded a page, or a hopeful guess.
    promise: Vec<f32>,
    /// Waste times promise. A key may be out of date, and is mended when it reaches the top.
    seeds: BinaryHeap<u64>,
    /// Whether each edge is in the current draft's list.
    listed: Vec<bool>,
    /// What the current draft would lose without each of its vertices.
    worth: Vec<f32>,
}

/// The credit to each of `missing` vertices that only together save a read. It is less than an
/// even share, since the page may fill before they are all on it.
#[inline]
fn share(missing: usize) -> f32 {
    if missing == 1 {
        1.0
    } else {
        (missing as f32 * (missing as f32).sqrt()).recip()
    }
}

/// Adds an edge's waste to its vertices, or with a negative weight takes it away.
fn count_waste(waste: &mut [f32], members: &[u32], weight: f32) {
    for read in reads(members).filter(|read| read.len() < members.len()) {
        let each = weight * share(read.len());
        vertices(read).for_each(|vertex| waste[vertex as usize] += each);
    }
}

impl Replicator {
    fn new(mut graph: Graph, page_of: &[u32], width: usize, budget: Replicating) -> Self {
        let mut waste = vec![0.0; graph.vertices()];
        let mut by_page = Vec::new();
        for (edge, &weight) in (0..).zip(&graph.weights) {
            let members = &mut graph.members[edge];
            divide(members, page_of, &mut by_page);
            count_waste(&mut waste, members, weight);
        }
        let hope = 2.0 * (width as f32 / 16.0).sqrt();
        let trust = graph.heat.iter().map(|heat| heat / (heat + TRUSTED_HEAT));
        Self {
            width,
            budget,
            candidates: Candidates::new(trust),
            drafts: 0,
            copies: vec![1; graph.vertices()],
            promise: vec![hope; graph.vertices()],
            seeds: (0..)
                .zip(&waste)
                .map(|(vertex, waste)| ranked(waste * hope, vertex))
                .collect(),
            waste,
            listed: vec![false; graph.members.len()],
            worth: vec![0.0; graph.vertices()],
            graph,
        }
    }

    fn seed_key(&self, vertex: u32) -> u64 {
        ranked(
            self.waste[vertex as usize].max(0.0) * self.promise[vertex as usize],
            vertex,
        )
    }

    fn next_seed(&mut self) -> Option<u32> {
        loop {
            let key = self.seeds.pop()?;
            let seed = unranked(key).1;
            if self.copies[seed as usize] < MAX_PAGES_PER_ROW
                && self.waste[seed as usize] >= NEGLIGIBLE
            {
                if self.seed_key(seed) >= key {
                    return Some(seed);
                }
                self.seeds.push(self.seed_key(seed));
            }
        }
    }

    /// Grows a page from the most promising seed, unless none is left.
    fn draft(&mut self, draft: &mut Draft) -> bool {
        let Some(seed) = self.next_seed() else {
            return false;
        };
        self.drafts += 1;
        draft.vertices.clear();
        draft.edges.clear();
        self.candidates.start_page(self.width + self.budget.surplus);
        let mut next = Some(seed);
        while let Some(vertex) = next {
            self.candidates.take(vertex);
            draft.vertices.push(vertex);
            self.credit_companions(vertex, draft);
            next = (self.candidates.room() > 0)
                .then(|| self.candidates.best(|_| 0.0))
                .flatten();
        }

        self.appraise(draft);
        while draft.vertices.len() > self.width {
            self.trim(draft);
            self.appraise(draft);
        }
        for &vertex in &draft.vertices {
            self.candidates.release(vertex, 1.0);
        }

        if draft.saving >= NEGLIGIBLE {
            // The seed's next page would find its best companions used up.
            self.promise[seed as usize] =
                0.6 * (draft.saving / self.waste[seed as usize]).min(self.promise[seed as usize]);
            self.seeds.push(self.seed_key(seed));
        }
        true
    }

    /// Keeps the edges on which a draft saves reads, and counts its saving. If it has too many
    /// vertices, also counts the worth of each.
    fn appraise(&mut self, draft: &mut Draft) {
        let overfull = draft.vertices.len() > self.width;
        if overfull {
            for &vertex in &draft.vertices {
                self.worth[vertex as usize] = 0.0;
            }
        }
        draft.saving = 0.0;
        draft.edges.retain(|&edge| {
            self.listed[edge as usize] = false;
            let weight = self.graph.weights[edge as usize];
            let held =
                reads(&self.graph.members[edge]).filter(|read| holds(&self.candidates, read));
            let saved = held.clone().count().saturating_sub(1);
            draft.saving += saved as f32 * weight;
            if overfull && saved > 0 {
                held.flat_map(vertices)
                    .for_each(|vertex| self.worth[vertex as usize] += weight);
            }
            saved > 0
        });
    }

    /// Drops half of the vertices that do not fit, those of least worth. An early pick may have
    /// been for companions that never came.
    fn trim(&mut self, draft: &mut Draft) {
        draft.vertices.sort_unstable_by_key(|&vertex| {
            let worth = self.worth[vertex as usize] * self.candidates.appeal(vertex);
            !ranked(worth, vertex)
        });
        let kept = self.width.midpoint(draft.vertices.len());
        for vertex in draft.vertices.drain(kept..) {
            self.candidates.release(vertex, 1.0);
        }
    }

    /// Credits the vertices that would save reads now that `vertex` is on the page.
    fn credit_companions(&mut self, vertex: u32, draft: &mut Draft) {
        let candidates = &mut self.candidates;
        let (edges, stride) = sample(
            &self.graph.edges_of[vertex],
            self.budget.edges_per_vertex,
            self.drafts,
        );
        // The best of many sampled counts is partly luck, so they are not scaled up in full.
        let scale = stride.cbrt();
        let mut stranded = None;
        for edge in edges {
            let members = &self.graph.members[edge];
            let own = read_of(members, vertex);
            if own.len() == members.len() {
                continue;
            }
            let weight = scale * self.graph.weights[edge as usize];
            let listed = &mut self.listed[edge as usize];
            match (missing(candidates, own), *listed) {
                (0, true) => {}
                (0, false) => {
                    *listed = true;
                    draft.edges.push(edge);
                    for read in reads(members) {
                        let left = if read.len() == 1 {
                            1
                        } else {
                            missing(candidates, read).max(1)
                        };
                        credit(candidates, read, weight * share(left));
                    }
                }
                (left, true) => credit(candidates, own, weight * (share(left) - share(left + 1))),
                (_, false) => stranded = stranded.or(Some(own)),
            }
        }
        // A seed that is never read alone needs a whole read before it can save anything.
        if let Some(own) = stranded.filter(|_| draft.edges.is_empty()) {
            credit(candidates, own, NEGLIGIBLE);
        }
    }

    /// Merges the reads that `page` holds.
    fn keep(&mut self, page: &Draft) {
        self.candidates.start_page(self.width);
        page.vertices
            .iter()
            .for_each(|&vertex| self.candidates.take(vertex));
        let mut merged = Vec::new();
        for &edge in &page.edges {
            let (members, weight) = (
                &mut self.graph.members[edge],
                self.graph.weights[edge as usize],
            );
            count_waste(&mut self.waste, members, -weight);
            merge(members, |read| holds(&self.candidates, read), &mut merged);
            count_waste(&mut self.waste, members, weight);
        }
        for &vertex in &page.vertices {
            let copies = &mut self.copies[vertex as usize];
            *copies += 1;
            self.candidates.release(
                vertex,
                if *copies < MAX_PAGES_PER_ROW {
                    self.budget.next_copy
                } else {
                    0.0
                },
            );
        }
    }
}

#[inline]
fn missing(candidates: &Candidates, read: &[u32]) -> usize {
    vertices(read)
        .filter(|&vertex| !candidates.is_taken(vertex))
        .count()
}

#[inline]
fn holds(candidates: &Candidates, read: &[u32]) -> bool {
    vertices(read).all(|vertex| candidates.is_taken(vertex))
}

#[inline]
fn credit(candidates: &mut Candidates, read: &[u32], gain: f32) {
    vertices(read).for_each(|vertex| candidates.credit(vertex, gain));
}
