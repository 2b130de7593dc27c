//! Mt-KaHyPar, through its Python module.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tilefeed_plan::Placement;

use crate::ROWS_PER_PAGE;
use crate::child::run;

pub(crate) struct KaHyPar {
    python: PathBuf,
}

impl KaHyPar {
    pub(crate) fn find(python: &Path) -> Option<Self> {
        run(Command::new(python).args(["-c", "import mtkahypar"])).ok()?;
        Some(Self {
            python: python.to_owned(),
        })
    }

    /// Writes a placement for the binary log `train`, and returns the CPU seconds that it took,
    /// without those that Python took to start and to read the log.
    pub(crate) fn plan(&self, train: &Path, preset: &str, seed: u64, output: &Path) -> Result<f64> {
        let mut command = Command::new(&self.python);
        command.args(["-c", include_str!("kahypar.py")]).arg(train);
        command.args([&ROWS_PER_PAGE.to_string(), preset, &seed.to_string()]);
        let printed = run(&mut command)?;
        let mut words = printed.split_whitespace();
        let seconds = words.next().context("Mt-KaHyPar printed nothing")?;
        let pages = words.map(|page| page.parse().map(|page: u32| [page]));
        Placement::from_copies(pages.collect::<Result<Vec<_>, _>>()?, [])?.write(output)?;
        Ok(seconds.parse()?)
    }
}
