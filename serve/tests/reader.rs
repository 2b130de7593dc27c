//! A lookup through a device gives what the store gives alone, errors included.

mod support;

use std::sync::{Arc, Mutex};

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;
use tilefeed_compute::{Codec, Cpu, Device, Error, Mode, Pool, Usage};
use tilefeed_serve::DeviceReader;
use tilefeed_store::{Keys, Lookup, Table};

const ROWS: u8 = 20;
const WIDTH: u8 = 3;

fn table(codec: Codec, keys: Option<&Keys>) -> (TempDir, Table) {
    let values: Vec<_> = (0..ROWS * WIDTH).map(|at| f32::from(at).sin()).collect();
    support::pack(&values, WIDTH.into(), codec, keys, None)
}

#[test]
fn results_and_errors_are_the_stores_own() {
    let id = prop_oneof![60 => 0..i64::from(ROWS), 1 => -1..=-1_i64, 1 => 20..22_i64];
    let modes = prop_oneof![Just(Mode::Sum), Just(Mode::Mean), Just(Mode::Max)];
    let cases = (
        vec(vec(id, 0..6), 0..5),
        option::weighted(0.8, modes),
        option::of(-22..22_i64),
        option::weighted(0.3, prop_oneof![9 => Just(0), 1 => Just(1_usize)]),
        option::weighted(0.15, (0..6_usize, -2..3_i64)),
        any::<bool>(),
    );
    // Of the ids that are drawn, -1 is a key, and 19 to 21 are not.
    let keys = Keys::new(&Vec::from_iter((-1..19_i64).rev())).unwrap();
    let lenient = keys.clone().default_row(&[9.0; 3]);
    let tables = [
        (Codec::F32, None),
        (Codec::F16, Some(&keys)),
        (Codec::Bf16, Some(&lenient)),
        (Codec::Int8Fused, None),
    ];
    for (codec, keys) in tables {
        let (_folder, table) = table(codec, keys);
        let device = DeviceReader::new(table.reader().unwrap(), Arc::new(Cpu::new()));
        let readers = Mutex::new((table.reader().unwrap(), device));
        let mut runner = TestRunner::new(Config {
            cases: 500,
            rng_seed: RngSeed::Fixed(4),
            failure_persistence: None,
            ..Config::default()
        });
        let outcome = runner.run(
            &cases,
            |(bags, mode, padding, extra_weights, damage, has_end)| {
                let ids = bags.concat();
                let mut offsets = vec![0_u64];
                for bag in &bags {
                    offsets.push(offsets[offsets.len() - 1] + bag.len() as u64);
                }
                if let Some((at, by)) = damage {
                    let offset = &mut offsets[at % (bags.len() + 1)];
                    *offset = offset.wrapping_add_signed(by);
                }
                offsets.truncate(bags.len() + usize::from(has_end));
                let weights: Vec<_> = (0..ids.len() + extra_weights.unwrap_or(0))
                    .map(|at| at as f32 - 2.5)
                    .collect();

                let mut lookup = match mode {
                    None => Lookup::gather(&table, &ids),
                    Some(mode) => Lookup::pool(&table, &ids, &offsets, mode),
                };
                if let Some(id) = padding {
                    lookup = lookup.padding_id(id);
                }
                if !has_end {
                    lookup = lookup.without_last_offset();
                }
                if extra_weights.is_some() {
                    lookup = lookup.weights(&weights);
                }

                let (store, device) = &mut *readers.lock().unwrap();
                let mut expected = vec![7.0; lookup.output_len()];
                let mut actual = expected.clone();
                let refusal = store.lookup(&lookup, &mut expected).err();
                let error = device.lookup(&lookup, &mut actual).err();
                prop_assert_eq!(error.map(|e| e.to_string()), refusal.map(|e| e.to_string()));
                prop_assert_eq!(actual, expected);
                Ok(())
            },
        );
        outcome.unwrap();
    }
}

#[test]
fn the_device_gets_each_row_once_and_as_stored() {
    #[derive(Debug, Default)]
    struct Spy(Mutex<Vec<(Codec, usize)>>);
    impl Device for Spy {
        fn name(&self) -> &str {
            "spy"
        }
        fn pool(&self, pool: &Pool, output: &mut [f32]) -> Result<Usage, Error> {
            let rows = pool.picked().rows();
            self.0
                .lock()
                .unwrap()
                .push((rows.format().codec(), rows.count()));
            Cpu::new().pool(pool, output)
        }
    }

    let (_folder, table) = table(Codec::Int8Tbe, None);
    let spy = Arc::new(Spy::default());
    let mut reader = DeviceReader::new(table.reader().unwrap(), spy.clone());
    let [first, second] = [[5, 9, 5, 5], [1, 2, 3, 1]].map(|ids| {
        let request = Lookup::pool(&table, &ids, &[0, 4], Mode::Sum);
        reader.submit(&request).unwrap()
    });
    while !reader.poll(&second) {}
    reader.wait(second, &mut [0.0; 3]).unwrap();
    reader.wait(first, &mut [0.0; 3]).unwrap();
    assert_eq!(
        *spy.0.lock().unwrap(),
        [(Codec::Int8Tbe, 3), (Codec::Int8Tbe, 2)]
    );

    let error = reader.lookup(&Lookup::gather(&table, &[1]), &mut [0.0; 3]);
    assert_eq!(
        error.unwrap_err().to_string(),
        "device spy cannot gather rows"
    );
}

#[test]
fn padding_gathers_as_positive_zeros_in_every_codec() {
    for codec in Codec::samples() {
        let (_folder, table) = support::pack(&[0.5; 512], 256, codec, None, None);
        let mut reader = DeviceReader::new(table.reader().unwrap(), Arc::new(Cpu::on_caller()));
        let mut rows = [7.0; 512];
        reader
            .lookup(&Lookup::gather(&table, &[1, 0]).padding_id(-1), &mut rows)
            .unwrap();
        assert!(
            rows[..256].iter().all(|value| value.to_bits() == 0),
            "{codec}"
        );
        assert!((rows[256] - 0.5).abs() < 0.1, "{codec}");
    }
}
