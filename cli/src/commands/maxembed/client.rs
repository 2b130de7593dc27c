//! `tilefeed maxembed client`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::json;
use tilefeed::internal::pinned_path;
use tilefeed::plan::{Placement, QueryLog};
use tilefeed::{Packer, Table};

use super::read_queries;
use crate::args::{LOG_HELP, between, number, positive};
use crate::measure::{Extras, Load, Measured};
use crate::output::{check_path, write_whole};
use crate::replay::{Answer, Replay};
use crate::report::Report;
use crate::scratch::{GATHER, Medium, Rack, Site, Synthetic, cache_bytes};
use crate::ui::{self, Bar, count, ratio};

const DEFAULT_WIDTH: usize = 32;

/// Serve a log from a store laid out by a placement, and report bandwidth and latency
///
/// Packs a synthetic table, and checks every row that it reads. If --store already holds a real
/// store, that is served as it is and left untouched.
///
/// The last line has eight numbers: raw and effective KiB/s, queries a second, and a batch's mean
/// microseconds in all, in preparing, in other work, in waiting for the drives, and in the model.
#[derive(Debug, Args)]
#[command(rename_all = "snake_case")]
pub(crate) struct Client {
    #[arg(help = LOG_HELP)]
    queries: PathBuf,
    /// A placement
    mapping: PathBuf,
    /// Queries in a batch
    #[arg(short, long, value_name = "B", default_value_t = 32, value_parser = positive())]
    batch_size: usize,
    /// Readers, each on its own thread with one batch in flight
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = between(1, 1024))]
    num_threads: usize,
    /// The f32 values in a row [default: 32]
    #[arg(short = 'd', long, value_name = "D", value_parser = between(1, 1 << 16))]
    embedding_dim: Option<usize>,
    /// Simulated inference after each batch
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 150)]
    delay: u32,
    /// Go round the log for this long; 0 makes one pass
    #[arg(short, long, value_name = "SECONDS", default_value_t = 60.0, value_parser = number(0.0..=1e9))]
    time: f64,
    /// Memory for the row cache, as a share of the table
    #[arg(short, long, value_name = "F", default_value_t = 0.1, value_parser = number(0.0..=1000.0))]
    cache_ratio: f64,
    /// Mirrors to read from [default: 1, or all drives of --store]
    #[arg(short, long, value_name = "N", value_parser = between(1, 64))]
    ssd_num: Option<usize>,
    /// Write the useful rows of each read here, one number a line
    #[arg(short, long, value_name = "FILE")]
    output_csv: Option<PathBuf>,
    #[command(flatten)]
    site: Site,
}

impl Client {
    pub(super) fn run(&self) -> Result<Report> {
        let inputs = [&self.queries, &self.mapping, &pinned_path(&self.mapping)];
        let rack = self.site.rack(self.ssd_num.unwrap_or(1), &inputs)?;
        let drives = self.drives(&rack)?;
        if let Some(path) = &self.output_csv {
            rack.check_output(path)?;
            check_path(path, inputs)?;
        }
        let placement = Placement::read(&self.mapping)?;
        let log = read_queries(&self.queries)?;
        ensure!(
            !log.is_empty(),
            "{}: the log has no queries",
            self.queries.display()
        );
        self.check_ids(&log, placement.rows())?;

        let synthetic = match rack.holds_real_store(drives)? {
            true => None,
            false => Some(self.pack(&rack, drives, &placement)?),
        };
        let table = self.open(&rack, drives, &placement)?;
        if synthetic.is_none() {
            let (store, mapping) = (table.store().path().display(), self.mapping.display());
            ui::warn(format_args!(
                "{store} is served as it was packed, which may not follow {mapping}"
            ));
        }
        if drives > 1 && rack.medium(drives) == Medium::FilesOnOneDisk {
            ui::warn("the drives are files on one disk; name real ones with --store mirror:A,B");
        }
        // Temporary files go now that they are open, so that an interrupted run leaves none.
        drop((rack, placement));

        let measured = self.serve(&table, &log, synthetic.as_ref())?;
        ui::warn_of_fallbacks(&measured.route);
        ui::warn_of_damage(&measured.stats);
        if let Some(path) = &self.output_csv {
            let lines = measured.useful_rows.iter().map(|rows| format!("{rows}\n"));
            write_whole(path, lines.collect::<String>().as_bytes())?;
        }
        Ok(report(&measured, &table, synthetic.is_some()))
    }

    fn drives(&self, rack: &Rack) -> Result<usize> {
        let named = rack.drives.len();
        let Some(mirrors) = self.ssd_num else {
            return Ok(named);
        };
        ensure!(
            !rack.striped,
            "-s counts mirrors, but --store is a stripe set"
        );
        ensure!(
            mirrors <= named,
            "-s asks for {mirrors} mirrors, but --store names {named}"
        );
        Ok(mirrors)
    }

    fn check_ids(&self, log: &QueryLog, rows: u32) -> Result<()> {
        for (query, ids) in log.iter().enumerate() {
            if let Some(id) = ids.iter().find(|&&id| id >= rows) {
                let (at, mapping) = (log.location(query), self.mapping.display());
                bail!("{at}: id {id} is out of range for the {rows} rows of {mapping}");
            }
        }
        Ok(())
    }

