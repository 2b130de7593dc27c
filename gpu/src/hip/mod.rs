//! AMD GPUs, through a HIP runtime that is loaded at run time.
//!
//! [`open`] gives a device with every operation, for which hiprtc compiles the kernels. A [`Hip`]
//! is the level below: its [`context`](Hip::context) has the memory, streams and events.
//!
//! ```no_run
//! use tilefeed_compute::driver::{Grid, Param};
//! use tilefeed_gpu::hip::Library;
//!
//! let hip = Library::installed()?.open(0)?;
//! let source = r#"extern "C" __global__ void scale(float* x, float by) {
//!     x[threadIdx.x] *= by;
//! }"#;
//! let scale = hip.compile(source, &[])?.kernel("scale", &[Param::Buffer, Param::F32])?;
//!
//! let (x, mut stream) = (hip.context().allocate(12)?, hip.context().stream()?);
//! let mut values = [1.0_f32, 2.0, 3.0];
//! stream.write(&values, &x)?;
//! // SAFETY: three threads touch three floats.
//! unsafe { stream.launch(&scale, Grid::covering(3, 3), &[(&x).into(), 2.0_f32.into()])? };
//! stream.read(&x, &mut values)?;
//! assert_eq!(values, [2.0, 4.0, 6.0]);
//! # Ok::<(), tilefeed_compute::Error>(())
//! ```
//!
//! A call leaves the thread's current device as it found it, and spoils no capture in progress.

mod code;
mod compiler;
mod device;
mod library;
#[cfg(test)]
mod tests;

use tilefeed_compute::{Error, Facts};

pub use self::device::Hip;
pub use self::library::Library;
use crate::Gpu;
use crate::native::Vendor;
pub use crate::native::{Graph, Module};

/// How many devices the installed runtime has.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if there is no runtime or it has none.
pub fn count() -> Result<usize, Error> {
    Ok(Library::installed()?.devices())
}

/// Describes a device of the installed runtime without opening it.
///
/// # Errors
/// As [`Library::facts`], or if there is no runtime.
pub fn facts(index: usize) -> Result<Facts, Error> {
    Library::installed()?.facts(index)
}

/// Opens a device of the installed runtime, with the built-in kernels. Compiling them takes some
/// seconds, once in a process for each architecture.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if the runtime, hiprtc or the device is not there.
pub fn open(index: usize) -> Result<Gpu, Error> {
    Library::installed()?.open(index)?.gpu()
}

/// The name of a device: `hip`, `hip:1` and so on.
#[doc(hidden)]
pub fn name(index: usize) -> String {
    Vendor::Hip.name(index)
}
