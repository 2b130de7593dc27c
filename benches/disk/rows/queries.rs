//! Skewed requests, as recommenders and n-gram tables get them: popularity follows Zipf's law,
//! and since ids are hashes, the popular rows lie anywhere in the table.

use anyhow::Result;
use rand::{Rng, SeedableRng};
use rand_distr::Zipf;

use crate::common::sample::Random;
use crate::table::Ids;

pub(super) struct Queries {
    rows: u64,
    ranks: Zipf<f64>,
}

impl Queries {
    pub(super) fn new(rows: u64, exponent: f64) -> Result<Self> {
        let ranks = Zipf::new(rows as f64, exponent).map_err(anyhow::Error::msg)?;
        Ok(Self { rows, ranks })
    }

    /// The same for every contender, and independent of all other requests.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "a rank is a whole number from 1 to the number of rows"
    )]
    pub(super) fn request(&self, stream: u32, number: u32) -> Ids {
        let mut random = Random::seed_from_u64(u64::from(stream) << 32 | u64::from(number));
        std::array::from_fn(|_| self.scatter(random.sample(self.ranks) as u64 - 1))
    }

    /// A permutation of the rows. Each step permutes the numbers below a power of two, and
    /// repeating them must come back to a row. A multiplication alone would space the popular
    /// rows evenly, so that they shared a page less often than chance has it.
    fn scatter(&self, mut id: u64) -> u64 {
        let mask = self.rows.next_power_of_two() - 1;
        loop {
            for _ in 0..3 {
                id = (id + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) & mask;
                id ^= id >> (mask.count_ones() / 2);
            }
            if id < self.rows {
                return id;
            }
        }
    }
}
