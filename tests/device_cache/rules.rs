//! What the cache promises, one rule at a time.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tilefeed::Lookup;
use tilefeed::Metrics;
use tilefeed::compute::lease::Priority;
use tilefeed::compute::{Backend, Cpu, Device, Error, Family, Fault, Registry};
use tilefeed::serve::{DeviceCache, DeviceReader};

use crate::Outcome;
use crate::device::StandIn;
use crate::shop::{DEFAULT, LENIENT, PLAIN, ROW_BYTES, Shop, numbers};

/// Each of the two formats gets half, in eight chunks: 16 of the plain table's rows to a chunk.
const CACHE_BYTES: usize = 16 << 10;
const BUDGET_BYTES: usize = 64 << 10;

struct Bench {
    shop: Shop,
    device: Arc<StandIn>,
    cache: DeviceCache,
    reader: DeviceReader,
}

impl Bench {
    fn new() -> anyhow::Result<Self> {
        let (shop, device) = (Shop::new()?, Arc::new(StandIn::new()));
        device.context.ledger().set_limits(Some(BUDGET_BYTES), 0)?;
        let (cache, reader) = shop.cached(device.clone(), CACHE_BYTES)?;
        Ok(Self {
            shop,
            device,
            cache,
            reader,
        })
    }

    /// Looks up rows that were never updated, and returns how many crossed the bus.
    fn rows_sent_for(&mut self, ids: Range<u64>) -> anyhow::Result<usize> {
        let got = (self.shop).get(&mut self.reader, PLAIN, &Vec::from_iter(ids.clone()))?;
        assert_eq!(got, Vec::from_iter(ids.map(|id| id as f32)));
        Ok(self.device.take_uploaded() / ROW_BYTES)
    }
}

#[test]
fn only_misses_are_read_and_cross_the_bus() -> Outcome {
    let mut bench = Bench::new()?;
    assert_eq!(bench.rows_sent_for(0..40)?, 40);
    assert_eq!(bench.rows_sent_for(0..40)?, 0);
    assert_eq!(bench.rows_sent_for(30..50)?, 10);
    assert_eq!(bench.reader.reader().stats().ids, 50);
    let stats = bench.cache.stats();
    assert_eq!((stats.hits, stats.misses, stats.rows), (50, 50, 50));
    assert_eq!(stats.bytes, 64 * ROW_BYTES);

    let text = Metrics::new()
        .device_cache(&bench.cache)
        .device_memory()
        .to_string();
    let labels = format!("device=\"stand-in\",store={:?}", bench.shop.store.path());
    let hits = format!("tilefeed_device_cache_rows_total{{{labels},found=\"hit\"}} 50\n");
    assert!(text.contains(&hits), "{text}");
    assert!(text.contains("tilefeed_device_leased_bytes{device=\"stand-in\"}"));
    Ok(())
}

#[test]
fn a_scan_leaves_hot_rows_alone_and_new_favourites_replace_them() -> Outcome {
    let mut bench = Bench::new()?;
    for _ in 0..4 {
        bench.rows_sent_for(0..128)?;
    }
    assert_eq!(bench.rows_sent_for(128..300)?, 172);
    assert_eq!(bench.rows_sent_for(0..128)?, 0);
    for _ in 0..10 {
        bench.rows_sent_for(200..220)?;
    }
    assert_eq!(bench.rows_sent_for(200..220)?, 0);
    assert_eq!(bench.cache.stats().replaced, 20);
    Ok(())
}

#[test]
fn an_update_evicts_only_the_rows_that_it_changed() -> Outcome {
    let mut bench = Bench::new()?;
    let (mut writer, ids) = (bench.shop.store.writer()?, Vec::from_iter(0..40));
    let mut expected = bench.shop.get(&mut bench.reader, PLAIN, &ids)?;
    // Enough batches for the store to move its updated rows to a larger place, twice.
    for id in 0..40_u16 {
        let changes = [(PLAIN, id.into(), 1000 + id), (LENIENT, 39, id)];
        bench.shop.commit(&mut writer, &changes)?;
        expected[usize::from(id)] += 1000.0;
        bench.device.take_uploaded();
        assert_eq!(bench.shop.get(&mut bench.reader, PLAIN, &ids)?, expected);
        assert_eq!(bench.device.take_uploaded(), ROW_BYTES, "batch {id}");
    }
    writer.compact(&[], |_, _| {})?;
    assert_eq!(bench.shop.get(&mut bench.reader, PLAIN, &ids)?, expected);
    assert_eq!(bench.cache.stats().invalidated, 80);
    Ok(())
}

