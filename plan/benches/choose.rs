//! Page choice, in nanoseconds a row, on planned placements and on one very large request.

mod workload;

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use tilefeed_plan::{Chooser, Effort, Placement, PlanOptions, QueryLog, plan};
use workload::Workload;

const ROWS: u32 = 200_000;

/// Each request as the page lists of its distinct rows, so that only the choice is timed.
fn requests<'a>(placement: &'a Placement, log: &QueryLog, batch: usize) -> Vec<Vec<&'a [u32]>> {
    let queries: Vec<&[u32]> = log.iter().collect();
    let request = |queries: &[&[u32]]| {
        let mut rows = queries.concat();
        rows.sort_unstable();
        rows.dedup();
        rows.into_iter().map(|row| placement.copies(row)).collect()
    };
    queries.chunks(batch).map(request).collect()
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut workload = Workload::new(ROWS);
    let (train, test) = (workload.log(2_000_000), workload.log(400_000));
    let mut group = criterion.benchmark_group("choose");
    for replicate in [0.0, 0.1, 0.4] {
        let options = PlanOptions::new(16)
            .rows(ROWS.into())
            .replicate(replicate)
            .effort(Effort::Fast);
        let placement = plan(&train, &options, &mut |_| {}).expect("the options are valid");
        for (name, batch) in [("query", 1), ("batch-32", 32), ("whole-log", test.len())] {
            let requests = requests(&placement, &test, batch);
            let mut chooser = Chooser::default();
            group.throughput(Throughput::Elements(
                requests.iter().map(|rows| rows.len() as u64).sum(),
            ));
            group.bench_function(format!("r={replicate}/{name}"), |bencher| {
                bencher.iter(|| {
                    for rows in &requests {
                        chooser.clear();
                        rows.iter()
                            .for_each(|pages| chooser.add_row(pages.iter().copied()));
                        black_box(chooser.choose());
                    }
                });
            });
        }
    }
    group.finish();
    criterion.final_summary();
}
