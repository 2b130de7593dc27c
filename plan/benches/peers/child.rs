//! Every contestant is a process, timed from its start to its end.

use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

pub(crate) fn run(command: &mut Command) -> Result<String> {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().with_context(|| name(command))?;
    let stderr = String::from_utf8_lossy(&stderr);
    ensure!(status.success(), "{}: {status}\n{stderr}", name(command));
    Ok(String::from_utf8_lossy(&stdout).into_owned())
}

/// User and system time together.
pub(crate) fn cpu_seconds(command: &mut Command) -> Result<f64> {
    let spent = || -> Result<i64> {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        Ok((usage.user_time() + usage.system_time()).num_microseconds())
    };
    let before = spent()?;
    run(command)?;
    Ok((spent()? - before) as f64 / 1e6)
}

fn name(command: &Command) -> String {
    command.get_program().display().to_string()
}
