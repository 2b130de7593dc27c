//! The asking side: sends each owner its share of a request, and puts the answers together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use tilefeed_compute::{Codec, Matrix, Metric, Mode, Neighbour, RowFormat, Rows};
use tilefeed_cpu::{Bags, Kernels};
use tilefeed_remote::{Error as RemoteError, Handle, Runtime, Spawner, Task};

use super::owner::{OwnBags, Queries};
use super::request::Checked;
use super::{Request, Shard, ShardMap};
use crate::{Error, Scan};

type Result<T, E = Error> = std::result::Result<T, E>;

/// A table whose shards are served by the ranks of a job. Any thread of any rank may ask it for any
/// rows, and gets the bits that one store of the whole table would give. It is cheap to clone.
///
/// ```
/// use tilefeed_compute::Mode;
/// use tilefeed_remote::{Builder, Group, Progress};
/// use tilefeed_serve::Error;
/// use tilefeed_serve::shard::{Request, Shard, ShardedTable};
/// use tilefeed_store::StoreOptions;
///
/// fn rank_main(mut group: Group) -> Result<(), Error> {
///     let shard = Shard::open("items.tf", group.rank(), &StoreOptions::new())?;
///     let builder = Builder::new().progress(Progress::Pool(8));
///     let runtime = shard.register(builder).start(&mut group)?;
///     let table = ShardedTable::join(&shard, &runtime)?;
///
///     let mut sum = vec![0.0; table.format().width()];
///     table.lookup(&Request::pool(&[3, 500, 997], &[0, 3], Mode::Sum), &mut sum)?;
///
///     runtime.shutdown()?;
///     Ok(group.finish()?)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ShardedTable {
    shard: Shard,
    spawner: Spawner,
}

impl ShardedTable {
    /// Joins the shards of all ranks, each of which has [registered](Shard::register) its own with
    /// `runtime`. Every rank must call this, and it waits for them all.
    ///
    /// # Errors
    /// On every rank, unless each rank `r` holds shard `r` of one and the same set, none is missing,
    /// and all have one row format.
    pub fn join(shard: &Shard, runtime: &Runtime) -> Result<Self> {
        let (map, format) = (shard.map(), shard.describe_rows());
        // The shard that will answer need not be the one that was passed. If it is not, the other
        // ranks must hear of it, or they would wait here for ever or go on without this one.
        let held = (shard.name(), format.clone());
        let identity = runtime.task(&shard.functions().identity, &());
        let answers = identity.on(runtime.rank()).spawn().wait().as_ref() == Ok(&held);
        let all = runtime.all_gather(&(held, answers), None)?;
        let (shards, ranks) = (map.shards(), all.len());
        let refuse = |cause| Err(invalid(format!("table {:?}: {cause}", map.name())));
        if shards != ranks {
            return refuse(format!("it has {shards} shards for {ranks} ranks"));
        }
        for (rank, (theirs, answers)) in all.into_iter().enumerate() {
            if !answers {
                return refuse(format!("rank {rank} has not registered {:?}", theirs.0));
            }
            let ours = (map.shard_name(rank), format.clone());
            if theirs != ours {
                return refuse(format!("rank {rank} holds {theirs:?}, not {ours:?}"));
            }
        }
        Ok(Self {
            shard: shard.clone(),
            spawner: (**runtime).clone(),
        })
    }

    /// Which rank holds each row.
    pub fn map(&self) -> &ShardMap {
        self.shard.map()
    }

    /// The stored type and the width of a row.
    pub fn format(&self) -> RowFormat {
        self.shard.table().format()
    }

    /// Serves a request into `output`, and blocks until it is done.
    ///
    /// # Errors
    /// As [`ShardedTable::submit`] and [`Pending::wait`].
    pub fn lookup(&self, request: &Request, output: &mut [f32]) -> Result<()> {
        self.submit(request)?.wait(output)
    }

    /// Checks a request, sends one task to each rank that it touches, and returns without waiting
    /// for them. The work goes on while the caller does other things.
    ///
    /// # Errors
    /// [`Error::Store`], as a reader would refuse it, before anything is sent.
    pub fn submit(&self, request: &Request) -> Result<Pending> {
        let checked = request.check(&self.shard)?;
        let deadline = Deadline::after(request.timeout);
        match checked.mode {
            Some(mode) if request.on_owners => self.ask_for_pools(checked, mode, deadline),
            _ => Ok(self.ask_for_rows(checked, deadline)),
        }
    }

