//! The list of back ends. This crate is the only one that knows them all.

use tilefeed_cpu::Kernels;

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
    let cpu = Kernels::all().map(|(name, kernels)| Device {
        name: format!("cpu-{name}"),
        kind: DeviceKind::Compute,
        reason: kernels.err().map(str::to_owned),
    });
    io.chain([spdk]).chain(cpu).collect()
}
