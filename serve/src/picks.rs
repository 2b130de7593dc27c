//! A lookup's translation from ids to picks among the distinct rows.

use foldhash::HashMap;
use tilefeed_compute::{Device, Error, Gather, Mode, RowFormat, Usage};
use tilefeed_store::Flat;

/// The rows that a lookup names, in the order in which they first appear.
#[derive(Debug, Default)]
pub(crate) struct Distinct {
    pub(crate) rows: Vec<u64>,
    numbers: HashMap<u64, u32>,
}

impl Distinct {
    fn number(&mut self, row: u64) -> u32 {
        *self.numbers.entry(row).or_insert_with(|| {
            self.rows.push(row);
            u32::try_from(self.rows.len() - 1).expect("a lookup has at most 2^31 ids")
        })
    }
}

/// A lookup as a device takes it.
#[derive(Debug, Default)]
pub(crate) struct Picks {
    pub(crate) picks: Vec<u32>,
    pub(crate) offsets: Vec<u32>,
    /// Empty if the lookup has none.
    pub(crate) weights: Vec<f32>,
    /// The pick that stands for the padding id in a gather.
    pub(crate) zeros: Option<u32>,
    /// `None` gathers.
    pub(crate) mode: Option<Mode>,
}

impl Picks {
    /// Replaces the contents of `self` and `distinct`.
    pub(crate) fn fill(&mut self, flat: &Flat, distinct: &mut Distinct) {
        distinct.rows.clear();
        distinct.numbers.clear();
        self.picks.clear();
        (self.picks).extend(flat.ids.iter().map(|&id| distinct.number(id)));
        self.offsets.clone_from(&flat.offsets);
        self.weights.clone_from(&flat.weights);
        self.zeros = (flat.padding).and_then(|row| distinct.numbers.get(&row).copied());
        self.mode = flat.mode;
    }

    pub(crate) fn weights(&self) -> Option<&[f32]> {
        (!self.weights.is_empty()).then_some(&self.weights)
    }

    /// Sends `rows` to the device. `places` says which of them each pick is.
    pub(crate) fn compute(
        &self,
        device: &dyn Device,
        format: RowFormat,
        rows: &[u8],
        places: &[u32],
        output: &mut [f32],
    ) -> Result<Usage, Error> {
        let gather = Gather::new(format, rows, places)?;
        let Some(mode) = self.mode else {
            let usage = device.gather(&gather, output)?;
            self.clear_padding(format, output);
            return Ok(usage);
        };
        let mut pool = gather.pool(&self.offsets, mode)?;
        if let Some(weights) = self.weights() {
            pool = pool.with_weights(weights)?;
        }
        device.pool(&pool, output)
    }

    /// Not every codec decodes a row of zero bytes to `+0.0`, and a cache has the row's own values.
    pub(crate) fn clear_padding(&self, format: RowFormat, output: &mut [f32]) {
        for (row, &pick) in output.chunks_mut(format.width()).zip(&self.picks) {
            if Some(pick) == self.zeros {
                row.fill(0.0);
            }
        }
    }
}