#[test]
fn neither_padding_nor_the_default_row_outstays_its_request() -> Outcome {
    let Bench {
        shop, mut reader, ..
    } = Bench::new()?;
    let padded = Lookup::gather(&shop.tables[PLAIN], &[5, 6]).padding_id(5);
    for _ in 0..2 {
        let mut rows = [7.0; 32];
        reader.lookup(&padded, &mut rows)?;
        assert_eq!(numbers(PLAIN, &rows), [0.0, 6.0]);
        assert_eq!(shop.get(&mut reader, PLAIN, &[5, 6])?, [5.0, 6.0]);
    }
    assert_eq!(
        shop.get(&mut reader, LENIENT, &[u64::MAX])?,
        [f32::from(DEFAULT)]
    );
    shop.commit(&mut shop.store.writer()?, &[(LENIENT, u64::MAX, 9)])?;
    assert_eq!(shop.get(&mut reader, LENIENT, &[u64::MAX])?, [9.0]);
    Ok(())
}

#[test]
fn a_request_in_flight_holds_no_memory_and_keeps_its_version() -> Outcome {
    let mut bench = Bench::new()?;
    bench.rows_sent_for(0..4)?;
    let request = Lookup::gather(&bench.shop.tables[PLAIN], &[1, 2, 9]);
    let pending = bench.reader.submit(&request)?;

    let mut writer = bench.shop.store.writer()?;
    bench
        .shop
        .commit(&mut writer, &[(PLAIN, 1, 71), (PLAIN, 9, 79)])?;
    writer.compact(&[], |_, _| {})?;
    let ledger = bench.device.context.ledger();
    drop(ledger.lease(BUDGET_BYTES, Priority::Model, Duration::ZERO)?);
    assert_eq!(bench.cache.stats().bytes, 0);
    assert_eq!(bench.shop.get(&mut bench.reader, PLAIN, &[1])?, [71.0]);

    let mut rows = [0.0; 48];
    bench.reader.wait(pending, &mut rows)?;
    assert_eq!(numbers(PLAIN, &rows), [1.0, 2.0, 9.0]);
    assert_eq!(bench.shop.get(&mut bench.reader, PLAIN, &[9])?, [79.0]);
    Ok(())
}

#[test]
fn it_shrinks_under_a_running_lookup_and_grows_back_later() -> Outcome {
    let mut bench = Bench::new()?;
    bench.rows_sent_for(0..128)?;
    let (ledger, cache) = (bench.device.context.ledger().clone(), bench.cache.clone());
    let (sender, model) = std::sync::mpsc::channel();
    bench.device.in_next_lookup(move || {
        let (bytes, long) = (BUDGET_BYTES - 6 * 1024, Duration::from_secs(60));
        let waiter = thread::spawn(move || ledger.lease(bytes, Priority::Model, long));
        while cache.stats().shrunk_bytes == 0 {
            thread::yield_now();
        }
        assert!(!waiter.is_finished(), "the lookup still has the chunks");
        sender.send(waiter).unwrap();
        Ok(())
    });
    assert_eq!(bench.rows_sent_for(0..128)?, 0);
    let lease = model.recv()?.join().unwrap()?;
    // Two chunks, and a third for the lookup's own buffer. It was asked over and over meanwhile.
    assert_eq!(bench.cache.stats().shrunk_bytes, 3 * 1024);
    assert_eq!(bench.rows_sent_for(0..80)?, 0);

    drop(lease);
    for _ in 0..70 {
        bench.rows_sent_for(0..128)?;
    }
    assert_eq!(bench.rows_sent_for(0..128)?, 0);
    Ok(())
}

