//! One state of a store, for those who keep copies of its rows.

use std::sync::Arc;

use crate::error::{Result, require};
use crate::store::{Shared, Store};
use crate::table::Table;
use crate::update::Snapshot;

/// A store as it was at one moment. [`Batch::at`](crate::Batch::at) looks rows up in it.
///
/// It is cheap to clone. It keeps its generation's index and updated rows in memory, and its file
/// on the disk. Where a compaction has overwritten its pages, lookups fail.
#[derive(Clone)]
pub struct Version {
    store: Store,
    snapshot: Arc<Snapshot>,
}

impl Store {
    /// What a batch that is submitted now would see.
    #[doc(hidden)]
    pub fn version(&self) -> Version {
        Version {
            store: self.clone(),
            snapshot: self.shared.snapshot.load_full(),
        }
    }
}

impl Table {
    /// Its place among [`Store::tables`].
    #[doc(hidden)]
    pub fn number(&self) -> usize {
        self.number
    }
}

impl Version {
    /// The number of rows that `table` had.
    ///
    /// # Errors
    /// If it is of another store.
    pub fn rows(&self, table: &Table) -> Result<u64> {
        table.check_store(&self.store.shared)?;
        Ok(self.snapshot.tables[table.number].rows)
    }

    /// Visits the [table](Table::number) and id of every row that was updated or inserted between
    /// the two, perhaps more than once. Returns `false`, having visited none, if any row may
    /// differ: a compaction or a pack lies between them, or they are of different stores.
    #[must_use]
    pub fn changes(&self, other: &Self, mut visit: impl FnMut(usize, u64)) -> bool {
        if !Arc::ptr_eq(&self.snapshot.base, &other.snapshot.base) {
            return false;
        }
        let tables = self.snapshot.tables.iter().zip(&other.snapshot.tables);
        for (table, (ours, theirs)) in tables.enumerate() {
            (ours.updates).differences(&theirs.updates, |id| visit(table, id));
        }
        true
    }

    pub(crate) fn of(&self, store: &Arc<Shared>) -> Result<&Snapshot> {
        require!(
            Arc::ptr_eq(store, &self.store.shared),
            "the version does not belong to the open store that is being used"
        );
        Ok(&self.snapshot)
    }
}

/// Whether no commit, refresh or compaction of one open store lies between them.
impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.snapshot, &other.snapshot)
    }
}

impl Eq for Version {}

impl std::fmt::Debug for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Version")
            .field("store", &self.store)
            .field("batch", &self.snapshot.log.batches)
            .finish_non_exhaustive()
    }
}
