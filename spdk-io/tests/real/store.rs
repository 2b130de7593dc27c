//! A store on a namespace.

use std::path::Path;
use std::sync::Arc;

use tilefeed_cpu::{Codec, Mode, RowFormat};
use tilefeed_spdk_io::Spdk;
use tilefeed_store::{Lookup, Packer, Source, StoreOptions, npy_header};

const ROWS: u16 = 3000;
const WIDTH: u16 = 16;

fn value(row: u16, column: u16) -> f32 {
    f32::from(row * WIDTH + column)
}

pub(crate) fn packs_and_serves(spdk: Spdk, address: &Path) {
    let folder = tempfile::tempdir().unwrap();
    let format = RowFormat::new(Codec::F32, WIDTH.into()).unwrap();
    let mut npy = npy_header(format, ROWS.into()).unwrap();
    let values = (0..ROWS).flat_map(|row| (0..WIDTH).map(move |column| value(row, column)));
    npy.extend(values.flat_map(f32::to_le_bytes));
    let path = folder.path().join("table.npy");
    std::fs::write(&path, npy).unwrap();

    let (storage, source) = (Arc::new(spdk), Source::open(&path, None).unwrap());
    let packer = Packer::new().storage(storage.clone()).table(&source, None);
    assert_eq!(
        packer.write(address, |_, _| {}).unwrap().route.backend,
        "spdk"
    );

    let store = StoreOptions::new().storage(storage).open(address).unwrap();
    let table = store.table(None).unwrap();
    let mut reader = table.reader().unwrap();
    for first in 0..300 {
        let rows = [first, (first * 7 + 1000) % ROWS, ROWS - 1 - first];
        let (ids, mut sum) = (rows.map(u32::from), [0.0; WIDTH as usize]);
        reader
            .lookup(&Lookup::pool(&table, &ids, &[0, 3], Mode::Sum), &mut sum)
            .unwrap();
        let right =
            (0..WIDTH).map(|column| rows.iter().map(|&row| value(row, column)).sum::<f32>());
        assert!(right.eq(sum), "rows {rows:?}");
    }
}
