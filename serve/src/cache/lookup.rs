//! One request's way through the cache. The [module](super) gives the protocol.
//!
//! A request's distinct rows are known by their *numbers*, which are their places in `Probe::ids`.

use std::sync::Arc;

use tilefeed_compute::driver::{Buffer, Context};
use tilefeed_compute::lease::Shrink;
use tilefeed_compute::{BufferLookup, Error as DeviceError, Fault, Usage};
use tilefeed_store::{Batch, Error as StoreError, Lookup, Output, Reader, Table, Ticket, Version};
use tracing::{debug, warn};

use super::shelf::Key;
use super::{DeviceCache, REST_LOOKUPS};
use crate::Error;
use crate::picks::Picks;

/// A request that is cut into more steps than this is worth some of the cache's memory.
const CRAMPED_STEPS: u64 = 8;

/// A request that has been submitted.
#[derive(Debug)]
pub(crate) struct Probe {
    pub(super) cache: DeviceCache,
    table: Table,
    padding: Option<i64>,
    pub(super) version: Version,
    tick: u64,
    pub(super) shelf: usize,
    ids: Vec<u64>,
    /// The numbers of the rows that are in host memory or on their way there, in that order.
    pub(super) staged: Vec<usize>,
}

/// The slots that a request reads, which are pinned until it is dropped.
struct Claim {
    cache: DeviceCache,
    shelf: usize,
    chunks: Vec<Arc<Buffer>>,
    /// By number.
    slots: Vec<Option<usize>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let shelf = &mut self.cache.0.lock().shelves[self.shelf];
        (self.slots.iter().flatten()).for_each(|&slot| shelf.unpin(slot));
    }
}

impl Probe {
    /// Starts to read those of `ids` that are not cached. `now` is from [`DeviceCache::now`].
    pub(crate) fn submit(
        cache: &DeviceCache,
        (version, tick): (Version, u64),
        reader: &mut Reader,
        (table, padding): (&Table, Option<i64>),
        ids: &[u64],
    ) -> Result<(Self, Ticket), StoreError> {
        let mut state = cache.0.lock();
        let mut probe = Self {
            cache: cache.clone(),
            table: table.clone(),
            padding,
            version,
            tick,
            shelf: state.shelf_of[table.number()],
            ids: ids.to_vec(),
            staged: Vec::new(),
        };
        let shelf = &mut state.shelves[probe.shelf];
        for number in 0..ids.len() {
            let key = probe.key(number);
            shelf.popularity.count(key);
            if shelf.find(key, tick).is_none() {
                probe.staged.push(number);
            }
        }
        drop(state);
        let ticket = probe.read(reader, &probe.staged)?;
        Ok((probe, ticket))
    }

    /// The host memory that [`finish`](Self::finish) needs.
    pub(crate) fn staging_bytes(&self) -> usize {
        self.ids.len() * self.row_bytes()
    }

    /// Writes the result. `rows` starts with those that the ticket brought.
    pub(crate) fn finish(
        mut self,
        reader: &mut Reader,
        rows: &mut [u8],
        picks: &Picks,
        output: &mut [f32],
    ) -> Result<Usage, Error> {
        let (device, mut wasted) = (Arc::clone(self.cache.device()), Usage::default());
        if let Some((context, claim)) = self.claim(device.context()) {
            let missed = self.stage(reader, rows, |number| claim.slots[number].is_none())?;
            let mut spare_bytes = 0;
            let outcome = context.try_operate(|| {
                spare_bytes = context.budget_bytes();
                self.on_device(&context, claim, missed, picks, output, &mut wasted)
            });
            let is_cramped = match &outcome {
                Ok((usage, _)) => usage.steps > CRAMPED_STEPS,
                Err(error) => matches!(error, DeviceError::TooLarge { .. }),
            };
            let values = picks.picks.len() * self.table.format().width() + output.len();
            let headroom = self.headroom(&context, values);
            if is_cramped && spare_bytes < headroom {
                self.cache.0.shrink(headroom - spare_bytes);
            }
            match outcome {
                Ok((usage, fresh)) => {
                    self.note_served();
                    self.grow(&context, headroom);
                    if let Err(error) = self.admit(&context, &fresh, picks.zeros) {
                        self.give_up(&error);
                    }
                    return Ok(usage);
                }
                Err(error @ DeviceError::Invalid(_)) => return Err(error.into()),
                Err(error) => self.note_failure(&error),
            }
        }
        let rows = self.stage(reader, rows, |_| true)?;
        let places = self.places(vec![None; self.ids.len()], 0, picks)?;
        wasted += picks.compute(&*device, self.table.format(), rows, &places, output)?;
        let stats = &mut self.cache.0.lock().stats;
        stats.bypasses += 1;
        stats.misses += self.ids.len() as u64;
        Ok(wasted)
    }

    pub(super) fn key(&self, number: usize) -> Key {
        Key {
            table: self.table.number(),
            id: self.ids[number],
        }
    }

    pub(super) fn row_bytes(&self) -> usize {
        self.table.format().row_bytes()
    }

    fn read(&self, reader: &mut Reader, numbers: &[usize]) -> Result<Ticket, StoreError> {
        let ids: Vec<_> = numbers.iter().map(|&number| self.ids[number]).collect();
        let rows = Lookup::gather(&self.table, &ids);
        let rows = self.padding.map_or(rows, |id| rows.padding_id(id));
        reader.submit(Batch::from(&rows).at(&self.version))
    }

