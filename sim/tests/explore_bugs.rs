//! One planted bug of each kind: it is caught, shrunk, and replayed from what the report prints.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tilefeed_core::{Error, Stopped, TrapCode};
use tilefeed_sim::explore::{Atomic, Explorer, Failure, Kind, Schedule, Shared, Team};

/// The rest of the report's line that begins with `label`.
fn printed<'a>(report: &'a str, label: &str) -> &'a str {
    let line = report.lines().find_map(|line| line.strip_prefix(label));
    line.unwrap_or_else(|| panic!("no `{label}` in {report}"))
}

fn switches(failure: &Failure) -> usize {
    failure.schedule().to_string().matches('@').count()
}

#[track_caller]
fn assert_says(failure: &Failure, phrases: &[&str]) {
    for phrase in phrases {
        let report = failure.to_string();
        assert!(report.contains(phrase), "no `{phrase}` in {report}");
    }
}

/// Finds the bug, then checks that the printed schedule and the printed seed each repeat it.
#[track_caller]
fn catch<T: PartialEq + Debug + Send + 'static>(
    kind: Kind,
    routine: fn(&mut Team) -> Result<T, Error>,
) -> Failure {
    let explorer = Explorer::new().worker_range(2..=6).max_steps(4000);
    let failure = explorer.explore(routine).unwrap_err();
    assert_eq!(failure.kind(), kind, "{failure}");
    let report = failure.to_string();
    assert!(!report.contains("left behind"), "{report}");

    let schedule: Schedule = printed(&report, "schedule: ").parse().unwrap();
    let replayed = explorer.replay(&schedule, routine).unwrap_err();
    assert_eq!(report.rsplit_once('\n').unwrap().0, replayed.to_string());

    let seed = printed(&report, "seed: ").split(' ').next().unwrap();
    let once = explorer.seed(seed.parse().unwrap()).schedules(1);
    assert_eq!(once.explore(routine).unwrap_err().to_string(), report);
    failure
}

#[test]
fn two_writers_of_one_word_race_even_with_equal_values() {
    let failure = catch(Kind::Race, |team| {
        let flag = Shared::new("flag", [0u32]);
        team.run(|_| flag.set(0, 1)).map(drop)
    });
    assert_eq!(failure.schedule(), &Schedule::plain(2));
    let both = [
        "a write of flag[0] (",
        "by worker 0",
        "by worker 1",
        file!(),
    ];
    assert_says(&failure, &both);
}

#[test]
fn halves_and_bytes_of_one_word_race() {
    let halves = catch(Kind::Race, |team| {
        let out = Shared::<u16>::unwritten("out", 6);
        team.run(|worker| out.set(worker.id(), 1)).map(drop)
    });
    assert_says(&halves, &["out[0]", "out[1]", "share a 32-bit word"]);

    let bytes = catch(Kind::Race, |team| {
        let out = Shared::<u8>::unwritten("out", 18);
        team.run(|worker| out.set(3 * worker.id(), 1)).map(drop)
    });
    assert_says(&bytes, &["out[0]", "out[3]", "share a 32-bit word"]);
}

#[test]
fn a_checkpoint_is_no_barrier() {
    let failure = catch(Kind::Race, |team| {
        let cells = Shared::new("cells", [0u32; 6]);
        let job = team.run(|worker| {
            cells.set(worker.id(), 1);
            worker.checkpoint()?;
            Ok::<_, Stopped>(cells.get(worker.id().saturating_sub(1)))
        });
        job.map(drop)
    });
    assert_says(&failure, &["a write of cells[0]", "a read of cells[0]"]);
}

#[test]
fn a_barrier_does_not_order_what_follows_it() {
    // The second barrier is missing, so a write overtakes a neighbour's read.
    let failure = catch(Kind::Race, |team| {
        let cells = Shared::new("cells", [0u32; 6]);
        let job = team.run(|worker| {
            worker.barrier()?;
            let next = cells.get((worker.id() + 1) % worker.count());
            cells.set(worker.id(), next);
            Ok::<_, Stopped>(())
        });
        job.map(drop)
    });
    assert_eq!(failure.schedule(), &Schedule::plain(2));
}

#[test]
fn an_early_reader_is_not_hidden_by_a_later_one() {
    let routine = |team: &mut Team| {
        let cell = Shared::new("cell", [0u32]);
        let job = team.run(|worker| {
            if cell.get(0) == 0 && worker.id() == 1 {
                cell.set(0, 1);
            }
        });
        job.map(drop)
    };
    let plain = Explorer::new().replay(&Schedule::plain(2), routine);
    assert_says(&plain.unwrap_err(), &["race: nothing orders a read of"]);
}

#[test]
fn the_supervisor_races_between_start_and_sync() {
    let read = catch(Kind::Race, |team| {
        let out = Shared::new("out", [0u32; 6]);
        team.scope(|supervisor| {
            let running = supervisor.start_on_all_workers(|worker| out.set(worker.id(), 1));
            out.get(0);
            running.sync_all_workers().map(drop)
        })
    });
    assert_says(&read, &["a read of out[0]", "by the supervisor"]);

    let write = catch(Kind::Race, |team| {
        let input = Shared::new("input", [0u32]);
        team.scope(|supervisor| {
            let running = supervisor.start_on_worker(1, |_| input.get(0));
            input.set(0, 7);
            running.sync_all_workers().map(drop)
        })
    });
    assert_says(&write, &["a write of input[0]", "worker 0 has no job"]);
}

