//! What the page says of how its figures came about. It is plain text, for the page to escape.

use super::results::{Metric, Point, Results, Workload};
use crate::measure::Load;
use crate::scratch::Medium;
use crate::ui::{bytes, count};

/// A drive's own memory, or a hypervisor's, can hold a store below this size.
const SMALL_STORE_BYTES: u64 = 1 << 30;
/// Passes that differ by more than this factor were disturbed.
const STEADY: f64 = 1.25;

/// Reasons to doubt the timings.
pub(super) fn caveats(results: &Results) -> Vec<String> {
    let (machine, points) = (&results.machine, &results.points);
    let mut caveats = Vec::new();
    if !machine.direct {
        caveats.push(
            "I/O was buffered, so reads may have come from the page cache and not from a drive."
                .to_owned(),
        );
    }
    caveats.extend(
        machine
            .fallbacks
            .iter()
            .map(|cause| format!("The I/O back end fell back: {cause}")),
    );
    if points.iter().any(|point| point.setting.drives > 1) {
        caveats.extend(match machine.medium {
            Medium::FilesOnOneDisk => Some(
                "The drives were files on one disk, so more of them add no bandwidth. Name real drives with --store.".to_owned(),
            ),
            Medium::Files => Some("Some drives were files, which may share a disk.".to_owned()),
            Medium::Devices => None,
        });
    }
    if results.debug_build {
        caveats.push("This was a debug build of tilefeed, which is slower.".to_owned());
    }
    let store_bytes = results.baseline().store_bytes;
    if store_bytes < SMALL_STORE_BYTES {
        caveats.push(format!(
            "The store was only {}, which a drive's own cache can hold. A large table may be slower.",
            bytes(store_bytes)
        ));
    }
    let is_unsteady = |point: &&Point| {
        let throughput = Metric::THROUGHPUT.of(point);
        throughput.most > STEADY * throughput.least
    };
    let unsteady = points.iter().filter(is_unsteady).count();
    if unsteady > 0 {
        caveats.push(format!(
            "Throughput differed by over {:.0}% between passes at {unsteady} of {} settings. \
             A quieter machine or more --passes would steady it.",
            100.0 * (STEADY - 1.0),
            points.len()
        ));
    }
    if results.load.time > 0.0 && points.iter().any(|point| point.setting.cache > 0.0) {
        caveats.push("With --time the queries may repeat, which flatters a cache.".to_owned());
    }
    caveats
}

/// Each step of the method, under its name.
pub(super) fn method(results: &Results) -> [(&'static str, String); 8] {
    let Results {
        workload,
        machine,
        effort,
        seed,
        version,
        ..
    } = results;
    let Workload { log, .. } = workload;
    let Load {
        threads,
        batch,
        in_flight,
        depth,
        time,
    } = results.load;
    let (planned, measured) = (
        count(workload.planned_queries),
        count(workload.measured_queries),
    );
    let queries = match &workload.test_log {
        Some(test) => format!(
            "Planned on all {planned} queries of {log}, and measured on the first {measured} of {test}."
        ),
        None => format!(
            "Planned on the first {planned} queries of {log}, and measured on the next {measured}, which the planner never saw."
        ),
    };
    let pass = match time > 0.0 {
        true => format!("going round the queries for {time} s"),
        false => "once through the queries".to_owned(),
    };
    let drives = match &machine.drives[..] {
        [] => "Temporary files".to_owned(),
        names => names.join(", "),
    };
    [
        ("Queries", queries),
        (
            "Table",
            format!(
                "{} synthetic f32 rows, on pages of 4 KiB. Every page read passed its checksum or was \
             read again, and each store's rows for {} queries were compared with the table before \
             it was timed.",
                count(workload.rows),
                count(workload.checked_queries)
            ),
        ),
        (
            "Plans",
            format!(
                "One for each row width at the highest replication ratio, with {effort} effort and seed \
             {seed}. Lower ratios drop its least useful replica pages. Id order is the table as it is."
            ),
        ),
        (
            "Load",
            format!(
                "{}, each with {} of {} and up to {depth} reads in flight. A query's rows are summed. \
             Latency is a batch's, from submission to result, and includes its wait behind the others.",
                plural(threads, "reader", "readers"),
                plural(in_flight, "batch", "batches"),
                plural(batch, "query", "queries"),
            ),
        ),
        (
            "Cache",
            format!(
                "Its size includes its bookkeeping. It was emptied before each pass, and warmed with \
             the last {} queries that were planned on.",
                count(workload.warming_queries)
            ),
        ),
        (
            "Passes",
            format!(
                "{} for each setting, spread over the run, each {pass}. Figures are medians, and whiskers span the lowest and highest pass.",
                results.baseline().passes.len()
            ),
        ),
        (
            "Drives",
            format!(
                "{drives}; several are {}. I/O went through {}, {}.",
                if machine.striped {
                    "striped"
                } else {
                    "mirrored"
                },
                machine.io,
                if machine.direct {
                    "past the page cache"
                } else {
                    "buffered"
                },
            ),
        ),
        (
            "Software",
            format!(
                "tilefeed {version}, on {}.",
                plural(machine.cpus, "CPU", "CPUs")
            ),
        ),
    ]
}

pub(super) fn plural(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}
