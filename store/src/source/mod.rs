//! Tables as other programs write them.
//!
//! Opening one goes from files to rows in three steps. [`checkpoint`] finds the files and reads
//! their headers, [`catalog`] tells from the tensors' names which are shards and scales of one
//! table, and [`assemble`] checks those against each other. What is kept, [`shards`], has one entry
//! for each tensor.

mod assemble;
mod catalog;
mod checkpoint;
mod gguf;
mod header;
mod json;
mod literal;
mod npy;
mod options;
mod quantise;
mod safetensors;
mod scales;
mod shards;
mod subset;
mod vectors;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilefeed_block_io::{Backend, File, Host, Storage};
use tilefeed_cpu::{Codec, RowFormat};

pub use self::npy::{npy_header, read_npy_ids};
pub use self::options::{Layout, SourceOptions};
pub use self::quantise::QuantisationError;
use self::quantise::Quantiser;
pub(crate) use self::shards::Piece;
use self::shards::Shards;
use self::subset::Subset;
pub use self::vectors::read_npy_vectors;
use crate::bulk::CHUNK_BYTES;
use crate::error::{Error, Result, require, zeroed};
use crate::units::{RowId, to_usize};

/// One table of a checkpoint: a `.npy`, safetensors or GGUF file, or a folder of them.
///
/// Opening it reads only headers, and it takes no memory for each row. Clones share their files.
#[derive(Clone, Debug)]
pub struct Source {
    path: PathBuf,
    name: String,
    shards: Arc<Shards>,
    subset: Option<Subset>,
    /// Comes after the subset, whichever was asked for first.
    quantiser: Option<Arc<Quantiser>>,
}

impl Source {
    /// Opens the table called `tensor`, or with `None` the only one. See [`SourceOptions`].
    ///
    /// # Errors
    /// As [`SourceOptions::open`].
    pub fn open(path: impl AsRef<Path>, tensor: Option<&str>) -> Result<Self> {
        Self::open_in(&Host::new(Backend::Auto), path.as_ref(), tensor)
    }

    /// As [`Source::open`], through another file layer.
    ///
    /// # Errors
    /// As [`SourceOptions::open`].
    #[doc(hidden)]
    pub fn open_in(storage: &dyn Storage, path: &Path, tensor: Option<&str>) -> Result<Self> {
        let options = tensor
            .into_iter()
            .fold(SourceOptions::new(), SourceOptions::tensor);
        assemble::Opening::new(storage, path, &options)?.one()
    }

    /// Opens every table of a checkpoint.
    ///
    /// # Errors
    /// As [`SourceOptions::open_all`].
    pub fn open_all(path: impl AsRef<Path>) -> Result<Vec<Self>> {
        SourceOptions::new().open_all(path)
    }

    /// Whether `path` is a sound `.npy`, safetensors or GGUF file, whatever tensors it holds. Ask
    /// this before replacing a file: opening a table can fail for want of an option.
    #[doc(hidden)]
    pub fn is_table_file(path: impl AsRef<Path>) -> bool {
        is_table_file(&Host::new(Backend::Auto), path.as_ref())
    }

    /// Gives the table the name that it will have in a store.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// A view for packing, whose rows are encoded in `codec` as they are read. Rows that are in
    /// `codec` already are left as they are.
    ///
    /// # Errors
    /// If the width is not a whole number of the codec's blocks. A value that the codec cannot
    /// hold fails the pack that reads it.
    pub fn quantised(&self, codec: Codec) -> Result<Self> {
        let stored = self.shards.format();
        let format = RowFormat::new(codec, stored.width())
            .map_err(|cause| Error::Invalid(format!("table {:?}: {cause}", self.name)))?;
        Ok(Self {
            quantiser: (format != stored).then(|| Arc::new(Quantiser::new(format))),
            ..self.clone()
        })
    }

    /// What [quantising](Self::quantised) has lost of the rows read so far, through this source or
    /// its clones and subsets. `None` if no row has been encoded.
    pub fn quantisation_error(&self) -> Option<QuantisationError> {
        self.quantiser.as_ref()?.error()
    }

