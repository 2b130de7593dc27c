//! Output files: where they may go, and how they appear whole or not at all.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;
use tilefeed::{Codec, DriveSet, RowFormat, npy_header};

/// Refuses, before any long work, an output that cannot be written or would destroy an input.
pub(crate) fn check_path<'a>(
    path: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let name = path.display();
    let Ok(existing) = fs::metadata(path) else {
        let folder = folder_of(path);
        ensure!(
            folder.is_dir(),
            "{name}: there is no folder {}",
            folder.display()
        );
        return Ok(());
    };
    ensure!(
        existing.is_file(),
        "{name}: the output must be a regular file"
    );
    for input in inputs {
        // Comparing opens both files, which would disturb an input that is a pipe.
        for input in DriveSet::parse(input)?
            .paths()
            .iter()
            .filter(|input| input.is_file())
        {
            let same = same_file::is_same_file(path, input).unwrap_or(false);
            ensure!(
                !same,
                "{name}: the output would replace the input {}",
                input.display()
            );
        }
    }
    Ok(())
}

/// As [`check_path`], for each drive of a store. Devices are for the packer to check.
pub(crate) fn check_store_path(store: &Path, inputs: &[&PathBuf]) -> Result<()> {
    let mut files = HashSet::new();
    for &path in DriveSet::parse(store)?.paths() {
        let is_device = fs::metadata(path).is_ok_and(|it| it.file_type().is_block_device());
        if !is_device && !tilefeed::spdk::is_address(path) {
            check_path(path, inputs.iter().copied())?;
            let in_folder = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
            let file = path.canonicalize().ok().or_else(in_folder);
            ensure!(
                files.insert(file),
                "{}: {} is named twice",
                store.display(),
                path.display()
            );
        }
    }
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// A `.npy` file of f32 rows, whose shape is known before its rows are.
pub(crate) struct NpyWriter {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    File(BufWriter<AtomicWriteFile>),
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
        let kind = fs::metadata(path).map(|existing| existing.file_type());
        let sink = if kind.is_ok_and(|kind| kind.is_fifo() || kind.is_char_device()) {
            File::options()
                .write(true)
                .open(path)
                .map(BufWriter::new)
                .map(Sink::Stream)
        } else {
            check_path(path, inputs.iter().copied())?;
            // A link is followed, as an ordinary write would follow it.
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
            AtomicWriteFile::open(target)
                .map(BufWriter::new)
                .map(Sink::File)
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
            Sink::File(file) => file
                .into_inner()
                .map_err(Into::into)
                .and_then(AtomicWriteFile::commit),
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
