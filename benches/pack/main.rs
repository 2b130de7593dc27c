//! `pack` beside a plain copy of the same file.
//!
//! Every turn starts with the table out of the page cache, or with `--cached` in it, and ends when
//! its output is durable. A pack is compared with whichever copy has the best median.

#[path = "../common/mod.rs"]
#[allow(dead_code, reason = "this benchmark makes no lookups")]
mod common;
mod copies;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tilefeed::plan::Placement;
use tilefeed::{Codec, Lookup, Packer, Source, Table};

use crate::common::field::{Field, Scores};
use crate::common::rows::{self, ROW_BYTES, WIDTH};
use crate::common::sample::{Random, Sample, Work};
use crate::copies::Direct;

/// The rows, or the stretches of a copy, that are checked after each turn.
const CHECKS: usize = 256;

#[derive(Parser)]
struct Args {
    /// Work in this folder, on the disk to measure
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    dir: PathBuf,
    /// The size of the table
    #[arg(long, default_value_t = 2048)]
    mib: u32,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// Start each turn with the table in the page cache
    #[arg(long)]
    cached: bool,
    /// The direct copies to try, as THREADSxKIB
    #[arg(long, value_delimiter = ',', default_value = "4x4096,16x1024")]
    direct: Vec<String>,
    /// Also pack in id order into this type
    #[arg(long)]
    dtype: Option<Codec>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

struct Track {
    table: PathBuf,
    output: PathBuf,
    cached: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let scratch = tempfile::tempdir_in(&args.dir)?;
    let track = &Track {
        table: scratch.path().join("rows.npy"),
        output: scratch.path().join("output"),
        cached: args.cached,
    };
    let source = rows::write(&track.table, (u64::from(args.mib) << 20) / ROW_BYTES as u64)?;
    let placement = shuffled(&source)?;
    let quantised = args
        .dtype
        .map(|codec| source.quantised(codec))
        .transpose()?;

    let mut field = Field::default();
    let mut copies = vec![field.enter("cp, sync", || track.copy(copies::cp))];
    for setting in &args.direct {
        let (threads, piece_kib) = setting.split_once('x').unwrap_or(("1", setting));
        let direct = Direct {
            threads: threads.parse()?,
            piece_kib: piece_kib.parse()?,
            reads_cached: args.cached,
        };
        let turn = move || track.copy(|from, to| direct.copy(from, to));
        copies.push(field.enter(format!("direct, {threads} x {piece_kib} KiB"), turn));
    }
    let in_order = field.enter("pack, id order", || track.pack(&source, None));
    let placed = field.enter("pack, placement", || track.pack(&source, Some(&placement)));
    if let Some(source) = &quantised {
        let name = format!("pack, {}", source.format().codec());
        field.enter(name, || track.pack(source, None));
    }
    let scores = field.run(args.rounds)?;

    let median = |at: &usize| scores[*at].spread(Sample::rate).median();
    let best = copies
        .into_iter()
        .max_by(|a, b| median(a).total_cmp(&median(b)));
    let targets = [(in_order, 0.5), (placed, 0.25)];
    report(
        &args,
        &scores,
        &scores[best.expect("there is cp")],
        &targets,
    );
    Ok(())
}

fn report(args: &Args, field: &[Scores], best: &Scores, targets: &[(usize, f64)]) {
    println!(
        "{} MiB of {ROW_BYTES}-byte rows, {} the page cache; median (least to most) of {} rounds\n",
        args.mib,
        if args.cached { "in" } else { "out of" },
        args.rounds
    );
    let line = |[name, rate, cpu, ratio, verdict]: [&str; 5]| {
        println!("{name:<24}{rate:>22}{cpu:>22}{ratio:>22}  {verdict}");
    };
    line([
        "",
        "MiB a second",
        "own CPU seconds",
        "to the best copy",
        "",
    ]);
    for (at, scores) in field.iter().enumerate() {
        let ratio = scores.ratio_to(best, Sample::rate);
        let verdict = match targets.iter().find(|(pack, _)| *pack == at) {
            Some(&(_, target)) if ratio.median() >= target => format!("target {target} met"),
            Some((_, target)) => format!("target {target} missed"),
            None => String::new(),
        };
        line([
            &scores.name,
            &scores
                .spread(|sample| f64::from(args.mib) / sample.seconds)
                .show(0),
            &scores.spread(|sample| sample.cpu_seconds).show(2),
            &ratio.show(2),
            &verdict,
        ]);
    }
}

/// Every row on a random page: the hardest order to write.
fn shuffled(source: &Source) -> Result<Placement> {
    let rows_per_page = Packer::new().rows_per_page(source.format())?;
    let rows = 0..u32::try_from(source.rows())?;
    let mut pages: Vec<_> = rows.map(|row| [row / rows_per_page]).collect();
    pages.shuffle(&mut Random::seed_from_u64(0));
    Ok(Placement::from_copies(pages, [])?)
}

impl Track {
    fn copy(&self, copy: impl Fn(&Path, &Path) -> Result<()> + Sync) -> Result<Sample> {
        let sample = self.time(|| copy(&self.table, &self.output))?;
        let files = [File::open(&self.table)?, File::open(&self.output)?];
        let (len, mut random) = (files[0].metadata()?.len(), Random::seed_from_u64(1));
        ensure!(
            files[1].metadata()?.len() == len,
            "the copy has another length"
        );
        for _ in 0..CHECKS {
            let at = random.random_range(0..=len - ROW_BYTES as u64);
            let mut bytes = [[0; ROW_BYTES]; 2];
            for (file, bytes) in files.iter().zip(&mut bytes) {
                file.read_exact_at(bytes, at)?;
            }
            ensure!(bytes[0] == bytes[1], "the copy differs at offset {at}");
        }
        Ok(sample)
    }

    fn pack(&self, source: &Source, placement: Option<&Placement>) -> Result<Sample> {
        let sample = self.time(|| {
            let packer = Packer::new().table(source, placement);
            Ok(packer.write(&self.output, |_, _| {}).map(drop)?)
        })?;
        let (table, mut random) = (Table::open(&self.output)?, Random::seed_from_u64(1));
        let ids: [u64; CHECKS] = std::array::from_fn(|_| random.random_range(0..source.rows()));
        let mut found = vec![0.0; CHECKS * WIDTH];
        table
            .reader()?
            .lookup(&Lookup::gather(&table, &ids), &mut found)?;
        let tolerance = source
            .quantisation_error()
            .map_or(0.0, |it| it.max_absolute);
        for (&id, found) in ids.iter().zip(found.chunks(WIDTH)) {
            let is_near = |(&a, b): (&f32, f32)| (f64::from(a) - f64::from(b)).abs() <= tolerance;
            ensure!(
                found.iter().zip(rows::row(id)).all(is_near),
                "row {id} is wrong"
            );
        }
        Ok(sample)
    }

    /// Clears up after the last turn, puts the table in or out of the page cache, and runs `turn`.
    fn time(&self, turn: impl Fn() -> Result<()> + Sync) -> Result<Sample> {
        if self.output.exists() {
            fs::remove_file(&self.output)?;
        }
        let mut table = File::open(&self.table)?;
        nix::unistd::syncfs(&table)?;
        match self.cached {
            true => drop(std::io::copy(&mut table, &mut std::io::sink())?),
            false => posix_fadvise(&table, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?,
        }
        let once = Work {
            reads: 1,
            lookups: 0,
        };
        Sample::on_threads([()], Duration::ZERO, |(), _, _| turn().map(|()| once))
    }
}
