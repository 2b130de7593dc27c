//! The list of back ends. This crate is the only one that knows them all.

use tilefeed_cpu::Kernels;

const IPUS: [&str; 2] = ["ipu", "ipu-sim"];

/// What a back end does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// Reads pages.
    Io,
    /// Decodes and pools rows.
    Compute,
}

/// A back end, and whether it works in this process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// Its name, such as `uring` or `cpu-avx2`.
    pub name: String,
    /// What it does.
    pub kind: DeviceKind,
    /// Why it does not work; `None` if it does.
    pub reason: Option<String>,
}

impl std::fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(match self {
            Self::Io => "io",
            Self::Compute => "compute",
        })
    }
}

/// Tries every back end. Those that stand in for one another are listed best first.
pub fn devices() -> Vec<Device> {
    let io = tilefeed_block_io::probe().into_iter().map(|found| Device {
        name: found.name.to_owned(),
        kind: DeviceKind::Io,
        reason: found.reason,
    });
    let spdk = Device {
        name: "spdk".to_owned(),
        kind: DeviceKind::Io,
        reason: tilefeed_spdk_io::probe().err(),
    };
    // `cpu` is the device to ask for. It runs the first of the kernels below it that works.
    let kernels = Kernels::all().map(|(name, kernels)| (format!("cpu-{name}"), kernels));
    let cpu = [("cpu".to_owned(), Ok(Kernels::best()))]
        .into_iter()
        .chain(kernels);
    let cpu = cpu.map(|(name, kernels)| Device {
        name,
        kind: DeviceKind::Compute,
        reason: kernels.err().map(str::to_owned),
    });
    let ipus = IPUS.map(|name| Device {
        name: name.to_owned(),
        kind: DeviceKind::Compute,
        reason: why_missing(name),
    });
    io.chain([spdk]).chain(cpu).chain(ipus).collect()
}

#[cfg(not(feature = "ipu"))]
fn why_missing(_: &str) -> Option<String> {
    Some("built without the `ipu` feature".to_owned())
}

#[cfg(feature = "ipu")]
fn why_missing(name: &str) -> Option<String> {
    open_device(name).err().map(|error| match error {
        tilefeed_compute::Error::Unavailable { reason, .. } => reason,
        other => other.to_string(),
    })
}

/// Opens the compute device `cpu`, `ipu-sim` or `ipu`. No other takes its place.
///
/// # Errors
/// If there is no such device, or it is missing for the reason that [`devices`] gives.
#[cfg(feature = "ipu")]
pub fn open_device(
    name: &str,
) -> Result<std::sync::Arc<dyn tilefeed_compute::Device>, tilefeed_compute::Error> {
    use std::sync::Arc;

    use tilefeed_compute::{Cpu, Error};
    use tilefeed_ipu::{Ipu, Target};

    let target = match name {
        "cpu" => return Ok(Arc::new(Cpu::new())),
        "ipu-sim" => Target::simulator(),
        "ipu" => Target::poplar().map_err(|cause| Error::unavailable(name, cause.to_string()))?,
        _ => {
            return Err(Error::unavailable(
                name,
                "the names are cpu, ipu-sim and ipu",
            ));
        }
    };
    Ok(Arc::new(Ipu::new(target)))
}
