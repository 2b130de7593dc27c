//! The cost of a warm queue: no allocation, and few system calls.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tilefeed_block_io::{Backend, Signal};

use crate::seccomp::{Reply, has_seccomp, intercept};
use crate::{Fixture, OPTIONS, backends, has_uring, in_subprocess, start_reads};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // The harness does its own bookkeeping on the main thread, whenever it is scheduled.
        // SAFETY: both calls only return a number.
        if unsafe { libc::gettid() != libc::getpid() } {
            ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the caller's layout is passed on as it came.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got this memory from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_queue_allocates_nothing_on_any_thread() {
    let check = || {
        for backend in backends() {
            let mut queue = Fixture::new().queue(backend).unwrap();
            queue.notify(Arc::new(Signal::new().unwrap())).unwrap();
            let mut finished = Vec::with_capacity(OPTIONS.depth);
            let mut round = || {
                start_reads(&mut *queue);
                while queue.in_flight() > 0 {
                    queue.poll(&mut finished).unwrap();
                    queue.wait(&mut finished, Some(Duration::MAX)).unwrap();
                }
                for done in finished.drain(..) {
                    queue.return_buffer(done.buffer.unwrap());
                }
            };
            round();
            let before = ALLOCATIONS.load(Ordering::Relaxed);
            (0..50).for_each(|_| round());
            assert_eq!(ALLOCATIONS.load(Ordering::Relaxed), before, "{backend}");
        }
    };
    // A harness with one thread runs tests on the main one, where nothing is counted.
    in_subprocess(|| std::thread::spawn(check).join().unwrap());
}

#[test]
fn a_batch_is_submitted_in_one_system_call() {
    needs!(has_seccomp(), has_uring());
    let mut queue = Fixture::new().queue(Backend::Uring).unwrap();
    let mut batches = Vec::new();
    let record = |[_, entries, ..]: [u64; 6]| {
        batches.push(entries);
        Reply::Proceed
    };
    intercept(&[libc::SYS_io_uring_enter], record, || {
        start_reads(&mut *queue);
        queue.submit().unwrap();
    });
    assert_eq!(batches, [OPTIONS.depth as u64]);
}
