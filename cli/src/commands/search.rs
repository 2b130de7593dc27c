//! `tilefeed search`.

use std::hint::black_box;
use std::iter::repeat;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Value, json};
use tilefeed::compute::{GroupStatus, Matrix, Metric, NO_ID, Neighbour};
use tilefeed::internal::read_npy_vectors;
use tilefeed::serve::Scan;
#[cfg(feature = "mpi")]
use tilefeed::serve::shard::{Shard, ShardMap};
use tilefeed::{Lookup, Table};

use super::approximate::Indexed;
use super::devices::{Choice, Chosen};
use super::timeline;
use crate::args::{DeviceMemory, Opening, positive, size};
use crate::memory::zeroed;
use crate::report::Report;
#[cfg(feature = "mpi")]
use crate::shards::{Job, Ranks};
use crate::ui::{self, Bar, count};

/// The report is held in memory, at [`RESULT_BYTES`] for each of these.
const MOST_RESULTS: usize = 1 << 24;
/// Two JSON values, each copied once, and a neighbour with its text.
const RESULT_BYTES: usize = 4 * size_of::<Value>() + 64;

/// Find the nearest rows of a table to each query, exactly unless --index is given
///
/// The table is read in chunks, so it may be larger than memory. Under every metric less is nearer,
/// and ties go to the lower id. A row at a distance of NaN is never chosen. With --json, a list that
/// falls short of K ends in ids of -1, whose distances are null, as any that is infinite is.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  tilefeed search table.npy queries.npy -k 10 --metric cosine")]
pub(crate) struct Search {
    /// A store, a table file or a checkpoint folder
    table: PathBuf,
    /// A query on each row, as wide as the table's. A one-dimensional array is one query
    #[arg(value_name = "QUERIES.npy")]
    queries: PathBuf,
    /// How many rows to find for each query
    #[arg(short, value_parser = positive())]
    k: usize,
    /// The distance: the square of the Euclidean one, one minus the cosine, or minus the inner
    /// product
    #[arg(long, default_value = "l2", value_parser = metric())]
    metric: Metric,
    /// Where to search. One that is named works or fails; `auto` takes the best, and says when it
    /// falls back to the CPU. Several, as in `cuda,cuda:1`, share the rows. See `tilefeed devices`
    #[arg(long, value_name = "NAME", default_value = "auto", value_parser = Choice::parse)]
    device: Choice,
    /// Search approximately, in an index that the plugin which --device names builds in its own
    /// memory, such as `hnsw` or `ivf:nlist=256,nprobe=16`
    #[arg(long, value_name = "RECIPE", conflicts_with_all = ["device_budget", "device_reserve"])]
    index: Option<String>,
    #[command(flatten)]
    device_memory: DeviceMemory,
    /// Memory for the table's rows
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = size)]
    memory: usize,
    #[command(flatten)]
    opening: Opening,
    #[command(flatten)]
    timeline: timeline::Wish,
}

fn metric() -> impl TypedValueParser<Value = Metric> {
    PossibleValuesParser::new(["l2", "cosine", "dot"]).try_map(|name| name.parse::<Metric>())
}

impl Search {
    pub(super) fn run(&self) -> Result<Report> {
        let (values, width) = read_queries(&self.queries)?;
        let (queries, k) = (Matrix::new(&values, width.max(1))?, self.k);
        // An empty list says nothing of its width, and suits any table.
        let queries_for = |wanted| match width {
            0 => Matrix::new(&[], wanted),
            _ => Ok(queries),
        };
        ensure!(
            queries.count().saturating_mul(k) <= MOST_RESULTS,
            "{} queries with -k {k} make more than the {} results that can be printed",
            queries.count(),
            count(MOST_RESULTS)
        );
        // The report's many small allocations could only abort, and after the whole search.
        drop(black_box(zeroed::<u8>(
            queries.count() * k * RESULT_BYTES,
            "the results",
        )?));
        #[cfg(feature = "mpi")]
        if let Some(map) = Job::map_at(&self.table)? {
            ensure!(
                self.index.is_none(),
                "--index cannot search a sharded table"
            );
            return self.run_on_ranks(&map, |width| Ok(queries_for(width)?));
        }
        let table = self.opening.open(&self.table, 0)?;
        let queries = queries_for(table.format().width())?;
        let scan = Scan::new(&table, queries, self.metric, k)
            .with_context(|| {
                format!(
                    "cannot search {} for {}",
                    self.table.display(),
                    self.queries.display()
                )
            })?
            .memory_bytes(self.memory);
        if let Some(recipe) = &self.index {
            return self.run_on_index(&table, queries, recipe);
        }
        let chosen = self.device.open_within(self.device_memory)?;

        let recording = self.timeline.start(&[&self.table, &self.queries], None)?;
        let (bar, started) = (Bar::new("searching"), Instant::now());
        let found = scan.run_with(&*chosen.device, |done| {
            bar.set(done, table.rows());
            ControlFlow::Continue(())
        })?;
        let seconds = started.elapsed().as_secs_f64();
        drop(bar);
        recording.finish()?;
        let fallbacks = Some(found.usage.fallbacks);
        Ok(self.report(&found.neighbours, &chosen, fallbacks, table.rows(), seconds))
    }

