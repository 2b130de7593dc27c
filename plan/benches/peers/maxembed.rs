//! MaxEmbed's own programs, and the rule by which its client picks pages.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tilefeed_plan::{Placement, QueryLog};

use crate::child::cpu_seconds;
use crate::{Case, ROWS_PER_PAGE};

/// How many of a row's pages the client looks at.
const PAGES_TRIED: usize = 10;

pub(crate) struct MaxEmbed {
    partition: PathBuf,
    replication: PathBuf,
}

impl MaxEmbed {
    pub(crate) fn find(folder: &Path) -> Option<Self> {
        let program = |name| Some(folder.join(name)).filter(|path| path.is_file());
        Some(Self {
            partition: program("partition_step")?,
            replication: program("replication_step")?,
        })
    }

    /// Writes a placement for the binary log `train`, and returns the CPU seconds that it took.
    pub(crate) fn plan(&self, train: &Path, case: Case, output: &Path) -> Result<f64> {
        let width = ROWS_PER_PAGE.to_string();
        let mut partition = command(&self.partition);
        partition.arg(&width).arg(train);
        if case.replicate == 0.0 {
            return cpu_seconds(partition.arg(output).arg("1"));
        }
        let homes = output.with_added_extension("homes");
        let first = cpu_seconds(partition.arg(&homes).arg("1"))?;
        let mut replication = command(&self.replication);
        replication.arg(&homes).arg(train);
        replication.args([case.replicate.to_string(), width]);
        Ok(first + cpu_seconds(replication.arg(output))?)
    }
}

fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    // It asks for 32 threads on any machine, which can triple its CPU time.
    command.env("OMP_THREAD_LIMIT", "1");
    command
}

/// Page reads a query by MaxEmbed's rule: rows with the fewest copies go first, and each that is
/// still missing takes whichever of its pages holds the most missing rows, the first on a tie.
pub(crate) fn reads(placement: &Placement, log: &QueryLog, batch: usize, pinned: &[u32]) -> f64 {
    let mut rows_on = vec![Vec::new(); placement.pages() as usize];
    for row in 0..placement.rows() {
        for &page in placement.copies(row) {
            rows_on[page as usize].push(row as usize);
        }
    }
    let mut missing = vec![false; placement.rows() as usize];
    let mut total = 0u32;
    for request in Vec::from_iter(log.iter()).chunks(batch) {
        let mut rows = request.concat();
        rows.retain(|row| pinned.binary_search(row).is_err());
        rows.sort_by_key(|&row| (placement.copies(row).len(), row));
        rows.iter().for_each(|&row| missing[row as usize] = true);
        for row in rows {
            if missing[row as usize] {
                let pages = placement.copies(row).iter().take(PAGES_TRIED);
                let best = pages
                    .map(|&page| &rows_on[page as usize])
                    .rev()
                    .max_by_key(|rows| rows.iter().filter(|&&row| missing[row]).count())
                    .expect("every row has a page");
                best.iter().for_each(|&row| missing[row] = false);
                total += 1;
            }
        }
    }
    f64::from(total) / log.len() as f64
}
