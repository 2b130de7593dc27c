//! Breadth-first search and shortest paths, in rounds that need no atomics.
//!
//! In a round the workers only read. Each lists the edges of some of the frontier, looks up their
//! targets sixteen at a time, and notes those that would improve. The caller then applies the
//! notes. Most edges improve nothing, so most of the work is in the first half; and rounds are kept
//! short, so that few notes name the same vertex.

use alloc::{collections::BTreeMap, vec, vec::Vec};
use core::mem;

use super::{spread, work};
use crate::{
    Kernels,
    arch::prefetch,
    operations::{
        BreadthFirst, Error, Graph, ShortestPaths, UNREACHED, Workers,
        lanes::{Isa, LANES, Lanes, set_lanes, with_lanes},
        reference,
    },
    workers::shares,
};

/// Edges for each worker in a round, on average.
const ROUND_EDGES: usize = 1 << 15;
/// Edges that are listed before they are looked up, so that the lookups' cache misses overlap.
const LISTED_EDGES: usize = 512;
/// What an edge costs, in bytes read in order.
const EDGE_BYTES: usize = 32;
/// How many vertices ahead a list of edges is prefetched.
const LOOKAHEAD: usize = 8;
/// How many times delta-stepping may go over the graph before Dijkstra's algorithm takes over.
const MAX_SWEEPS: u64 = 8;

/// One worker's buffers, clear of its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Scout {
    targets: Vec<u32>,
    lengths: Vec<f32>,
    /// Each target that would improve and, for shortest paths, its new length.
    notes: Vec<(u32, f32)>,
}

impl Scout {
    /// Notes the targets of `frontier`'s edges that have no hop count.
    fn find_unreached(&mut self, isa: Isa, graph: Graph<'_>, hops: &[u32], frontier: &[u32]) {
        // A graph has under 2³¹ vertices, so only `UNREACHED` has the sign bit.
        let signed: &[f32] = bytemuck::cast_slice(hops);
        with_lanes!(isa, lanes => {
            for (index, &from) in frontier.iter().enumerate() {
                prefetch_edges(graph, &[], &frontier[index..]);
                self.targets.extend_from_slice(&graph.targets()[graph.edges_from(from)]);
                if self.targets.len() < LISTED_EDGES && index + 1 < frontier.len() {
                    continue;
                }
                let (vectors, rest) = self.targets.as_chunks::<LANES>();
                for targets in vectors {
                    let unreached = set_lanes(lanes.signs(lanes.gather(signed, targets)));
                    self.notes.extend(unreached.map(|lane| (targets[lane], 0.0)));
                }
                let unreached = rest.iter().filter(|&&to| hops[to as usize] == UNREACHED);
                self.notes.extend(unreached.map(|&to| (to, 0.0)));
                self.targets.clear();
            }
        });
    }

    /// Notes the targets to which `frontier`'s edges give a shorter path.
    fn find_shorter(&mut self, isa: Isa, job: &ShortestPaths<'_>, known: &[f32], frontier: &[u32]) {
        let graph = job.graph();
        with_lanes!(isa, lanes => {
            for (index, &from) in frontier.iter().enumerate() {
                prefetch_edges(graph, job.weights(), &frontier[index..]);
                let (edges, so_far) = (graph.edges_from(from), known[from as usize]);
                self.targets.extend_from_slice(&graph.targets()[edges.clone()]);
                self.lengths.extend(job.weights()[edges].iter().map(|weight| so_far + weight));
                if self.targets.len() < LISTED_EDGES && index + 1 < frontier.len() {
                    continue;
                }
                let (targets, other_targets) = self.targets.as_chunks::<LANES>();
                let (lengths, other_lengths) = self.lengths.as_chunks::<LANES>();
                for (targets, lengths) in targets.iter().zip(lengths) {
                    let shorter = lanes.less(lanes.load(lengths), lanes.gather(known, targets));
                    let shorter = set_lanes(lanes.bits(shorter));
                    self.notes.extend(shorter.map(|lane| (targets[lane], lengths[lane])));
                }
                let rest = other_targets.iter().copied().zip(other_lengths.iter().copied());
                self.notes.extend(rest.filter(|&(to, length)| length < known[to as usize]));
                self.targets.clear();
                self.lengths.clear();
            }
        });
    }
}

/// Prefetches the edges of a vertex soon to come, and the offset of one further on.
#[inline(always)]
fn prefetch_edges(graph: Graph<'_>, weights: &[f32], coming: &[u32]) {
    if let Some(&vertex) = coming.get(2 * LOOKAHEAD) {
        prefetch(
            graph
                .offsets()
                .as_ptr()
                .wrapping_add(vertex as usize)
                .cast(),
        );
    }
    if let Some(&vertex) = coming.get(LOOKAHEAD) {
        let edges = graph.edges_from(vertex);
        for edge in [edges.start, edges.end] {
            prefetch(graph.targets().as_ptr().wrapping_add(edge).cast());
            if !weights.is_empty() {
                prefetch(weights.as_ptr().wrapping_add(edge).cast());
            }
        }
    }
}

struct Rounds {
    scouts: Vec<Scout>,
    degree: usize,
}

