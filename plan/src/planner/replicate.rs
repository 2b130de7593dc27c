//! Adds replica pages one at a time, each for the reads that it saves on top of those before.
//!
//! Each edge is kept divided into *reads*: runs of vertices that one page serves. A new page that
//! holds `k` whole reads of an edge merges them, and saves `k - 1`. A page is grown like a home
//! page, from the vertex that is read most wastefully.

use std::collections::BinaryHeap;

use super::budget::Replicating;
use super::candidates::Candidates;
use super::crew::Crew;
use super::graph::Graph;
use super::{ranked, sample, unranked};
use crate::lists::Lists;
use crate::narrow;

/// The most pages that one row is on. Choosing among a row's pages takes time on every lookup.
const MAX_PAGES_PER_ROW: u8 = 32;
/// Marks the member that starts a read.
const FIRST: u32 = 1 << 31;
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
    copies: Vec<u8>,
    /// For each vertex, its share of the reads that serve only part of a query.
    waste: Vec<f32>,
    /// The saving for each unit of waste when the vertex last seeded a page, or a hopeful guess.
    promise: Vec<f32>,
    /// Waste times promise. A key may be out of date, and is mended when it reaches the top.
    seeds: BinaryHeap<u64>,
    /// Whether each edge is in the current draft's list.
    listed: Vec<bool>,
}

fn reads(members: &[u32]) -> impl Iterator<Item = &[u32]> {
    members.chunk_by(|_, next| next & FIRST == 0)
}

fn vertices(read: &[u32]) -> impl Iterator<Item = u32> {
    read.iter().map(|member| member & !FIRST)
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
            by_page.clear();
            by_page.extend(
                members
                    .iter()
                    .map(|&vertex| (page_of[vertex as usize], vertex)),
            );
            by_page.sort_unstable();
            let mut last_page = u32::MAX;
            for (member, &(page, vertex)) in members.iter_mut().zip(&by_page) {
                *member = if std::mem::replace(&mut last_page, page) == page {
                    vertex
                } else {
                    vertex | FIRST
                };
            }
            count_waste(&mut waste, members, weight);
        }
        let hope = 2.0 * (width as f32 / 16.0).sqrt();
        Self {
            width,
            budget,
            candidates: Candidates::new(std::iter::repeat_n(1.0, graph.vertices())),
            copies: vec![1; graph.vertices()],
            promise: vec![hope; graph.vertices()],
            seeds: (0..)
                .zip(&waste)
                .map(|(vertex, waste)| ranked(waste * hope, vertex))
                .collect(),
            waste,
            listed: vec![false; graph.members.len()],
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
        draft.vertices.clear();
        draft.edges.clear();
        self.candidates.start_page(self.width);
        let mut next = Some(seed);
        while let Some(vertex) = next {
            self.candidates.take(vertex);
            draft.vertices.push(vertex);
            self.credit_companions(vertex, draft);
            next = (self.candidates.room() > 0)
                .then(|| self.candidates.best())
                .flatten();
        }

        draft.saving = 0.0;
        draft.edges.retain(|&edge| {
            self.listed[edge as usize] = false;
            let held = reads(&self.graph.members[edge])
                .filter(|read| holds(&self.candidates, read))
                .count();
            draft.saving += (held - 1) as f32 * self.graph.weights[edge as usize];
            held > 1
        });
        draft
            .vertices
            .iter()
            .for_each(|&vertex| self.candidates.release(vertex, 1.0));

        if draft.saving >= NEGLIGIBLE {
            // The seed's next page would find its best companions used up.
            self.promise[seed as usize] =
                0.6 * (draft.saving / self.waste[seed as usize]).min(self.promise[seed as usize]);
            self.seeds.push(self.seed_key(seed));
        }
        true
    }

    /// Credits the vertices that would save reads now that `vertex` is on the page.
    fn credit_companions(&mut self, vertex: u32, draft: &mut Draft) {
        let candidates = &mut self.candidates;
        let (edges, stride) = sample(&self.graph.edges_of[vertex], self.budget.edges_per_vertex);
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
            merged.clear();
            merged.extend(
                reads(members)
                    .filter(|read| holds(&self.candidates, read))
                    .flat_map(vertices),
            );
            merged[0] |= FIRST;
            merged.extend(
                reads(members)
                    .filter(|read| !holds(&self.candidates, read))
                    .flatten(),
            );
            members.copy_from_slice(&merged);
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

/// The read that serves `vertex`, which is one of `members`.
#[inline]
fn read_of(members: &[u32], vertex: u32) -> &[u32] {
    let at = vertices(members)
        .position(|member| member == vertex)
        .unwrap_or(0);
    let start = members[..=at]
        .iter()
        .rposition(|member| member & FIRST != 0)
        .unwrap_or(0);
    reads(&members[start..]).next().unwrap_or(members)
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
