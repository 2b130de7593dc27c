//! Contestants that take turns, round after round, because a disk's speed drifts.

use anyhow::Result;

use super::sample::Sample;
use super::spread::Spread;

type Turn<'a, T> = Box<dyn FnMut() -> Result<T> + 'a>;

pub(crate) struct Field<'a, T = Sample> {
    entries: Vec<(Scores<T>, Turn<'a, T>)>,
}

/// One contestant's samples, one for each round.
pub(crate) struct Scores<T = Sample> {
    pub(crate) name: String,
    samples: Vec<T>,
}

impl<T> Default for Field<'_, T> {
    fn default() -> Self {
        let entries = Vec::new();
        Self { entries }
    }
}

impl<'a, T> Field<'a, T> {
    /// Returns the contestant's place in the result of [`Field::run`].
    pub(crate) fn enter(
        &mut self,
        name: impl Into<String>,
        turn: impl FnMut() -> Result<T> + 'a,
    ) -> usize {
        let scores = Scores {
            name: name.into(),
            samples: Vec::new(),
        };
        self.entries.push((scores, Box::new(turn)));
        self.entries.len() - 1
    }

    /// Every other round goes backwards, so that nobody always follows the same neighbour.
    pub(crate) fn run(mut self, rounds: usize) -> Result<Vec<Scores<T>>> {
        for round in 0..rounds {
            let mut order: Vec<_> = self.entries.iter_mut().collect();
            if round % 2 == 1 {
                order.reverse();
            }
            for (scores, turn) in order {
                scores.samples.push(turn()?);
            }
        }
        Ok(self.entries.into_iter().map(|entry| entry.0).collect())
    }
}

impl<T> Scores<T> {
    pub(crate) fn spread(&self, of: impl Fn(&T) -> f64) -> Spread {
        Spread::of(self.samples.iter().map(of))
    }

    /// The spread of the ratios within each round.
    pub(crate) fn ratio_to(&self, peer: &Self, of: impl Fn(&T) -> f64) -> Spread {
        let rounds = self.samples.iter().zip(&peer.samples);
        Spread::of(rounds.map(|(own, peer)| of(own) / of(peer)))
    }
}
