//! The lookup engine.
//!
//! A batch becomes a [`Job`](job::Job), which owns all that it needs and passes through three
//! hands:
//!
//! 1. `prepare` checks the ids, drops repeats, takes what rows it can from memory, and chooses
//!    the `reads` for the rest: pages of a store, or sectors of a checkpoint;
//! 2. `fetch` makes those reads, checks them, and copies the rows into the job, on the caller's
//!    thread or on the `progress` thread;
//! 3. `deliver` decodes and pools from the job into the caller's buffer, or into an `inbox`.
//!
//! Rows are pooled only when all have arrived, in the order of their bag, so the route by which
//! they came cannot change a bit of the result. Nothing of the caller's is borrowed in between.

mod balance;
mod deliver;
mod distinct;
mod driver;
mod fetch;
mod flat;
mod inbox;
mod job;
mod options;
mod prepare;
mod progress;
mod reader;
mod reads;
mod record;
mod request;
mod stats;
mod ticket;
mod totals;

pub use self::deliver::Output;
pub use self::flat::Flat;
pub use self::inbox::{Completion, Inbox, Status};
pub use self::options::ReaderOptions;
pub use self::reader::Reader;
pub use self::request::{Batch, Integers, Lookup};
pub use self::stats::Stats;
pub use self::ticket::Ticket;
pub(crate) use self::totals::Totals;
