//! Page reads a second from a table on disk: tilefeed beside fio, pread and mmap.
//!
//! All read one store, at uniform random rows, with no cache. They take turns, round after
//! round, because a disk's speed drifts; a ratio is the median of the ratios within each round.

mod cap;
mod fio;
mod ours;
mod sample;
mod syscalls;
mod table;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::sample::{Sample, Spread};

#[derive(Parser)]
struct Args {
    /// Keep the store in this folder, on the disk to measure, and reuse it if it is there
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The size of the table
    #[arg(long, default_value_t = 4)]
    gib: u32,
    /// The length of one turn
    #[arg(long, default_value_t = 1000)]
    millis: u64,
    #[arg(long, default_value_t = 7)]
    rounds: usize,
    /// The threads and the depth of each at which to meet fio, as THREADSxDEPTH
    #[arg(long, value_delimiter = ',', default_value = "1x32,1x128,2x128")]
    loads: Vec<Load>,
    /// Leave out pread and mmap
    #[arg(long)]
    only_fio: bool,
    /// Take one mmap turn on this many threads, inside the memory cap
    #[arg(long, hide = true)]
    mmap_turn: Option<usize>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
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

type Turn<'a> = Box<dyn Fn() -> Result<Sample> + 'a>;

struct Contestant<'a> {
    name: String,
    turn: Turn<'a>,
    samples: Vec<Sample>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let time = Duration::from_millis(args.millis);
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let dir = args.dir.as_deref().unwrap_or(scratch.path());
    let table = &table::open_or_make(dir, args.gib)?;
    if let Some(threads) = args.mmap_turn {
        return cap::serve_turn(|| syscalls::mmap(table, threads, time));
    }

    // Pairs of tilefeed and fio come first.
    let mut field = Vec::new();
    let mut enter = |name, turn| {
        field.push(Contestant {
            name,
            turn,
            samples: Vec::new(),
        })
    };
    for &load in &args.loads {
        let setting = fio::best_setting(table, load, time)?;
        let shape = format!("{} x depth {}", load.threads, load.depth);
        enter(
            format!("tilefeed, {shape}"),
            Box::new(move || ours::run(table, load, time)) as Turn,
        );
        enter(
            format!("fio, {shape}"),
            Box::new(move || fio::run(table, load, setting, time)),
        );
    }
    for threads in [1, 16].into_iter().filter(|_| !args.only_fio) {
        enter(
            format!("pread, {threads} x"),
            Box::new(move || syscalls::pread(table, threads, time)),
        );
        let (gib, millis) = (args.gib, args.millis);
        let child = [
            format!("--dir={}", dir.display()),
            format!("--gib={gib}"),
            format!("--millis={millis}"),
            format!("--mmap-turn={threads}"),
        ];
        enter(
            format!("mmap, {threads} x"),
            Box::new(move || cap::run_turn(&child)),
        );
    }

    for round in 0..args.rounds {
        eprintln!("round {} of {}", round + 1, args.rounds);
        let mut order: Vec<_> = field.iter_mut().collect();
        if round % 2 == 1 {
            order.reverse();
        }
        for contestant in order {
            match (contestant.turn)() {
                Ok(sample) => contestant.samples.push(sample),
                Err(cause) if cause.is::<cap::Unavailable>() => {
                    eprintln!("skipped {}: {cause:#}", contestant.name)
                }
                Err(cause) => return Err(cause),
            }
        }
    }
    report(&args, &field);
    Ok(())
}

fn report(args: &Args, field: &[Contestant]) {
    println!(
        "\n{} GiB of 256-byte rows; median (least to most) of {} rounds\n",
        args.gib, args.rounds
    );
    println!(
        "{:<26}{:>28}{:>26}",
        "", "thousand page reads a second", "CPU µs a read"
    );
    for contestant in field
        .iter()
        .filter(|contestant| !contestant.samples.is_empty())
    {
        let rate = Spread::of(contestant.samples.iter().map(|sample| sample.rate() / 1e3));
        let cpu = Spread::of(contestant.samples.iter().map(Sample::cpu_us));
        println!(
            "{:<26}{:>28}{:>26}",
            contestant.name,
            rate.show(1),
            cpu.show(2)
        );
    }
    println!(
        "\n{:<26}{:>28}{:>26}",
        "as a ratio to fio", "page reads", "CPU a read"
    );
    for [ours, fio] in &field.as_chunks().0[..args.loads.len()] {
        let ratio = |of: fn(&Sample) -> f64| {
            Spread::of(
                ours.samples
                    .iter()
                    .zip(&fio.samples)
                    .map(|(ours, fio)| of(ours) / of(fio)),
            )
            .show(2)
        };
        println!(
            "{:<26}{:>28}{:>26}",
            ours.name,
            ratio(Sample::rate),
            ratio(Sample::cpu_us)
        );
    }
}
