//! What a caller asks for.

use std::time::Instant;

use tilefeed_cpu::Mode;

use crate::table::Table;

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
    pub(super) fn len(self) -> usize {
        match self.0 {
            Typed::I32(values) => values.len(),
            Typed::I64(values) => values.len(),
            Typed::U32(values) => values.len(),
            Typed::U64(values) => values.len(),
        }
    }

    /// The value in a type that holds any of the four, so that an error can quote it.
    pub(super) fn get(self, at: usize) -> i128 {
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
    /// negative id counts from the end of the table.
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
}

impl<'a> Batch<'a> {
    /// A batch with no deadline.
    pub fn new(lookups: &'a [Lookup<'a>]) -> Self {
        Self {
            lookups,
            deadline: None,
        }
    }

    /// Gives up, with [`Error::TimedOut`](crate::Error::TimedOut), if rows are still missing
    /// at `deadline`.
    #[must_use]
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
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
