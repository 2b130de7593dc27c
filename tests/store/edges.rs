//! Small inputs on which embedding lookups are known to go wrong, with literal answers, on every
//! way that there is to serve a table.

use std::fs::File;
use std::os::unix::fs::FileExt;

use tilefeed::{Codec, Keys, Lookup, Mode, Packer, RowFormat, StoreOptions, Table, npy_header};

use crate::support::{backends, folder, routes, run, write_f32};

/// The ids, and for a pooled lookup its offsets and mode.
type Ask<'a> = (&'a [i64], Option<(&'a [i64], Mode)>);
type Answer = Result<Vec<f32>, String>;

/// Puts the inputs to the tables that `options` opens, each through one reader from `serve`.
fn check<S: FnMut(Ask) -> Answer>(options: &StoreOptions, serve: impl Fn(&Table) -> S) {
    const HIGH: i64 = i64::MIN + 5;
    let folder = folder();
    let [two, next, store] = ["two.npy", "next.npy", "store"].map(|it| folder.path().join(it));
    let source = write_f32(&two, 1, &[1.0, 2.0]);
    let next = write_f32(&next, 1, &[3.0; 2000]);
    let [lenient, strict] = ["lenient", "strict"].map(|name| source.clone().named(name));
    let keys = Keys::new(&[7, HIGH]).unwrap();
    Packer::new()
        .table(&source, None)
        .table(&next, None)
        .keyed_table(&lenient, None, &keys.clone().default_row(&[9.0]))
        .keyed_table(&strict, None, &keys)
        .write(&store, |_, _| {})
        .unwrap();
    let open = |path, name| options.open_table(path, name).unwrap();
    let assert_says = |answer: Answer, words: &str| {
        let message = answer.unwrap_err();
        assert!(message.contains(words), "{message:?} should say {words:?}");
    };

    // The second has the next table beside it: on the next page, or in the next file.
    for path in [store.as_path(), folder.path()] {
        let mut ask = serve(&open(path, "two"));
        for mode in [Mode::Sum, Mode::Mean, Mode::Max] {
            let empty_bags = ask((&[0, 1], Some((&[0, 1, 1, 2, 2], mode))));
            assert_eq!(empty_bags.unwrap(), [1.0, 0.0, 2.0, 0.0]);
            assert_eq!(ask((&[], Some((&[0], mode)))).unwrap(), [0.0; 0]);
            let backwards = ask((&[0, 1], Some((&[0, 2, 0], mode))));
            assert_says(backwards, "offsets[2] is 0, below the 2 before it");
        }
        for id in [-1, 2, 1 << 32] {
            let words = format!("id {id} at position 1 is outside table \"two\", which has 2 rows");
            assert_says(ask((&[0, id], None)), &words);
            assert_says(ask((&[0, id], Some((&[0, 2], Mode::Sum)))), &words);
            assert_eq!(ask((&[1], None)).unwrap(), [2.0]);
        }
        let short = serve(&open(path, "next"))((&[0, 1, 2], Some((&[0, 2], Mode::Sum))));
        assert_says(short, "offsets[1] is 2, but the last offset must be");
    }

    let mut ask = serve(&open(&store, "lenient"));
    for _ in 0..2 {
        assert_eq!(ask((&[7, 8, HIGH], None)).unwrap(), [1.0, 9.0, 2.0]);
    }
    let unknown = serve(&open(&store, "strict"))((&[7, 8, HIGH], None));
    assert_says(unknown, "key 8 at position 1 is not in table \"strict\"");
}

#[test]
fn every_io_route_gives_the_same_answers_and_errors() {
    for (backend, reading) in routes() {
        check(&StoreOptions::new().io(backend), |table| {
            let (table, mut reader) = (table.clone(), reading.open(table.store()).unwrap());
            move |(ids, bags): Ask| {
                let lookup = match bags {
                    None => Lookup::gather(&table, ids),
                    Some((offsets, mode)) => Lookup::pool(&table, ids, offsets, mode),
                };
                run(&mut reader, lookup).map_err(|error| error.to_string())
            }
        });
    }
}

#[cfg(feature = "compute")]
mod on_devices {
    use std::sync::Arc;

    use tilefeed::compute::{Cpu, Device};
    use tilefeed::serve::DeviceReader;

    use super::*;

    fn check_on(device: &Arc<dyn Device>) {
        check(&StoreOptions::new(), |table| {
            let reader = DeviceReader::new(table.reader().unwrap(), Arc::clone(device));
            let (table, mut reader) = (table.clone(), reader);
            move |(ids, bags): Ask| {
                let lookup = match bags {
                    None => Lookup::gather(&table, ids),
                    Some((offsets, mode)) => Lookup::pool(&table, ids, offsets, mode),
                };
                let mut out = vec![f32::NAN; lookup.output_len()];
                let done = reader.lookup(&lookup, &mut out);
                done.map(|_| out).map_err(|error| error.to_string())
            }
        });
    }

    #[test]
    fn the_cpu_gives_the_same_answers_and_errors() {
        check_on(&(Arc::new(Cpu::new()) as _));
    }

    #[cfg(feature = "ipu")]
    #[test]
    fn the_simulated_ipu_gives_the_same_answers_and_errors() {
        check_on(&tilefeed::backend("ipu-sim").unwrap().open().unwrap());
    }

    #[test]
    #[ignore = "needs the devices that TILEFEED_TEST_DEVICES lists, such as vulkan,cuda"]
    fn each_named_device_gives_the_same_answers_and_errors() {
        for name in std::env::var("TILEFEED_TEST_DEVICES").unwrap().split(',') {
            check_on(&tilefeed::backend(name).unwrap().open().unwrap());
        }
    }
}

#[test]
fn rows_of_a_sparse_file_are_exact_around_2_to_the_31_and_32() {
    const WIDTH: u32 = 8960;
    // Row 119,837 holds byte 2^31, row 239,674 element 2^31 and byte 2^32, and row 479,349
    // element 2^32.
    let around = [119_837, 239_674, 479_349].map(|row| [row - 1, row, row + 1]);
    let bits = |row: u32| (0..WIDTH).map(move |column| (row * 7 + column) % 0x7F00);
    let format = RowFormat::new(Codec::Bf16, WIDTH as usize).unwrap();
    let folder = folder();
    let path = folder.path().join("sparse.npy");
    for rows in [262_144, 524_288] {
        let ids = around.into_iter().flatten().filter(|&row| row < rows);
        let ids = Vec::from_iter(ids.chain([0, rows - 1]));
        let header = npy_header(format, rows.into()).unwrap();
        let file = File::create(&path).unwrap();
        file.write_all_at(&header, 0).unwrap();
        for &row in &ids {
            let bytes = bits(row).flat_map(|bits| u16::try_from(bits).unwrap().to_le_bytes());
            let offset = header.len() as u64 + u64::from(row) * u64::from(2 * WIDTH);
            file.write_all_at(&Vec::from_iter(bytes), offset).unwrap();
        }
        let expected = ids.iter().flat_map(|&row| bits(row));
        let expected = Vec::from_iter(expected.map(|bits| f32::from_bits(bits << 16)));
        for backend in backends() {
            let options = StoreOptions::new().io(backend);
            let table = options.open_table(&path, None).unwrap();
            let found = run(&mut table.reader().unwrap(), Lookup::gather(&table, &ids));
            assert!(found.unwrap() == expected, "{rows} rows on {backend}");
        }
    }
}
