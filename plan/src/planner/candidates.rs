//! The vertices that compete for a place on the page being built.

use std::collections::BinaryHeap;

use super::{ranked, unranked};

/// The share of its gain that a vertex keeps at any price, so that it still beats a stranger.
const LEAST_KEPT: f32 = 0.125;

/// A vertex's score is its gain on this page, less a price, times its appeal. Scores only rise
/// during a page, so a vertex outside the best `room` can be ignored until it rises past them, and
/// most are.
pub(super) struct Candidates {
    vertices: Vec<Vertex>,
    /// Counts picks over all pages, so that starting a page clears no vertex.
    pick: u32,
    first_pick: u32,
    room: usize,
    /// No score at or below this can win a place.
    floor: f32,
    /// Vertices above the floor whose gain has risen since the last pick.
    risen: Vec<u32>,
    best: BinaryHeap<u64>,
}

#[derive(Clone, Copy)]
struct Vertex {
    gain: f32,
    /// Negative while the vertex is taken, and zero once it is barred.
    appeal: f32,
    /// When `gain` last rose.
    pick: u32,
}

impl Candidates {
    /// Every appeal must be above zero.
    pub(super) fn new(appeal: impl Iterator<Item = f32>) -> Self {
        Self {
            vertices: appeal
                .map(|appeal| Vertex {
                    gain: 0.0,
                    appeal,
                    pick: 0,
                })
                .collect(),
            pick: 0,
            first_pick: 0,
            room: 0,
            floor: 0.0,
            risen: Vec::new(),
            best: BinaryHeap::new(),
        }
    }

    /// Forgets all gains, and starts a page with `room` places.
    pub(super) fn start_page(&mut self, room: usize) {
        if self.pick >= 1 << 31 {
            self.vertices.iter_mut().for_each(|vertex| vertex.pick = 0);
            self.pick = 0;
        }
        self.pick += 1;
        (self.first_pick, self.room, self.floor) = (self.pick, room, 0.0);
        self.risen.clear();
        self.best.clear();
    }

    pub(super) fn room(&self) -> usize {
        self.room
    }

    #[inline]
    pub(super) fn credit(&mut self, vertex: u32, gain: f32) {
        let before = self.gain(vertex);
        let state = &mut self.vertices[vertex as usize];
        let listed = state.pick == self.pick && before * state.appeal > self.floor;
        (state.gain, state.pick) = (before + gain, self.pick);
        if state.gain * state.appeal > self.floor && !listed {
            self.risen.push(vertex);
        }
    }

    /// The free vertex with the highest score, if any has gained. A vertex's `price` is zero or
    /// more, and stays the same throughout a page.
    pub(super) fn best(&mut self, price: impl Fn(u32) -> f32) -> Option<u32> {
        let vertices = &self.vertices;
        let key = |vertex: u32| {
            let state = vertices[vertex as usize];
            let net = (state.gain - price(vertex)).max(LEAST_KEPT * state.gain);
            ranked(net * state.appeal.max(0.0), vertex)
        };
        if self.best.len() + self.risen.len() > 4 * self.room {
            let mut keys = std::mem::take(&mut self.best).into_vec();
            keys.retain(|&old| old == key(unranked(old).1));
            keys.extend(self.risen.drain(..).map(key));
            // A gain too small to change a score lists its vertex twice, so twice the room is kept.
            if keys.len() > 2 * self.room {
                self.floor = unranked(
                    *keys
                        .select_nth_unstable_by_key(2 * self.room, |&key| !key)
                        .1,
                )
                .0;
                keys.truncate(2 * self.room);
            }
            self.best = keys.into();
        }
        self.best.extend(self.risen.drain(..).map(key));
        std::iter::from_fn(|| self.best.pop())
            .map(|key| unranked(key).1)
            .find(|&vertex| vertices[vertex as usize].appeal > 0.0)
    }

    /// The vertex's gain on this page.
    #[inline]
    pub(super) fn gain(&self, vertex: u32) -> f32 {
        let state = self.vertices[vertex as usize];
        if state.pick >= self.first_pick {
            state.gain
        } else {
            0.0
        }
    }

    pub(super) fn appeal(&self, vertex: u32) -> f32 {
        self.vertices[vertex as usize].appeal.abs()
    }

    /// Puts a free vertex on the page.
    pub(super) fn take(&mut self, vertex: u32) {
        self.vertices[vertex as usize].appeal *= -1.0;
        self.pick += 1;
        self.room -= 1;
    }

    #[inline]
    pub(super) fn is_taken(&self, vertex: u32) -> bool {
        self.vertices[vertex as usize].appeal < 0.0
    }

    /// Frees a vertex for later pages, with its appeal scaled by `factor`. Zero bars it.
    pub(super) fn release(&mut self, vertex: u32, factor: f32) {
        let appeal = &mut self.vertices[vertex as usize].appeal;
        *appeal = appeal.abs() * factor;
    }
}
