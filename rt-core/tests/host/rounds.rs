//! Starting, syncing, and what is borrowed, moved and dropped on the way.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{mem, thread, time::Duration};

use tilefeed_core::{Error, host::Team};

use crate::{Counted, quiet_panic, team};

#[test]
fn each_worker_writes_its_id_times_42() {
    let mut output = [f32::NAN; 6];
    let routine = team(6).scope(|supervisor| {
        let running = supervisor.start_with(&mut output, |worker, cell| {
            *cell = worker.id() as f32 * 42.0;
            (worker.id(), worker.count())
        });
        Ok(running.sync_all_workers()?.collect::<Vec<_>>())
    });
    assert_eq!(routine.unwrap(), [0, 1, 2, 3, 4, 5].map(|id| (id, 6)));
    assert_eq!(output, [0.0, 42.0, 84.0, 126.0, 168.0, 210.0]);
}

#[test]
fn every_worker_runs_while_the_supervisor_is_free() {
    let (arrived, released) = (AtomicUsize::new(0), AtomicBool::new(false));
    let routine = team(3).scope(|supervisor| {
        let running = supervisor.start_on_all_workers(|_| {
            arrived.fetch_add(1, Relaxed);
            while !released.load(Relaxed) {
                thread::yield_now();
            }
        });
        while arrived.load(Relaxed) < 3 {
            thread::yield_now();
        }
        released.store(true, Relaxed);
        Ok(running.sync_all_workers()?.len())
    });
    assert_eq!(routine, Ok(3));
}

#[test]
fn sync_and_start_keeps_the_phases_apart() {
    let total = AtomicUsize::new(0);
    let seen = team(4).scope(|supervisor| {
        let adding = supervisor.start_on_all_workers(|worker| {
            thread::sleep(Duration::from_millis(worker.id() as u64));
            total.fetch_add(1, Relaxed);
        });
        let reading = adding.sync_and_start_on_all_workers(|_| total.load(Relaxed))?;
        Ok(reading.sync_all_workers()?.collect::<Vec<_>>())
    });
    assert_eq!(seen.unwrap(), [4; 4]);
}

#[test]
fn a_single_worker_is_a_round_of_one() {
    let mut team = team(3);
    let mut log = Vec::new();
    let results = team.scope(|supervisor| {
        let running = supervisor.start_on_worker(2, |worker| {
            log.push(worker.id());
            (worker.count(), worker.share(7), worker.barrier())
        });
        Ok(running.sync_all_workers()?.collect::<Vec<_>>())
    });
    assert_eq!(results.unwrap(), [(1, 0..7, Ok(()))]);
    assert_eq!(log, [2]);

    for worker in [3, usize::MAX] {
        let missing = team.scope(|s| {
            s.start_on_worker(worker, |_| ())
                .sync_all_workers()
                .map(drop)
        });
        assert_eq!(missing, Err(Error::NoSuchWorker { worker, workers: 3 }));
    }
}

#[test]
fn too_many_parts_start_nothing_and_leak_nothing() {
    let (drops, ran) = (AtomicUsize::new(0), AtomicBool::new(false));
    let mut team = team(2);
    let parts = [(); 4].map(|()| Counted(&drops));
    let error = team
        .run_with(parts, |_, _| ran.store(true, Relaxed))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the round needs worker 2, but the team has only 2"
    );
    assert_eq!((drops.load(Relaxed), ran.load(Relaxed)), (4, false));
    assert_eq!(team.run_with([0; 0], |_, part| part).unwrap().len(), 0);
    assert!(team.run_with([5, 6], |_, part| part).unwrap().eq([5, 6]));
}

#[test]
fn parts_that_panic_while_being_dealt_are_dropped() {
    let drops = AtomicUsize::new(0);
    let mut team = team(3);
    let parts = (0..3).map(|id| {
        if id < 2 {
            Counted(&drops)
        } else {
            quiet_panic("no part")
        }
    });
    assert!(catch_unwind(AssertUnwindSafe(|| drop(team.run_with(parts, |_, _| ())))).is_err());
    assert_eq!(drops.load(Relaxed), 2);
    assert_eq!(team.run(|_| ()).unwrap().len(), 3);
}

