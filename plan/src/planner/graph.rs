//! The hypergraph: a vertex for each planned row, and an edge for rows that are read together.

use super::Rows;
use super::crew::Stage;
use crate::lists::Lists;

/// A hypergraph that is still being built.
pub(super) struct Edges {
    /// Each edge's vertices: two or more, in rising order.
    pub(super) members: Lists,
    /// How many queries each edge counts for.
    pub(super) weights: Vec<f32>,
    /// The weight of all queries that name each vertex, even of those that name no other.
    pub(super) heat: Vec<f32>,
}

impl Edges {
    pub(super) fn new(vertices: usize) -> Self {
        Self {
            members: Lists::default(),
            weights: Vec::new(),
            heat: vec![0.0; vertices],
        }
    }

    pub(super) fn add(&mut self, members: &[u32], weight: f32) {
        for &vertex in members {
            self.heat[vertex as usize] += weight;
        }
        if members.len() > 1 {
            self.members.push(members.iter().copied());
            self.weights.push(weight);
        }
    }

    /// Adds an edge for each request, weighted by its number of planned rows. One with more than
    /// `longest` is cut where least is lost: between rows that differ in how much they are used.
    pub(super) fn add_requests<'a>(
        &mut self,
        requests: impl Iterator<Item = &'a [u32]>,
        rows: &Rows,
        longest: usize,
        weight: impl Fn(usize) -> f32,
        mut stage: Stage<'_>,
    ) {
        let mut members = Vec::new();
        for request in requests {
            members.clear();
            members.extend(request.iter().filter_map(|&row| rows.vertex(row)));
            members.sort_unstable();
            members.dedup();
            let weight = weight(members.len());
            members
                .chunks(longest)
                .for_each(|part| self.add(part, weight));
            stage.advance(1);
        }
        stage.finish();
    }

    pub(super) fn index(self) -> Graph {
        let Self {
            members,
            weights,
            heat,
        } = self;
        Graph {
            edges_of: members.transpose(heat.len()),
            members,
            weights,
            heat,
        }
    }
}

/// [`Edges`], with the edges of each vertex in rising order.
pub(super) struct Graph {
    pub(super) members: Lists,
    pub(super) weights: Vec<f32>,
    pub(super) heat: Vec<f32>,
    pub(super) edges_of: Lists,
}

impl Graph {
    pub(super) fn vertices(&self) -> usize {
        self.heat.len()
    }
}
