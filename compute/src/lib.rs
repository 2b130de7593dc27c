//! Pools, scores and ranks rows on whatever computes, and goes on working when that fails.
//!
//! An operation, such as [`Search`], is checked when it is made. So every [`Device`] refuses the
//! same input with the same error, and none has to check it again.
//!
//! ```
//! use tilefeed_compute::{Cpu, Device, Family, Matrix, Metric, Registry, Search};
//!
//! // The `tilefeed` crate has the back ends that go in this list.
//! let registry = Registry::new(Cpu::new(), []);
//! registry.initialise();
//! let device = registry.select(Family::Vector).expect("the CPU is always there");
//!
//! let table = Matrix::new(&[0.0, 0.0, 3.0, 4.0, 1.0, 1.0], 2)?;
//! let search = Search::new(table.into(), Matrix::new(&[3.0, 3.0], 2)?, Metric::L2, 2)?;
//! let (mut ids, mut distances) = ([0; 2], [0.0; 2]);
//! device.search(&search, &mut ids, &mut distances)?;
//! assert_eq!((ids, distances), ([1, 2], [1.0, 8.0]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Run an operation and wait for it | [`Device`], [`Cpu`] |
//! | Pick a device, retry and fall back | [`Registry`], [`Resilient`] |
//! | Share work among several devices | [`Group`] |
//! | Overlap reads, copies, kernels and host work | [`queue`] |
//! | Launch kernels, or write a GPU back end | [`driver`] |
//! | Share a device's memory with a model | [`lease`] |
//! | Load a back end from outside | `plugin`, with the feature `plugins` |
//! | Check a device | [`parity`] |
//!
//! The only threads that this crate starts are those of a [`Cpu`]'s team and a [`Group`]'s calls.

mod buffer_lookup;
mod cpu;
mod device;
pub mod driver;
mod embedding;
mod error;
mod facts;
mod group;
pub mod lease;
mod operation;
pub mod parity;
#[cfg(feature = "plugins")]
pub mod plugin;
pub mod queue;
mod registry;

pub use tilefeed_cpu::operations::{
    BreadthFirst, Containment, Distances, Graph, Haversine, Matrix, Metric, NO_ID, Nearest, Order,
    Polygon, Product, Search, ShortestPaths, TopK, UNREACHED,
};
pub use tilefeed_cpu::{Codec, Mode, RowFormat, Rows};

pub use crate::buffer_lookup::BufferLookup;
pub use crate::cpu::Cpu;
pub use crate::device::{Device, Neighbour, Usage};
pub use crate::embedding::{Gather, Pool};
pub use crate::error::{Error, Fault};
pub use crate::facts::{Class, Facts};
pub use crate::group::{Collective, Group, GroupStatus, MemberStatus, Merge, Resident};
pub use crate::operation::{Family, Operation};
pub use crate::registry::{
    Backend, Counts, Health, Policy, Registry, Requirements, Resilient, Status,
};

/// Locks state that no panic leaves half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
