//! Reads a lookup's distinct rows, and hands them to the device.

use std::fmt;
use std::sync::Arc;

use tilefeed_compute::{Device, RowFormat, Usage};
use tilefeed_store::{Batch, Error as StoreError, Flat, Lookup, Output, Reader, Ticket};

use crate::cache::Probe;
use crate::picks::{Distinct, Picks};
use crate::staging::Staging;
use crate::{DeviceCache, Error};

/// A [`Reader`] whose rows are pooled on a [`Device`].
///
/// Each distinct row of a lookup is read once, and crosses the bus as it is stored, from pinned
/// memory. Submit the next lookup before waiting for this one, and its reads overlap with the
/// device's work.
pub struct DeviceReader {
    reader: Reader,
    device: Arc<dyn Device>,
    cache: Option<DeviceCache>,
    flat: Flat,
    distinct: Distinct,
    /// Those of finished lookups, kept for their memory.
    spare: Vec<Picks>,
    staging: Staging,
}

/// A lookup in flight. Give it to [`DeviceReader::wait`] for the result.
#[derive(Debug)]
#[must_use = "dropping it cancels the lookup"]
pub struct Pending {
    ticket: Ticket,
    format: RowFormat,
    picks: Picks,
    output_len: usize,
    /// `None` if the ticket is for all its rows.
    probe: Option<Probe>,
}

impl Pending {
    /// The number of values in the result.
    pub fn output_len(&self) -> usize {
        self.output_len
    }
}

impl DeviceReader {
    /// Joins the two. Many readers may share a device.
    pub fn new(reader: Reader, device: Arc<dyn Device>) -> Self {
        Self {
            reader,
            device,
            cache: None,
            flat: Flat::default(),
            distinct: Distinct::default(),
            spare: Vec::new(),
            staging: Staging::default(),
        }
    }

    /// Joins a reader of the cache's store to the cache's device. Rows that are cached are neither
    /// read nor sent.
    pub fn cached(reader: Reader, cache: &DeviceCache) -> Self {
        Self {
            cache: Some(cache.clone()),
            ..Self::new(reader, Arc::clone(cache.device()))
        }
    }

    /// The reader, for its route and its counters. The ids that it counts are the distinct ones,
    /// less those that a cache had.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Serves a lookup into `output`, and blocks until it is done.
    ///
    /// # Errors
    /// As [`DeviceReader::submit`] and [`DeviceReader::wait`].
    pub fn lookup(&mut self, lookup: &Lookup, output: &mut [f32]) -> Result<Usage, Error> {
        let pending = self.submit(lookup)?;
        self.wait(pending, output)
    }

    /// Checks a lookup, starts its reads, and returns without waiting for them.
    ///
    /// # Errors
    /// As [`Reader::submit`].
    pub fn submit(&mut self, lookup: &Lookup) -> Result<Pending, Error> {
        let (table, now) = (lookup.table(), self.cache.as_ref().map(DeviceCache::now));
        let version = now.as_ref().map(|(version, _)| version);
        let rows = version.map_or_else(|| Ok(table.rows()), |version| version.rows(table))?;
        lookup.flatten(table.name(), rows, &mut self.flat)?;
        let mut picks = self.spare.pop().unwrap_or_default();
        picks.fill(&self.flat, &mut self.distinct);

        let (reader, ids) = (&mut self.reader, &self.distinct.rows);
        let padding = self.flat.padding.map(u64::cast_signed);
        let submitted = match self.cache.as_ref().zip(now.clone()) {
            Some((cache, now)) => Probe::submit(cache, now, reader, (table, padding), ids)
                .map(|(probe, ticket)| (ticket, Some(probe))),
            None => {
                let rows = Lookup::gather(table, ids);
                let rows = padding.map_or(rows, |id| rows.padding_id(id));
                reader.submit(&rows).map(|ticket| (ticket, None))
            }
        };
        if let Err(StoreError::UnknownKey { .. }) = submitted {
            // The store words the error from the caller's own ids, so that it names their positions.
            let batch = Batch::from(lookup);
            reader
                .submit(version.map_or(batch, |it| batch.at(it)))
                .map(drop)?;
            return Err(StoreError::Invalid("the table changed meanwhile".to_owned()).into());
        }
        let (ticket, probe) = submitted?;
        Ok(Pending {
            ticket,
            format: table.format(),
            picks,
            output_len: lookup.output_len(),
            probe,
        })
    }

    /// Moves all reads on without blocking, and says whether this lookup's rows have arrived.
    pub fn poll(&mut self, pending: &Pending) -> bool {
        self.reader.poll(&pending.ticket)
    }

    /// Blocks until the rows have arrived and the device has written the result to `output`,
    /// which holds [`Pending::output_len`] values. Returns what that cost the device.
    ///
    /// # Errors
    /// As [`Reader::wait`], or the device's own.
    pub fn wait(&mut self, pending: Pending, output: &mut [f32]) -> Result<Usage, Error> {
        let (device, picks) = (&*self.device, pending.picks);
        let len = pending.ticket.stored_len().unwrap_or(0);
        let room = pending.probe.as_ref().map_or(len, Probe::staging_bytes);
        let rows = self.staging.reserve(room, device)?;
        self.reader
            .wait(pending.ticket, Output::Stored(&mut rows[..len]))?;
        let usage = match pending.probe {
            Some(probe) => probe.finish(&mut self.reader, rows, &picks, output),
            None => (picks.compute(device, pending.format, rows, &picks.picks, output))
                .map_err(Error::from),
        };
        self.spare.push(picks);
        usage
    }
}

impl fmt::Debug for DeviceReader {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("DeviceReader")
            .field("reader", &self.reader)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
