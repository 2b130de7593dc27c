//! Spreads one queue's reads over the drives that can answer them.

use crate::drives::Drives;
use crate::format::Spot;

pub(super) struct Balancer {
    /// By drive. A slow drive keeps its reads longer, and so is given fewer.
    in_flight: Vec<usize>,
    /// Ties go to the drives after this one, so that lone reads are spread too.
    last: usize,
}

impl Balancer {
    pub(super) fn new(drives: &Drives) -> Self {
        Self {
            in_flight: vec![0; drives.members.len()],
            last: 0,
        }
    }

    /// Chooses the drive for a read, other than those in `tried`, of which there is one. A
    /// resting drive is chosen only if no other is left.
    pub(super) fn take(&mut self, drives: &Drives, spot: Spot, tried: u64) -> usize {
        let untried = drives.holders(spot).filter(|drive| tried >> drive & 1 == 0);
        let rank = |&drive: &usize| {
            (
                drives.members[drive].health.is_resting(),
                self.in_flight[drive],
                drive <= self.last,
            )
        };
        self.last = untried
            .min_by_key(rank)
            .expect("a read is retried only while a drive is left");
        self.in_flight[self.last] += 1;
        self.last
    }

    pub(super) fn release(&mut self, drive: usize) {
        self.in_flight[drive] -= 1;
    }
}
