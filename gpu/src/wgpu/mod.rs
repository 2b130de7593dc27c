//! Metal on Apple's systems, DirectX 12 on Windows and Vulkan elsewhere, all through wgpu.
//!
//! wgpu has one queue, so streams keep their order but do not overlap. It lends out no memory that
//! stays mapped, so pinned memory is plain memory, and each transfer costs one more copy.
//!
//! A shader of your own takes the buffers that it uses in group 0, in order of binding, and then
//! the numbers of its `var<immediate>`.
//!
//! ```no_run
//! use tilefeed_compute::driver::Grid;
//! use tilefeed_gpu::wgpu;
//!
//! const SCALE: &str = "
//!     struct Scalars { count: u32, factor: f32 }
//!     var<immediate> s: Scalars;
//!     @group(0) @binding(0) var<storage, read_write> values: array<f32>;
//!
//!     @compute @workgroup_size(64)
//!     fn main(@builtin(global_invocation_id) id: vec3<u32>) {
//!         if id.x < s.count { values[id.x] *= s.factor; }
//!     }";
//!
//! let gpu = wgpu::open(0)?;
//! let scale = wgpu::load(gpu.context(), SCALE, "main")?;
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

mod adapter;
mod device;
mod driver;
mod host;
mod pipeline;
mod reflect;
mod stream;
#[cfg(test)]
mod tests;
mod transfer;

use std::pin::pin;
use std::task::{self, Poll, Waker};

use tilefeed_compute::driver::Context;
use tilefeed_compute::{Error, Facts};

use self::adapter::Adapter;
use self::device::Device;
use self::driver::Wgpu;
use self::pipeline::Shaders;
pub use self::pipeline::load;
use crate::Gpu;

/// The name of a device: `wgpu`, `wgpu:1` and so on.
#[doc(hidden)]
pub fn name(index: usize) -> String {
    crate::numbered("wgpu", index)
}

/// How many devices there are. Discrete GPUs come first, and software devices last.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if there is none.
pub fn count() -> Result<usize, Error> {
    let all = adapter::all().map_err(|reason| Error::unavailable(&name(0), reason))?;
    Ok(all.len())
}

/// Describes a device without opening it. wgpu does not tell how much memory it has.
///
/// # Errors
/// As for [`open`].
pub fn facts(index: usize) -> Result<Facts, Error> {
    Ok(Adapter::find(index)?.facts())
}

/// Opens a device.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if it is not there or cannot run the kernels.
pub fn open(index: usize) -> Result<Gpu, Error> {
    let adapter = Adapter::find(index)?;
    let driver = Wgpu::new(Device::open(&adapter)?)?;
    Ok(Gpu::new(Context::new(driver)?, Shaders::on(&adapter)))
}

/// wgpu's calls are asynchronous for the sake of browsers. Elsewhere they have ended on return.
fn now<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let mut context = task::Context::from_waker(Waker::noop());
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut context) {
            return value;
        }
        std::thread::yield_now();
    }
}
