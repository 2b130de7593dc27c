//! Turns a batch into a job: checks it, drops repeats, takes rows from memory, chooses pages.

use std::ops::Range;
use std::sync::Arc;

use tilefeed_cpu::Mode;
use tilefeed_plan::Chooser;

use super::distinct::Distinct;
use super::job::{Job, Part};
use super::reads::{Landing, Missing};
use super::request::{Bags, Batch, Lookup};
use crate::base::Base;
use crate::error::{Error, Result, require, zeroed};
use crate::store::Shared;
use crate::units::{RowId, to_u32};
use crate::update::Snapshot;

/// Positions within a batch are 32-bit.
pub(super) const IDS_MAX: usize = 1 << 31;
/// The most that a job's lists take for an id or a bag, and for a distinct row, as they grow.
const ID_BYTES: usize = 40;
const ROW_BYTES: usize = 256;
/// So few take no more than the other small things that a process needs.
const SMALL_IDS: usize = 1 << 16;

/// Scratch space that one reader uses for all its batches.
pub(super) struct Preparer {
    batch_bytes_max: usize,
    /// The lookups, sorted by table.
    order: Vec<usize>,
    distinct: Distinct,
    /// The rows of one table that have yet to be found.
    missing: Vec<Missing>,
    chooser: Chooser,
}

impl Preparer {
    pub(super) fn new(batch_bytes_max: usize) -> Self {
        Self {
            batch_bytes_max,
            order: Vec::new(),
            distinct: Distinct::default(),
            missing: Vec::new(),
            chooser: Chooser::default(),
        }
    }

    /// Fills `job`, all from one snapshot.
    pub(super) fn prepare(
        &mut self,
        store: &Arc<Shared>,
        batch: Batch,
        job: &mut Job,
    ) -> Result<()> {
        let lookups = batch.lookups;
        let mut ids = 0_usize;
        for lookup in lookups {
            check_shape(store, lookup)?;
            ids = ids.saturating_add(lookup.ids.len());
        }
        require!(
            ids <= IDS_MAX,
            "a batch has {ids} ids; the limit is {IDS_MAX}"
        );
        job.clear();
        let entries = ids.max(lookups.iter().map(Lookup::output_rows).sum());
        if entries > job.entries_max.max(SMALL_IDS) {
            probe(entries.saturating_mul(ID_BYTES))?;
        }
        job.deadline = batch.deadline;
        job.stats.ids = ids as u64;
        job.size = batch.size();
        let newest = store.snapshot.load();
        let snapshot = (batch.version).map_or(Ok(&**newest), |version| version.of(store))?;

        let Self {
            batch_bytes_max,
            order,
            distinct,
            missing,
            chooser,
        } = self;
        let table_of = |&at: &usize| lookups[at].table.number;
        order.clear();
        order.extend(0..lookups.len());
        order.sort_unstable_by_key(|at| (table_of(at), *at));
        let (mut staged, mut rows) = (0..0, 0);
        for group in order.chunk_by(|a, b| table_of(a) == table_of(b)) {
            let table = table_of(&group[0]);
            distinct.reset(group.iter().map(|&at| lookups[at].ids.len()).sum());
            let first_part = job.parts.len();
            for &at in group {
                add_part(&lookups[at], at, snapshot.tables[table].rows, distinct, job)?;
            }
            let bytes = distinct.ids().len() * store.schema[table].format.row_bytes();
            staged = staged.end..staged.end + bytes;
            grow_staging(&mut job.staging, &staged, *batch_bytes_max)?;
            // A batch may have no more ids than an earlier one, and yet far more rows.
            rows += distinct.ids().len();
            if rows > job.reads.room().max(SMALL_IDS) {
                probe(rows.saturating_mul(ROW_BYTES))?;
            }
            job.reads.make_room(&snapshot.base.tables[table], rows);
            job.parts[first_part..]
                .iter_mut()
                .for_each(|part| part.staged = staged.clone());

            take_resident(store, snapshot, table, distinct, staged.start, job, missing)
                .map_err(|key| unknown_key(group.iter().map(|&at| &lookups[at]), key))?;
            take_cached(store, &snapshot.base, table, missing, job);
            job.reads.choose_copies(&snapshot.base, table, chooser);
            job.reads.plan(&snapshot.base, table);
        }
        job.parts.sort_unstable_by_key(|part| part.position);
        job.entries_max = entries.max(job.entries_max);
        job.base = (!job.has_ended()).then(|| Arc::clone(&snapshot.base));
        Ok(())
    }
}

