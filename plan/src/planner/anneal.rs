//! Simulated annealing of one group of pages, by swapping vertices.
//!
//! A page's load is the weight of the queries that read it. A vertex's *pull* towards a page is
//! the weight of its edges that have another vertex there, so it adds its heat less that pull to
//! the page's load. With every pull in a table, a swap is judged in constant time, except for the
//! edges that hold both vertices. Those only make a swap worse, so they are counted only for the
//! few swaps that look good without them.

use rand::{Rng, RngCore};

use super::cost::PageCost;
use super::graph::Graph;
use super::{HOLE, halves};
use crate::lists::Lists;
use crate::narrow;

pub(super) type Random = rand_xoshiro::Xoshiro256PlusPlus;

/// A group with more pins (places of a vertex in an edge) than this works on a sample of its edges.
const MOST_PINS: usize = 1 << 21;
/// A vertex with fewer edges than this in the sample stays where it is.
const LEAST_SAMPLED_EDGES: f32 = 32.0;
/// Slots of the other page that are searched for a partner.
const PARTNERS: usize = 16;

/// A group's part of the hypergraph. A vertex is numbered by the slot in which it started.
pub(super) struct Group {
    width: usize,
    members: Lists,
    weights: Vec<f32>,
    edges_of: Lists,
    heat: Vec<f32>,
    /// Vertices below this heat do not move.
    least_heat: f32,
    slots: Vec<u32>,
    page_of: Vec<u32>,
    /// By page, and then by vertex.
    pull: Vec<f32>,
    /// What each vertex adds to the load of its own page.
    burden: Vec<f32>,
    load: Vec<f32>,
    steps: usize,
}

/// One side of a swap.
#[derive(Clone, Copy)]
struct Place {
    slot: usize,
    vertex: u32,
    page: u32,
}

impl Group {
    /// `pins` is scratch space.
    pub(super) fn new(
        graph: &Graph,
        slots: &[u32],
        width: usize,
        pins: &mut Vec<u64>,
        random: &mut Random,
    ) -> Self {
        let vertices = || (0u32..).zip(slots).filter(|&(_, &vertex)| vertex != HOLE);
        let all_pins: usize = vertices()
            .map(|(_, &vertex)| graph.edges_of[vertex].len())
            .sum();
        let one_in = narrow(all_pins.div_ceil(MOST_PINS).max(1));
        let (scramble, highest) = (random.next_u32() | 1, u32::MAX / one_in);
        pins.clear();
        for (local, &vertex) in vertices() {
            let sampled = graph.edges_of[vertex]
                .iter()
                .filter(|edge| edge.wrapping_mul(scramble) <= highest);
            pins.extend(sampled.map(|&edge| u64::from(edge) << 32 | u64::from(local)));
        }
        pins.sort_unstable();

        // An edge with one vertex here adds the same load wherever that goes: heat covers it.
        let (mut members, mut weights) = (Lists::default(), Vec::new());
        for edge in pins
            .chunk_by(|a, b| a >> 32 == b >> 32)
            .filter(|edge| edge.len() > 1)
        {
            members.push(edge.iter().map(|&pin| halves(pin).1));
            weights.push(graph.weights[halves(edge[0]).0 as usize] * one_in as f32);
        }
        let heat: Vec<f32> = slots
            .iter()
            .map(|&vertex| graph.heat.get(vertex as usize).copied().unwrap_or(0.0))
            .collect();
        let mut group = Self {
            width,
            edges_of: members.transpose(slots.len()),
            members,
            weights,
            least_heat: if one_in > 1 {
                LEAST_SAMPLED_EDGES * one_in as f32
            } else {
                0.0
            },
            slots: (0..narrow(slots.len())).collect(),
            page_of: (0..slots.len()).map(|slot| narrow(slot / width)).collect(),
            pull: vec![0.0; slots.len() * (slots.len() / width)],
            burden: heat.clone(),
            load: heat.chunks(width).map(|page| page.iter().sum()).collect(),
            heat,
            steps: 0,
        };
        group.count_pulls();
        group
    }

