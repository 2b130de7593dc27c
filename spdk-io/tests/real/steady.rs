//! Counts the calling thread's allocations.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tilefeed_block_io::Queue;

use crate::common::push;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work, and the counter has no destructor to allocate for.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the layout is the caller's, under the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `alloc` took this memory from the system's allocator.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// How often a hundred rounds of `depth` reads allocate.
pub(crate) fn allocations(queue: &mut dyn Queue, depth: u8) -> usize {
    let mut finished = Vec::with_capacity(depth.into());
    let before = ALLOCATIONS.get();
    assert!(before > 0, "the counter is not counting");
    for _ in 0..100 {
        push(queue, 0, 0..depth.into());
        while queue.in_flight() > 0 {
            queue.wait(&mut finished, None).unwrap();
        }
        for done in finished.drain(..) {
            done.result.unwrap();
            queue.return_buffer(done.buffer.unwrap());
        }
    }
    ALLOCATIONS.get() - before
}
