//! The real kernels, under a budget.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use tilefeed::Lookup;
use tilefeed::Mode;
use tilefeed::compute::lease::Priority;
use tilefeed::compute::{Device, Matrix, Metric, Search};
use tilefeed::gpu::Gpu;
use tilefeed::gpu::vulkan::{self, Validation};
use tilefeed::serve::DeviceReader;

use crate::Outcome;
use crate::shop::{PLAIN, ROW_BYTES, Shop};

/// Opens the last device, which in CI is lavapipe, twice, and fails on any message of the
/// validation layer.
fn on_vulkan(test: impl FnOnce([Arc<Gpu>; 2]) -> Outcome) -> Outcome {
    // The tests share one physical device, and so one budget.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (validation, last) = (Validation::default(), vulkan::count()? - 1);
    let open = || vulkan::open_validated(last, &validation).map(Arc::new);
    let gpus = [open()?, open()?];
    let ledger = gpus[0].context().ledger().clone();
    ensure!(ledger == *gpus[1].context().ledger());
    ledger.set_limits(None, 0)?;
    ledger.set_timeout(Duration::from_secs(20));
    test(gpus)?;
    assert_eq!(
        (validation.take(), ledger.balance().leased_bytes),
        (Vec::new(), 0)
    );
    Ok(())
}

#[test]
#[ignore = "needs lavapipe and the validation layer"]
fn histories_give_the_models_rows() -> Outcome {
    on_vulkan(|[gpu, other]| {
        for seed in [100, 101] {
            let stats = crate::model::play(seed, 1200, [gpu.clone(), other.clone()], || ())?;
            ensure!(stats.hits > 500 && stats.invalidated > 0, "{stats:?}");
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs lavapipe and the validation layer"]
fn threads_see_all_of_a_batch_or_none() -> Outcome {
    on_vulkan(|[gpu, _]| crate::model::race(gpu, 34))
}

#[test]
#[ignore = "needs lavapipe and the validation layer"]
fn a_warm_lookup_sends_only_its_picks_and_offsets() -> Outcome {
    on_vulkan(|[gpu, _]| {
        let (shop, ids) = (Shop::new()?, Vec::from_iter(0..200_u32));
        let request = Lookup::pool(&shop.tables[PLAIN], &ids, &[0, 50, 200], Mode::Sum);
        let sent = |reader: &mut DeviceReader| {
            (reader.lookup(&request, &mut [0.0; 32])).map(|usage| usage.bytes_sent)
        };
        let (lists, rows) = (4 * (200 + 3), 200 * ROW_BYTES as u64);
        let mut plain = DeviceReader::new(shop.store.reader()?, gpu.clone());
        let (_, mut cached) = shop.cached(gpu, 1 << 20)?;
        assert_eq!([sent(&mut plain)?, sent(&mut cached)?], [lists + rows; 2]);
        assert_eq!(sent(&mut cached)?, lists);
        Ok(())
    })
}

#[test]
#[ignore = "needs lavapipe and the validation layer"]
fn the_cache_makes_room_for_lookups_that_it_would_cramp() -> Outcome {
    on_vulkan(|[gpu, _]| {
        let (shop, ids) = (Shop::new()?, Vec::from_iter(0..300_u32));
        let ledger = gpu.context().ledger().clone();
        ledger.set_limits(Some(1 << 20), 0)?;
        let (cache, mut reader) = shop.cached(gpu, 1 << 20)?;
        let mut steps = |ids: &[u32]| {
            let request = Lookup::gather(&shop.tables[PLAIN], ids);
            (reader.lookup(&request, &mut [0.0; 300 * 16])).map(|usage| usage.steps)
        };
        assert_eq!(steps(&ids)?, 1);
        let rest = (1 << 20) - cache.stats().bytes - (4 << 10);
        let _model = ledger.lease(rest, Priority::Model, Duration::ZERO)?;
        assert!(steps(&ids)? > 8 && cache.stats().shrunk_bytes > 0);
        assert!(steps(&ids)? <= 8);
        Ok(())
    })
}

#[test]
#[ignore = "needs lavapipe and the validation layer"]
fn searches_on_two_contexts_share_what_a_model_leaves() -> Outcome {
    on_vulkan(|gpus| {
        let rows = Vec::from_iter((0..64_000_u16).map(|at| f32::from(at / 16)));
        let queries = Matrix::new(&[1234.25; 16], 16)?;
        let search = Search::new(Matrix::new(&rows, 16)?.into(), queries, Metric::L2, 2)?;
        let ledger = gpus[0].context().ledger();
        ledger.set_limits(Some(160 << 10), 64 << 10)?;
        let long = Duration::from_secs(60);
        let before = ledger.balance();
        thread::scope(|scope| {
            for gpu in gpus.iter().cycle().take(4) {
                scope.spawn(|| {
                    for _ in 0..3 {
                        let (mut ids, mut distances) = ([0; 2], [0.0; 2]);
                        let usage = gpu.search(&search, &mut ids, &mut distances).unwrap();
                        assert_eq!((ids, distances), ([1234, 1235], [1.0, 9.0]));
                        assert!(usage.steps > 2);
                        let model = ledger.lease(128 << 10, Priority::Model, long).unwrap();
                        assert!(ledger.balance().leased_bytes - model.bytes() <= 32 << 10);
                    }
                });
            }
        });
        assert!(ledger.balance().narrowed >= before.narrowed + 12);
        Ok(())
    })
}
