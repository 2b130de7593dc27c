//! Builds home pages one at a time. A page starts from the most used free vertex, and then takes
//! whichever vertex is in most of the queries that already read the page. One that is much less
//! used than the first must be in enough of them to make up for what batches lose by it.

use super::HOLE;
use super::candidates::Candidates;
use super::cost::PageCost;
use super::crew::Stage;
use super::graph::Graph;
use crate::narrow;

/// Returns the pages' slots, `width` to a page. Before the last page, at most `spare` are holes.
pub(super) fn home_pages(
    graph: &Graph,
    width: usize,
    mut spare: usize,
    cost: PageCost,
    batch: usize,
    mut stage: Stage<'_>,
) -> Vec<u32> {
    // A much used vertex is in many of any page's queries, and is better kept for its own. Less so
    // for batches, which gain when much used vertices share a page.
    let damping = if batch > 1 { 0.2 } else { 0.35 };
    let mut candidates = Candidates::new(graph.heat.iter().map(|heat| (heat + 1.0).powf(-damping)));
    let mut last_page_of = vec![u32::MAX; graph.members.len()];
    let mut slots = Vec::with_capacity(graph.vertices() + width);
    let next_free = |candidates: &Candidates, from: u32| {
        (from..narrow(graph.vertices())).find(|&vertex| !candidates.is_taken(vertex))
    };
    // Every vertex below this is taken.
    let mut seed = 0;
    let mut cohesion = Cohesion::default();

    for page in 0.. {
        let Some(first) = next_free(&candidates, seed) else {
            break;
        };
        let price = cost.entry_price(graph.heat[first as usize]);
        let (share, mut load) = (cohesion.share_of_price(), 0.0);
        candidates.start_page(width);
        while let room @ 1.. = candidates.room() {
            let best = candidates.best(|vertex| share * price(graph.heat[vertex as usize]));
            let Some(vertex) = best.or_else(|| {
                seed = next_free(&candidates, seed)?;
                // Unseen rows make better filling than part of a query that would fit on a page.
                let pad = room < width
                    && room <= spare
                    && overflows(graph, &candidates, seed, room, width);
                (!pad).then_some(seed)
            }) else {
                spare = spare.saturating_sub(room);
                slots.resize(slots.len() + room, HOLE);
                break;
            };
            let (gain, heat) = (candidates.gain(vertex), graph.heat[vertex as usize]);
            cohesion.beyond_chance += f64::from(gain - heat * cost.share_of_queries(load));
            cohesion.heat += f64::from(heat);
            load += heat - gain;
            candidates.take(vertex);
            slots.push(vertex);
            stage.advance(1);
            if room == 1 {
                break;
            }
            for &edge in &graph.edges_of[vertex] {
                if std::mem::replace(&mut last_page_of[edge as usize], page) != page {
                    let weight = graph.weights[edge as usize];
                    graph.members[edge]
                        .iter()
                        .rev()
                        .take_while(|&&member| member > seed)
                        .for_each(|&member| candidates.credit(member, weight));
                }
            }
        }
    }
    stage.finish();
    slots
}

/// How well the pages so far hold together.
#[derive(Default)]
struct Cohesion {
    /// The heat of their vertices, and how much more of it shares a read than would by chance.
    heat: f64,
    beyond_chance: f64,
}

impl Cohesion {
    /// A log of tight clusters pays no entry price. Sorting its rows by heat would break up the
    /// clusters, which costs batches too.
    #[expect(clippy::cast_possible_truncation, reason = "rounds a share")]
    fn share_of_price(&self) -> f32 {
        const LOOSE: f32 = 0.3;
        const TIGHT: f32 = 0.4;
        let cohesion = (self.beyond_chance / self.heat.max(1.0)) as f32;
        ((TIGHT - cohesion) / (TIGHT - LOOSE)).clamp(0.0, 1.0)
    }
}

/// Whether the free rows of `seed`'s first query need a page more if they start in `room` slots.
fn overflows(graph: &Graph, candidates: &Candidates, seed: u32, room: usize, width: usize) -> bool {
    graph.edges_of[seed].first().is_some_and(|&edge| {
        let free = graph.members[edge]
            .iter()
            .filter(|&&member| !candidates.is_taken(member))
            .count();
        (free - 1) % width >= room
    })
}
