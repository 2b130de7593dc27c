//! The device that is always there.

use tilefeed_cpu::{Bags, Kernels};

use crate::{Device, Error, Gather, Pool, Usage};

/// The calling thread, with the best instruction set that it has. Its results define those of
/// every other device, unless that device names an exception.
#[derive(Clone, Debug)]
pub struct Cpu {
    kernels: Kernels,
}

impl Cpu {
    /// Detects the instruction set.
    pub fn new() -> Self {
        Self {
            kernels: Kernels::best(),
        }
    }
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}

impl Device for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn gather(&self, gather: &Gather, output: &mut [f32]) -> Result<Usage, Error> {
        self.kernels.gather(gather.rows(), gather.picks(), output)?;
        Ok(one_step())
    }

    fn pool(&self, pool: &Pool, output: &mut [f32]) -> Result<Usage, Error> {
        let bags = Bags::new(pool.picked().picks(), pool.offsets());
        let bags = pool.weights().map_or(bags, |weights| bags.weights(weights));
        self.kernels
            .pool(pool.picked().rows(), bags, pool.mode(), output)?;
        Ok(one_step())
    }
}

fn one_step() -> Usage {
    Usage {
        steps: 1,
        ..Usage::default()
    }
}
