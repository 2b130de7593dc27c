//! Updates and inserts while a store is served.
//!
//! Pages are never rewritten. A batch is appended to the update log, and its rows are laid over
//! the pages in memory, where a lookup looks first. So the replicas and the cache, which hold only
//! what the pages hold, need no invalidating. A compaction writes the pages afresh with the
//! updates in them, as the next generation.
//!
//! A [`Snapshot`] is one generation and one prefix of its log. A batch of lookups takes the newest
//! when it is submitted, and uses no other: that is why it sees all of an update or none. A new
//! snapshot is built beside the old one and swapped in, so readers never wait, and there is no
//! lock for a fork to leave held.

mod compact;
mod current;
mod log;
mod overlay;
mod request;
mod snapshot;
mod writer;

pub(crate) use self::current::CurrentRows;
pub(crate) use self::log::{check_log, goes_on_from, mend_log};
pub use self::request::Update;
pub(crate) use self::snapshot::{Snapshot, UpdatedRow};
pub use self::writer::Writer;
