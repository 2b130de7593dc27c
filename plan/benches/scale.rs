//! Plans one large synthetic log, and prints the time of each stage and the peak memory.
//!
//! `cargo bench -p tilefeed-plan --bench scale -- [ROWS [REPLICATE [BATCH]]]` uses ten ids a row.

mod workload;

use std::error::Error;
use std::time::Instant;

use tilefeed_plan::{Placement, PlanOptions, Progress, evaluate, plan};
use workload::Workload;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'));
    let rows: u32 = arguments.next().map_or(Ok(100_000), |rows| rows.parse())?;
    let replicate: f64 = arguments.next().map_or(Ok(0.4), |share| share.parse())?;
    let batch: usize = arguments.next().map_or(Ok(1), |batch| batch.parse())?;
    let mut workload = Workload::new(rows);
    let (train, test) = (workload.log(10 * rows as usize), workload.log(1_000_000));
    println!(
        "{rows} rows, {} ids in {} synthetic queries",
        train.ids().len(),
        train.len()
    );

    let start = Instant::now();
    let options = PlanOptions::new(16)
        .rows(rows.into())
        .replicate(replicate)
        .batch(batch);
    let placement = plan(
        &train,
        &options,
        &mut |Progress {
                  stage, done, total, ..
              }| {
            if done == total {
                println!("{:7.1} s  done {stage}", start.elapsed().as_secs_f64());
            }
        },
    )?;
    println!("{:7.1} s  in all", start.elapsed().as_secs_f64());
    let status = std::fs::read_to_string("/proc/self/status")?;
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("peak memory, with the log: {}", peak.trim());
    }

    let id_order = Placement::from_copies((0..rows).map(|row| [row / 16]), [])?;
    for (name, placement) in [("id order", &id_order), ("planned", &placement)] {
        let reads = evaluate(placement, &test, batch)?.page_reads_per_query;
        println!("{name}: {reads:.3} page reads a held-out query");
    }
    Ok(())
}
