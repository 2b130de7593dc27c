//! What a store takes in memory, as the allocator sees it.

use tilefeed::io::Backend;
use tilefeed::plan::Placement;
use tilefeed::{Error, Lookup, Mode, Output, Packer, StoreOptions};

use crate::counting::{measure, within};
use crate::support::{Fixture, folder, page_offset, routes, with_replicas, write_f32};
use crate::tap::Tap;

/// Rows scattered over the pages. Every other row has one replica, which is the dearest kind.
fn scattered(rows: u32, replicated: bool) -> Placement {
    let pages = rows / 16;
    let copies = (0..rows).map(|row| {
        let replica = (replicated && row % 2 == 0).then_some(pages + row / 32);
        [row % pages].into_iter().chain(replica).collect::<Vec<_>>()
    });
    Placement::from_copies(copies, []).unwrap()
}

#[test]
fn an_open_store_holds_4_bytes_a_page_5_a_row_and_10_a_replica() {
    const ROWS: u32 = 32_000;
    // More than half of it is the store's counters.
    const FIXED_BYTES: isize = 7500;
    for (placement, expected) in [
        (None, 4 * 2000),
        (Some(scattered(ROWS, false)), 4 * 2000 + 5 * 32_000),
        (
            Some(scattered(ROWS, true)),
            4 * 3000 + 5 * 32_000 + 10 * 16_000,
        ),
    ] {
        let fixture = Fixture::numbered(ROWS, placement.as_ref());
        let (table, usage) = measure(|| fixture.uncached(Backend::Auto));
        assert_eq!(table.footprint().index_bytes.cast_signed(), expected);
        assert!(
            (expected..expected + FIXED_BYTES).contains(&usage.held),
            "{}",
            usage.held
        );
    }
}

#[test]
fn opening_reads_no_page() {
    let fixture = Fixture::numbered(1600, Some(&scattered(1600, true)));
    let tap = Tap::new(Backend::Auto);
    let table = fixture.open(StoreOptions::new().storage(tap.clone()));
    let pages = page_offset(0)..page_offset(table.footprint().pages);
    let seen = &tap.controls().seen;
    assert!(!seen.is_empty());
    assert!(
        seen.iter()
            .all(|(_, read)| read.end <= pages.start || read.start >= pages.end)
    );
}

#[test]
fn a_steady_lookup_allocates_nothing() {
    let fixture = Fixture::numbered(3200, Some(&with_replicas(3200, &[&[0, 99, 198]], &[297])));
    for (backend, options) in routes() {
        let table = fixture.open(StoreOptions::new().cache_bytes(20_000).io(backend));
        let mut reader = options.open(table.store()).unwrap();
        let ids: Vec<u32> = (0..320).map(|at| at * 99 % 3200).collect();
        let lookup = Lookup::pool(&table, &ids, &[0, 100, 320], Mode::Sum).weights(&[0.5; 320]);
        let mut rounds = || {
            for _ in 0..10 {
                let [first, second] = [(); 2].map(|()| reader.submit(&lookup).unwrap());
                reader.wait(first, &mut [0.0; 128]).unwrap();
                reader.wait(second, Output::Bf16(&mut [0; 128])).unwrap();
            }
        };
        rounds();
        assert_eq!(measure(rounds).1.allocations, 0, "{backend}");
        let stats = reader.stats();
        assert!(stats.page_reads > 1000 && stats.cache_hits > 0 && stats.pinned_hits > 0);
    }
}

#[test]
fn a_batch_with_no_more_ids_but_more_rows_than_fit_is_an_error() {
    const ROWS: u32 = 200_000;
    let (same, distinct) = (vec![7_u32; ROWS as usize], Vec::from_iter(0..ROWS));
    let values = Vec::from_iter(distinct.iter().map(|&id| id as f32));
    let table = Fixture::new(1, &values, None).uncached(Backend::Auto);
    let (mut reader, mut out) = (table.reader().unwrap(), vec![0.0; values.len()]);
    let mut gather = |ids: &[u32]| reader.lookup(&Lookup::gather(&table, ids), &mut out);

    gather(&same).unwrap();
    // Enough for the ids, as before, and for the rows' bytes, but not for their reads.
    let refused = within(12 << 20, || gather(&distinct));
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
    gather(&distinct).unwrap();
    assert_eq!(out, values);
}

#[test]
fn packing_does_not_hold_the_table() {
    const ROWS: u32 = 128_000;
    let folder = folder();
    let source = write_f32(
        &folder.path().join("32MB.npy"),
        64,
        &vec![1.0; ROWS as usize * 64],
    );
    for placement in [None, Some(scattered(ROWS, true))] {
        let packer = Packer::new()
            .table(&source, placement.as_ref())
            .window_bytes(1 << 20);
        let (packed, usage) = measure(|| packer.write(folder.path().join("store"), |_, _| {}));
        assert!(packed.unwrap().store_bytes > 32_000_000);
        assert!(usage.peak < 10 << 20, "{}", usage.peak);
    }
}