    /// `None` if the request is to go round the cache.
    fn claim(&self, context: Option<Context>) -> Option<(Context, Claim)> {
        // Declared first, so that they are freed after unlocking.
        let (_old_chunks, _old_context);
        let mut state = self.cache.0.lock();
        state.lookups += 1;
        if state.lookups <= state.serves_from || !state.shelves[self.shelf].is_open {
            return None;
        }
        if state.context != context {
            _old_chunks = state.retire(usize::MAX);
            _old_context = std::mem::replace(&mut state.context, context.clone());
        }
        let (context, shelf) = (context?, &mut state.shelves[self.shelf]);
        let slots = (0..self.ids.len()).map(|number| {
            let slot = shelf.find(self.key(number), self.tick);
            slot.inspect(|&slot| shelf.pin(slot))
        });
        let claim = Claim {
            slots: slots.collect(),
            cache: self.cache.clone(),
            shelf: self.shelf,
            chunks: shelf.chunks.clone(),
        };
        Some((context, claim))
    }

    /// Leaves exactly the rows that are needed at the start of `rows`, and returns those.
    fn stage<'r>(
        &mut self,
        reader: &mut Reader,
        rows: &'r mut [u8],
        is_needed: impl Fn(usize) -> bool,
    ) -> Result<&'r [u8], StoreError> {
        let row_bytes = self.row_bytes();
        let (mut is_staged, mut from, mut to) = (vec![false; self.ids.len()], 0, 0);
        self.staged.retain(|&number| {
            is_staged[number] = is_needed(number);
            if is_staged[number] {
                rows.copy_within(from..from + row_bytes, to);
                to += row_bytes;
            }
            from += row_bytes;
            is_staged[number]
        });
        let late = (0..self.ids.len()).filter(|&number| is_needed(number) && !is_staged[number]);
        let late: Vec<_> = late.collect();
        let end = to + late.len() * row_bytes;
        if !late.is_empty() {
            let ticket = self.read(reader, &late)?;
            reader.wait(ticket, Output::Stored(&mut rows[to..end]))?;
            self.staged.extend(late);
        }
        Ok(&rows[..end])
    }

    /// The picks as rows on the device, where the staged rows come from `first_staged` on.
    fn places(
        &self,
        mut slots: Vec<Option<usize>>,
        first_staged: usize,
        picks: &Picks,
    ) -> Result<Vec<u32>, DeviceError> {
        for (&number, place) in self.staged.iter().zip(first_staged..) {
            slots[number] = Some(place);
        }
        let place = |&number: &u32| u32::try_from(slots[number as usize]?).ok();
        let places: Option<_> = picks.picks.iter().map(place).collect();
        places.ok_or_else(|| DeviceError::Misuse("a request has too many rows".to_owned()))
    }

    /// Also returns the buffer that the misses went to. What was sent in vain is left in `wasted`.
    fn on_device(
        &self,
        context: &Context,
        claim: Claim,
        missed: &[u8],
        picks: &Picks,
        output: &mut [f32],
        wasted: &mut Usage,
    ) -> Result<(Usage, Buffer), DeviceError> {
        let fresh = context.allocate(missed.len())?;
        context.stream()?.write(missed, &fresh)?;
        wasted.bytes_sent = missed.len() as u64;

        // Each buffer costs a launch, so those past the last hit are left out.
        let last_hit = claim.slots.iter().flatten().max();
        let (mut buffers, mut cached_rows) = (Vec::new(), 0);
        for chunk in &claim.chunks {
            if last_hit.is_some_and(|&last| cached_rows <= last) {
                cached_rows += chunk.len() / self.row_bytes();
                buffers.push(Buffer::clone(chunk));
            }
        }
        buffers.push(fresh.clone());
        let places = self.places(claim.slots.clone(), cached_rows, picks)?;
        let mut job = BufferLookup::gather(self.table.format(), &buffers, &places)?;
        if let Some(mode) = picks.mode {
            job = job.pool(&picks.offsets, mode, picks.weights())?;
        }
        let mut usage = self.cache.device().lookup_in_buffers(&job, output)?;
        picks.clear_padding(self.table.format(), output);
        usage += *wasted;
        Ok((usage, fresh))
    }

    fn note_served(&self) {
        let mut state = self.cache.0.lock();
        state.failures_in_a_row = 0;
        state.stats.misses += self.staged.len() as u64;
        state.stats.hits += (self.ids.len() - self.staged.len()) as u64;
    }

    fn note_failure(&self, error: &DeviceError) {
        match error {
            DeviceError::Unsupported { .. } => {
                warn!(table = self.table.name(), "not caching rows: {error}");
                self.cache.0.lock().shelves[self.shelf].is_open = false;
            }
            DeviceError::TooLarge { .. }
            | DeviceError::Failed {
                fault: Fault::OutOfMemory,
                ..
            } => {
                debug!("going round the device cache: {error}");
            }
            _ => self.give_up(error),
        }
    }

    /// Work may still be running, so nobody knows what the slots hold.
    fn give_up(&self, error: &DeviceError) {
        let mut state = self.cache.0.lock();
        let _gone = (state.retire(usize::MAX), state.context.take());
        state.serves_from = state.lookups + (REST_LOOKUPS << state.failures_in_a_row.min(10));
        state.failures_in_a_row = state.failures_in_a_row.saturating_add(1);
        drop(state);
        warn!("emptying the device cache: {error}");
    }
}
