//! Getting a working ring, and as much of its fast path as the host allows.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::RawFd;

use io_uring::{IoUring, opcode};

use crate::{BufferPool, QueueOptions};

/// Makes a ring with room for `depth` requests, and proves it with one.
pub(super) fn ring(depth: usize, notes: &mut Vec<String>) -> io::Result<IoUring> {
    let entries = u32::try_from(depth).map_err(io::Error::other)?;
    // Cooperative task work saves an interrupt for each completion. The flags
    // that go further, SINGLE_ISSUER and DEFER_TASKRUN, tie a ring to one
    // thread for life.
    let modern = IoUring::builder()
        .setup_coop_taskrun()
        .setup_taskrun_flag()
        .build(entries);
    let (mut ring, note) = match modern {
        Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {
            let note = "io_uring has no cooperative task work before Linux 5.19; \
                        using interrupts, which cost a little more CPU";
            (IoUring::new(entries).map_err(unavailable)?, Some(note))
        }
        ring => (ring.map_err(unavailable)?, None),
    };
    // Older kernels cannot wait with a timeout, and those before 5.9 let a fork
    // part registered buffers from the pages that the device fills.
    if !ring.params().is_feature_ext_arg() {
        let message = "io_uring is unavailable: it needs Linux 5.11 or later";
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    // A sandbox may allow setting a ring up and forbid entering it.
    // SAFETY: a no-op refers to no memory and no descriptor.
    unsafe { ring.submission().push(&opcode::Nop::new().build()) }.map_err(io::Error::other)?;
    while ring.completion().next().is_none() {
        match ring.submit_and_wait(1) {
            Err(cause) if cause.kind() != io::ErrorKind::Interrupted => {
                return Err(unavailable(cause));
            }
            _ => {}
        }
    }
    notes.extend(note.map(str::to_owned));
    Ok(ring)
}

fn unavailable(cause: io::Error) -> io::Error {
    let hint = match cause.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            ", as under Docker's default seccomp profile or kernel.io_uring_disabled"
        }
        Some(libc::ENOSYS) => ", as when the kernel or sandbox lacks it",
        Some(libc::ENOMEM) => ", as when `ulimit -l` is used up",
        _ => "",
    };
    let message = format!("io_uring is unavailable: {cause}{hint}");
    io::Error::new(cause.kind(), message)
}

/// Saves a descriptor look-up on each request. Says whether it worked.
pub(super) fn register_files(ring: &IoUring, files: &[RawFd], notes: &mut Vec<String>) -> bool {
    if files.is_empty() {
        return false;
    }
    let registered = ring.submitter().register_files(files);
    if let Err(cause) = &registered {
        notes.push(format!(
            "io_uring cannot register files: {cause}; using plain descriptors"
        ));
    }
    registered.is_ok()
}

/// A pool's memory as the kernel knows it: runs of whole buffers, none longer
/// than the 1 GiB that one registration may be.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    start: usize,
    run_bytes: usize,
}

impl Runs {
    /// The number of the run that holds `address`.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "there are no more runs than buffers, and those are at most 2^15"
    )]
    pub(super) fn index(self, address: *mut u8) -> u16 {
        ((address.addr() - self.start) / self.run_bytes) as u16
    }
}

/// Pins a new pool's memory once, which saves pinning it for each request.
pub(super) fn register_buffers(
    ring: &IoUring,
    buffers: &BufferPool,
    options: QueueOptions,
    notes: &mut Vec<String>,
) -> Option<Runs> {
    let (start, len) = (buffers.start()?.as_ptr(), options.memory_bytes().ok()?);
    let run_bytes = QueueOptions::MAX_BUFFER_BYTES / options.stride() * options.stride();
    let run = |offset| libc::iovec {
        iov_base: start.wrapping_add(offset).cast(),
        iov_len: run_bytes.min(len - offset),
    };
    let runs: Vec<_> = (0..len).step_by(run_bytes).map(run).collect();
    // SAFETY: the runs are the pool's own mapping. The kernel touches a buffer
    // only for a request, and a request holds that buffer until it completes.
    if let Err(cause) = unsafe { ring.submitter().register_buffers(&runs) } {
        let hint = match cause.raw_os_error() {
            Some(libc::ENOMEM) => ", as when `ulimit -l` is too low",
            _ => "",
        };
        notes.push(format!(
            "io_uring cannot register {} KiB of buffers: {cause}{hint}; using unregistered buffers",
            len / 1024
        ));
        return None;
    }
    Some(Runs {
        start: start.addr(),
        run_bytes,
    })
}
