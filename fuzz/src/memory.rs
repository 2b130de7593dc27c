//! Files in memory, on a faulty disk that is given no faults.

use std::path::Path;
use std::sync::Arc;

use tilefeed::StoreOptions;
use tilefeed_faulty::Disk;

/// A larger file finds the disk full.
const FREE_BYTES: usize = 64 << 20;

pub(crate) struct Memory(Arc<Disk>);

impl Memory {
    pub(crate) fn new() -> Self {
        let disk = Disk::new(0);
        disk.set_free_bytes(Some(FREE_BYTES));
        disk.set_sector_bytes(512);
        Self(Arc::new(disk))
    }

    /// Replaces a file's bytes where they lie, so that those who have it open see them.
    pub(crate) fn put(&self, path: impl AsRef<Path>, bytes: Vec<u8>) {
        match self.0.contents(&path) {
            Some(_) => self.0.tamper(path, |old| *old = bytes),
            None => self.0.put(path, bytes),
        }
    }

    pub(crate) fn get(&self, path: &str) -> Vec<u8> {
        self.0.contents(path).unwrap()
    }

    pub(crate) fn storage(&self) -> Arc<Disk> {
        Arc::clone(&self.0)
    }

    pub(crate) fn options(&self) -> StoreOptions {
        StoreOptions::new()
            .storage(self.storage())
            .cache_bytes(1 << 14)
    }
}
