//! Whole lookups on a warm cache: two readers beside one.
//!
//! Two readers with a store each share nothing but the machine, and so show the most that it
//! allows.

#[path = "../common/mod.rs"]
#[allow(dead_code, reason = "this benchmark reads no disk")]
mod common;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use rand::{Rng, SeedableRng};
use tilefeed::{Lookup, Mode, Packer, Reader, StoreOptions, Table};

use crate::common::field::Field;
use crate::common::rows::{self, ROW_BYTES, WIDTH};
use crate::common::sample::{Random, Sample, Work};

const ROWS: u32 = 1 << 20;
const BAG_IDS: usize = 16;
/// A reader goes round its ids. These are enough to outlast the CPU's caches.
const IDS: usize = 1 << 21;
/// The clock is read, and a bag is checked, once in this many ids.
const CHECKED_IDS: usize = 1 << 16;
const TARGET: f64 = 1.8;

#[derive(Parser)]
struct Args {
    /// The length of one turn
    #[arg(long, default_value_t = 100)]
    millis: u64,
    #[arg(long, default_value_t = 15)]
    rounds: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug)]
enum Ids {
    Uniform,
    /// With an exponent of 1.
    Zipf,
}

/// The ids, the rows that they are drawn from, and the bags in a batch.
const CASES: [(Ids, u32, usize); 8] = [
    (Ids::Uniform, 1 << 10, 1),
    (Ids::Uniform, 1 << 10, 32),
    (Ids::Uniform, 1 << 14, 32),
    (Ids::Zipf, 1 << 14, 32),
    (Ids::Uniform, ROWS, 1),
    (Ids::Uniform, ROWS, 32),
    (Ids::Zipf, ROWS, 1),
    (Ids::Zipf, ROWS, 32),
];

fn main() -> Result<()> {
    let args = Args::parse();
    let cores = &core_affinity::get_core_ids().unwrap_or_default();
    ensure!(cores.len() >= 2, "this needs two cores");
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let source = rows::write(&scratch.path().join("rows.npy"), ROWS.into())?;
    let path = scratch.path().join("rows.tf");
    Packer::new().table(&source, None).write(&path, |_, _| {})?;
    let (shared, apart) = (&open_warm(&path)?, &open_warm(&path)?);

    println!(
        "Sums of {BAG_IDS} rows of {ROW_BYTES} bytes; median (least to most) of {} rounds\n",
        args.rounds
    );
    let line = |[case, one, two, apart, verdict]: [&str; 5]| {
        println!("{case:<38}{one:>24}{two:>22}{apart:>22}  {verdict}");
    };
    let target = format!("target {TARGET}");
    line([
        "",
        "one reader, ns an id",
        "two readers",
        "with a store each",
        &target,
    ]);
    let time = Duration::from_millis(args.millis);
    for (kind, rows, bags) in CASES {
        let ids = &[0, 1].map(|seed| draw(kind, rows, seed));
        let mut field = Field::default();
        for tables in [&[shared][..], &[shared, shared], &[shared, apart]] {
            let open = |table: &&Table| Ok((Table::clone(table), table.reader()?));
            let mut readers: Vec<_> = tables.iter().map(open).collect::<Result<_>>()?;
            field.enter("", move || {
                let parts = readers.iter_mut().zip(ids).zip(cores);
                Sample::on_threads(parts, time, |(((table, reader), ids), &core), _, end| {
                    // Left alone, two new threads can spend a short turn on one core.
                    core_affinity::set_for_current(core);
                    serve(table, reader, ids, bags, end)
                })
            });
        }
        let scores = field.run(args.rounds)?;
        let [two, apart] = [1, 2].map(|at| scores[at].ratio_to(&scores[0], Sample::rate));
        let mib = f64::from(rows) * ROW_BYTES as f64 / f64::from(1 << 20);
        line([
            &format!("{kind:?} over {mib} MiB, {} a batch", bags * BAG_IDS),
            &scores[0].spread(|sample| 1e9 / sample.rate()).show(1),
            &two.show(2),
            &apart.show(2),
            if two.median() >= TARGET {
                "met"
            } else {
                "missed"
            },
        ]);
    }
    Ok(())
}

/// The table, with every row in its cache.
fn open_warm(path: &Path) -> Result<Table> {
    const STEP: usize = 4096;
    let options = StoreOptions::new().cache_bytes(2 * ROWS as usize * ROW_BYTES);
    let table = options.open_table(path, None)?;
    let (mut reader, mut out) = (table.reader()?, vec![0.0; STEP * WIDTH]);
    for ids in Vec::from_iter(0..ROWS).chunks(STEP) {
        reader.lookup(&Lookup::gather(&table, ids), &mut out)?;
    }
    Ok(table)
}

/// Ids of `rows` rows that lie all over the table.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a rank is from 1 to `rows`"
)]
fn draw(kind: Ids, rows: u32, seed: u64) -> Vec<u32> {
    let mut random = Random::seed_from_u64(seed);
    let rank = |_| match kind {
        Ids::Uniform => random.random_range(0..rows),
        // Each doubling of the rank is as likely as the last.
        Ids::Zipf => f64::from(rows).powf(random.random()) as u32,
    };
    let scatter = |rank: u32| rank.wrapping_mul(0x9E37_79B1) % ROWS;
    (0..IDS).map(rank).map(scatter).collect()
}

/// Counts ids as reads.
fn serve(
    table: &Table,
    reader: &mut Reader,
    ids: &[u32],
    bags: usize,
    end: Instant,
) -> Result<Work> {
    let offsets: Vec<_> = (0..=bags).map(|bag| (bag * BAG_IDS) as u64).collect();
    let (mut pooled, before) = (vec![0.0; bags * WIDTH], reader.stats());
    for stretch in ids.chunks(CHECKED_IDS).cycle() {
        for batch in stretch.chunks(bags * BAG_IDS) {
            reader.lookup(
                &Lookup::pool(table, batch, &offsets, Mode::Sum),
                &mut pooled,
            )?;
        }
        let bag = &stretch[CHECKED_IDS - BAG_IDS..];
        let expected = bag.iter().fold([0.0; WIDTH], |sums, &id| {
            let row = rows::row(id.into());
            std::array::from_fn(|at| sums[at] + row[at])
        });
        ensure!(pooled.ends_with(&expected), "a wrong answer for {bag:?}");
        if Instant::now() >= end {
            break;
        }
    }
    let after = reader.stats();
    let (ids, misses) = (after.ids - before.ids, after.misses - before.misses);
    ensure!(
        misses <= ids / 10_000,
        "the cache is not warm: {misses} of {ids} ids missed"
    );
    Ok(Work {
        reads: ids,
        lookups: after.batches - before.batches,
    })
}
