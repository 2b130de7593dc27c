//! What a caller asks of a sharded table.

use std::time::Duration;

use tilefeed_compute::Mode;
use tilefeed_store::{Flat, Integers, Lookup};

use super::{Result, Shard};

/// A [`Lookup`] in a sharded table, with the same rules and errors.
///
/// It is a type of its own so that the whole table's ids cannot reach one shard's reader, which
/// would answer with other rows.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    ids: Integers<'a>,
    bags: Option<(Integers<'a>, Mode)>,
    has_end: bool,
    weights: Option<&'a [f32]>,
    padding: Option<i64>,
    pub(super) on_owners: bool,
    pub(super) timeout: Option<Duration>,
}

/// A request that has passed its checks, with the padding taken out.
pub(super) struct Checked {
    pub(super) ids: Vec<u32>,
    /// Of a gather too, where each id is a bag of one, or of none if it is padding.
    pub(super) offsets: Vec<u32>,
    pub(super) weights: Option<Vec<f32>>,
    /// `None` gathers.
    pub(super) mode: Option<Mode>,
}

impl<'a> Request<'a> {
    /// One output row for each id.
    pub fn gather(ids: impl Into<Integers<'a>>) -> Self {
        Self {
            ids: ids.into(),
            bags: None,
            has_end: true,
            weights: None,
            padding: None,
            on_owners: false,
            timeout: None,
        }
    }

    /// One output row for each bag, as [`Lookup::pool`].
    pub fn pool(
        ids: impl Into<Integers<'a>>,
        offsets: impl Into<Integers<'a>>,
        mode: Mode,
    ) -> Self {
        Self {
            bags: Some((offsets.into(), mode)),
            ..Self::gather(ids)
        }
    }

    /// Takes the offsets as the starts of the bags alone, as [`Lookup::without_last_offset`].
    #[must_use]
    pub fn without_last_offset(mut self) -> Self {
        self.has_end = false;
        self
    }

    /// Scales each row, as [`Lookup::weights`].
    #[must_use]
    pub fn weights(mut self, weights: &'a [f32]) -> Self {
        self.weights = Some(weights);
        self
    }

    /// Leaves an id out, as [`Lookup::padding_id`].
    #[must_use]
    pub fn padding_id(mut self, id: i64) -> Self {
        self.padding = Some(id);
        self
    }

    /// Has each rank pool its own rows of a bag, and send one row in their place. That saves
    /// traffic for long bags, but pools them in another order: sums and means round differently,
    /// and a maximum may differ among NaNs and zeros. A gather is not affected.
    #[must_use]
    pub fn pool_on_owners(mut self, wanted: bool) -> Self {
        self.on_owners = wanted;
        self
    }

    /// Gives up if rows are still missing this long after it was submitted.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    pub(super) fn check(&self, shard: &Shard) -> Result<Checked> {
        let mut lookup = match self.bags {
            Some((offsets, mode)) => Lookup::pool(shard.table(), self.ids, offsets, mode),
            None => Lookup::gather(shard.table(), self.ids),
        };
        if !self.has_end {
            lookup = lookup.without_last_offset();
        }
        lookup = self.weights.into_iter().fold(lookup, Lookup::weights);
        lookup = self.padding.into_iter().fold(lookup, Lookup::padding_id);
        let mut flat = Flat::default();
        lookup.flatten(shard.map().name(), shard.map().rows(), &mut flat)?;

        let is_kept = |id: &&u64| Some(**id) != flat.padding;
        if flat.mode.is_none() {
            flat.offsets.truncate(1);
            flat.offsets.extend(flat.ids.iter().scan(0, |kept, id| {
                *kept += u32::from(is_kept(&id));
                Some(*kept)
            }));
        }
        let narrow = |&id| u32::try_from(id).expect("a sharded table has fewer than 2^32 rows");
        Ok(Checked {
            ids: flat.ids.iter().filter(is_kept).map(narrow).collect(),
            offsets: flat.offsets,
            weights: self.weights.map(|_| flat.weights),
            mode: flat.mode,
        })
    }
}
