//! An allocator that counts, and can be made to refuse.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) allocations: usize,
    pub(crate) held: isize,
    pub(crate) peak: isize,
}

const UNUSED: Usage = Usage {
    allocations: 0,
    held: 0,
    peak: 0,
};

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(UNUSED) };
    static HELD_MAX: Cell<isize> = const { Cell::new(isize::MAX) };
}

/// Counts for each thread, so that tests do not see one another.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every block comes from `System` and goes back to it with the same layout. Counting
// touches thread-locals that need neither allocation nor a destructor.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !admit(layout) {
            return ptr::null_mut();
        }
        // SAFETY: the caller's layout is passed on unchanged.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if !admit(layout) {
            return ptr::null_mut();
        }
        // SAFETY: as in `alloc`.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let usage = USAGE.get();
        USAGE.set(Usage {
            held: usage.held - layout.size().cast_signed(),
            ..usage
        });
        // SAFETY: `block` came from a function above, and so from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Counts a block, unless it is to be refused.
fn admit(layout: Layout) -> bool {
    let usage = USAGE.get();
    let held = usage.held.saturating_add(layout.size().cast_signed());
    if held > HELD_MAX.get() {
        return false;
    }
    USAGE.set(Usage {
        allocations: usage.allocations + 1,
        held,
        peak: usage.peak.max(held),
    });
    true
}

/// Runs `work` with only `bytes` more to be had.
#[allow(dead_code, reason = "not every test that shares this file refuses")]
pub(crate) fn within<T>(bytes: isize, work: impl FnOnce() -> T) -> T {
    USAGE.set(UNUSED);
    HELD_MAX.set(bytes);
    let result = work();
    HELD_MAX.set(isize::MAX);
    result
}

pub(crate) fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    USAGE.set(UNUSED);
    (work(), USAGE.get())
}
