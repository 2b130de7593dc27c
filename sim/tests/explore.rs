//! Correct programs pass, on the host team too, and schedules are what their seeds and texts say.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Arc, Mutex};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestError, TestRunner};
use tilefeed_core::{Action, Error, Platform, Stopped, Team, Trap, TrapCode, host};
use tilefeed_sim::explore::{self, Atomic, Explorer, Kind, Schedule, Shared, schedules};

/// A scan in place, in log n passes. It is right only if it is `fenced`.
fn prefix_sums(
    team: &mut Team<impl Platform>,
    input: &[u32],
    fenced: bool,
) -> Result<Vec<u32>, Error> {
    let sums = Shared::new("sums", input.iter().copied());
    team.run(|worker| {
        let mut stride = 1;
        while stride < sums.len() {
            let own = worker.share(sums.len()).filter(|&i| i >= stride);
            let next: Vec<_> = own
                .map(|i| (i, sums.get(i) + sums.get(i - stride)))
                .collect();
            if fenced {
                worker.barrier()?;
            }
            next.into_iter().for_each(|(i, sum)| sums.set(i, sum));
            worker.barrier()?;
            stride *= 2;
        }
        Ok::<_, Stopped>(())
    })?;
    Ok(sums.to_vec())
}

fn reference(input: &[u32]) -> Vec<u32> {
    (1..=input.len())
        .map(|end| input[..end].iter().sum())
        .collect()
}

/// Data goes to and fro through starts and syncs alone, on rounds of changing size.
fn rounds(team: &mut Team<impl Platform>) -> Result<Vec<u16>, Error> {
    let (scale, out) = (Shared::unwritten("scale", 1), Shared::unwritten("out", 6));
    let fill = |i: usize, value: u16| (0..2).for_each(|half| out.set(2 * i + half, value));
    team.scope(|supervisor| {
        scale.set(0, 7u16);
        let running = supervisor.start_with(0..3, |_, i| fill(i, scale.get(0)));
        assert_eq!(scale.get(0), 7);
        running.sync_all_workers()?;
        scale.set(0, out.get(5) + 1);
        // A guard that is dropped syncs, and so does the end of the scope for one that is forgotten.
        drop(supervisor.start_on_worker(2, |_| fill(0, scale.get(0))));
        std::mem::forget(supervisor.start_on_worker(1, |_| fill(1, out.get(0) + 1)));
        Ok(())
    })?;
    Ok(out.to_vec())
}

/// A spin lock, a work queue and a last-one-out reduction.
fn atomics(team: &mut Team<impl Platform>) -> Result<Vec<u32>, Error> {
    let [lock, next, done] = ["lock", "next", "done"].map(|name| Atomic::new(name, 0));
    let (squares, totals) = (
        Shared::unwritten("squares", 8),
        Shared::new("totals", [0; 2]),
    );
    team.run(|worker| {
        while let item @ 0..8 = next.fetch_add(1) {
            squares.set(item as usize, item * item);
            while lock.compare_exchange(0, 1).is_err() {}
            totals.set(0, totals.get(0) + item);
            lock.store(0);
        }
        done.fetch_add(1);
        if worker.id() == 0 {
            done.wait_until(|done| done as usize == worker.count());
            totals.set(1, squares.to_vec().iter().sum());
        }
    })?;
    Ok(totals.to_vec())
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        max_shrink_iters: 1024,
        ..ProptestConfig::default()
    }
}

#[test]
fn the_same_vertices_run_on_the_host_team() {
    let mut team = host::Team::with_workers(6).unwrap();
    let input: Vec<u32> = (0..20).collect();
    assert_eq!(prefix_sums(&mut team, &input, true), Ok(reference(&input)));
    assert_eq!(rounds(&mut team).unwrap(), [8, 8, 9, 9, 7, 7]);
    assert_eq!(atomics(&mut team).unwrap(), [28, 140]);
}

#[test]
fn barriers_order_a_scan_on_any_input() {
    // Above eight workers a barrier has a second stage.
    let coverage = Explorer::new()
        .worker_range(1..=10)
        .explore_with(vec(0..100u32, 0..14), |team, input| {
            let sums = prefix_sums(team, input, true)?;
            assert_eq!(sums, reference(input));
            Ok(sums)
        })
        .unwrap();
    assert_eq!(coverage.schedules, 256);
    assert!(coverage.interleavings > 200, "{coverage:?}");
}

