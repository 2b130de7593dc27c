//! Keeps the queries that a reader serves, to plan from.

use std::collections::BTreeMap;

use tilefeed_plan::QueryLog;

use super::request::{Batch, Lookup};
use crate::table::Table;

#[derive(Debug)]
pub(super) struct Recorder {
    /// How many more ids may be kept.
    room: usize,
    tables: BTreeMap<usize, Queries>,
}

#[derive(Debug, Default)]
struct Queries {
    ids: Vec<u64>,
    /// Where each query ends among the ids. None is empty.
    ends: Vec<usize>,
}

impl Recorder {
    pub(super) fn new(ids_max: usize) -> Self {
        Self {
            room: ids_max,
            tables: BTreeMap::new(),
        }
    }

    /// `batch` has passed its checks.
    pub(super) fn add(&mut self, batch: Batch) {
        if self.room > 0 {
            batch
                .lookups
                .iter()
                .for_each(|lookup| self.add_lookup(lookup));
        }
    }

    fn add_lookup(&mut self, lookup: &Lookup) {
        let Queries { ids, ends } = self.tables.entry(lookup.table.number).or_default();
        let padding = lookup
            .padding(lookup.table.name(), lookup.table.rows())
            .ok()
            .flatten();
        for bag in lookup.spans() {
            if bag.len() > self.room {
                continue;
            }
            let before = ids.len();
            ids.extend(
                bag.map(|position| lookup.ids.bits_at(position))
                    .filter(|&id| Some(id) != padding),
            );
            ends.extend((ids.len() > before).then_some(ids.len()));
            self.room -= ids.len() - before;
        }
    }

    pub(super) fn take(&mut self, table: &Table) -> QueryLog {
        let Queries { ids, ends } = self.tables.remove(&table.number).unwrap_or_default();
        self.room += ids.len();
        let starts = std::iter::once(0).chain(ends.iter().copied());
        QueryLog::from_queries(starts.zip(&ends).map(|(start, &end)| {
            let rows = ids[start..end].iter().filter_map(|&id| table.row_of(id));
            rows.filter_map(|row| u32::try_from(row).ok())
                .collect::<Vec<_>>()
        }))
    }
}
