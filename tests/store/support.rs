//! Tables and stores for the tests to work on.

use std::fs;
use std::io::Write;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;
use tilefeed::io::Backend;
use tilefeed::plan::Placement;
use tilefeed::{
    Codec, Error, Integers, Lookup, Packer, Reader, ReaderOptions, RowFormat, Source, StoreOptions,
    Table, npy_header,
};
use tilefeed_faulty::Disk;

/// The width of the rows in [`Fixture::numbered`], of which 16 fill a page.
pub(crate) const WIDTH: usize = 64;

/// A folder on a real file system, where direct I/O works.
pub(crate) fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The back ends that this machine allows. CI refuses to do without any.
pub(crate) fn backends() -> Vec<Backend> {
    let usable = |found: tilefeed_block_io::Availability| match found.reason {
        None => Some(found.name.parse().unwrap()),
        Some(reason) => {
            assert!(
                std::env::var_os("TILEFEED_TEST_NO_SKIPS").is_none(),
                "{}: {reason}",
                found.name
            );
            // The harness would swallow `eprintln!`.
            let (test, backend) = (std::thread::current(), found.name);
            let test = test.name().unwrap_or("a test");
            let _ = writeln!(std::io::stderr(), "SKIPPED {test} on {backend}: {reason}");
            None
        }
    };
    tilefeed_block_io::probe()
        .into_iter()
        .filter_map(usable)
        .collect()
}

/// Each back end, driven by the caller and by a progress thread.
pub(crate) fn routes() -> impl Iterator<Item = (Backend, ReaderOptions)> {
    backends().into_iter().flat_map(|backend| {
        [false, true].map(|thread| (backend, ReaderOptions::new().progress_thread(thread)))
    })
}

pub(crate) fn write_npy(path: &Path, format: RowFormat, bytes: &[u8]) -> Source {
    let header = npy_header(format, (bytes.len() / format.row_bytes()) as u64).unwrap();
    fs::write(path, [&header, bytes].concat()).unwrap();
    Source::open(path, None).unwrap()
}

pub(crate) fn write_f32(path: &Path, width: usize, values: &[f32]) -> Source {
    let bytes: Vec<_> = values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect();
    write_npy(path, RowFormat::new(Codec::F32, width).unwrap(), &bytes)
}

/// The rows of a numbered table, in which no two values are equal.
pub(crate) fn numbered_rows(ids: impl IntoIterator<Item = u32>) -> Vec<f32> {
    ids.into_iter()
        .flat_map(|id| (0..64).map(move |column| (id * 64 + column) as f32))
        .collect()
}

/// `rows` rows at home in id order, with the given rows on each further page.
pub(crate) fn with_replicas(rows: u32, pages: &[&[u32]], pinned: &[u32]) -> Placement {
    let copies = (0..rows).map(|row| {
        let replicas = (rows.div_ceil(16)..)
            .zip(pages)
            .filter(|(_, on)| on.contains(&row));
        [row / 16]
            .into_iter()
            .chain(replicas.map(|(page, _)| page))
            .collect::<Vec<_>>()
    });
    Placement::from_copies(copies, pinned.to_vec()).unwrap()
}

/// A store of one table, called `table`.
pub(crate) struct Fixture {
    pub(crate) path: PathBuf,
    _folder: TempDir,
}

impl Fixture {
    pub(crate) fn new(width: usize, values: &[f32], placement: Option<&Placement>) -> Self {
        let folder = folder();
        let source = write_f32(&folder.path().join("table.npy"), width, values);
        let path = folder.path().join("store.tf");
        Packer::new()
            .table(&source, placement)
            .write(&path, |_, _| {})
            .unwrap();
        Self {
            path,
            _folder: folder,
        }
    }

    pub(crate) fn numbered(rows: u32, placement: Option<&Placement>) -> Self {
        Self::new(WIDTH, &numbered_rows(0..rows), placement)
    }

    pub(crate) fn open(&self, options: StoreOptions) -> Table {
        options.open(&self.path).unwrap().table(None).unwrap()
    }

    pub(crate) fn uncached(&self, backend: Backend) -> Table {
        self.open(StoreOptions::new().cache_bytes(0).io(backend))
    }

    pub(crate) fn page(&self, page: u64) -> Vec<u8> {
        let mut bytes = vec![0; 4096];
        fs::File::open(&self.path)
            .unwrap()
            .read_exact_at(&mut bytes, page_offset(page))
            .unwrap();
        bytes
    }

    pub(crate) fn overwrite(&self, offset: u64, bytes: &[u8]) {
        let file = fs::File::options().write(true).open(&self.path).unwrap();
        file.write_all_at(bytes, offset).unwrap();
    }

    /// Flips one bit of a page. Doing it again mends the page.
    pub(crate) fn flip(&self, page: u64) {
        let mut bytes = self.page(page);
        bytes[1000] ^= 4;
        self.overwrite(page_offset(page), &bytes);
    }
}

/// The first table's pages follow the two superblocks.
pub(crate) fn page_offset(page: u64) -> u64 {
    (2 + page) * 4096
}

/// The id and the first value of each row of an f32 table, as a scan finds them, sorted.
pub(crate) fn scanned(table: &Table) -> Vec<(u64, f32)> {
    let (mut found, row_bytes) = (Vec::new(), table.format().row_bytes());
    let visit = |ids: &[u64], rows: &[u8]| {
        let firsts = rows
            .chunks(row_bytes)
            .map(|row| f32::from_le_bytes(*row.first_chunk().unwrap()));
        found.extend(ids.iter().copied().zip(firsts));
        ControlFlow::Continue(())
    };
    table.scan(3 * row_bytes, visit).unwrap();
    found.sort_by_key(|&(id, _)| id);
    found
}

/// Gathers with a new reader.
pub(crate) fn rows_of<'a>(table: &'a Table, ids: impl Into<Integers<'a>>) -> Vec<f32> {
    run(&mut table.reader().unwrap(), Lookup::gather(table, ids)).unwrap()
}

/// Looks up into a dirty buffer.
pub(crate) fn run(reader: &mut Reader, lookup: Lookup) -> Result<Vec<f32>, Error> {
    let mut out = vec![f32::NAN; lookup.output_len()];
    reader.lookup(&lookup, &mut out).map(|()| out)
}

#[track_caller]
pub(crate) fn assert_says<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} should say {words:?}");
}

/// Blank devices called `a`, `b` and `c`.
pub(crate) fn rack(device_bytes: usize) -> Arc<Disk> {
    let disk = Disk::new(0);
    for name in ["a", "b", "c"] {
        disk.plug_in(name, device_bytes);
    }
    Arc::new(disk)
}