    fn count_pulls(&mut self) {
        // For each edge, the last page met, and its one vertex there unless it has several.
        let mut met = vec![(u32::MAX, HOLE); self.members.len()];
        for (page, pull) in (0..).zip(self.pull.chunks_mut(self.slots.len())) {
            let first = page as usize * self.width;
            for vertex in narrow(first)..narrow(first + self.width) {
                for &edge in &self.edges_of[vertex] {
                    let weight = self.weights[edge as usize];
                    let (last_page, lone) = &mut met[edge as usize];
                    if std::mem::replace(last_page, page) != page {
                        self.members[edge]
                            .iter()
                            .for_each(|&member| pull[member as usize] += weight);
                        pull[vertex as usize] -= weight;
                        *lone = vertex;
                    } else {
                        self.load[page as usize] -= weight;
                        if let Some(pull) = pull.get_mut(std::mem::replace(lone, HOLE) as usize) {
                            *pull += weight;
                        }
                    }
                }
            }
        }
        (0..narrow(self.load.len())).for_each(|page| self.count_burdens(page));
    }

    fn count_burdens(&mut self, page: u32) {
        for &vertex in &self.slots[page as usize * self.width..][..self.width] {
            self.burden[vertex as usize] = self.added_load(vertex, page);
        }
    }

    #[inline]
    fn added_load(&self, vertex: u32, page: u32) -> f32 {
        self.heat[vertex as usize] - self.pull[page as usize * self.slots.len() + vertex as usize]
    }

    #[inline]
    fn place(&self, slot: usize) -> Place {
        let vertex = self.slots[slot];
        Place {
            slot,
            vertex,
            page: self.page_of[vertex as usize],
        }
    }

    /// Rewrites the slots that the group was made from.
    pub(super) fn store(mut self, slots: &mut [u32]) {
        self.slots
            .iter_mut()
            .for_each(|local| *local = slots[*local as usize]);
        slots.copy_from_slice(&self.slots);
    }

    /// Offers each vertex in turn the page of a random neighbour, until the steps are spent.
    pub(super) fn anneal(
        &mut self,
        cost: PageCost,
        temperature: f32,
        sweeps: usize,
        random: &mut Random,
    ) {
        let budget = sweeps * (40 * self.slots.len() + self.members.items().len());
        while self.steps < budget {
            for slot in 0..self.slots.len() {
                self.steps += 8;
                let from = self.place(slot);
                let edges = &self.edges_of[from.vertex];
                if edges.is_empty() || self.heat[from.vertex as usize] < self.least_heat {
                    continue;
                }
                let (first, second) = halves(random.next_u64());
                let members = &self.members[edges[below(first, edges.len())]];
                let page = self.page_of[members[below(second, members.len())] as usize];
                if page != from.page {
                    self.steps += PARTNERS;
                    if let Some(to) = self.partner(from, page, cost, random) {
                        self.try_swap(from, to, cost, temperature, random);
                    }
                }
            }
        }
    }

    /// The vertex of `page` that loses least by taking `from`'s place. Only a random half compete,
    /// or a close companion of `from`, which merely looks good, would win every time.
    #[inline]
    fn partner(
        &self,
        from: Place,
        page: u32,
        cost: PageCost,
        random: &mut Random,
    ) -> Option<Place> {
        let [slope_here, slope_there] =
            [from.page, page].map(|page| cost.slope(self.load[page as usize]));
        let (start, mut lots) = halves(random.next_u64());
        let window = self.width.min(PARTNERS);
        let first = page as usize * self.width + below(start, self.width.div_ceil(window)) * window;
        let first = first.min((page as usize + 1) * self.width - window);
        lots &= (1 << window) - 1;
        let mut best = (f32::INFINITY, None);
        while lots != 0 {
            let slot = first + lots.trailing_zeros() as usize;
            lots &= lots - 1;
            let vertex = self.slots[slot];
            let loss = slope_here * self.added_load(vertex, from.page)
                - slope_there * self.burden[vertex as usize];
            if loss < best.0 && self.heat[vertex as usize] >= self.least_heat {
                best = (loss, Some(slot));
            }
        }
        best.1.map(|slot| self.place(slot))
    }

