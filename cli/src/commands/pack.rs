//! `tilefeed pack`.

use std::path::PathBuf;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use serde_json::json;

use tilefeed::plan::Placement;
use tilefeed::{Packer, Source};

use crate::args::{Io, LogForm, Planning, STORE_HELP, advise, size};
use crate::output::check_store_path;
use crate::report::Report;
use crate::ui::{self, Bar, bytes, count};

const EXAMPLES: &str = "\
Examples:
  tilefeed pack model.safetensors --tensor wte.weight -o wte.tf
  tilefeed pack table.npy -o table.tf --log train.txt --replicate 0.2 --pin 0.01
  tilefeed pack table.npy -o stripe:/dev/nvme1n1,/dev/nvme2n1";

/// Build a store from a table file
///
/// Rows stay in id order unless there is a log to plan from, or a placement. The table is
/// streamed, so it may be far larger than memory. The store appears whole or not at all.
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, group(
    ArgGroup::new("how_to_plan")
        .args(["replicate", "pin", "batch", "effort", "seed", "threads"])
        .multiple(true)
        .requires("log")
        .conflicts_with("placement"),
))]
pub(crate) struct Pack {
    /// A .npy or safetensors file of f32, f16 or bf16 rows
    source: PathBuf,
    #[arg(short, long, value_name = "STORE", help = STORE_HELP)]
    output: PathBuf,
    /// Overwrite a device that holds something other than a store
    #[arg(long)]
    force: bool,
    /// The tensor to pack, if the file has several. Repeat it for a store of several tables
    #[arg(long, value_name = "NAME")]
    tensor: Vec<String>,
    /// A power of two from 4KiB to 64KiB
    #[arg(long, value_name = "SIZE", default_value = "4KiB", value_parser = size)]
    page_size: usize,
    #[command(flatten)]
    io: Io,
    /// Follow a placement from `plan` or from MaxEmbed, and FILE.pinned if there is one
    #[arg(long, value_name = "FILE", conflicts_with = "log")]
    placement: Option<PathBuf>,
    /// Plan first, from these queries
    #[arg(long, value_name = "LOG")]
    log: Option<PathBuf>,
    #[command(flatten)]
    form: LogForm,
    #[command(flatten, next_help_heading = "Planning, with --log")]
    planning: Planning,
}

impl Pack {
    pub(super) fn run(&self) -> Result<Report> {
        let pinned = self
            .placement
            .as_ref()
            .map(|path| path.with_added_extension("pinned"));
        let inputs = [
            Some(&self.source),
            self.log.as_ref(),
            self.placement.as_ref(),
            pinned.as_ref(),
        ];
        check_store_path(&self.output, &Vec::from_iter(inputs.into_iter().flatten()))?;
        let storage = self.io.storage(&self.output)?;
        let started = Instant::now();
        let open = |tensor| Source::open(&self.source, tensor).map_err(advise);
        let sources = match &self.tensor[..] {
            [] => vec![open(None)?],
            names => names
                .iter()
                .map(|name| open(Some(name)))
                .collect::<Result<_>>()?,
        };
        let packer = Packer::new()
            .page_bytes(self.page_size)
            .overwrite(self.force)
            .storage(storage);
        let placement = self.placement(&packer, &sources)?;
        let packer = sources
            .iter()
            .fold(packer, |packer, it| packer.table(it, placement.as_ref()));
        let packed = {
            let bar = Bar::new("packing");
            packer
                .write(&self.output, |done, total| bar.set(done, total))
                .map_err(advise)?
        };
        ui::warn_of_fallbacks(&packed.route);

        let seconds = started.elapsed().as_secs_f64();
        let rows: u64 = sources.iter().map(Source::rows).sum();
        let mut report = Report::new(json!({
            "store": self.output.display().to_string(),
            "tables": sources.iter().map(Source::name).collect::<Vec<_>>(),
            "rows": rows,
            "pages": packed.pages,
            "bytes": packed.store_bytes,
            "io": packed.route.backend,
            "seconds": seconds,
        }));
        let order = if placement.is_some() {
            "as placed"
        } else {
            "in id order"
        };
        report
            .field(
                "store",
                format_args!("{}, {}", self.output.display(), bytes(packed.store_bytes)),
            )
            .field(
                "rows",
                format_args!("{} on {} pages, {order}", count(rows), count(packed.pages)),
            )
            .field("time", format_args!("{seconds:.2} s"));
        Ok(report)
    }

    fn placement(&self, packer: &Packer, sources: &[Source]) -> Result<Option<Placement>> {
        let in_id_order = self.log.is_none() && self.placement.is_none();
        ensure!(
            in_id_order || sources.len() == 1,
            "a log or a placement is for one --tensor"
        );
        let (rows, rows_per_page) = (
            sources[0].rows(),
            packer.rows_per_page(sources[0].format())?,
        );
        if let Some(path) = &self.placement {
            let placement = Placement::read(path)?;
            let widest = placement.widest_page();
            if widest < rows_per_page && placement.home_pages() > 1 {
                ui::warn(format_args!(
                    "the placement puts at most {widest} rows on a page, where {rows_per_page} fit"
                ));
            }
            return Ok(Some(placement));
        }
        let Some(path) = &self.log else {
            return Ok(None);
        };
        let log = self.form.read(path, Some(rows))?;
        if log.ids().is_empty() {
            ui::warn(format_args!(
                "{}: the log has no ids to plan from",
                path.display()
            ));
        } else if rows_per_page == 1 {
            ui::warn("a page holds one row, so only --pin saves reads; try a larger --page-size");
        }
        self.planning.plan(&log, rows, rows_per_page).map(Some)
    }
}
