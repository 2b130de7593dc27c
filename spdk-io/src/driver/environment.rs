//! SPDK's environment, which starts once in a process and never stops.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::io::{self, ErrorKind};
use std::sync::{Mutex, OnceLock, mpsc};

use tilefeed_core::host::{Process, Thread};

use super::fault::Fault;
use super::{lock, machine, shim};
use crate::SpdkOptions;

/// Set before `STARTED` is first locked, since a fork may copy that lock while it is held.
static OWNER: OnceLock<Process> = OnceLock::new();
/// A failure is kept too: DPDK cannot try twice.
static STARTED: Mutex<Option<Result<Environment, Fault>>> = Mutex::new(None);

/// Proof that the environment was started, by this process or one that it was forked from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Environment {
    process: Process,
    /// The fixed amount of ordinary memory, or `None` for huge pages and PCIe.
    memory_mib: Option<c_int>,
}

impl Environment {
    pub(super) fn start(options: &SpdkOptions, for_pcie: bool) -> io::Result<Self> {
        let process = Process::current();
        OWNER.get_or_init(|| process);
        Self::check_not_inherited()?;

        let mut started = lock(&STARTED);
        let environment = match &*started {
            Some(outcome) => outcome.clone()?,
            None => {
                let pcie = for_pcie || options.pcie;
                if pcie {
                    machine::check_huge_pages(machine::root())?;
                }
                let mib = c_int::try_from(options.memory_bytes >> 20).unwrap_or(c_int::MAX);
                let environment = Self {
                    process,
                    memory_mib: (!pcie).then_some(mib),
                };
                started.insert(environment.launch()?).clone()?
            }
        };
        if for_pcie && environment.memory_mib.is_some() {
            return Err(io::Error::new(
                ErrorKind::Unsupported,
                "SPDK was started for TCP alone, with no huge pages; open a PCIe address first, \
                 or set `SpdkOptions::pcie`",
            ));
        }
        Ok(environment)
    }

    /// Starting pins the thread that does it, so that is a thread of our own, whose blocked
    /// signals DPDK's thread inherits. The outer error means that nothing was tried.
    fn launch(self) -> io::Result<Result<Self, Fault>> {
        let start = move || {
            let (pcie, mib) = (self.memory_mib.is_none(), self.memory_mib.unwrap_or(0));
            // SAFETY: `STARTED` is locked and empty, so this is the process's only call.
            match unsafe { shim::spdk_shim_start(pcie, mib) } {
                0 => Ok(self),
                code => {
                    let cause = io::Error::from_raw_os_error(code.saturating_abs());
                    let failure =
                        format!("SPDK cannot start: {cause}; standard error may say more");
                    Err(complaint(failure))
                }
            }
        };
        let (reply, answer) = mpsc::channel();
        Thread::spawn("tilefeed-spdk", move || drop(reply.send(start())))?.join();
        let outcome = answer.recv();
        Ok(outcome.unwrap_or_else(|_| Err(Fault::new(ErrorKind::Other, "SPDK cannot start"))))
    }

    pub(super) fn check_not_inherited() -> io::Result<()> {
        match OWNER.get() {
            Some(owner) if !owner.is_current() => Err(inherited()),
            _ => Ok(()),
        }
    }

    pub(super) fn is_inherited(self) -> bool {
        !self.process.is_current()
    }

    pub(super) fn check(self) -> io::Result<()> {
        if self.is_inherited() {
            return Err(inherited());
        }
        Ok(())
    }

    pub(super) fn how_to_get_more_memory(self) -> String {
        match self.memory_mib {
            Some(mib) => format!("all queues share {mib} MiB; raise `SpdkOptions::memory_bytes`"),
            None => "reserve more huge pages, and check `ulimit -l`".to_owned(),
        }
    }
}

fn inherited() -> io::Error {
    io::Error::other(
        "SPDK belongs to the process that forked this one, and cannot start again here; fork \
         before the first use of SPDK, or spawn a new program",
    )
}

pub(super) fn version() -> String {
    // SAFETY: the shim returns a string literal, and needs no environment to do so.
    let version = unsafe { CStr::from_ptr(shim::spdk_shim_version()) };
    version.to_string_lossy().into_owned()
}

/// `failure`, with what SPDK logged about the call that this thread has just made.
pub(super) fn complaint(failure: impl std::fmt::Display) -> Fault {
    // SAFETY: the text is this thread's own, and is copied before the shim is called again.
    let logged = unsafe { CStr::from_ptr(shim::spdk_shim_complaint()) }.to_string_lossy();
    let message = match logged.trim() {
        "" => failure.to_string(),
        logged => format!("{failure} (SPDK says: {logged})"),
    };
    Fault::new(ErrorKind::Other, message)
}
