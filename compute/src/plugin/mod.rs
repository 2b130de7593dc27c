//! Back ends from outside: signed shared libraries that implement `tilefeed_plugin.h`.
//!
//! A plugin loads only if an [`AllowList`] has its name and a key that signed it. **A loaded plugin
//! is trusted code**: it can do whatever the process can, and the libraries that it links are not
//! checked.
//!
//! ```no_run
//! use tilefeed_compute::plugin::AllowList;
//! use tilefeed_compute::{Matrix, Metric};
//!
//! let faiss = AllowList::read("plugins.toml")?.load("faiss")?.open()?;
//! let rows = Matrix::new(&[0.0, 0.0, 3.0, 4.0, 1.0, 1.0], 2)?;
//! let index = faiss.index_rows("hnsw:m=16", Metric::L2, rows.into())?;
//! let found = index.search(Matrix::new(&[3.0, 3.0], 2)?, 1, "ef_search=64")?;
//! assert_eq!(found[0][0].id, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`PluginDevice`]'s operations are exact, as those of any [`Device`](crate::Device) are. Only an
//! [`Index`] approximates.

mod abi;
mod allow;
mod answers;
mod arguments;
mod device;
#[cfg_attr(not(target_os = "linux"), path = "no_image.rs")]
mod image;
mod index;
mod library;
mod refusal;
mod signature;

use std::sync::Arc;

pub use self::allow::{AllowList, Allowed, ListError};
pub use self::device::PluginDevice;
pub use self::index::Index;
use self::library::Library;
pub use self::refusal::Refusal;
use crate::lease::Lease;
use crate::{Backend, Error};

/// The version of `tilefeed_plugin.h` that this library speaks.
pub const ABI_VERSION: u64 = abi::TFP_ABI;

/// A plugin that was verified and loaded. Its code stays until the process ends.
#[derive(Clone, Debug)]
pub struct Plugin {
    library: Arc<Library>,
    allowed: Allowed,
}

impl Plugin {
    /// Opens its device, with the settings and the device memory that the allow-list gives it.
    ///
    /// # Errors
    /// If a setting is wrong, or the plugin finds no device.
    pub fn open(&self) -> Result<PluginDevice, Error> {
        PluginDevice::open(self, None)
    }

    /// Like [`open`](Self::open), but the device may allocate as much as `lease` has, and holds the
    /// lease until it closes. Take that from the ledger of the accelerator that the plugin uses.
    ///
    /// # Errors
    /// As `open`.
    pub fn open_under(&self, lease: Lease) -> Result<PluginDevice, Error> {
        PluginDevice::open(self, Some(lease))
    }

    /// For a [`Registry`](crate::Registry). It is offered for the families in which it has an
    /// operation, so one that has only indexes is never picked.
    pub fn backend(&self) -> Backend {
        let plugin = self.clone();
        let backend = Backend::new(&self.library.name, move || plugin.open());
        let backend = backend.families(&self.library.families());
        (self.allowed.priority.into_iter()).fold(backend, Backend::priority)
    }
}
