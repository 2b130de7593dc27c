//! Approximate search, in an index that a plugin keeps.

#![allow(unsafe_code)]

use std::{fmt, ptr};

use rand::SeedableRng;
use rand::seq::index::sample;
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_cpu::Kernels;
use tilefeed_cpu::operations::Error as Invalid;

use super::PluginDevice;
use super::abi::{self, Call, Handle};
use super::answers::{Lists, status};
use super::arguments::{self, Settings, c_string, lists, matrix};
use super::library::Indexes;
use crate::{Device, Error, Fault, Matrix, Metric, Neighbour, Rows};

/// How much [`Index::add`] decodes at a time.
const PIECE_VALUES: usize = 4 << 20;
/// No distance between two vectors with smaller sums of squares overflows.
const MOST_SQUARES: f32 = 1e37;

/// Rows in a plugin's index, whose search may miss some of the nearest.
///
/// [`train`](Self::train) it if it has [`training_rows`](Self::training_rows), and then
/// [`add`](Self::add) rows in any codec, in as many pieces as you like. Many threads may search it at
/// once.
///
/// A row or a query is left out unless its sum of squares is below 10³⁷. So no NaN, infinity or
/// overflow reaches the plugin.
pub struct Index {
    device: PluginDevice,
    functions: Indexes,
    handle: Handle,
    width: usize,
    /// Zero once it is trained.
    training_rows: usize,
    /// The caller's id for each of the plugin's numbers.
    ids: Vec<u64>,
    left_out: u64,
    /// After this, nobody knows which rows the plugin has.
    failure: Option<Error>,
}

// SAFETY: the header lets any thread use an index.
unsafe impl Send for Index {}
// SAFETY: it lets many search at once, and every other call takes `&mut self`.
unsafe impl Sync for Index {}

impl PluginDevice {
    /// Starts an empty index for about `expected_rows` rows of `width` values. The recipe is one of
    /// the plugin's kinds and any settings, such as `hnsw` or `ivf:nlist=256,nprobe=8`.
    ///
    /// # Errors
    /// If the plugin has no such kind, a setting is wrong, or `width` is zero.
    pub fn index(
        &self,
        recipe: &str,
        metric: Metric,
        width: usize,
        expected_rows: u64,
    ) -> Result<Index, Error> {
        Matrix::new(&[], width)?;
        let functions = self.0.library.indexes;
        let functions =
            functions.ok_or_else(|| Error::unsupported(self.name(), "build an index"))?;
        let (kind, settings) = recipe.split_once(':').unwrap_or((recipe, ""));
        let (kind, settings) = (c_string(kind)?, Settings::parse(settings)?);
        let (mut handle, mut training_rows) = (ptr::null_mut(), 0);
        let job = abi::tfp_index {
            size: size_of::<abi::tfp_index>(),
            kind: kind.as_ptr(),
            settings: settings.raw(),
            metric: arguments::metric(self.name(), metric)?,
            width,
            expected_rows,
            training_rows: &raw mut training_rows,
        };
        // SAFETY: the device is open, and the job points only to the locals above.
        status(self.name(), |error| unsafe {
            (functions.create)(self.0.handle, &raw const job, &raw mut handle, error)
        })?;
        Ok(Index {
            device: self.clone(),
            functions,
            handle,
            width,
            training_rows,
            ids: Vec::new(),
            left_out: 0,
            failure: None,
        })
    }

    /// Makes an [`index`](Self::index) of rows that are all in memory. An id is a row's number.
    ///
    /// # Errors
    /// As `index`, [`Index::train`] and [`Index::add`].
    pub fn index_rows(&self, recipe: &str, metric: Metric, rows: Rows) -> Result<Index, Error> {
        let (format, count) = (rows.format(), rows.count());
        let mut index = self.index(recipe, metric, format.width(), count as u64)?;
        let row = |at: usize| &rows.bytes()[at * format.row_bytes()..][..format.row_bytes()];
        let sample: Vec<_> = index.sample_of(count).into_iter().map(row).collect();
        index.train(Rows::new(format, &sample.concat())?)?;
        index.add(&Vec::from_iter(0..count as u64), rows)?;
        Ok(index)
    }
}

impl Index {
    /// How many rows it wants to be trained on. Zero if it needs no training, or has had it.
    pub fn training_rows(&self) -> usize {
        self.training_rows
    }