#[test]
fn jobs_and_untaken_results_are_dropped_once() {
    let (jobs, results) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
    let routine = team(4).scope(|supervisor| {
        let job = || {
            let captured = Counted(jobs);
            move |_: &tilefeed_core::Worker<'_>| {
                let _ = &captured;
                Counted(results)
            }
        };
        let first = supervisor
            .start_on_all_workers(job())
            .sync_all_workers()?
            .next();
        assert_eq!((jobs.load(Relaxed), results.load(Relaxed)), (1, 3));
        drop(first);
        drop(supervisor.start_on_all_workers(job()));
        mem::forget(supervisor.start_on_all_workers(job()));
        assert_eq!(jobs.load(Relaxed), 2);
        assert_eq!(results.load(Relaxed), 8);
        Ok(())
    });
    assert_eq!(routine, Ok(()));
    assert_eq!((jobs.load(Relaxed), results.load(Relaxed)), (3, 12));
}

#[test]
fn a_forgotten_guard_is_joined_by_the_next_start_and_by_the_scope() {
    let (finished, mut output) = (AtomicUsize::new(0), [0; 3]);
    let routine = team(3).scope(|supervisor| {
        mem::forget(supervisor.start_on_all_workers(|_| {
            thread::sleep(Duration::from_millis(20));
            finished.fetch_add(1, Relaxed);
        }));
        mem::forget(supervisor.start_with(&mut output, |_, cell| {
            let seen = finished.load(Relaxed);
            thread::sleep(Duration::from_millis(20));
            *cell = seen;
        }));
        Ok(())
    });
    assert_eq!((routine, output), (Ok(()), [3; 3]));
}

#[test]
fn the_failure_of_a_round_that_was_never_synced_is_the_scope_s() {
    let mut team = team(2);
    for forget in [false, true] {
        let outcome = team.scope(|supervisor| {
            let running = supervisor.start_on_worker(1, |_| quiet_panic("unseen"));
            if forget {
                mem::forget(running)
            } else {
                drop(running)
            }
            supervisor
                .start_on_all_workers(|_| ())
                .sync_all_workers()
                .map(drop)
        });
        assert_eq!(
            outcome.unwrap_err().to_string(),
            "worker 1 panicked: unseen"
        );
    }
}

#[test]
fn a_panicking_supervisor_stops_and_joins_its_workers() {
    let mut team = team(3);
    for forget in [false, true] {
        let mut stopped = [false; 3];
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            team.scope::<()>(|supervisor| {
                let running = supervisor.start_with(&mut stopped, |worker, stopped| {
                    while worker.checkpoint().is_ok() {
                        thread::yield_now();
                    }
                    *stopped = true;
                });
                if forget {
                    mem::forget(running);
                }
                quiet_panic("supervisor")
            })
        }));
        assert!(unwound.is_err());
        assert_eq!(stopped, [true; 3]);
    }
    assert!(
        team.run(|worker| worker.barrier())
            .unwrap()
            .all(|result| result.is_ok())
    );
}

#[test]
fn a_scope_in_a_destructor_is_not_stopped_by_the_panic_that_runs_it() {
    struct Flush<'a>(&'a mut [bool; 2]);

    impl Drop for Flush<'_> {
        fn drop(&mut self) {
            let routine = team(2).scope(|supervisor| {
                drop(supervisor.start_with(&mut *self.0, |worker, done| {
                    thread::sleep(Duration::from_millis(10));
                    *done = worker.barrier().is_ok();
                }));
                Ok(())
            });
            routine.unwrap();
        }
    }

    let mut done = [false; 2];
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        let _flush = Flush(&mut done);
        quiet_panic("elsewhere")
    }));
    assert_eq!((unwound.is_err(), done), (true, [true; 2]));
}

#[test]
fn a_worker_may_supervise_another_team() {
    let mut inner = [team(2), team(3)];
    let mut outer = team(2);
    let counts = outer.run_with(&mut inner, |_, team| {
        team.run(|_| 1).unwrap().sum::<usize>()
    });
    assert!(counts.unwrap().eq([2, 3]));
}

#[test]
fn a_team_of_no_workers_or_too_many_is_refused() {
    for workers in [0, 65_536, usize::MAX] {
        let error = Team::with_workers(workers).unwrap_err();
        assert_eq!(
            error,
            Error::TeamSize {
                workers,
                max: 65_535
            }
        );
    }
}
