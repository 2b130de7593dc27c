//! What a user may choose.

use std::io;
use std::time::Duration;

use crate::address::check_nqn;
use crate::invalid;

/// How to start SPDK and reach drives.
///
/// The first use in a process settles [`pcie`](Self::pcie) and
/// [`memory_bytes`](Self::memory_bytes). The others are settled for a controller by whoever opens
/// it first, until it is closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpdkOptions {
    pub(crate) timeout: Duration,
    pub(crate) memory_bytes: u64,
    pub(crate) pcie: bool,
    pub(crate) host_nqn: Option<String>,
}

impl SpdkOptions {
    /// The defaults.
    #[must_use]
    pub const fn new() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            memory_bytes: 1 << 30,
            pcie: false,
            host_nqn: None,
        }
    }

    /// How long a drive may take to attach or to finish a command: 100 ms to an hour, and 10 s
    /// by default. A command that takes longer resets the connection.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The most memory for all queues together when there are no huge pages: 64 MiB to 64 GiB,
    /// and 1 GiB by default. Only the part in use is resident.
    #[must_use]
    pub fn memory_bytes(mut self, bytes: u64) -> Self {
        self.memory_bytes = bytes;
        self
    }

    /// Starts SPDK with huge pages and the PCI bus even if the first address is a TCP one. By
    /// default that address decides, and a process that begins with TCP cannot go on to PCIe.
    #[must_use]
    pub fn pcie(mut self, pcie: bool) -> Self {
        self.pcie = pcie;
        self
    }

    /// The name to give to targets that admit only known hosts. The default is random.
    #[must_use]
    pub fn host_nqn(mut self, nqn: impl Into<String>) -> Self {
        self.host_nqn = Some(nqn.into());
        self
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        let (timeout, bytes) = (self.timeout, self.memory_bytes);
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&timeout) {
            return Err(invalid(format!(
                "SPDK's timeout must be 100 ms to an hour, not {timeout:?}"
            )));
        }
        if !(64 << 20..=64 << 30).contains(&bytes) {
            return Err(invalid(format!(
                "SPDK's memory must be 64 MiB to 64 GiB, not {bytes} bytes"
            )));
        }
        let named = self.host_nqn.as_deref().map_or(Ok(()), check_nqn);
        named.map_err(|cause| invalid(format!("bad host name for SPDK: {cause}")))
    }
}

impl Default for SpdkOptions {
    fn default() -> Self {
        Self::new()
    }
}