#[test]
fn a_flag_that_is_raised_too_early_orders_nothing() {
    catch(Kind::Race, |team| {
        let (data, ready) = (Shared::new("data", [0u32]), Atomic::new("ready", 0));
        let job = team.run(|worker| {
            if worker.id() == 0 {
                ready.store(1);
                data.set(0, 42);
            } else {
                ready.wait_until(|ready| ready == 1);
                data.get(0);
            }
        });
        job.map(drop)
    });
}

#[test]
fn a_tail_that_no_worker_wrote_is_caught() {
    let failure = catch(Kind::UnwrittenRead, |team| {
        let out = Shared::<f32>::unwritten("out", 10);
        team.run(|worker| {
            let each = out.len() / worker.count();
            (0..each).for_each(|i| out.set(worker.id() * each + i, 1.0));
        })?;
        Ok(out.to_vec())
    });
    // Two workers divide ten.
    assert_eq!(failure.schedule(), &Schedule::plain(3));
    assert_says(&failure, &["a read of out[9] (", file!()]);
}

#[test]
fn writing_one_half_does_not_write_the_other() {
    catch(Kind::UnwrittenRead, |_| {
        let pair = Shared::<u16>::unwritten("pair", 2);
        pair.set(0, 1);
        Ok(pair.get(1))
    });
}

#[test]
fn a_lost_update_depends_on_the_schedule() {
    let failure = catch(Kind::ScheduleDependent, |team| {
        let count = Atomic::new("count", 0);
        team.run(|_| (0..10).for_each(|_| count.store(count.load() + 1)))?;
        Ok(count.load())
    });
    assert_eq!(failure.schedule().workers(), 2);
    assert!((1..=2).contains(&switches(&failure)), "{failure}");
    assert_says(&failure, &["the plain one gives 20"]);
}

#[test]
fn a_float_sum_in_order_of_arrival_depends_on_the_schedule() {
    let failure = catch(Kind::ScheduleDependent, |team| {
        let sum = Mutex::new(0f32);
        team.run(|worker| *sum.lock().unwrap() += [1e8, 1.0, -1e8, 0.0, 0.0, 0.0][worker.id()])?;
        Ok(sum.into_inner().unwrap())
    });
    // Two terms commute.
    assert_eq!(failure.schedule().workers(), 3);
    assert_eq!(switches(&failure), 1, "{failure}");
    assert_says(&failure, &["gives 1.0, but the plain one gives 0.0"]);
}

#[test]
fn a_long_result_is_shown_where_it_differs() {
    let failure = catch(Kind::ScheduleDependent, |team| {
        let last = Atomic::new("last", 0);
        team.run(|worker| last.store(if worker.id() == 0 { 111 } else { 222 }))?;
        Ok([vec![0; 5000], vec![last.load()], vec![0; 5000]].concat())
    });
    assert_says(&failure, &["gives ...", "0, 111, 0", "0, 222, 0"]);
    assert!(failure.message().len() < 400);
}

#[test]
fn a_skipped_barrier_is_reported_though_the_error_is_ignored() {
    let failure = catch(Kind::StuckBarrier, |team| {
        let _ = team.run(|worker| {
            worker.barrier()?;
            if worker.id() == 0 {
                worker.barrier()?;
            }
            Ok::<_, Stopped>(())
        });
        Ok(())
    });
    let waits = format!("worker 0 waits at barrier 2 ({}:{}:", file!(), line!() - 6);
    let others = [
        "worker 1 returned after 1 barrier",
        "the supervisor waits at a sync",
    ];
    assert_says(&failure, &[&waits, others[0], others[1]]);
    assert_eq!(failure.schedule(), &Schedule::plain(2));
}

#[test]
fn a_barrier_that_only_some_schedules_skip_is_found() {
    let failure = catch(Kind::StuckBarrier, |team| {
        let done = Atomic::new("done", 0);
        let job = team.run(|worker| {
            if worker.id() == 0 {
                done.store(1);
            } else if done.load() == 0 {
                return Ok(());
            }
            worker.barrier()
        });
        job.map(drop)
    });
    assert_eq!(failure.schedule().workers(), 2);
    assert_eq!(switches(&failure), 1, "{failure}");
}

#[test]
fn waiting_for_a_worker_that_waits_at_a_barrier_is_a_deadlock() {
    let failure = catch(Kind::Deadlock, |team| {
        let go = Atomic::new("go", 0);
        let job = team.run(|worker| {
            if worker.id() == 1 {
                go.wait_until(|go| go == 1);
            }
            worker.barrier().map(|()| go.store(1))
        });
        job.map(drop)
    });
    let waits = [
        "worker 0 waits at barrier 1",
        "worker 1 waits at go.wait_until",
    ];
    assert_says(&failure, &waits);
    assert_eq!(failure.schedule(), &Schedule::plain(2));
}

