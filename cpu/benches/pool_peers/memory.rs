//! The memory that holds the table. Both sides map it, so they read the very same pages.

#![allow(unsafe_code)]

use std::{fs, io, os::fd::AsRawFd, process, ptr, slice};

use crate::common::{Result, Script};

/// Where both sides ask to map it. Huge pages need an address that is aligned to them.
pub(crate) const ADDRESS: usize = 1 << 37;
pub(crate) const CAPACITY: usize = 1 << 30;

pub(crate) fn map(script: &mut Script) -> Result<&'static mut [u8]> {
    let path = script.ask("memory\n")?;
    let file = fs::File::options().read(true).write(true).open(path)?;
    let (hint, access) = (
        ptr::without_provenance_mut(ADDRESS),
        libc::PROT_READ | libc::PROT_WRITE,
    );
    // SAFETY: without `MAP_FIXED` the address is only a hint, so no mapping is replaced.
    let start = unsafe {
        libc::mmap(
            hint,
            CAPACITY,
            access,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        )
    };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error().into());
    }
    // SAFETY: the mapping is this long and is never undone. The script cannot write to its own,
    // and reads it only while this side waits for an answer.
    Ok(unsafe { slice::from_raw_parts_mut(start.cast(), CAPACITY) })
}

/// Asks for huge pages, and says whether both sides then map the whole of `memory` with them.
pub(crate) fn make_huge(script: &mut Script, memory: &mut [u8]) -> Result<bool> {
    let touch = |memory: &mut [u8]| memory.iter_mut().step_by(4096).for_each(|byte| *byte = 0);
    touch(memory);
    let peer = script.ask("huge\n")?.parse()?;
    touch(memory);
    Ok(huge_bytes(process::id())? == CAPACITY && huge_bytes(peer)? == CAPACITY)
}

fn huge_bytes(process: u32) -> Result<usize> {
    let report = fs::read_to_string(format!("/proc/{process}/smaps_rollup"))?;
    let mut words = report.split_whitespace();
    words.find(|&word| word == "ShmemPmdMapped:");
    Ok(words.next().unwrap_or("0").parse::<usize>()? << 10)
}
