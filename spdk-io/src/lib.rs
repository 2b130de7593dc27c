//! Polled NVMe queues on SPDK's user-space driver, over PCIe and NVMe/TCP.
//!
//! [`Spdk`] is a [`Storage`] whose paths are addresses, and whose files are namespaces:
//!
//! - `nvme:tcp:HOST:PORT/NQN[/NSID]`
//! - `nvme:pcie:0000:01:00.0[/NSID]`
//!
//! The `spdk` feature links the SPDK that pkg-config finds. Without it the crate needs no SDK and
//! has the same interface, and [`probe`] and every attempt to open say why SPDK is missing.
//!
//! ```
//! use std::path::Path;
//! use tilefeed_block_io::Storage;
//! use tilefeed_spdk_io::{Spdk, SpdkOptions, is_address, probe};
//!
//! fn first_sector(address: &Path) -> std::io::Result<[u8; 512]> {
//!     let namespace = Spdk::new(SpdkOptions::new()).open(address)?;
//!     let mut sector = [0; 512];
//!     namespace.read_exact_at(&mut sector, 0)?;
//!     Ok(sector)
//! }
//!
//! match probe() {
//!     Ok(version) => println!("linked with {version}"),
//!     Err(reason) => println!("{reason}"),
//! }
//! let unfinished = Path::new("nvme:tcp:127.0.0.1:4420");
//! assert!(is_address(unfinished));
//! assert!(first_sector(unfinished).unwrap_err().to_string().contains("no NQN"));
//! ```

mod address;
mod options;

// The unit tests run the driver on a stand-in for the shim. No feature selects the stand-in, so
// no other build can contain it.
#[cfg(any(feature = "spdk", test))]
mod driver;
#[cfg(not(any(feature = "spdk", test)))]
#[path = "missing.rs"]
mod driver;
#[cfg(test)]
#[path = "../../block-io/tests/conformance/suite.rs"]
mod suite;

use std::io;
use std::path::Path;
use std::sync::Arc;

use tilefeed_block_io::{File, Queue, QueueOptions, Storage};

use crate::address::Address;
pub use crate::address::is_address;
pub use crate::options::SpdkOptions;

/// Says which SPDK is linked. It starts nothing.
///
/// # Errors
///
/// With the reason, if there is none.
pub fn probe() -> Result<String, String> {
    driver::version()
}

/// NVMe namespaces, driven from user space.
///
/// It starts nothing until first used. SPDK's environment then lasts as long as the process, and
/// a controller stays attached while any file or queue uses it, through this `Spdk` or another.
///
/// A file is a whole namespace. [`create`](Storage::create) opens one for writing as it is, and
/// [`publish`](Storage::publish) flushes it.
///
/// A queue may span namespaces of several controllers, and has one queue pair on each. When a
/// controller is lost, its requests fail in their completions until it has been reconnected, and
/// the others go on.
///
/// In a child that was forked after first use, everything fails at once.
#[derive(Clone, Debug, Default)]
pub struct Spdk {
    options: SpdkOptions,
}

impl Spdk {
    /// A storage with these options, which are checked when it is first used.
    #[must_use]
    pub fn new(options: SpdkOptions) -> Self {
        Self { options }
    }

    fn namespace(&self, path: &Path, writable: bool) -> io::Result<Arc<dyn File>> {
        let address = Address::parse(path)?;
        self.options.check()?;
        driver::open(&address, writable, &self.options)
    }
}

impl Storage for Spdk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.namespace(path, false)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.namespace(path, true)
    }

    fn publish(&self, file: &dyn File) -> io::Result<()> {
        driver::publish(file)
    }

    fn queue(&self, files: &[Arc<dyn File>], options: QueueOptions) -> io::Result<Box<dyn Queue>> {
        self.options.check()?;
        driver::queue(files, options, &self.options)
    }
}

/// The caller asked for something that can never work.
fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}