#[test]
fn two_workers_that_each_give_way_are_a_livelock() {
    let failure = catch(Kind::Livelock, |team| {
        let wants = [Atomic::new("left", 0), Atomic::new("right", 0)];
        let job = team.run_with([0, 1], |_, side: usize| {
            wants[side].store(1);
            while wants[1 - side].load() == 1 {}
            wants[side].store(0);
        });
        job.map(drop)
    });
    let polls = ["worker 0 is at right.load", "worker 1 is at left.load"];
    assert_says(&failure, &polls);
    assert!((1..=2).contains(&switches(&failure)), "{failure}");
}

#[test]
fn endless_rounds_and_jobs_that_ignore_a_stop_are_livelocks() {
    catch::<()>(Kind::Livelock, |team| {
        loop {
            let _ = team.run(|_| ());
        }
    });
    let failure = catch(Kind::Livelock, |team| {
        let job = team.run(|worker| {
            loop {
                let _ = worker.checkpoint();
            }
        });
        job.map(drop)
    });
    assert_says(&failure, &[&format!("is at a checkpoint ({}", file!())]);
}

#[test]
fn a_worker_that_lags_far_behind_is_found() {
    let failure = catch(Kind::Panic, |team| {
        let progress = Atomic::new("progress", 0);
        let job = team.run(|worker| {
            match worker.id() {
                0 => assert!(progress.load() < 100, "lapped"),
                1 => (0..100).for_each(|_| _ = progress.fetch_add(1)),
                _ => {}
            }
            worker.barrier()
        });
        job.map(drop)
    });
    let site = format!("worker 0 panicked at {}", file!());
    assert_says(&failure, &[&site, "lapped", "worker 1 "]);
    assert_eq!(switches(&failure), 1, "{failure}");
}

#[test]
fn a_panicking_supervisor_is_reported_while_its_workers_wait_for_it() {
    let failure = catch::<()>(Kind::Panic, |team| {
        let (go, waiting) = (Atomic::new("go", 0), Atomic::new("waiting", 0));
        team.scope(|supervisor| {
            let _running = supervisor.start_on_worker(0, |_| {
                waiting.store(1);
                go.wait_until(|go| go == 1)
            });
            waiting.wait_until(|waiting| waiting == 1);
            panic!("gave up")
        })
    });
    let phrases = ["the supervisor panicked", "gave up", "worker 0 waits at go"];
    assert_says(&failure, &phrases);
}

#[test]
fn shrinking_does_not_trade_one_panic_for_another() {
    let failure = catch(Kind::Panic, |team| {
        assert!(team.worker_count() >= 4, "too few workers");
        let out = Shared::new("out", [0u32; 3]);
        team.run(|worker| out.set(worker.id(), 1)).map(drop)
    });
    assert_eq!(failure.schedule(), &Schedule::plain(4));
    assert_says(&failure, &["out[3] is beyond its 3 elements", file!()]);
}

#[test]
fn a_trap_with_no_hook_is_the_routines_error() {
    let failure = catch(Kind::Error, |team| {
        let job = team.run(|worker| match worker.id() {
            1 => worker.trap(TrapCode::Pbrk1),
            _ => worker.barrier(),
        });
        job.map(drop)
    });
    assert_says(&failure, &["stopped by trap PBRK1 in worker 1 at", file!()]);
}

#[test]
fn state_that_outlives_a_run_is_not_blamed_on_the_schedule() {
    let runs = AtomicU32::new(0);
    let outcome = Explorer::new().explore(move |_| Ok(runs.fetch_add(1, SeqCst)));
    assert_eq!(outcome.unwrap_err().kind(), Kind::Unrepeatable);
}

fn impatient() -> Explorer {
    Explorer::new().stall_timeout(Duration::from_millis(500))
}

#[test]
fn a_lock_held_across_a_step_is_a_stall_that_replays() {
    let routine = |team: &mut Team| {
        let lock = Mutex::new(());
        let job = team.run(|worker| {
            let _held = lock.lock();
            worker.checkpoint()
        });
        job.map(drop)
    };
    let failure = impatient().explore(routine).unwrap_err();
    assert_eq!(failure.kind(), Kind::Stall);
    assert_says(&failure, &["took no step for 500ms", "is at a checkpoint"]);
    let again = impatient().replay(failure.schedule(), routine).unwrap_err();
    assert!(failure.to_string().starts_with(&again.to_string()));
}

#[test]
fn a_context_that_never_comes_back_is_left_behind() {
    let released = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&released);
    let failure = impatient().explore(move |team| {
        let job = team.run_with([()], |_, ()| {
            while !flag.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        job.map(drop)
    });
    assert_says(
        &failure.unwrap_err(),
        &["stall: worker 0 took no step", "left behind"],
    );

    // The run that was left behind still winds up, and lets go of the routine.
    assert_eq!(Arc::strong_count(&released), 2);
    released.store(true, SeqCst);
    let deadline = Instant::now() + Duration::from_secs(60);
    while Arc::strong_count(&released) > 1 {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(5));
    }
}
