//! Page choice, against a plain reference and against the best possible cover.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tilefeed_plan::Chooser;

/// The page that each row is read from.
fn choose(chooser: &mut Chooser, rows: &[Vec<u32>]) -> Vec<u32> {
    chooser.clear();
    rows.iter()
        .for_each(|pages| chooser.add_row(pages.iter().copied()));
    rows.iter()
        .zip(chooser.choose())
        .map(|(pages, &copy)| pages[copy as usize])
        .collect()
}

/// The chooser's rules, with everything counted afresh at each step.
fn reference(rows: &[Vec<u32>]) -> Vec<u32> {
    let only: BTreeSet<u32> = rows
        .iter()
        .filter(|row| row.len() == 1)
        .map(|row| row[0])
        .collect();
    let mut taken = only.clone();
    loop {
        let missing = rows
            .iter()
            .filter(|row| !row.iter().any(|page| taken.contains(page)));
        let mut counts = BTreeMap::new();
        missing
            .clone()
            .flatten()
            .for_each(|&page| *counts.entry(page).or_insert(0) += 1);
        counts.retain(|_, count| *count > 1);
        let shared =
            missing.map(|row| Vec::from_iter(row.iter().filter(|page| counts.contains_key(page))));
        let forced: Vec<u32> = shared
            .filter(|pages| pages.len() == 1)
            .map(|pages| *pages[0])
            .collect();
        match counts
            .iter()
            .max_by_key(|&(page, count)| (count, Reverse(page)))
        {
            None => break,
            Some((&fullest, _)) if forced.is_empty() => taken.extend([fullest]),
            Some(_) => taken.extend(forced),
        }
    }
    let first =
        |row: &[u32], of: &BTreeSet<u32>| row.iter().copied().find(|page| of.contains(page));
    rows.iter()
        .map(|row| first(row, &only).or(first(row, &taken)).unwrap_or(row[0]))
        .collect()
}

fn requests(rows: usize, pages: u32, copies: usize) -> impl Strategy<Value = Vec<Vec<u32>>> {
    vec(
        btree_set(0..pages, 1..=copies)
            .prop_map(Vec::from_iter)
            .prop_shuffle(),
        0..rows,
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn equals_the_reference_in_any_row_order(small in requests(12, 16, 4), large in requests(250, 400, 8)) {
        let mut chooser = Chooser::default();
        for mut rows in [large, small] {
            let mut pages = choose(&mut chooser, &rows);
            prop_assert_eq!(&pages, &reference(&rows));
            rows.reverse();
            pages.reverse();
            prop_assert_eq!(choose(&mut chooser, &rows), pages);
        }
    }

    #[test]
    fn is_within_one_page_of_the_best_on_short_queries(rows in requests(10, 12, 3)) {
        let covers = |set: &u32| rows.iter().all(|row| row.iter().any(|page| set >> page & 1 == 1));
        let best = (0..1 << 12).filter(covers).map(u32::count_ones).min().unwrap();
        let chosen = BTreeSet::from_iter(choose(&mut Chooser::default(), &rows));
        prop_assert!(chosen.len() <= best as usize + 1);
    }
}

#[test]
fn the_fullest_page_is_passed_over_when_others_are_forced() {
    // Page 0 holds four rows, but pages 1 and 2 are needed anyway and hold all six.
    let rows = [[0, 1], [0, 1], [8, 1], [0, 2], [0, 2], [9, 2]].map(Vec::from);
    assert_eq!(choose(&mut Chooser::default(), &rows), [1, 1, 1, 2, 2, 2]);
}

#[test]
fn a_ring_of_100_000_rows_is_read_in_pairs() {
    let page = |at: u32| u32::MAX - at % 100_000 * 4096;
    let rows: Vec<Vec<u32>> = (0..100_000)
        .map(|row| vec![page(row), page(row + 1)])
        .collect();
    let pages = BTreeSet::from_iter(choose(&mut Chooser::default(), &rows));
    assert_eq!(pages.len(), 50_000);
}

#[test]
fn rows_that_break_the_contract_still_get_a_choice() {
    for count in [2, 100] {
        let mut chooser = Chooser::default();
        chooser.add_row([]);
        (0..count).for_each(|row| chooser.add_row([row + 10, 5, 5, 5]));
        let choices = chooser.choose();
        assert!(choices[0] == 0 && choices[1..].iter().all(|&copy| copy == 1));
    }
}