    /// The `k` nearest rows to each query, as a [`Scan`] of the whole table finds them. Every rank
    /// scans its shard, and the lists are merged here.
    ///
    /// # Errors
    /// If the queries are not as wide as the rows, `k` is zero, a rank fails, or time runs out.
    pub fn search(
        &self,
        queries: Matrix,
        metric: Metric,
        k: usize,
        timeout: Option<Duration>,
    ) -> Result<Vec<Vec<Neighbour>>> {
        Scan::new(self.shard.table(), queries, metric, k)?;
        let (deadline, function) = (Deadline::after(timeout), &self.shard.functions().search);
        let question = Queries {
            values: queries.values().to_vec(),
            metric: metric.to_string(),
            k,
        };
        let ask = |rank| deadline.spawn(self.spawner.task(function, &question).on(rank));
        let mut merged = vec![Vec::new(); queries.count()];
        for answer in Vec::from_iter((0..self.map().shards()).map(ask)) {
            for (nearest, more) in merged.iter_mut().zip(deadline.wait(&answer)?) {
                nearest.extend(
                    more.into_iter()
                        .map(|(id, distance)| Neighbour { id, distance }),
                );
                nearest.sort_by(|a, b| a.distance.total_cmp(&b.distance).then(a.id.cmp(&b.id)));
                nearest.truncate(k);
            }
        }
        Ok(merged)
    }

    /// Asks for each distinct row once. The answers lie end to end, in the order of owner and id.
    fn ask_for_rows(&self, checked: Checked, deadline: Deadline) -> Pending {
        let places = checked.ids.iter().zip(0..);
        let mut wanted = Vec::from_iter(places.map(|(&id, at)| (self.map().owner_of(id), id, at)));
        wanted.sort_unstable();
        let (mut picks, mut answers, mut rows) = (checked.ids, Vec::new(), 0);
        for share in wanted.chunk_by(|a, b| a.0 == b.0) {
            let mut ids = Vec::new();
            for repeats in share.chunk_by(|a, b| a.1 == b.1) {
                repeats
                    .iter()
                    .for_each(|&(.., at): &(_, _, usize)| picks[at] = rows);
                ids.push(repeats[0].1);
                rows += 1;
            }
            let task = self.spawner.task(&self.shard.functions().rows, &ids);
            answers.push(deadline.spawn(task.on(share[0].0)));
        }
        Pending {
            answers,
            deadline,
            format: self.format(),
            bags: Checked {
                ids: picks,
                ..checked
            },
            divisors: Vec::new(),
        }
    }

    /// Asks for a row from each owner for each bag that it has a share of.
    fn ask_for_pools(&self, checked: Checked, mode: Mode, deadline: Deadline) -> Result<Pending> {
        let (partial, divisors) = match mode {
            Mode::Mean => (
                Mode::Sum,
                spans(&checked.offsets).map(|it| it.len()).collect(),
            ),
            mode => (mode, Vec::new()),
        };
        // By owner, its bags, and which of the caller's each is a share of.
        let mut shares = BTreeMap::<usize, (OwnBags, Vec<usize>)>::new();
        for (bag, span) in spans(&checked.offsets).enumerate() {
            for at in span {
                let id = checked.ids[at];
                let (own, of) = shares.entry(self.map().owner_of(id)).or_insert_with(|| {
                    let own = OwnBags {
                        ids: Vec::new(),
                        offsets: vec![0],
                        weights: checked.weights.as_ref().map(|_| Vec::new()),
                        mode: partial.to_string(),
                    };
                    (own, Vec::new())
                });
                if of.last() != Some(&bag) {
                    own.offsets.push(own.offsets[of.len()]);
                    of.push(bag);
                }
                own.offsets[of.len()] += 1;
                own.ids.push(id);
                if let Some((own, all)) = own.weights.as_mut().zip(checked.weights.as_ref()) {
                    own.push(all[at]);
                }
            }
        }

        let mut rows = Vec::from_iter(shares.values().flat_map(|(_, of)| of).zip(0_u32..));
        rows.sort_unstable();
        let starts = (0..checked.offsets.len()).map(|bag| rows.partition_point(|it| *it.0 < bag));
        let bags = Checked {
            ids: rows.iter().map(|&(_, row)| row).collect(),
            offsets: starts
                .map(u32::try_from)
                .collect::<Result<_, _>>()
                .map_err(invalid)?,
            weights: None,
            mode: Some(partial),
        };
        let function = &self.shard.functions().pool;
        let ask = |rank, own| deadline.spawn(self.spawner.task(function, own).on(rank));
        Ok(Pending {
            format: RowFormat::new(Codec::F32, self.format().width()).map_err(invalid)?,
            answers: shares
                .iter()
                .map(|(&rank, (own, _))| ask(rank, own))
                .collect(),
            deadline,
            bags,
            divisors,
        })
    }
}

