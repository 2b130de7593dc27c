//! Every row of a table, with sequential reads.

use std::ops::ControlFlow;

use crate::engine::{Lookup, Output};
use crate::error::{Error, Result, zeroed};
use crate::table::Table;
use crate::units::{RowId, to_usize};
use crate::update::{CurrentRows, Snapshot, UpdatedRow};

impl Table {
    /// Hands `visit` every row once, as stored, with its id or key. They come in the order of the
    /// disk, in chunks of about `chunk_bytes`, and as they were when the scan began.
    ///
    /// Beside a chunk it takes 8 bytes for each copy of a row if the table has a placement, and 8
    /// for each row if it has keys.
    ///
    /// # Errors
    /// If a row has no sound copy, or I/O fails.
    pub fn scan(
        &self,
        chunk_bytes: usize,
        mut visit: impl FnMut(&[u64], &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let snapshot = self.store.shared.snapshot.load_full();
        snapshot.base.check_whole()?;
        let (row_bytes, rows) = (self.format().row_bytes(), snapshot.tables[self.number].rows);
        let step = (chunk_bytes.min(1 << 30) / row_bytes).clamp(1, to_usize(rows));
        let mut chunk = zeroed(step * row_bytes, "a scan")?;
        let mut ids: Vec<u64> = zeroed(step, "a scan")?;
        ids.clear();
        if snapshot.base.is_in_place() {
            let mut reader = self.reader()?;
            for first in (0..rows).step_by(step) {
                ids.clear();
                ids.extend((first..rows).take(step));
                let chunk = &mut chunk[..ids.len() * row_bytes];
                reader.lookup(&Lookup::gather(self, &ids), Output::Stored(chunk))?;
                if visit(&ids, chunk).is_break() {
                    break;
                }
            }
            return Ok(());
        }

        let updated = snapshot.updated_rows(self.number);
        let keys = keys_by_row(&snapshot, self.number, &updated)?;
        let (mut left, mut was_stopped) = (rows, false);
        let outcome =
            CurrentRows::new(&snapshot, self.number, &updated)?.stream(&mut |RowId(row), bytes| {
                chunk[ids.len() * row_bytes..][..row_bytes].copy_from_slice(bytes);
                ids.push(keys.as_ref().map_or(row, |keys| keys[to_usize(row)]));
                left -= 1;
                if ids.len() == step || left == 0 {
                    was_stopped = visit(&ids, &chunk[..ids.len() * row_bytes]).is_break();
                    ids.clear();
                }
                // An error is the only way out of the stream.
                if was_stopped {
                    Err(Error::TimedOut)
                } else {
                    Ok(())
                }
            });
        if was_stopped { Ok(()) } else { outcome }
    }
}

fn keys_by_row(
    snapshot: &Snapshot,
    table: usize,
    updated: &[UpdatedRow],
) -> Result<Option<Vec<u64>>> {
    let Some(packed) = snapshot.base.tables[table].keys() else {
        return Ok(None);
    };
    let mut keys = zeroed(to_usize(snapshot.tables[table].rows), "a scan")?;
    for (key, row) in packed
        .iter()
        .chain(updated.iter().map(|it| (it.id, it.row.0)))
    {
        keys[to_usize(row)] = key;
    }
    Ok(Some(keys))
}
