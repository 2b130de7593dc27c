//! A mistyped name for an output must not cost a table.

use std::path::{self, Path};

use tilefeed_block_io::WholeFile;
use tilefeed_serve::shard::ShardMap;
use tilefeed_store::{Error, Source, StoreOptions};

/// Starts an output.
///
/// # Errors
/// If `path` is a store or a table file, or cannot be written.
pub fn create_output(path: &Path) -> Result<WholeFile, Error> {
    refuse_table(path)?;
    refuse_store(path)?;
    WholeFile::create(path).map_err(Error::io(path, "write"))
}

/// # Errors
/// If `path` is a table file.
pub fn refuse_table(path: &Path) -> Result<(), Error> {
    refuse(path, Source::is_table_file(path), "a table file")
}

/// # Errors
/// If `path` is a store, a drive of one, or a map of shards.
pub fn refuse_store(path: &Path) -> Result<(), Error> {
    if !path.is_file() {
        return Ok(());
    }
    // A stripe, or a damaged store, does not open and is a store all the same.
    let file = path::absolute(path).map_err(Error::io(path, "write"))?;
    let is_store = !StoreOptions::new().is_checkpoint(file) || ShardMap::is_map(path);
    refuse(path, is_store, "a store")
}

fn refuse(path: &Path, is_data: bool, what: &str) -> Result<(), Error> {
    match is_data {
        true => Err(Error::Invalid(format!(
            "{}: the output would replace {what}",
            path.display()
        ))),
        false => Ok(()),
    }
}
