//! What an engine runs.

use alloc::vec;
use alloc::vec::Vec;

use super::{ComputeSet, Span, Tensor};
use crate::Error;
use crate::error::ensure;

/// Steps that the whole chip takes together.
#[derive(Clone, Debug, Default)]
pub struct Program(pub(crate) Vec<Step>);

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Execute(ComputeSet),
    Copy { from: Span, to: Span },
    Repeat(u32, Vec<Step>),
}

impl Program {
    /// Runs every vertex of a compute set. What a vertex uses from other tiles is exchanged
    /// before and after.
    pub fn execute(set: ComputeSet) -> Self {
        Self(vec![Step::Execute(set)])
    }

    /// Copies a tensor, within tiles or between them.
    ///
    /// # Errors
    /// If the two differ in length, or overlap.
    pub fn copy<T>(from: Tensor<T>, to: Tensor<T>) -> Result<Self, Error> {
        let (from, to) = (from.span, to.span);
        ensure!(
            from.len() == to.len(),
            "cannot copy {} elements to a tensor of {}",
            from.len(),
            to.len()
        );
        ensure!(
            !from.overlaps(to),
            "cannot copy a tensor onto a part of itself"
        );
        Ok(Self(vec![Step::Copy { from, to }]))
    }

    /// Runs programs one after another.
    pub fn sequence(programs: impl IntoIterator<Item = Self>) -> Self {
        Self(programs.into_iter().flat_map(|program| program.0).collect())
    }

    /// Runs a program `count` times.
    pub fn repeat(count: u32, program: Self) -> Self {
        Self(vec![Step::Repeat(count, program.0)])
    }
}
