//! Any GPU with a Vulkan 1.2 driver, which is loaded at run time.
//!
//! A stream gathers its commands, and submits them at the next event. Streams take turns among the
//! queues of one family, so they overlap on a device that has several.
//!
//! A shader of your own takes storage buffers at the bindings of set 0, and then its push
//! constants, which is the order of a launch's arguments.
//!
//! ```no_run
//! use tilefeed_compute::driver::Grid;
//! use tilefeed_gpu::vulkan;
//!
//! // layout(local_size_x = 64) in;
//! // layout(binding = 0) buffer Values { float values[]; };
//! // layout(push_constant) uniform Scalars { uint count; float factor; };
//! let spirv = std::fs::read("scale.spv")?;
//! // What `sha256sum` printed when the shader was built.
//! let sha256 = std::fs::read_to_string("scale.spv.sha256")?;
//!
//! let gpu = vulkan::open(0)?;
//! // SAFETY: those bytes came from a compiler, for Vulkan 1.2.
//! let scale = unsafe { vulkan::load(gpu.context(), &spirv, &sha256[..64], "main")? };
//!
//! let mut values = [1.0_f32, 2.0, 3.0];
//! let (buffer, mut stream) = (gpu.context().allocate(12)?, gpu.context().stream()?);
//! stream.write(&values, &buffer)?;
//! let args = [(&buffer).into(), 3_u32.into(), 2.0_f32.into()];
//! // SAFETY: the shader touches only the first `count` values.
//! unsafe { stream.launch(&scale, Grid::covering(3, 64), &args)? };
//! stream.read(&buffer, &mut values)?;
//! assert_eq!(values, [2.0, 4.0, 6.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod device;
mod driver;
mod instance;
mod memory;
mod physical;
mod pipeline;
mod reflect;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tilefeed_compute::driver::Context;
use tilefeed_compute::{Error, Facts};

use self::device::Device;
use self::driver::Vulkan;
use self::instance::Instance;
pub use self::instance::Validation;
use self::physical::Physical;
use self::pipeline::Shaders;
pub use self::pipeline::{load, sha256};
use crate::Gpu;

/// The name of a device: `vulkan`, `vulkan:1` and so on.
#[doc(hidden)]
pub fn name(index: usize) -> String {
    crate::numbered("vulkan", index)
}

/// How many devices there are. Discrete GPUs come first, and software devices last.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if there is no loader or no driver.
pub fn count() -> Result<usize, Error> {
    let devices = Instance::new(None).and_then(|instance| instance.devices());
    Ok(devices
        .map_err(|reason| Error::unavailable(&name(0), reason))?
        .len())
}

/// Describes a device without opening it.
///
/// # Errors
/// As for [`open`].
pub fn facts(index: usize) -> Result<Facts, Error> {
    Ok(Physical::find(index, None)?.facts())
}

/// Opens a device.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if it is not there or is too old.
pub fn open(index: usize) -> Result<Gpu, Error> {
    start(Device::open(index, None)?)
}

/// Opens a device under the Khronos validation layer, with its checks of synchronisation on. The
/// layer's warnings and errors go to `validation`, up to those from closing the device.
///
/// # Errors
/// As for [`open`], and if the layer is not installed.
pub fn open_validated(index: usize, validation: &Validation) -> Result<Gpu, Error> {
    start(Device::open(index, Some(validation))?)
}

fn start(device: Device) -> Result<Gpu, Error> {
    let shaders = Shaders::for_device(&device);
    Ok(Gpu::new(Context::new(Vulkan(Arc::new(device)))?, shaders))
}
