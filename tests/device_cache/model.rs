//! Seeded histories of lookups, updates and pressure on memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use tilefeed::Lookup;
use tilefeed::Mode;
use tilefeed::compute::lease::Priority;
use tilefeed::compute::{Device, Error, Fault};
use tilefeed::serve::{CacheStats, DeviceReader, Pending};

use crate::Outcome;
use crate::device::StandIn;
use crate::shop::{DEFAULT, LENIENT, PLAIN, ROWS, STRICT, Shop, numbers, packed};

const CACHE_BYTES: usize = 12 << 10;
const BUDGET_BYTES: usize = 96 << 10;

/// The number of each row, by table and id.
type Rows = BTreeMap<(usize, u64), u16>;

/// Most are low, but which ones moves with `shift`. A few are past the end.
fn skewed_id(random: &mut Random, shift: u64) -> u64 {
    let rows = u64::from(ROWS);
    match random.random_range(0..200) {
        0 => rows + random.random_range(0..3),
        _ => (shift + random.random_range(0..rows).pow(3) / rows.pow(2)) % rows,
    }
}

struct Flying {
    reader: usize,
    table: usize,
    cached: Pending,
    plain: Pending,
    /// What the model said when it was submitted, if it is a gather.
    numbers: Option<Vec<f32>>,
}

/// Two readers that share a cache must answer as the model does, and bit for bit as a reader with
/// no cache on `reference` does. `spoil` makes the device's next lookup fail.
pub(crate) fn play(
    seed: u64,
    steps: u64,
    [device, reference]: [Arc<dyn Device>; 2],
    spoil: impl Fn(),
) -> anyhow::Result<CacheStats> {
    let (random, source) = (&mut Random::seed_from_u64(seed), Shop::new()?);
    let (mut writer, other) = (source.store.writer()?, source.open_again()?);
    let is_remote = seed % 2 == 1;
    let shop = if is_remote { &other } else { &source };
    let ledger = device.context().context("no context")?.ledger().clone();
    ledger.set_limits(Some(BUDGET_BYTES), 0)?;
    let (cache, first) = shop.cached(device, CACHE_BYTES)?;
    let mut readers = [first, DeviceReader::cached(shop.store.reader()?, &cache)];
    let mut plain = DeviceReader::new(shop.store.reader()?, reference);

    let all = (0..3).flat_map(|table| (0..ROWS).map(move |id| (table, id)));
    let mut written: Rows = (all.map(|(at, id)| ((at, id.into()), packed(at, id)))).collect();
    let (mut visible, mut flying) = (written.clone(), Vec::<Flying>::new());
    for step in 0..steps {
        let shift = step / 500 * 100;
        match random.random_range(0..1000) {
            0..60 => {
                let mut changes = Vec::new();
                for _ in 0..random.random_range(1..6) {
                    let (table, mut id) = (random.random_range(0..3), skewed_id(random, shift));
                    if table == PLAIN {
                        id = id.min(written.range(..(LENIENT, 0)).count() as u64);
                    }
                    let number = random.random_range(0..DEFAULT);
                    written.insert((table, id), number);
                    changes.push((table, id, number));
                }
                source.commit(&mut writer, &changes)?;
                if !is_remote {
                    visible.clone_from(&written);
                }
            }
            60..90 => {
                shop.store.refresh()?;
                visible.clone_from(&written);
            }
            90..93 => writer.compact(&[], |_, _| {})?,
            93..96 => {
                let bytes = BUDGET_BYTES - random.random_range(0..CACHE_BYTES);
                drop(ledger.lease(bytes, Priority::Model, Duration::ZERO)?);
            }
            96 => spoil(),
            97..550 if flying.len() < 4 => {
                let (table, reader) = (random.random_range(0..3), random.random_range(0..2));
                let count = random.random_range(0..24);
                let ids = Vec::from_iter((0..count).map(|_| skewed_id(random, shift)));
                let offsets = [0, count / 3, count / 3, count];
                let weights = Vec::from_iter(ids.iter().map(|_| random.random_range(-2.0..2.0)));
                let pool = |mode| Lookup::pool(&shop.tables[table], &ids, &offsets, mode);
                let kind = random.random_range(0..6);
                let mut request = match kind {
                    0 => pool(Mode::Sum).weights(&weights),
                    1 => pool(Mode::Mean),
                    2 => pool(Mode::Max),
                    _ => Lookup::gather(&shop.tables[table], &ids),
                };
                let padding = random.random_bool(0.3).then(|| skewed_id(random, shift));
                if let Some(id) = padding {
                    request = request.padding_id(id.cast_signed());
                }
                let number = |&id: &u64| match visible.get(&(table, id)) {
                    _ if Some(id) == padding => 0.0,
                    number => f32::from(*number.unwrap_or(&DEFAULT)),
                };
                match (readers[reader].submit(&request), plain.submit(&request)) {
                    (Ok(cached), Ok(plain)) => flying.push(Flying {
                        reader,
                        table,
                        cached,
                        plain,
                        numbers: (kind > 2).then(|| ids.iter().map(number).collect()),
                    }),
                    (cached, plain) => {
                        let errors = [cached, plain].map(|it| it.err().map(|it| it.to_string()));
                        ensure!(errors[0] == errors[1], "step {step}: {errors:?}");
                    }
                }
            }
            _ if flying.is_empty() => {}
            97..110 => drop(flying.remove(0)),
            _ => {
                let it = flying.swap_remove(random.random_range(0..flying.len()));
                let [mut got, mut wanted] = [(); 2].map(|()| vec![7.0; it.plain.output_len()]);
                readers[it.reader].wait(it.cached, &mut got)?;
                plain.wait(it.plain, &mut wanted)?;
                let bits = |values: &[f32]| Vec::from_iter(values.iter().map(|it| it.to_bits()));
                ensure!(
                    bits(&got) == bits(&wanted),
                    "step {step}: {got:?}, not {wanted:?}"
                );
                let got = numbers(it.table, &got);
                ensure!(
                    it.numbers.is_none_or(|it| it == got),
                    "step {step}: {got:?}"
                );
            }
        }
        ensure!(
            cache.stats().bytes <= CACHE_BYTES && ledger.balance().leased_bytes <= BUDGET_BYTES
        );
    }
    Ok(cache.stats())
}

