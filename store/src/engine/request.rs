//! What a caller asks for.

use std::ops::Range;
use std::time::Instant;

use tilefeed_cpu::Mode;

use crate::error::{Result, require};
use crate::table::Table;
use crate::units::to_usize;
use crate::version::Version;

/// Ids or offsets, borrowed in whichever integer type the caller has them.
#[derive(Clone, Copy, Debug)]
pub struct Integers<'a>(pub(super) Typed<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Typed<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
    U32(&'a [u32]),
    U64(&'a [u64]),
}

macro_rules! integers_from {
    ($($type:ty => $variant:ident),*) => {$(
        impl<'a> From<&'a [$type]> for Integers<'a> {
            fn from(values: &'a [$type]) -> Self {
                Self(Typed::$variant(values))
            }
        }

        impl<'a, const N: usize> From<&'a [$type; N]> for Integers<'a> {
            fn from(values: &'a [$type; N]) -> Self {
                Self(Typed::$variant(values))
            }
        }

        impl<'a> From<&'a Vec<$type>> for Integers<'a> {
            fn from(values: &'a Vec<$type>) -> Self {
                Self(Typed::$variant(values))
            }
        }
    )*};
}
integers_from!(i32 => I32, i64 => I64, u32 => U32, u64 => U64);

impl Integers<'_> {
    pub(crate) fn len(self) -> usize {
        match self.0 {
            Typed::I32(values) => values.len(),
            Typed::I64(values) => values.len(),
            Typed::U32(values) => values.len(),
            Typed::U64(values) => values.len(),
        }
    }

    /// The value as a key: a negative one in two's complement.
    pub(super) fn bits_at(self, at: usize) -> u64 {
        match self.0 {
            Typed::I32(values) => i64::from(values[at]).cast_unsigned(),
            Typed::I64(values) => values[at].cast_unsigned(),
            Typed::U32(values) => values[at].into(),
            Typed::U64(values) => values[at],
        }
    }

    pub(crate) fn bits(self) -> impl ExactSizeIterator<Item = u64> {
        (0..self.len()).map(move |at| self.bits_at(at))
    }

    /// The value in a type that holds any of the four, so that an error can quote it.
    pub(crate) fn get(self, at: usize) -> i128 {
        match self.0 {
            Typed::I32(values) => values[at].into(),
            Typed::I64(values) => values[at].into(),
            Typed::U32(values) => values[at].into(),
            Typed::U64(values) => values[at].into(),
        }
    }
}

/// Rows of one table, gathered or pooled as `torch.nn.EmbeddingBag` does it.
///
/// Its ids are row numbers, or the keys of a table that [has keys](Table::has_keys).
///
/// It only borrows its arguments. They are checked, and copied, when it is submitted.
#[derive(Clone, Copy, Debug)]
pub struct Lookup<'a> {
    pub(super) table: &'a Table,
    pub(super) ids: Integers<'a>,
    pub(super) bags: Option<Bags<'a>>,
    pub(super) weights: Option<&'a [f32]>,
    pub(super) padding: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Bags<'a> {
    pub(super) offsets: Integers<'a>,
    pub(super) has_end: bool,
    pub(super) mode: Mode,
}

impl Bags<'_> {
    pub(super) fn count(&self) -> usize {
        self.offsets.len().saturating_sub(self.has_end.into())
    }
}

impl<'a> Lookup<'a> {
    /// One output row for each id.
    pub fn gather(table: &'a Table, ids: impl Into<Integers<'a>>) -> Self {
        Self {
            table,
            ids: ids.into(),
            bags: None,
            weights: None,
            padding: None,
        }
    }

    /// One output row for each bag, where bag `i` is `ids[offsets[i]..offsets[i + 1]]`. The
    /// offsets start at 0 and end at the number of ids. An empty bag gives zeros.
    pub fn pool(
        table: &'a Table,
        ids: impl Into<Integers<'a>>,
        offsets: impl Into<Integers<'a>>,
        mode: Mode,
    ) -> Self {
        let bags = Bags {
            offsets: offsets.into(),
            has_end: true,
            mode,
        };
        Self {
            bags: Some(bags),
            ..Self::gather(table, ids)
        }
    }

    /// Says that the offsets are only the starts of the bags, and that the last bag runs to the
    /// end of the ids: PyTorch's `include_last_offset=False`.
    #[must_use]
    pub fn without_last_offset(mut self) -> Self {
        self.bags = self.bags.map(|bags| Bags {
            has_end: false,
            ..bags
        });
        self
    }

