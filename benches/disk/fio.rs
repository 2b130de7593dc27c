//! fio's turn: bare reads through io_uring, which it neither checks nor uses.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tilefeed::Table;

use crate::Load;
use crate::sample::{Sample, Spread};
use crate::table::{FIRST_ROW, ROW_BYTES};

/// How many reads fio submits in one call.
#[derive(Clone, Copy)]
pub(crate) struct Setting {
    submit: usize,
}

/// Tries fio's batch sizes, and returns the fastest on this disk.
pub(crate) fn best_setting(table: &Table, load: Load, time: Duration) -> Result<Setting> {
    let sizes = [1, 4, 8, 16, 32].map(|submit| Setting {
        submit: submit.min(load.depth),
    });
    let mut rates = sizes.map(|_| Vec::new());
    for _ in 0..3 {
        for (&setting, rates) in sizes.iter().zip(&mut rates) {
            rates.push(run(table, load, setting, time / 3)?.rate());
        }
    }
    let medians = sizes
        .into_iter()
        .zip(rates.map(|rates| Spread::of(rates).median));
    let (best, _) = medians
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .expect("some were tried");
    eprintln!(
        "fio at {} x depth {} is best in batches of {}",
        load.threads, load.depth, best.submit
    );
    Ok(best)
}

pub(crate) fn run(table: &Table, load: Load, setting: Setting, time: Duration) -> Result<Sample> {
    let Load { threads, depth } = load;
    let output = Command::new("fio")
        .args([
            "--name=peer",
            "--readonly",
            "--rw=randread",
            "--bs=4k",
            "--direct=1",
        ])
        .args([
            "--ioengine=io_uring",
            "--fixedbufs",
            "--registerfiles",
            "--gtod_reduce=1",
        ])
        .args([
            "--norandommap",
            "--randrepeat=0",
            "--invalidate=0",
            "--thread",
            "--time_based",
        ])
        .args(["--group_reporting", "--output-format=json"])
        .arg(format!("--filename={}", table.store().path().display()))
        .arg(format!("--offset={FIRST_ROW}"))
        .arg(format!("--size={}", table.rows() * ROW_BYTES as u64))
        .arg(format!("--numjobs={threads}"))
        .arg(format!("--iodepth={depth}"))
        .arg(format!("--iodepth_batch_submit={}", setting.submit))
        .arg(format!("--iodepth_batch_complete_max={depth}"))
        .arg(format!("--runtime={}ms", time.as_millis()))
        .output()
        .context("cannot run fio; is it installed?")?;
    ensure!(
        output.status.success(),
        "fio failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let number = |path: &str| {
        let value = report
            .pointer(&format!("/jobs/0/{path}"))
            .and_then(|value| value.as_f64());
        value.with_context(|| format!("fio reported no {path}"))
    };
    // Its CPU figures are percentages of the time of all its jobs together.
    let cpu_share = (number("usr_cpu")? + number("sys_cpu")?) / 100.0;
    Ok(Sample {
        page_reads: number("read/total_ios")?,
        seconds: number("read/runtime")? / 1e3,
        cpu_seconds: cpu_share * number("job_runtime")? / 1e3,
    })
}
