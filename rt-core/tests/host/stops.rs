//! Stopping a round, and who is left waiting.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{mem, thread};

use tilefeed_core::{Error, TrapCode, Worker};

use crate::{Counted, barrier::count_in_step, quiet_panic, team};

/// Waits for `condition`, but not for ever, and says whether it came true.
fn eventually(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() && start.elapsed() < Duration::from_secs(10) {
        thread::sleep(Duration::from_millis(1));
    }
    condition()
}

fn until_stopped(worker: &Worker<'_>) -> bool {
    eventually(|| worker.checkpoint().is_err())
}

#[test]
fn a_routine_that_fails_stops_its_unsynced_round() {
    let mut team = team(2);
    for forget in [false, true] {
        let (drops, mut stopped) = (AtomicUsize::new(0), [false; 2]);
        let outcome = team.scope(|supervisor| {
            let running = supervisor.start_with(&mut stopped, |worker, stopped| {
                *stopped = until_stopped(worker);
                Counted(&drops)
            });
            if forget {
                mem::forget(running);
            }
            Err::<(), _>(Error::Forked)
        });
        assert_eq!(outcome, Err(Error::Forked));
        assert_eq!((stopped, drops.into_inner()), ([true; 2], 2));
        count_in_step(&mut team, 2, 3);
    }
}

#[test]
fn a_stop_on_request_keeps_the_results_and_ends_with_its_round() {
    let routine = team(3).scope(|supervisor| {
        let mut running = supervisor.start_on_all_workers(|worker| match worker.id() {
            0 => until_stopped(worker),
            _ => worker.barrier().is_err(),
        });
        assert!(!running.is_stopped());
        running.stop();
        running.stop();
        assert!(running.is_stopped());
        assert!(running.sync_all_workers()?.eq([true; 3]));

        let running = supervisor.start_on_all_workers(|worker| worker.barrier());
        assert!(!running.is_stopped());
        Ok(running.sync_all_workers()?.flatten().count())
    });
    assert_eq!(routine, Ok(3));
}

#[test]
fn a_panic_after_a_stop_on_request_is_still_reported() {
    let outcome = team(2).scope(|supervisor| {
        let mut running = supervisor.start_on_all_workers(|worker| {
            if until_stopped(worker) && worker.id() == 1 {
                quiet_panic("late")
            }
        });
        running.stop();
        running.sync_all_workers().map(drop)
    });
    assert_eq!(outcome.unwrap_err().to_string(), "worker 1 panicked: late");
}

#[test]
fn the_supervisor_sees_a_failure_before_it_syncs() {
    let routine = team(2).scope(|supervisor| {
        for id in [1, 2] {
            let running = supervisor.start_on_worker(id, |_| quiet_panic("early"));
            assert!(eventually(|| running.is_stopped()));
            assert!(running.sync_all_workers().is_err());
        }
        Ok(())
    });
    assert_eq!(routine, Ok(()));
}

#[test]
fn a_stop_wakes_those_who_wait_for_a_slow_worker() {
    for (workers, panics) in [(3, true), (3, false), (12, true)] {
        let mut team = team(workers);
        let (released, left_waiting) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let outcome = team.run(|worker| {
            if worker.id() == workers - 1 {
                let all = eventually(|| released.load(Relaxed) == workers - 2);
                left_waiting.store(usize::from(!all), Relaxed);
            } else if worker.id() == 1 {
                thread::sleep(Duration::from_millis(20));
                if panics {
                    quiet_panic("culprit")
                }
                let _ = worker.trap(TrapCode::Pbrk0);
            } else {
                released.fetch_add(worker.barrier().is_err().into(), Relaxed);
            }
        });
        assert_eq!(matches!(outcome.unwrap_err(), Error::Panicked(_)), panics);
        assert_eq!(left_waiting.into_inner(), 0);
        count_in_step(&mut team, workers, 3);
    }
}
