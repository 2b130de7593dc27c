//! One state of a store, and the ways from it to the next.

use std::sync::Arc;

use super::log::replay;
use super::overlay::Overlay;
use crate::base::Base;
use crate::bulk::Bulk;
use crate::drives::{Access, Drives};
use crate::error::{Error, Result};
use crate::format::{Frame, LogEnd, Superblock};
use crate::store::{Schema, Shared};
use crate::units::RowId;

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) base: Arc<Base>,
    pub(crate) log: LogEnd,
    pub(crate) tables: Vec<Updated>,
}

/// What the log has made of one table.
#[derive(Clone)]
pub(crate) struct Updated {
    /// Those of the base, and those inserted.
    pub(crate) rows: u64,
    pub(crate) updates: Overlay,
}

/// An updated or inserted row.
#[derive(Clone, Copy)]
pub(crate) struct UpdatedRow {
    pub(crate) row: RowId,
    pub(crate) id: u64,
}

impl Snapshot {
    /// With nothing of the log yet.
    pub(crate) fn new(base: Base) -> Self {
        let superblock = base.superblock.unwrap_or(Superblock::UNFINISHED);
        let tables = base.tables.iter().map(|body| Updated {
            rows: body.rows,
            updates: Overlay::default(),
        });
        Self {
            log: superblock.log_start(),
            tables: tables.collect(),
            base: Arc::new(base),
        }
    }

    pub(crate) fn load(drives: Drives, superblock: Superblock) -> Result<Self> {
        Self::replayed(Base::load(drives, superblock)?, &superblock)
    }

    /// With all of the log that `superblock` names.
    pub(crate) fn replayed(base: Base, superblock: &Superblock) -> Result<Self> {
        let snapshot = Self::new(base);
        snapshot.caught_up(&snapshot.base.drives, superblock)
    }

    /// The superblock that describes it.
    pub(crate) fn superblock(&self) -> Option<Superblock> {
        Some(Superblock {
            log: self.log,
            ..self.base.superblock?
        })
    }

    /// With the rest of the log that `superblock` names.
    fn caught_up(&self, drives: &Drives, superblock: &Superblock) -> Result<Self> {
        let mut next = self.clone();
        if superblock.log != self.log {
            replay(&mut Bulk::new(drives)?, superblock, self.log, |frame| {
                next.apply(frame)
            })?;
        }
        Ok(next)
    }

    /// Lays a batch over it. After an error it has part of the batch, and must be dropped.
    pub(super) fn apply(&mut self, frame: Frame) -> Result<()> {
        let Self { base, tables, .. } = self;
        let refuse = |cause| {
            Error::bad_file(&base.drives.site.path)(format!("cannot use its update log: {cause}"))
        };
        let row_bytes = |table: usize| Some(base.tables.get(table)?.format.row_bytes());
        for change in frame.changes(row_bytes).map_err(refuse)? {
            let (body, Updated { rows, updates }) =
                (&base.tables[change.table], &mut tables[change.table]);
            let mut has_gap = false;
            updates.extend(body.format.row_bytes(), change.rows(), |id| {
                match body.keys() {
                    Some(keys) => *rows += u64::from(keys.get(id).next().is_none()),
                    None => {
                        has_gap |= id > *rows;
                        *rows += u64::from(id == *rows);
                    }
                }
            })?;
            if has_gap {
                return Err(refuse(format!("it leaves a gap in table {:?}", body.name)));
            }
        }
        self.log = frame.end;
        Ok(())
    }

    /// In row order. Inserted keys are numbered from the end of the base, lowest first.
    pub(crate) fn updated_rows(&self, table: usize) -> Vec<UpdatedRow> {
        let body = &self.base.tables[table];
        let mut ids: Vec<_> = self.tables[table].updates.ids().collect();
        ids.sort_unstable();
        let mut unused = body.rows..;
        let number = |id| {
            let row = body.keys().map_or(Some(id), |keys| {
                keys.get(id).next().or_else(|| unused.next())
            });
            UpdatedRow {
                row: RowId(row.expect("row numbers do not run out")),
                id,
            }
        };
        let mut rows: Vec<_> = ids.into_iter().map(number).collect();
        rows.sort_unstable_by_key(|updated| updated.row.0);
        rows
    }
}

impl Shared {
    /// Swaps `next` in, unless another thread has replaced `old` meanwhile.
    pub(super) fn replace(&self, old: &Arc<Snapshot>, next: Snapshot) -> bool {
        Arc::ptr_eq(old, &self.snapshot.compare_and_swap(old, Arc::new(next)))
    }

    pub(crate) fn refresh(&self) -> Result<bool> {
        let mut has_changed = false;
        loop {
            // The disk is read after the snapshot is taken, so a slow thread never turns it back.
            let old = self.snapshot.load_full();
            let Some(next) = self.successor(&old)? else {
                return Ok(has_changed);
            };
            if self.replace(&old, next) {
                return Ok(true);
            }
            has_changed = true;
        }
    }

    /// What is on the disk now, if that is newer than `old`.
    fn successor(&self, old: &Snapshot) -> Result<Option<Snapshot>> {
        let Some(known) = old.superblock().filter(|_| !old.base.is_in_place()) else {
            return Ok(None);
        };
        let (drives, found) = Drives::open(&old.base.drives.site, Access::Read)?;
        // The mirror that is ahead may be one that has gone missing. With all drives present, an
        // older state is a backup that was put back, and writers go on from that.
        let is_older = found.lineage == known.lineage && found.age() < known.age();
        if is_older && drives.missing().next().is_some() {
            return Ok(None);
        }
        if found.has_pages_of(&known) {
            if found.log == known.log {
                return Ok(None);
            }
            // If the log does not go on from ours, the file was swapped for a copy that was
            // updated apart from it. Starting afresh copes with that, and meets any damage again.
            if let Ok(next) = old.caught_up(&drives, &found) {
                return Ok(Some(next));
            }
        }
        let next = Snapshot::load(drives, found)?;
        next.base.check_whole()?;
        if Schema::of(&next.base)? != self.schema {
            let cause = "has been replaced by a store of other tables: open it again".to_owned();
            return Err(Error::bad_file(&self.path)(cause));
        }
        Ok(Some(next))
    }
}
