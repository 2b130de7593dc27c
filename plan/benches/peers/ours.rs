//! tilefeed's planner, in a process of its own like the peers: this program, run again.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tilefeed_plan::{Effort, PlanOptions, QueryLog, plan};

use crate::child::cpu_seconds;
use crate::{Case, ROWS_PER_PAGE};

const FLAG: &str = "--plan";

#[derive(Clone, Copy)]
pub(crate) struct Ours {
    pub(crate) fast: bool,
    pub(crate) batch: usize,
    pub(crate) seed: u64,
}

impl Ours {
    /// Writes a placement for the binary log `train`, and returns the CPU seconds that it took.
    pub(crate) fn plan(self, train: &Path, case: Case, output: &Path) -> Result<f64> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(FLAG).arg(train).arg(output);
        command.args([case.replicate, case.pin].map(|share| share.to_string()));
        command.arg(self.fast.to_string());
        cpu_seconds(command.args([self.batch.to_string(), self.seed.to_string()]))
    }
}

/// Does the planning if this process was started for it, and says whether it was.
pub(crate) fn plan_if_asked() -> Result<bool> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [FLAG, train, output, replicate, pin, fast, batch, seed] =
        Vec::from_iter(arguments.iter().map(String::as_str))[..]
    else {
        return Ok(false);
    };
    let effort = if fast.parse()? {
        Effort::Fast
    } else {
        Effort::Default
    };
    let options = PlanOptions::new(ROWS_PER_PAGE)
        .replicate(replicate.parse()?)
        .pin(pin.parse()?)
        .batch(batch.parse()?)
        .effort(effort)
        .seed(seed.parse()?)
        .threads(1);
    plan(&QueryLog::read(train, None)?, &options, &mut |_| {})?.write(output)?;
    Ok(true)
}
