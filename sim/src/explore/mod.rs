//! Runs Rust vertices under a seeded scheduler, to find races and stuck barriers.
//!
//! An [`Explorer`] hands a routine a team whose contexts run one at a time, in an order that a
//! seed decides. The routine is ordinary `tilefeed-core` code, and runs on the host team too.
//!
//! ```
//! use tilefeed_core::{Error, Platform, Team};
//! use tilefeed_sim::explore::{Explorer, Kind, Shared};
//!
//! fn ids_times_42(team: &mut Team<impl Platform>) -> Result<Vec<u16>, Error> {
//!     let out = Shared::<u16>::unwritten("out", team.worker_count());
//!     team.run(|worker| out.set(worker.id(), worker.id() as u16 * 42))?;
//!     Ok(out.to_vec())
//! }
//!
//! // Right on a CPU, but on a tile two workers write the halves of one word.
//! let explorer = Explorer::new().worker_range(1..=6);
//! let failure = explorer.explore(ids_times_42).unwrap_err();
//! assert_eq!(failure.kind(), Kind::Race);
//! assert_eq!(failure.schedule().to_string(), "workers=2");
//!
//! let again = explorer.replay(failure.schedule(), ids_times_42).unwrap_err();
//! assert_eq!(again.message(), failure.message());
//! ```
//!
//! Contexts switch only at *steps*: a start, a sync, a barrier, a worker's trap or checkpoint, and
//! each access to a [`Shared`] or an [`Atomic`]. [`Kind`] lists what is found.
//!
//! Each context is a thread, named `explore-s` or `explore-w<i>`, and a failed run is ended by
//! unwinding them. The first run adds a panic hook, which turns a panic on one of these threads
//! into a [`Failure`] and passes any other to the hook that was there.

mod atomic;
mod execution;
mod explorer;
mod failure;
mod judge;
mod order;
mod platform;
mod policy;
#[cfg(feature = "proptest")]
mod property;
mod schedule;
mod shared;
mod shrink;
mod step;
mod strand;

pub use atomic::Atomic;
pub use explorer::{Coverage, Explorer};
pub use failure::{Failure, Kind};
pub use platform::{Simulated, Team};
#[cfg(feature = "proptest")]
pub use property::{Counterexample, schedules};
pub use schedule::{ParseScheduleError, Schedule};
pub use shared::{Scalar, Shared};