    fn pack(&self, rack: &Rack, drives: usize, placement: &Placement) -> Result<Synthetic> {
        let width = self.embedding_dim.unwrap_or(DEFAULT_WIDTH);
        let table = Synthetic::new(placement.rows().into(), width)?;
        let (widest, fit) = (
            placement.widest_page(),
            Packer::new().rows_per_page(table.format())?,
        );
        ensure!(
            widest <= fit,
            "{}: puts {widest} rows on a page, but with -d {width} a page holds {fit}",
            self.mapping.display()
        );
        let bar = Bar::new("packing");
        rack.pack(drives, &table, Some(placement), |done, total| {
            bar.set(done, total)
        })?;
        Ok(table)
    }

    fn open(&self, rack: &Rack, drives: usize, placement: &Placement) -> Result<Table> {
        // The cache's size follows the table's, which only the store knows.
        let table = rack.open(drives, 0)?.table(None)?;
        let (store, rows, width) = (
            table.store().path().display(),
            table.rows(),
            table.format().width(),
        );
        ensure!(
            rows >= placement.rows().into(),
            "{store} has {rows} rows, but {} places {}",
            self.mapping.display(),
            placement.rows()
        );
        let wanted = self.embedding_dim.unwrap_or(width);
        ensure!(
            wanted == width,
            "{store} has rows of {width} values, but -d is {wanted}"
        );
        let cache = cache_bytes(self.cache_ratio, rows * table.format().row_bytes() as u64);
        drop(table);
        let store = rack.open(drives, cache)?;
        for cause in store.drives().into_iter().filter_map(|drive| drive.trouble) {
            ui::warn(format_args!("going on without a mirror: {cause}"));
        }
        Ok(store.table(None)?)
    }

    fn serve(&self, table: &Table, log: &QueryLog, known: Option<&Synthetic>) -> Result<Measured> {
        let delay = Duration::from_micros(self.delay.into());
        // Rows are checked within the model's time, where that costs the lookups nothing.
        let model = |answer: &Answer| {
            let started = Instant::now();
            known.map_or(Ok(()), |table| table.check(log, answer))?;
            // A sleep would overshoot by more than the usual delay.
            while started.elapsed() < delay {
                std::hint::spin_loop();
            }
            Ok(())
        };
        let load = Load {
            threads: self.num_threads,
            batch: self.batch_size,
            in_flight: 1,
            depth: 128,
            time: self.time,
        };
        let extras = Extras {
            consume: Some(&model),
            time_preparation: true,
            record_reads: self.output_csv.is_some(),
        };
        let replay = Replay {
            table,
            log,
            pooling: GATHER,
        };
        load.measure_with(replay, extras, Some(&Bar::new("measuring")))
    }
}

/// Scripts read the last three lines, so those keep MaxEmbed's shape.
fn report(measured: &Measured, table: &Table, compared: bool) -> Report {
    let stats = measured.stats;
    let useful_bytes = stats.misses * table.format().row_bytes() as u64;
    let [raw, effective] =
        [stats.bytes_read, useful_bytes].map(|it| measured.per_second(it) / 1024.0);
    let (share, queries) = (
        ratio(useful_bytes, stats.bytes_read),
        measured.per_second(measured.queries),
    );
    let [lookup, prepare, ssd, model] = [
        measured.latency,
        stats.preparing,
        stats.waited,
        measured.consuming,
    ]
    .map(|time| time.as_secs_f64() * 1e6 / stats.batches as f64);
    let (overall, calc) = (lookup + model, lookup - prepare - ssd);
    let [p50, p90, p99, p999] = [0.5, 0.9, 0.99, 0.999].map(|it| measured.latency_us(it));

    let mut json = measured.json();
    for (name, value) in [
        ("raw_kib_per_second", json!(raw)),
        ("effective_kib_per_second", json!(effective)),
        ("effective_share", json!(share)),
        ("hit_rate", json!(measured.hit_rate())),
        ("p90_us", json!(p90)),
        ("p999_us", json!(p999)),
        (
            "mean_us",
            json!({"overall": overall, "prepare": prepare, "calc": calc, "ssd": ssd, "model": model}),
        ),
        ("rows_compared", json!(if compared { stats.ids } else { 0 })),
    ] {
        json[name] = value;
    }
    let checked = match compared {
        true => format!(
            "every page's checksum, and all {} rows by value",
            count(stats.ids)
        ),
        false => "every page's checksum".to_owned(),
    };
    let columns = [raw, effective, queries, overall, prepare, calc, ssd, model];
    let mut report = Report::new(json);
    report
        .field("I/O", ui::describe_route(&measured.route))
        .field("queries", format_args!("{} in {:.2} s", count(measured.queries), measured.seconds))
        .field("checked", checked)
        .field("page reads", format_args!("{:.3} a query", measured.page_reads_per_query()))
        .field("hit rate", format_args!("{:.1}%", 100.0 * measured.hit_rate()))
        .field("lookup", format_args!("p50 {p50:.0}, p90 {p90:.0}, p99 {p99:.0}, p99.9 {p999:.0} µs a batch"))
        .line("Result: ")
        .line(format_args!(
            "Overall {raw:.6} KiB/s, Effective {effective:.6} KiB/s ({:.6}%), Request {queries:.6} Ops",
            100.0 * share
        ))
        .line(format_args!(
            "Overall {overall:.6} us, Prepare {prepare:.6} us, Calc {calc:.6} us, SSD {ssd:.6} us, Model {model:.6} us"
        ))
        .line(columns.map(|value| format!("{value:.6}")).join(","));
    report
}
