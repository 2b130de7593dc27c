//! Page reads a second, at uniform random rows and with no cache. tilefeed serves whole lookups,
//! with checksums and pooling; fio only reads, from the same file.

use std::collections::VecDeque;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::Rng;
use tilefeed::{Lookup, Mode, Reader, ReaderOptions, StoreOptions, Table};

use crate::common::field::{Field, Scores};
use crate::common::fio::{Fio, URING};
use crate::common::sample::{Random, Sample, Work};
use crate::table::{self, BAGS, Files, Ids, ROW_BYTES, WIDTH};
use crate::verdict;

/// In a store of one table in id order, its rows follow the two superblocks without a gap.
const FIRST_ROW: u64 = 8192;
const REQUESTS_IN_FLIGHT: usize = 4;

const RATE_TARGET: f64 = 0.95;
const CPU_TARGET: f64 = 1.3;

#[derive(clap::Parser)]
pub(crate) struct Args {
    /// The length of one turn
    #[arg(long, default_value_t = 500)]
    millis: u64,
    #[arg(long, default_value_t = 15)]
    rounds: usize,
    /// The threads and the depth of each at which to meet fio, as THREADSxDEPTH
    #[arg(long, value_delimiter = ',', default_value = "1x32,1x128,2x128")]
    loads: Vec<Load>,
}

#[derive(Clone, Copy)]
struct Load {
    threads: usize,
    depth: usize,
}

impl std::str::FromStr for Load {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (threads, depth) = text.split_once('x').unwrap_or(("1", text));
        Ok(Self {
            threads: threads.parse()?,
            depth: depth.parse()?,
        })
    }
}

pub(crate) fn compare(files: &Files, args: &Args) -> Result<()> {
    if let Err(cause) = Command::new("fio").arg("--version").output() {
        println!("skipped: fio, which `apt install fio` provides: {cause}");
        return Ok(());
    }
    let time = Duration::from_millis(args.millis);
    let store = StoreOptions::new().cache_bytes(0).open(files.store()?)?;
    let table = &store.table(None)?;
    let mut field = Field::default();
    for &load in &args.loads {
        let fio = best_fio(table, load, time / 3)?;
        let shape = format!("{} x depth {}", load.threads, load.depth);
        field.enter(format!("tilefeed, {shape}"), move || {
            ours(table, load, time)
        });
        field.enter(format!("fio, {shape}"), move || fio.run(time));
    }
    let field = field.run(args.rounds)?;
    println!(
        "\n{} GiB of {ROW_BYTES}-byte rows; median (least to most) of {} rounds\n",
        files.gib, args.rounds
    );
    report(&field);
    Ok(())
}

/// fio with whichever number of reads in one call is fastest.
fn best_fio(table: &Table, Load { threads, depth }: Load, time: Duration) -> Result<Fio> {
    let bytes = table.rows() * ROW_BYTES as u64;
    let setting = |submit: usize| {
        format!(
            "{URING} --bs=4k --offset={FIRST_ROW} --size={bytes} --numjobs={threads} \
             --iodepth={depth} --iodepth_batch_complete_max={depth} --iodepth_batch_submit={}",
            submit.min(depth)
        )
    };
    Fio::new(&[table.store().path()], 1).at_its_best([1, 4, 8, 16, 32].map(setting), time)
}

fn ours(table: &Table, load: Load, time: Duration) -> Result<Sample> {
    let open = |_| ReaderOptions::new().depth(load.depth).open(table.store());
    let mut readers: Vec<_> = (0..load.threads).map(open).collect::<Result<_, _>>()?;
    let route = readers[0].route();
    ensure!(
        route.direct,
        "this would measure the page cache: {}",
        route.notes.join("; ")
    );
    Sample::on_threads(&mut readers, time, |reader, random, end| {
        serve(table, reader, random, end)
    })
}

fn serve(table: &Table, reader: &mut Reader, mut random: Random, end: Instant) -> Result<Work> {
    let (offsets, mut sums) = (table::offsets(), [[0.0; WIDTH]; BAGS]);
    let mut flying = VecDeque::new();
    loop {
        while flying.len() < REQUESTS_IN_FLIGHT && Instant::now() < end {
            let ids: Ids = std::array::from_fn(|_| random.random_range(0..table.rows()));
            let ticket = reader.submit(&Lookup::pool(table, &ids, &offsets, Mode::Sum))?;
            flying.push_back((ticket, ids));
        }
        let Some((ticket, ids)) = flying.pop_front() else {
            let stats = reader.stats();
            return Ok(Work {
                reads: stats.page_reads,
                lookups: stats.batches,
            });
        };
        reader.wait(ticket, sums.as_flattened_mut())?;
        table::check(&ids, &sums)?;
    }
}

/// `field` is pairs of tilefeed and fio.
fn report(field: &[Scores]) {
    let line = |name: &str, reads: &str, cpu: &str| println!("{name:<26}{reads:>30}{cpu:>30}");
    line("", "thousand page reads a second", "CPU µs a read");
    for scores in field {
        let rate = scores.spread(|sample| sample.rate() / 1e3).show(1);
        line(&scores.name, &rate, &scores.spread(Sample::cpu_us).show(2));
    }
    println!();
    line(
        "as a ratio to fio",
        &format!("page reads, at least {RATE_TARGET}"),
        &format!("CPU a read, at most {CPU_TARGET}"),
    );
    for [ours, fio] in field.as_chunks().0 {
        let rate = ours.ratio_to(fio, Sample::rate);
        let cpu = ours.ratio_to(fio, Sample::cpu_us);
        line(
            &ours.name,
            &format!("{} {}", rate.show(2), verdict(rate.median() >= RATE_TARGET)),
            &format!("{} {}", cpu.show(2), verdict(cpu.median() <= CPU_TARGET)),
        );
    }
}
