//! Turns a batch into a job: checks it, drops repeats, takes rows from memory, chooses pages.

use std::ops::Range;
use std::sync::Arc;

use tilefeed_cpu::Mode;
use tilefeed_plan::Chooser;

use super::distinct::Distinct;
use super::job::{Job, Part, Want};
use super::request::{Bags, Batch, Lookup};
use crate::error::{Error, Result, require, zeroed};
use crate::store::Shared;
use crate::table::Layout;
use crate::units::{RowId, to_u32};

/// Positions within a batch are 32-bit.
const IDS_MAX: usize = 1 << 31;
/// Stands for the row of zeros that a gathered padding id gives.
const ZEROS: RowId = RowId(u64::MAX);

/// Scratch space that one reader uses for all its batches.
#[derive(Debug)]
pub(super) struct Preparer {
    batch_bytes_max: usize,
    /// The lookups, sorted by table.
    order: Vec<usize>,
    distinct: Distinct,
    chooser: Chooser,
}

impl Preparer {
    pub(super) fn new(batch_bytes_max: usize) -> Self {
        Self {
            batch_bytes_max,
            order: Vec::new(),
            distinct: Distinct::default(),
            chooser: Chooser::default(),
        }
    }

    /// Fills `job` and returns the length of its output.
    pub(super) fn prepare(
        &mut self,
        store: &Arc<Shared>,
        batch: Batch,
        job: &mut Job,
    ) -> Result<usize> {
        let lookups = batch.lookups;
        let (mut ids, mut output_len) = (0_usize, 0_usize);
        for lookup in lookups {
            check_shape(store, lookup)?;
            ids = ids.saturating_add(lookup.ids.len());
            output_len = output_len.saturating_add(lookup.output_len());
        }
        require!(
            ids <= IDS_MAX,
            "a batch has {ids} ids; the limit is {IDS_MAX}"
        );
        job.clear();
        job.deadline = batch.deadline;
        job.stats.ids = ids as u64;
        job.parts.resize(lookups.len(), Part::default());

        let Self {
            batch_bytes_max,
            order,
            distinct,
            chooser,
        } = self;
        let table_of = |&at: &usize| lookups[at].table.number;
        order.clear();
        order.extend(0..lookups.len());
        order.sort_unstable_by_key(|at| (table_of(at), *at));
        let mut staged = 0..0;
        for group in order.chunk_by(|a, b| table_of(a) == table_of(b)) {
            let table = table_of(&group[0]);
            distinct.reset(group.iter().map(|&at| lookups[at].ids.len()).sum());
            for &at in group {
                job.parts[at] = add_part(&lookups[at], distinct, job)?;
            }
            let bytes = distinct.rows().len() * store.tables[table].entry.geometry.row_bytes;
            staged = staged.end..staged.end + bytes;
            grow_staging(&mut job.staging, &staged, *batch_bytes_max)?;
            group
                .iter()
                .for_each(|&at| job.parts[at].staged = staged.clone());

            let first_want = job.wants.len();
            take_from_memory(store, table, distinct.rows(), staged.start, job);
            choose_copies(&store.tables[table], chooser, &mut job.wants[first_want..]);
            job.add_reads(table, first_want);
        }
        job.stats.misses = job.wants.len() as u64;
        Ok(output_len)
    }
}

/// Checks all of a lookup but its ids.
fn check_shape(store: &Arc<Shared>, lookup: &Lookup) -> Result<()> {
    let (table, ids) = (lookup.table, lookup.ids.len());
    require!(
        Arc::ptr_eq(store, &table.store.shared),
        "table {:?} does not belong to the open store that this reader serves",
        table.name()
    );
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

fn padding_row(lookup: &Lookup) -> Result<Option<RowId>> {
    let Some(id) = lookup.padding else {
        return Ok(None);
    };
    let (name, rows) = (lookup.table.name(), lookup.table.rows());
    let row = u64::try_from(id)
        .ok()
        .or_else(|| rows.checked_add_signed(id))
        .filter(|&row| row < rows);
    require!(
        row.is_some(),
        "padding id {id} is outside table {name:?}, which has {rows} rows"
    );
    Ok(row.map(RowId))
}

/// Checks a lookup's ids, and appends its picks, offsets and weights to the job, less padding.
fn add_part(lookup: &Lookup, distinct: &mut Distinct, job: &mut Job) -> Result<Part> {
    let (ids, rows, padding) = (lookup.ids, lookup.table.rows(), padding_row(lookup)?);
    let row_at = |position: usize| {
        let id = ids.get(position);
        let row = u64::try_from(id).ok().filter(|&row| row < rows).map(RowId);
        let table = || lookup.table.name().to_owned();
        row.ok_or_else(|| Error::IdOutOfRange {
            table: table(),
            position,
            id,
            rows,
        })
    };
    let Job {
        picks,
        offsets,
        weights,
        ..
    } = job;
    let (first_pick, first_offset, first_weight) = (picks.len(), offsets.len(), weights.len());
    if let Some(bags) = lookup.bags {
        offsets.push(0);
        let mut start = 0;
        for next in 1..=bags.count() {
            let listed = (next < bags.offsets.len()).then(|| bags.offsets.get(next));
            let end = listed.map_or(ids.len(), |end| end.try_into().expect("checked above"));
            for position in std::mem::replace(&mut start, end)..end {
                let row = row_at(position)?;
                if Some(row) != padding {
                    picks.push(distinct.number(row));
                    weights.extend(lookup.weights.map(|weights| weights[position]));
                }
            }
            offsets.push(to_u32(picks.len() - first_pick));
        }
    } else {
        for position in 0..ids.len() {
            let row = row_at(position)?;
            picks.push(distinct.number(if Some(row) == padding { ZEROS } else { row }));
        }
    }
    Ok(Part {
        table: lookup.table.number,
        mode: lookup.bags.map(|bags| bags.mode),
        output_rows: lookup.output_rows(),
        staged: 0..0,
        picks: first_pick..picks.len(),
        offsets: first_offset..offsets.len(),
        weights: lookup.weights.map(|_| first_weight..weights.len()),
    })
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

/// Stages the rows that are pinned or cached, and wants the others from their homes.
fn take_from_memory(store: &Shared, table: usize, rows: &[RowId], start: usize, job: &mut Job) {
    let layout = &store.tables[table];
    let row_bytes = layout.entry.geometry.row_bytes;
    for (&row, staged_at) in rows.iter().zip((start..).step_by(row_bytes)) {
        let out = &mut job.staging[staged_at..][..row_bytes];
        if row == ZEROS {
            out.fill(0);
        } else if let Some(pinned) = layout.pinned_row(row) {
            out.copy_from_slice(pinned);
            job.stats.pinned_hits += 1;
        } else if store.cache.get(store.key(table, row), out) {
            job.stats.cache_hits += 1;
        } else {
            job.wants.push(Want {
                row,
                place: layout.home(row),
                staged_at,
                tried: 0,
            });
        }
    }
}

/// Moves wants onto replicas where that takes fewer reads.
fn choose_copies(layout: &Layout, chooser: &mut Chooser, wants: &mut [Want]) {
    if layout.replicas() == 0 || wants.len() < 2 {
        return;
    }
    chooser.clear();
    for want in &*wants {
        chooser.add_row(layout.places(want.row).map(|place| place.block.0));
    }
    for (want, &copy) in wants
        .iter_mut()
        .zip(chooser.choose())
        .filter(|(_, copy)| **copy > 0)
    {
        want.place = layout
            .places(want.row)
            .nth(copy as usize)
            .expect("one of those offered");
    }
}