    fn run_on_index(&self, table: &Table, queries: Matrix, recipe: &str) -> Result<Report> {
        let recording = self.timeline.start(&[&self.table, &self.queries], None)?;
        let indexed = Indexed::build(table, &self.device, recipe, self.metric, self.memory)?;
        let started = Instant::now();
        let found = indexed.search(queries, self.k)?;
        let seconds = started.elapsed().as_secs_f64();
        recording.finish()?;
        let mut report = self.report(&found, &indexed.chosen, Some(0), table.rows(), seconds);
        let built = indexed.seconds;
        report.set("index", json!({"recipe": recipe, "build_seconds": built}));
        report.field(
            "approximate",
            format_args!("{recipe}, built in {built:.2} s"),
        );
        Ok(report)
    }

    /// Every rank scans its shard on a device of its own, and rank 0 merges and reports.
    #[cfg(feature = "mpi")]
    fn run_on_ranks<'q>(
        &self,
        map: &ShardMap,
        queries_for: impl Fn(usize) -> Result<Matrix<'q>>,
    ) -> Result<Report> {
        let chosen = self.device.open_within(self.device_memory)?;
        let adjust = |shard: Shard| shard.device(chosen.device.clone()).scan_bytes(self.memory);
        let job = Job::start(map, &self.opening, 0, Ranks::ONE_REQUEST, adjust)?;
        if !job.leads() {
            job.finish()?;
            chosen.warn_of_fallbacks();
            return Ok(Report::silent());
        }
        let recording = self.timeline.start(&[&self.table, &self.queries], None)?;
        let started = Instant::now();
        let queries = queries_for(job.table.format().width())?;
        let found = job.table.search(queries, self.metric, self.k, None)?;
        let seconds = started.elapsed().as_secs_f64();
        job.finish()?;
        recording.finish()?;
        Ok(self.report(&found, &chosen, None, map.rows(), seconds))
    }

    fn report(
        &self,
        neighbours: &[Vec<Neighbour>],
        chosen: &Chosen,
        fallbacks: Option<u64>,
        rows: u64,
        seconds: f64,
    ) -> Report {
        chosen.warn_of_fallbacks();
        let group = chosen.device.group().map(|group| group.status());
        group.iter().for_each(warn_of_moves);
        let lists = |field: fn(&Neighbour) -> Value, missing: Value| -> Value {
            let padded = |list: &Vec<_>| {
                list.iter()
                    .map(field)
                    .chain(repeat(missing.clone()))
                    .take(self.k)
                    .collect::<Value>()
            };
            neighbours.iter().map(padded).collect()
        };
        let mut report = Report::new(json!({
            "ids": lists(|row| row.id.into(), NO_ID.into()),
            "distances": lists(|row| row.distance.into(), Value::Null),
            "device": chosen.name,
            "fallbacks": fallbacks,
            "group": group.as_ref().map(group_json),
            "index": null,
            "metric": self.metric.to_string(),
            "rows": rows,
            "seconds": seconds,
        }));
        for (query, list) in neighbours.iter().enumerate() {
            let list: Vec<_> = list
                .iter()
                .map(|row| format!("{} ({})", row.id, row.distance))
                .collect();
            report.field(&format!("query {query}"), list.join(", "));
        }
        let rows = count(rows);
        report
            .field("searched", format_args!("{rows} rows in {seconds:.2} s"))
            .field("device", &chosen.name);
        if let Some(merge) = group.and_then(|group| group.last_merge) {
            report.field("merged", merge);
        }
        report
    }
}

fn warn_of_moves(group: &GroupStatus) {
    for member in &group.members {
        if let Some(cause) = &member.last_error {
            ui::warn(format_args!("work moved to the other devices: {cause}"));
        }
    }
}

fn group_json(group: &GroupStatus) -> Value {
    let members = group.members.iter().map(|member| {
        json!({
            "name": member.name,
            "weight": member.weight,
            "lost": member.lost,
            "error": member.last_error.as_ref().map(ToString::to_string),
        })
    });
    json!({
        "members": members.collect::<Value>(),
        "moves": group.moves,
        "merge": group.last_merge.as_ref().map(ToString::to_string),
    })
}

/// Returns their values and their width.
fn read_queries(path: &Path) -> Result<(Vec<f32>, usize)> {
    const BATCH_VALUES: usize = 1 << 20;
    if path.is_file()
        && let Some(vectors) = read_npy_vectors(path)?
    {
        return Ok(vectors);
    }
    let table = Table::open(path)?;
    let (rows, width) = (usize::try_from(table.rows())?, table.format().width());
    let mut values = Vec::new();
    values
        .try_reserve_exact(rows.saturating_mul(width))
        .with_context(|| format!("{}: too many queries", path.display()))?;
    values.resize(rows * width, 0.0);

    let (mut reader, mut all) = (table.reader()?, 0..table.rows());
    for batch in values.chunks_mut(BATCH_VALUES.next_multiple_of(width)) {
        let ids: Vec<_> = all.by_ref().take(batch.len() / width).collect();
        reader.lookup(&Lookup::gather(&table, &ids), batch)?;
    }
    Ok((values, width))
}
