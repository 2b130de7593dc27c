//! The row cache on its own: what an access costs, and how often it hits under Zipf's law.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::time::Instant;

// The cache is private to the crate, and depends on little else in it.
#[path = "../src/cache/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the benchmark uses only part of it"
)]
mod cache;
#[expect(dead_code, reason = "the cache uses only part of it")]
#[path = "../src/units.rs"]
mod units;
#[path = "../src/words.rs"]
mod words;

use cache::{Cache, Key, RowSizes};
use units::{mix, scale};

const ROW_BYTES: usize = 256;
const BATCH_ROWS: usize = 256;

fn cache(budget_bytes: usize) -> Cache {
    let sizes = RowSizes {
        mean_bytes: ROW_BYTES,
        largest_bytes: ROW_BYTES,
    };
    Cache::new(budget_bytes, sizes).expect("the budget is small")
}

/// Asks for rows a batch at a time, as the engine does, and returns the share that missed.
fn replay(cache: &Cache, rows: &[usize]) -> f64 {
    let key = |row: usize| Key {
        table: 0,
        generation: 1,
        row: row as u64,
    };
    let (mut wanted, mut out, mut misses) = (Vec::new(), vec![0; BATCH_ROWS * ROW_BYTES], 0);
    for batch in rows.chunks(BATCH_ROWS) {
        wanted.extend(0..batch.len());
        let describe = |at: usize| (key(batch[at]), at * ROW_BYTES);
        cache.take(&mut wanted, describe, ROW_BYTES, black_box(&mut out));
        misses += wanted.len();
        for at in wanted.drain(..) {
            cache.insert(key(batch[at]), &out[at * ROW_BYTES..][..ROW_BYTES]);
        }
    }
    misses as f64 / rows.len() as f64
}

fn times() {
    const ROUNDS: usize = 9;
    const ACCESSES: usize = 1 << 19;
    println!("ns an access, in 256 MiB; median (least to most) of {ROUNDS} rounds");
    for (name, rows) in [
        ("a hit among 1,024 rows", 1 << 10),
        ("a hit among 524,288 rows", 1 << 19),
        ("a miss, an insertion and an eviction", 1 << 40),
    ] {
        let (cache, mut draws) = (cache(256 << 20), (0..).map(|at| scale(mix(at), rows)));
        let mut round = || {
            let rows: Vec<_> = draws.by_ref().take(ACCESSES).collect();
            let started = Instant::now();
            replay(&cache, &rows);
            1e9 * started.elapsed().as_secs_f64() / ACCESSES as f64
        };
        // The first as many rounds fill the cache.
        let [_, mut times] = [(); 2].map(|()| [(); ROUNDS].map(|()| round()));
        times.sort_by(f64::total_cmp);
        let (least, median, most) = (times[0], times[ROUNDS / 2], times[ROUNDS - 1]);
        println!("  {name:<40}{median:>4.0} ({least:.0} to {most:.0})");
    }
}

/// The peers get the whole budget for rows, and keep their books for nothing.
fn miss_rates() {
    const ROWS: usize = 1 << 18;
    const HELD: usize = ROWS / 8;
    println!("\n% of ids that miss, with a budget of an eighth of the table");
    println!("  Zipf exponent    tilefeed     LRU    the likeliest rows");
    for exponent in [0.8, 0.99, 1.2] {
        let mut total = 0.0;
        let add = |rank: usize| {
            total += (rank as f64).powf(-exponent);
            total
        };
        let sums: Vec<_> = (1..=ROWS).map(add).collect();
        let draw = |at: usize| {
            let point = total * mix(mix(at as u64)) as f64 / u64::MAX as f64;
            sums.partition_point(|&sum| sum < point)
        };
        let rows: Vec<_> = (0..8 * ROWS).map(draw).collect();
        let (first, second) = rows.split_at(rows.len() / 2);
        let (cache, mut lru) = (cache(HELD * ROW_BYTES), Lru::default());
        let [_, ours] = [first, second].map(|rows| 100.0 * replay(&cache, rows));
        let [_, lru] = [first, second].map(|rows| 100.0 * lru.replay(rows, HELD));
        let best = 100.0 * (1.0 - sums[HELD - 1] / total);
        println!("  {exponent:<13}{ours:>12.1}{lru:>8.1}{best:>22.1}");
    }
}

#[derive(Default)]
struct Lru {
    last_use: HashMap<usize, u64>,
    by_age: BTreeMap<u64, usize>,
    clock: u64,
}

impl Lru {
    fn replay(&mut self, rows: &[usize], held: usize) -> f64 {
        let mut misses = 0;
        for &row in rows {
            self.clock += 1;
            self.by_age.insert(self.clock, row);
            match self.last_use.insert(row, self.clock) {
                Some(time) => drop(self.by_age.remove(&time)),
                None => misses += 1,
            }
            if self.by_age.len() > held
                && let Some((_, oldest)) = self.by_age.pop_first()
            {
                self.last_use.remove(&oldest);
            }
        }
        f64::from(misses) / rows.len() as f64
    }
}

fn main() {
    times();
    miss_rates();
}
