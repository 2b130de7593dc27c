//! Joins a store to a compute device: the store reads a batch's distinct rows, and the device
//! pools them.
//!
//! ```
//! use std::sync::Arc;
//!
//! use tilefeed_compute::{Codec, Cpu, Mode, RowFormat};
//! use tilefeed_serve::DeviceReader;
//! use tilefeed_store::{Lookup, Packer, Source, Table, npy_header};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (npy, store) = (folder.path().join("items.npy"), folder.path().join("items.tf"));
//! # let mut file = npy_header(RowFormat::new(Codec::F32, 2)?, 3)?;
//! # file.extend([1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_le_bytes).as_flattened());
//! # std::fs::write(&npy, file)?;
//! # Packer::new().table(&Source::open(&npy, None)?, None).write(&store, |_, _| {})?;
//! // The rows are [1, 2], [3, 4] and [5, 6].
//! let table = Table::open(&store)?;
//! let mut reader = DeviceReader::new(table.reader()?, Arc::new(Cpu::new()));
//!
//! let mut pooled = [0.0; 4];
//! reader.lookup(&Lookup::pool(&table, &[0, 2, 1], &[0, 2, 3], Mode::Sum), &mut pooled)?;
//! assert_eq!(pooled, [6.0, 8.0, 3.0, 4.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Pool a table's rows on a device | [`DeviceReader`] |
//! | Keep its hot rows in that device's memory | [`DeviceCache`] |
//! | Find the nearest rows of a table that is larger than memory | [`Scan`] |
//! | Make a lookup one of a queue's tasks | [`lookup_task`], [`pinned_lookup_task`] |

#![forbid(unsafe_code)]

mod cache;
#[cfg(feature = "plugins")]
mod index;
mod picks;
mod reader;
mod scan;
pub mod shard;
mod staging;
mod task;

pub use crate::cache::{CacheStats, DeviceCache};
#[cfg(feature = "plugins")]
pub use crate::index::index_table;
pub use crate::reader::{DeviceReader, Pending};
pub use crate::scan::{Found, Scan};
pub use crate::task::{Form, lookup_task, pinned_lookup_task};

/// Why a lookup or a search failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is wrong, or its rows could not be read.
    #[error(transparent)]
    Store(#[from] tilefeed_store::Error),
    /// The device could not do its part.
    #[error(transparent)]
    Device(#[from] tilefeed_compute::Error),
    /// A shard's rank failed to answer, or said why it could not.
    #[cfg(feature = "mpi")]
    #[error(transparent)]
    Remote(#[from] tilefeed_remote::Error),
}
