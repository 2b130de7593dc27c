//! The lookup's graph, and the copying of one step's groups to it and back.

use std::vec;
use std::vec::Vec;

use tilefeed_compute::{Gather, Usage};
use tilefeed_cpu::{Codec, Kernels, Mode, RowFormat};

use super::plan::{Geometry, Group, Row, Shape, word};
use crate::codelets::{self, SHARE_WORDS};
use crate::graph::Port;
use crate::{Element, Engine, Error, F16, Graph, HostRead, HostWrite, Program, Target, Tensor};

/// Which codelet runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Gather,
    Pool(Mode),
    WeightedSum,
}

/// What a graph is for. One with another purpose cannot be used in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Purpose {
    pub(super) operation: Operation,
    /// Of a slice on a tile.
    pub(super) format: RowFormat,
    pub(super) geometry: Geometry,
}

/// A loaded graph.
#[derive(Debug)]
pub(super) struct Stage {
    pub(super) purpose: Purpose,
    pub(super) shape: Shape,
    engine: Engine,
    rows: Port,
    control: HostWrite<u32>,
    weights: Option<HostWrite<f32>>,
    output: HostRead<f32>,
}

/// How many elements of each tensor a tile has. All are multiples of 8 bytes.
#[derive(Clone, Copy)]
struct Sizes {
    rows: usize,
    output: usize,
    /// A group's control words are its shares or its count, its offsets, and then its picks.
    picks_at: usize,
    picks: usize,
}

impl Sizes {
    fn of(purpose: Purpose, shape: Shape) -> Self {
        let width = purpose.format.width();
        Self {
            rows: (shape.rows * width).next_multiple_of(4),
            output: shape.bags * width,
            picks_at: SHARE_WORDS + (shape.bags + 1).next_multiple_of(2),
            picks: shape.picks.next_multiple_of(2),
        }
    }

    fn control(self) -> usize {
        self.picks_at + self.picks
    }
}

/// Adds a variable with `len` elements on each of `tiles`, and returns it with those parts.
fn spread<T: Element>(
    graph: &mut Graph,
    name: &str,
    len: usize,
    tiles: impl ExactSizeIterator<Item = usize>,
) -> Result<(Tensor<T>, Vec<Tensor<T>>), Error> {
    let whole = graph.add_variable(name, len * tiles.len());
    let mut parts = Vec::new();
    for (index, tile) in tiles.enumerate() {
        parts.push(whole.slice(index * len..(index + 1) * len)?);
        graph.set_tile_mapping(parts[index], word(tile))?;
    }
    Ok((whole, parts))
}

impl Stage {
    pub(super) fn load(target: &Target, purpose: Purpose, shape: Shape) -> Result<Self, Error> {
        match purpose.format.codec() {
            Codec::F16 => Self::load_as::<F16>(target, purpose, shape),
            _ => Self::load_as::<f32>(target, purpose, shape),
        }
    }

    fn load_as<T: Element>(target: &Target, purpose: Purpose, shape: Shape) -> Result<Self, Error> {
        let Purpose {
            operation,
            format,
            geometry,
        } = purpose;
        let codelet = match operation {
            Operation::Gather => codelets::gather(format),
            Operation::Pool(mode) => codelets::pool(format, mode),
            Operation::WeightedSum => codelets::weighted_sum(format),
        }?;
        let (sizes, graph) = (Sizes::of(purpose, shape), &mut Graph::new());
        let tiles = 0..shape.groups * geometry.slices;
        // The host sends a group's picks to its first tile, and the exchange takes them on.
        let firsts = tiles.clone().step_by(geometry.slices);
        let rows = spread::<T>(graph, "rows", sizes.rows, tiles.clone())?;
        let output = spread::<f32>(graph, "output", sizes.output, tiles.clone())?;
        let control = spread::<u32>(graph, "control", sizes.control(), firsts.clone())?;
        let weights = (operation == Operation::WeightedSum)
            .then(|| spread::<f32>(graph, "weights", sizes.picks, firsts))
            .transpose()?;

        let set = graph.add_compute_set("lookup");
        for tile in tiles {
            let group = tile / geometry.slices;
            let words = |range| control.1[group].slice(range);
            let vertex = graph.add_vertex(set, &codelet, word(tile))?;
            graph.connect(vertex, "rows", rows.1[tile])?;
            graph.connect(vertex, "output", output.1[tile])?;
            graph.connect(vertex, "picks", words(sizes.picks_at..sizes.control())?)?;
            if operation == Operation::Gather {
                graph.connect(vertex, "count", words(0..1)?)?;
            } else {
                graph.connect(vertex, "shares", words(0..SHARE_WORDS)?)?;
                graph.connect(vertex, "offsets", words(SHARE_WORDS..sizes.picks_at)?)?;
            }
            if let Some((_, weights)) = &weights {
                graph.connect(vertex, "weights", weights[group])?;
            }
        }
        Ok(Self {
            purpose,
            shape,
            rows: graph.host_write(rows.0)?.0,
            control: graph.host_write(control.0)?,
            weights: weights.map(|(all, _)| graph.host_write(all)).transpose()?,
            output: graph.host_read(output.0)?,
            engine: target.load(graph, &[Program::execute(set)])?,
        })
    }

