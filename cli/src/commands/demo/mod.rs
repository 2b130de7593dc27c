//! `tilefeed demo`.

mod workload;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;
use tilefeed::cpu::{Bags, Kernels, Rows};
use tilefeed::plan::{Placement, QueryLog};
use tilefeed::rt::host::Team;
use tilefeed::{Codec, Mode, Packer, RowFormat, Source, StoreOptions, Table};

use self::workload::{WIDTH, Workload};
use crate::args::{EffortName, Planning};
use crate::measure::{Load, Measured};
use crate::output::{NpyWriter, write_whole};
use crate::replay::{Pooling, Replay};
use crate::report::Report;
use crate::scratch::temporary_folder;
use crate::ui::{self, Bar, count, rounded};

const REPLICATE: f64 = 0.2;
const LOAD: Load = Load {
    threads: 1,
    batch: 1,
    in_flight: 16,
    depth: 128,
    time: 0.0,
};

/// Run the whole job on a synthetic workload: plan, pack, look up, check and measure
#[derive(Debug, Args)]
pub(crate) struct Demo {
    /// Work in this folder, on the disk to measure, and keep the demo-* files there
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Rows of the table, at 256 bytes each
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = value_parser!(u32).range(1000..=10_000_000))]
    rows: u32,
    /// Seeds the workload and the planner
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
}

impl Demo {
    pub(super) fn run(&self) -> Result<Report> {
        if let Some(dir) = &self.dir {
            fs::create_dir_all(dir).with_context(|| format!("{}: cannot create", dir.display()))?;
            return self.run_in(dir);
        }
        self.run_in(temporary_folder()?.path())
    }

    /// Unless files are to be kept, unlinks one that is open, so that no interruption leaves it.
    fn let_go(&self, path: &Path) -> Result<()> {
        if self.dir.is_none() {
            fs::remove_file(path).with_context(|| format!("{}: cannot remove", path.display()))?;
        }
        Ok(())
    }

    fn run_in(&self, dir: &Path) -> Result<Report> {
        ui::say(format_args!(
            "Making a synthetic table of {} rows, and queries",
            count(self.rows)
        ));
        let workload = Workload::new(self.rows, self.seed);
        let table = dir.join("demo-table.npy");
        let source = save_table(&workload, &table)?;
        self.let_go(&table)?;
        if self.dir.is_some() {
            save_log(&workload.train, &dir.join("demo-train.txt"))?;
            save_log(&workload.test, &dir.join("demo-test.txt"))?;
        }
        let expected = pool_in_memory(&workload)?;

        ui::say(format_args!(
            "Planning from {} queries",
            count(workload.train.len())
        ));
        let planning = Planning {
            replicate: REPLICATE,
            pin: 0.0,
            batch: LOAD.batch,
            effort: EffortName::Default,
            seed: self.seed,
            threads: None,
        };
        let rows_per_page = Packer::new().rows_per_page(source.format())?;
        let placement = planning.plan(&workload.train, self.rows.into(), rows_per_page)?;

        ui::say("Packing it with and without the plan, checking the answers, and measuring");
        let serve = |name, placement| {
            let path = dir.join(name);
            let table = pack(&path, &source, placement)?;
            self.let_go(&path)?;
            check_and_measure(&table, &workload.test, &expected)
        };
        let plain = serve("demo-id-order.tf", None)?;
        let planned = serve("demo-planned.tf", Some(&placement))?;
        ui::warn_of_fallbacks(&planned.route);
        Ok(self.report(&workload, &plain, &planned))
    }

    fn report(&self, workload: &Workload, plain: &Measured, planned: &Measured) -> Report {
        let queries = workload.test.len();
        let mut report = Report::new(json!({
            "synthetic": true,
            "seed": self.seed,
            "rows": self.rows,
            "width": WIDTH,
            "replicate": REPLICATE,
            "queries_checked": queries,
            "id_order": plain.json(),
            "planned": planned.json(),
        }));
        report
            .line(format_args!(
                "\nSynthetic workload, seed {}: {} rows of {WIDTH} f32, {} unseen queries.",
                self.seed,
                count(self.rows),
                count(queries)
            ))
            .line(format_args!(
                "I/O: {}. No cache.\n",
                ui::describe_route(&planned.route)
            ))
            .line("                        page reads a query   rows a second   p99 latency");
        let label = format!("planned, {}% replicas", rounded(100.0 * REPLICATE));
        for (label, measured) in [("id order", plain), (&label, planned)] {
            report.line(format_args!(
                "{label:<24}{:>18.2}{:>16}{:>11} µs",
                measured.page_reads_per_query(),
                rounded(measured.rows_per_second()).to_string(),
                rounded(measured.latency_us(0.99)).to_string(),
            ));
        }
        report
            .line(format_args!(
                "\nPlanning took {:.0}% of the reads and gave {:.1} times the throughput.",
                100.0 * planned.page_reads_per_query() / plain.page_reads_per_query(),
                planned.rows_per_second() / plain.rows_per_second()
            ))
            .line("Every answer from both stores matched the table in memory, bit for bit.")
            .line("Real logs are less regular, and gain less: try yours with `plan` and `eval`.");
        report
    }
}

fn save_table(workload: &Workload, path: &Path) -> Result<Source> {
    let mut writer = NpyWriter::create(path, &[], workload.table.len() / WIDTH, WIDTH)?;
    writer.append(&workload.table)?;
    writer.finish()?;
    Ok(Source::open(path, None)?)
}

fn save_log(log: &QueryLog, path: &Path) -> Result<()> {
    let line = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(" ") + "\n";
    write_whole(path, log.iter().map(line).collect::<String>().as_bytes())
}

/// The right answers, by the scalar reference, from rows that never went near a store.
fn pool_in_memory(workload: &Workload) -> Result<Vec<f32>> {
    let rows = Rows::new(
        RowFormat::new(Codec::F32, WIDTH)?,
        bytemuck::cast_slice(&workload.table),
    )?;
    let offsets = workload
        .test
        .offsets()
        .iter()
        .map(|&offset| offset.try_into());
    let offsets: Vec<u32> = offsets.collect::<Result<_, _>>()?;
    let bags = Bags::new(workload.test.ids(), &offsets);
    let mut pooled = vec![0.0; workload.test.len() * WIDTH];
    Kernels::scalar().pool_on(&mut Team::new()?, rows, bags, Mode::Sum, &mut pooled)?;
    Ok(pooled)
}

fn pack(path: &Path, source: &Source, placement: Option<&Placement>) -> Result<Table> {
    let bar = Bar::new("packing");
    Packer::new()
        .table(source, placement)
        .write(path, |done, total| bar.set(done, total))?;
    Ok(StoreOptions::new().cache_bytes(0).open(path)?.table(None)?)
}

fn check_and_measure(table: &Table, log: &QueryLog, expected: &[f32]) -> Result<Measured> {
    let bar = Bar::new("checking");
    let replay = Replay {
        table,
        log,
        pooling: Pooling::SUM,
    };
    replay.run(
        &mut table.reader()?,
        2,
        replay.convenient_batches(),
        |answer| {
            bar.set(answer.queries.end as u64, log.len() as u64);
            let expected = &expected[answer.queries.start * WIDTH..answer.queries.end * WIDTH];
            let bits = bytemuck::cast_slice::<f32, u32>;
            let (path, queries) = (table.store().path().display(), &answer.queries);
            ensure!(
                bits(answer.values) == bits(expected),
                "{path}: wrong answer in queries {queries:?}"
            );
            Ok(())
        },
    )?;
    drop(bar);
    LOAD.measure(replay)
}
