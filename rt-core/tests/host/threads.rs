//! What the team does to the machine: sizing, pinning, sleeping and ending.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{cell::Cell, thread, time::Duration};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{SigSet, Signal};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use tilefeed_core::Worker;
use tilefeed_core::host::{Team, Thread, available_cpus};

use crate::{Counted, barrier::count_in_step, team};

fn own_cpus() -> Vec<usize> {
    let mask = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count())
        .filter(|&cpu| mask.is_set(cpu).unwrap())
        .collect()
}

/// Confines the calling thread to one CPU, and says which.
fn confine() -> usize {
    let core = own_cpus().pop().unwrap();
    let mut mask = CpuSet::new();
    mask.set(core).unwrap();
    sched_setaffinity(Pid::from_raw(0), &mask).unwrap();
    core
}

/// Runs `job` on the workers' own threads, worker 0's included.
fn on_threads<R: Send>(team: &mut Team, job: impl Fn(&Worker<'_>) -> R + Sync) -> Vec<R> {
    team.scope(|s| Ok(s.start_on_all_workers(job).sync_all_workers()?.collect()))
        .unwrap()
}

#[test]
fn threads_are_pinned_only_on_request_and_never_the_caller() {
    let allowed = own_cpus();
    let mut free = team(3);
    assert_eq!(
        on_threads(&mut free, |_| own_cpus()),
        vec![allowed.clone(); 3]
    );

    let mut pinned = Team::builder().workers(3).pin(true).build().unwrap();
    for (id, cpus) in on_threads(&mut pinned, |_| own_cpus())
        .into_iter()
        .enumerate()
    {
        assert_eq!(cpus, [allowed[id % allowed.len()]]);
    }
    assert_eq!(pinned.run(|_| own_cpus()).unwrap().next().unwrap(), allowed);
    assert_eq!(own_cpus(), allowed);
}

#[test]
fn six_workers_on_one_core() {
    let confined = thread::spawn(|| {
        let core = confine();
        assert_eq!(Team::new().unwrap().worker_count(), 1);

        let mut team = Team::builder().workers(6).pin(true).build().unwrap();
        assert_eq!(on_threads(&mut team, |_| own_cpus()), [[core]; 6]);
        count_in_step(&mut team, 6, 10_000);
    });
    confined.join().unwrap();
}

#[test]
fn the_default_size_agrees_with_the_standard_library() {
    assert_eq!(
        available_cpus(),
        thread::available_parallelism().unwrap().get()
    );
}

#[test]
fn waiting_uses_no_cpu() {
    const PAUSE: Duration = Duration::from_millis(400);
    let cpu_time = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap());
    let mut team = team(2);

    let before = on_threads(&mut team, |_| cpu_time());
    thread::sleep(PAUSE);
    for (before, after) in before
        .into_iter()
        .zip(on_threads(&mut team, |_| cpu_time()))
    {
        assert!(
            after - before < PAUSE / 20,
            "an idle worker used {:?}",
            after - before
        );
    }

    let supervisor = cpu_time();
    let waits = on_threads(&mut team, |worker| {
        let before = cpu_time();
        if worker.id() == 0 {
            thread::sleep(PAUSE);
        }
        worker.barrier().unwrap();
        cpu_time() - before
    });
    assert!(
        waits[1] < PAUSE / 20,
        "a worker at a barrier used {:?}",
        waits[1]
    );
    assert!(cpu_time() - supervisor < PAUSE / 20, "the supervisor spun");
}

#[test]
fn threads_are_named_and_end_with_the_team() {
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static WITNESS: Cell<Option<Counted<'static>>> = const { Cell::new(None) });

    let mut team = team(2);
    assert_eq!(
        team.run(|_| thread::current().id()).unwrap().next(),
        Some(thread::current().id())
    );
    let names = on_threads(&mut team, |_| {
        WITNESS.set(Some(Counted(&ENDED)));
        std::fs::read_to_string("/proc/thread-self/comm").unwrap()
    });
    assert_eq!(names, ["tilefeed-w0\n", "tilefeed-w1\n"]);
    drop(team);
    assert_eq!(ENDED.load(Relaxed), 2);
}

#[test]
fn workers_take_after_their_builder_and_not_the_first_supervisor() {
    let state = || {
        let mask = SigSet::thread_get_mask().unwrap();
        (own_cpus(), mask.iter().collect::<Vec<_>>())
    };
    let build = || {
        SigSet::from(Signal::SIGUSR1).thread_set_mask().unwrap();
        team(2)
    };
    let mut team = thread::spawn(build).join().unwrap();
    let supervise = move || {
        confine();
        SigSet::from(Signal::SIGUSR2).thread_set_mask().unwrap();
        on_threads(&mut team, |_| state())
    };
    let expected = (own_cpus(), vec![Signal::SIGUSR1]);
    assert_eq!(thread::spawn(supervise).join().unwrap(), vec![expected; 2]);
}

#[test]
fn a_library_thread_blocks_the_host_s_signals_but_not_its_own() {
    use Signal::*;

    let (report, mask) = std::sync::mpsc::channel();
    let work = move || report.send(SigSet::thread_get_mask().unwrap()).unwrap();
    Thread::spawn("masked", work).unwrap().join();
    let mask = mask.recv().unwrap();
    for signal in [SIGINT, SIGTERM, SIGCHLD, SIGALRM] {
        assert!(mask.contains(signal), "{signal}");
    }
    for signal in [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF] {
        assert!(!mask.contains(signal), "{signal}");
    }
}
