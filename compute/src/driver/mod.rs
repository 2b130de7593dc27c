//! Memory, streams, events and kernel launches, the same on every GPU.
//!
//! A back end implements [`Driver`], which is little more than its API's own calls. A [`Context`]
//! wraps one, and adds what is the same for all: the allocator, the checks, and the rule that
//! work in flight owns its memory.
//!
//! | To | Use |
//! |---|---|
//! | Get device memory, or host memory that the device can reach | [`Context::allocate`], [`Context::pin`] |
//! | Stay within the device's budget | [`Context::ledger`], [`Context::operate`] |
//! | Copy and launch, in order | [`Stream`] |
//! | Order two streams, wait, or time work | [`Event`] |
//! | Use an engine's own stream or memory | [`Context::adopt_stream`], [`Context::adopt_memory`] |
//!
//! # Who owns memory in flight
//!
//! A stream takes a share of every buffer and kernel that it is given. [`Stream::record`] hands
//! those shares to the context, which drops them once it has seen the event complete. So anything
//! may be dropped or forgotten at any time, and dropping a stream or a buffer never waits. If the
//! context cannot learn that work has ended, it leaks that work's memory.
//!
//! The host reaches [`Pinned`] memory only through calls that first wait for its copies.

mod allocator;
mod context;
mod erased;
mod event;
mod flights;
mod interface;
mod kernel;
mod leasing;
mod memory;
mod staging;
mod stream;
mod trace;

pub use self::allocator::MemoryUse;
pub use self::context::Context;
pub(crate) use self::context::Settings;
pub use self::event::Event;
pub use self::interface::{Argument, Driver, Region};
pub use self::kernel::{Arg, Grid, Kernel, Param, Scalar};
pub use self::memory::{Buffer, Pinned};
#[doc(hidden)]
pub use self::staging::{Staging, Step};
pub use self::stream::{Held, Stream};