    /// Scales each row by the weight at its id's position. Only a sum takes weights.
    #[must_use]
    pub fn weights(mut self, weights: &'a [f32]) -> Self {
        self.weights = Some(weights);
        self
    }

    /// Leaves this id out of every bag, and out of a mean's count; gathered, it gives zeros. A
    /// negative id counts from the end of a table that has no keys, and so moves if that grows.
    #[must_use]
    pub fn padding_id(mut self, id: i64) -> Self {
        self.padding = Some(id);
        self
    }

    /// The number of values in the result: its rows times the table's width.
    pub fn output_len(&self) -> usize {
        self.output_rows()
            .saturating_mul(self.table.format().width())
    }

    /// The bytes in the result as [`Output::Stored`](crate::Output::Stored), which only a gather
    /// can give.
    pub fn stored_len(&self) -> Option<usize> {
        let row_bytes = self.table.format().row_bytes();
        self.bags
            .is_none()
            .then(|| self.ids.len().saturating_mul(row_bytes))
    }

    /// The padding id, in a table that now has `rows` rows.
    pub(super) fn padding(&self, table: &str, rows: u64) -> Result<Option<u64>> {
        let Some(id) = self.padding.filter(|_| !self.table.has_keys()) else {
            return Ok(self.padding.map(i64::cast_unsigned));
        };
        let row = u64::try_from(id)
            .ok()
            .or_else(|| rows.checked_add_signed(id))
            .filter(|&row| row < rows);
        require!(
            row.is_some(),
            "padding id {id} is outside table {table:?}, which has {rows} rows"
        );
        Ok(row)
    }

    /// The positions of each bag's ids, or of all ids in a gather. The offsets have been checked.
    pub(super) fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        (1..=self.bags.map_or(1, |bags| bags.count())).map(move |next| {
            let offsets = self
                .bags
                .map(|bags| bags.offsets)
                .filter(|offsets| next < offsets.len());
            let end = offsets.map_or(self.ids.len(), |offsets| to_usize(offsets.bits_at(next)));
            std::mem::replace(&mut start, end)..end
        })
    }

    pub(super) fn output_rows(&self) -> usize {
        self.bags.map_or(self.ids.len(), |bags| bags.count())
    }
}

/// Lookups that are served together, from any tables of one store. A row that several of them
/// name is read once. Their results lie one after another in the output.
///
/// A reference to one [`Lookup`], or to a list of them, converts into a batch.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub(super) lookups: &'a [Lookup<'a>],
    pub(super) deadline: Option<Instant>,
    pub(super) version: Option<&'a Version>,
}

impl<'a> Batch<'a> {
    /// A batch with no deadline.
    pub fn new(lookups: &'a [Lookup<'a>]) -> Self {
        Self {
            lookups,
            deadline: None,
            version: None,
        }
    }

    /// Gives up, with [`Error::TimedOut`](crate::Error::TimedOut), if rows are still missing
    /// at `deadline`.
    #[must_use]
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Sees the store as it was at `version`, and not as it is when the batch is submitted.
    #[must_use]
    #[doc(hidden)]
    pub fn at(mut self, version: &'a Version) -> Self {
        self.version = Some(version);
        self
    }
}

/// The length of a batch's result.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub(super) values: usize,
    /// `None` if a lookup pools.
    pub(super) stored_bytes: Option<usize>,
}

impl Batch<'_> {
    /// The number of values in its result.
    pub fn output_len(&self) -> usize {
        self.lookups
            .iter()
            .map(Lookup::output_len)
            .fold(0, usize::saturating_add)
    }

    /// The bytes in its result as [`Output::Stored`](crate::Output::Stored), if it only gathers.
    pub fn stored_len(&self) -> Option<usize> {
        self.lookups
            .iter()
            .map(Lookup::stored_len)
            .try_fold(0, |sum: usize, len| Some(sum.saturating_add(len?)))
    }

    pub(super) fn size(&self) -> Size {
        Size {
            values: self.output_len(),
            stored_bytes: self.stored_len(),
        }
    }
}

impl<'a> From<&'a Lookup<'a>> for Batch<'a> {
    fn from(lookup: &'a Lookup<'a>) -> Self {
        Self::new(std::slice::from_ref(lookup))
    }
}

impl<'a, T: AsRef<[Lookup<'a>]> + ?Sized> From<&'a T> for Batch<'a> {
    fn from(lookups: &'a T) -> Self {
        Self::new(lookups.as_ref())
    }
}