    /// A view for packing, of the given rows alone. They are numbered again from 0.
    ///
    /// # Errors
    /// If `rows` is empty, does not rise, or names a row that is not there.
    #[doc(hidden)]
    pub fn subset(&self, rows: Arc<[u64]>) -> Result<Self> {
        let (name, count) = (&self.name, self.rows());
        let Some(&last) = rows.last() else {
            return Err(Error::Invalid(format!(
                "a subset of table {name:?} needs a row"
            )));
        };
        if let Some([row, next]) = rows.array_windows().find(|[row, next]| row >= next) {
            let cause =
                format!("a subset of table {name:?} must rise, but row {next} follows {row}");
            return Err(Error::Invalid(cause));
        }
        require!(
            last < count,
            "row {last} is outside table {name:?}, which has {count} rows"
        );
        let rows = match self.subset {
            None => rows,
            Some(_) => rows.iter().map(|&row| self.stored_row(row)).collect(),
        };
        Ok(Self {
            subset: Some(Subset(rows)),
            ..self.clone()
        })
    }

    /// The table's name: its tensor's, less any shard number, or that of a `.npy` file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        let subset = self.subset.as_ref();
        subset.map_or(self.shards.rows(), |subset| subset.0.len() as u64)
    }

    /// The type and width of a row.
    pub fn format(&self) -> RowFormat {
        let quantiser = self.quantiser.as_ref();
        quantiser.map_or(self.shards.format(), |quantiser| quantiser.format())
    }

    /// The files that hold the table's values and scales.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files().map(|(path, _)| path)
    }

    /// What was opened.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The files that hold the table. Sources that were opened together share their handles.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&Path, &Arc<dyn File>)> {
        let files = self.shards.files().iter();
        files.map(|opened| (opened.path.as_path(), &opened.file))
    }

    /// Whether the rows differ from those in the files, so that [`Self::pieces`] does not apply.
    pub(crate) fn is_view(&self) -> bool {
        self.subset.is_some() || self.quantiser.is_some()
    }

    /// The parts of a stored row, in order: one or two. It allocates nothing.
    pub(crate) fn pieces(&self, row: RowId) -> impl Iterator<Item = Piece<'_>> {
        debug_assert!(!self.is_view());
        self.shards.pieces(row.0)
    }

    /// The size of the largest piece.
    pub(crate) fn piece_bytes_max(&self) -> usize {
        self.shards.piece_bytes_max()
    }

    /// Reads it from start to end, and hands `visit` consecutive rows and the number of the first.
    pub(crate) fn stream(&self, mut visit: impl FnMut(RowId, &[u8]) -> Result<()>) -> Result<()> {
        let row_bytes = self.format().row_bytes();
        let step = CHUNK_BYTES.div_ceil(row_bytes);
        let mut buffer = zeroed(step * row_bytes, "reading a table")?;
        for first in (0..self.rows()).step_by(step) {
            let rows = &mut buffer[..step.min(to_usize(self.rows() - first)) * row_bytes];
            self.read_rows(RowId(first), rows)?;
            visit(RowId(first), rows)?;
        }
        Ok(())
    }

    /// Fills `out` with consecutive rows.
    pub(crate) fn read_rows(&self, first: RowId, out: &mut [u8]) -> Result<()> {
        match &self.quantiser {
            Some(quantiser) => quantiser.read(self, first.0, out),
            None => self.read_stored(first.0, out),
        }
    }

    fn read_stored(&self, first: u64, out: &mut [u8]) -> Result<()> {
        match &self.subset {
            Some(subset) => subset.read(&self.shards, first, out),
            None => self.shards.read(first, out),
        }
    }

    /// A row's number in the files.
    fn stored_row(&self, row: u64) -> u64 {
        let subset = self.subset.as_ref();
        subset.map_or(row, |subset| subset.0[to_usize(row)])
    }
}

/// Whether `path` is a sound table file, and so somebody's only copy for all we know.
pub(crate) fn is_table_file(storage: &dyn Storage, path: &Path) -> bool {
    header::Head::open(storage, path)
        .and_then(|head| head.tensors())
        .is_ok()
}