/// Asks once for what many lists are about to take, each of which would abort if it were refused.
fn probe(bytes: usize) -> Result<()> {
    zeroed::<u8>(bytes, "a batch's ids").map(|room| drop(std::hint::black_box(room)))
}

/// Checks all of a lookup but its ids.
pub(super) fn check_shape(store: &Arc<Shared>, lookup: &Lookup) -> Result<()> {
    let (table, ids) = (lookup.table, lookup.ids.len());
    table.check_store(store)?;
    if let Some(weights) = lookup.weights {
        let is_sum = lookup.bags.is_some_and(|bags| bags.mode == Mode::Sum);
        require!(is_sum, "only a sum takes weights");
        require!(
            weights.len() == ids,
            "there are {} weights for {ids} ids",
            weights.len()
        );
    }
    lookup.bags.map_or(Ok(()), |bags| check_offsets(&bags, ids))
}

fn check_offsets(bags: &Bags, ids: usize) -> Result<()> {
    let mut before = 0;
    for at in 0..bags.offsets.len() {
        let offset = bags.offsets.get(at);
        require!(
            at > 0 || offset == 0,
            "offsets[0] is {offset}, but the first bag starts at 0"
        );
        require!(
            offset >= before,
            "offsets[{at}] is {offset}, below the {before} before it"
        );
        require!(
            offset <= ids as i128,
            "offsets[{at}] is {offset}, past the {ids} ids"
        );
        before = offset;
    }
    let Some(last) = bags.offsets.len().checked_sub(1) else {
        require!(ids == 0, "there are {ids} ids but no offsets");
        return Ok(());
    };
    require!(
        !bags.has_end || before == ids as i128,
        "offsets[{last}] is {before}, but the last offset must be the number of ids, {ids}"
    );
    Ok(())
}

/// Checks a lookup's ids, and appends its picks, offsets and weights to the job, less padding.
fn add_part(
    lookup: &Lookup,
    position: usize,
    rows: u64,
    distinct: &mut Distinct,
    job: &mut Job,
) -> Result<()> {
    let (ids, has_keys) = (lookup.ids, lookup.table.has_keys());
    let padding = lookup.padding(lookup.table.name(), rows)?;
    // As bits, a negative id is above any number of rows.
    let id_at = |position| match ids.bits_at(position) {
        id if id < rows || has_keys => Ok(id),
        _ => Err(out_of_range(lookup, position, rows)),
    };
    let Job {
        picks,
        offsets,
        weights,
        ..
    } = job;
    let (first_pick, first_offset, first_weight) = (picks.len(), offsets.len(), weights.len());
    if lookup.bags.is_some() {
        offsets.push(0);
        for bag in lookup.spans() {
            for position in bag {
                let id = id_at(position)?;
                if Some(id) != padding {
                    picks.push(distinct.number(id));
                    weights.extend(lookup.weights.map(|weights| weights[position]));
                }
            }
            offsets.push(to_u32(picks.len() - first_pick));
        }
    } else {
        for position in 0..ids.len() {
            picks.push(match id_at(position)? {
                id if Some(id) == padding => distinct.number_zeros(),
                id => distinct.number(id),
            });
        }
    }
    job.parts.push(Part {
        position,
        format: lookup.table.format(),
        mode: lookup.bags.map(|bags| bags.mode),
        output_rows: lookup.output_rows(),
        staged: 0..0,
        picks: first_pick..picks.len(),
        offsets: first_offset..offsets.len(),
        weights: lookup.weights.map(|_| first_weight..weights.len()),
    });
    Ok(())
}

