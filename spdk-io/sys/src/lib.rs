//! A thin C shim over SPDK's NVMe driver, and its raw declarations.
//!
//! SPDK's option structures change between releases, so only scalars and opaque pointers cross
//! this boundary. The `link` feature compiles the shim against whichever SPDK pkg-config finds,
//! 24.01 or later, and links it statically. Without the feature the crate needs no SDK, and a
//! program that calls one of these functions does not link.
//!
//! `tilefeed-spdk-io` is the safe interface.
//!
//! ```
//! #[cfg(feature = "link")]
//! {
//!     // SAFETY: the version is a static string, and needs no environment.
//!     let version = unsafe { std::ffi::CStr::from_ptr(spdk_sys::spdk_shim_version()) };
//!     assert!(version.to_bytes().starts_with(b"SPDK v"));
//! }
//! assert_eq!(spdk_sys::split_result(0x0281_0007), (7, 0x281));
//! ```
//!
//! # Rules
//!
//! - [`spdk_shim_start`] comes first, once in a process. A forked child calls nothing.
//! - One thread at a time uses a [`Controller`], which includes opening and closing its pairs.
//! - One thread at a time uses a [`Pair`], and needs no lock on its controller to do so.
//! - A controller's pairs are closed before it is detached.
//! - An `int` result is 0 or a negated `errno`.

#![no_std]
#![allow(unsafe_code)]

use core::ffi::{c_char, c_int, c_void};
use core::marker::{PhantomData, PhantomPinned};

/// An attached NVMe controller.
#[derive(Debug)]
#[repr(C)]
pub struct Controller([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// An I/O queue pair, with a fixed number of slots for commands.
#[derive(Debug)]
#[repr(C)]
pub struct Pair([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);

/// The opcode of a flush.
pub const FLUSH: u8 = 0;
/// The opcode of a write.
pub const WRITE: u8 = 1;
/// The opcode of a read.
pub const READ: u8 = 2;

/// A controller's serial number, then a namespace's UUID or, failing that, its NGUID and EUI-64.
pub type Identity = [u8; 44];

/// The slot and the status in a result of [`spdk_shim_poll`]. The status is 0 for success, and
/// otherwise NVMe's status code type times 256 plus its status code.
#[must_use]
pub const fn split_result(result: u32) -> (u16, u16) {
    ((result & 0xffff) as u16, (result >> 16) as u16)
}

unsafe extern "C" {
    /// SPDK's name and release, as a static string. It may be called at any time.
    pub fn spdk_shim_version() -> *const c_char;

    /// The first error that SPDK logged on this thread since the latest start, attach or opening
    /// of a pair began, or an empty string. It lasts until this thread's next call.
    pub fn spdk_shim_complaint() -> *const c_char;

    /// Starts the environment, and pins the calling thread.
    ///
    /// With `pcie`, DMA memory is huge pages, taken as needed. Without, it is `memory_mib` of
    /// ordinary memory, and the PCI bus is left alone.
    pub fn spdk_shim_start(pcie: bool, memory_mib: c_int) -> c_int;

    /// Zeroed memory that a drive can reach, or null. Any thread may call it.
    pub fn spdk_shim_dma_alloc(bytes: usize, alignment: usize) -> *mut c_void;

    /// Frees such memory, which no command may be using.
    pub fn spdk_shim_dma_free(memory: *mut c_void);

    /// Attaches the controller at an SPDK transport id, which must not be attached already, or
    /// returns null. `host_nqn` may be null. It blocks, at worst for well over `timeout_ms`.
    ///
    /// From then on, an admin command that takes longer than `timeout_ms` halts the controller.
    pub fn spdk_shim_attach(
        transport_id: *const c_char,
        host_nqn: *const c_char,
        timeout_ms: u32,
    ) -> *mut Controller;

    /// Shuts a controller down and frees it.
    pub fn spdk_shim_detach(controller: *mut Controller);

    /// Polls the admin queue and sends a keep-alive, without which a target hangs up after some
    /// seconds. `-ETIMEDOUT` or `-ENXIO` means that the controller is lost.
    pub fn spdk_shim_tend(controller: *mut Controller) -> c_int;

    /// Fails a controller for good, and takes a PCIe drive off the bus. After an error, the drive
    /// may use the memory of its unfinished commands at any time. A second call gives the first
    /// one's result.
    pub fn spdk_shim_halt(controller: *mut Controller) -> c_int;

    /// The first active namespace after `after`, which is 0 or active. 0 means none.
    pub fn spdk_shim_next_namespace(controller: *mut Controller, after: u32) -> u32;

    /// Describes a namespace as of the latest [`spdk_shim_tend`], with no I/O. `-ENOENT` means
    /// that it is not active, and `-ENOTSUP` that it has another command set, such as zones.
    pub fn spdk_shim_namespace(
        controller: *mut Controller,
        id: u32,
        sectors: *mut u64,
        sector_bytes: *mut u32,
        metadata_bytes: *mut u32,
        transfer_bytes: *mut u32,
        identity: *mut Identity,
    ) -> c_int;

    /// Opens a queue pair, or returns null. It blocks.
    pub fn spdk_shim_pair_open(controller: *mut Controller, slots: u16) -> *mut Pair;

    /// Frees a queue pair. If it has unfinished commands, halt the controller first.
    pub fn spdk_shim_pair_close(pair: *mut Pair);

    /// Queues a command in a free slot; the next poll sends it. `-ENOMEM` means poll and try
    /// again, and `-ENXIO` that the controller is lost. After an error the slot is still free.
    ///
    /// `memory` is `bytes` of DMA memory: exactly `sectors` sectors, 1 to 65,536 of them, and no
    /// more than the namespace's largest transfer. It is in use until the slot's result is
    /// returned, however late, or the controller is halted and the pair closed. A flush has null
    /// and zeros.
    pub fn spdk_shim_submit(
        pair: *mut Pair,
        slot: u16,
        opcode: u8,
        id: u32,
        first_sector: u64,
        sectors: u32,
        memory: *mut c_void,
        bytes: u32,
    ) -> c_int;

    /// Sends what is queued, and writes `count` results for [`split_result`]. `results` has room
    /// for one from every slot. An error means that the pair is lost; there may be results too.
    pub fn spdk_shim_poll(pair: *mut Pair, results: *mut u32, count: *mut u32) -> c_int;
}
