//! Ties a side file of replica pages to the checkpoint that it was built from.
//!
//! Reading a checkpoint at every open would take minutes. So a sample of its rows is always
//! compared, which tells a retrained table at once, and all of them only when its files' sizes or
//! times of last change are not the recorded ones, as after a copy or an edit.

use std::time::{Duration, UNIX_EPOCH};

use crate::error::{Result, zeroed};
use crate::format::{Fingerprint, checksum};
use crate::source::Source;
use crate::units::RowId;

const SAMPLED_ROWS: u64 = 64;
/// A day in 2001. Nix, image builders and zip archives give every file the same, earlier time.
const EARLIEST_TIME: Duration = Duration::from_secs(1_000_000_000);

/// `None` if a file has no time of last change to go by.
pub(crate) fn stamp(source: &Source) -> Option<u32> {
    source.files().try_fold(0, |sum, (_, file)| {
        let time = file.modified()?.duration_since(UNIX_EPOCH).ok()?;
        let nanos = (time >= EARLIEST_TIME).then_some(time.as_nanos())?;
        let sum = checksum(sum, &file.size().ok()?.to_le_bytes());
        Some(checksum(sum, &nanos.to_le_bytes()))
    })
}

pub(crate) fn sample(source: &Source) -> Result<u32> {
    let mut row = zeroed(source.format().row_bytes(), "a row")?;
    (0..SAMPLED_ROWS).try_fold(0, |sum, nth| {
        source.read_rows(
            RowId((source.rows() - 1) * nth / (SAMPLED_ROWS - 1)),
            &mut row,
        )?;
        Ok(checksum(sum, &row))
    })
}

/// Whether `source`, which has the right shape, has the rows that were recorded for table `name`.
pub(crate) fn matches(source: &Source, name: &str, recorded: Fingerprint) -> Result<bool> {
    if sample(source)? != recorded.sample {
        return Ok(false);
    }
    // All tensors of a file have the same stamp.
    if source.name() == name && stamp(source) == Some(recorded.stamp) {
        return Ok(true);
    }
    let mut whole = 0;
    source.stream(|_, rows| {
        whole = checksum(whole, rows);
        Ok(())
    })?;
    Ok(whole == recorded.whole)
}
