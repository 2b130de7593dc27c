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

/// Looks up as the engine does, inserting on a miss. Returns whether it hit.
fn access(cache: &Cache, key: Key, bytes: usize) -> bool {
    let (mut out, expected) = (vec![0; bytes], contents(key, bytes));
    let hit = cache.get(key, &mut out);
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
    assert!(hits(&cache, 0..3000) >= 2900);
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
            if cache.get(key(row as u64), &mut out) {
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
