//! Simulated cycles beside the estimates that Graphcore's planner makes for the same codelets.

use super::elementwise::{count_loop, fill, scaled_add, sum};
use super::rows::{FIRST_ROW, ROWS, Rows};
use crate::calibration::{Bound, Table};
use crate::support::FIRST;
use crate::support::Kind::{Float, Half};

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn the_vendors_estimates() {
    // Every row once and out of order, so each worker has ten hits.
    let ids: Vec<_> = (0..ROWS)
        .map(|index| FIRST_ROW + index * 7 % ROWS)
        .collect();
    let rows = |kind, width| Rows {
        kind,
        width,
        ids: &ids,
    };
    let mut table = Table::read();
    for (workload, run) in [
        ("MultiSlice, f32 rows of 64", rows(Float, 64).gather()),
        ("MultiSlice, f32 rows of 16", rows(Float, 16).gather()),
        ("MultiUpdate, f32", rows(Float, 64).scatter()),
        ("Scaled MultiUpdateAdd, f32", rows(Float, 64).scatter_add()),
        ("ScaledAdd", scaled_add(Float, 1200, FIRST + 0x2000)),
        ("One worker sums", sum(Float, 1, 1200)),
        ("One worker fills", fill(Float, 1200)),
        ("ForLoopCounter", count_loop(0, 10)),
    ] {
        table.check(workload, run.cycles, Bound::Percent(12.0));
    }
    for (workload, run) in [
        ("MultiSlice, f16", rows(Half, 64).gather()),
        ("Scaled MultiUpdateAdd, f16", rows(Half, 64).scatter_add()),
    ] {
        table.check(workload, run.cycles, Bound::Shown);
    }
    table.finish();
}
