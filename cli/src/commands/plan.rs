//! `tilefeed plan`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;

use crate::args::{LOG_HELP, LogForm, Planning, row_count};
use crate::output::check_path;
use crate::report::Report;
use crate::ui::count;

/// Plan which rows share a page, from a log of past queries
///
/// Writes a placement in MaxEmbed's format, for `eval` and `pack --placement`. Any pinned ids go
/// to PLACEMENT.pinned, one a line.
#[derive(Debug, Args)]
#[command(
    after_help = "Example:\n  tilefeed plan train.txt -o placement --rows-per-page 16 --replicate 0.2"
)]
pub(crate) struct Plan {
    #[arg(help = LOG_HELP)]
    log: PathBuf,
    #[command(flatten)]
    form: LogForm,
    /// Where to write the placement
    #[arg(short, long, value_name = "PLACEMENT")]
    output: PathBuf,
    /// The page size divided by the row size: 16 for 4 KiB pages and rows of 64 f32
    #[arg(long, value_name = "D", value_parser = value_parser!(u32).range(1..))]
    rows_per_page: u32,
    /// The table's row count [default: the log's highest id plus one]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rows: Option<u64>,
    #[command(flatten)]
    planning: Planning,
}

impl Plan {
    pub(super) fn run(&self) -> Result<Report> {
        check_path(&self.output, [&self.log])?;
        check_path(&self.output.with_added_extension("pinned"), [&self.log])?;
        let log = self.form.read(&self.log, self.rows)?;
        let rows = row_count(self.rows, &log)?;
        ensure!(
            rows > 0,
            "{}: the log has no ids to plan from",
            self.log.display()
        );
        let started = Instant::now();
        let placement = self.planning.plan(&log, rows, self.rows_per_page)?;
        let seconds = started.elapsed().as_secs_f64();
        placement.write(&self.output)?;

        let (pages, pinned) = (placement.pages(), placement.pinned().len());
        let replica_pages = pages - placement.home_pages();
        let mut report = Report::new(json!({
            "placement": self.output.display().to_string(),
            "queries": log.len(),
            "rows": rows,
            "pinned_rows": pinned,
            "pages": pages,
            "replica_pages": replica_pages,
            "replicas": placement.replicas(),
            "seconds": seconds,
        }));
        report
            .field("placement", self.output.display())
            .field(
                "planned",
                format_args!("from {} queries in {seconds:.2} s", count(log.len())),
            )
            .field(
                "rows",
                format_args!("{}, of which {} pinned", count(rows), count(pinned)),
            )
            .field(
                "pages",
                format_args!(
                    "{}, of which {} replicas",
                    count(pages),
                    count(replica_pages)
                ),
            );
        Ok(report)
    }
}
