use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn cache(budget_bytes: usize, row_bytes: usize) -> Cache {
    Cache::new(
        budget_bytes,
        RowSizes {
            mean_bytes: row_bytes,
            largest_bytes: row_bytes,
        },
    )
    .unwrap()
}

fn key(row: u64) -> Key {
    Key {
        table: 0,
        generation: 1,
        row,
    }
}

/// Every byte depends on the whole key, so a torn or misplaced row shows.
fn contents(key: Key, bytes: usize) -> Vec<u8> {
    let seed = key.row * 31 + u64::from(key.table) * 7 + key.generation;
    (1..)
        .take(bytes)
        .map(|at: u64| (seed * at + (seed >> 8)).to_le_bytes()[0])
        .collect()
}

fn get(cache: &Cache, key: Key, out: &mut [u8]) -> bool {
    let mut wanted = vec![key];
    cache.take(&mut wanted, |key| (key, 0), out.len(), out);
    wanted.is_empty()
}

/// Looks up as the engine does, inserting on a miss. Returns whether it hit.
fn access(cache: &Cache, key: Key, bytes: usize) -> bool {
    let (mut out, expected) = (vec![0; bytes], contents(key, bytes));
    let hit = get(cache, key, &mut out);
    if hit {
        assert_eq!(out, expected, "{key:?}");
    } else {
        cache.insert(key, &expected);
    }
    hit
}

fn hits(cache: &Cache, rows: Range<u64>) -> usize {
    rows.filter(|&row| access(cache, key(row), 256)).count()
}

#[test]
fn the_budget_holds_for_every_size() {
    for budget in [0, 1, 500, 4096, 100_000, 1 << 20, 70_000_001] {
        for row_bytes in [2, 100, 256, 17920] {
            let cache = cache(budget, row_bytes);
            assert!(cache.bytes() <= budget, "{budget} with rows of {row_bytes}");
            access(&cache, key(1), row_bytes);
        }
    }
}

#[test]
fn most_of_the_budget_holds_rows() {
    let cache = cache(1 << 20, 256);
    hits(&cache, 0..3000);
    assert!(hits(&cache, 0..3000) >= 2995);
}

#[test]
fn a_cache_of_the_useful_size_holds_every_row() {
    const ROWS: usize = 100_000;
    let sizes = RowSizes {
        mean_bytes: 256,
        largest_bytes: 256,
    };
    let cache = cache(Cache::useful_bytes(ROWS, sizes), 256);
    hits(&cache, 0..ROWS as u64);
    assert_eq!(hits(&cache, 0..ROWS as u64), ROWS);
}

#[test]
fn hot_rows_survive_a_scan_of_fifty_times_the_cache() {
    let cache = cache(1 << 20, 256);
    // The hot rows arrive when the cache is already full, and have to earn their place.
    hits(&cache, 1_000_000..1_010_000);
    for _ in 0..4 {
        hits(&cache, 0..2000);
    }
    assert_eq!(hits(&cache, 2_000_000..2_200_000), 0);
    let kept = hits(&cache, 0..2000);
    assert!(kept >= 1950, "{kept} of 2000");
}

#[test]
fn new_hot_rows_displace_old_ones() {
    let cache = cache(1 << 20, 256);
    for first in [0, 10_000] {
        for _ in 0..10 {
            hits(&cache, first..first + 2500);
        }
        let kept = hits(&cache, first..first + 2500);
        assert!(kept >= 2400, "{kept} of 2500");
    }
}

#[test]
fn keys_differ_by_table_and_generation() {
    let cache = cache(1 << 20, 64);
    assert!(!access(&cache, key(5), 64));
    assert!(access(&cache, key(5), 64));
    assert!(!access(&cache, Key { table: 1, ..key(5) }, 64));
    assert!(!access(
        &cache,
        Key {
            generation: 2,
            ..key(5)
        },
        64
    ));
}

#[test]
fn a_batch_of_any_length_takes_its_hits_and_leaves_its_misses_in_order() {
    const ROW_BYTES: usize = 21;
    let (cache, is_cached) = (cache(1 << 20, ROW_BYTES), |row: usize| row % 5 < 3);
    let row_key = |row: usize| key(row as u64);
    for row in (0..5 * AHEAD).filter(|&row| is_cached(row)) {
        access(&cache, row_key(row), ROW_BYTES);
    }
    for len in 0..5 * AHEAD {
        let (mut wanted, mut out) = (Vec::from_iter(0..len), vec![0; len * ROW_BYTES]);
        let describe = |row| (row_key(row), row * ROW_BYTES);
        cache.take(&mut wanted, describe, ROW_BYTES, &mut out);
        let (hits, misses): (Vec<_>, _) = (0..len).partition(|&row| is_cached(row));
        assert_eq!(wanted, misses);
        for row in hits {
            let found = &out[row * ROW_BYTES..][..ROW_BYTES];
            assert_eq!(found, contents(row_key(row), ROW_BYTES), "{row} of {len}");
        }
    }
}

#[test]
fn racing_threads_never_see_a_torn_row() {
    // Room for a handful of long rows, so that one is overwritten while it is being read.
    const ROW_BYTES: usize = 8192;
    let cache = cache(8 * ROW_BYTES, ROW_BYTES);
    let rows: Vec<_> = (0..12).map(|row| contents(key(row), ROW_BYTES)).collect();
    let run = |stride: u64| {
        let mut out = vec![0; ROW_BYTES];
        let mut hits = 0;
        for step in 0..60_000_u64 {
            let row = scale(
                (step * stride).wrapping_mul(0x9E37_79B9_7F4A_7C15),
                rows.len(),
            );
            if get(&cache, key(row as u64), &mut out) {
                assert!(out == rows[row], "row {row} is torn");
                hits += 1;
            } else {
                cache.insert(key(row as u64), &rows[row]);
            }
        }
        hits
    };
    let hits: usize = std::thread::scope(|scope| {
        let threads = [1, 3, 5, 7].map(|stride| scope.spawn(move || run(stride)));
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    assert!(hits > 0);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn rows_of_mixed_sizes_come_back_whole(
        budget in 0..20_000_usize,
        sizes in prop::collection::vec(1..700_usize, 1..4),
        accesses in prop::collection::vec((0..4_usize, 0..60_u64), 0..3000),
    ) {
        let cache = cache(budget, sizes[0]);
        for (table, row) in accesses {
            let table = table % sizes.len();
            access(&cache, Key { table: table.try_into().unwrap(), ..key(row) }, sizes[table]);
        }
    }
}
