//! `tilefeed pack --shards`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use tilefeed::internal::DriveSet;
use tilefeed::plan::{QueryLog, shard};
use tilefeed::serve::shard::ShardMap;
use tilefeed::{Packer, Source};

use crate::args::{Placing, advise};
use crate::report::Report;
use crate::ui::{self, Bar, bytes, count};

/// Splits `source` by the log, if there is one, and plans each shard from its share of that log.
/// Each is written by a packer from `packer`.
pub(crate) fn pack<'a>(
    source: &Source,
    shards: usize,
    placing: &Placing,
    packer: impl Fn() -> Result<Packer<'a>>,
    output: &Path,
) -> Result<Report> {
    let started = Instant::now();
    ensure!(
        DriveSet::parse(output)?.paths() == [output] && !tilefeed::spdk::is_address(output),
        "{}: shards are files, and are written beside a map at a plain path",
        output.display()
    );
    let rows_per_page = packer()?.rows_per_page(source.format())?;
    let log = match &placing.log {
        Some(path) => placing.form.read(path, Some(source.rows()))?,
        None => QueryLog::from_queries([[0; 0]; 0]),
    };
    if log.ids().is_empty() {
        ui::warn(
            "with no ids from --log, rows are dealt out in turn, and queries touch many ranks",
        );
    }
    let owners = shard(&log, source.rows(), shards, placing.planning.seed)?;

    let mut written = Vec::new();
    let map = ShardMap::pack(source, &owners, output, |part| {
        let (rows, share) = (part.source().rows(), part.share_of(&log));
        let placement = placing
            .log
            .is_some()
            .then(|| placing.planning.plan(&share, rows, rows_per_page));
        let placement = placement.transpose()?;
        let (packer, bar) = (packer()?, Bar::new("packing"));
        let packed = packer
            .table(part.source(), placement.as_ref())
            .write(part.path(), |done, total| bar.set(done, total));
        written.push((rows, share.ids().len(), packed.map_err(advise)?));
        anyhow::Ok(())
    })?;
    let route = &written[0].2.route;
    ui::warn_of_fallbacks(route);

    let seconds = started.elapsed().as_secs_f64();
    let ranks_per_query = (!log.is_empty()).then(|| map.shards_per_query(&log));
    let entries = written
        .iter()
        .enumerate()
        .map(|(shard, (rows, ids, packed))| {
            json!({
                "store": map.shard_path(shard).display().to_string(),
                "rows": rows,
                "log_ids": ids,
                "pages": packed.pages,
                "bytes": packed.store_bytes,
            })
        });
    let mut report = Report::new(json!({
        "store": output.display().to_string(),
        "tables": [source.name()],
        "rows": source.rows(),
        "pages": written.iter().map(|(.., it)| it.pages).sum::<u64>(),
        "bytes": written.iter().map(|(.., it)| it.store_bytes).sum::<u64>(),
        "io": route.backend,
        "seconds": seconds,
        "shards": entries.collect::<Vec<_>>(),
        "ranks_per_query": ranks_per_query,
    }));
    report.field("map", output.display());
    for (shard, (rows, _, packed)) in written.iter().enumerate() {
        let (path, rows, size) = (
            map.shard_path(shard),
            count(*rows),
            bytes(packed.store_bytes),
        );
        let line = format_args!("{}, {rows} rows, {size}", path.display());
        report.field(&format!("shard {shard}"), line);
    }
    if let Some(ranks) = ranks_per_query {
        report.field("ranks", format_args!("{ranks:.3} a query, of the log"));
    }
    report.quantisation(std::slice::from_ref(source));
    report.field("time", format_args!("{seconds:.2} s"));
    Ok(report)
}
