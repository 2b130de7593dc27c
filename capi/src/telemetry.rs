//! Counters, metrics and the timeline.

use std::ffi::c_char;
use std::sync::Mutex;

use tilefeed::internal::create_output;
use tilefeed::{Error, Metrics, Timeline};

use crate::handles::Handles;
use crate::raw::{self, Growable};
use crate::status::{Failure, TILEFEED_BUSY, TILEFEED_IO, guard, invalid, tilefeed_status};
use crate::store::{STORES, tilefeed_store};

static TIMELINES: Handles<Mutex<Option<Option<Timeline>>>> = Handles::new("timeline");

/// What all readers of a store have done.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tilefeed_stats {
    /// The struct's sizeof, which the caller sets.
    pub size: usize,
    /// Batches that ended.
    pub batches: u64,
    /// Of those, the ones that failed, timed out or were cancelled.
    pub failed_batches: u64,
    /// The ids in them.
    pub ids: u64,
    /// Distinct rows of a batch that were pinned in memory.
    pub pinned_hits: u64,
    /// Those that were in the cache.
    pub cache_hits: u64,
    /// Those that had been updated, and so were in memory.
    pub updated_hits: u64,
    /// Unknown keys that were answered with the default row.
    pub unknown_keys: u64,
    /// Distinct rows of a batch that had to be read.
    pub misses: u64,
    /// Pages, or runs of sectors, that were read.
    pub page_reads: u64,
    /// Bytes that were read.
    pub bytes_read: u64,
    /// Reads that failed or were damaged.
    pub bad_reads: u64,
}

// SAFETY: its fields are all integers of eight bytes, the size first.
unsafe impl Growable for tilefeed_stats {
    const FIRST_BYTES: usize = 96;
}

/// The process's one recording of reads, copies and kernels.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tilefeed_timeline {
    /// Opaque.
    pub id: u64,
}

/// Reads a store's counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_store_stats(
    store: tilefeed_store,
    stats: *mut tilefeed_stats,
) -> tilefeed_status {
    guard(|| {
        let it = STORES.get(store.id)?.stats();
        let ours = tilefeed_stats {
            size: 0,
            batches: it.batches,
            failed_batches: it.failed_batches,
            ids: it.ids,
            pinned_hits: it.pinned_hits,
            cache_hits: it.cache_hits,
            updated_hits: it.updated_hits,
            unknown_keys: it.unknown_keys,
            misses: it.misses,
            page_reads: it.page_reads,
            bytes_read: it.bytes_read,
            bad_reads: it.bad_reads,
        };
        // SAFETY: the header's rule for a struct.
        unsafe { raw::write(stats, ours, "stats") }
    })
}

/// Writes the metrics of `count` stores in Prometheus's text format, and those of the compute
/// devices if `with_devices` is set. As with snprintf, at most `capacity` bytes are written, the
/// last of them zero, and `*length` is set to that of the whole text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_metrics(
    stores: *const tilefeed_store,
    count: usize,
    with_devices: bool,
    text: *mut c_char,
    capacity: usize,
    length: *mut usize,
) -> tilefeed_status {
    guard(|| {
        let mut metrics = Metrics::new();
        // SAFETY: the header's rule for an array.
        for store in unsafe { raw::slice(stores, count, "stores") }? {
            metrics = metrics.store(&*STORES.get(store.id)?);
        }
        let metrics = if with_devices {
            metrics.devices(tilefeed::registry()).device_memory()
        } else {
            metrics
        }
        .to_string();
        // SAFETY: the header's rules for an array and a place for a result.
        unsafe {
            raw::out(length, "length")?.write(metrics.len());
            raw::copy_text(&metrics, raw::slice_mut(text, capacity, "text")?);
        }
        Ok(())
    })
}

/// Starts recording, and keeps the first `events_max` events.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_timeline_start(
    events_max: usize,
    timeline: *mut tilefeed_timeline,
) -> tilefeed_status {
    guard(|| {
        // SAFETY: the header's rule for a place for a result.
        let timeline = unsafe { raw::out(timeline, "timeline") }?;
        let started = Timeline::start(events_max)
            .map_err(|cause| Failure(TILEFEED_BUSY, cause.to_string()))?;
        timeline.write(tilefeed_timeline {
            id: TIMELINES.add(Mutex::new(Some(Some(started)))),
        });
        Ok(())
    })
}

/// Stops recording, writes a file that Perfetto opens, and closes the handle. If the file cannot
/// be made, or would replace a store or a table file, the recording goes on. `dropped` is optional,
/// and takes the number of events that did not fit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilefeed_timeline_finish(
    timeline: tilefeed_timeline,
    path: *const c_char,
    dropped: *mut u64,
) -> tilefeed_status {
    guard(|| {
        // SAFETY: the header's rule for a string.
        let path = unsafe { raw::path(path) }.ok_or_else(|| invalid("`path` is null"))?;
        // SAFETY: the header's rule for a place for a result.
        let dropped = (!dropped.is_null()).then(|| unsafe { raw::out(dropped, "dropped") });
        let dropped = dropped.transpose()?;
        let refused = |cause| {
            Failure(
                TILEFEED_IO,
                format!("{}: cannot write: {cause}", path.display()),
            )
        };
        let mut file = create_output(path).map_err(|error| match error {
            Error::Io { cause, .. } => refused(cause),
            other => other.into(),
        })?;
        let recording = TIMELINES.with(timeline.id, |it| Ok(it.take()))?;
        TIMELINES.close(timeline.id)?;
        let count = recording.map_or(Ok(0), |it| it.finish(&mut file));
        let count = count.and_then(|count| file.commit().map(|()| count));
        let count = count.map_err(refused)?;
        if let Some(dropped) = dropped {
            dropped.write(count);
        }
        Ok(())
    })
}