#[test]
fn starts_and_syncs_order_the_supervisor_and_the_workers() {
    let explorer = Explorer::new().workers(3).schedules(500);
    assert!(explorer.explore(rounds).unwrap().interleavings > 100);
    let out = explorer.replay(&Schedule::seeded(3, 1), rounds).unwrap();
    assert_eq!(out, [8, 8, 9, 9, 7, 7]);
}

#[test]
fn atomics_order_accesses_and_polling_starves_nobody() {
    let explorer = Explorer::new().schedules(500);
    assert!(explorer.explore(atomics).unwrap().interleavings > 400);
    let totals = explorer.replay(&Schedule::seeded(6, 1), atomics).unwrap();
    assert_eq!(totals, [28, 140]);
}

#[test]
fn a_token_that_goes_against_the_order_of_turns_is_no_livelock() {
    let explorer = Explorer::new().schedules(16).max_steps(40_000);
    let coverage = explorer.explore(|team| {
        let token = Atomic::new("token", 120);
        let job = team.run(|worker| {
            while let held @ 1.. = token.load() {
                if held as usize % worker.count() == worker.id() {
                    token.store(held - 1);
                }
            }
        });
        job.map(drop)
    });
    assert_eq!(coverage.unwrap().schedules, 16);
}

#[test]
fn a_nan_is_the_same_result_as_a_nan() {
    let coverage = Explorer::new().schedules(4).explore(|_| Ok(f32::NAN));
    assert_eq!(coverage.unwrap().schedules, 4);
}

#[test]
fn traps_reach_the_hook_and_a_stop_is_no_stuck_barrier() {
    let hook = |trap: &Trap<'_>| match trap.code {
        TrapCode::Pbrk0 => Action::Resume,
        TrapCode::Pbrk1 => Action::Stop,
    };
    let explorer = Explorer::new().trap_hook(hook).schedules(100);
    let coverage = explorer.explore(|team| {
        let stopped = team.run(|worker| {
            worker.trap(TrapCode::Pbrk0)?;
            if worker.id() == 3 {
                worker.trap(TrapCode::Pbrk1)?;
            }
            worker.barrier()
        });
        assert!(
            matches!(stopped.map(drop), Err(Error::Trapped(trap)) if trap.code == TrapCode::Pbrk1)
        );
        let stopped = team.scope(|supervisor| {
            let mut running =
                supervisor.start_on_all_workers(|worker| while worker.barrier().is_ok() {});
            running.trap(TrapCode::Pbrk1)
        });
        assert!(matches!(stopped, Err(Error::Trapped(_))));
        rounds(team)
    });
    assert_eq!(coverage.unwrap().schedules, 100);
}

/// The order in which workers take `steps` steps each.
fn order(schedule: &Schedule, steps: usize) -> String {
    let logs = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&logs);
    let routine = move |team: &mut explore::Team| {
        let log = Mutex::new(String::new());
        team.run(|worker| {
            for _ in 0..steps {
                worker.checkpoint().unwrap();
                *log.lock().unwrap() += &worker.id().to_string();
            }
        })?;
        kept.lock().unwrap().push(log.into_inner().unwrap());
        Ok(())
    };
    Explorer::new().replay(schedule, routine).unwrap();
    logs.lock().unwrap().swap_remove(0)
}

#[test]
fn a_seed_is_one_interleaving_and_seeds_reach_them_all() {
    let mut seen = BTreeSet::new();
    for seed in 0..1000 {
        let schedule = Schedule::seeded(2, seed);
        let first = order(&schedule, 3);
        assert_eq!(first, order(&schedule, 3), "seed {seed}");
        seen.insert(first);
    }
    // Six steps, of which any three are worker 0's.
    assert_eq!(seen.len(), 20, "{seen:?}");
}

#[test]
fn a_text_means_the_same_order_on_every_machine() {
    let order = |text: &str| order(&text.parse().unwrap(), 3);
    assert_eq!(order("workers=3"), "000111222");
    assert_eq!(order("workers=2 switches=s@1:1,1@3:0"), "110001");
    assert_eq!(order("workers=3 seed=1 until=0"), "000111222");
    let seeded = [1, 2, 3, 4, 5, 6].map(|seed| order(&format!("workers=3 seed={seed}")));
    assert_eq!(
        seeded.join(" "),
        "111222000 111002202 111022200 011012022 222111000 000121122"
    );
}

#[test]
fn bad_text_is_refused_with_the_word_at_fault() {
    for (text, word) in [
        ("", "``"),
        ("seed=1", "`seed=1`"),
        ("workers=-1", "`workers=-1`"),
        ("workers=2 seed=x", "`seed=x`"),
        ("workers=2 seed=1 until=2 more", "`more`"),
        ("workers=2 switches=0@1:1,0@2:2", "`0@2:2`"),
        ("workers=2 switches=0:1", "`0:1`"),
    ] {
        let error = text.parse::<Schedule>().unwrap_err().to_string();
        assert!(error.ends_with(word), "{error}");
    }
}

