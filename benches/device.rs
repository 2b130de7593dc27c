//! Whole lookups from a store, pooled on a device, with and without its cache, beside the same
//! lookups pooled on the CPU. Ids start on the host, and the sums end there.

#[path = "common/mod.rs"]
#[allow(dead_code, reason = "this benchmark has no outside peer")]
mod common;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use rand::{Rng, SeedableRng};
use tilefeed::serve::{DeviceCache, DeviceReader};
use tilefeed::{Lookup, Mode, Packer, Reader, StoreOptions, Table};

use crate::common::field::Field;
use crate::common::rows::{self, ROW_BYTES, WIDTH};
use crate::common::sample::{Random, Sample, Work};

const BAG_IDS: usize = 16;
const BATCH_IDS: [usize; 2] = [1 << 12, 1 << 16];
const TURN_IDS: usize = 1 << 18;
const WARMING_TURNS: usize = 8;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value = "cuda")]
    device: String,
    /// The table has 2 to this power of rows
    #[arg(long, default_value_t = 20)]
    rows_log2: u8,
    #[arg(long, default_value_t = 11)]
    rounds: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[expect(clippy::large_enum_variant, reason = "there are three")]
enum Route {
    Host(Reader),
    Device(DeviceReader),
}

fn main() -> Result<()> {
    let args = Args::parse();
    let device = tilefeed::open_device(&args.device)?;
    let (scratch, count) = (
        tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?,
        1_u32 << args.rows_log2,
    );
    let source = rows::write(&scratch.path().join("rows.npy"), count.into())?;
    let (path, bytes) = (scratch.path().join("rows.tf"), count as usize * ROW_BYTES);
    Packer::new().table(&source, None).write(&path, |_, _| {})?;

    println!(
        "{}: M ids a second, and times the CPU's",
        device.facts()?.model
    );
    for (case, cache_bytes) in [("all rows", 2 * bytes), ("a sixteenth", bytes / 16)] {
        let open = || -> Result<Table> {
            let table = StoreOptions::new()
                .cache_bytes(cache_bytes)
                .open_table(&path, None)?;
            let (mut reader, mut row) = (table.reader()?, vec![0.0; BATCH_IDS[0] * WIDTH]);
            let all = Vec::from_iter((0..count).filter(|_| cache_bytes > bytes));
            for ids in all.chunks(BATCH_IDS[0]) {
                reader.lookup(&Lookup::gather(&table, ids), &mut row[..ids.len() * WIDTH])?;
            }
            Ok(table)
        };
        let tables = [open()?, open()?, open()?];
        let cache = DeviceCache::new(tables[2].store(), device.clone(), bytes / 2)?;
        let mut routes = [
            Route::Host(tables[0].reader()?),
            Route::Device(DeviceReader::new(tables[1].reader()?, device.clone())),
            Route::Device(DeviceReader::cached(tables[2].reader()?, &cache)),
        ];
        let names = ["the CPU", "the device", "and its cache, of half"];
        for (batch, seed) in BATCH_IDS.into_iter().zip(0..) {
            let mut field = Field::default();
            for ((route, table), name) in routes.iter_mut().zip(&tables).zip(names) {
                let mut random = Random::seed_from_u64(seed);
                let mut turn = move || serve(route, table, &draw(&mut random, count), batch);
                (0..WARMING_TURNS).try_for_each(|_| turn().map(drop))?;
                field.enter(name, turn);
            }
            println!("{case} in the host's cache, {batch} ids a batch");
            let scores = field.run(args.rounds)?;
            for score in &scores {
                let rate = score.spread(|sample| 1e-6 * sample.rate()).show(2);
                let ratio = score.ratio_to(&scores[0], Sample::rate).show(2);
                println!("  {:<24}{rate:>24}{ratio:>24}", score.name);
            }
        }
        let stats = cache.stats();
        let share = 100 * stats.hits / (stats.hits + stats.misses);
        println!("  {share}% of distinct rows were hits on the device");
    }
    Ok(())
}

/// Zipf with an exponent of 1, over ids that lie all over the table.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a rank is from 1 to `rows`"
)]
fn draw(random: &mut Random, rows: u32) -> Vec<u32> {
    let rank = |_| f64::from(rows).powf(random.random()) as u32;
    let scatter = |rank: u32| rank.wrapping_mul(0x9E37_79B1) % rows;
    (0..TURN_IDS).map(rank).map(scatter).collect()
}

/// Counts ids as reads, and checks the last bag of each batch.
fn serve(route: &mut Route, table: &Table, ids: &[u32], batch: usize) -> Result<Sample> {
    let offsets = Vec::from_iter((0..=batch as u64).step_by(BAG_IDS));
    let pooled = vec![1.0; batch / BAG_IDS * WIDTH];
    Sample::on_threads(
        [(route, pooled)],
        Duration::ZERO,
        |(route, mut pooled), _, _| {
            for ids in ids.chunks(batch) {
                let lookup = Lookup::pool(table, ids, &offsets, Mode::Sum);
                match route {
                    Route::Host(reader) => reader.lookup(&lookup, &mut pooled)?,
                    Route::Device(reader) => _ = reader.lookup(&lookup, &mut pooled)?,
                }
                let bag = &ids[batch - BAG_IDS..];
                let expected = bag.iter().fold([0.0; WIDTH], |sums, &id| {
                    let row = rows::row(id.into());
                    std::array::from_fn(|at| sums[at] + row[at])
                });
                ensure!(pooled.ends_with(&expected), "a wrong answer for {bag:?}");
            }
            Ok(Work {
                reads: ids.len() as u64,
                lookups: (ids.len() / batch) as u64,
            })
        },
    )
}
