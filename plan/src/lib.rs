//! Query logs in, placements out; and which pages answer a query.
//!
//! A disk reads whole pages, so a lookup costs one read for each page that it touches. [`plan`]
//! learns from a [`QueryLog`] which rows are asked for together and returns a [`Placement`] that
//! puts them on the same page, with spare copies where those save reads. At lookup time a
//! [`Chooser`] picks among the copies, and [`evaluate()`] counts the reads that it would make.
//!
//! ```
//! use tilefeed_plan::{PlanOptions, QueryLog, evaluate, plan};
//!
//! // Even rows are read together, and so are odd rows.
//! let log = QueryLog::from_queries([[0, 2, 4, 6], [1, 3, 5, 7]]);
//! let placement = plan(&log, &PlanOptions::new(4), &mut |_progress| {})?;
//!
//! assert_eq!(placement.pages(), 2);
//! assert_eq!(evaluate(&placement, &log, 1)?.page_reads_per_query, 1.0);
//! # Ok::<(), tilefeed_plan::Error>(())
//! ```

mod choose;
mod error;
mod evaluate;
mod lists;
mod log;
mod memory;
mod options;
mod placement;
mod planner;
mod shard;

pub use choose::Chooser;
pub use error::{Error, Location};
pub use evaluate::{Evaluation, evaluate};
pub use log::{IdSpace, Ids, LogFormat, LogOptions, QueryLog, Vocabulary};
pub use options::{Effort, PlanOptions, Progress};
pub use placement::{Placement, pinned_path};
pub use planner::{plan, replica_pages, replicate};
pub use shard::shard;

/// Narrows a count or position that a check on the input has already bounded.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "callers bound the value")]
fn narrow(value: usize) -> u32 {
    debug_assert!(u32::try_from(value).is_ok());
    value as u32
}

/// Turns an offset into something held in memory back into an index.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "it was a length in memory")]
fn index(offset: u64) -> usize {
    offset as usize
}
