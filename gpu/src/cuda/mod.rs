//! NVIDIA GPUs, through a driver that is loaded at run time.
//!
//! [`open`] gives a device with every operation. A [`Cuda`] is the level below: its
//! [`context`](Cuda::context) has the memory, streams and events, and it adds what only CUDA has.
//!
//! ```no_run
//! use tilefeed_compute::driver::{Grid, Param};
//! use tilefeed_gpu::cuda::Library;
//!
//! let cuda = Library::installed()?.open(0)?;
//! let source = r#"extern "C" __global__ void scale(float* x, float by) {
//!     x[threadIdx.x] *= by;
//! }"#;
//! let scale = cuda.compile(source, &[])?.kernel("scale", &[Param::Buffer, Param::F32])?;
//!
//! let (x, mut stream) = (cuda.context().allocate(12)?, cuda.context().stream()?);
//! let args = [(&x).into(), 2.0_f32.into()];
//! // SAFETY: three threads touch three floats.
//! let double = cuda.capture(|s| unsafe { s.launch(&scale, Grid::covering(3, 3), &args) })?;
//!
//! let mut values = [1.0_f32, 2.0, 3.0];
//! stream.write(&values, &x)?;
//! double.replay(&mut stream)?;
//! double.replay(&mut stream)?;
//! stream.read(&x, &mut values)?;
//! assert_eq!(values, [4.0, 8.0, 12.0]);
//! # Ok::<(), tilefeed_compute::Error>(())
//! ```
//!
//! # Beside an engine
//!
//! A call leaves the thread's current context as it found it, and spoils no capture in progress.
//! Only these may wait for work that they were not asked about: opening, loading code,
//! [`Cuda::trim`], dropping the last thing that belongs to the context, an allocation that
//! would otherwise fail, and on a GPU without memory pools, giving device memory back.

mod device;
mod inbox;
mod kernels;
mod library;
mod nvrtc;
mod ptx;

use tilefeed_compute::{Error, Facts};

pub use self::device::Cuda;
pub use self::inbox::{Inbox, Outcome};
pub use self::library::Library;
use crate::Gpu;
use crate::native::Vendor;
pub use crate::native::{Graph, Module};

/// How many devices the installed driver has.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if there is no driver, it has none, or it is
/// [ZLUDA](crate::zluda).
pub fn count() -> Result<usize, Error> {
    Ok(nvidias()?.devices())
}

/// Describes a device of the installed driver without opening it.
///
/// # Errors
/// As [`Library::facts`], or if there is no driver.
pub fn facts(index: usize) -> Result<Facts, Error> {
    nvidias()?.facts(index)
}

/// Opens a device of the installed driver, with the built-in kernels.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if the driver or the device is not there.
pub fn open(index: usize) -> Result<Gpu, Error> {
    nvidias()?.open(index)?.gpu()
}

/// The name of a device: `cuda`, `cuda:1` and so on.
#[doc(hidden)]
pub fn name(index: usize) -> String {
    Vendor::Cuda.name(index)
}

/// The installed driver, unless that would list ZLUDA's devices a second time.
fn nvidias() -> Result<Library, Error> {
    let library = Library::installed()?;
    if library.is_zluda() {
        let reason = "the driver is ZLUDA, whose devices are named zluda";
        return Err(Error::unavailable("cuda", reason));
    }
    Ok(library)
}
