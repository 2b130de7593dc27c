//! The table that everybody reads, and the files that hold it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde::{Deserialize, Serialize};
use tilefeed::Packer;

use crate::common::rows;
pub(crate) use crate::common::rows::{ROW_BYTES, WIDTH, row};

/// A request sums this many bags of ids.
pub(crate) const BAGS: usize = 32;
pub(crate) const BAG_IDS: usize = 8;
pub(crate) const IDS: usize = BAGS * BAG_IDS;

pub(crate) type Row = [f32; WIDTH];
pub(crate) type Ids = [u64; IDS];
pub(crate) type Sums = [Row; BAGS];

/// Where each bag of a request starts, and where the last one ends.
pub(crate) fn offsets() -> [u64; BAGS + 1] {
    std::array::from_fn(|bag| (bag * BAG_IDS) as u64)
}

/// Checks one sum, bit for bit. To check all would take a good part of the time being measured,
/// so the ids pick one.
pub(crate) fn check(ids: &Ids, sums: &Sums) -> Result<()> {
    let bag = usize::try_from(ids.iter().sum::<u64>() % BAGS as u64)?;
    let ids = &ids[bag * BAG_IDS..][..BAG_IDS];
    let mut expected = [0.0; WIDTH];
    ids.iter().for_each(|&id| add(&mut expected, &row(id)));
    ensure!(sums[bag] == expected, "a wrong sum of the rows {ids:?}");
    Ok(())
}

pub(crate) fn add(sum: &mut Row, row: &Row) {
    for (sum, value) in sum.iter_mut().zip(row) {
        *sum += value;
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Files {
    pub(crate) dir: PathBuf,
    pub(crate) gib: u32,
}

impl Files {
    pub(crate) fn bytes(&self) -> u64 {
        u64::from(self.gib) << 30
    }

    pub(crate) fn rows(&self) -> u64 {
        self.bytes() / ROW_BYTES as u64
    }

    /// The table as a store, in id order.
    pub(crate) fn store(&self) -> Result<PathBuf> {
        self.find_or_make("store.tf", |path| {
            let npy = tempfile::NamedTempFile::new_in(&self.dir)?;
            let source = rows::write(npy.path(), self.rows())?.named("table");
            Packer::new().table(&source, None).write(path, |_, _| {})?;
            Ok(())
        })
    }

    /// The rows alone. Each `owner` has a copy, or one would find pages that another has paid for.
    pub(crate) fn flat(&self, owner: &str) -> Result<PathBuf> {
        self.find_or_make(owner, |path| rows::write_after(&[], path, self.rows()))
    }

    /// A file or folder, which gets its name only when `make` has finished it.
    pub(crate) fn find_or_make(
        &self,
        name: &str,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let path = self.dir.join(format!("{}GiB-{name}", self.gib));
        if !path.exists() {
            eprintln!("writing {}", path.display());
            let drafts = tempfile::tempdir_in(&self.dir)?;
            let draft = drafts.path().join(name);
            make(&draft)?;
            // Or it would be written back during somebody's turn.
            evict(&draft)?;
            fs::rename(draft, &path)?;
        }
        Ok(path)
    }
}

/// Drops a file, or those of a folder, from the page cache, where it would escape a cap.
pub(crate) fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()));
    }
    let file = File::open(path)?;
    // Dirty pages would stay.
    file.sync_data()?;
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    Ok(())
}
