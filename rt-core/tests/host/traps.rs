//! Traps, hooks and panics.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use tilefeed_core::TrapCode::{Pbrk0, Pbrk1};
use tilefeed_core::{Action, Context, Error, Site, Supervise, Trap, host::Team};

use crate::{Counted, barrier::count_in_step, quiet_panic, team};

fn line_of(trap: &Trap<'_>) -> u32 {
    let Site::Source(location) = trap.site else {
        panic!("no source in {trap}")
    };
    assert_eq!(location.file(), file!());
    location.line()
}

#[test]
fn the_hook_learns_who_where_and_which_code() {
    let heard = Mutex::new(Vec::new());
    let hook = |trap: &Trap<'_>| {
        heard
            .lock()
            .unwrap()
            .push((trap.context, trap.code, line_of(trap)));
        Action::Resume
    };
    let lines = team(3).scope(|supervisor| {
        supervisor.set_trap_hook(&hook);
        let direct = supervisor.trap(Pbrk0).map(|()| line!())?;
        let generic = Supervise::trap(supervisor, Pbrk1).map(|()| line!())?;
        let running = supervisor.start_on_worker(2, |worker| worker.trap(Pbrk1).map(|()| line!()));
        Ok([
            direct,
            generic,
            running.sync_all_workers()?.next().unwrap().unwrap(),
        ])
    });
    let [direct, generic, worker] = lines.unwrap();
    let expected = [
        (Context::Supervisor, Pbrk0, direct),
        (Context::Supervisor, Pbrk1, generic),
        (Context::Worker(2), Pbrk1, worker),
    ];
    assert_eq!(*heard.lock().unwrap(), expected);
}

#[test]
fn with_no_hook_a_trap_stops_the_run_and_frees_the_barrier() {
    let mut team = team(6);
    let stopped = AtomicUsize::new(0);
    let outcome = team.run(|worker| {
        let step = if worker.id() == 4 {
            worker.trap(Pbrk1)
        } else {
            worker.barrier()
        };
        stopped.fetch_add(step.is_err().into(), Relaxed);
        // The trapper lingers until the others are out, so its return cannot be what frees them.
        while stopped.load(Relaxed) < 6 {
            thread::yield_now();
        }
    });
    let error = outcome.unwrap_err();
    let expected = format!("stopped by trap PBRK1 in worker 4 at {}:", file!());
    assert!(error.to_string().starts_with(&expected), "{error}");
    count_in_step(&mut team, 6, 3);
}

#[test]
fn the_supervisor_can_stop_running_workers() {
    let routine = team(3).scope(|supervisor| {
        let mut running = supervisor.start_on_all_workers(|worker| {
            while worker.checkpoint().is_ok() {
                thread::yield_now();
            }
        });
        let trapped = running.trap(Pbrk0).unwrap_err();
        assert!(matches!(
            trapped,
            Error::Trapped(Trap {
                context: Context::Supervisor,
                ..
            })
        ));
        assert_eq!(running.sync_all_workers().unwrap_err(), trapped);

        // A trap between rounds does not linger and stop the next.
        assert!(supervisor.trap(Pbrk0).is_err());
        let running = supervisor.start_on_all_workers(|worker| worker.barrier());
        Ok(running.sync_all_workers()?.flatten().count())
    });
    assert_eq!(routine, Ok(3));
}

#[test]
fn a_scope_s_hook_stands_in_for_the_team_s() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let resume = move |_: &Trap<'_>| {
        counter.fetch_add(1, Relaxed);
        Action::Resume
    };
    let mut team = Team::builder()
        .workers(2)
        .trap_hook(resume)
        .build()
        .unwrap();
    let stopped = team.scope(|supervisor| {
        supervisor.set_trap_hook(&|_: &Trap<'_>| Action::Stop);
        supervisor.trap(Pbrk0)
    });
    assert!(matches!(stopped, Err(Error::Trapped(_))));
    assert_eq!(
        team.run(|worker| worker.trap(Pbrk0))
            .unwrap()
            .flatten()
            .count(),
        2
    );
    assert_eq!(calls.load(Relaxed), 2);
}

#[test]
fn a_panic_is_an_error_and_leaves_nobody_waiting() {
    let mut team = team(4);
    // Worker 0's share runs on the supervisor's own thread.
    for culprit in [0, 3] {
        let drops = AtomicUsize::new(0);
        let outcome = team.run(|worker| {
            assert!(worker.id() != culprit, "row {culprit} is bad");
            assert!(worker.barrier().is_err());
            Counted(&drops)
        });
        let Err(Error::Panicked(panic)) = outcome else {
            panic!("{outcome:?}")
        };
        assert_eq!(panic.worker(), culprit);
        assert_eq!(
            panic.message(),
            Some(format!("row {culprit} is bad").as_str())
        );
        assert_eq!(drops.load(Relaxed), 3);
    }
    count_in_step(&mut team, 4, 3);
}

#[test]
fn a_hook_that_panics_is_the_worker_s_panic() {
    let outcome = team(2).scope(|supervisor| {
        supervisor.set_trap_hook(&|_: &Trap<'_>| -> Action { quiet_panic("bad hook") });
        supervisor
            .start_on_worker(1, |worker| worker.trap(Pbrk0))
            .sync_all_workers()
            .map(drop)
    });
    assert_eq!(
        outcome.unwrap_err().to_string(),
        "worker 1 panicked: bad hook"
    );
}

#[test]
fn a_payload_that_panics_when_dropped_costs_no_worker() {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            quiet_panic("again")
        }
    }

    let mut team = team(2);
    let outcome = team
        .run(|_| std::panic::resume_unwind(Box::new(Bomb)))
        .map(drop);
    assert!(matches!(outcome, Err(Error::Panicked(panic)) if panic.message().is_none()));
    count_in_step(&mut team, 2, 3);
}
