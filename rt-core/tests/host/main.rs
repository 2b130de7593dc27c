//! The model as a user sees it, on the host team.

mod barrier;
mod ring;
mod rounds;
mod split;
mod stops;
mod threads;
mod traps;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tilefeed_core::host::Team;

fn team(workers: usize) -> Team {
    Team::with_workers(workers).unwrap()
}

/// Counts its drops.
#[derive(Debug)]
struct Counted<'a>(&'a AtomicUsize);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Panics without printing, and so without the cost of a backtrace.
fn quiet_panic(message: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(message))
}
