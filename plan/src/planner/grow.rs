//! Builds home pages one at a time. A page starts from the most used free vertex, and then takes
//! whichever vertex is in most of the queries that already read the page.

use super::HOLE;
use super::candidates::Candidates;
use super::crew::Stage;
use super::graph::Graph;
use crate::narrow;

/// Returns the pages' slots, `width` to a page. Before the last page, at most `spare` are holes.
pub(super) fn home_pages(
    graph: &Graph,
    width: usize,
    mut spare: usize,
    batch: usize,
    mut stage: Stage<'_>,
) -> Vec<u32> {
    // A much used vertex is in many of any page's queries, and is better kept for its own. Less so
    // for batches, which gain when much used vertices share a page.
    let damping = if batch > 1 { 0.2 } else { 0.3 };
    let mut candidates = Candidates::new(graph.heat.iter().map(|heat| (heat + 1.0).powf(-damping)));
    let mut seeds = 0..narrow(graph.vertices());
    let mut last_page_of = vec![u32::MAX; graph.members.len()];
    let mut slots = Vec::with_capacity(graph.vertices() + width);
    let mut unplaced = graph.vertices();

    for page in 0.. {
        if unplaced == 0 {
            break;
        }
        candidates.start_page(width);
        while let room @ 1.. = candidates.room() {
            let Some(vertex) = candidates.best().or_else(|| {
                seeds.start = seeds.clone().find(|&seed| !candidates.is_taken(seed))?;
                // Unseen rows make better filling than part of a query that would fit on a page.
                let pad = room < width
                    && room <= spare
                    && overflows(graph, &candidates, seeds.start, room, width);
                (!pad).then_some(seeds.start)
            }) else {
                spare = spare.saturating_sub(room);
                slots.resize(slots.len() + room, HOLE);
                break;
            };
            candidates.take(vertex);
            slots.push(vertex);
            unplaced -= 1;
            stage.advance(1);
            if room == 1 {
                break;
            }
            for &edge in &graph.edges_of[vertex] {
                if std::mem::replace(&mut last_page_of[edge as usize], page) != page {
                    let weight = graph.weights[edge as usize];
                    graph.members[edge]
                        .iter()
                        .for_each(|&member| candidates.credit(member, weight));
                }
            }
        }
    }
    stage.finish();
    slots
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
