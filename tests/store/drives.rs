//! Stores on raw devices, stripe sets and mirrors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tilefeed::{Error, Lookup, Packer, Reader, Source, StoreOptions, Table};
use tilefeed_faulty::{Disk, Health, Loss};

use crate::support::{
    assert_says, folder, numbered_rows, page_offset, rack, run, with_replicas, write_f32,
};

/// 384 pages, or one and a half MiB.
const ROWS: u32 = 6144;
const MIB: usize = 1 << 20;

struct Bench {
    rack: Arc<Disk>,
    source: Source,
    _folder: TempDir,
}

impl Bench {
    fn new(device_bytes: usize) -> Self {
        let folder = folder();
        let source = write_f32(
            &folder.path().join("table.npy"),
            64,
            &numbered_rows(0..ROWS),
        );
        Self {
            rack: rack(device_bytes),
            source,
            _folder: folder,
        }
    }

    fn packer(&self) -> Packer<'_> {
        Packer::new()
            .table(&self.source, None)
            .storage(self.rack.clone())
    }

    fn pack(&self, path: &str) -> Result<(), Error> {
        self.packer().write(path, |_, _| {}).map(drop)
    }

    fn open(&self, path: &str) -> Result<Table, Error> {
        StoreOptions::new()
            .cache_bytes(0)
            .storage(self.rack.clone())
            .open(path)?
            .table(None)
    }

    fn flip(&self, device: &str, offset: u64) {
        self.rack
            .tamper(device, |bytes| bytes[usize::try_from(offset).unwrap()] ^= 1);
    }
}

#[track_caller]
fn assert_serves_all(table: &Table, reader: &mut Reader) {
    let ids = Vec::from_iter(0..ROWS);
    assert!(run(reader, Lookup::gather(table, &ids)).unwrap() == numbered_rows(ids));
}

fn reads(table: &Table) -> Vec<u64> {
    table
        .store()
        .drives()
        .iter()
        .map(|drive| drive.reads)
        .collect()
}

#[test]
fn a_stripe_set_holds_what_no_one_drive_could() {
    let bench = Bench::new(MIB);
    assert_says(
        bench.pack("a"),
        "a: the store needs 1589248 bytes of its 1048576",
    );
    let placement = with_replicas(ROWS, &[], &[]);
    let packer = Packer::new()
        .table(&bench.source, Some(&placement))
        .window_bytes(1);
    packer
        .storage(bench.rack.clone())
        .write("stripe:a,b,c", |_, _| {})
        .unwrap();
    let table = bench.open("stripe:c,a,b").unwrap();
    assert_serves_all(&table, &mut table.reader().unwrap());
    assert_eq!(reads(&table), [128, 128, 128]);

    bench.flip("b", page_offset(17));
    let damage = &table.store().verify(|_, _| {}).unwrap().damage[0];
    assert_eq!(
        (&damage.pages[..], &damage.drives[..]),
        (&[65][..], &["b".into()][..])
    );
    assert_says(
        run(
            &mut table.reader().unwrap(),
            Lookup::gather(&table, &[65 * 16]),
        ),
        "b: row 1040",
    );
}

#[test]
fn drives_that_do_not_belong_together_are_refused() {
    let bench = Bench::new(2 * MIB);
    bench.pack("stripe:a,b").unwrap();
    bench.pack("c").unwrap();
    for (path, words) in [
        ("b", "b is stripe 2 of 2"),
        ("mirror:a,b", "a is stripe 1 of 2"),
        ("stripe:a,c", "a and c are from different builds"),
        ("stripe:a,gone", "gone: cannot open"),
        ("mirror:gone,lost", "; lost: cannot open"),
        ("stripe:a,a", "a is named twice"),
        ("stripe:a,", "drive 2 has no name"),
    ] {
        assert_says(bench.open(path), words);
    }
    let copy = bench.rack.contents("a").unwrap();
    bench.rack.tamper("c", |bytes| *bytes = copy);
    assert_says(bench.open("stripe:a,c"), "one stripe is there twice");

    bench.pack("mirror:a,b").unwrap();
    assert_says(bench.open("stripe:a,b"), "a is a whole store: use mirror:");
    bench.pack("b").unwrap();
    assert_says(
        bench.open("mirror:a,b"),
        "a and b are from different builds",
    );
}

#[test]
fn mirrors_share_reads_by_queue_depth() {
    let bench = Bench::new(2 * MIB);
    bench.pack("mirror:a,b").unwrap();
    let table = bench.open("mirror:a,b").unwrap();
    let mut reader = tilefeed::ReaderOptions::new()
        .depth(8)
        .open(table.store())
        .unwrap();
    for id in 0..10 {
        run(&mut reader, Lookup::gather(&table, &[id])).unwrap();
    }
    assert_eq!(reads(&table), [5, 5]);
    bench.rack.set_health("a", Health::Slow);
    assert_serves_all(&table, &mut reader);
    let reads = reads(&table);
    assert!(reads[1] > 5 * reads[0], "{reads:?}");
}

