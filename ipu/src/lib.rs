//! Tile programs, graphs and embedding lookups for Graphcore IPUs.
//!
//! The [`builder`] turns typed Rust into Graphcore assembly. A [`Graph`] places such codelets
//! and their tensors on tiles, and an engine runs it: on tilefeed's simulator, or through Poplar.
//! Both are given the same text.
//!
//! ```
//! # #[cfg(feature = "std")] {
//! use tilefeed_ipu::{Graph, Program, Target, codelets};
//!
//! let mut graph = Graph::new();
//! let output = graph.add_variable::<f32>("output", 6);
//! graph.set_tile_mapping(output, 0)?;
//! let set = graph.add_compute_set("example");
//! let vertex = graph.add_vertex(set, &codelets::times_42(), 0)?;
//! graph.connect(vertex, "output", output)?;
//! let output = graph.host_read(output)?;
//!
//! let mut engine = Target::simulator().load(&graph, &[Program::execute(set)])?;
//! engine.run(0)?;
//! assert_eq!(engine.read(output)?, [0.0, 42.0, 84.0, 126.0, 168.0, 210.0]);
//! # }
//! # Ok::<(), tilefeed_ipu::Error>(())
//! ```
//!
//! Rust closures do not run on tiles, since rustc has no such target. The Poplar engine has met
//! neither the real SDK nor an IPU: it is tested against a stand-in for the documented API.
//!
//! # Features
//!
//! `std`, on by default, adds the engines and `Ipu`, the embedding lookup. Without it the crate
//! is `no_std` and needs an allocator. `poplar` compiles the C++ shim if an SDK is enabled.

#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod builder;
pub mod codelets;

mod codelet;
mod compile;
mod element;
#[cfg(feature = "std")]
mod engine;
mod error;
#[cfg_attr(
    not(feature = "std"),
    expect(dead_code, reason = "only an engine reads all of it")
)]
mod graph;
#[cfg(feature = "std")]
mod lookup;

use core::sync::atomic::{AtomicUsize, Ordering};

pub use crate::codelet::{Codelet, StackUse};
pub use crate::element::{Element, F16};
#[cfg(feature = "std")]
pub use crate::engine::{Engine, Print, Target};
pub use crate::error::Error;
pub use crate::graph::{ComputeSet, Graph, HostRead, HostWrite, Program, Tensor, Vertex};
#[cfg(feature = "std")]
pub use crate::lookup::Ipu;

/// How many workers a tile has.
pub const WORKERS: usize = 6;

/// Tells one builder's or graph's handles from another's.
fn unique_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