    #[inline]
    fn try_swap(
        &mut self,
        a: Place,
        b: Place,
        cost: PageCost,
        temperature: f32,
        random: &mut Random,
    ) {
        let loads = [a, b].map(|side| self.load[side.page as usize]);
        let loss = |more: [f32; 2]| cost.change(loads[0], more[0]) + cost.change(loads[1], more[1]);
        let mut more = [(a, b), (b, a)].map(|(out, into)| {
            self.added_load(into.vertex, out.page) - self.burden[out.vertex as usize]
        });

        // Chance moves a vertex's counts by the root of its heat, and its gains grow with the heat
        // itself. The temperature lies between the two, or the most used vertices would never move.
        let heat = self.heat[a.vertex as usize].min(self.heat[b.vertex as usize]);
        let root = (heat / 32.0).sqrt();
        let slopes = cost.slope(loads[0]) + cost.slope(loads[1]);
        let scale = temperature * root * root.sqrt() * slopes;
        // The small constant keeps rounding errors from passing as gains.
        let allowed = -scale * (1.0 - random.random::<f32>()).ln() - 1e-3;
        if loss(more) >= allowed {
            return;
        }
        let hidden = self.hidden_load(a, b);
        more = [more[0] + hidden[0], more[1] + hidden[1]];
        if loss(more) >= allowed {
            return;
        }
        self.shift(a.vertex, a.page, b.page);
        self.shift(b.vertex, b.page, a.page);
        self.slots.swap(a.slot, b.slot);
        for (side, more) in [a, b].into_iter().zip(more) {
            self.load[side.page as usize] += more;
            self.count_burdens(side.page);
        }
        self.steps += self.width / 4;
    }

    /// For each page, the weight of the edges by which the leaving vertex alone pulls the other.
    fn hidden_load(&mut self, a: Place, b: Place) -> [f32; 2] {
        let mut ends = [a.vertex, b.vertex];
        ends.sort_by_key(|&vertex| self.edges_of[vertex].len());
        let mut hidden = [0.0; 2];
        for &edge in &self.edges_of[ends[0]] {
            let members = &self.members[edge];
            self.steps += 3 + members.len() / 16;
            if members.contains(&ends[1]) {
                for (side, hidden) in [a, b].into_iter().zip(&mut hidden) {
                    let stays = |&other: &u32| {
                        other != side.vertex && self.page_of[other as usize] == side.page
                    };
                    *hidden += if members.iter().any(stays) {
                        0.0
                    } else {
                        self.weights[edge as usize]
                    };
                }
            }
        }
        hidden
    }

    /// Moves a vertex, and mends the pulls towards both pages.
    fn shift(&mut self, vertex: u32, from: u32, to: u32) {
        self.page_of[vertex as usize] = u32::MAX;
        for &edge in &self.edges_of[vertex] {
            let (members, weight) = (&self.members[edge], self.weights[edge as usize]);
            self.steps += 4 + 2 * members.len();
            for (page, change) in [(from, -weight), (to, weight)] {
                let pull = &mut self.pull[page as usize * self.slots.len()..][..self.slots.len()];
                let mut others = members
                    .iter()
                    .filter(|&&other| self.page_of[other as usize] == page);
                match (others.next(), others.next()) {
                    (None, _) => {
                        members
                            .iter()
                            .for_each(|&other| pull[other as usize] += change);
                        pull[vertex as usize] -= change;
                    }
                    (Some(&lone), None) => pull[lone as usize] += change,
                    (Some(_), Some(_)) => {}
                }
            }
        }
        self.page_of[vertex as usize] = to;
    }
}

/// Scales random bits to a number below `bound`.
#[inline]
fn below(bits: u32, bound: usize) -> usize {
    halves(u64::from(bits) * bound as u64).0 as usize
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::SeedableRng;

    use super::super::graph::Edges;
    use super::*;

    #[test]
    fn tables_kept_through_swaps_equal_fresh_ones() {
        let mut random = Random::seed_from_u64(3);
        let mut edges = Edges::new(58);
        for _ in 0..300 {
            let length = random.random_range(1..9);
            let members: BTreeSet<u32> = (0..length).map(|_| random.random_range(0..58)).collect();
            edges.add(&Vec::from_iter(members), 1.0);
        }
        let graph = edges.index();
        let start: Vec<u32> = (0..58).chain([HOLE; 2]).collect();
        let mut group = Group::new(&graph, &start, 5, &mut Vec::new(), &mut random);
        group.anneal(
            PageCost::new(&graph.heat, 4.5, 5, 1, true),
            2.0,
            50,
            &mut random,
        );

        let slots: Vec<u32> = group
            .slots
            .iter()
            .map(|&local| start[local as usize])
            .collect();
        assert_ne!(slots, start);
        let fresh = Group::new(&graph, &slots, 5, &mut Vec::new(), &mut random);
        assert_eq!(group.load, fresh.load);
        for (slot, &local) in (0..).zip(&group.slots) {
            assert_eq!(group.burden[local as usize], fresh.burden[slot as usize]);
            for page in 0..12 {
                assert_eq!(group.added_load(local, page), fresh.added_load(slot, page));
            }
        }
    }
}
