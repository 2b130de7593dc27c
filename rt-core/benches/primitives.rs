//! criterion's view of start and sync, the barrier and the ring.

#![expect(
    missing_docs,
    reason = "criterion's macros declare an undocumented function"
)]

use std::hint::{black_box, spin_loop};
use std::iter;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use tilefeed_core::host::{Process, Team, available_cpus};
use tilefeed_core::{Worker, ring::Ring};

/// The time that `job` takes on `workers` of the team, given criterion's number of iterations.
fn time_on(team: &mut Team, workers: usize, job: impl Fn(&Worker<'_>) + Sync) -> Duration {
    let start = Instant::now();
    team.run_with(iter::repeat_n((), workers), |worker, ()| job(worker))
        .unwrap();
    start.elapsed()
}

fn rounds(criterion: &mut Criterion) {
    let cpus = available_cpus();
    for (name, workers) in [
        ("start and sync/a CPU to spare", cpus.max(2) - 1),
        ("start and sync/none to spare", cpus),
    ] {
        let mut team = Team::with_workers(workers).unwrap();
        criterion.bench_function(name, |bencher| {
            let routine = team.scope(|supervisor| {
                bencher.iter(|| {
                    let running = supervisor.start_on_all_workers(|worker| worker.id());
                    running.sync_all_workers().unwrap().sum::<usize>()
                });
                Ok(())
            });
            routine.unwrap();
        });
    }

    let mut team = Team::new().unwrap();
    criterion.bench_function("run", |bencher| {
        bencher.iter(|| team.run(|worker| worker.id()).unwrap().sum::<usize>());
    });
}

fn barrier(criterion: &mut Criterion) {
    let cpus = available_cpus();
    for (name, workers) in [
        ("barrier/one a CPU", cpus),
        ("barrier/three a CPU", 3 * cpus),
    ] {
        let mut team = Team::with_workers(workers).unwrap();
        criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                time_on(&mut team, workers, |worker| {
                    (0..count).for_each(|_| worker.barrier().unwrap());
                })
            });
        });
    }
}

fn ring(criterion: &mut Criterion) {
    let (there, back) = (Ring::with_capacity(256), Ring::with_capacity(256));
    let send = |ring: &Ring<u64>, value| {
        while ring.push(value).is_err() {
            spin_loop();
        }
    };
    let receive = |ring: &Ring<u64>| loop {
        match ring.pop() {
            Some(value) => break value,
            None => spin_loop(),
        }
    };

    criterion.bench_function("ring/push and pop, one thread", |bencher| {
        bencher.iter(|| (there.push(black_box(1)), there.pop()));
    });
    if available_cpus() < 2 {
        return;
    }
    let mut team = Team::with_workers(2).unwrap();
    criterion.bench_function("ring/stream between two threads", |bencher| {
        bencher.iter_custom(|count| {
            time_on(&mut team, 2, |worker| match worker.id() {
                0 => (0..count).for_each(|value| send(&there, value)),
                _ => (0..count).for_each(|value| assert_eq!(receive(&there), value)),
            })
        });
    });
    criterion.bench_function("ring/round trip", |bencher| {
        bencher.iter_custom(|count| {
            time_on(&mut team, 2, |worker| match worker.id() {
                0 => (0..count).for_each(|value| {
                    send(&there, value);
                    assert_eq!(receive(&back), value);
                }),
                _ => (0..count).for_each(|_| send(&back, receive(&there))),
            })
        });
    });
}

fn fork_check(criterion: &mut Criterion) {
    let process = Process::current();
    criterion.bench_function("Process::is_current", |bencher| {
        bencher.iter(|| black_box(process).is_current());
    });
}

criterion_group!(benches, rounds, barrier, ring, fork_check);
criterion_main!(benches);
