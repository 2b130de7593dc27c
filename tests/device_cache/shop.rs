//! A store of three tables, in which one small number stands for each row.

use std::sync::Arc;

use anyhow::Result;
use tempfile::TempDir;
use tilefeed::compute::Device;
use tilefeed::serve::{DeviceCache, DeviceReader};
use tilefeed::{
    Codec, Keys, Lookup, Packer, RowFormat, Source, Store, Table, Update, Writer, npy_header,
};

pub(crate) const ROWS: u16 = 300;
/// The tables. The first two have one format, and the rows of the third are not whole words.
pub(crate) const PLAIN: usize = 0;
pub(crate) const LENIENT: usize = 1;
pub(crate) const STRICT: usize = 2;
const SHAPES: [(&str, Codec, usize); 3] = [
    ("plain", Codec::F32, 16),
    ("lenient", Codec::F32, 16),
    ("strict", Codec::F16, 15),
];
/// Of the first two tables.
pub(crate) const ROW_BYTES: usize = 64;
/// What `LENIENT` answers an unknown key with.
pub(crate) const DEFAULT: u16 = 2047;

/// The first value is the number itself, which f16 holds exactly below 2048.
fn row(number: u16, width: usize) -> impl Iterator<Item = f32> {
    (0..width).map(move |column| f32::from(number) / (column + 1) as f32)
}

/// The number of a row as it is packed. The keys are the row numbers, backwards.
pub(crate) fn packed(table: usize, id: u16) -> u16 {
    [id, 2 * ROWS - 1 - id, 3 * ROWS - 1 - id][table]
}

pub(crate) struct Shop {
    pub(crate) store: Store,
    pub(crate) tables: Vec<Table>,
    _folder: Arc<TempDir>,
}

impl Shop {
    pub(crate) fn new() -> Result<Self> {
        let (folder, mut sources) = (tempfile::tempdir()?, Vec::new());
        for ((name, codec, width), first) in SHAPES.into_iter().zip([0, ROWS, 2 * ROWS]) {
            let mut file = npy_header(RowFormat::new(Codec::F32, width)?, ROWS.into())?;
            let values = (first..first + ROWS).flat_map(|number| row(number, width));
            file.extend(values.flat_map(f32::to_le_bytes));
            let path = folder.path().join(format!("{name}.npy"));
            std::fs::write(&path, file)?;
            sources.push(Source::open(&path, None)?.quantised(codec)?);
        }
        let strict = Keys::new(&Vec::from_iter((0..u32::from(ROWS)).rev()))?;
        let lenient = (strict.clone()).default_row(&Vec::from_iter(row(DEFAULT, 16)));
        let path = folder.path().join("shop.tf");
        Packer::new()
            .table(&sources[PLAIN], None)
            .keyed_table(&sources[LENIENT], None, &lenient)
            .keyed_table(&sources[STRICT], None, &strict)
            .write(&path, |_, _| {})?;
        Ok(Self::of(Store::open(path)?, Arc::new(folder)))
    }

    fn of(store: Store, folder: Arc<TempDir>) -> Self {
        Self {
            tables: store.tables().collect(),
            store,
            _folder: folder,
        }
    }

    /// The same files, as another process would have them.
    pub(crate) fn open_again(&self) -> Result<Self> {
        Ok(Self::of(
            Store::open(self.store.path())?,
            Arc::clone(&self._folder),
        ))
    }

    pub(crate) fn cached(
        &self,
        device: Arc<dyn Device>,
        bytes: usize,
    ) -> Result<(DeviceCache, DeviceReader)> {
        let cache = DeviceCache::new(&self.store, device, bytes)?;
        let reader = DeviceReader::cached(self.store.reader()?, &cache);
        Ok((cache, reader))
    }

    /// One batch. Each change is a table, an id and the number of its new row.
    pub(crate) fn commit(&self, writer: &mut Writer, changes: &[(usize, u64, u16)]) -> Result<u64> {
        let rows = changes.iter().map(|&(table, id, number)| {
            (table, [id], Vec::from_iter(row(number, SHAPES[table].2)))
        });
        let rows: Vec<_> = rows.collect();
        let updates =
            (rows.iter()).map(|(table, id, row)| Update::new(&self.tables[*table], id, row));
        Ok(writer.commit(&Vec::from_iter(updates))?)
    }

    /// The numbers of some rows.
    pub(crate) fn get(
        &self,
        reader: &mut DeviceReader,
        table: usize,
        ids: &[u64],
    ) -> Result<Vec<f32>> {
        let request = Lookup::gather(&self.tables[table], ids);
        let mut rows = vec![f32::NAN; request.output_len()];
        reader.lookup(&request, &mut rows)?;
        Ok(numbers(table, &rows))
    }
}

pub(crate) fn numbers(table: usize, rows: &[f32]) -> Vec<f32> {
    rows.iter().step_by(SHAPES[table].2).copied().collect()
}
