//! A synthetic recommender workload, the same for the same seed.
//!
//! Rows belong to topics, scattered over the id space. A query picks a topic, popular ones more
//! often, and takes most of its ids from there. The rest are noise that no plan can help with.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed::plan::QueryLog;

pub(super) const WIDTH: usize = 64;
pub(super) const TOPIC_ROWS: usize = 40;
const NOISE: f64 = 0.1;

pub(super) struct Workload {
    pub(super) table: Vec<f32>,
    pub(super) train: QueryLog,
    pub(super) test: QueryLog,
}

impl Workload {
    /// `rows` is at least [`TOPIC_ROWS`].
    pub(super) fn new(rows: u32, seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let table = (0..rows as usize * WIDTH)
            .map(|_| random.random_range(-1.0..1.0))
            .collect();
        let mut ids: Vec<_> = (0..rows).collect();
        ids.shuffle(&mut random);
        let (topics, _) = ids.as_chunks::<TOPIC_ROWS>();

        let mut log = |queries: u32| {
            QueryLog::from_queries((0..queries).map(|_| {
                let topic = skewed(topics, &mut random);
                let len = random.random_range(4..=20);
                let id = |_| match random.random_bool(NOISE) {
                    true => random.random_range(0..rows),
                    false => *skewed(topic, &mut random),
                };
                (0..len).map(id).collect::<Vec<_>>()
            }))
        };
        Self {
            table,
            train: log(rows / 2),
            test: log(rows / 8),
        }
    }
}

/// One of `items`, early ones more often.
fn skewed<'a, T>(items: &'a [T], random: &mut impl Rng) -> &'a T {
    let bound = random.random_range(0..items.len());
    &items[random.random_range(0..=bound)]
}
