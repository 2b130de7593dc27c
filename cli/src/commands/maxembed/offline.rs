//! The four programs that turn files into files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;
use tilefeed::internal::pinned_path;
use tilefeed::plan::{LogFormat, Placement, PlanOptions, Progress, plan, replicate};

use super::{read_in_form, read_queries};
use crate::args::{LOG_HELP, LogForm, number};
use crate::output::{check_path, check_placement_path};
use crate::report::Report;
use crate::ui::{Bar, count, ratio};

/// Plan which rows share a page, with no replicas
#[derive(Debug, Args)]
pub(crate) struct Partition {
    /// Rows on a page
    #[arg(value_parser = value_parser!(u32).range(1..))]
    cnt_per_part: u32,
    #[arg(help = LOG_HELP)]
    input: PathBuf,
    /// Where to write the placement
    output: PathBuf,
    /// 0 for text, another integer for binary. The file's contents decide in either case
    #[arg(allow_negative_numbers = true)]
    binary_graph: i64,
}

impl Partition {
    pub(super) fn run(&self) -> Result<Report> {
        check_placement_path(&self.output, &[&self.input])?;
        let log = read_queries(&self.input)?;
        ensure!(
            log.rows() > 0,
            "{}: the log has no rows",
            self.input.display()
        );
        let mut options = PlanOptions::new(self.cnt_per_part);
        if matches!(
            log.format(),
            LogFormat::MaxEmbedText | LogFormat::MaxEmbedBinary
        ) {
            options = options.rows(log.rows());
        }
        let placement = plan(&log, &options, &mut progress_bar())?;
        save(&placement, &self.output)
    }
}

/// Add replica pages to a placement, in place of any that it has
#[derive(Debug, Args)]
pub(crate) struct Replicate {
    /// A placement, whose home pages stay as they are
    mapping: PathBuf,
    #[arg(help = LOG_HELP)]
    queries: PathBuf,
    /// Extra space for replica pages, as a share of the table
    #[arg(value_parser = number(0.0..=1000.0), allow_negative_numbers = true)]
    rep_ratio: f64,
    /// Rows on a page
    #[arg(value_parser = value_parser!(u32).range(1..))]
    cnt_per_part: u32,
    /// Where to write the new placement
    output: PathBuf,
}

impl Replicate {
    pub(super) fn run(&self) -> Result<Report> {
        let inputs = [&self.mapping, &pinned_path(&self.mapping), &self.queries];
        check_placement_path(&self.output, &inputs)?;
        let homes = Placement::read(&self.mapping)?;
        let log = read_queries(&self.queries)?;
        let options = PlanOptions::new(self.cnt_per_part).replicate(self.rep_ratio);
        let placement = replicate(&homes, &log, &options, &mut progress_bar())?;
        save(&placement, &self.output)
    }
}

/// Convert a log to the binary form
///
/// The header's base is subtracted, so that ids start at 0 and name the rows that
/// `partition_step` places. Repeats and empty queries are kept.
#[derive(Debug, Args)]
pub(crate) struct Translate {
    /// A header `base C N Q`, then one query a line; or a log in any other form
    text: PathBuf,
    /// Where to write the binary log
    binary: PathBuf,
    #[command(flatten)]
    form: LogForm,
}

impl Translate {
    pub(super) fn run(&self) -> Result<Report> {
        check_path(
            &self.binary,
            [&self.text].into_iter().chain(&self.form.vocabulary),
        )?;
        let log = read_in_form(&self.text, &self.form)?;
        log.write_binary(&self.binary)?;
        let mut report = Report::new(json!({
            "log": self.binary.display().to_string(),
            "rows": log.rows(),
            "queries": log.len(),
            "ids": log.ids().len(),
        }));
        report
            .field("log", self.binary.display())
            .field("rows", count(log.rows()))
            .field("queries", count(log.len()))
            .field("ids", count(log.ids().len()));
        Ok(report)
    }
}

/// Drop a placement's least useful replica pages
#[derive(Debug, Args)]
pub(crate) struct Shrink {
    /// A placement with replicas
    input: PathBuf,
    /// Where to write the smaller placement
    output: PathBuf,
    /// The extra space to keep, as a share of the table. Home pages always stay
    #[arg(value_parser = number(0.0..=1000.0), allow_negative_numbers = true)]
    rep_ratio: f64,
}

impl Shrink {
    pub(super) fn run(&self) -> Result<Report> {
        check_placement_path(&self.output, &[&self.input, &pinned_path(&self.input)])?;
        let placement = Placement::read(&self.input)?.shrink(self.rep_ratio)?;
        save(&placement, &self.output)
    }
}

fn progress_bar() -> impl FnMut(Progress) {
    let mut bar = Bar::new("planning");
    move |progress| {
        bar.stage(progress.stage);
        bar.set(progress.done, progress.total);
    }
}

fn save(placement: &Placement, path: &Path) -> Result<Report> {
    placement.write(path)?;
    let (rows, pages, replicas) = (placement.rows(), placement.pages(), placement.replicas());
    let share = ratio(replicas, rows.into());
    let mut report = Report::new(json!({
        "placement": path.display().to_string(),
        "rows": rows,
        "pages": pages,
        "replica_pages": pages - placement.home_pages(),
        "replicas": replicas,
        "replication_ratio": share,
    }));
    report
        .field("placement", path.display())
        .field(
            "rows",
            format_args!("{} on {} pages", count(rows), count(pages)),
        )
        .field(
            "replicas",
            format_args!("{}, a ratio of {share:.3}", count(replicas)),
        );
    Ok(report)
}