    /// The numbers of the rows to train it on, out of `rows`: a random sample in rising order, which
    /// is the same each time.
    #[doc(hidden)]
    pub fn sample_of(&self, rows: usize) -> Vec<usize> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut picks = sample(&mut random, rows, self.training_rows.min(rows)).into_vec();
        picks.sort_unstable();
        picks
    }

    /// How many rows were added and left out, because of their sum of squares.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    /// Shows it a sample of the rows, without adding them. It does nothing if there are no
    /// [`training_rows`](Self::training_rows).
    ///
    /// # Errors
    /// If the width is wrong, the sample is too small, or the plugin fails.
    pub fn train(&mut self, sample: Rows) -> Result<(), Error> {
        self.check_width(sample)?;
        if self.training_rows > 0 {
            let (values, _) = self.usable(sample)?;
            self.feed(self.functions.train, &values)?;
            self.training_rows = 0;
        }
        Ok(())
    }

    /// Adds rows, each with its id.
    ///
    /// # Errors
    /// If it is not trained, the width is wrong, or there is not one id for each row. If the plugin
    /// fails, every later call has the same error.
    pub fn add(&mut self, ids: &[u64], rows: Rows) -> Result<(), Error> {
        self.check_width(rows)?;
        self.failure.clone().map_or(Ok(()), Err)?;
        if self.training_rows > 0 {
            return Err(Error::Misuse("the index is not trained yet".to_owned()));
        }
        if ids.len() != rows.count() {
            let (ids, rows) = (ids.len(), rows.count());
            return Err(Error::Misuse(format!("{ids} ids for {rows} rows")));
        }
        let (format, step) = (rows.format(), PIECE_VALUES.div_ceil(self.width));
        let pieces = rows.bytes().chunks(step * format.row_bytes());
        (ids.chunks(step).zip(pieces))
            .try_for_each(|(ids, piece)| self.add_piece(ids, Rows::new(format, piece)?))
            .inspect_err(|failure| self.failure = Some(failure.clone()))
    }

    fn add_piece(&mut self, ids: &[u64], rows: Rows) -> Result<(), Error> {
        let (values, kept) = self.usable(rows)?;
        if !kept.is_empty() {
            self.feed(self.functions.add, &values)?;
        }
        self.ids.extend(kept.iter().map(|&at| ids[at]));
        self.left_out += (ids.len() - kept.len()) as u64;
        Ok(())
    }

    /// For each query, up to `k` rows that are near it, nearest first and then by id. `settings`, such
    /// as `nprobe=16`, go before those of the recipe.
    ///
    /// # Errors
    /// If the width or a setting is wrong, `k` is zero, or the plugin fails.
    pub fn search(
        &self,
        queries: Matrix,
        k: usize,
        settings: &str,
    ) -> Result<Vec<Vec<Neighbour>>, Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let (query, row) = (queries.width(), self.width);
        if query != row {
            return Err(Invalid::QueryWidth { query, row }.into());
        }
        if k == 0 {
            return Err(Invalid::ZeroK.into());
        }
        let (settings, k) = (Settings::parse(settings)?, k.min(self.ids.len()));
        let (values, asked) = self.usable(queries.into())?;
        let mut found = vec![Vec::new(); queries.count()];
        if k == 0 || asked.is_empty() {
            return Ok(found);
        }

        let mut numbers = self.filled(asked.len().saturating_mul(k), i64::MIN)?;
        let mut distances = self.filled(numbers.len(), f32::NAN)?;
        let job = abi::tfp_index_search {
            size: size_of::<abi::tfp_index_search>(),
            settings: settings.raw(),
            queries: matrix(Matrix::new(&values, self.width)?),
            nearest: lists(k, &mut numbers, &mut distances),
        };
        // SAFETY: the queries are as wide as the index, and each output has `k` places for each.
        status(self.device.name(), |error| unsafe {
            (self.functions.search)(self.handle, &raw const job, error)
        })?;
        let expected = Lists {
            k,
            candidates: self.ids.len(),
            order: None,
        };
        expected.check(self.device.name(), &numbers, &distances)?;

        for ((numbers, distances), query) in numbers.chunks(k).zip(distances.chunks(k)).zip(asked) {
            let list = &mut found[query];
            list.extend(numbers.iter().zip(distances).map_while(|(&at, distance)| {
                let id = self.ids[usize::try_from(at).ok()?];
                // The sum turns -0 into +0.
                let distance = distance + 0.0;
                Some(Neighbour { id, distance })
            }));
            list.sort_by(|a, b| a.distance.total_cmp(&b.distance).then(a.id.cmp(&b.id)));
        }
        Ok(found)
    }

    fn check_width(&self, rows: Rows) -> Result<(), Error> {
        match (rows.format().width(), self.width) {
            (theirs, ours) if theirs == ours => Ok(()),
            (theirs, ours) => Err(Error::Misuse(format!(
                "a row has {theirs} values, but the index takes {ours}"
            ))),
        }
    }

    /// Decodes the rows that a plugin may be given, and says which they are.
    fn usable(&self, rows: Rows) -> Result<(Vec<f32>, Vec<usize>), Error> {
        let (format, kernels) = (rows.format(), Kernels::best());
        let mut values = self.filled(rows.count().saturating_mul(self.width), 0.0)?;
        let mut kept = Vec::new();
        for (at, stored) in rows.bytes().chunks(format.row_bytes()).enumerate() {
            let row = &mut values[kept.len() * self.width..][..self.width];
            kernels.gather(Rows::new(format, stored)?, &[0], row)?;
            if row.iter().map(|value| value * value).sum::<f32>() < MOST_SQUARES {
                kept.push(at);
            }
        }
        values.truncate(kept.len() * self.width);
        Ok((values, kept))
    }

    fn feed(&mut self, function: Call<abi::tfp_matrix>, values: &[f32]) -> Result<(), Error> {
        let rows = matrix(Matrix::new(values, self.width)?);
        // SAFETY: the rows are as wide as the index, which `&mut self` keeps from other calls.
        status(self.device.name(), |error| unsafe {
            function(self.handle, &raw const rows, error)
        })
    }

    fn filled<T: Clone>(&self, len: usize, value: T) -> Result<Vec<T>, Error> {
        let mut values = Vec::new();
        (values.try_reserve_exact(len))
            .map_err(|cause| Error::faulted(self.device.name(), Fault::OutOfMemory, cause))?;
        values.resize(len, value);
        Ok(values)
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        // SAFETY: nothing else has the index, and its device is dropped only after this.
        unsafe { (self.functions.destroy)(self.handle) }
    }
}

/// Leaves out the ids, which may run to gigabytes.
impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Index")
            .field("device", &self.device.name())
            .field("width", &self.width)
            .field("rows", &self.ids.len())
            .finish_non_exhaustive()
    }
}
