//! Stores that are packed only to be measured, and the drives that they may go on.

mod table;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tilefeed::internal::DriveSet;
use tilefeed::io::Storage;
use tilefeed::plan::Placement;
use tilefeed::{Error, Packed, Packer, Store, StoreOptions};

pub(crate) use self::table::Synthetic;
use crate::args::{Io, advise};
use crate::output::{check_store_path, resolve};
use crate::replay::Pooling;

/// Asks for the rows themselves, as [`Synthetic::check`] needs them.
pub(crate) const GATHER: Pooling = Pooling {
    mode: None,
    padding_id: None,
};

/// Where to measure.
#[derive(Debug, Args)]
pub(crate) struct Site {
    /// The drives: a file, a block device, an nvme: address, or several as mirror:A,B or
    /// stripe:A,B [default: temporary files under $TMPDIR, or else /var/tmp]
    #[arg(long, value_name = "STORE")]
    pub(crate) store: Option<PathBuf>,
    /// Overwrite whatever --store holds
    #[arg(long, requires = "store")]
    force: bool,
    #[command(flatten)]
    io: Io,
}

/// Drives, of which a store takes the first so many.
pub(crate) struct Rack {
    pub(crate) drives: Vec<PathBuf>,
    pub(crate) striped: bool,
    storage: Arc<dyn Storage>,
    force: bool,
    folder: Option<TempDir>,
}

/// What the drives really are, which decides what their timings say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Medium {
    FilesOnOneDisk,
    /// Some are files, which the file system does not show to share a disk.
    Files,
    Devices,
}

impl Site {
    /// The drives that were named, or else `files` temporary ones. None is one of `others`.
    pub(crate) fn rack(&self, files: usize, others: &[&PathBuf]) -> Result<Rack> {
        let (drives, folder) = match &self.store {
            Some(store) => {
                check_store_path(store, others)?;
                let set = DriveSet::parse(store)?;
                (set.paths().iter().map(PathBuf::from).collect(), None)
            }
            None => {
                let folder = temporary_folder()?;
                let name = |number| folder.path().join(format!("drive{number}"));
                ((1..=files).map(name).collect::<Vec<_>>(), Some(folder))
            }
        };
        let named = self.store.as_deref();
        Ok(Rack {
            striped: named
                .map(DriveSet::parse)
                .transpose()?
                .is_some_and(|set| set.is_striped()),
            storage: self.io.storage(named.unwrap_or(&drives[0]))?,
            force: self.force,
            drives,
            folder,
        })
    }
}

/// A folder on a disk, if the machine has one for the purpose.
pub(crate) fn temporary_folder() -> Result<TempDir> {
    // /tmp is often in memory, and then says nothing about a disk.
    let parent = match Path::new("/var/tmp") {
        on_disk if on_disk.is_dir() && std::env::var_os("TMPDIR").is_none() => on_disk.to_owned(),
        _ => std::env::temp_dir(),
    };
    let name = parent.display();
    ensure!(
        !parent.as_os_str().as_bytes().contains(&b','),
        "{name}: a drive's name cannot have a comma; set TMPDIR to another folder"
    );
    tempfile::Builder::new()
        .prefix("tilefeed-")
        .tempdir_in(&parent)
        .with_context(|| format!("{name}: cannot make a temporary folder; set TMPDIR"))
}

impl Rack {
    /// Whether the first `count` drives hold somebody's store, which must not be packed over.
    /// Anything else that packing would destroy is an error.
    pub(crate) fn holds_real_store(&self, count: usize) -> Result<bool> {
        if self.force {
            return Ok(false);
        }
        let is_scratch = |store: &Store| store.tables().all(|table| table.name() == table::NAME);
        match self.open_path(&self.path(count), 0) {
            Ok(store) if !is_scratch(&store) => return Ok(true),
            Ok(store) if store.drives().iter().all(|it| it.trouble.is_none()) => return Ok(false),
            _ => {}
        }
        for drive in &self.drives[..count] {
            match self.open_path(drive, 0) {
                Ok(store) if is_scratch(&store) => {}
                Ok(_) => bail!("{}: holds a store; --force overwrites it", drive.display()),
                Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
                // The packer takes a device only if it is blank.
                Err(Error::NotAStore { .. }) if !drive.is_file() => {}
                Err(error @ Error::Io { .. }) => bail!(error),
                Err(error) => bail!("{error}; --force overwrites it"),
            }
        }
        Ok(false)
    }

    /// Refuses an output file that is also a drive, even one that is not there yet.
    pub(crate) fn check_output(&self, path: &Path) -> Result<()> {
        let clash = self
            .drives
            .iter()
            .any(|drive| resolve(drive) == resolve(path));
        ensure!(
            !clash,
            "{}: the output would replace the store",
            path.display()
        );
        Ok(())
    }

    pub(crate) fn pack(
        &self,
        count: usize,
        table: &Synthetic,
        placement: Option<&Placement>,
        progress: impl FnMut(u64, u64),
    ) -> Result<Packed> {
        Packer::new()
            .storage(Arc::clone(&self.storage))
            .overwrite(self.force)
            .table(&table.source()?, placement)
            .write(self.path(count), progress)
            .map_err(advise)
    }

    pub(crate) fn open(&self, count: usize, cache_bytes: usize) -> Result<Store> {
        Ok(self.open_path(&self.path(count), cache_bytes)?)
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.folder.is_some()
    }

    /// The first `count` drives must have been packed.
    pub(crate) fn medium(&self, count: usize) -> Medium {
        let file_system = |drive: &PathBuf| {
            let file = drive.metadata().ok().filter(|it| it.is_file())?;
            Some(file.dev())
        };
        let files: Vec<_> = self.drives[..count]
            .iter()
            .filter_map(file_system)
            .collect();
        match files.first() {
            None => Medium::Devices,
            Some(&first) if files == vec![first; count] => Medium::FilesOnOneDisk,
            Some(_) => Medium::Files,
        }
    }

    fn open_path(&self, path: &Path, cache_bytes: usize) -> Result<Store, Error> {
        StoreOptions::new()
            .storage(Arc::clone(&self.storage))
            .cache_bytes(cache_bytes)
            .open(path)
    }

    fn path(&self, count: usize) -> PathBuf {
        let mut path = OsString::from(match (count, self.striped) {
            (1, _) => "",
            (_, true) => "stripe:",
            (_, false) => "mirror:",
        });
        let drives = self.drives[..count].iter().map(|drive| drive.as_os_str());
        path.push(drives.collect::<Vec<_>>().join(",".as_ref()));
        path.into()
    }
}

/// The budget of a cache that is `share` of a table's size.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a budget may round down and saturate"
)]
pub(crate) fn cache_bytes(share: f64, table_bytes: u64) -> usize {
    (share * table_bytes as f64) as usize
}
