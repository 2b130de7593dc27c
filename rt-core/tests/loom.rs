//! The protocols under loom, which tries the interleavings and stale reads that the memory model
//! allows. Data lies in loom's cells, so a missing hand-over is reported as a race, and a lost
//! wake-up as a deadlock. `.ci/core loom` runs these.

#![allow(unsafe_code)]
#![allow(
    unexpected_cfgs,
    reason = "`loom` is set by hand, for the model checker"
)]
#![cfg(loom)]

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use loom::sync::{Condvar, Mutex};
use loom::thread;
use tilefeed_core::platform::{Slot, serve};
use tilefeed_core::ring::Ring;
use tilefeed_core::{Context, Error, Platform, Team, TrapCode, Worker};

/// Explores every execution with at most `preemptions` forced switches, or all if `None`.
/// `LOOM_MAX_PREEMPTIONS` overrides it, for a longer search.
fn check(preemptions: Option<usize>, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(preemptions);
    builder.check(model);
}

/// A platform that never spins and sleeps as a futex does.
#[derive(Clone)]
struct Futexes(Arc<Shared>);

struct Shared {
    slots: Vec<Slot>,
    /// One queue for each word, so that a wake-up cannot make good one that was lost elsewhere.
    queues: std::sync::Mutex<Vec<(usize, Arc<(Mutex<()>, Condvar)>)>>,
    lends: bool,
}

impl Futexes {
    fn queue(&self, word: &AtomicU32) -> Arc<(Mutex<()>, Condvar)> {
        let address = std::ptr::from_ref(word).addr();
        let mut queues = self.0.queues.lock().unwrap();
        if queues.iter().all(|queue| queue.0 != address) {
            queues.push((address, Arc::default()));
        }
        Arc::clone(&queues.iter().find(|queue| queue.0 == address).unwrap().1)
    }
}

// SAFETY: `with_team` gives new slots to one team and serves those. Nothing fails.
unsafe impl Platform for Futexes {
    fn slots(&self) -> &[Slot] {
        &self.0.slots
    }

    fn sleep(&self, _: Context, word: &AtomicU32, seen: u32) -> Result<(), Error> {
        let (lock, sleepers) = &*self.queue(word);
        let guard = lock.lock().unwrap();
        if word.load(Relaxed) == seen {
            drop(sleepers.wait(guard));
        }
        Ok(())
    }

    fn wake(&self, word: &AtomicU32) {
        let (lock, sleepers) = &*self.queue(word);
        let _guard = lock.lock().unwrap();
        sleepers.notify_all();
    }

    fn lends_supervisor(&self) -> bool {
        self.0.lends
    }
}

fn with_team(workers: usize, lends: bool, body: impl FnOnce(&mut Team<Futexes>)) {
    let slots = (0..workers).map(|_| Slot::new()).collect();
    let platform = Futexes(Arc::new(Shared {
        slots,
        queues: Default::default(),
        lends,
    }));
    let spawn = |id| {
        let platform = platform.clone();
        // SAFETY: this is the only thread for slot `id`.
        thread::spawn(move || unsafe { serve(&platform, id) })
    };
    let threads: Vec<_> = (usize::from(lends)..workers).map(spawn).collect();
    body(&mut Team::from_platform(platform).unwrap());
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
}

