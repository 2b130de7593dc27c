//! How a drive has been doing, as all readers of its store have seen it.
//!
//! A drive that fails a read is rested: its mirrors take its reads. When the rest is over it is
//! tried again, and each time that it fails again the next rest is twice as long. These are
//! hints and counters that guard no data, so races between readers are harmless.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::error::Error;

const FIRST_REST_MS: u64 = 250;
const LONGEST_REST_MS: u64 = 64_000;

/// One drive of an open store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriveStatus {
    /// The drive.
    pub path: PathBuf,
    /// The reads that it has answered for lookups, well or badly.
    pub reads: u64,
    /// Of those, the ones that failed or were damaged.
    pub bad_reads: u64,
    /// Why it is missing or is being rested; `None` if it is in use.
    pub trouble: Option<String>,
}

impl DriveStatus {
    pub(super) fn missing(path: &Path, cause: &Error) -> Self {
        Self {
            path: path.to_owned(),
            reads: 0,
            bad_reads: 0,
            trouble: Some(cause.to_string()),
        }
    }
}

pub(crate) struct Health {
    since: Instant,
    reads: AtomicU64,
    bad_reads: AtomicU64,
    /// The length of the last rest, or zero if the drive has done well since.
    rest_ms: AtomicU64,
    rest_ends_ms: AtomicU64,
}

impl Health {
    pub(super) fn new() -> Self {
        let [reads, bad_reads, rest_ms, rest_ends_ms] = [0; 4].map(AtomicU64::new);
        Self {
            since: Instant::now(),
            reads,
            bad_reads,
            rest_ms,
            rest_ends_ms,
        }
    }

    pub(crate) fn is_resting(&self) -> bool {
        self.rest_ms.load(Relaxed) != 0 && self.now_ms() < self.rest_ends_ms.load(Relaxed)
    }

    pub(crate) fn note_sound_read(&self) {
        self.reads.fetch_add(1, Relaxed);
        // A read that was in flight when the drive failed proves nothing.
        if self.rest_ms.load(Relaxed) != 0 && !self.is_resting() {
            self.rest_ms.store(0, Relaxed);
        }
    }

    /// The drive answered, with the wrong bytes. That is the page's fault, and no reason to rest.
    pub(crate) fn note_damaged_read(&self) {
        self.reads.fetch_add(1, Relaxed);
        self.bad_reads.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_failed_read(&self) {
        self.note_damaged_read();
        if !self.is_resting() {
            let rest_ms = (2 * self.rest_ms.load(Relaxed)).clamp(FIRST_REST_MS, LONGEST_REST_MS);
            self.rest_ends_ms.store(self.now_ms() + rest_ms, Relaxed);
            self.rest_ms.store(rest_ms, Relaxed);
        }
    }

    pub(super) fn status(&self, path: &Path) -> DriveStatus {
        let failing = self.rest_ms.load(Relaxed) != 0;
        DriveStatus {
            path: path.to_owned(),
            reads: self.reads.load(Relaxed),
            bad_reads: self.bad_reads.load(Relaxed),
            trouble: failing.then(|| format!("{}: is failing reads", path.display())),
        }
    }

    fn now_ms(&self) -> u64 {
        self.since
            .elapsed()
            .as_millis()
            .try_into()
            .unwrap_or(u64::MAX)
    }
}
