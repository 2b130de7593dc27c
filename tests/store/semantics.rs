//! What a lookup means, on small inputs with literal answers.

use std::os::unix::fs::FileExt;

use tilefeed::io::Backend;
use tilefeed::{
    Codec, Error, Lookup, Mode, Packer, ReaderOptions, RowFormat, Source, Store, StoreOptions,
    Table, npy_header,
};

use crate::support::{Fixture, assert_says, backends, folder, run, write_f32, write_npy};

const MODES: [Mode; 3] = [Mode::Sum, Mode::Mean, Mode::Max];
const NONE: &[i64] = &[];

/// Rows of one value each. The open table keeps its file.
fn column(values: &[f32]) -> Table {
    Fixture::new(1, values, None).uncached(Backend::Auto)
}

fn answer(table: &Table, lookup: Lookup) -> Result<Vec<f32>, Error> {
    run(&mut table.reader().unwrap(), lookup)
}

#[test]
fn empty_bags_give_zeros() {
    let table = column(&[1.0, 2.0]);
    for mode in MODES {
        let lookup = Lookup::pool(&table, &[0, 1], &[0, 1, 1, 2, 2], mode);
        assert_eq!(answer(&table, lookup).unwrap(), [1.0, 0.0, 2.0, 0.0]);
    }
}

#[test]
fn no_ids_and_no_bags_give_no_rows() {
    let table = column(&[1.0]);
    for offsets in [NONE, &[0]] {
        assert_eq!(
            answer(&table, Lookup::pool(&table, NONE, offsets, Mode::Sum)).unwrap(),
            [0.0; 0]
        );
    }
    assert_eq!(
        answer(&table, Lookup::gather(&table, NONE)).unwrap(),
        [0.0; 0]
    );
}

#[test]
fn the_last_bag_may_run_to_the_end() {
    let table = column(&[1.0, 2.0, 4.0]);
    let lookup = Lookup::pool(&table, &[0, 1, 2], &[0, 2], Mode::Sum);
    assert_says(
        answer(&table, lookup),
        "offsets[1] is 2, but the last offset must be",
    );
    assert_eq!(
        answer(&table, lookup.without_last_offset()).unwrap(),
        [3.0, 4.0]
    );
}

#[test]
fn bad_offsets_are_named_before_any_read() {
    let table = column(&[1.0, 2.0]);
    let mut reader = table.reader().unwrap();
    for (offsets, words) in [
        (&[0, 2, 0][..], "offsets[2] is 0, below the 2 before it"),
        (&[0, -1, 2], "offsets[1] is -1"),
        (&[1, 2], "offsets[0] is 1"),
        (&[0, 3], "offsets[1] is 3, past the 2 ids"),
        (&[], "2 ids but no offsets"),
    ] {
        let lookup = Lookup::pool(&table, &[0, 1], offsets, Mode::Sum);
        assert_says(run(&mut reader, lookup), words);
        assert_says(run(&mut reader, lookup.without_last_offset()), words);
    }
    assert_eq!(reader.stats().page_reads, 0);
}

#[test]
fn padding_counts_for_nothing() {
    let table = column(&[-8.0, -2.0, 100.0]);
    for padding in [2, -1] {
        for (mode, expected) in MODES.into_iter().zip([-10.0, -5.0, -2.0]) {
            let lookup = Lookup::pool(&table, &[2, 0, 2, 1, 2], &[0, 4, 5], mode);
            assert_eq!(
                answer(&table, lookup.padding_id(padding)).unwrap(),
                [expected, 0.0]
            );
        }
        let lookup = Lookup::gather(&table, &[2, 0]).padding_id(padding);
        assert_eq!(answer(&table, lookup).unwrap(), [0.0, -8.0]);
    }
    for padding in [3, -4, i64::MIN] {
        let lookup = Lookup::gather(&table, &[0]).padding_id(padding);
        assert_says(
            answer(&table, lookup),
            &format!("padding id {padding} is outside"),
        );
    }
}

#[test]
fn weights_follow_their_ids_past_padding() {
    let table = column(&[1.0, 10.0, 100.0]);
    let bag = |mode| Lookup::pool(&table, &[2, 0, 1, 0], &[0, 4], mode).padding_id(2);
    let weights = [9.0, 2.0, 0.5, 1.0];
    assert_eq!(
        answer(&table, bag(Mode::Sum).weights(&weights)).unwrap(),
        [8.0]
    );
    assert_says(
        answer(&table, bag(Mode::Mean).weights(&weights)),
        "only a sum takes weights",
    );
    assert_says(
        answer(&table, bag(Mode::Sum).weights(&[1.0])),
        "1 weights for 4 ids",
    );
}

