//! What to pool and how, and the checks that the kernels rely on.

use core::{fmt, ops::Range, str::FromStr};

use crate::{Error, Kernels, Rows, Workers, error::check_output};

/// The one NaN that a sum or a mean yields. Which NaN an addition returns differs between
/// processors, and with the order in which the compiler happened to put the operands.
pub(crate) const CANONICAL_NAN: f32 = f32::from_bits(0x7fc0_0000);

/// How a bag's rows become one, as in `torch.nn.EmbeddingBag`.
///
/// Each column is reduced in `f32`, in the bag's own order. An empty bag gives `+0.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Adds each value to `+0.0`. A value times its weight is rounded before it is added, never
    /// fused. A result that is NaN has the bits `0x7fc0_0000`.
    Sum,
    /// Divides the sum by the number of picks.
    Mean,
    /// Starts from the first row, and takes a later value only if it is greater. So a NaN in the
    /// first row stays, with its bits, a later NaN is passed over, and of two zeros the first wins.
    Max,
}

impl Mode {
    const ALL: [Self; 3] = [Self::Sum, Self::Mean, Self::Max];

    const fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Max => "max",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL
            .into_iter()
            .find(|mode| mode.name() == name)
            .ok_or(Error::UnknownMode)
    }
}

/// Lists of rows to pool, in compressed sparse row form.
#[derive(Clone, Copy, Debug)]
pub struct Bags<'a> {
    pub(crate) picks: &'a [u32],
    pub(crate) offsets: &'a [u32],
    pub(crate) weights: Option<&'a [f32]>,
}

impl<'a> Bags<'a> {
    /// Bag `i` holds the rows `picks[offsets[i]..offsets[i + 1]]`.
    ///
    /// `offsets` may be a window of a longer list: picks before its first entry, or from its
    /// last on, belong to no bag and are ignored.
    pub const fn new(picks: &'a [u32], offsets: &'a [u32]) -> Self {
        Self {
            picks,
            offsets,
            weights: None,
        }
    }

    /// Multiplies the row `picks[i]` by `weights[i]`. Only [`Mode::Sum`] takes weights.
    #[must_use]
    pub const fn weights(self, weights: &'a [f32]) -> Self {
        Self {
            weights: Some(weights),
            ..self
        }
    }

    /// Checks the offsets and weights as the kernels do, for those who run others, and returns
    /// the positions of the picks that the bags cover.
    ///
    /// # Errors
    ///
    /// If the offsets are empty, decrease or pass the end of the picks; or there are weights, but
    /// not one for each pick or not with [`Mode::Sum`].
    #[doc(hidden)]
    pub fn check(self, mode: Mode) -> Result<Range<usize>, Error> {
        let covered = self.check_offsets()?;
        self.check_weights(mode)?;
        Ok(covered)
    }

    /// The positions of each bag's picks.
    #[inline]
    pub(crate) fn spans(self) -> impl Iterator<Item = Range<usize>> {
        self.offsets
            .array_windows()
            .map(|&[start, end]| start as usize..end as usize)
    }

    /// Checks the offsets, and returns the positions that the bags cover.
    fn check_offsets(self) -> Result<Range<usize>, Error> {
        let (Some(&first), Some(&last)) = (self.offsets.first(), self.offsets.last()) else {
            return Err(Error::NoOffsets);
        };
        if !self.offsets.is_sorted() {
            let position = 1 + self
                .spans()
                .take_while(|span| span.start <= span.end)
                .count();
            return Err(Error::OffsetDecreases {
                position,
                offset: self.offsets[position],
                previous: self.offsets[position - 1],
            });
        }
        if last as usize > self.picks.len() {
            return Err(Error::OffsetPastEnd {
                offset: last,
                picks: self.picks.len(),
            });
        }
        Ok(first as usize..last as usize)
    }

    fn check_weights(self, mode: Mode) -> Result<(), Error> {
        match self.weights {
            Some(_) if mode != Mode::Sum => Err(Error::WeightsNeedSum { mode }),
            Some(weights) if weights.len() != self.picks.len() => Err(Error::WeightCount {
                weights: weights.len(),
                picks: self.picks.len(),
            }),
            _ => Ok(()),
        }
    }
}

/// The arguments of a pooling call, checked. The vector kernels read memory on its word:
///
/// 1. The offsets never decrease, and none is greater than the number of picks.
/// 2. Every pick in a bag names a row.
/// 3. There is a weight for each pick, or there are none.
#[derive(Clone, Copy)]
pub(crate) struct Pooling<'a> {
    rows: Rows<'a>,
    bags: Bags<'a>,
    mode: Mode,
}

impl<'a> Pooling<'a> {
    pub(crate) fn check(
        kernels: Kernels,
        workers: &mut impl Workers,
        rows: Rows<'a>,
        bags: Bags<'a>,
        mode: Mode,
        out: &[f32],
    ) -> Result<Self, Error> {
        let covered = bags.check(mode)?;
        kernels.check_picks(workers, rows, &bags.picks[covered.clone()], covered.start)?;
        check_output(out, bags.offsets.len() - 1, rows.format().width())?;
        Ok(Self { rows, bags, mode })
    }

    /// The same job for a run of its bags. What was checked for all of them holds for these.
    pub(crate) fn only(mut self, bags: Range<usize>) -> Self {
        self.bags.offsets = &self.bags.offsets[bags.start..=bags.end];
        self
    }

    pub(crate) const fn rows(self) -> Rows<'a> {
        self.rows
    }

    pub(crate) const fn bags(self) -> Bags<'a> {
        self.bags
    }

    pub(crate) const fn mode(self) -> Mode {
        self.mode
    }
}
