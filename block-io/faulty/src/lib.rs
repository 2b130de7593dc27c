//! A disk in memory that misbehaves from a seed, for tests.
//!
//! A [`Disk`] is a [`Storage`](tilefeed_block_io::Storage) with files, and any number of raw
//! devices. It delays, reorders, shortens, fails, corrupts, misplaces and swallows
//! I/O, either at random [`Odds`] or in one [`Strike`] at a chosen operation. It forgets what was
//! not synced when it loses power. The same seed and the same calls give the same faults.
//!
//! ```
//! use std::path::Path;
//!
//! use tilefeed_block_io::Storage;
//! use tilefeed_faulty::{Disk, Loss, Strike};
//!
//! let disk = Disk::new(7);
//! let file = disk.create(Path::new("new"))?;
//! // Publishing syncs the file, renames it, and syncs the folder. Stop at the last of those.
//! disk.strike(2, Strike::Halt);
//! assert!(disk.publish(&*file).is_err());
//! drop(file);
//!
//! assert!(disk.contents("new").is_some());
//! disk.cut_power(Loss::All);
//! assert!(disk.contents("new").is_none());
//! # Ok::<(), std::io::Error>(())
//! ```

mod dice;
mod disk;
mod medium;
mod queue;
mod storage;

pub use self::dice::{Fault, Odds, Strike, Tally};
pub use self::disk::{Disk, Health};
pub use self::medium::Loss;
