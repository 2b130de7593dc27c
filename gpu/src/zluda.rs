//! AMD GPUs through ZLUDA: the [CUDA back end](crate::cuda) on another driver library.
//!
//! Every operation runs. There are no tensor-core kernels, inboxes or memory pools, and
//! [`Cuda::lacks`](crate::cuda::Cuda::lacks) says why.
//!
//! ```no_run
//! let gpu = tilefeed_gpu::zluda::open(0)?;
//! let cuda = tilefeed_gpu::cuda::Cuda::of(gpu.context()).unwrap();
//! println!("{:#?}", cuda.lacks());
//! # Ok::<(), tilefeed_compute::Error>(())
//! ```

#![allow(unsafe_code)]

use std::sync::OnceLock;

use tilefeed_compute::{Error, Facts};

use crate::Gpu;
use crate::cuda::Library;
use crate::native::{Vendor, table};

const VARIABLE: &str = "TILEFEED_ZLUDA_LIBRARY";

/// On Linux its file has a name of its own, to which `libcuda.so` is a link.
const USUAL: &[&str] = match cfg!(windows) {
    true => &[r"C:\Program Files\zluda\nvcuda.dll"],
    false => &[
        "libnvcuda.so",
        "/opt/zluda/libnvcuda.so",
        "/usr/local/zluda/libnvcuda.so",
    ],
};

/// The library that `TILEFEED_ZLUDA_LIBRARY` names; or else the installed CUDA driver, if that is
/// ZLUDA; or else `libnvcuda.so`, on the loader's path or in `/opt/zluda` or `/usr/local/zluda`.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if it is missing, is not ZLUDA or finds no device.
pub fn library() -> Result<Library, Error> {
    static LOADED: OnceLock<Library> = OnceLock::new();
    if let Some(library) = LOADED.get() {
        return Ok(library.clone());
    }
    let posing = table::named_by(VARIABLE).is_none().then(Library::installed);
    let library = match posing {
        Some(Ok(library)) if library.is_zluda() => library,
        // SAFETY: whoever installed or named the library vouches for it, as for any that is linked.
        _ => unsafe { Library::first_of(Vendor::Zluda, &table::candidates(VARIABLE, USUAL))? },
    };
    if !library.is_zluda() {
        let reason = "the library is a CUDA driver, but not ZLUDA";
        return Err(Error::unavailable("zluda", reason));
    }
    Ok(LOADED.get_or_init(|| library).clone())
}

/// How many devices ZLUDA has.
///
/// # Errors
/// As [`library`].
pub fn count() -> Result<usize, Error> {
    Ok(library()?.devices())
}

/// Describes a device without opening it.
///
/// # Errors
/// As [`library`], or if there is no such device.
pub fn facts(index: usize) -> Result<Facts, Error> {
    library()?.facts(index)
}

/// Opens a device, with the built-in kernels that ZLUDA can run.
///
/// # Errors
/// [`Error::Unavailable`], with the reason, if ZLUDA or the device is not there, or it does not
/// take the kernels.
pub fn open(index: usize) -> Result<Gpu, Error> {
    library()?.open(index)?.gpu().map_err(|error| {
        let needed = Vendor::Zluda.oldest().1;
        let reason = format!("the built-in kernels do not load, and {needed}: {error}");
        Error::unavailable(&name(index), reason)
    })
}

/// The name of a device: `zluda`, `zluda:1` and so on.
#[doc(hidden)]
pub fn name(index: usize) -> String {
    Vendor::Zluda.name(index)
}
