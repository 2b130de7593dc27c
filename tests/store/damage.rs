//! A damaged page is an error or is served from a replica. It is never returned.

use tilefeed::io::Backend;
use tilefeed::{Error, Lookup, Store, StoreOptions};

use crate::support::{
    Fixture, assert_says, numbered_rows, page_offset, routes, run, with_replicas,
};
use crate::tap::Tap;

#[test]
fn damage_names_its_page_and_spares_the_others() {
    let fixture = Fixture::numbered(64, None);
    fixture.flip(2);
    for (backend, options) in routes() {
        let table = fixture.open(StoreOptions::new().io(backend));
        let mut reader = options.open(table.store()).unwrap();
        for _cached_or_not in 0..2 {
            assert_says(
                run(&mut reader, Lookup::gather(&table, &[0, 33, 63])),
                "store.tf: row 33 of table \"table\" has no sound copy: page 2 fails its checksum",
            );
            let others = run(&mut reader, Lookup::gather(&table, &[0, 63]));
            assert_eq!(others.unwrap(), numbered_rows([0, 63]));
        }
    }
}

#[test]
fn any_copy_stands_in_for_the_others() {
    // Rows 1 and 17 are at home on pages 0 and 1, and together on pages 2 and 3.
    let fixture = Fixture::numbered(32, Some(&with_replicas(32, &[&[1, 17], &[1, 17]], &[])));
    for damaged in 0..16 {
        let pages: Vec<u64> = (0..4).filter(|page| damaged >> page & 1 == 1).collect();
        pages.iter().for_each(|&page| fixture.flip(page));
        let lost = |home| [home, 2, 3].iter().all(|page| pages.contains(page));
        let table = fixture.uncached(Backend::Auto);
        let mut reader = table.reader().unwrap();
        match run(&mut reader, Lookup::gather(&table, &[1, 17])) {
            Ok(rows) => assert_eq!((rows, lost(0) || lost(1)), (numbered_rows([1, 17]), false)),
            Err(Error::Damaged { row, .. }) => assert!(lost(row / 16), "{pages:?}"),
            Err(other) => panic!("{other}"),
        }
        assert_eq!(
            reader.stats().bad_reads > 0,
            pages.contains(&2),
            "{pages:?}"
        );
        pages.iter().for_each(|&page| fixture.flip(page));
    }
}

#[test]
fn an_unreadable_page_is_treated_like_a_damaged_one() {
    let fixture = Fixture::numbered(32, Some(&with_replicas(32, &[&[1]], &[])));
    let tap = Tap::new(Backend::Auto);
    let table = fixture.open(StoreOptions::new().storage(tap.clone()));
    tap.controls().unreadable = Some(page_offset(0));
    let mut reader = table.reader().unwrap();
    assert_eq!(
        run(&mut reader, Lookup::gather(&table, &[1])).unwrap(),
        numbered_rows([1])
    );
    let lost = run(&mut reader, Lookup::gather(&table, &[2]));
    assert_says(lost, "page 0 cannot be read: the medium failed");

    let found = table.store().verify(|_, _| {}).unwrap();
    assert_eq!((found.pages, found.damage.len()), (3, 1));
    assert_eq!(found.damage[0].pages, [0]);
    assert_eq!(
        found.damage[0].lost_rows,
        (0..16).filter(|&row| row != 1).collect::<Vec<_>>()
    );
}

#[test]
fn a_sound_page_in_the_wrong_place_is_damage() {
    let fixture = Fixture::numbered(32, None);
    fixture.overwrite(page_offset(0), &fixture.page(1));
    let table = fixture.uncached(Backend::Auto);
    assert_says(
        run(&mut table.reader().unwrap(), Lookup::gather(&table, &[0])),
        "page 0 fails",
    );
}

#[test]
fn another_builds_pages_and_checksums_are_damage() {
    let (fixture, older) = (
        Fixture::numbered(16, None),
        Fixture::new(64, &[0.5; 16 * 64], None),
    );
    fixture.overwrite(page_offset(0), &older.page(0));
    let table = fixture.uncached(Backend::Auto);
    assert_says(
        run(&mut table.reader().unwrap(), Lookup::gather(&table, &[0])),
        "page 0 fails",
    );
    fixture.overwrite(page_offset(1), &older.page(1));
    assert_says(
        Store::open(&fixture.path),
        "is damaged in the checksums of \"table\"",
    );
}

#[test]
fn a_damaged_pinned_page_costs_only_its_rows() {
    let pinned: Vec<_> = (0..48).collect();
    let fixture = Fixture::numbered(64, Some(&with_replicas(64, &[], &pinned)));
    fixture.flip(1);
    let table = fixture.uncached(Backend::Auto);
    let mut reader = table.reader().unwrap();
    assert_says(
        run(&mut reader, Lookup::gather(&table, &[20])),
        "page 1 fails",
    );
    let others = run(&mut reader, Lookup::gather(&table, &[0, 40, 60]));
    assert_eq!(others.unwrap(), numbered_rows([0, 40, 60]));
    assert_eq!(
        (
            reader.stats().pinned_hits,
            table.footprint().damaged_pinned_pages
        ),
        (2, 1)
    );
}

#[test]
fn a_store_that_shrinks_while_open_gives_errors() {
    let fixture = Fixture::numbered(32, None);
    let table = fixture.uncached(Backend::Auto);
    let file = std::fs::File::options()
        .write(true)
        .open(&fixture.path)
        .unwrap();
    file.set_len(page_offset(1) + 512).unwrap();
    let cut = run(&mut table.reader().unwrap(), Lookup::gather(&table, &[16]));
    assert_says(cut, "page 1 cannot be read: the file ends too early");
}

#[test]
fn either_superblock_will_do() {
    for copy in [0, 4096] {
        let fixture = Fixture::numbered(16, None);
        fixture.overwrite(copy, &[0; 4096]);
        let found = Store::open(&fixture.path)
            .unwrap()
            .verify(|_, _| {})
            .unwrap();
        assert_eq!(
            (found.is_sound(), found.faults.len(), found.damage.len()),
            (false, 1, 0)
        );
    }
}

#[test]
fn no_flip_or_cut_gives_a_wrong_row() {
    let fixture = Fixture::numbered(20, Some(&with_replicas(20, &[&[1, 17]], &[3])));
    let sound = std::fs::read(&fixture.path).unwrap();
    let ids: Vec<u32> = (0..20).collect();
    let serve = || {
        let table = StoreOptions::new()
            .cache_bytes(0)
            .io(Backend::Pread)
            .open(&fixture.path)?
            .table(None)?;
        run(&mut table.reader()?, Lookup::gather(&table, &ids))
    };
    // The fields of every part lie in its first bytes.
    let mut refused = 0;
    for at in (0..sound.len()).filter(|at| at % 4096 < 130 && at % 5 == 0) {
        fixture.overwrite(at as u64, &[sound[at] ^ 0x10]);
        match serve() {
            Ok(rows) => assert_eq!(rows, numbered_rows(0..20), "byte {at}"),
            Err(_) => refused += 1,
        }
        fixture.overwrite(at as u64, &[sound[at]]);
    }
    assert!(refused > 100, "{refused}");
    for len in (8..sound.len()).step_by(2039) {
        std::fs::write(&fixture.path, &sound[..len]).unwrap();
        assert_says(serve(), "is cut short");
    }
}
