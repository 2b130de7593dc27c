//! Tables to start from, and the two ways to read one back.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use tilefeed::{Codec, Error, Lookup, Output, Reader, ReaderOptions, RowFormat, Source, Store};
use tilefeed::{Table, npy_header};

use crate::memory::Memory;

/// Stored rows, by id or key.
pub(crate) type Rows = BTreeMap<u64, Vec<u8>>;

/// A `.npy` file of `f32`, in which [`value`] gives each.
pub(crate) fn npy(rows: u16, width: u16) -> Vec<u8> {
    let format = RowFormat::new(Codec::F32, width.into()).unwrap();
    let values = (0..rows).flat_map(|row| (0..width).map(move |column| value(row, column)));
    let header = npy_header(format, rows.into()).unwrap();
    header
        .into_iter()
        .chain(values.flat_map(f32::to_le_bytes))
        .collect()
}

/// The first column tells the rows apart.
pub(crate) fn value(row: u16, column: u16) -> f32 {
    match column {
        0 => row.into(),
        _ => f32::from((row % 17) * 3 + column % 13) - 30.0,
    }
}

/// Puts [`npy`] in `memory` as `NAME.npy`, and opens it.
pub(crate) fn source(memory: &Memory, name: &str, rows: u16, width: u16) -> Source {
    let path = format!("{name}.npy");
    memory.put(&path, npy(rows, width));
    Source::open_in(&*memory.storage(), path.as_ref(), None).unwrap()
}

/// One that is quick to make.
pub(crate) fn reader(store: &Store) -> Reader {
    ReaderOptions::new()
        .depth(4)
        .batches(1)
        .open(store)
        .unwrap()
}

pub(crate) fn gather(reader: &mut Reader, table: &Table, ids: &[u64]) -> Result<Rows, Error> {
    let row_bytes = table.format().row_bytes();
    let mut bytes = vec![0; ids.len() * row_bytes];
    reader.lookup(&Lookup::gather(table, ids), Output::Stored(&mut bytes))?;
    Ok(ids
        .iter()
        .copied()
        .zip(bytes.chunks(row_bytes).map(Vec::from))
        .collect())
}

pub(crate) fn scan(table: &Table) -> Result<Rows, Error> {
    let mut rows = Rows::new();
    table.scan(1 << 12, |ids, bytes| {
        for (&id, row) in ids.iter().zip(bytes.chunks(table.format().row_bytes())) {
            assert!(
                rows.insert(id, row.to_vec()).is_none(),
                "id {id} comes twice"
            );
        }
        ControlFlow::Continue(())
    })?;
    assert_eq!(rows.len() as u64, table.rows());
    Ok(rows)
}

/// A scan and a lookup of every id both give these rows.
#[track_caller]
pub(crate) fn assert_holds(table: &Table, rows: &Rows) {
    let ids = Vec::from_iter(rows.keys().copied());
    let gathered = gather(&mut reader(table.store()), table, &ids);
    assert!(gathered.unwrap() == *rows, "a lookup in {table:?} differs");
    assert!(scan(table).unwrap() == *rows, "a scan of {table:?} differs");
}
