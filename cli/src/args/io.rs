//! Choosing the I/O back end that reaches a store.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use tilefeed::internal::DriveSet;
use tilefeed::io::{Backend, Host, Storage};
use tilefeed::spdk::{self, Spdk, SpdkOptions};
use tilefeed::{Store, StoreOptions};

use super::{number, size};
use crate::output::resolve;
use crate::ui;

const ADDRESSES: &str = "nvme:pcie:0000:01:00.0 or nvme:tcp:HOST:PORT/NQN";

/// Which I/O back end to use.
#[derive(Clone, Debug, Args)]
pub(crate) struct Io {
    /// The I/O back end. One that is named works or fails; `auto` says when it falls back, and
    /// takes SPDK for an nvme: address
    #[arg(long = "io", value_name = "BACKEND", value_enum, default_value_t)]
    name: IoName,
    /// The longest that attaching an nvme: drive, or one command, may take [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = number(0.001..=3600.0), hide_short_help = true)]
    nvme_timeout: Option<f64>,
    /// The name to give an NVMe/TCP target that admits only known hosts
    #[arg(long, value_name = "NQN", hide_short_help = true)]
    nvme_host_nqn: Option<String>,
    /// SPDK's limit on all buffers when it has no huge pages [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size, hide_short_help = true)]
    nvme_memory: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum IoName {
    #[default]
    Auto,
    Uring,
    Pread,
    Spdk,
}

impl Io {
    /// The file layer that reaches all drives of `store`.
    pub(crate) fn storage(&self, store: &Path) -> Result<Arc<dyn Storage>> {
        let drives = DriveSet::parse(store)?;
        let (addresses, files): (Vec<&Path>, Vec<&Path>) = drives
            .paths()
            .iter()
            .partition(|path| spdk::is_address(path));
        let mut seen = HashSet::new();
        if let Some(twin) = files.iter().find(|path| !seen.insert(resolve(path))) {
            bail!("{}: {} is named twice", store.display(), twin.display());
        }
        Ok(match (self.name, addresses.first(), files.first()) {
            (_, Some(_), Some(_)) => bail!("{}: mixes nvme: addresses with files", store.display()),
            (IoName::Auto | IoName::Spdk, Some(_), _) => {
                Arc::new(Spdk::new(self.spdk_options(&addresses)))
            }
            (_, Some(address), _) => bail!(
                "{}: only --io spdk reaches an nvme: address",
                address.display()
            ),
            (IoName::Spdk, ..) => bail!(
                "{}: --io spdk needs an address such as {ADDRESSES}",
                store.display()
            ),
            (IoName::Auto, ..) => Arc::new(Host::new(Backend::Auto)),
            (IoName::Uring, ..) => Arc::new(Host::new(Backend::Uring)),
            (IoName::Pread, ..) => Arc::new(Host::new(Backend::Pread)),
        })
    }

    fn spdk_options(&self, addresses: &[&Path]) -> SpdkOptions {
        let is_pcie = |address: &&Path| address.to_string_lossy().starts_with("nvme:pcie:");
        let mut options = SpdkOptions::new().pcie(addresses.iter().any(is_pcie));
        if let Some(seconds) = self.nvme_timeout {
            options = options.timeout(Duration::from_secs_f64(seconds));
        }
        if let Some(nqn) = &self.nvme_host_nqn {
            options = options.host_nqn(nqn);
        }
        if let Some(bytes) = self.nvme_memory {
            options = options.memory_bytes(bytes as u64);
        }
        options
    }

    /// The way to open `path`.
    pub(crate) fn options(&self, path: &Path, cache_bytes: usize) -> Result<StoreOptions> {
        crate::shards::refuse_map(path)?;
        Ok(StoreOptions::new()
            .cache_bytes(cache_bytes)
            .storage(self.storage(path)?))
    }

    /// Opens a store, and warns of what it had to do without.
    pub(crate) fn open(&self, path: &Path, cache_bytes: usize) -> Result<Store> {
        Ok(self
            .options(path, cache_bytes)?
            .open(path)
            .inspect(warn_of_trouble)?)
    }
}

pub(super) fn warn_of_trouble(store: &Store) {
    for cause in store.drives().into_iter().filter_map(|drive| drive.trouble) {
        ui::warn(format_args!("going on without a mirror: {cause}"));
    }
    for table in store.tables() {
        if let pages @ 1.. = table.footprint().damaged_pinned_pages {
            ui::warn(format_args!(
                "{pages} pinned pages of {:?} are damaged; run `tilefeed verify`",
                table.name()
            ));
        }
    }
}
