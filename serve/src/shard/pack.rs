//! Writes a set of shards and their map, so that the set appears whole or not at all.
//!
//! The shards' paths hold a number that is drawn for each set, so they overwrite nothing. The map
//! is renamed into place last, and only then are the shards of the map that it replaced deleted.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use tilefeed_block_io::WholeFile;
use tilefeed_plan::QueryLog;
use tilefeed_store::Source;

use super::map::target_of;
use super::numbering::Numbering;
use super::{Error, Result, ShardMap};

/// One shard that is to be packed.
pub struct Part {
    shard: usize,
    source: Source,
    path: PathBuf,
    numbering: Numbering,
}

impl Part {
    /// Its number, which is the rank that will serve it.
    pub fn shard(&self) -> usize {
        self.shard
    }

    /// Its rows, under the name that the map will look for.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Where its store belongs.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What this shard sees of a log of the whole table, in its own ids: the log to plan it from.
    pub fn share_of(&self, log: &QueryLog) -> QueryLog {
        let own =
            |query: &[u32]| Vec::from_iter(query.iter().filter_map(|&id| self.numbering.local(id)));
        QueryLog::from_queries(log.iter().map(own).filter(|ids| !ids.is_empty()))
    }
}

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Part")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

impl ShardMap {
    /// Splits `source` so that row `r` is on shard `owners[r]`, has `pack` write each shard's store,
    /// and writes the map to `path`. The shards of a map that was there are then deleted.
    ///
    /// After a failure the new shards are gone, and whatever was at `path` is untouched. A process
    /// that is killed leaves the shards that it had finished.
    ///
    /// # Errors
    /// If there is not one owner for each row, a shard has no rows, `path` is a table file or not a
    /// regular file, or the map cannot be written; or the first error of `pack`.
    pub fn pack<E: From<Error>>(
        source: &Source,
        owners: &[u16],
        path: impl AsRef<Path>,
        mut pack: impl FnMut(&Part) -> Result<(), E>,
    ) -> Result<Self, E> {
        let path = path.as_ref();
        let map = Self::draft(source, owners, path)?;
        let mut unfinished = Unfinished(Some(&map));
        for shard in 0..map.shards() {
            let numbering = Numbering::new(&map, shard);
            let rows = source.subset(numbering.ids_from(0).collect());
            pack(&Part {
                shard,
                source: rows?.named(map.shard_name(shard)),
                path: map.shard_path(shard),
                numbering,
            })?;
        }

        // The map must not outlast a crash that the shards' names do not.
        sync_folder(path)?;
        Self::replace(path, || {
            let staged = WholeFile::stage(path, |file| file.write_all(&map.encode()));
            let staged = staged.map_err(Error::io(path, "write"))?;
            let committed = staged.commit().map_err(Error::io(path, "write"));
            // A folder that cannot be synced fails the commit after the map has its name.
            if committed.is_ok() || path.exists() && !map.is_replaced_at(path) {
                unfinished.0 = None;
            }
            committed
        })?;
        drop(unfinished);
        Ok(map)
    }

    /// Has `write` put something at `path`, such as a plain store. If that took the place of a map,
    /// the map's shards are then deleted.
    ///
    /// # Errors
    /// The error of `write`, which deletes nothing; or if the folder cannot be synced.
    pub fn replace<T, E: From<Error>>(
        path: impl AsRef<Path>,
        write: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let path = path.as_ref();
        let old = Self::read(path).ok();
        let written = write()?;
        if let Some(old) = old.filter(|old| old.is_replaced_at(path)) {
            // Until the rename is durable, a crash could bring the old map back.
            sync_folder(path)?;
            old.delete_shards();
        }
        Ok(written)
    }

    fn draft(source: &Source, owners: &[u16], path: &Path) -> Result<Self> {
        let (name, rows, given) = (source.name(), source.rows(), owners.len());
        if rows != given as u64 {
            let cause = format!("table {name:?} has {rows} rows, and there are {given} owners");
            return Err(Error::Invalid(cause));
        }
        let refuse = |cause: &str| Err(Error::bad_file(path)(cause.to_owned()));
        if fs::metadata(path).is_ok_and(|old| !old.is_file()) {
            return refuse("exists, and is not a regular file");
        }
        if Source::is_table_file(path) {
            return refuse("is a table file, and will not be replaced");
        }
        let set = getrandom::u64().map_err(|it| Error::io(path, "draw a number")(it.into()))?;
        Self::new(path, name, set, owners).map_err(Error::Invalid)
    }

    /// Whether `path` is known to hold something other than this map.
    fn is_replaced_at(&self, path: &Path) -> bool {
        match Self::read(path) {
            Ok(new) => new.shard_name(0) != self.shard_name(0),
            Err(cause) => matches!(cause, Error::BadFile { .. }),
        }
    }

    fn delete_shards(&self) {
        for shard in 0..self.shards() {
            // It may never have been written, or have been moved to its machine.
            let _ = fs::remove_file(self.shard_path(shard));
        }
    }
}

/// Deletes a set's shards, unless its map has been published.
struct Unfinished<'a>(Option<&'a ShardMap>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.inspect(|map| map.delete_shards());
    }
}

fn sync_folder(path: &Path) -> Result<()> {
    let target = target_of(path);
    let folder = target.parent().filter(|it| !it.as_os_str().is_empty());
    let synced = File::open(folder.unwrap_or(Path::new("."))).and_then(|folder| folder.sync_all());
    synced.map_err(Error::io(path, "sync the folder"))
}
