//! The barrier, in teams of many sizes.

use std::iter;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tilefeed_core::{Error, Worker, host::Team};

use crate::team;

/// Has `workers` of the team count in step. Nobody may be found behind, or two laps ahead.
pub(crate) fn count_in_step(team: &mut Team, workers: usize, laps: usize) {
    let counts: Vec<_> = (0..workers).map(|_| AtomicUsize::new(0)).collect();
    let job = |worker: &Worker<'_>, ()| {
        for lap in 1..=laps {
            counts[worker.id()].store(lap, Relaxed);
            worker.barrier().unwrap();
            for count in counts.iter().map(|count| count.load(Relaxed)) {
                assert!(count == lap || count == lap + 1, "{count} on lap {lap}");
            }
        }
    };
    assert_eq!(
        team.run_with(iter::repeat_n((), workers), job)
            .unwrap()
            .len(),
        workers
    );
}

#[test]
fn nobody_passes_before_all_have_come() {
    // Eight and 64 are the most that one and two steps serve.
    for workers in [1, 2, 3, 7, 8, 9, 17, 64, 65] {
        count_in_step(&mut team(workers), workers, 25);
    }
}

#[test]
fn the_number_of_workers_may_change_between_rounds() {
    let mut team = team(4);
    for workers in [4, 2, 4, 2, 2, 4, 4, 1, 0, 3].into_iter().cycle().take(500) {
        count_in_step(&mut team, workers, 2);
    }
}

#[test]
fn a_worker_that_returns_early_leaves_nobody_waiting() {
    for (workers, early) in [(2, 0), (5, 3), (20, 11)] {
        let mut team = team(workers);
        let passed = AtomicUsize::new(0);
        let outcome = team.run(|worker| {
            let meetings = if worker.id() == early { 0 } else { 1 };
            for _ in 0..meetings {
                passed.fetch_add(worker.barrier().is_ok().into(), Relaxed);
            }
        });
        assert_eq!(
            outcome.unwrap_err(),
            Error::BarrierAbandoned { worker: early }
        );
        assert_eq!(passed.load(Relaxed), 0);
        count_in_step(&mut team, workers, 3);
    }
}
