//! The methods of [`Kernels`](crate::Kernels) that run each operation.
//!
//! A method is generic over its workers, and only cuts the work up. What each worker runs is not,
//! so the vector code is compiled once, in this crate.

mod best;
mod blocks;
mod containment;
mod distances;
mod graph;
mod haversine;
mod product;
mod screen;
mod search;
mod tile;
mod top_k;
mod window;

pub(super) use containment::Bands;

use core::ops::Range;

use super::{Error, Workers};

/// Runs `job` on each part. A lone part stays on the calling thread.
fn spread<T: Send>(
    workers: &mut impl Workers,
    parts: impl ExactSizeIterator<Item = T>,
    job: impl Fn(T) + Sync,
) -> Result<(), Error> {
    if parts.len() > 1 {
        return Ok(workers.spread(parts, job)?);
    }
    parts.for_each(job);
    Ok(())
}

/// The product of `factors`, as an estimate of work in bytes read.
fn work<const N: usize>(factors: [usize; N]) -> u64 {
    let factors = factors.map(|factor| factor as u64);
    factors.into_iter().fold(1, u64::saturating_mul)
}

/// Cuts `range` into runs of `len`, of which the last may be shorter.
fn runs(range: Range<usize>, len: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(len)
        .map(move |start| start..start + len.min(end - start))
}