#[test]
fn an_id_out_of_range_never_reaches_the_next_table() {
    let folder = folder();
    let first = write_f32(&folder.path().join("first.npy"), 1, &[1.0, 2.0]);
    let second = write_f32(&folder.path().join("second.npy"), 1, &[3.0; 2000]);
    let path = folder.path().join("store");
    Packer::new()
        .table(&first, None)
        .table(&second, None)
        .write(&path, |_, _| {})
        .unwrap();
    for backend in backends() {
        let table = StoreOptions::new()
            .io(backend)
            .open(&path)
            .unwrap()
            .table("first")
            .unwrap();
        let mut reader = table.reader().unwrap();
        for id in [-1, 2, 1024, 1_i64 << 32] {
            assert_says(
                run(&mut reader, Lookup::gather(&table, &[0, id])),
                &format!("id {id} at position 1 is outside table \"first\", which has 2 rows"),
            );
            assert_eq!(
                run(&mut reader, Lookup::gather(&table, &[1])).unwrap(),
                [2.0]
            );
        }
        let largest = run(&mut reader, Lookup::gather(&table, &[u64::MAX]));
        assert_says(largest, "id 18446744073709551615 at position 0");
    }
    let store = Store::open(&path).unwrap();
    assert_says(
        store.table(None),
        "holds 2 tables, so one must be named: \"first\", \"second\"",
    );
    assert_says(store.table("third"), "has no table \"third\"");
}

#[test]
fn a_wrong_buffer_table_or_ticket_is_refused() {
    let (table, other) = (column(&[1.0]), column(&[2.0]));
    let mut reader = table.reader().unwrap();
    let lookup = Lookup::gather(&table, &[0]);
    assert_says(
        reader.lookup(&lookup, &mut [0.0; 2]),
        "holds 2 values, but the result has 1",
    );
    assert_says(
        run(&mut reader, Lookup::gather(&other, &[0])),
        "does not belong",
    );
    assert_eq!(reader.stats().page_reads, 0);
    let ticket = reader.submit(&lookup).unwrap();
    assert_says(
        other.reader().unwrap().wait(ticket, &mut [0.0]),
        "another reader's",
    );
    assert_eq!(run(&mut reader, lookup).unwrap(), [1.0]);
}

#[test]
fn a_batch_keeps_to_its_readers_memory() {
    let table = column(&[1.0, 2.0, 3.0]);
    let mut reader = ReaderOptions::new()
        .batch_bytes(8)
        .open(table.store())
        .unwrap();
    assert_says(
        run(&mut reader, Lookup::gather(&table, &[0, 1, 2])),
        "take 12 bytes",
    );
    assert_eq!(
        run(&mut reader, Lookup::gather(&table, &[2, 1, 2])).unwrap(),
        [3.0, 2.0, 3.0]
    );
}

const WIDE: usize = 8960;

/// A row of bf16 that no other row or shift of it equals, and its values.
fn wide_row(row: u32) -> (Vec<u8>, Vec<f32>) {
    let bits = (0..)
        .take(WIDE)
        .map(|column: u32| (row * 7 + column) % 0x7F00);
    let bytes = bits
        .clone()
        .flat_map(|bits| u16::try_from(bits).unwrap().to_le_bytes());
    (
        bytes.collect(),
        bits.map(|bits| f32::from_bits(bits << 16)).collect(),
    )
}

#[test]
fn a_row_wider_than_a_page_is_exact_and_read_once() {
    let folder = folder();
    let bytes: Vec<_> = (0..3).flat_map(|row| wide_row(row).0).collect();
    let format = RowFormat::new(Codec::Bf16, WIDE).unwrap();
    let source = write_npy(&folder.path().join("wide.npy"), format, &bytes);
    let path = folder.path().join("store");
    Packer::new()
        .table(&source, None)
        .write(&path, |_, _| {})
        .unwrap();
    let table = Table::open(path).unwrap();
    let mut reader = table.reader().unwrap();
    let rows = run(&mut reader, Lookup::gather(&table, &[1; 4000])).unwrap();
    let expected = wide_row(1).1;
    assert!(rows.chunks(WIDE).all(|row| row == expected));
    assert_eq!((rows.len(), reader.stats().page_reads), (4000 * WIDE, 5));
}

#[test]
#[ignore = "needs 5 GiB of disk"]
fn rows_past_four_billion_bytes_are_exact() {
    // Around 2^31 and 2^32 bytes of the source (the second is 2^31 elements) and of the store.
    let ids = [
        0_u32, 104_857, 104_858, 119_837, 119_838, 209_714, 209_715, 239_673, 239_674, 239_675,
        262_143,
    ];
    let folder = folder();
    let (npy, path) = (
        folder.path().join("sparse.npy"),
        folder.path().join("store"),
    );
    let header = npy_header(RowFormat::new(Codec::Bf16, WIDE).unwrap(), 262_144).unwrap();
    let file = std::fs::File::create(&npy).unwrap();
    file.write_all_at(&header, 0).unwrap();
    for id in ids {
        file.write_all_at(
            &wide_row(id).0,
            (header.len() + id as usize * 2 * WIDE) as u64,
        )
        .unwrap();
    }
    Packer::new()
        .table(&Source::open(npy, None).unwrap(), None)
        .write(&path, |_, _| {})
        .unwrap();
    let table = Table::open(path).unwrap();
    let expected: Vec<_> = ids.into_iter().flat_map(|id| wide_row(id).1).collect();
    assert!(answer(&table, Lookup::gather(&table, &ids)).unwrap() == expected);
}
