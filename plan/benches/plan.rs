//! Planning time at each effort, in ids a second.

mod workload;

use criterion::{Criterion, SamplingMode, Throughput};
use tilefeed_plan::{Effort, PlanOptions, plan};
use workload::Workload;

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let log = Workload::new(10_000).log(200_000);
    let mut group = criterion.benchmark_group("plan");
    group
        .sampling_mode(SamplingMode::Flat)
        .throughput(Throughput::Elements(log.ids().len() as u64));
    for effort in [Effort::Fast, Effort::Default] {
        for replicate in [0.0, 0.4] {
            let options = PlanOptions::new(16).replicate(replicate).effort(effort);
            group.bench_function(format!("{effort:?}/r={replicate}"), |bencher| {
                bencher.iter(|| plan(&log, &options, &mut |_| {}).expect("the options are valid"));
            });
        }
    }
    group.finish();
    criterion.final_summary();
}