#[test]
fn bad_options_are_refused() {
    let backwards = std::ops::RangeInclusive::new(3, 2);
    for (explorer, cause) in [
        (Explorer::new().workers(0), "1 to 64 workers, not 0"),
        (Explorer::new().workers(65), "1 to 64 workers, not 65"),
        (Explorer::new().worker_range(backwards), "3..=2"),
        (Explorer::new().schedules(0), "0 schedules"),
    ] {
        let failure = explorer.explore(rounds).unwrap_err();
        assert_eq!(failure.kind(), Kind::Setup);
        assert!(failure.message().contains(cause), "{failure}");
    }
    let huge = Explorer::new().replay(&Schedule::plain(usize::MAX), rounds);
    assert_eq!(huge.unwrap_err().kind(), Kind::Setup);

    let nothing = any::<u8>().prop_filter("never", |_| false);
    let found = Explorer::new().explore_with(nothing, |_, _| Ok(()));
    assert_eq!(found.unwrap_err().failure.kind(), Kind::Setup);
}

#[test]
fn input_team_and_schedule_shrink_together_and_the_seed_repeats_it() {
    let search = |explorer: Explorer| {
        let routine = |team: &mut explore::Team, input: &Vec<u32>| prefix_sums(team, input, false);
        let explorer = explorer.worker_range(1..=6);
        explorer
            .explore_with(vec(0..100u32, 0..40), routine)
            .unwrap_err()
    };
    let found = search(Explorer::new().seed(5));
    assert_eq!(found.failure.kind(), Kind::Race);
    assert_eq!(found.failure.schedule(), &Schedule::plain(2));
    assert!(found.to_string().ends_with("input: [0, 0, 0]"), "{found}");

    // Seed 5 is a team of one, which cannot race.
    assert_eq!(found.failure.seed(), Some(6));
    let again = search(Explorer::new().seed(6).schedules(1));
    assert_eq!(again.to_string(), found.to_string());
}

fn lost_update(team: &mut explore::Team) -> Result<u32, Error> {
    let count = Atomic::new("count", 0);
    team.run(|_| count.store(count.load() + 1))?;
    Ok(count.load())
}

#[test]
fn the_strategy_shrinks_inside_an_ordinary_property_test() {
    let outcome = TestRunner::new(seeded()).run(&schedules(1..=6), |schedule| {
        Explorer::new().replay(&schedule, lost_update)?;
        Ok(())
    });
    let Err(TestError::Fail(reason, schedule)) = outcome else {
        panic!("{outcome:?}");
    };
    let text = schedule.to_string();
    let until: u32 = text.rsplit_once("until=").unwrap().1.parse().unwrap();
    assert!(schedule.workers() <= 3 && until < 10, "{text}");
    let again = Explorer::new().replay(&text.parse().unwrap(), lost_update);
    assert_eq!(again.unwrap_err().to_string(), reason.message());
}

/// The child of the next test. On its own it searches from seed 0.
#[test]
fn a_lost_update_is_reported() {
    let failure = Explorer::new().seed(0).explore(lost_update).unwrap_err();
    println!("{failure}");
    assert_eq!(failure.kind(), Kind::ScheduleDependent);
}

#[test]
fn the_environment_overrides_the_seed() {
    let child = |seed: &str| {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "a_lost_update_is_reported", "--nocapture"])
            .env("TILEFEED_SEED", seed)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let failure = Explorer::new().seed(9000).explore(lost_update).unwrap_err();
    assert!(child(&failure.seed().unwrap().to_string()).contains(&failure.to_string()));
    assert!(child("soon").contains("TILEFEED_SEED is \"soon\", not a number"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_schedule_parses_back(schedule in schedules(1..=64)) {
        prop_assert_eq!(schedule.to_string().parse(), Ok(schedule));
    }

    #[test]
    fn every_scalar_keeps_its_bits(byte: i8, half: i16, single: u32, double: u64) {
        prop_assert_eq!(Shared::new("x", [byte]).get(0), byte);
        prop_assert_eq!(Shared::new("x", [half]).get(0), half);
        prop_assert_eq!(Shared::new("x", [f32::from_bits(single)]).get(0).to_bits(), single);
        prop_assert_eq!(Shared::new("x", [f64::from_bits(double)]).get(0).to_bits(), double);
    }
}
