//! The cache of rows in device memory, on a stand-in device and on lavapipe.

mod device;
#[expect(dead_code, reason = "the compute crate's own tests use the rest")]
#[path = "../../compute/tests/compute/stand_in.rs"]
mod driver;
mod model;
mod rules;
mod shop;
#[cfg(feature = "vulkan")]
mod vulkan;

type Outcome = anyhow::Result<()>;
