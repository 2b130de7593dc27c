//! Cuts a lookup into what fits on tiles.
//!
//! Rows are cut by columns into *slices*, and the bags are dealt into *groups*. Each tile holds
//! one slice of the rows that one group picks. So no sum is split between tiles, and every column
//! meets its values in the bag's order. Groups that do not fit on the chip at once wait for a
//! later step. A bag that is too long for a tile is served in *rounds*: its result so far goes
//! back to the chip as the first row of its next piece.

use std::collections::HashMap;
use std::ops::Range;
use std::vec::Vec;

use crate::codelets::SHARE_WORDS;

/// Wider slices would leave tiles idle, and narrower ones spend their time on picks.
const SLICE_WIDTH: usize = 64;
/// A tile's cycles for this many picks are small beside the host link's latency.
const GROUP_PICKS_MIN: usize = 256;
/// The shares, the last offset, and padding for alignment.
const FIXED_BYTES: usize = 4 * (SHARE_WORDS + 8);

/// How rows of one format are spread over the tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Geometry {
    pub(super) slices: usize,
    /// Even. The last slice is padded to it.
    pub(super) slice_width: usize,
    /// The most that one step and one group can take.
    limits: Shape,
}

/// The room in a graph: its groups, and what each holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) groups: usize,
    pub(super) rows: usize,
    pub(super) picks: usize,
    pub(super) bags: usize,
}

/// A tile cannot hold the least that makes progress: two rows of a slice and one result.
#[derive(Debug)]
pub(super) struct TooWide {
    pub(super) slice_width: usize,
    pub(super) needed_bytes: usize,
}

impl Geometry {
    pub(super) fn new(
        width: usize,
        value_bytes: usize,
        tiles: usize,
        tile_bytes: usize,
    ) -> Result<Self, TooWide> {
        let mut slices = width.div_ceil(SLICE_WIDTH).min(tiles);
        loop {
            let slice_width = width.div_ceil(slices).next_multiple_of(2);
            // A pick brings its number, a weight and perhaps a new row; a bag, an offset and a sum.
            let (pick_bytes, bag_bytes) = (8 + slice_width * value_bytes, 4 + slice_width * 4);
            let needed_bytes = FIXED_BYTES + 2 * pick_bytes + bag_bytes;
            if let Some(spare) = tile_bytes.checked_sub(needed_bytes) {
                let (slices, picks) = (width.div_ceil(slice_width), 2 + spare / 2 / pick_bytes);
                let limits = Shape {
                    groups: tiles / slices,
                    rows: picks,
                    picks,
                    bags: 1 + spare / 2 / bag_bytes,
                };
                return Ok(Self {
                    slices,
                    slice_width,
                    limits,
                });
            }
            if slices == tiles || slice_width == 2 {
                return Err(TooWide {
                    slice_width,
                    needed_bytes,
                });
            }
            slices = tiles.min(2 * slices);
        }
    }

    /// The most picks that a bag can have and still be served in one round.
    pub(super) fn bag_picks_max(&self) -> usize {
        self.limits.picks - 1
    }

    /// Deals bags, each given as the positions of its picks, into groups for each round.
    pub(super) fn rounds(
        &self,
        picks: &[u32],
        bags: impl Iterator<Item = Range<usize>>,
    ) -> Vec<Vec<Group>> {
        let mut waiting: Vec<_> = bags.enumerate().collect();
        let mut rounds = Vec::new();
        while !waiting.is_empty() {
            let carries = !rounds.is_empty();
            let size =
                |rest: &Range<usize>| rest.len().min(self.bag_picks_max()) + usize::from(carries);
            let sizes = waiting.iter().map(|(_, rest)| size(rest));
            // Every group is sent at the size of the largest, so they are filled alike. With room
            // for one more bag, each takes its share, and none is left over for another step.
            let share = sizes.clone().sum::<usize>() / self.limits.groups;
            let quota = (share + sizes.max().unwrap_or(0))
                .max(GROUP_PICKS_MIN)
                .min(self.limits.picks);

            let (mut groups, mut filling) = (Vec::new(), Filling::default());
            for (bag, rest) in &mut waiting {
                let Group {
                    picks: taken, bags, ..
                } = &filling.group;
                if taken.len() + size(rest) > quota || bags.len() == self.limits.bags {
                    groups.push(filling.finish());
                }
                if carries {
                    filling.pick(Row::Carried(*bag), None);
                }
                for position in rest.take(self.bag_picks_max()) {
                    filling.pick(Row::Stored(picks[position]), Some(position));
                }
                filling.end_bag(*bag);
            }
            groups.push(filling.finish());
            rounds.push(groups);
            waiting.retain(|(_, rest)| !rest.is_empty());
        }
        rounds
    }

    /// The shape to serve `rounds` in. A graph takes Poplar seconds to compile, so this is the
    /// `loaded` one, grown if need be, unless that would mostly send padding.
    pub(super) fn shape(&self, rounds: &[Vec<Group>], loaded: Option<Shape>) -> Shape {
        let most = |size: fn(&Group) -> usize| rounds.iter().flatten().map(size).max().unwrap_or(0);
        let exact = Shape {
            groups: rounds.iter().map(Vec::len).max().unwrap_or(0),
            rows: most(|group| group.rows.len()),
            picks: most(|group| group.picks.len()),
            bags: most(|group| group.bags.len()),
        };
        // Rounded up by at most an eighth, which absorbs most differences between batches.
        let round = |size: usize| {
            size.max(1)
                .next_multiple_of(size.next_power_of_two().div_ceil(16))
        };
        let needed = exact.combine(self.limits, |size, limit| round(size).min(limit));
        let rows_sent = |shape: Shape| shape.groups * (shape.rows + shape.bags);
        loaded
            .map(|loaded| loaded.combine(needed, usize::max))
            .filter(|&grown| rows_sent(grown) <= 4 * rows_sent(needed))
            .unwrap_or(needed)
    }
}

impl Shape {
    fn combine(self, other: Self, how: impl Fn(usize, usize) -> usize) -> Self {
        Self {
            groups: how(self.groups, other.groups),
            rows: how(self.rows, other.rows),
            picks: how(self.picks, other.picks),
            bags: how(self.bags, other.bags),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Row {
    Stored(u32),
    /// This bag's result from the round before.
    Carried(usize),
}

/// Bags that are pooled on the same tiles.
#[derive(Debug, Default)]
pub(super) struct Group {
    /// Each is here once.
    pub(super) rows: Vec<Row>,
    /// Indices into `rows`.
    pub(super) picks: Vec<u32>,
    /// Where each pick was in the lookup, if it was.
    pub(super) positions: Vec<Option<usize>>,
    /// The lookup's number for each bag, and where it ends among `picks`.
    pub(super) bags: Vec<(usize, u32)>,
}

#[derive(Default)]
struct Filling {
    group: Group,
    indices: HashMap<Row, u32>,
}

impl Filling {
    fn pick(&mut self, row: Row, position: Option<usize>) {
        let Group {
            rows,
            picks,
            positions,
            ..
        } = &mut self.group;
        picks.push(*self.indices.entry(row).or_insert_with(|| {
            rows.push(row);
            word(rows.len() - 1)
        }));
        positions.push(position);
    }

    fn end_bag(&mut self, bag: usize) {
        self.group.bags.push((bag, word(self.group.picks.len())));
    }

    fn finish(&mut self) -> Group {
        self.indices.clear();
        std::mem::take(&mut self.group)
    }
}

pub(super) fn word(count: usize) -> u32 {
    count.try_into().expect("it counts tiles, or things on one")
}