#[test]
fn reads_move_off_a_dead_mirror_and_back_when_it_revives() {
    let bench = Bench::new(2 * MIB);
    bench.pack("mirror:a,b").unwrap();
    let table = bench.open("mirror:a,b").unwrap();
    let mut reader = tilefeed::ReaderOptions::new()
        .depth(8)
        .open(table.store())
        .unwrap();
    bench.rack.set_health("a", Health::DiesAfter(20));
    assert_serves_all(&table, &mut reader);
    let a = table.store().drives().remove(0);
    assert!(
        (1..50).contains(&a.bad_reads) && a.trouble.is_some(),
        "{a:?}"
    );

    bench.rack.set_health("b", Health::DiesAfter(0));
    assert_says(
        run(&mut reader, Lookup::gather(&table, &[0])),
        "cannot be read: the faulty disk says no",
    );
    bench.rack.set_health("a", Health::Sound);
    bench.rack.set_health("b", Health::Sound);
    let patience = Instant::now() + Duration::from_secs(60);
    while table
        .store()
        .drives()
        .iter()
        .any(|drive| drive.trouble.is_some())
    {
        assert!(Instant::now() < patience);
        assert_serves_all(&table, &mut reader);
    }
}

#[test]
fn reads_move_off_a_mirror_that_hangs() {
    let bench = Bench::new(2 * MIB);
    bench.pack("mirror:a,b").unwrap();
    let table = bench.open("mirror:a,b").unwrap();
    let mut reader = table.reader().unwrap();
    bench.rack.set_health("a", Health::Hung);
    assert_serves_all(&table, &mut reader);
    assert!(table.store().drives()[0].trouble.is_some());
    // Its answers, when they come at last, are for nobody.
    bench.rack.set_health("a", Health::Sound);
    assert_serves_all(&table, &mut reader);
}

#[test]
fn pinned_pages_come_from_whichever_mirror_has_them() {
    let bench = Bench::new(2 * MIB);
    let placement = with_replicas(ROWS, &[], &Vec::from_iter(0..48));
    let packer = Packer::new().table(&bench.source, Some(&placement));
    packer
        .storage(bench.rack.clone())
        .write("mirror:a,b", |_, _| {})
        .unwrap();
    bench.flip("a", page_offset(0));
    bench.flip("b", page_offset(1));
    let table = bench.open("mirror:a,b").unwrap();
    let mut reader = table.reader().unwrap();
    assert_serves_all(&table, &mut reader);
    assert_eq!(
        (
            reader.stats().pinned_hits,
            table.footprint().damaged_pinned_pages
        ),
        (48, 0)
    );
}

#[test]
fn a_device_is_never_a_source() {
    let refused = Source::open_in(&*rack(MIB), "a".as_ref(), None);
    assert_says(refused, "a: is a device; a table must be in a file");
}

#[test]
fn mirrors_cover_each_others_damage() {
    let bench = Bench::new(2 * MIB);
    bench.pack("mirror:a,b").unwrap();
    // A page on each, and the first drive's checksums.
    for (device, page) in [("a", 3), ("b", 4), ("a", 384)] {
        bench.flip(device, page_offset(page));
    }
    let table = bench.open("mirror:a,b,gone").unwrap();
    assert_serves_all(&table, &mut table.reader().unwrap());
    assert!(
        table.store().drives()[2]
            .trouble
            .as_ref()
            .unwrap()
            .contains("gone: cannot open")
    );

    bench.flip("b", page_offset(3));
    let found = table.store().verify(|_, _| {}).unwrap();
    assert_eq!((found.pages, found.faults.len()), (768, 2), "{found:?}");
    assert_eq!(found.damage[0].pages, [3, 4]);
    assert_eq!(found.damage[0].lost_rows, Vec::from_iter(48..64));
}

#[test]
fn a_device_that_holds_anything_else_is_left_alone() {
    for offset in [0, 1080, 1_500_000, 4 * MIB as u64 - 1] {
        let bench = Bench::new(4 * MIB);
        bench.flip("b", offset);
        let before = ["a", "b"].map(|name| bench.rack.contents(name).unwrap());
        assert_says(
            bench.pack("mirror:a,b"),
            &format!("b: holds data that is not a tilefeed store, at byte {offset}"),
        );
        assert!(before == ["a", "b"].map(|name| bench.rack.contents(name).unwrap()));

        bench
            .packer()
            .overwrite(true)
            .write("b", |_, _| {})
            .unwrap();
        bench.pack("b").unwrap();
        // Somebody has since written a partition table over the store.
        bench.flip("b", 510);
        assert!(matches!(bench.pack("b"), Err(Error::Occupied { .. })));
    }
}

#[test]
fn an_interrupted_pack_leaves_a_whole_store_or_nothing_that_opens() {
    let bench = Bench::new(2 * MIB);
    let mut unfinished = 0;
    for life in 0.. {
        for power_lost in [false, true] {
            bench.pack("a").unwrap();
            bench.rack.set_health("a", Health::DiesAfter(life));
            let finished = bench.pack("a").is_ok();
            bench.rack.set_health("a", Health::Sound);
            if power_lost {
                bench.rack.cut_power(Loss::All);
            }
            match bench.open("a") {
                Ok(table) => assert_serves_all(&table, &mut table.reader().unwrap()),
                refused => {
                    assert_says(refused, "a: holds a pack that has not finished");
                    assert!(!finished);
                    unfinished += 1;
                }
            }
            if finished && power_lost {
                return assert!(unfinished > 10);
            }
        }
    }
}
