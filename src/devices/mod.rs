//! The list of back ends. This crate is the only one that knows them all.

#[cfg(feature = "compute")]
mod accelerators;
#[cfg(feature = "compute")]
mod group;
mod kinds;

use tilefeed_cpu::Kernels;

#[cfg(feature = "plugins")]
pub(crate) use self::accelerators::built_in;
#[cfg(feature = "compute")]
pub use self::accelerators::{backend, backends, open_device, registry};

/// What a back end does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// Reads pages.
    Io,
    /// Pools and searches rows.
    Compute,
}

/// A back end, and whether it works in this process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its name, such as `uring`, `cpu-avx2` or `cuda:1`.
    pub name: String,
    /// What it does.
    pub kind: DeviceKind,
    /// Why it does not work, in one line; `None` if it does.
    pub reason: Option<String>,
    /// What a compute device that works says of itself.
    #[cfg(feature = "compute")]
    pub facts: Option<tilefeed_compute::Facts>,
}

impl DeviceInfo {
    fn new(name: &str, kind: DeviceKind, reason: Option<String>) -> Self {
        // A driver's own words may run over several lines.
        let one_line = |reason: String| reason.split_whitespace().collect::<Vec<_>>().join(" ");
        Self {
            name: name.to_owned(),
            kind,
            reason: reason.map(one_line),
            #[cfg(feature = "compute")]
            facts: None,
        }
    }
}

impl std::fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(match self {
            Self::Io => "io",
            Self::Compute => "compute",
        })
    }
}

/// Tries every back end, by opening and closing it. Those that stand in for one another are listed
/// best first.
pub fn devices() -> Vec<DeviceInfo> {
    let io = tilefeed_block_io::probe().into_iter();
    let io = io.map(|found| DeviceInfo::new(found.name, DeviceKind::Io, found.reason));
    let spdk = DeviceInfo::new("spdk", DeviceKind::Io, tilefeed_spdk_io::probe().err());
    io.chain([spdk]).chain(compute_devices()).collect()
}

/// `cpu` is the device to ask for. It runs the first of the instruction sets after it that works.
fn cpus() -> impl Iterator<Item = (String, Result<Kernels, &'static str>)> {
    let sets = Kernels::all().map(|(name, kernels)| (format!("cpu-{name}"), kernels));
    std::iter::once(("cpu".to_owned(), Ok(Kernels::best()))).chain(sets)
}

#[cfg(not(feature = "compute"))]
fn compute_devices() -> impl Iterator<Item = DeviceInfo> {
    let cpus = cpus().map(|(name, kernels)| (name, kernels.err().map(str::to_owned)));
    let others = (kinds::KINDS.iter()).map(|kind| (kind.name.to_owned(), Some(kind.not_built())));
    (cpus.chain(others)).map(|(name, reason)| DeviceInfo::new(&name, DeviceKind::Compute, reason))
}

#[cfg(feature = "compute")]
fn compute_devices() -> impl Iterator<Item = DeviceInfo> {
    let cpus = cpus().filter_map(|(name, _)| backend(&name));
    cpus.chain(backends()).map(|backend| {
        let (facts, reason) = match backend.open().and_then(|opened| opened.facts()) {
            Ok(facts) => (Some(facts), None),
            Err(tilefeed_compute::Error::Unavailable { reason, .. }) => (None, Some(reason)),
            Err(error) => (None, Some(error.to_string())),
        };
        DeviceInfo {
            facts,
            ..DeviceInfo::new(backend.name(), DeviceKind::Compute, reason)
        }
    })
}
