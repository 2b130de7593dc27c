//! Tensors, and where their elements live.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::Range;

use crate::Error;
use crate::element::DataType;
use crate::error::ensure;

/// A run of elements of one of a [`Graph`](super::Graph)'s variables. Tensors are flat.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<T> {
    pub(crate) span: Span,
    pub(super) of: PhantomData<T>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub(crate) graph: usize,
    pub(crate) variable: usize,
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl<T> Tensor<T> {
    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.span.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Some of its elements.
    ///
    /// # Errors
    /// If it lacks any of them.
    pub fn slice(&self, range: Range<usize>) -> Result<Self, Error> {
        let len = self.len();
        ensure!(
            range.start <= range.end && range.end <= len,
            "a tensor of {len} elements has no slice {range:?}"
        );
        let span = Span {
            start: self.span.start + range.start,
            end: self.span.start + range.end,
            ..self.span
        };
        Ok(Self {
            span,
            of: PhantomData,
        })
    }
}

impl Span {
    pub(crate) fn len(self) -> usize {
        self.end - self.start
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.variable == other.variable && self.start.max(other.start) < self.end.min(other.end)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) data: DataType,
    pub(crate) len: usize,
    /// The tile of the elements from each key to the next.
    pub(super) mapping: BTreeMap<usize, Option<u32>>,
}

impl Variable {
    pub(super) fn map(&mut self, elements: Range<usize>, tile: u32) {
        if elements.is_empty() {
            return;
        }
        let after = self.mapping.range(..=elements.end).next_back();
        let after = after.and_then(|(_, &tile)| tile);
        self.mapping
            .extract_if(elements.clone(), |_, _| true)
            .for_each(drop);
        self.mapping
            .extend([(elements.start, Some(tile)), (elements.end, after)]);
    }

    /// The longest runs of elements that share a tile, in order.
    pub(crate) fn runs(&self) -> Result<Vec<(Range<usize>, u32)>, Error> {
        let mut runs: Vec<(Range<usize>, u32)> = Vec::new();
        let (mut start, mut tile) = (0, None);
        for (&end, &next) in self.mapping.iter().chain([(&self.len, &None)]) {
            match (tile, runs.last_mut()) {
                _ if start == end => {}
                (Some(tile), Some((run, last))) if tile == *last => run.end = end,
                (Some(tile), _) => runs.push((start..end, tile)),
                (None, _) => {
                    let name = &self.name;
                    let message = alloc::format!("{name}[{start}..{end}] is not mapped to a tile");
                    return Err(Error::Invalid(message));
                }
            }
            (start, tile) = (end, next);
        }
        Ok(runs)
    }
}
