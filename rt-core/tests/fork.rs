//! A team across `fork`.
//!
//! The cases share one test, so that the harness holds no lock when the process forks.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Pid};
use tilefeed_core::Error;
use tilefeed_core::host::{Process, Team};

/// The child's id, or `None` in the child, which is killed if it hangs.
fn fork() -> Option<Pid> {
    // SAFETY: the child uses the allocator, which the C library keeps usable, and the team.
    match unsafe { unistd::fork() }.unwrap() {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => {
            // SAFETY: it only sets a timer.
            unsafe { libc::alarm(30) };
            None
        }
    }
}

/// Runs `check` and exits in the child, and requires that it passed in the parent.
fn settle(child: Option<Pid>, check: impl FnOnce()) {
    let Some(child) = child else {
        let failed = catch_unwind(AssertUnwindSafe(check)).is_err();
        // SAFETY: it ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(failed.into()) }
    };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
}

fn assert_works(team: &mut Team) {
    let job = |worker: &tilefeed_core::Worker<'_>| worker.barrier().map(|()| worker.id());
    assert!(team.run(job).unwrap().flatten().eq(0..3));
    let count = team.scope(|s| {
        Ok(s.start_on_all_workers(job)
            .sync_all_workers()?
            .flatten()
            .count())
    });
    assert_eq!(count, Ok(3));
}

fn a_token_is_current_in_its_own_process_alone() {
    let parent = Process::current();
    settle(fork(), || {
        let child = Process::current();
        assert!(child.is_current() && !parent.is_current() && child != parent);
        settle(fork(), || {
            assert!(!child.is_current() && !parent.is_current())
        });
        assert!(child.is_current());
    });
    assert!(parent.is_current() && parent == Process::current());
}

fn the_child_drops_the_team_unused(team: Team) -> Team {
    let mut team = Some(team);
    settle(fork(), || drop(team.take()));
    team.unwrap()
}

fn the_child_and_grandchild_go_on_with_the_team(team: Team) -> Team {
    let mut team = Some(team);
    settle(fork(), || {
        let mut team = team.take().unwrap();
        assert_works(&mut team);
        settle(fork(), || assert_works(&mut team));
        assert_works(&mut team);
    });
    team.unwrap()
}

fn the_child_s_workers_have_the_builder_s_cpus(team: &mut Team) {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread).unwrap();
    settle(fork(), || {
        let first = (0..CpuSet::count()).find(|&cpu| allowed.is_set(cpu).unwrap());
        let mut one = CpuSet::new();
        one.set(first.unwrap()).unwrap();
        sched_setaffinity(this_thread, &one).unwrap();
        let same = team.run(|_| sched_getaffinity(this_thread) == Ok(allowed));
        assert!(same.unwrap().skip(1).eq([true; 2]));
    });
}

fn a_fork_during_a_round_is_an_error_in_the_child(team: &mut Team) {
    let (released, mut child) = (AtomicBool::new(false), None);
    let outcome = team.scope(|supervisor| {
        let running = supervisor.start_on_all_workers(|_| {
            while !released.load(Relaxed) {
                thread::yield_now();
            }
        });
        child = fork();
        released.store(true, Relaxed);
        running.sync_all_workers().map(drop)
    });
    settle(child, || {
        assert_eq!(outcome, Err(Error::Forked));
        assert_works(team);
    });
    assert_eq!(outcome, Ok(()));
}

fn the_child_starts_workers_whatever_other_threads_were_doing(team: &mut Team) {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                thread::spawn(|| ()).join().unwrap();
            }
        });
        let forks = catch_unwind(AssertUnwindSafe(|| {
            (0..200).for_each(|_| settle(fork(), || assert_works(team)));
        }));
        done.store(true, Relaxed);
        assert!(forks.is_ok());
    });
}

#[test]
fn a_child_notices_the_fork_and_the_parent_is_unharmed() {
    a_token_is_current_in_its_own_process_alone();

    let mut team = Team::with_workers(3).unwrap();
    assert_works(&mut team);
    let mut team = the_child_drops_the_team_unused(team);
    the_child_s_workers_have_the_builder_s_cpus(&mut team);
    a_fork_during_a_round_is_an_error_in_the_child(&mut team);
    the_child_starts_workers_whatever_other_threads_were_doing(&mut team);
    let mut team = the_child_and_grandchild_go_on_with_the_team(team);
    assert_works(&mut team);
}
