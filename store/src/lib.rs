//! Table files, the packed store, its row cache and its lookup engine.
//!
//! A [`Packer`] writes [`Source`] tables into a [`Store`]. Each thread then takes a [`Reader`],
//! and gives it [`Lookup`]s. The result is the right rows or an [`Error`]: every page is checked
//! before a row of it is used. A [`Writer`] updates a store while it is served. A checkpoint can
//! also be opened as it is, with no packing and no checksums.
//!
//! ```
//! use tilefeed_cpu::{Codec, Mode, RowFormat};
//! use tilefeed_store::{Lookup, Packer, Source, Table, npy_header};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (npy, store) = (folder.path().join("items.npy"), folder.path().join("items.tf"));
//! // Three rows of two values.
//! let mut file = npy_header(RowFormat::new(Codec::F32, 2)?, 3)?;
//! file.extend([1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0].iter().flat_map(|value| value.to_le_bytes()));
//! std::fs::write(&npy, file)?;
//!
//! Packer::new().table(&Source::open(&npy, None)?, None).write(&store, |_, _| {})?;
//!
//! let table = Table::open(&store)?;
//! let mut reader = table.reader()?;
//! let mut pooled = [0.0; 4];
//! reader.lookup(&Lookup::pool(&table, &[0, 2, 1], &[0, 2, 3], Mode::Sum), &mut pooled)?;
//! assert_eq!(pooled, [6.0, 8.0, 3.0, 4.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod base;
mod bulk;
mod cache;
mod commit;
mod drives;
mod encode;
mod engine;
mod error;
mod format;
mod keys;
mod layout;
mod open;
mod origin;
mod pack;
mod repair;
mod scan;
mod source;
mod store;
mod table;
mod units;
mod update;
mod verify;
mod version;
mod words;

pub use crate::drives::{DriveSet, DriveStatus};
pub use crate::engine::{
    Batch, Completion, Flat, Inbox, Integers, Lookup, Output, Reader, ReaderOptions, Stats, Status,
    Ticket,
};
pub use crate::error::Error;
pub use crate::keys::Keys;
pub use crate::open::StoreOptions;
pub use crate::pack::{Packed, Packer};
pub use crate::repair::{Repaired, Repairer};
pub use crate::source::*;
pub use crate::store::Store;
pub use crate::table::{Footprint, Table};
pub use crate::update::{Update, Writer};
pub use crate::verify::{Damage, Verified};
pub use crate::version::Version;
