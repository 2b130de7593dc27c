//! The ways to copy a file. Each ends as a pack does: the copy and its name are durable.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use memmap2::{Advice, MmapMut};
use nix::fcntl::{FallocateFlags, fallocate};

const ALIGN: usize = 4096;

/// GNU `cp` uses `copy_file_range`, which on some file systems shares blocks and copies nothing.
/// With `--reflink=never` it would read and write instead, so measure on one that does not share.
pub(crate) fn cp(from: &Path, to: &Path) -> Result<()> {
    let status = Command::new("cp").args([from, to]).status()?;
    ensure!(status.success(), "cp failed");
    sync(to)
}

/// Threads that each read a piece and write it, past the page cache, into reserved space.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Direct {
    pub(crate) threads: usize,
    pub(crate) piece_kib: usize,
    /// Reads go through the page cache, which pays if the file is there.
    pub(crate) reads_cached: bool,
}

impl Direct {
    pub(crate) fn copy(self, from: &Path, to: &Path) -> Result<()> {
        let read_flags = if self.reads_cached { 0 } else { libc::O_DIRECT };
        let source = OpenOptions::new()
            .read(true)
            .custom_flags(read_flags)
            .open(from)?;
        let mut options = OpenOptions::new();
        options
            .write(true)
            .create_new(true)
            .custom_flags(libc::O_DIRECT);
        let (copy, len) = (options.open(to)?, source.metadata()?.len());
        let reserved = len.next_multiple_of(ALIGN as u64).try_into()?;
        fallocate(&copy, FallocateFlags::empty(), 0, reserved)?;

        let (next, piece_bytes) = (AtomicU64::new(0), self.piece_kib << 10);
        let work = || -> Result<()> {
            let mut memory = MmapMut::map_anon(piece_bytes.max(2 << 20))?;
            // A piece is then one segment of a request, and not hundreds.
            memory.advise(Advice::HugePage).ok();
            loop {
                let at = next.fetch_add(piece_bytes as u64, Relaxed);
                if at >= len {
                    return Ok(());
                }
                let count = source.read_at(&mut memory[..piece_bytes], at)?;
                ensure!(
                    count == piece_bytes || at + count as u64 == len,
                    "a short read"
                );
                copy.write_all_at(&memory[..count.next_multiple_of(ALIGN)], at)?;
            }
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads).map(|_| scope.spawn(work)).collect();
            (threads.into_iter()).try_for_each(|thread| thread.join().expect("no panic"))
        })?;
        copy.set_len(len)?;
        sync(to)
    }
}

fn sync(path: &Path) -> Result<()> {
    for path in [path, path.parent().context("a file has a folder")?] {
        File::open(path)?.sync_all()?;
    }
    Ok(())
}
