//! Guesses which rows will be read together although the log has not shown it.
//!
//! Most rows appear in only a few queries, so pages fitted to those alone are fitted to chance.
//! Rows with the same companions are likely to meet, so each vertex gets light edges to those that
//! are two steps away. Their weight grows as the root of its heat: they matter for rare rows, and
//! give way to the evidence for common ones.

use super::crew::Crew;
use super::graph::Edges;
use super::{ranked, sample, unranked};
use crate::lists::Lists;
use crate::{Error, narrow};

/// Companions kept for each vertex after one step, and after two.
const NEAR: usize = 16;
const FAR: usize = 24;
/// What the guesses of a vertex that was seen once weigh in all.
const PRIOR_QUERIES: f32 = 2.0;
const SAMPLED_EDGES: usize = 512;
const VERTICES_PER_TASK: usize = 256;

/// A vertex's companions, with shares that add up to 1, and then zeros.
type Shares<const N: usize> = [(u32, f32); N];

/// Weighted pairs among the first `vertices` vertices, each pair once.
pub(super) fn likely_pairs(
    edges: &Edges,
    vertices: usize,
    crew: &mut Crew<'_>,
) -> Result<Vec<([u32; 2], f32)>, Error> {
    if vertices == 0 {
        return Ok(Vec::new());
    }
    let (mut workers, mut stage) = crew.shared_stage(
        "finding related rows",
        2 * vertices.div_ceil(VERTICES_PER_TASK),
    );
    let members = |edge: u32| {
        edges.members[edge]
            .iter()
            .copied()
            .take_while(|&vertex| (vertex as usize) < vertices)
    };
    let incidences = (0..narrow(edges.members.len()))
        .flat_map(|edge| members(edge).map(move |vertex| (vertex, edge)));
    let edges_of = Lists::gather(vertices, incidences);
    // Meeting a row that is everywhere, or in a long query, says little.
    let rarity: Vec<f32> = edges.heat[..vertices]
        .iter()
        .map(|heat| (heat + 20.0).powf(-0.3))
        .collect();

    let mut near: Vec<Shares<NEAR>> = vec![[(0, 0.0); NEAR]; vertices];
    let one_step = |(first, task): (u32, &mut [Shares<NEAR>]), tally: &mut Tally| {
        tally.fit(vertices);
        for (vertex, shares) in (first..).zip(task) {
            for edge in sample(&edges_of[vertex], SAMPLED_EDGES, 0).0 {
                let weight = (edges.members[edge].len() as f32).sqrt().recip();
                members(edge).for_each(|other| tally.add(other, weight));
            }
            tally.take_best(vertex, shares, |other| rarity[other as usize]);
        }
    };
    workers.share(tasks(&mut near), one_step, |done| stage.advance(done))?;
    drop(edges_of);

    let mut far: Vec<Shares<FAR>> = vec![[(0, 0.0); FAR]; vertices];
    let two_steps = |(first, task): (u32, &mut [Shares<FAR>]), tally: &mut Tally| {
        tally.fit(vertices);
        for (vertex, shares) in (first..).zip(task) {
            for (between, first_share) in present(&near[vertex as usize]) {
                present(&near[between as usize])
                    .for_each(|(other, share)| tally.add(other, first_share * share));
            }
            tally.take_best(vertex, shares, |_| 1.0);
        }
    };
    workers.share(tasks(&mut far), two_steps, |done| stage.advance(done))?;

    let mut pairs = Vec::new();
    for ((vertex, shares), heat) in (0u32..).zip(&far).zip(&edges.heat) {
        let weight = PRIOR_QUERIES * heat.sqrt();
        pairs.extend(
            present(shares)
                .map(|(other, share)| ([vertex.min(other), vertex.max(other)], weight * share)),
        );
    }
    // A pair is listed at most twice, so the order of its weights does not change their sum.
    pairs.sort_unstable_by_key(|&([low, high], _)| u64::from(low) << 32 | u64::from(high));
    pairs.dedup_by(|repeat, first| {
        first.1 += if first.0 == repeat.0 { repeat.1 } else { 0.0 };
        first.0 == repeat.0
    });
    stage.finish();
    Ok(pairs)
}

fn tasks<T>(by_vertex: &mut [T]) -> impl Iterator<Item = (u32, &mut [T])> {
    (0..)
        .step_by(VERTICES_PER_TASK)
        .zip(by_vertex.chunks_mut(VERTICES_PER_TASK))
}

fn present(shares: &[(u32, f32)]) -> impl Iterator<Item = (u32, f32)> {
    shares.iter().copied().take_while(|&(_, share)| share > 0.0)
}

/// Sums by vertex, cleared in time proportional to the vertices met.
#[derive(Default)]
struct Tally {
    sums: Vec<f32>,
    /// The first `count` are the vertices whose sums are above zero.
    met: Vec<u32>,
    count: usize,
    keys: Vec<u64>,
}

impl Tally {
    fn fit(&mut self, vertices: usize) {
        self.sums.resize(vertices, 0.0);
        self.met.resize(vertices + 1, 0);
    }

    #[inline]
    fn add(&mut self, vertex: u32, weight: f32) {
        let sum = &mut self.sums[vertex as usize];
        // Written always and kept only the first time, which saves a branch that cannot be predicted.
        self.met[self.count] = vertex;
        self.count += usize::from(*sum == 0.0);
        *sum += weight;
    }

    /// Fills `shares` with the highest scaled sums other than `own`'s, and clears the tally.
    fn take_best(&mut self, own: u32, shares: &mut [(u32, f32)], scale: impl Fn(u32) -> f32) {
        self.sums[own as usize] = 0.0;
        self.keys.clear();
        let met = &self.met[..std::mem::take(&mut self.count)];
        for &vertex in met.iter().filter(|&&vertex| vertex != own) {
            self.keys.push(ranked(
                std::mem::take(&mut self.sums[vertex as usize]) * scale(vertex),
                vertex,
            ));
        }
        if self.keys.len() > shares.len() {
            self.keys
                .select_nth_unstable_by_key(shares.len(), |&key| !key);
            self.keys.truncate(shares.len());
        }
        // The order decides how later sums round, so it is not left to the selection.
        self.keys.sort_unstable();
        let best = self.keys.iter().map(|&key| unranked(key));
        let total: f32 = best.clone().map(|(score, _)| score).sum();
        for (share, (score, vertex)) in shares.iter_mut().zip(best) {
            *share = (vertex, score / total);
        }
    }
}
