//! Exact search of a stored table, a chunk at a time.

use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use tilefeed_compute::{
    Device, Error as DeviceError, Matrix, Metric, Neighbour, Rows, Search, Usage,
};
use tilefeed_store::Table;

use crate::Error;
use crate::staging::Staging;

const DEFAULT_MEMORY_BYTES: usize = 64 << 20;
/// One is being filled while the device has the other.
const OUR_CHUNKS: usize = 2;
/// The store has up to two more.
const ALL_CHUNKS: usize = OUR_CHUNKS + 2;
/// About what each row's id takes in a chunk.
const ID_BYTES: usize = 32;

/// The result of a [`Scan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// For each query, the nearest rows, nearest first. There are fewer than `k` if fewer rows are
    /// at a distance that is not NaN.
    pub neighbours: Vec<Vec<Neighbour>>,
    /// What the search cost the device.
    pub usage: Usage,
}

/// A [`Search`] of a table of any size. Ties go to the lower id, however the table lies on disk.
///
/// ```
/// use tilefeed_compute::{Codec, Cpu, Matrix, Metric, Neighbour, RowFormat};
/// use tilefeed_serve::Scan;
/// use tilefeed_store::{Table, npy_header};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("items.npy");
/// # let mut file = npy_header(RowFormat::new(Codec::F32, 2)?, 3)?;
/// # file.extend([1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_le_bytes).as_flattened());
/// # std::fs::write(&path, file)?;
/// // The rows are [1, 2], [3, 4] and [5, 6].
/// let table = Table::open(&path)?;
/// let found = Scan::new(&table, Matrix::new(&[5.0, 5.0], 2)?, Metric::L2, 1)?.run(&Cpu::new())?;
/// assert_eq!(found.neighbours, [[Neighbour { id: 2, distance: 1.0 }]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Scan<'a> {
    table: &'a Table,
    queries: Matrix<'a>,
    metric: Metric,
    k: usize,
    memory_bytes: usize,
}

impl<'a> Scan<'a> {
    /// Checks the arguments.
    ///
    /// # Errors
    /// If the queries are not as wide as the rows, or `k` is zero.
    pub fn new(
        table: &'a Table,
        queries: Matrix<'a>,
        metric: Metric,
        k: usize,
    ) -> Result<Self, Error> {
        let scan = Self {
            table,
            queries,
            metric,
            k,
            memory_bytes: DEFAULT_MEMORY_BYTES,
        };
        scan.search_of(&[])?;
        Ok(scan)
    }

    /// Sets the host memory for rows, which starts as 64 MiB, and is at least four rows.
    #[must_use]
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.memory_bytes = bytes;
        self
    }

    /// Searches the rows that [`Table::scan`] gives. A thread named `tilefeed-scan` reads the next
    /// chunk while the device works on this one.
    ///
    /// # Errors
    /// As `Table::scan`, or the device's own.
    pub fn run(&self, device: &dyn Device) -> Result<Found, Error> {
        self.run_with(device, |_| ControlFlow::Continue(()))
    }

    /// Like [`run`](Self::run), and tells `progress` after each chunk how many rows are done. If
    /// that breaks, the result is of those rows alone.
    ///
    /// # Errors
    /// As `run`.
    pub fn run_with(
        &self,
        device: &dyn Device,
        mut progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<Found, Error> {
        let mut found = Found {
            neighbours: vec![Vec::new(); self.queries.count()],
            usage: Usage::default(),
        };
        if self.queries.count() == 0 {
            return Ok(found);
        }
        // However this side ends, it drops its ends of the channels, which stops the other.
        thread::scope(|scope| {
            let ((give_back, empty), (hand_over, full)) = (channel(), channel());
            let reading = thread::Builder::new()
                .name("tilefeed-scan".to_owned())
                .spawn_scoped(scope, move || self.read(device, &empty, &hand_over))
                .map_err(|cause| {
                    DeviceError::failed("cpu", format!("no thread to read on: {cause}"))
                })?;
            let mut done = 0;
            for mut chunk in full {
                self.search(device, &mut chunk, &mut found)?;
                done += chunk.ids.len() as u64;
                if progress(done).is_break() {
                    return Ok(found);
                }
                // The reader may have finished.
                let _ = give_back.send(chunk);
            }
            let read = reading.join();
            read.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                .map(|()| found)
        })
    }

    fn read(
        &self,
        device: &dyn Device,
        empty: &Receiver<Chunk>,
        full: &Sender<Chunk>,
    ) -> Result<(), Error> {
        let row_bytes = self.table.format().row_bytes();
        let chunk_rows = (self.memory_bytes / ALL_CHUNKS / (row_bytes + ID_BYTES)).max(1);
        let mut chunks = (0..OUR_CHUNKS).map(|_| Chunk::default()).chain(empty);
        let mut outcome = Ok(());
        self.table.scan(chunk_rows * row_bytes, |ids, rows| {
            let Some(mut chunk) = chunks.next() else {
                return ControlFlow::Break(());
            };
            outcome = chunk.fill(ids, rows, row_bytes, device);
            match outcome.is_ok() && full.send(chunk).is_ok() {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        })?;
        Ok(outcome?)
    }

    fn search(
        &self,
        device: &dyn Device,
        chunk: &mut Chunk,
        found: &mut Found,
    ) -> Result<(), DeviceError> {
        let search = self.search_of(chunk.rows.bytes()?)?;
        let mut places = vec![0; search.output_len()];
        let mut distances = vec![0.0; search.output_len()];
        found.usage += device.search(&search, &mut places, &mut distances)?;

        let lists = places.chunks(search.k()).zip(distances.chunks(search.k()));
        for (nearest, (places, distances)) in found.neighbours.iter_mut().zip(lists) {
            nearest.extend(
                places
                    .iter()
                    .zip(distances)
                    .map_while(|(&place, &distance)| {
                        let (id, _) = *chunk.ids.get(usize::try_from(place).ok()?)?;
                        Some(Neighbour { id, distance })
                    }),
            );
            // The stable sort finds the two runs, and so takes linear time.
            nearest.sort_by(|a, b| a.distance.total_cmp(&b.distance).then(a.id.cmp(&b.id)));
            nearest.truncate(self.k);
        }
        Ok(())
    }

    fn search_of<'r>(&'r self, rows: &'r [u8]) -> Result<Search<'r>, DeviceError> {
        let rows = Rows::new(self.table.format(), rows)?;
        let k = self.k.min(rows.count().max(1));
        Ok(Search::new(rows, self.queries, self.metric, k)?)
    }
}

/// Rows in the order of their ids, since a device gives a tie to the earlier row.
#[derive(Default)]
struct Chunk {
    /// Each with the place that it had on disk.
    ids: Vec<(u64, usize)>,
    rows: Staging,
}

impl Chunk {
    fn fill(
        &mut self,
        ids: &[u64],
        rows: &[u8],
        row_bytes: usize,
        device: &dyn Device,
    ) -> Result<(), DeviceError> {
        self.ids.clear();
        self.ids.extend(ids.iter().copied().zip(0..));
        self.ids.sort_unstable();
        let sorted = self.rows.reserve(rows.len(), device)?;
        for (row, (_, place)) in sorted.chunks_exact_mut(row_bytes).zip(&self.ids) {
            row.copy_from_slice(&rows[place * row_bytes..][..row_bytes]);
        }
        Ok(())
    }
}