/// A number that is shared with no protection but the protocol under test.
#[derive(Default)]
struct Plain(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and stops at an access that would be a race.
unsafe impl Sync for Plain {}

impl Plain {
    fn get(&self) -> usize {
        // SAFETY: see the `Sync` above.
        self.0.with(|value| unsafe { *value })
    }

    fn set(&self, new: usize) {
        // SAFETY: see the `Sync` above.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

/// Each of `workers` writes its own cell and reads all, with a barrier between, `laps` times.
fn exchange(team: &mut Team<Futexes>, workers: usize, laps: usize) {
    let cells: Vec<Vec<Plain>> = (0..laps)
        .map(|_| (0..workers).map(|_| Plain::default()).collect())
        .collect();
    let job = |worker: &Worker<'_>, _| {
        let lap = |cells: &Vec<Plain>| {
            cells[worker.id()].set(1);
            worker.barrier().unwrap();
            cells.iter().map(Plain::get).sum::<usize>()
        };
        cells.iter().map(lap).sum::<usize>()
    };
    assert!(
        team.run_with(0..workers, job)
            .unwrap()
            .all(|sum| sum == workers * laps)
    );
}

fn two_rounds(team: &mut Team<Futexes>) {
    let input = Plain::default();
    let routine = team.scope(|supervisor| {
        for round in 1..=2 {
            input.set(round);
            let running = supervisor.start_on_all_workers(|worker| input.get() + worker.id());
            assert!(
                running
                    .sync_all_workers()?
                    .zip(round..)
                    .all(|(got, want)| got == want)
            );
        }
        Ok(())
    });
    routine.unwrap();
}

#[test]
fn signal_start_sync_sleep_and_wake_with_one_worker() {
    check(Some(3), || with_team(1, false, two_rounds));
}

#[test]
fn signal_start_sync_sleep_and_wake_with_two_workers() {
    check(Some(1), || with_team(2, false, two_rounds));
}

#[test]
fn barrier_is_reused_within_and_across_rounds() {
    check(Some(2), || {
        with_team(2, true, |team| {
            [2, 1].into_iter().for_each(|laps| exchange(team, 2, laps))
        })
    });
}

#[test]
fn barrier_of_two_steps_passes_on_what_it_heard() {
    for (preemptions, laps) in [(1, 1), (0, 3)] {
        check(Some(preemptions), move || {
            with_team(3, true, |team| exchange(team, 3, laps))
        });
    }
}

#[test]
fn barrier_survives_a_change_in_the_number_of_workers() {
    check(Some(2), || {
        with_team(2, true, |team| {
            [2, 1, 2]
                .into_iter()
                .for_each(|workers| exchange(team, workers, 1))
        })
    });
}

#[test]
fn barrier_lets_go_when_a_worker_traps_or_returns() {
    for traps in [false, true] {
        check(Some(2), move || {
            with_team(2, true, |team| {
                let outcome = team.run(|worker| match worker.id() {
                    0 => assert!(worker.barrier().is_err()),
                    _ => assert!(!traps || worker.trap(TrapCode::Pbrk0).is_err()),
                });
                match outcome.unwrap_err() {
                    Error::Trapped(_) => assert!(traps),
                    error => assert!(!traps && error == Error::BarrierAbandoned { worker: 1 }),
                }
                exchange(team, 2, 1);
            });
        });
    }
}

/// Worker 1 never comes, and stays until worker 0 is out, so only the stop can wake that one.
#[test]
fn barrier_lets_go_of_a_slow_worker_when_the_round_is_stopped() {
    check(Some(1), || {
        with_team(2, false, |team| {
            let out = (Mutex::new(false), Condvar::new());
            let job = |worker: &Worker<'_>| {
                if worker.id() == 0 {
                    assert!(worker.barrier().is_err());
                    assert!(worker.checkpoint().is_err(), "a stop is never unseen");
                    *out.0.lock().unwrap() = true;
                    out.1.notify_one();
                } else {
                    let is_out = out.0.lock().unwrap();
                    if !*is_out {
                        drop(out.1.wait(is_out));
                    }
                }
            };
            let routine = team.scope(|supervisor| {
                let mut running = supervisor.start_on_all_workers(job);
                running.stop();
                Ok(running.sync_all_workers()?.len())
            });
            assert_eq!(routine, Ok(2));
        });
    });
}

/// Runs `other` on `threads` new threads and `own` on this one, and gathers what they return.
fn race<T: 'static>(
    ring: &Arc<Ring<usize>>,
    threads: usize,
    other: fn(&Ring<usize>, usize) -> T,
    own: impl FnOnce(&Ring<usize>) -> T,
) -> Vec<T> {
    let spawn = |id| {
        let ring = Arc::clone(ring);
        thread::spawn(move || other(&ring, id))
    };
    let threads: Vec<_> = (1..=threads).map(spawn).collect();
    let mut results = vec![own(ring)];
    results.extend(threads.into_iter().map(|thread| thread.join().unwrap()));
    results
}

#[test]
fn ring_one_to_one_reuses_its_cell() {
    check(None, || {
        let ring = Arc::new(Ring::with_capacity(1));
        let produce = |ring: &Ring<_>, _| (0..3).filter(|&n| ring.push(n).is_ok()).collect();
        let consume = |ring: &Ring<_>| (0..2).filter_map(|_| ring.pop()).collect();
        let mut lists: Vec<Vec<_>> = race(&ring, 1, produce, consume);
        lists[0].extend(ring.pop());
        assert_eq!(lists[0], lists[1]);
    });
}

#[test]
fn ring_one_to_many_delivers_once_over_two_laps() {
    check(Some(3), || {
        let ring = Arc::new(Ring::with_capacity(2));
        let consume = |ring: &Ring<_>, _| ring.pop().into_iter().collect();
        let produce = |ring: &Ring<_>| (0..4).filter(|&n| ring.push(n).is_ok()).collect();
        let lists: Vec<Vec<_>> = race(&ring, 2, consume, produce);
        let mut got = lists[1..].concat();
        got.extend(std::iter::from_fn(|| ring.pop()));
        got.sort_unstable();
        assert_eq!(got, lists[0]);
    });
}

/// `others` push a value each, while this thread pushes and pops `laps` values of its own. There is
/// just room for all that can be in flight, and a pop always follows a push that has returned.
fn push_and_pop(others: usize, laps: usize) {
    let ring = Arc::new(Ring::with_capacity(others + 1));
    let produce = |ring: &Ring<usize>, id: usize| {
        ring.push(1 << (id - 1)).expect("the ring is never full");
        0
    };
    let got: Vec<usize> = race(&ring, others, produce, |ring| {
        let lap = |lap: usize| {
            ring.push(1usize << (others + lap))
                .expect("the ring is never full");
            ring.pop().expect("the ring is never empty")
        };
        (0..laps).map(lap).sum()
    });
    let left: usize = std::iter::from_fn(|| ring.pop()).sum();
    assert_eq!(got[0] + left, (1 << (others + laps)) - 1);
}

#[test]
fn ring_is_never_wrongly_empty_or_full_over_two_laps() {
    check(Some(3), || push_and_pop(1, 3));
}

#[test]
fn ring_many_to_one_helps_a_stalled_producer() {
    check(Some(2), || push_and_pop(2, 1));
}
