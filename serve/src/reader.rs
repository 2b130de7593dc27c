//! Reads a request's distinct rows, and hands them to the device.

use std::fmt;
use std::sync::Arc;

use tilefeed_compute::{Codec, Device, Gather, RowFormat, Usage};
use tilefeed_store::{Error as StoreError, Lookup, Output, Reader, Ticket};

use crate::request::{Distinct, Picks};
use crate::{Error, Request};

/// A [`Reader`] whose rows are pooled on a [`Device`].
///
/// Each distinct row of a request is read once, and reaches the device in the type that it is
/// stored in. On the way a signalling NaN in a 16-bit row becomes quiet. Submit the next request
/// before waiting for this one, and its reads overlap with the device's work.
pub struct DeviceReader {
    reader: Reader,
    device: Arc<dyn Device>,
    distinct: Distinct,
    /// Those of finished requests, kept for their memory.
    spare: Vec<Picks>,
    /// The rows of one request, in a type that is aligned for all of them.
    staging: Vec<f32>,
}

/// A request in flight. Give it to [`DeviceReader::wait`] for the result.
#[derive(Debug)]
#[must_use = "dropping it cancels the request"]
pub struct Pending {
    ticket: Ticket,
    format: RowFormat,
    picks: Picks,
    output_len: usize,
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
            distinct: Distinct::default(),
            spare: Vec::new(),
            staging: Vec::new(),
        }
    }

    /// The reader, for its route and its counters. The ids that it counts are the distinct ones.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Serves a request into `output`, and blocks until it is done.
    ///
    /// # Errors
    /// As [`DeviceReader::submit`] and [`DeviceReader::wait`].
    pub fn lookup<I, O>(
        &mut self,
        request: &Request<I, O>,
        output: &mut [f32],
    ) -> Result<Usage, Error>
    where
        I: Copy + TryInto<u64>,
        O: Copy + TryInto<usize>,
    {
        let pending = self.submit(request)?;
        self.wait(pending, output)
    }

    /// Checks a request, starts its reads, and returns without waiting for them.
    ///
    /// # Errors
    /// As [`Reader::submit`].
    pub fn submit<I, O>(&mut self, request: &Request<I, O>) -> Result<Pending, Error>
    where
        I: Copy + TryInto<u64>,
        O: Copy + TryInto<usize>,
    {
        let mut picks = self.spare.pop().unwrap_or_default();
        if picks.fill(request, &mut self.distinct).is_none() {
            // The store words the error, so that it is the same whatever the device.
            let refusal = self.reader.submit(&request.lookup).err();
            let unexplained = || StoreError::Invalid("the request is malformed".to_owned());
            return Err(refusal.unwrap_or_else(unexplained).into());
        }
        let rows = Lookup::gather(request.table, &self.distinct.rows);
        let rows = request.padding.map_or(rows, |id| rows.padding_id(id));
        Ok(Pending {
            ticket: self.reader.submit(&rows)?,
            format: request.table.format(),
            picks,
            output_len: request.output_len(),
        })
    }

    /// Moves all reads on without blocking, and says whether this request's rows have arrived.
    pub fn poll(&mut self, pending: &Pending) -> bool {
        self.reader.poll(&pending.ticket)
    }

    /// Blocks until the rows have arrived and the device has written the result to `output`,
    /// which holds [`Pending::output_len`] values. Returns what that cost the device.
    ///
    /// # Errors
    /// As [`Reader::wait`], or the device's own.
    pub fn wait(&mut self, pending: Pending, output: &mut [f32]) -> Result<Usage, Error> {
        let (format, bytes) = self.receive(pending.ticket, pending.format)?;
        let rows = &bytemuck::cast_slice(&self.staging)[..bytes];
        let usage = compute(&*self.device, format, rows, &pending.picks, output);
        self.spare.push(pending.picks);
        Ok(usage?)
    }

    /// Waits for rows, and returns their format and their size in `staging`.
    fn receive(&mut self, ticket: Ticket, stored: RowFormat) -> Result<(RowFormat, usize), Error> {
        let values = ticket.output_len();
        let codec = match stored.codec() {
            narrow @ (Codec::F16 | Codec::Bf16) => narrow,
            _ => Codec::F32,
        };
        let format =
            RowFormat::new(codec, stored.width()).map_err(tilefeed_compute::Error::from)?;
        let bytes = values / format.width() * format.row_bytes();
        let words = bytes.div_ceil(size_of::<f32>());
        self.staging.resize(words.max(self.staging.len()), 0.0);
        let staging = self.staging.as_mut_slice();
        let output = match codec {
            Codec::F16 => Output::F16(&mut bytemuck::cast_slice_mut(staging)[..values]),
            Codec::Bf16 => Output::Bf16(&mut bytemuck::cast_slice_mut(staging)[..values]),
            _ => Output::F32(&mut staging[..values]),
        };
        self.reader.wait(ticket, output)?;
        if cfg!(target_endian = "big") {
            bytemuck::cast_slice_mut::<_, u8>(&mut self.staging)[..bytes]
                .chunks_exact_mut(format.row_bytes() / format.width())
                .for_each(<[u8]>::reverse);
        }
        Ok((format, bytes))
    }
}

fn compute(
    device: &dyn Device,
    format: RowFormat,
    rows: &[u8],
    picks: &Picks,
    output: &mut [f32],
) -> Result<Usage, tilefeed_compute::Error> {
    let gather = Gather::new(format, rows, &picks.picks)?;
    let Some(mode) = picks.mode else {
        return device.gather(&gather, output);
    };
    let mut pool = gather.pool(&picks.offsets, mode)?;
    if !picks.weights.is_empty() {
        pool = pool.with_weights(&picks.weights)?;
    }
    device.pool(&pool, output)
}

impl fmt::Debug for DeviceReader {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("DeviceReader")
            .field("reader", &self.reader)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
