//! What the team does to the machine: sizing, pinning, sleeping and ending.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{cell::Cell, thread, time::Duration};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use tilefeed_core::Worker;
use tilefeed_core::host::{Team, available_cpus};

use crate::{Counted, barrier::count_in_step, team};

fn own_cpus() -> Vec<usize> {
    let mask = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count())
        .filter(|&cpu| mask.is_set(cpu).unwrap())
        .collect()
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
    assert_eq!(free.platform().pinned_cpu(0), None);

    let mut pinned = Team::builder().workers(3).pin(true).build().unwrap();
    for (id, cpus) in on_threads(&mut pinned, |_| own_cpus())
        .into_iter()
        .enumerate()
    {
        assert_eq!(cpus, [allowed[id % allowed.len()]]);
        assert_eq!(pinned.platform().pinned_cpu(id), Some(cpus[0]));
    }
    assert_eq!(pinned.run(|_| own_cpus()).unwrap().next().unwrap(), allowed);
    assert_eq!(own_cpus(), allowed);
}

#[test]
fn six_workers_on_one_core() {
    let confined = thread::spawn(|| {
        let core = own_cpus().pop().unwrap();
        let mut mask = CpuSet::new();
        mask.set(core).unwrap();
        sched_setaffinity(Pid::from_raw(0), &mask).unwrap();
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
