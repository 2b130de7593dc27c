//! Improves home pages in rounds. Each round sorts the pages into groups of related ones and
//! anneals every group on its own.
//!
//! A page's cost depends on its own rows alone, so groups cannot disturb each other: they run in
//! parallel with nothing shared, and each works in tables that fit a cache.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::HOLE;
use super::anneal::{Group, Random};
use super::budget::Refining;
use super::cost::PageCost;
use super::crew::Crew;
use super::graph::Graph;
use crate::{Error, narrow};

/// Pairs of vertices that are sampled, for each page, to find the related pages.
const SAMPLES_PER_PAGE: usize = 4;

pub(super) fn home_pages(
    graph: &Graph,
    slots: &mut Vec<u32>,
    width: usize,
    cost: PageCost,
    budget: Refining,
    seed: u64,
    crew: &mut Crew<'_>,
) -> Result<(), Error> {
    let pages = slots.len() / width;
    if pages < 2 || graph.members.len() == 0 || budget.rounds == 0 {
        return Ok(());
    }
    let group_pages = pages.div_ceil(pages.div_ceil(budget.group_pages));
    let (mut workers, mut stage) = crew.shared_stage(
        "refining pages",
        budget.rounds * pages.div_ceil(group_pages),
    );
    let mut random = Random::seed_from_u64(seed);

    for rounds_left in (0..budget.rounds).rev() {
        let temperature = budget.temperature * rounds_left as f32 / budget.rounds as f32;
        let order = related_pages(graph, slots, width, group_pages, &mut random);
        *slots = reordered(slots, width, &order);
        let groups = slots
            .chunks_mut(group_pages * width)
            .map(|slots| (slots, Random::from_rng(&mut random)));
        let anneal = |(slots, mut random): (&mut [u32], Random), pins: &mut Vec<u64>| {
            let mut group = Group::new(graph, slots, width, pins, &mut random);
            group.anneal(cost, temperature, budget.sweeps, &mut random);
            group.store(slots);
        };
        workers.share(groups, anneal, |done| stage.advance(done))?;
    }

    // The most used pages come first again, and so stay close together on the disk.
    let mut order: Vec<u32> = (0..narrow(pages)).collect();
    order.sort_by_cached_key(|&page| {
        slots[page as usize * width..][..width]
            .iter()
            .min()
            .copied()
    });
    *slots = reordered(slots, width, &order);
    stage.finish();
    Ok(())
}

fn reordered(slots: &[u32], width: usize, order: &[u32]) -> Vec<u32> {
    let mut moved = Vec::with_capacity(slots.len());
    order
        .iter()
        .for_each(|&page| moved.extend_from_slice(&slots[page as usize * width..][..width]));
    moved
}

/// The page of each vertex.
pub(super) fn pages_of(slots: &[u32], width: usize, vertices: usize) -> Vec<u32> {
    let mut page_of = vec![0; vertices];
    for (page, slots) in (0..).zip(slots.chunks(width)) {
        slots
            .iter()
            .filter(|&&vertex| vertex != HOLE)
            .for_each(|&vertex| page_of[vertex as usize] = page);
    }
    page_of
}

/// An order of the pages in which related ones are neighbours. It joins the pages at the ends of
/// random edges into clusters of up to `most`; the more edges two pages share, the sooner they meet.
fn related_pages(
    graph: &Graph,
    slots: &[u32],
    width: usize,
    most: usize,
    random: &mut Random,
) -> Vec<u32> {
    let page_of = pages_of(slots, width, graph.vertices());
    let mut order: Vec<u32> = (0..narrow(slots.len() / width)).collect();
    let mut clusters = Clusters {
        parent: order.clone(),
        size: vec![1; order.len()],
    };
    for _ in 0..SAMPLES_PER_PAGE * order.len() {
        let vertex = random.random_range(0..narrow(graph.vertices()));
        if let Some(&other) = graph.edges_of[vertex]
            .choose(random)
            .and_then(|&edge| graph.members[edge].choose(random))
        {
            clusters.join(page_of[vertex as usize], page_of[other as usize], most);
        }
    }
    let mut rank = order.clone();
    rank.shuffle(random);
    order.sort_by_cached_key(|&page| rank[clusters.root(page)]);
    order
}

/// Union-find, with a limit on a set's size.
struct Clusters {
    parent: Vec<u32>,
    size: Vec<usize>,
}

impl Clusters {
    fn root(&mut self, page: u32) -> usize {
        let mut page = page as usize;
        while self.parent[page] as usize != page {
            self.parent[page] = self.parent[self.parent[page] as usize];
            page = self.parent[page] as usize;
        }
        page
    }

    fn join(&mut self, a: u32, b: u32, most: usize) {
        let (a, b) = (self.root(a), self.root(b));
        if a != b && self.size[a] + self.size[b] <= most {
            self.parent[a] = narrow(b);
            self.size[b] += self.size[a];
        }
    }
}
