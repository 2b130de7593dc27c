//! Any device with an OpenCL 1.2 driver, Intel's oneAPI runtime among them. The loader is opened at
//! run time, and the driver compiles the kernels from source.
//!
//! A stream is an in-order command queue. A kernel of your own is OpenCL C:
//!
//! ```no_run
//! use tilefeed_compute::driver::{Grid, Param};
//! use tilefeed_gpu::opencl::{self, Program};
//!
//! let source = "kernel void scale(global float* values, uint count, float factor) {
//!     if (get_global_id(0) < count) values[get_global_id(0)] *= factor;
//! }";
//! let gpu = opencl::open(0)?;
//! let program = Program::compile(gpu.context(), source, &[])?;
//! let scale = program.kernel("scale", &[Param::Buffer, Param::U32, Param::F32])?;
//!
//! let mut values = [1.0_f32, 2.0, 3.0];
//! let (buffer, mut stream) = (gpu.context().allocate(12)?, gpu.context().stream()?);
//! stream.write(&values, &buffer)?;
//! let args = [(&buffer).into(), 3_u32.into(), 2.0_f32.into()];
//! // SAFETY: the kernel touches only the first `count` values.
//! unsafe { stream.launch(&scale, Grid::covering(3, 64), &args)? };
//! stream.read(&buffer, &mut values)?;
//! assert_eq!(values, [2.0, 4.0, 6.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
mod device;
mod driver;
mod function;
mod kernels;
#[cfg(target_os = "linux")]
mod llvm;
mod loader;
mod memory;
mod physical;
mod program;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tilefeed_compute::driver::Context;
use tilefeed_compute::{Error, Facts};

use self::device::Device;
use self::driver::OpenCl;
use self::kernels::Sources;
use self::physical::Physical;
pub use self::program::Program;
use crate::Gpu;

/// No driver of the other systems is known to need this.
#[cfg(not(target_os = "linux"))]
mod llvm {
    pub(super) fn keeping_signals<T>(calls: impl FnOnce() -> T) -> T {
        calls()
    }

    pub(super) fn may_be_used_by(_: &str) -> bool {
        true
    }

    pub(super) fn taken_by_rocm() -> Option<String> {
        None
    }
}

/// The name of a device: `opencl`, `opencl:1` and so on.
#[doc(hidden)]
pub fn name(index: usize) -> String {
    crate::numbered("opencl", index)
}

/// How many devices there are, on all platforms. Discrete GPUs come first, then integrated ones.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if there is no loader, no driver or no device.
pub fn count() -> Result<usize, Error> {
    let devices = loader::installed().and_then(physical::devices);
    (devices.map(|all| all.len())).map_err(|reason| Error::unavailable(&name(0), reason))
}

/// Describes a device without opening it.
///
/// # Errors
/// As for [`open`].
pub fn facts(index: usize) -> Result<Facts, Error> {
    find(index).map(|physical| physical.facts)
}

/// Opens a device. A built-in kernel is compiled when it is first needed.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if it is not there or cannot run those kernels.
pub fn open(index: usize) -> Result<Gpu, Error> {
    start(name(index), find(index)?)
}

fn find(index: usize) -> Result<Physical, Error> {
    let found = loader::installed().and_then(|api| Physical::find(api, index));
    found.map_err(|reason| Error::unavailable(&name(index), reason))
}

fn start(name: String, physical: Physical) -> Result<Gpu, Error> {
    let driver = OpenCl(Arc::new(Device::open(name, physical)?));
    Ok(Gpu::new(Context::new(driver)?, Sources::default()))
}
