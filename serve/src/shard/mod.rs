//! One table, split by rows over the ranks of a job.
//!
//! Each shard is an ordinary store, and a [`ShardMap`] says which holds a row. Making them needs no
//! MPI. With the `mpi` feature, each rank opens its `Shard` and joins the others in a
//! `ShardedTable`, through which any rank looks up any ids.
//!
//! ```
//! use tilefeed_compute::{Codec, RowFormat};
//! use tilefeed_plan::QueryLog;
//! use tilefeed_serve::shard::ShardMap;
//! use tilefeed_store::{Packer, Source, npy_header};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (npy, path) = (folder.path().join("items.npy"), folder.path().join("items.tf"));
//! # let mut file = npy_header(RowFormat::new(Codec::F32, 1)?, 4)?;
//! # file.extend([0.0_f32, 1.0, 2.0, 3.0].map(f32::to_le_bytes).as_flattened());
//! # std::fs::write(&npy, file)?;
//! let source = Source::open(&npy, None)?;
//! let log = QueryLog::from_queries([[0, 3], [1, 2]]);
//! let owners = tilefeed_plan::shard(&log, source.rows(), 2, 0)?;
//!
//! ShardMap::pack(&source, &owners, &path, |part| {
//!     Packer::new().table(part.source(), None).write(part.path(), |_, _| {})?;
//!     Ok::<(), Box<dyn std::error::Error>>(())
//! })?;
//!
//! let map = ShardMap::read(&path)?;
//! assert_eq!(map.owner(0), map.owner(3));
//! assert_eq!(map.shards_per_query(&log), 1.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod map;
mod numbering;
#[cfg(feature = "mpi")]
mod owner;
mod pack;
#[cfg(feature = "mpi")]
mod request;
#[cfg(feature = "mpi")]
mod table;

use tilefeed_store::Error;

pub use self::map::ShardMap;
#[cfg(feature = "mpi")]
pub use self::owner::Shard;
pub use self::pack::Part;
#[cfg(feature = "mpi")]
pub use self::request::Request;
#[cfg(feature = "mpi")]
pub use self::table::{Pending, ShardedTable};

type Result<T, E = Error> = std::result::Result<T, E>;
