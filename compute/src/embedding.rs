//! The checked arguments of an embedding lookup.

use std::fmt;

use tilefeed_cpu::{Error as Invalid, Mode, RowFormat, Rows};

use crate::Error;

/// Rows in host memory, and a list of picks, each of which names one of them.
#[derive(Clone, Copy)]
pub struct Gather<'a> {
    rows: Rows<'a>,
    bytes: &'a [u8],
    picks: &'a [u32],
}

impl<'a> Gather<'a> {
    /// Picks from `bytes`, which holds rows of `format` with no gaps.
    ///
    /// # Errors
    /// If `bytes` is not a whole number of rows, or a pick names no row.
    pub fn new(format: RowFormat, bytes: &'a [u8], picks: &'a [u32]) -> Result<Self, Error> {
        let rows = Rows::new(format, bytes)?;
        match picks.iter().position(|&pick| pick as usize >= rows.count()) {
            None => Ok(Self { rows, bytes, picks }),
            Some(position) => Err(Error::Invalid(Invalid::PickOutOfRange {
                position,
                pick: picks[position],
                rows: rows.count(),
            })),
        }
    }

    /// Groups the picks into bags: bag `i` is `picks[offsets[i]..offsets[i + 1]]`.
    ///
    /// # Errors
    /// If the offsets are empty, decrease, or pass the end of the picks.
    pub fn pool(self, offsets: &'a [u32], mode: Mode) -> Result<Pool<'a>, Error> {
        let &offset = offsets.last().ok_or(Invalid::NoOffsets)?;
        if let Some(position) = (1..offsets.len()).find(|&at| offsets[at] < offsets[at - 1]) {
            return Err(Error::Invalid(Invalid::OffsetDecreases {
                position,
                offset: offsets[position],
                previous: offsets[position - 1],
            }));
        }
        let picks = self.picks.len();
        if offset as usize > picks {
            return Err(Invalid::OffsetPastEnd { offset, picks }.into());
        }
        Ok(Pool {
            picked: self,
            offsets,
            weights: None,
            mode,
        })
    }

    /// The rows.
    pub fn rows(&self) -> Rows<'a> {
        self.rows
    }

    /// The same rows, as stored.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The picks.
    pub fn picks(&self) -> &'a [u32] {
        self.picks
    }

    /// For a device to call before it starts.
    ///
    /// # Errors
    /// If `output` is not exactly one row for each pick.
    pub fn check_output(&self, output: &[f32]) -> Result<(), Error> {
        self.check_rows(output, self.picks.len())
    }

    fn check_rows(&self, output: &[f32], items: usize) -> Result<(), Error> {
        let (actual, item_len) = (output.len(), self.rows.format().width());
        if items.checked_mul(item_len) != Some(actual) {
            return Err(Error::Invalid(Invalid::OutputLength {
                actual,
                items,
                item_len,
            }));
        }
        Ok(())
    }
}

/// Leaves out the data, which may run to gigabytes.
impl fmt::Debug for Gather<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Gather")
            .field("rows", &self.rows)
            .field("picks", &self.picks.len())
            .finish()
    }
}

/// Bags of picked rows, each to be reduced to one row as [`Mode`] defines. [`Gather::pool`]
/// makes one.
#[derive(Clone, Copy, Debug)]
pub struct Pool<'a> {
    picked: Gather<'a>,
    offsets: &'a [u32],
    weights: Option<&'a [f32]>,
    mode: Mode,
}

impl<'a> Pool<'a> {
    /// Multiplies the row of pick `i` by `weights[i]`.
    ///
    /// # Errors
    /// If the mode is not [`Mode::Sum`], or there is not one weight for each pick.
    pub fn with_weights(mut self, weights: &'a [f32]) -> Result<Self, Error> {
        let (mode, picks) = (self.mode, self.picked.picks.len());
        if mode != Mode::Sum {
            return Err(Invalid::WeightsNeedSum { mode }.into());
        }
        if weights.len() != picks {
            let weights = weights.len();
            return Err(Invalid::WeightCount { weights, picks }.into());
        }
        self.weights = Some(weights);
        Ok(self)
    }

    /// The rows and the picks.
    pub fn picked(&self) -> &Gather<'a> {
        &self.picked
    }

    /// Where each bag starts among the picks, and then where the last one ends.
    pub fn offsets(&self) -> &'a [u32] {
        self.offsets
    }

    /// One weight for each pick, if there are any.
    pub fn weights(&self) -> Option<&'a [f32]> {
        self.weights
    }

    /// How a bag is reduced.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// For a device to call before it starts.
    ///
    /// # Errors
    /// If `output` is not exactly one row for each bag.
    pub fn check_output(&self, output: &[f32]) -> Result<(), Error> {
        self.picked.check_rows(output, self.offsets.len() - 1)
    }
}
