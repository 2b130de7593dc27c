//! Output files: where they may go, and how they appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tilefeed::internal::{DriveSet, WholeFile, refuse_store, refuse_table};
use tilefeed::{Codec, RowFormat, npy_header};

use crate::args::pinned_path;

/// Refuses, before any long work, an output that cannot be written, or would destroy an input, a
/// store or a table.
pub(crate) fn check_path<'a>(
    path: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    check_place(path, inputs)?;
    refuse_table(path)?;
    Ok(refuse_store(path)?)
}

/// As [`check_path`], for a placement and the list of pinned ids beside it.
pub(crate) fn check_placement_path(path: &Path, inputs: &[&PathBuf]) -> Result<()> {
    let list = pinned_path(path);
    check_path(path, inputs.iter().copied())?;
    check_path(&list, inputs.iter().copied())?;
    ensure!(
        resolve(path) != resolve(&list),
        "{}: is the same file as {}",
        path.display(),
        list.display()
    );
    Ok(())
}

fn is_npy(path: &Path) -> bool {
    let mut magic = [0; 6];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x93NUMPY"
}

fn check_place<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let name = path.display();
    let Ok(existing) = fs::metadata(path) else {
        let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let folder = if names_folder { path } else { folder_of(path) };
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
        let drives = DriveSet::parse(input)?;
        let files = drives.paths().iter().flat_map(|drive| files_of(drive));
        for input in files.filter(|input| input.is_file()) {
            let same = same_file::is_same_file(path, &input).unwrap_or(false);
            ensure!(
                !same,
                "{name}: the output would replace the input {}",
                input.display()
            );
        }
    }
    Ok(())
}

/// An input, and the shards and the index that it may stand for if it is a checkpoint.
fn files_of(input: &Path) -> Vec<PathBuf> {
    if input == Path::new("-") {
        // A log on standard input may be a file all the same.
        return vec!["/dev/stdin".into(), input.to_owned()];
    }
    let ends = |path: &Path, ends: &[&str]| {
        let name = path.as_os_str().as_encoded_bytes();
        ends.iter().any(|end| name.ends_with(end.as_bytes()))
    };
    let is_part = |path: &Path| ends(path, &[".safetensors", ".gguf", ".index.json"]);
    let folder = match input.is_dir() {
        true => input,
        false if is_part(input) => folder_of(input),
        false => return vec![input.to_owned()],
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    // A folder's `.npy` files are tables only if it has nothing else.
    match files.iter().any(|file| is_part(file)) {
        true => files.retain(|file| is_part(file)),
        false => files.retain(|file| ends(file, &[".npy"])),
    }
    files.push(input.to_owned());
    files
}

/// Checks where each drive of a new store goes. What devices hold is for the packer to check.
pub(crate) fn check_store_path(store: &Path, inputs: &[&PathBuf]) -> Result<()> {
    for &path in DriveSet::parse(store)?.paths() {
        let is_device = fs::metadata(path).is_ok_and(|it| it.file_type().is_block_device());
        if !is_device && !tilefeed::spdk::is_address(path) {
            check_place(path, inputs.iter().copied())?;
        }
    }
    Ok(())
}

/// The one name of the file that `path` leads to, through any links, whether or not it exists.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    const LINKS_MAX: usize = 40;
    let follow = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), follow);
    let end = chain
        .take(LINKS_MAX)
        .last()
        .expect("it starts with the path");
    let in_folder = || Some(folder_of(&end).canonicalize().ok()?.join(end.file_name()?));
    in_folder().unwrap_or(end)
}

/// Writes a file that appears whole or not at all.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    Staged::new(path, |file| file.write_all(bytes))?.commit()
}

/// An output that has been written, and is thrown away unless it is committed.
pub(crate) struct Staged<'a> {
    path: &'a Path,
    file: WholeFile,
}

impl<'a> Staged<'a> {
    pub(crate) fn new(
        path: &'a Path,
        write: impl FnOnce(&mut WholeFile) -> io::Result<()>,
    ) -> Result<Self> {
        WholeFile::stage(path, write)
            .map(|file| Self { path, file })
            .with_context(|| format!("{}: cannot write", path.display()))
    }

    /// Syncs the file, gives it its name, and syncs its folder.
    pub(crate) fn commit(self) -> Result<()> {
        let Self { path, file } = self;
        file.commit()
            .with_context(|| format!("{}: cannot write", path.display()))
    }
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
