//! What every plan must satisfy, and logs whose best placement is known.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_plan::{
    Effort, Placement, PlanOptions, Progress, QueryLog, evaluate, plan, replicate,
};

fn planned(log: &QueryLog, options: &PlanOptions) -> Placement {
    plan(log, options, &mut |_| {}).unwrap()
}

fn reads(placement: &Placement, log: &QueryLog, batch: usize) -> f64 {
    evaluate(placement, log, batch)
        .unwrap()
        .page_reads_per_query
}

/// Two logs over shuffled ids. A query takes `length` ids, each from one run of `topic` rows, or
/// with the chance `noise` from anywhere, low ranks far more often.
fn topical(rows: u32, topic: u32, length: usize, noise: f64, queries: usize) -> [QueryLog; 2] {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(5);
    let mut ids: Vec<u32> = (0..rows).collect();
    ids.shuffle(&mut random);
    let mut query = |_| -> Vec<u32> {
        let start = random.random_range(0..rows / topic) * topic;
        let rank = |_| match random.random_bool(noise) {
            true => random.random_range(0..rows) >> random.random_range(0..8),
            false => start + random.random_range(0..topic),
        };
        (0..length)
            .map(rank)
            .map(|rank| ids[rank as usize])
            .collect()
    };
    [(); 2].map(|()| QueryLog::from_queries((0..queries).map(&mut query)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_plan_keeps_to_its_limits(
        (rows, queries) in (1..150u32).prop_flat_map(|rows| (Just(rows), vec(vec(0..rows, 0..12), 0..40))),
        width in select(&[1u32, 2, 3, 7, 16, 21, 2048, u32::MAX]),
        replicate in select(&[0u32, 10, 40, 300, 100_000]),
        pin in select(&[0u32, 10, 55, 100]),
        batch in select(&[1usize, 4, usize::MAX]),
        effort in select(&[Effort::Fast, Effort::Default]),
    ) {
        let log = QueryLog::from_queries(queries);
        let options = PlanOptions::new(width)
            .rows(rows.into())
            .replicate(f64::from(replicate) / 100.0)
            .pin(f64::from(pin) / 100.0)
            .batch(batch)
            .effort(effort);
        let placement = planned(&log, &options);
        let (homes, pinned) = (placement.home_pages(), placement.pinned());

        prop_assert_eq!((placement.rows(), homes), (rows, rows.div_ceil(width)));
        prop_assert!(placement.widest_page() <= width);
        prop_assert!(placement.pages() - homes <= (replicate * rows / 100).div_ceil(width));
        prop_assert_eq!(pinned.len(), (pin * rows / 100) as usize);
        let mut pages = BTreeSet::<u32>::new();
        for row in 0..rows {
            let copies = placement.copies(row);
            let most = if pinned.contains(&row) { 1 } else { 32 };
            prop_assert!(copies.len() <= most);
            prop_assert!(copies[1..].iter().all(|&page| page >= homes));
            pages.extend(copies);
        }
        prop_assert_eq!(pages.len(), placement.pages() as usize);

        let uses = |row: u32| log.iter().filter(|query| query.contains(&row)).count();
        let planned: Vec<u32> = (0..rows).filter(|&row| !pinned.contains(&row) && uses(row) > 0).collect();
        let hottest = planned.iter().map(|&row| uses(row)).max().unwrap_or(0);
        prop_assert!(pinned.iter().all(|&row| uses(row) >= hottest));
        let [of_planned, of_pinned] = [&planned[..], pinned]
            .map(|rows| BTreeSet::from_iter(rows.iter().map(|&row| placement.copies(row)[0])));
        let pages_for = |rows: &[u32]| rows.len().div_ceil(width as usize);
        if pages_for(&planned) + pages_for(pinned) <= homes as usize {
            prop_assert!(of_planned.is_disjoint(&of_pinned));
        }
    }
}

#[test]
fn the_seed_decides_the_placement_and_the_threads_do_not() {
    let [log, _] = topical(3000, 12, 6, 0.3, 4000);
    let options = PlanOptions::new(4).replicate(0.2).seed(9);
    let alone = planned(&log, &options.clone().threads(1));
    assert_eq!(
        planned(&log, &options.clone().threads(2).pin_threads(true)),
        alone
    );
    assert_eq!(planned(&log, &options.clone().threads(5)), alone);
    assert_ne!(planned(&log, &options.seed(10)), alone);
}

#[test]
fn planted_pages_are_found() {
    let [train, test] = topical(1600, 16, 5, 0.0, 3000);
    for effort in [Effort::Fast, Effort::Default] {
        let placement = planned(&train, &PlanOptions::new(16).rows(1600).effort(effort));
        assert_eq!(reads(&placement, &test, 1), 1.0, "{effort:?}");
    }
}

#[test]
fn clusters_keep_their_rare_rows() {
    // Clusters, and the rows within each, differ widely in use. One id in ten is from anywhere.
    let mut random = Xoshiro256PlusPlus::seed_from_u64(5);
    let mut skewed =
        |end: u32, halvings| random.random_range(0..end) >> random.random_range(0..halvings);
    let log = QueryLog::from_queries((0..20_000).map(|query| {
        let start = 16 * skewed(128, 5);
        let mut ids = [(); 5].map(|()| start + skewed(16, 4));
        ids[0] = [ids[0], skewed(2048, 8) * 77 % 2048][query % 2];
        ids
    }));
    let clusters = Placement::from_copies((0..2048).map(|row| [row / 16]), []).unwrap();
    let placement = planned(&log, &PlanOptions::new(16).rows(2048).effort(Effort::Fast));
    let ratio = reads(&placement, &log, 1) / reads(&clusters, &log, 1);
    assert!(ratio < 1.06, "{ratio}");
}

#[test]
fn effort_and_replicas_each_save_reads_on_new_queries() {
    let [train, test] = topical(1200, 24, 8, 0.4, 2500);
    let options = PlanOptions::new(16).rows(1200);
    let [fast, default, replicated] = [
        options.clone().effort(Effort::Fast),
        options.clone(),
        options.replicate(0.4),
    ]
    .map(|options| planned(&train, &options));
    assert!(reads(&default, &test, 1) < 0.99 * reads(&fast, &test, 1));
    assert!(reads(&replicated, &test, 1) < 0.95 * reads(&default, &test, 1));
}

#[test]
fn planning_for_batches_finds_what_single_queries_hide() {
    let [train, test] =
        topical(800, 16, 8, 0.0, 1000).map(|log| QueryLog::from_queries(log.ids().chunks(1)));
    let options = PlanOptions::new(16).rows(800);
    assert!(reads(&planned(&train, &options), &test, 8) > 0.5);
    assert_eq!(
        reads(&planned(&train, &options.batch(8)), &test, 8),
        1.0 / 8.0
    );
}

#[test]
fn replicas_join_whole_reads_and_the_most_useful_comes_first() {
    // Pairs {0, 1} and {2, 3} have better homes than each other, and so have {8, 9} and {10, 11}.
    let homes = [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9, 12, 13], [10, 11, 14, 15]].repeat(50);
    let log =
        QueryLog::from_queries([homes, vec![[0, 1, 2, 3]; 10], vec![[8, 9, 10, 11]; 20]].concat());
    let placement = planned(&log, &PlanOptions::new(4).replicate(0.5));
    assert_eq!(reads(&placement, &log, 1), 1.0);
    assert_eq!([8, 0].map(|row| &placement.copies(row)[1..]), [[4], [5]]);
}

#[test]
fn unseen_rows_pad_pages_so_that_no_query_is_split() {
    let log =
        QueryLog::from_queries((0..20).map(|query| Vec::from_iter(10 * query..10 * query + 10)));
    let placement = planned(&log, &PlanOptions::new(16).rows(320).effort(Effort::Fast));
    assert_eq!(reads(&placement, &log, 1), 1.0);
}

#[test]
fn logs_with_nothing_to_learn_get_no_replicas() {
    let options = PlanOptions::new(4).rows(10).replicate(1.0);
    let empty = planned(&QueryLog::from_queries([[0; 0]; 0]), &options);
    assert_eq!(
        empty,
        Placement::from_copies((0..10).map(|row| [row / 4]), []).unwrap()
    );
    assert_eq!(
        planned(&QueryLog::from_queries([[3, 3], [9, 9]]), &options).pages(),
        3
    );
}

#[test]
fn one_very_long_query_fills_whole_pages() {
    let log = QueryLog::from_queries([Vec::from_iter((0..96_000).map(|id| 2 * id))]);
    for width in [12, 2048] {
        let placement = planned(&log, &PlanOptions::new(width).effort(Effort::Fast));
        assert_eq!(
            reads(&placement, &log, 1),
            f64::from(96_000u32.div_ceil(width))
        );
    }
}

#[test]
fn what_cannot_be_planned_is_refused_at_once() {
    let options = || PlanOptions::new(16);
    for (ids, options, cause) in [
        (
            &[1, 2_000_000_000][..],
            options(),
            "query 0: id 2000000000 implies",
        ),
        (
            &[u32::MAX],
            options().rows(1 << 32),
            "at most 2147483647 rows",
        ),
        (&[], options(), "row count"),
        (&[7], options().rows(7), "id 7 is out of range"),
        (&[], options().rows(0), "invalid rows"),
        (&[1], PlanOptions::new(0), "invalid rows per page"),
        (&[1], options().replicate(f64::NAN), "invalid replicate"),
        (&[1], options().replicate(-0.1), "invalid replicate"),
        (&[1], options().pin(10.0), "invalid pin"),
        (&[1], options().batch(0), "invalid batch"),
    ] {
        let error = plan(&QueryLog::from_queries([ids]), &options, &mut |_| {}).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn each_stage_reports_from_zero_to_its_total() {
    let [log, _] = topical(600, 12, 6, 0.3, 600);
    let mut reports: Vec<Progress> = Vec::new();
    plan(
        &log,
        &PlanOptions::new(8).replicate(0.2).batch(4),
        &mut |report| reports.push(report),
    )
    .unwrap();
    let stages: Vec<&[Progress]> = reports.chunk_by(|a, b| a.stage == b.stage).collect();
    assert_eq!(stages.len(), 6);
    for stage in stages {
        assert!(
            stage.is_sorted_by(|a, b| a.done < b.done && a.total == b.total),
            "{stage:?}"
        );
        assert_eq!(
            (stage[0].done, stage[stage.len() - 1].done),
            (0, stage[0].total)
        );
    }
}

#[test]
fn replicas_added_later_are_those_of_one_plan() {
    let [log, _] = topical(640, 20, 6, 0.2, 2000);
    let options = PlanOptions::new(8).effort(Effort::Fast).rows(650).pin(0.05);
    let whole = planned(&log, &options.clone().replicate(0.4));
    assert!(whole.replicas() > 0);

    // Earlier replicas are replaced, and the pinned rows come from the placement.
    let later = PlanOptions::new(8).effort(Effort::Fast).replicate(0.4);
    for earlier in [0.0, 0.9] {
        let homes = planned(&log, &options.clone().replicate(earlier));
        assert_eq!(replicate(&homes, &log, &later, &mut |_| {}).unwrap(), whole);
    }
    let narrower = replicate(&whole, &log, &PlanOptions::new(4), &mut |_| {});
    let message = narrower.unwrap_err().to_string();
    assert!(message.contains("a page of 8 rows"), "{message}");
}
