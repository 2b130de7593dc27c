//! What the command and the bindings share. None of it is promised to anyone else.

#[cfg(feature = "compute")]
mod output;

pub use tilefeed_block_io::{WholeFile, follow_links};
pub use tilefeed_plan::pinned_path;
pub use tilefeed_store::{DriveSet, read_npy_ids, read_npy_vectors};

#[cfg(feature = "compute")]
pub use self::output::{create_output, refuse_store, refuse_table};