    /// Serves at most `shape.groups` groups into their bags' rows of `output`.
    pub(super) fn step(
        &mut self,
        groups: &[Group],
        picked: &Gather,
        weights: Option<&[f32]>,
        output: &mut [f32],
    ) -> Result<Usage, Error> {
        let sizes = Sizes::of(self.purpose, self.shape);
        let before = self.engine.simulated_cycles();
        let rows = self.stage_rows(groups, picked, output, sizes);
        self.engine.write_bytes(self.rows, &rows)?;
        let control = self.stage_control(groups, sizes);
        self.engine.write(self.control, &control)?;
        let mut bytes_sent = rows.len() + size_of_val(&control[..]);
        if let Some((port, weights)) = self.weights.zip(weights) {
            let mut staged = vec![0.0; self.shape.groups * sizes.picks];
            for (group, staged) in groups.iter().zip(staged.chunks_exact_mut(sizes.picks)) {
                for (position, staged) in group.positions.iter().zip(staged) {
                    *staged = position.map_or(1.0, |position| weights[position]);
                }
            }
            self.engine.write(port, &staged)?;
            bytes_sent += size_of_val(&staged[..]);
        }

        let cycles = self.engine.run(0)?;
        let results = self.engine.read(self.output)?;

        let (width, slice_width) = (picked.rows().format().width(), self.purpose.format.width());
        let by_group = results.chunks_exact(self.purpose.geometry.slices * sizes.output);
        for (group, results) in groups.iter().zip(by_group) {
            for (index, &(bag, _)) in group.bags.iter().enumerate() {
                let slices = output[bag * width..][..width].chunks_mut(slice_width);
                for (slice, tile) in slices.zip(results.chunks_exact(sizes.output)) {
                    slice.copy_from_slice(&tile[index * slice_width..][..slice.len()]);
                }
            }
        }

        let elapsed = self.engine.simulated_cycles().zip(before);
        let mut usage = Usage::default();
        usage.steps = 1;
        usage.bytes_sent = bytes_sent as u64;
        usage.bytes_fetched = size_of_val(&results[..]) as u64;
        usage.simulated_cycles = elapsed.map(|(after, before)| after.total() - before.total());
        usage.simulated_device_cycles = elapsed.and(Some(cycles));
        Ok(usage)
    }

    fn stage_rows(
        &self,
        groups: &[Group],
        picked: &Gather,
        so_far: &[f32],
        sizes: Sizes,
    ) -> Vec<u8> {
        let (stored, slice) = (picked.rows().format(), self.purpose.format);
        let tile_bytes = sizes.rows * slice.row_bytes() / slice.width();
        let group_bytes = self.purpose.geometry.slices * tile_bytes;
        let mut staged = vec![0; self.shape.groups * group_bytes];
        let (mut wide, mut wide_bytes) = (vec![0.0; stored.width()], Vec::new());
        for (group, staged) in groups.iter().zip(staged.chunks_exact_mut(group_bytes)) {
            for (index, &row) in group.rows.iter().enumerate() {
                let bytes = match row {
                    Row::Stored(pick) if stored.codec() == slice.codec() => {
                        &picked.bytes()[pick as usize * stored.row_bytes()..][..stored.row_bytes()]
                    }
                    Row::Stored(pick) => {
                        let decoded = Kernels::best().gather(picked.rows(), &[pick], &mut wide);
                        decoded.expect("a `Gather` has checked its picks");
                        to_bytes(&wide, &mut wide_bytes)
                    }
                    Row::Carried(bag) => {
                        to_bytes(&so_far[bag * wide.len()..][..wide.len()], &mut wide_bytes)
                    }
                };
                for (part, tile) in bytes
                    .chunks(slice.row_bytes())
                    .zip(staged.chunks_exact_mut(tile_bytes))
                {
                    tile[index * slice.row_bytes()..][..part.len()].copy_from_slice(part);
                }
            }
        }
        staged
    }

    /// The zeros of a group that is not in use tell its workers that they have nothing to do.
    fn stage_control(&self, groups: &[Group], sizes: Sizes) -> Vec<u32> {
        let mut staged = vec![0; self.shape.groups * sizes.control()];
        for (group, staged) in groups.iter().zip(staged.chunks_exact_mut(sizes.control())) {
            staged[sizes.picks_at..][..group.picks.len()].copy_from_slice(&group.picks);
            let (shares, offsets) = staged.split_at_mut(SHARE_WORDS);
            if self.purpose.operation == Operation::Gather {
                shares[0] = word(group.picks.len());
                continue;
            }
            for (offset, &(_, end)) in offsets[1..].iter_mut().zip(&group.bags) {
                *offset = end;
            }
            let offsets = &offsets[..=group.bags.len()];
            shares.copy_from_slice(&codelets::shares(self.purpose.format, offsets));
        }
        staged
    }
}

fn to_bytes<'a>(values: &[f32], bytes: &'a mut Vec<u8>) -> &'a [u8] {
    bytes.clear();
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    bytes
}
