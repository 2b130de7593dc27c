//! One rank of a job that serves a sharded table.
//!
//! A rank that fails exits without a word to the others, and the launcher then ends them all.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use tilefeed::Integers;
use tilefeed::remote::{Builder, Group, Progress, Runtime};
use tilefeed::serve::shard::{Pending, Request, Shard, ShardMap, ShardedTable};

use crate::args::{Opening, between};
use crate::replay::{Replay, Server};
use crate::ui;

/// How a rank serves its shard.
#[derive(Clone, Copy, Debug, Args)]
#[command(next_help_heading = "Sharded tables, under mpirun")]
pub(crate) struct Ranks {
    /// Requests that each rank serves at a time
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = between(1, 1024))]
    executors: usize,
    /// Have each rank pool its own rows of a query: less traffic, but other rounding
    #[arg(long)]
    pool_on_owners: bool,
}

impl Ranks {
    pub(crate) const ONE_REQUEST: Self = Self {
        executors: 1,
        pool_on_owners: false,
    };
}

pub(crate) struct Job {
    pub(crate) shard: Shard,
    pub(crate) table: ShardedTable,
    pub(crate) runtime: Runtime,
    group: Group,
    ranks: Ranks,
}

impl Job {
    /// The map at `path`, if that is what it is.
    pub(crate) fn map_at(path: &Path) -> Result<Option<ShardMap>> {
        Ok(ShardMap::is_map(path)
            .then(|| ShardMap::read(path))
            .transpose()?)
    }

    /// Starts MPI, opens this rank's shard, lets `adjust` have it, and meets the other ranks.
    pub(crate) fn start(
        map: &ShardMap,
        opening: &Opening,
        cache_bytes: usize,
        ranks: Ranks,
        adjust: impl FnOnce(Shard) -> Shard,
    ) -> Result<Self> {
        let (name, shards) = (map.name(), map.shards());
        ensure!(
            opening.tensor.as_ref().is_none_or(|it| it == name),
            "the shards hold only the table {name:?}"
        );
        let mut group = Group::world()?;
        ensure!(
            group.ranks() == shards,
            "table {name:?} has {shards} shards: run this under `mpirun -n {shards}`, not on {}",
            group.ranks()
        );
        let mut opening = opening.clone();
        opening.tensor = None;
        let own = opening.open(&map.shard_path(group.rank()), cache_bytes)?;
        ui::warn_of_fallbacks(own.reader()?.route());
        let shard = adjust(Shard::new(map, group.rank(), own.store())?);
        let builder = Builder::new().progress(Progress::Pool(ranks.executors));
        let runtime = shard.register(builder).start(&mut group)?;
        Ok(Self {
            table: ShardedTable::join(&shard, &runtime)?,
            shard,
            runtime,
            group,
            ranks,
        })
    }

    /// Whether this is the rank that reports.
    pub(crate) fn leads(&self) -> bool {
        self.group.rank() == 0
    }

    pub(crate) fn asker(&self) -> Asker {
        Asker {
            table: self.table.clone(),
            pool_on_owners: self.ranks.pool_on_owners,
            ids: 0,
        }
    }

    /// Serves the other ranks until they have all come this far.
    pub(crate) fn meet(&self) -> Result<()> {
        self.runtime.all_gather(&(), None)?;
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.runtime.shutdown()?;
        ui::warn_of_damage(&self.shard.stats());
        Ok(self.group.finish()?)
    }
}

/// Puts batches to the whole table, whichever shard the replay names.
pub(crate) struct Asker {
    table: ShardedTable,
    pool_on_owners: bool,
    pub(crate) ids: u64,
}

impl Server for Asker {
    type Ticket = Pending;

    fn submit(
        &mut self,
        replay: Replay,
        ids: Integers,
        offsets: &[u64],
    ) -> Result<(Pending, usize)> {
        let request = match replay.pooling.mode {
            Some(mode) => Request::pool(ids, offsets, mode),
            None => Request::gather(ids),
        };
        let request = (replay.pooling.padding_id).map_or(request, |id| request.padding_id(id));
        let pending = (self.table).submit(&request.pool_on_owners(self.pool_on_owners))?;
        self.ids += offsets[offsets.len() - 1];
        let len = pending.output_len();
        Ok((pending, len))
    }

    fn wait(&mut self, pending: Pending, values: &mut [f32]) -> Result<()> {
        Ok(pending.wait(values)?)
    }
}
