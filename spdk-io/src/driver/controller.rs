//! An attached controller.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::ErrorKind;
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::time::Duration;

use tilefeed_block_io::ALIGNMENT;

use super::environment::{Environment, complaint};
use super::fault::Fault;
use super::target::Target;
use super::{lock, shim};
use crate::SpdkOptions;

/// Longer commands gain nothing, and this many sectors fit a command's 16-bit count.
const TRANSFER_BYTES_MAX: u32 = 1 << 20;

/// Detached when dropped. Queue pairs hold it in an `Arc`, so they go first.
#[derive(Debug)]
pub(super) struct Controller {
    raw: Mutex<NonNull<spdk_sys::Controller>>,
    timeout: Duration,
}

// SAFETY: SPDK ties a controller to no thread.
unsafe impl Send for Controller {}
// SAFETY: the pointer is used only under its lock.
unsafe impl Sync for Controller {}

/// A namespace that can be used: its sectors are a power of two from 512 bytes to [`ALIGNMENT`],
/// with no metadata.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    id: u32,
    bytes: u64,
    sector_shift: u32,
    /// A whole number of sectors, and at least one.
    transfer_bytes: u32,
    identity: spdk_sys::Identity,
}

impl Shape {
    pub(super) fn id(&self) -> u32 {
        self.id
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn sector_shift(&self) -> u32 {
        self.sector_shift
    }

    pub(super) fn transfer_bytes(&self) -> u32 {
        self.transfer_bytes
    }

    /// Whether this is the same namespace, and takes every command that was right for `old`.
    pub(super) fn continues(&self, old: &Self) -> bool {
        (self.identity, self.sector_shift) == (old.identity, old.sector_shift)
            && self.bytes >= old.bytes
            && self.transfer_bytes >= old.transfer_bytes
    }
}

impl Controller {
    /// `target` must not be attached already: SPDK would hand out the same controller again.
    /// Each keeper holds its target's turn to make sure.
    pub(super) fn attach(
        _: Environment,
        target: &Target,
        options: &SpdkOptions,
    ) -> Result<Self, Fault> {
        let timeout = options.timeout;
        target.knock(timeout)?;
        let text = |text: &str| {
            CString::new(text).map_err(|_| Fault::new(ErrorKind::InvalidInput, "a name has a NUL"))
        };
        let id = text(&target.transport_id())?;
        let host = options.host_nqn.as_deref().map(text).transpose()?;
        let host = host.as_deref().map_or(ptr::null(), |name| name.as_ptr());
        let timeout_ms = u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX);
        // SAFETY: the environment has started, and both strings outlive the call.
        let raw = unsafe { shim::spdk_shim_attach(id.as_ptr(), host, timeout_ms) };
        let raw = NonNull::new(raw).ok_or_else(|| complaint(target.refusal()))?;
        let raw = Mutex::new(raw);
        Ok(Self { raw, timeout })
    }

    /// Lends the pointer, which is live and nobody else's until `call` returns.
    pub(super) fn with<T>(&self, call: impl FnOnce(*mut spdk_sys::Controller) -> T) -> T {
        let raw = lock(&self.raw);
        call(raw.as_ptr())
    }

    /// Keeps the connection alive, and says whether it is.
    pub(super) fn tend(&self) -> Result<(), Fault> {
        // SAFETY: `with` lends an attached controller to this thread alone.
        match self.with(|raw| unsafe { shim::spdk_shim_tend(raw) }) {
            0 => Ok(()),
            code if code == -libc::ETIMEDOUT => Err(Fault::silent(self.timeout)),
            _ => Err(Fault::lost()),
        }
    }

    /// Fails the controller for good, and says whether it is now sure to leave memory alone.
    pub(super) fn halt(&self) -> bool {
        // SAFETY: `with` lends an attached controller, and halting twice is allowed.
        self.with(|raw| unsafe { shim::spdk_shim_halt(raw) }) == 0
    }

    pub(super) fn shape(&self, id: u32) -> Result<Shape, Fault> {
        let (mut sectors, mut sector, mut metadata, mut transfer) = (0, 0, 0, 0);
        let mut identity = [0; _];
        // SAFETY: `with` lends an attached controller, and each result has a local of its type.
        let code = self.with(|raw| unsafe {
            shim::spdk_shim_namespace(
                raw,
                id,
                &raw mut sectors,
                &raw mut sector,
                &raw mut metadata,
                &raw mut transfer,
                &raw mut identity,
            )
        });
        let problem = if code == -libc::ENOENT {
            return Err(self.no_namespace(id));
        } else if code != 0 {
            "is zoned, or has another command set that is not plain blocks".to_owned()
        } else if !sector.is_power_of_two() || !(512..=ALIGNMENT).contains(&(sector as usize)) {
            format!("has sectors of {sector} bytes; format it with 512 to {ALIGNMENT}")
        } else if metadata != 0 {
            format!("has {metadata} bytes of metadata in each sector; format it with none")
        } else if transfer < sector {
            format!("moves at most {transfer} bytes at once, which is less than a sector")
        } else {
            return Ok(Shape {
                id,
                bytes: sectors.saturating_mul(sector.into()),
                sector_shift: sector.ilog2(),
                transfer_bytes: transfer.min(TRANSFER_BYTES_MAX) / sector * sector,
                identity,
            });
        };
        let message = format!("namespace {id} {problem}");
        Err(Fault::new(ErrorKind::Unsupported, message))
    }

    fn no_namespace(&self, id: u32) -> Fault {
        const LISTED: usize = 8;
        let next = |&after: &u32| {
            // SAFETY: `with` lends an attached controller, and `after` is 0 or its last answer.
            let id = self.with(|raw| unsafe { shim::spdk_shim_next_namespace(raw, after) });
            (id != 0).then_some(id)
        };
        let active = std::iter::successors(next(&0), next).take(LISTED + 1);
        let mut names: Vec<_> = active.map(|id| id.to_string()).collect();
        if let Some(last) = names.get_mut(LISTED) {
            "...".clone_into(last);
        } else if names.is_empty() {
            names.push("none".to_owned());
        }
        let message = format!(
            "there is no namespace {id}; the drive has {}",
            names.join(", ")
        );
        Fault::new(ErrorKind::NotFound, message)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        // SAFETY: an open pair would hold this value alive, and the pointer is not used again.
        self.with(|raw| unsafe { shim::spdk_shim_detach(raw) });
    }
}
