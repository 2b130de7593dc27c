//! What C asks for, as the library's own lookups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tilefeed::serve::{DeviceReader, Pending};
use tilefeed::{Batch, Lookup, Mode, Table};

use crate::arrays::tilefeed_input;
use crate::raw::{self, Growable};
use crate::status::{Failure, Result, TILEFEED_UNSUPPORTED, invalid};
use crate::store::{TABLES, tilefeed_table};

/// A row for each id.
pub const TILEFEED_GATHER: u32 = 0;
/// The sum of each bag.
pub const TILEFEED_SUM: u32 = 1;
/// The mean of each bag.
pub const TILEFEED_MEAN: u32 = 2;
/// The largest value of each column in each bag.
pub const TILEFEED_MAX: u32 = 3;

/// A flag: `padding_id` is in use.
pub const TILEFEED_HAS_PADDING: u32 = 1;
/// A flag: the offsets are only the starts of the bags, and the last runs to the end of the ids.
pub const TILEFEED_NO_LAST_OFFSET: u32 = 2;

/// Rows of one table, gathered, or pooled as `torch.nn.EmbeddingBag` does it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tilefeed_request {
    /// The struct's sizeof.
    pub size: usize,
    /// A table of the reader's store.
    pub table: tilefeed_table,
    /// Row numbers or keys, of any integer type.
    pub ids: tilefeed_input,
    /// `TILEFEED_GATHER`, `TILEFEED_SUM`, `TILEFEED_MEAN` or `TILEFEED_MAX`.
    pub mode: u32,
    /// `TILEFEED_HAS_PADDING` and `TILEFEED_NO_LAST_OFFSET`.
    pub flags: u32,
    /// Unless it gathers: bag `i` is the ids from `offsets[i]` up to `offsets[i + 1]`.
    pub offsets: tilefeed_input,
    /// Optional, for a sum: a float for each id.
    pub weights: tilefeed_input,
    /// An id to leave out of every bag. Gathered, it gives zeros. A negative row number counts
    /// from the end.
    pub padding_id: i64,
}

// SAFETY: its fields are integers and raw pointers, the size first, and the two of four bytes
// are adjacent.
unsafe impl Growable for tilefeed_request {
    const FIRST_BYTES: usize = 104;
}

/// A batch of few requests needs no allocation.
pub(crate) type Few<T> = SmallVec<[T; 8]>;

/// Requests, with their tables held open.
pub(crate) struct Requests(Few<(tilefeed_request, Arc<Table>)>);

impl Requests {
    /// # Safety
    /// `first` leads to `count` requests, whose arrays nothing changes while the result lives.
    pub(crate) unsafe fn read(first: *const tilefeed_request, count: usize) -> Result<Self> {
        let with_table = |request: Result<tilefeed_request>| {
            request.and_then(|it| Ok((it, TABLES.get(it.table.id)?)))
        };
        // SAFETY: that is this function's contract.
        unsafe { raw::read_each(first, count, "requests") }?
            .map(with_table)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Calls `submit` with them as one batch.
    pub(crate) fn as_batch<T>(
        &self,
        timeout_us: u64,
        submit: impl FnOnce(Batch) -> Result<T>,
    ) -> Result<T> {
        let lookups = self.lookups()?;
        let deadline =
            (timeout_us > 0).then(|| Instant::now().checked_add(Duration::from_micros(timeout_us)));
        submit(
            deadline
                .flatten()
                .into_iter()
                .fold(Batch::new(&lookups), Batch::deadline),
        )
    }

    pub(crate) fn submit_on(&self, reader: &mut DeviceReader, timeout_us: u64) -> Result<Pending> {
        let lookups = self.lookups()?;
        let ([lookup], 0) = (&lookups[..], timeout_us) else {
            return Err(Failure(
                TILEFEED_UNSUPPORTED,
                "a reader with a device takes one request at a time, and no timeout".to_owned(),
            ));
        };
        Ok(reader.submit(lookup)?)
    }

    fn lookups(&self) -> Result<Few<Lookup<'_>>> {
        (self.0.iter())
            // SAFETY: whoever called `read` vouches for the arrays while `self` lives.
            .map(|(request, table)| unsafe { request.lookup(table) })
            .collect()
    }
}

impl tilefeed_request {
    fn mode(&self) -> Result<Option<Mode>> {
        if self.flags & !(TILEFEED_HAS_PADDING | TILEFEED_NO_LAST_OFFSET) != 0 {
            return Err(Failure(
                TILEFEED_UNSUPPORTED,
                format!("the flags {:#x} are not all known", self.flags),
            ));
        }
        match self.mode {
            TILEFEED_GATHER if self.offsets.len > 0 => {
                Err(invalid("a gather takes no offsets: set `mode`"))
            }
            TILEFEED_GATHER => Ok(None),
            TILEFEED_SUM => Ok(Some(Mode::Sum)),
            TILEFEED_MEAN => Ok(Some(Mode::Mean)),
            TILEFEED_MAX => Ok(Some(Mode::Max)),
            other => Err(invalid(format!("there is no mode {other}"))),
        }
    }

    /// # Safety
    /// Its arrays are described truly, and nothing changes them during `'a`.
    unsafe fn lookup<'a>(&self, table: &'a Table) -> Result<Lookup<'a>> {
        // SAFETY: that is this function's contract.
        let (ids, offsets, weights) = unsafe {
            (
                self.ids.integers("ids")?,
                self.offsets.integers("offsets")?,
                self.weights.floats("weights")?,
            )
        };
        let mut lookup = match self.mode()? {
            Some(mode) => Lookup::pool(table, ids, offsets, mode),
            None => Lookup::gather(table, ids),
        };
        if self.flags & TILEFEED_NO_LAST_OFFSET != 0 {
            lookup = lookup.without_last_offset();
        }
        if self.flags & TILEFEED_HAS_PADDING != 0 {
            lookup = lookup.padding_id(self.padding_id);
        }
        if !weights.is_empty() {
            lookup = lookup.weights(weights);
        }
        Ok(lookup)
    }
}
