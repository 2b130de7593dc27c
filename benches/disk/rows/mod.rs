//! Rows a second, and latency, from a table eight times the size of a memory cap.
//!
//! Each contender fills its caches, and is then tried at each of its settings. All take turns at
//! their fastest, flat out. Then all take turns in an open loop, at one rate that the slowest can
//! sustain, each at the setting that gives it the shortest tail there.

mod cap;
mod contender;
mod files;
mod process;
mod queries;
mod report;
mod rocksdb;
mod turn;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::cap::Cap;
use self::contender::{Contender, Setting};
pub(crate) use self::process::contend;
use self::process::{Entry, Process};
use self::rocksdb::{Api, Database};
use self::turn::{Load, Outcome, Turn};
use crate::common::field::{Field, Scores};
use crate::common::spread::Spread;
use crate::table::{Files, IDS};

const TABLE_TO_CAP: u64 = 8;
/// What tilefeed leaves of the cap for its checksums, its readers and the program.
const RESERVE_BYTES: u64 = 24 << 20;
/// The open loop's rate, as a share of the slowest contender's most.
const OFFERED_SHARE: f64 = 0.6;

#[derive(clap::Parser)]
#[group(id = "rows")]
pub(crate) struct Args {
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "tilefeed,rocksdb,pread,mmap"
    )]
    contenders: Vec<Name>,
    /// The exponent of Zipf's law
    #[arg(long, default_value_t = 1.0)]
    skew: f64,
    /// Warm up with this many times as many ids as a cache the size of the cap could hold
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u64).range(1..))]
    warm: u64,
    /// The length of one turn
    #[arg(long, default_value_t = 1000)]
    millis: u64,
    #[arg(long, default_value_t = 7)]
    rounds: usize,
    /// Leave out the open loop
    #[arg(long)]
    no_latency: bool,
    #[command(flatten)]
    rocksdb: rocksdb::Args,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Name {
    Tilefeed,
    Rocksdb,
    Pread,
    Mmap,
}

impl Name {
    fn text(self) -> &'static str {
        ["tilefeed", "RocksDB", "pread", "mmap"][self as usize]
    }
}

/// A contender that is running.
struct Runner {
    name: Name,
    process: Process,
    /// Those still in the running, best first.
    settings: Vec<Setting>,
    next_stream: u32,
}

pub(crate) fn compare(files: &Files, args: &Args) -> Result<()> {
    let (cap_bytes, time) = (
        files.bytes() / TABLE_TO_CAP,
        Duration::from_millis(args.millis),
    );
    if let Err(cause) = Cap::new("probe", cap_bytes) {
        println!("skipped: rows, which needs the right to make a memory cgroup: {cause}");
        println!("Run it as root, or under `systemd-run --user --scope`.");
        return Ok(());
    }
    // All files are written before anything is timed.
    let contenders = args
        .contenders
        .iter()
        .map(|&name| Ok((name, prepare(name, files, args)?)));
    let mut runners = Vec::new();
    for (name, contender) in contenders.collect::<Result<Vec<_>>>()? {
        let Some(contender) = contender else { continue };
        let requests = args.warm * cap_bytes / contender.cached_bytes() / IDS as u64;
        let settings = contender.settings();
        let entry = Entry {
            contender,
            rows: files.rows(),
            zipf_exponent: args.skew,
        };
        let mut runner = Runner {
            name,
            process: Process::start(&entry, Cap::new(name.text(), cap_bytes)?)?,
            settings,
            next_stream: 0,
        };
        runner.take(runner.settings[2], Load::Count(requests.try_into()?))?;
        runner.rank(Load::Closed(time / 4), |it| -it.rows_per_second)?;
        runners.push(runner);
    }

    let flat_out = race(&mut runners, Load::Closed(time), args.rounds, 1 << 16)?;
    println!(
        "\n{} GiB under a cap of {} MiB, Zipf {}; median (least to most) of {} rounds\n",
        files.gib,
        cap_bytes >> 20,
        args.skew,
        args.rounds
    );
    report::throughput(&runners, &flat_out);

    let rates = flat_out
        .iter()
        .map(|scores| scores.spread(|it| it.rows_per_second).median());
    let Some(slowest) = rates.min_by(f64::total_cmp).filter(|_| !args.no_latency) else {
        return Ok(());
    };
    let rate = OFFERED_SHARE * slowest / IDS as f64;
    for runner in &mut runners {
        runner.settings.truncate(4);
        runner.rank(Load::Open(time / 2, rate), |it| it.p99_ms)?;
    }
    let paced = race(&mut runners, Load::Open(time, rate), args.rounds, 2 << 16)?;
    println!("\nAn open loop of {rate:.0} requests a second, each of {IDS} ids\n");
    report::latency(&runners, &paced);
    Ok(())
}

/// Writes the contender's files if they are missing. `None` if it is not installed.
fn prepare(name: Name, files: &Files, args: &Args) -> Result<Option<Contender>> {
    let cap_bytes = files.bytes() / TABLE_TO_CAP;
    Ok(Some(match name {
        Name::Tilefeed => Contender::Tilefeed {
            path: files.store()?,
            cache_bytes: (cap_bytes - RESERVE_BYTES).try_into()?,
        },
        Name::Rocksdb => {
            let mut args = args.rocksdb.clone();
            args.cap_bytes = cap_bytes;
            if let Err(cause) = Api::load(&args) {
                println!(
                    "skipped: RocksDB, which `apt install librocksdb-dev` provides: {cause:#}"
                );
                return Ok(None);
            }
            Contender::RocksDb(Database::find_or_make(files, &args)?, args)
        }
        Name::Pread => Contender::Pread(files.flat("pread")?),
        Name::Mmap => Contender::Mmap(files.flat("mmap")?),
    }))
}

/// In each round all get the same requests, from streams that start at `first_stream`.
fn race(
    runners: &mut [Runner],
    load: Load,
    rounds: usize,
    first_stream: u32,
) -> Result<Vec<Scores<Outcome>>> {
    let mut field = Field::default();
    for runner in runners {
        runner.next_stream = first_stream;
        let setting = runner.settings[0];
        let name = format!("{}, {setting}", runner.name.text());
        field.enter(name, move || runner.take(setting, load));
    }
    field.run(rounds)
}

impl Runner {
    fn take(&mut self, setting: Setting, load: Load) -> Result<Outcome> {
        self.next_stream += 1;
        let turn = Turn {
            setting,
            stream: self.next_stream,
            load,
        };
        let outcome = self.process.take(&turn);
        outcome.with_context(|| format!("{}, {setting}", self.name.text()))
    }

    /// Sorts the settings by their cost. Each is tried once, and the best three twice more.
    fn rank(&mut self, load: Load, cost: impl Fn(&Outcome) -> f64) -> Result<()> {
        let mut costs: Vec<_> = self.settings.iter().map(|&it| (it, Vec::new())).collect();
        let median = |costs: &[f64]| Spread::of(costs.iter().copied()).median();
        for tried in [costs.len(), 3, 3] {
            for (setting, costs) in &mut costs[..tried] {
                costs.push(cost(&self.take(*setting, load)?));
            }
            costs[..tried].sort_by(|a, b| median(&a.1).total_cmp(&median(&b.1)));
        }
        for (setting, costs) in &costs {
            eprintln!(
                "{}, {setting}: {:.1}",
                self.name.text(),
                median(costs).abs()
            );
        }
        self.settings = costs.into_iter().map(|(setting, _)| setting).collect();
        Ok(())
    }
}