#[test]
fn every_history_gives_the_models_rows() -> Outcome {
    let mut all = Vec::new();
    for seed in 0..8 {
        let device = Arc::new(StandIn::new());
        let spoil = || device.in_next_lookup(|| Err(Error::faulted("it", Fault::Other, "as told")));
        let stats = play(
            seed,
            2500,
            [device.clone(), Arc::new(StandIn::new())],
            spoil,
        );
        all.push(stats.with_context(|| format!("seed {seed}"))?);
    }
    // Each way in and out of the cache was taken.
    let counts = |it: &CacheStats| {
        [
            it.hits,
            it.invalidated,
            it.replaced,
            it.shrunk_bytes,
            it.bypasses,
        ]
    };
    let least = (0..5)
        .map(|nth| all.iter().map(|it| counts(it)[nth]).sum::<u64>())
        .min();
    assert!(least > Some(100), "{all:?}");
    Ok(())
}

/// Each batch gives all the rows that are read one number, so a mixture shows at once.
pub(crate) fn race(device: Arc<dyn Device>, batches: u16) -> Outcome {
    let (shop, ids) = (&Shop::new()?, &Vec::from_iter(0..24));
    let ledger = &device.context().context("no context")?.ledger().clone();
    ledger.set_limits(Some(BUDGET_BYTES), 0)?;
    ledger.set_timeout(Duration::from_secs(60));
    let (cache, mut writer) = (shop.cached(device, CACHE_BYTES)?.0, shop.store.writer()?);
    let mut commit = |number| {
        let rows = [PLAIN, STRICT].map(|table| ids.iter().map(move |&id| (table, id, number)));
        shop.commit(&mut writer, &Vec::from_iter(rows.into_iter().flatten()))
    };
    commit(0)?;
    let (acknowledged, seen) = (AtomicU16::new(0), AtomicU16::new(0));
    let read = |table: usize, seed| -> Outcome {
        let mut reader = DeviceReader::cached(shop.store.reader()?, &cache);
        let mut random = Random::seed_from_u64(seed);
        while let Some(least) = Some(acknowledged.load(SeqCst)).filter(|&it| it < batches) {
            let some = &ids[random.random_range(0..20)..][..5];
            let got = shop.get(&mut reader, table, some)?;
            ensure!(
                got == [got[0]; 5] && got[0] >= f32::from(least),
                "{got:?} after {least}"
            );
            seen.fetch_add(1, SeqCst);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let readers = [(PLAIN, 1), (PLAIN, 2), (STRICT, 3)];
        let readers = readers.map(|(table, seed)| scope.spawn(move || read(table, seed)));
        let written = (1..=batches).try_for_each(|number| -> Outcome {
            while seen.load(SeqCst) < 20 && !readers.iter().any(|it| it.is_finished()) {
                thread::yield_now();
            }
            seen.store(0, SeqCst);
            commit(number)?;
            acknowledged.store(number, SeqCst);
            if number % 16 == 0 {
                drop(ledger.lease(BUDGET_BYTES, Priority::Model, Duration::from_secs(60))?);
            }
            Ok(())
        });
        acknowledged.store(batches, SeqCst);
        (readers.into_iter()).try_for_each(|reader| reader.join().unwrap())?;
        written
    })?;
    let stats = cache.stats();
    ensure!(
        stats.hits > 0 && stats.invalidated > 0 && stats.shrunk_bytes > 0,
        "{stats:?}"
    );
    Ok(())
}

#[test]
fn threads_see_all_of_a_batch_or_none_while_the_cache_shrinks() -> Outcome {
    race(Arc::new(StandIn::new()), 100)
}
