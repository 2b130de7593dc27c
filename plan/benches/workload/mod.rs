//! Seeded synthetic queries. Each has a topic of 64 rows and 4 to 16 ids: seven in ten come from
//! the topic, and the rest from the whole table by Zipf's law.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_plan::QueryLog;

const TOPIC_ROWS: usize = 64;

pub(crate) struct Workload {
    /// Ids by rank, shuffled so that id order says nothing.
    ids: Vec<u32>,
    random: Xoshiro256PlusPlus,
}

impl Workload {
    pub(crate) fn new(rows: u32) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(7);
        let mut ids: Vec<u32> = (0..rows).collect();
        ids.shuffle(&mut random);
        Self { ids, random }
    }

    /// The next queries, with about `ids` ids in all.
    pub(crate) fn log(&mut self, ids: usize) -> QueryLog {
        QueryLog::from_queries((0..ids / 10).map(|_| self.query()))
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "rounds ranks down"
    )]
    fn query(&mut self) -> Vec<u32> {
        let Self { ids, random } = self;
        let rows = ids.len();
        // The lower of two draws makes low ranks likelier.
        let skewed = |random: &mut Xoshiro256PlusPlus, end| {
            random.random_range(0..end).min(random.random_range(0..end))
        };
        let topic = skewed(random, rows.div_ceil(TOPIC_ROWS));
        let length = random.random_range(4..=16);
        let id = |_| {
            let rank = if random.random_bool(0.7) {
                topic * TOPIC_ROWS + skewed(random, TOPIC_ROWS)
            } else {
                (rows as f64).powf(random.random()) as usize
            };
            ids[rank % rows]
        };
        (0..length).map(id).collect()
    }
}
