//! Updates and compactions of stores that are rewritten where they lie: devices and mirrors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tilefeed::{Error, Packer, StoreOptions, Table, Update, Writer};
use tilefeed_faulty::{Disk, Health};

use crate::support::{
    WIDTH, assert_says, folder, numbered_rows, page_offset, rack, rows_of, write_f32,
};

/// Half a MiB, which takes several writes.
const ROWS: u32 = 2048;
const MIRROR: &str = "mirror:a,b";

fn pack(path: &str, device_kib: usize) -> Arc<Disk> {
    let (folder, rack) = (folder(), rack(device_kib << 10));
    let source = write_f32(
        &folder.path().join("table.npy"),
        WIDTH,
        &numbered_rows(0..ROWS),
    );
    let packer = Packer::new().storage(rack.clone()).table(&source, None);
    packer.write(path, |_, _| {}).unwrap();
    rack
}

fn open(rack: &Arc<Disk>, path: &str) -> Result<Table, Error> {
    let options = StoreOptions::new().cache_bytes(0).storage(rack.clone());
    options.open_table(path, None)
}

fn edit(rack: &Arc<Disk>, path: &str) -> (Table, Writer) {
    let table = open(rack, path).unwrap();
    let writer = table.store().writer().unwrap();
    (table, writer)
}

fn set(writer: &mut Writer, table: &Table, id: u32, value: f32) -> Result<u64, Error> {
    writer.commit(&[Update::new(table, &[id], &[value; WIDTH])])
}

#[test]
fn a_mirror_that_missed_updates_is_left_out_until_it_is_copied() {
    for (path, compacts) in [(MIRROR, false), ("mirror:b,a", false), (MIRROR, true)] {
        let rack = pack(MIRROR, 2048);
        let (alone, mut writer) = edit(&rack, "a");
        set(&mut writer, &alone, 5, 1.0).unwrap();
        if compacts {
            writer.compact(&[], |_, _| {}).unwrap();
        }
        drop(writer);
        let (table, before) = (open(&rack, path).unwrap(), rack.contents("b").unwrap());
        let trouble = table.store().drives().remove(1).trouble.unwrap();
        assert!(trouble.starts_with("b: is behind a"), "{trouble}");
        assert_says(table.store().writer(), "b: is behind a");
        assert!(rack.contents("b").unwrap() == before);

        // Nor does a refresh turn back to it.
        rack.set_health("a", Health::DiesAfter(0));
        assert!(!table.store().refresh().unwrap());
        rack.set_health("a", Health::Sound);
        assert_eq!(rows_of(&table, &[5]), [1.0; WIDTH]);

        let newest = rack.contents("a").unwrap();
        rack.tamper("b", |bytes| *bytes = newest);
        set(&mut table.store().writer().unwrap(), &table, 6, 2.0).unwrap();
        let rows = rows_of(&open(&rack, "b").unwrap(), &[5, 6]);
        assert_eq!(rows, [[1.0; WIDTH], [2.0; WIDTH]].concat());
    }
}

#[test]
fn mirrors_that_each_took_batches_of_their_own_are_refused() {
    for (batches_on_a, compacts) in [(2, false), (3, false), (1, true)] {
        let rack = pack(MIRROR, 2048);
        for (path, batches, value) in [("a", batches_on_a, 1.0), ("b", 2, 2.0)] {
            let (table, mut writer) = edit(&rack, path);
            for id in 0..batches {
                set(&mut writer, &table, id, value).unwrap();
            }
            if compacts && path == "a" {
                writer.compact(&[], |_, _| {}).unwrap();
            }
        }
        for path in [MIRROR, "mirror:b,a"] {
            assert_says(open(&rack, path), "updated apart from each other");
        }
    }
}

#[test]
fn a_compaction_that_meets_damage_leaves_no_write_to_land_on_the_next_batch() {
    let rack = pack("a", 2048);
    rack.tamper("a", |bytes| {
        bytes[usize::try_from(page_offset(127)).unwrap()] ^= 1
    });
    let (table, mut writer) = edit(&rack, "a");
    assert_says(writer.compact(&[], |_, _| {}), "has no sound copy");
    assert_eq!(rack.tally().abandoned_writes, 0);
    set(&mut writer, &table, 0, 1.0).unwrap();

    let panicked = catch_unwind(AssertUnwindSafe(|| {
        writer.compact(&[], |_, _| panic!("the test asked for this panic"))
    }));
    assert!(panicked.is_err());
    assert_says(set(&mut writer, &table, 0, 2.0), "this writer has failed");
}

#[test]
fn a_write_that_fails_on_one_mirror_is_awaited_on_the_other() {
    let rack = pack(MIRROR, 2048);
    let (table, mut writer) = edit(&rack, MIRROR);
    rack.set_health("a", Health::DiesAfter(0));
    rack.set_health("b", Health::Slow);
    let outcome = set(&mut writer, &table, 0, 1.0);
    assert_says(outcome, "a: cannot write: the faulty disk says no");
    assert_eq!(rack.tally().abandoned_writes, 0);
}

#[test]
fn a_compaction_without_room_leaves_the_writer_working() {
    let rack = pack("a", 768);
    let (table, mut writer) = edit(&rack, "a");
    assert_says(writer.compact(&[], |_, _| {}), "reserve space");
    assert_eq!(set(&mut writer, &table, 0, 1.0).unwrap(), 1);
}

#[test]
fn the_log_keeps_clear_of_a_reader_that_is_one_compaction_behind() {
    let rack = pack("a", 4096);
    let (table, mut writer) = edit(&rack, "a");
    let mut longest = 0;
    for round in 0..8 {
        let behind = open(&rack, "a").unwrap();
        writer.compact(&[], |_, _| {}).unwrap();
        // Each log is longer than the last.
        for _ in 0..round {
            set(&mut writer, &table, 100, 1.0).unwrap();
        }
        assert_eq!(rows_of(&behind, &[0]), numbered_rows([0]), "round {round}");
        longest = table.store().bytes().max(longest);
    }
    assert!(
        longest < 1700 << 10,
        "three generations, not {longest} bytes"
    );
}