#[cold]
fn out_of_range(lookup: &Lookup, position: usize, rows: u64) -> Error {
    Error::IdOutOfRange {
        table: lookup.table.name().to_owned(),
        position,
        id: lookup.ids.get(position),
        rows,
    }
}

/// Makes `next` part of the staging area, and keeps what lies before it.
fn grow_staging(staging: &mut Vec<u8>, next: &Range<usize>, bytes_max: usize) -> Result<()> {
    require!(
        next.end <= bytes_max,
        "the batch's distinct rows take {} bytes, and this reader allows {bytes_max}: split the \
         batch, or raise the reader's batch_bytes",
        next.end
    );
    if next.end > staging.len() {
        let mut larger = zeroed(
            next.end.next_power_of_two().min(bytes_max),
            "a batch's rows",
        )?;
        larger[..next.start].copy_from_slice(&staging[..next.start]);
        *staging = larger;
    }
    Ok(())
}

/// Stages the rows that are always in memory, and lists the others. Fails with an unknown key.
fn take_resident(
    store: &Shared,
    snapshot: &Snapshot,
    table: usize,
    distinct: &Distinct,
    start: usize,
    job: &mut Job,
    missing: &mut Vec<Missing>,
) -> Result<(), u64> {
    let (base, updates) = (&*snapshot.base, &snapshot.tables[table].updates);
    let body = &base.tables[table];
    let (layout, keys, row_bytes) = (body.layout.as_ref(), body.keys(), body.format.row_bytes());
    missing.clear();
    missing.reserve(distinct.ids().len());
    for (id, staged_at) in distinct.ids().zip((start..).step_by(row_bytes)) {
        let out = &mut job.staging[staged_at..][..row_bytes];
        let Some(id) = id else {
            match &store.schema[table].zeros[..] {
                [] => out.fill(0),
                zeros => out.copy_from_slice(zeros),
            }
            continue;
        };
        if updates.get(id, out) {
            job.stats.updated_hits += 1;
            continue;
        }
        let Some(row) = keys.map_or(Some(id), |keys| keys.get(id).next()).map(RowId) else {
            out.copy_from_slice(
                layout
                    .and_then(|layout| layout.default_row.as_ref())
                    .ok_or(id)?,
            );
            job.stats.unknown_keys += 1;
            continue;
        };
        if let Some(pinned) = layout.and_then(|layout| layout.pinned_row(row)) {
            out.copy_from_slice(pinned);
            job.stats.pinned_hits += 1;
        } else {
            missing.push(Missing { row, staged_at });
        }
    }
    Ok(())
}

/// Stages the `missing` rows that are in the cache, and wants the others.
fn take_cached(
    store: &Shared,
    base: &Base,
    table: usize,
    missing: &mut Vec<Missing>,
    job: &mut Job,
) {
    let (cache, staging, asked) = (&store.cache, &mut job.staging[..], missing.len());
    let describe = |Missing { row, staged_at }| (base.key(table, row), staged_at);
    cache.take(
        missing,
        describe,
        base.tables[table].format.row_bytes(),
        staging,
    );
    job.stats.cache_hits += (asked - missing.len()) as u64;
    job.stats.misses += missing.len() as u64;
    let mut landing = Landing {
        base,
        cache,
        staging,
    };
    for &missing in &*missing {
        job.reads.want(&mut landing, table, missing);
    }
}

/// Names the first place where one of `lookups` asks for `key`.
fn unknown_key<'a>(lookups: impl Iterator<Item = &'a Lookup<'a>>, key: u64) -> Error {
    let mut asking = lookups.filter(|lookup| lookup.padding.map(i64::cast_unsigned) != Some(key));
    let found =
        asking.find_map(|lookup| Some((lookup, lookup.ids.bits().position(|id| id == key)?)));
    let (lookup, position) = found.expect("the key is from one of these lookups");
    Error::UnknownKey {
        table: lookup.table.name().to_owned(),
        position,
        key: lookup.ids.get(position),
    }
}
