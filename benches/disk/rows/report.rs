//! The two tables, and whether the targets are met. `runners` and `field` are in the same order.

use super::turn::Outcome;
use super::{Name, Runner};
use crate::common::field::Scores;
use crate::verdict;

pub(super) fn throughput(runners: &[Runner], field: &[Scores<Outcome>]) {
    line(
        "",
        [
            "thousand rows a second",
            "CPU µs a row",
            "disk bytes a row",
            "peak MiB",
        ],
    );
    for (runner, scores) in runners.iter().zip(field) {
        let peak = runner.process.cap.peak_bytes();
        let cells = [
            scores.spread(|it| it.rows_per_second / 1e3).show(0),
            scores.spread(|it| it.cpu_us_per_row).show(2),
            scores.spread(|it| it.disk_bytes_per_row).show(0),
            peak.map_or("unknown".into(), |bytes| (bytes >> 20).to_string()),
        ];
        line(&scores.name, cells);
    }
    for (ours, name, peer) in pairs(runners, field) {
        let target = if name == Name::Rocksdb { 3.0 } else { 2.0 };
        let ratio = ours.ratio_to(peer, |it| it.rows_per_second);
        let (shown, verdict) = (ratio.show(2), verdict(ratio.median() >= target));
        println!(
            "tilefeed to {}: {shown}; at least {target}: {verdict}",
            name.text()
        );
    }
}

pub(super) fn latency(runners: &[Runner], field: &[Scores<Outcome>]) {
    line(
        "",
        [
            "thousand rows a second",
            "median, ms",
            "99th percentile, ms",
        ],
    );
    for scores in field {
        let cells = [
            scores.spread(|it| it.rows_per_second / 1e3).show(0),
            scores.spread(|it| it.median_ms).show(2),
            scores.spread(|it| it.p99_ms).show(2),
        ];
        line(&scores.name, cells);
    }
    for (ours, name, peer) in pairs(runners, field) {
        let ratio = ours.ratio_to(peer, |it| it.p99_ms);
        let (shown, verdict) = (ratio.show(2), verdict(ratio.median() < 1.0));
        println!(
            "99th percentile to {}'s: {shown}; below 1: {verdict}",
            name.text()
        );
    }
}

/// tilefeed beside each peer.
fn pairs<'a, T>(runners: &[Runner], field: &'a [T]) -> impl Iterator<Item = (&'a T, Name, &'a T)> {
    let named = runners.iter().map(|runner| runner.name).zip(field);
    let ours = named.clone().find(|(name, _)| *name == Name::Tilefeed);
    named
        .filter(|(name, _)| *name != Name::Tilefeed)
        .filter_map(move |(name, peer)| Some((ours?.1, name, peer)))
}

fn line<const N: usize>(name: &str, cells: [impl AsRef<str>; N]) {
    let cells = cells.map(|cell| format!("{:>24}", cell.as_ref()));
    println!("{name:<30}{}", cells.concat());
}
