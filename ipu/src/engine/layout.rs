//! Gives a graph's tensors their addresses on simulated tiles.

use std::ops::Range;
use std::vec;
use std::vec::Vec;

use tilefeed_sim::{Place, Transfer};

use crate::graph::Span;
use crate::{Error, Graph};

/// What codelets may assume of every tensor.
const ALIGNMENT: usize = 8;

/// Neighbouring bytes on one tile.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) place: Place,
    pub(super) bytes: u32,
}

/// Hands out each tile's memory from the bottom.
#[derive(Clone, Debug)]
pub(super) struct Allocator {
    free: Range<u32>,
    /// For each tile. It goes on counting past the end, so that the error has the whole need.
    used: Vec<usize>,
}

impl Allocator {
    pub(super) fn new(free: Range<u32>, tiles: u32) -> Self {
        let used = vec![0; tiles as usize];
        Self { free, used }
    }

    /// The result means nothing unless [`Allocator::check`] then succeeds.
    pub(super) fn take(&mut self, tile: u32, bytes: usize) -> Extent {
        let used = &mut self.used[tile as usize];
        let start = u32::try_from(*used).unwrap_or(u32::MAX);
        *used = used.saturating_add(bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(bytes));
        Extent {
            place: Place::new(tile, self.free.start.saturating_add(start)),
            bytes: u32::try_from(bytes).unwrap_or(u32::MAX),
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let available_bytes = self.free.len();
        match (0..)
            .zip(&self.used)
            .find(|&(_, &used)| used > available_bytes)
        {
            None => Ok(()),
            Some((tile, &needed_bytes)) => Err(Error::TileFull {
                tile,
                needed_bytes,
                available_bytes,
            }),
        }
    }
}

/// Where every element is.
#[derive(Debug)]
pub(super) struct Layout {
    variables: Vec<Placed>,
}

#[derive(Debug)]
struct Placed {
    element_bytes: usize,
    /// In order, with no gaps.
    runs: Vec<(Range<usize>, Place)>,
}

impl Layout {
    pub(super) fn new(graph: &Graph, memory: &mut Allocator) -> Result<Self, Error> {
        let mut variables = Vec::new();
        for variable in &graph.variables {
            let element_bytes = variable.data.bytes();
            let place = |(run, tile): (Range<usize>, u32)| {
                let extent = memory.take(tile, run.len().saturating_mul(element_bytes));
                (run, extent.place)
            };
            let runs = variable.runs()?.into_iter().map(place).collect();
            variables.push(Placed {
                element_bytes,
                runs,
            });
        }
        memory.check()?;
        Ok(Self { variables })
    }

    /// A tensor's bytes, in order.
    pub(super) fn extents(&self, span: Span) -> Vec<Extent> {
        let Placed {
            element_bytes,
            runs,
        } = &self.variables[span.variable];
        let bytes =
            |elements: usize| u32::try_from(elements * element_bytes).expect("it fits on a tile");
        runs[runs.partition_point(|(run, _)| run.end <= span.start)..]
            .iter()
            .map_while(|(run, place)| {
                let (start, end) = (run.start.max(span.start), run.end.min(span.end));
                (start < end).then(|| Extent {
                    place: Place::new(place.tile, place.address + bytes(start - run.start)),
                    bytes: bytes(end - start),
                })
            })
            .collect()
    }
}

impl Extent {
    /// Whether a vertex on `tile` can use it where it lies.
    pub(super) fn is_usable_on(self, tile: u32) -> bool {
        self.place.tile == tile && (self.place.address as usize).is_multiple_of(ALIGNMENT)
    }
}

/// The transfers that copy one list of extents to another of the same total size.
pub(super) fn transfers(from: &[Extent], to: &[Extent]) -> Vec<Transfer> {
    let (mut sources, mut targets) = (from.iter().copied(), to.iter().copied());
    let (mut source, mut target) = (sources.next(), targets.next());
    let mut transfers = Vec::new();
    while let (Some(from), Some(to)) = (source, target) {
        let bytes = from.bytes.min(to.bytes);
        let rest = |extent: Extent| {
            (extent.bytes > bytes).then(|| Extent {
                place: Place::new(
                    extent.place.tile,
                    extent.place.address.saturating_add(bytes),
                ),
                bytes: extent.bytes - bytes,
            })
        };
        source = rest(from).or_else(|| sources.next());
        target = rest(to).or_else(|| targets.next());
        let (from, to) = (from.place, to.place);
        transfers.push(Transfer { from, to, bytes });
    }
    transfers
}