impl Rounds {
    fn new(workers: &impl Workers, graph: Graph<'_>) -> Self {
        let edges = graph.targets().len();
        let mut scouts = Vec::new();
        scouts.resize_with(
            shares(workers, edges, work([edges, EDGE_BYTES])),
            Scout::default,
        );
        let degree = edges.div_ceil(graph.vertices()).max(1);
        Self { scouts, degree }
    }

    /// How much of a frontier goes into one round.
    fn vertices(&self) -> usize {
        self.scouts.len() * ROUND_EDGES.div_ceil(self.degree)
    }

    /// Shares `frontier`, which is not empty, among the scouts, and returns their notes.
    fn run<'a, W: Workers>(
        &'a mut self,
        workers: &mut W,
        frontier: &[u32],
        find: &(dyn Fn(&mut Scout, &[u32]) + Sync),
    ) -> Result<impl Iterator<Item = (u32, f32)> + use<'a, W>, Error> {
        let work = work([frontier.len(), self.degree, EDGE_BYTES]);
        let shares = shares(workers, self.scouts.len(), work);
        let scouts = &mut self.scouts[..shares];
        let parts = scouts
            .iter_mut()
            .zip(frontier.chunks(frontier.len().div_ceil(shares)));
        spread(workers, parts, |(scout, part)| find(scout, part))?;
        Ok(scouts.iter_mut().flat_map(|scout| scout.notes.drain(..)))
    }
}

/// The range of lengths that are settled together: wide enough to fill a round, and narrow enough
/// that few vertices improve again once they have been followed.
fn bucket_width(weights: &[f32], degree: usize) -> f32 {
    let sample = weights.iter().step_by((weights.len() / 256) | 1).copied();
    let mut sample = Vec::from_iter(sample.filter(|weight| weight.is_normal()));
    sample.sort_unstable_by(f32::total_cmp);
    sample
        .get(sample.len() / 2)
        .map_or(1.0, |median| median / degree as f32)
}

impl Kernels {
    /// Computes [`BreadthFirst`].
    ///
    /// # Errors
    ///
    /// If `hops` has the wrong length, or a team cannot start its workers.
    pub fn breadth_first(
        self,
        workers: &mut impl Workers,
        job: &BreadthFirst<'_>,
        hops: &mut [u32],
    ) -> Result<(), Error> {
        job.check_output(hops)?;
        let (isa, graph) = (Isa::of(self), job.graph());
        let mut rounds = Rounds::new(workers, graph);
        hops.fill(UNREACHED);
        hops[job.source() as usize] = 0;

        let (mut frontier, mut next, mut level) = (vec![job.source()], Vec::new(), 0);
        while !frontier.is_empty() {
            level += 1;
            for part in frontier.chunks(rounds.vertices()) {
                let notes = rounds.run(workers, part, &|scout, part| {
                    scout.find_unreached(isa, graph, hops, part);
                })?;
                notes.for_each(|(to, _)| {
                    if mem::replace(&mut hops[to as usize], level) == UNREACHED {
                        next.push(to);
                    }
                });
            }
            frontier.clear();
            mem::swap(&mut frontier, &mut next);
        }
        Ok(())
    }

    /// Computes [`ShortestPaths`], by delta-stepping.
    ///
    /// Some weights make that go over the same edges again and again. Then Dijkstra's algorithm
    /// takes over on the calling thread, so the time is never more than a multiple of its own.
    ///
    /// # Errors
    ///
    /// If `lengths` has the wrong length, or a team cannot start its workers.
    pub fn shortest_paths(
        self,
        workers: &mut impl Workers,
        job: &ShortestPaths<'_>,
        lengths: &mut [f32],
    ) -> Result<(), Error> {
        job.check_output(lengths)?;
        let (isa, graph) = (Isa::of(self), job.graph());
        let mut rounds = Rounds::new(workers, graph);
        let width = bucket_width(job.weights(), rounds.degree);
        lengths.fill(f32::INFINITY);
        lengths[job.source() as usize] = 0.0;

        let budget = MAX_SWEEPS * (graph.targets().len() as u64 + graph.vertices() as u64);
        let (mut spent, mut frontier) = (0, Vec::new());
        let mut buckets = BTreeMap::from([(0, vec![(job.source(), 0.0)])]);
        while let Some((_, bucket)) = buckets.pop_first() {
            // A vertex that has improved since is in a bucket again, under its new length.
            let current = bucket
                .iter()
                .filter(|&&(to, length)| lengths[to as usize] == length);
            frontier.clear();
            frontier.extend(current.map(|&(vertex, _)| vertex));
            for &vertex in &frontier {
                spent += 1 + graph.edges_from(vertex).len() as u64;
            }
            if spent > budget {
                return reference::shortest_paths(job, lengths);
            }

            for part in frontier.chunks(rounds.vertices()) {
                let notes = rounds.run(workers, part, &|scout, part| {
                    scout.find_shorter(isa, job, lengths, part);
                })?;
                notes.for_each(|(to, length)| {
                    if length < lengths[to as usize] {
                        lengths[to as usize] = length;
                        #[expect(
                            clippy::cast_possible_truncation,
                            reason = "any bucket gives the right answer in the end"
                        )]
                        let bucket = (length / width) as i64;
                        buckets.entry(bucket).or_default().push((to, length));
                    }
                });
            }
        }
        Ok(())
    }
}
