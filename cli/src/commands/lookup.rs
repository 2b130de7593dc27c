//! `tilefeed lookup`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::args::{Serving, size};
use crate::output::NpyWriter;
use crate::replay::Replay;
use crate::report::Report;
use crate::ui::{self, Bar, count};

/// Look up every query of a log, and write the results as f32 to a .npy file
///
/// The output has a row for each query, or with `--mode none` a row for each id. Pooling is that
/// of torch.nn.EmbeddingBag, and a repeated id is pooled each time.
#[derive(Debug, Args)]
#[command(
    after_help = "Example:\n  tilefeed lookup table.tf queries.txt -o pooled.npy --mode mean"
)]
pub(crate) struct Lookup {
    /// Where to write the results
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    #[command(flatten)]
    serving: Serving,
    /// Memory for the row cache; 0 turns it off
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = size)]
    cache: usize,
}

impl Lookup {
    pub(super) fn run(&self) -> Result<Report> {
        const IN_FLIGHT: usize = 2;
        let (table, log) = self.serving.open(self.cache)?;
        let replay = Replay {
            table: &table,
            log: &log,
            pooling: self.serving.pooling(),
        };
        let rows = if replay.pooling.mode.is_some() {
            log.len()
        } else {
            log.ids().len()
        };
        let width = table.format().width();
        let inputs = [&self.serving.source, &self.serving.log];
        let mut output = NpyWriter::create(&self.output, &inputs, rows, width)?;
        let mut reader = table.reader()?;
        ui::warn_of_fallbacks(reader.route());

        let started = Instant::now();
        let bar = Bar::new("looking up");
        replay.run(
            &mut reader,
            IN_FLIGHT,
            replay.convenient_batches(),
            |answer| {
                bar.set(answer.queries.end as u64, log.len() as u64);
                output.append(answer.values)
            },
        )?;
        output.finish()?;
        drop(bar);

        let (stats, seconds) = (reader.stats(), started.elapsed().as_secs_f64());
        ui::warn_of_damage(&stats);
        let mut report = Report::new(json!({
            "output": self.output.display().to_string(),
            "shape": [rows, width],
            "queries": log.len(),
            "ids": stats.ids,
            "io": reader.route().backend,
            "direct": reader.route().direct,
            "page_reads": stats.page_reads,
            "bad_reads": stats.bad_reads,
            "cache_hits": stats.cache_hits,
            "pinned_hits": stats.pinned_hits,
            "seconds": seconds,
        }));
        report
            .field(
                "output",
                format_args!("{}, {} x {width} f32", self.output.display(), count(rows)),
            )
            .field(
                "looked up",
                format_args!("{} ids in {seconds:.2} s", count(stats.ids)),
            )
            .field("page reads", count(stats.page_reads))
            .field("I/O", ui::describe_route(reader.route()));
        Ok(report)
    }
}
