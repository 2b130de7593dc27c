//! The ring, against a plain queue and under real threads.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{iter, thread};

use tilefeed_core::ring::{Inline, Ring};

use crate::{Counted, team};

fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

#[test]
fn every_short_sequence_of_calls_matches_a_deque() {
    const CALLS: u32 = 14;
    for capacity in 1..=5 {
        for calls in 0..1u32 << CALLS {
            let (ring, mut model) = (Ring::with_capacity(capacity), VecDeque::new());
            for step in 0..CALLS {
                if calls >> step & 1 == 0 {
                    assert_eq!(ring.pop(), model.pop_front(), "{capacity}, {calls:#b}");
                } else if model.len() == capacity {
                    assert_eq!(ring.push(step), Err(step), "{capacity}, {calls:#b}");
                } else {
                    assert_eq!(ring.push(step), Ok(()), "{capacity}, {calls:#b}");
                    model.push_back(step);
                }
                assert_eq!(ring.is_empty(), model.is_empty(), "{capacity}, {calls:#b}");
            }
        }
    }
}

#[test]
fn values_left_in_the_ring_are_dropped_once() {
    let drops = AtomicUsize::new(0);
    let ring = Ring::<_, Inline<3>>::new();
    (0..3).for_each(|_| ring.push(Counted(&drops)).unwrap());
    drop(ring.pop());
    assert_eq!((ring.capacity(), drops.load(Relaxed)), (3, 1));
    drop(ring);
    assert_eq!(drops.load(Relaxed), 3);
}

#[test]
fn many_to_many_delivers_each_value_once_and_in_its_producer_s_order() {
    const EACH: usize = 10_000;
    let ring = Ring::with_capacity(100);
    let mut team = team(6);
    let received = team.run(|worker| match worker.id() {
        producer @ 0..3 => {
            (0..EACH).for_each(|n| wait_for(|| ring.push(Box::new((producer, n))).ok()));
            Vec::new()
        }
        _ => (0..EACH).map(|_| *wait_for(|| ring.pop())).collect(),
    });

    let mut all = Vec::new();
    for values in received.unwrap() {
        for producer in 0..3 {
            assert!(
                values
                    .iter()
                    .filter(|value| value.0 == producer)
                    .is_sorted()
            );
        }
        all.extend(values);
    }
    all.sort_unstable();
    assert!(
        all.into_iter()
            .eq((0..3).flat_map(|producer| iter::repeat(producer).zip(0..EACH)))
    );
}

/// The shape of an I/O pool, which relies on both pushes succeeding however threads are delayed.
#[test]
fn a_caller_that_bounds_what_is_in_flight_is_never_refused() {
    const DEPTH: usize = 32;
    const JOBS: usize = 20_000;
    let (jobs, done) = (Ring::with_capacity(DEPTH), Ring::with_capacity(DEPTH));
    let claimed = AtomicUsize::new(0);
    let sum = team(4).scope(|supervisor| {
        let running = supervisor.start_on_all_workers(|worker| {
            while claimed.fetch_add(1, Relaxed) < JOBS {
                let Ok(job) = wait_for(|| worker.checkpoint().map(|()| jobs.pop()).transpose())
                else {
                    return;
                };
                done.push(2 * job).unwrap();
            }
        });
        let mut sum = 0;
        for job in 0..JOBS + DEPTH {
            if job >= DEPTH {
                sum += wait_for(|| done.pop());
            }
            if job < JOBS {
                jobs.push(job).unwrap();
            }
        }
        running.sync_all_workers()?;
        Ok(sum)
    });
    assert_eq!(sum, Ok(JOBS * (JOBS - 1)));
}
