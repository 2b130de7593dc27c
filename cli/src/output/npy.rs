//! The rows that a lookup writes.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tilefeed::internal::{WholeFile, refuse_store, refuse_table};
use tilefeed::{Codec, RowFormat, npy_header};

use super::check_place;

/// A `.npy` file of f32 rows, whose shape is known before its rows are.
pub(crate) struct NpyWriter {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    File(WholeFile),
    /// A pipe, or a device such as `/dev/null`, which must be written to and never replaced.
    Stream(BufWriter<File>),
}

impl NpyWriter {
    pub(crate) fn create(
        path: &Path,
        inputs: &[&PathBuf],
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        let stdout = same_file::Handle::stdout().and_then(|stdout| stdout.as_file().metadata());
        let identity = |about: fs::Metadata| {
            (!about.file_type().is_char_device()).then(|| (about.dev(), about.ino()))
        };
        let [ours, stdout] =
            [fs::metadata(path), stdout].map(|about| about.ok().and_then(identity));
        ensure!(
            ours.is_none() || ours != stdout,
            "{}: standard output carries the report; name a file or a pipe",
            path.display()
        );
        let kind = fs::metadata(path).map(|existing| existing.file_type());
        let sink = if kind.is_ok_and(|kind| kind.is_fifo() || kind.is_char_device()) {
            File::options()
                .write(true)
                .open(path)
                .map(BufWriter::new)
                .map(Sink::Stream)
        } else {
            check_place(path, inputs.iter().copied())?;
            refuse_store(path)?;
            // An earlier result is a table file too.
            if !is_npy(path) {
                refuse_table(path)?;
            }
            WholeFile::create(path).map(Sink::File)
        };
        let sink = sink.with_context(|| format!("{}: cannot create", path.display()))?;
        let mut writer = Self {
            path: path.to_owned(),
            sink,
        };
        writer.write(&npy_header(
            RowFormat::new(Codec::F32, width)?,
            rows as u64,
        )?)?;
        Ok(writer)
    }

    pub(crate) fn append(&mut self, values: &[f32]) -> Result<()> {
        const { assert!(cfg!(target_endian = "little")) };
        self.write(bytemuck::cast_slice(values))
    }

    pub(crate) fn finish(self) -> Result<()> {
        match self.sink {
            Sink::File(file) => file.commit(),
            Sink::Stream(mut stream) => stream.flush(),
        }
        .with_context(|| format!("{}: cannot write", self.path.display()))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.sink {
            Sink::File(file) => file.write_all(bytes),
            Sink::Stream(stream) => stream.write_all(bytes),
        }
        .with_context(|| format!("{}: cannot write", self.path.display()))
    }
}

fn is_npy(path: &Path) -> bool {
    let mut magic = [0; 6];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x93NUMPY"
}