#[test]
fn a_lookup_that_needs_the_caches_own_memory_does_not_wait_for_itself() -> Outcome {
    let mut bench = Bench::new()?;
    bench.rows_sent_for(0..128)?;
    let ledger = bench.device.context.ledger().clone();
    ledger.set_limits(Some(9 << 10), 0)?;
    ledger.set_timeout(Duration::from_secs(600));
    bench.rows_sent_for(100..200)?;
    let stats = bench.cache.stats();
    assert!(stats.bypasses == 1 && stats.shrunk_bytes > 0, "{stats:?}");
    Ok(())
}

#[test]
fn rows_whose_copy_may_have_failed_are_never_served() -> Outcome {
    let mut bench = Bench::new()?;
    bench.rows_sent_for(0..10)?;
    *bench.device.board.fault_after_copy.lock().unwrap() = Some(Fault::Synchronisation);
    bench.rows_sent_for(5..15)?;
    assert_eq!(
        (bench.cache.stats().rows, bench.cache.stats().bytes),
        (0, 0)
    );

    *bench.device.board.fault.lock().unwrap() = None;
    for _ in 0..65 {
        assert_eq!(bench.rows_sent_for(5..15)?, 10);
    }
    assert_eq!(
        (bench.rows_sent_for(5..15)?, bench.cache.stats().bypasses),
        (0, 64)
    );
    Ok(())
}

#[test]
fn a_lost_device_is_let_go_and_the_cache_fills_again_on_the_next() -> Outcome {
    let (shop, boards) = (Shop::new()?, Arc::new(Mutex::new(Vec::new())));
    let opened = Arc::clone(&boards);
    let backend = Backend::new("stand-in", move || {
        let device = StandIn::new();
        opened.lock().unwrap().push(Arc::clone(&device.board));
        Ok(device)
    });
    let registry = Registry::new(Cpu::on_caller(), [backend.priority(1000)]);
    registry.initialise();
    let device = registry.select(Family::Vector).unwrap();
    let (cache, mut reader) = shop.cached(Arc::new(device.clone()), CACHE_BYTES)?;
    shop.get(&mut reader, PLAIN, &[1, 2])?;

    let lost = Arc::clone(&boards.lock().unwrap()[0]);
    *lost.fault.lock().unwrap() = Some(Fault::Lost);
    for _ in 0..70 {
        assert_eq!(shop.get(&mut reader, PLAIN, &[2, 3])?, [2.0, 3.0]);
    }
    assert_eq!(
        lost.live_allocations
            .load(std::sync::atomic::Ordering::Relaxed),
        0
    );
    assert_eq!(device.status().counts.reopenings, 1);
    assert!(cache.stats().rows == 2 && cache.stats().hits > 0);
    Ok(())
}

#[test]
fn mistakes_are_refused_with_their_cause() -> Outcome {
    let mut bench = Bench::new()?;
    let refusal = |device: Arc<dyn Device>, bytes| {
        let error: Error = DeviceCache::new(&bench.shop.store, device, bytes).unwrap_err();
        error.to_string()
    };
    let on_cpu = refusal(Arc::new(Cpu::on_caller()), CACHE_BYTES);
    assert_eq!(on_cpu, "device cpu cannot cache rows in its memory");
    let tiny = refusal(bench.device.clone(), 100);
    assert_eq!(
        tiny,
        "device stand-in: a cache needs 512 bytes, and there are 100"
    );

    let other = bench.shop.open_again()?;
    let foreign_table = other.get(&mut bench.reader, PLAIN, &[1]);
    let mut foreign = DeviceReader::cached(other.store.reader()?, &bench.cache);
    for outcome in [foreign_table, bench.shop.get(&mut foreign, PLAIN, &[1])] {
        assert!(outcome.unwrap_err().to_string().contains("does not belong"));
    }
    bench.rows_sent_for(0..4)?;
    let request = Lookup::gather(&bench.shop.tables[PLAIN], &[1]);
    assert!(bench.reader.lookup(&request, &mut [0.0; 3]).is_err());
    assert_eq!(bench.rows_sent_for(0..4)?, 0);
    Ok(())
}
