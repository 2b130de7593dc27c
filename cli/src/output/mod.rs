//! Output files: where they may go, and how they appear whole or not at all.

mod npy;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tilefeed::internal::{
    DriveSet, WholeFile, follow_links, pinned_path, refuse_store, refuse_table,
};

pub(crate) use self::npy::NpyWriter;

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
    let end = follow_links(path.to_owned()).unwrap_or_else(|_| path.to_owned());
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
