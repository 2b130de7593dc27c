//! Plays the queries of a log through a reader, with several batches in flight.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tilefeed::compute::Usage;
use tilefeed::plan::QueryLog;
use tilefeed::serve::{DeviceReader, Pending};
use tilefeed::{Integers, Lookup, Mode, Reader, Table, Ticket};

/// What to make of each query.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pooling {
    /// `None` gathers.
    pub(crate) mode: Option<Mode>,
    pub(crate) padding_id: Option<i64>,
}

impl Pooling {
    pub(crate) const SUM: Self = Self {
        mode: Some(Mode::Sum),
        padding_id: None,
    };
}

#[derive(Clone, Copy)]
pub(crate) struct Replay<'a> {
    pub(crate) table: &'a Table,
    pub(crate) log: &'a QueryLog,
    pub(crate) pooling: Pooling,
}

/// A batch that has been served.
pub(crate) struct Answer<'a> {
    pub(crate) queries: Range<usize>,
    pub(crate) values: &'a [f32],
    /// From before its submission until its result was in `values`.
    pub(crate) latency: Duration,
}

impl Replay<'_> {
    /// Serves each range of queries as one batch, and hands over the answers in the same order.
    pub(crate) fn run(
        self,
        server: &mut impl Server,
        in_flight: usize,
        mut batches: impl Iterator<Item = Range<usize>>,
        mut sink: impl FnMut(Answer) -> Result<()>,
    ) -> Result<()> {
        let mut flying = VecDeque::with_capacity(in_flight);
        let (mut offsets, mut keys, mut values) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            for queries in batches.by_ref().take(in_flight - flying.len()) {
                let submitted = Instant::now();
                flying.push_back((
                    self.submit(server, &queries, &mut offsets, &mut keys)?,
                    queries,
                    submitted,
                ));
            }
            let Some(((ticket, len), queries, submitted)) = flying.pop_front() else {
                return Ok(());
            };
            if values.len() < len {
                values.try_reserve(len).context("the batch is too large")?;
                values.resize(len, 0.0);
            }
            let values = &mut values[..len];
            server.wait(ticket, values)?;
            sink(Answer {
                queries,
                values,
                latency: submitted.elapsed(),
            })?;
        }
    }

    /// Cuts the whole log into batches that keep the disk busy and take little memory.
    pub(crate) fn convenient_batches(self) -> impl Iterator<Item = Range<usize>> {
        const BATCH_VALUES: usize = 1 << 19;
        let rows_max = (BATCH_VALUES / self.table.format().width()).clamp(1, 4096);
        let mut next = 0;
        std::iter::from_fn(move || {
            let (first, mut rows) = (next, 0);
            while next < self.log.len() && rows < rows_max {
                rows += self.log.query(next).len().max(1);
                next += 1;
            }
            (first < next).then_some(first..next)
        })
    }

    fn submit<S: Server>(
        self,
        server: &mut S,
        queries: &Range<usize>,
        offsets: &mut Vec<u64>,
        keys: &mut Vec<u64>,
    ) -> Result<(S::Ticket, usize)> {
        let bounds = &self.log.offsets()[queries.start..=queries.end];
        let ids = &self.log.ids()[bounds[0].try_into()?..bounds[queries.len()].try_into()?];
        offsets.clear();
        offsets.extend(bounds.iter().map(|bound| bound - bounds[0]));
        let Some(key_of) = self.log.keys() else {
            return server.submit(self, ids.into(), offsets);
        };
        keys.clear();
        keys.extend(ids.iter().map(|&id| key_of[id as usize]));
        server.submit(self, keys.as_slice().into(), offsets)
    }
}

impl<'a> Replay<'a> {
    fn lookup(self, ids: Integers<'a>, offsets: &'a [u64]) -> Lookup<'a> {
        let lookup = match self.pooling.mode {
            Some(mode) => Lookup::pool(self.table, ids, offsets, mode),
            None => Lookup::gather(self.table, ids),
        };
        (self.pooling.padding_id).map_or(lookup, |id| lookup.padding_id(id))
    }
}

/// What answers batches: a reader alone, one that pools on a device, or the ranks of a job.
pub(crate) trait Server {
    type Ticket;

    /// Also returns the length of the result.
    fn submit(
        &mut self,
        replay: Replay,
        ids: Integers,
        offsets: &[u64],
    ) -> Result<(Self::Ticket, usize)>;

    fn wait(&mut self, ticket: Self::Ticket, values: &mut [f32]) -> Result<()>;
}

impl Server for Reader {
    type Ticket = Ticket;

    fn submit(
        &mut self,
        replay: Replay,
        ids: Integers,
        offsets: &[u64],
    ) -> Result<(Ticket, usize)> {
        let lookup = replay.lookup(ids, offsets);
        Ok((Reader::submit(self, &lookup)?, lookup.output_len()))
    }

    fn wait(&mut self, ticket: Ticket, values: &mut [f32]) -> Result<()> {
        Ok(Reader::wait(self, ticket, values)?)
    }
}

/// A reader that pools on a device, and what that has cost the device.
pub(crate) struct OnDevice {
    pub(crate) reader: DeviceReader,
    pub(crate) usage: Usage,
}

impl Server for OnDevice {
    type Ticket = Pending;

    fn submit(
        &mut self,
        replay: Replay,
        ids: Integers,
        offsets: &[u64],
    ) -> Result<(Pending, usize)> {
        let lookup = replay.lookup(ids, offsets);
        Ok((self.reader.submit(&lookup)?, lookup.output_len()))
    }

    fn wait(&mut self, pending: Pending, values: &mut [f32]) -> Result<()> {
        self.usage += self.reader.wait(pending, values)?;
        Ok(())
    }
}
