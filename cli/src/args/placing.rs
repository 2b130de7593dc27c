//! Where a table's placement comes from: a file, or a log to plan from.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use tilefeed::internal::pinned_path;
use tilefeed::plan::{Placement, QueryLog, replica_pages};

use super::{LogForm, Planning};
use crate::ui;

#[derive(Debug, Args)]
#[command(group(
    ArgGroup::new("how_to_plan")
        .args(["replicate", "pin", "batch", "effort", "seed", "threads"])
        .multiple(true)
        .requires("log")
        .conflicts_with("placement"),
))]
pub(crate) struct Placing {
    /// Follow a placement from `plan` or from MaxEmbed, and FILE.pinned if there is one
    #[arg(long, value_name = "FILE", conflicts_with = "log")]
    placement: Option<PathBuf>,
    /// Plan first, from these queries
    #[arg(long, value_name = "LOG")]
    pub(crate) log: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) form: LogForm,
    #[command(flatten, next_help_heading = "Planning, with --log")]
    pub(crate) planning: Planning,
}

impl Placing {
    pub(crate) fn is_empty(&self) -> bool {
        self.placement.is_none() && self.log.is_none()
    }

    /// The files that it reads.
    pub(crate) fn inputs(&self) -> Vec<PathBuf> {
        let pinned = self.placement.as_deref().map(pinned_path);
        [&self.placement, &pinned, &self.log, &self.form.vocabulary]
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    /// `row_of` is there if the table has keys, and the log then holds keys.
    pub(crate) fn placement(
        &self,
        rows: u64,
        rows_per_page: u32,
        row_of: Option<impl Fn(u64) -> Option<u64>>,
    ) -> Result<Option<Placement>> {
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
        let log = match row_of {
            None => self.form.read(path, Some(rows))?,
            Some(row_of) => {
                let log = self.form.read_keys(path)?;
                let keys = log.keys().expect("it was read as keys");
                log.map_ids(|id| row_of(keys[id as usize])?.try_into().ok())
            }
        };
        self.warn_if_futile(&log, rows_per_page);
        self.planning.plan(&log, rows, rows_per_page).map(Some)
    }

    /// The pages of a side file.
    pub(crate) fn replica_pages(&self, rows: u64, rows_per_page: u32) -> Result<Vec<Vec<u32>>> {
        ensure!(
            rows_per_page > 1,
            "a page holds one row, so replicas would save no read; try a larger --page-size"
        );
        let log = self.form.read(
            self.log
                .as_ref()
                .context("replica pages are planned from --log")?,
            Some(rows),
        )?;
        self.warn_if_futile(&log, rows_per_page);
        self.planning.run(replica_pages, &log, rows, rows_per_page)
    }

    fn warn_if_futile(&self, log: &QueryLog, rows_per_page: u32) {
        if let Some(path) = self.log.as_ref().filter(|_| log.ids().is_empty()) {
            ui::warn(format_args!(
                "{}: the log has no ids to plan from",
                path.display()
            ));
        } else if rows_per_page == 1 {
            ui::warn("a page holds one row, so only --pin saves reads; try a larger --page-size");
        }
    }
}
