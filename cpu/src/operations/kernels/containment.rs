//! Point in polygon: a point meets only the edges at its own height, sixteen at a time.

use alloc::{vec, vec::Vec};
use core::{fmt, ops::RangeInclusive};

use tilefeed_core::split;

use super::{spread, work};
use crate::{
    Kernels,
    operations::{
        Containment, Edge, Error, Workers,
        lanes::{Isa, LANES, Lanes, with_lanes},
    },
    workers::shares,
};

/// How many bands an edge may be copied to, on average. Past that there are fewer, taller bands.
const MAX_COPIES: usize = 4;

/// Sixteen edges, as each of an [`Edge`]'s four coordinates. Spare lanes hold NaN.
type Group = [[f32; LANES]; 4];

/// Equal steps of height.
#[derive(Clone, Copy)]
struct Ladder {
    bottom: f32,
    steps_a_unit: f32,
    steps: usize,
}

impl Ladder {
    /// However this rounds, it never falls as `y` rises. So an edge's steps include those of all
    /// the points at its height.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the cast rounds down, and takes what is negative or NaN to zero"
    )]
    #[inline(always)]
    fn step(self, y: f32) -> usize {
        (((y - self.bottom) * self.steps_a_unit) as usize).min(self.steps - 1)
    }

    fn span(self, edge: &Edge) -> RangeInclusive<usize> {
        self.step(edge[1])..=self.step(edge[3])
    }
}

/// A polygon's edges, listed under each horizontal band that they touch.
#[derive(Clone)]
pub(in crate::operations) struct Bands {
    ladder: Ladder,
    /// Where each band's groups start, and after them the number of groups.
    starts: Vec<usize>,
    groups: Vec<Group>,
}

impl Bands {
    pub(in crate::operations) fn new(edges: &[Edge]) -> Self {
        let bottom = edges.iter().map(|edge| edge[1]).fold(f32::MAX, f32::min);
        let top = edges.iter().map(|edge| edge[3]).fold(f32::MIN, f32::max);
        let mut steps = edges.len().div_ceil(4);
        let ladder = loop {
            let ladder = Ladder {
                bottom,
                steps_a_unit: steps as f32 / (top - bottom),
                steps,
            };
            let copies = edges.iter().map(|edge| ladder.span(edge).count());
            if copies.fold(0, usize::saturating_add) <= MAX_COPIES * edges.len() {
                break ladder;
            }
            steps /= 2;
        };

        let mut bands = vec![Vec::new(); ladder.steps];
        for edge in edges {
            bands[ladder.span(edge)]
                .iter_mut()
                .for_each(|band| band.push(edge));
        }
        let (mut starts, mut groups) = (vec![0], Vec::new());
        for band in bands {
            groups.extend(band.chunks(LANES).map(|edges| {
                let mut group = [[f32::NAN; LANES]; 4];
                for (lane, edge) in edges.iter().enumerate() {
                    (0..4).for_each(|coordinate| group[coordinate][lane] = edge[coordinate]);
                }
                group
            }));
            starts.push(groups.len());
        }
        Self {
            ladder,
            starts,
            groups,
        }
    }

    fn fill(&self, isa: Isa, points: &[[f32; 2]], out: &mut [bool]) {
        with_lanes!(isa, lanes => {
            for (&point, out) in points.iter().zip(out) {
                *out = self.contains(lanes, point);
            }
        });
    }

    #[inline(always)]
    fn contains(&self, lanes: impl Lanes, [x, y]: [f32; 2]) -> bool {
        let band = self.ladder.step(y);
        let (x, y) = (lanes.splat(x), lanes.splat(y));
        let mut crossed = 0;
        for [ax, ay, bx, by] in &self.groups[self.starts[band]..self.starts[band + 1]] {
            let (ax, ay, bx, by) = (
                lanes.load(ax),
                lanes.load(ay),
                lanes.load(bx),
                lanes.load(by),
            );
            let point = lanes.mul(lanes.sub(x, ax), lanes.sub(by, ay));
            let edge = lanes.mul(lanes.sub(y, ay), lanes.sub(bx, ax));
            let level = lanes.and(lanes.less_or_equal(ay, y), lanes.less_or_equal(y, by));
            let left = lanes.and(level, lanes.less(point, edge));
            crossed ^= lanes.bits(lanes.and(left, lanes.less(y, by)));

            let equal = lanes.and(
                lanes.less_or_equal(point, edge),
                lanes.less_or_equal(edge, point),
            );
            let in_line = lanes.bits(lanes.and(level, equal));
            if in_line != 0 {
                let before = lanes.bits(lanes.and(lanes.less(x, ax), lanes.less(x, bx)));
                let after = lanes.bits(lanes.and(lanes.less(ax, x), lanes.less(bx, x)));
                if in_line & !before & !after != 0 {
                    return true;
                }
            }
        }
        crossed.count_ones() % 2 == 1
    }
}

/// Leaves out the edges, which the polygon lists once already.
impl fmt::Debug for Bands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bands")
            .field("count", &self.ladder.steps)
            .finish_non_exhaustive()
    }
}

impl Kernels {
    /// Computes [`Containment`].
    ///
    /// # Errors
    ///
    /// If `out` has the wrong length, or a team cannot start its workers.
    pub fn containment(
        self,
        workers: &mut impl Workers,
        job: &Containment<'_>,
        out: &mut [bool],
    ) -> Result<(), Error> {
        job.check_output(out)?;
        let bands = job.polygon().bands();
        let groups = bands.groups.len().div_ceil(bands.ladder.steps);
        let shares = shares(
            workers,
            out.len(),
            work([out.len(), groups, size_of::<Group>()]),
        );
        spread(workers, split::rows(out, 1, shares), |(share, out)| {
            bands.fill(Isa::of(self), &job.points()[share], out);
        })
    }
}