/// A request that is being served. Dropping it discards the answers.
#[must_use = "the result comes from `wait`"]
pub struct Pending {
    answers: Vec<Handle<ByteBuf>>,
    deadline: Deadline,
    /// Of the rows in the answers.
    format: RowFormat,
    /// What to make of those rows: its ids are their positions.
    bags: Checked,
    /// For each bag, if they are sums that should be means.
    divisors: Vec<usize>,
}

impl Pending {
    /// The number of values in the result.
    pub fn output_len(&self) -> usize {
        (self.bags.offsets.len() - 1).saturating_mul(self.format.width())
    }

    /// How many ranks were asked, this one included.
    pub fn ranks(&self) -> usize {
        self.answers.len()
    }

    /// Whether [`Pending::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.answers.iter().all(Handle::is_finished) || self.deadline.left().is_zero()
    }

    /// Blocks until all ranks have answered, and writes the result. After an error `output` is
    /// untouched.
    ///
    /// # Errors
    /// [`Error::Remote`] if a rank could not read its rows or time ran out, or [`Error::Store`]
    /// if `output` does not hold [`Pending::output_len`] values.
    pub fn wait(self, output: &mut [f32]) -> Result<()> {
        let (len, needed, width) = (output.len(), self.output_len(), self.format.width());
        if len != needed {
            return Err(invalid(format!(
                "the output buffer holds {len} values, but the result has {needed}"
            )));
        }
        let mut staged = Vec::new();
        for answer in &self.answers {
            staged.extend_from_slice(&self.deadline.wait(answer)?);
        }
        let rows = Rows::new(self.format, &staged).map_err(invalid)?;
        let mut bags = Bags::new(&self.bags.ids, &self.bags.offsets);
        if let Some(weights) = &self.bags.weights {
            bags = bags.weights(weights);
        }
        // The maximum of one row is that row, to the bit, and of none it is zeros.
        let mode = self.bags.mode.unwrap_or(Mode::Max);
        Kernels::best()
            .pool(rows, bags, mode, output)
            .map_err(invalid)?;
        for (sum, &count) in output.chunks_mut(width).zip(&self.divisors) {
            sum.iter_mut()
                .for_each(|value| *value /= count.max(1) as f32);
        }
        Ok(())
    }
}

impl std::fmt::Debug for Pending {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Pending")
            .field("answers", &self.answers)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
struct Deadline(Option<Instant>);

impl Deadline {
    fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end - Instant::now())
    }

    fn spawn<R>(self, task: Task<R>) -> Handle<R> {
        task.send_timeout(self.left()).spawn()
    }

    fn wait<R: DeserializeOwned>(self, handle: &Handle<R>) -> Result<R> {
        match handle.wait_timeout(self.left()) {
            Err(RemoteError::NoRoom) => Err(RemoteError::TimedOut.into()),
            answer => Ok(answer?),
        }
    }
}

fn spans(offsets: &[u32]) -> impl Iterator<Item = Range<usize>> {
    let ends = offsets.array_windows();
    ends.map(|&[start, end]| start as usize..end as usize)
}

fn invalid(cause: impl ToString) -> Error {
    Error::Store(super::Error::Invalid(cause.to_string()))
}
