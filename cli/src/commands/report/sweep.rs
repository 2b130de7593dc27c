//! Varies one setting at a time, and measures each.

use std::collections::HashMap;

use anyhow::{Context, Result};
use tilefeed::io::Route;
use tilefeed::plan::{Placement, QueryLog};
use tilefeed::{Packer, Table};

use super::results::{Pass, Point, Setting};
use crate::args::Planning;
use crate::measure::{Extras, Load, Measured};
use crate::replay::{Pooling, Replay};
use crate::scratch::{GATHER, Rack, Synthetic, cache_bytes};
use crate::ui::{Bar, ratio};

/// The values of each setting. None is empty, and the first of each is held while others vary.
pub(super) struct Axes {
    /// In rising order.
    pub(super) replicate: Vec<f64>,
    pub(super) cache: Vec<f64>,
    pub(super) width: Vec<usize>,
    pub(super) drives: Vec<usize>,
}

impl Axes {
    /// Every layout at the first values, then the two ends and id order at each other value.
    fn settings(&self) -> Vec<Setting> {
        let base = Setting {
            replicate: None,
            cache: self.cache[0],
            width: self.width[0],
            drives: self.drives[0],
        };
        let planned = self.replicate.iter().map(|&share| Setting {
            replicate: Some(share),
            ..base
        });
        let varied = (self.cache.iter().map(|&cache| Setting { cache, ..base }))
            .chain(self.width.iter().map(|&width| Setting { width, ..base }))
            .chain(self.drives.iter().map(|&drives| Setting { drives, ..base }));
        let ends = [
            None,
            self.replicate.first().copied(),
            self.replicate.last().copied(),
        ];
        let varied = varied.flat_map(|it| ends.map(|replicate| Setting { replicate, ..it }));
        distinct([base].into_iter().chain(planned).chain(varied))
    }
}

/// The first of each value, in order.
pub(super) fn distinct<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for value in values {
        if !kept.contains(&value) {
            kept.push(value);
        }
    }
    kept
}

/// The parts of the user's log.
pub(super) struct Queries {
    pub(super) rows: u64,
    pub(super) planned: QueryLog,
    /// The end of `planned`.
    pub(super) warming: QueryLog,
    /// None of these is in the others.
    pub(super) measured: QueryLog,
    /// The start of `measured`.
    pub(super) checked: QueryLog,
}

pub(super) struct Sweep<'a> {
    pub(super) queries: &'a Queries,
    pub(super) rack: &'a Rack,
    pub(super) planning: &'a Planning,
    pub(super) load: Load,
    pub(super) passes: usize,
}

impl Sweep<'_> {
    /// Also returns the worst route that any pass had.
    pub(super) fn run(&self, axes: &Axes) -> Result<(Vec<Point>, Route)> {
        let mut plans = HashMap::new();
        for &width in &axes.width {
            let (log, rows) = (&self.queries.planned, self.queries.rows);
            let rows_per_page =
                Packer::new().rows_per_page(Synthetic::new(rows, width)?.format())?;
            plans.insert(width, self.planning.plan(log, rows, rows_per_page)?);
        }

        let settings = axes.settings();
        let bar = Bar::new("sweeping");
        let (mut points, mut routes) = (Vec::<Point>::new(), Vec::new());
        // Settings that differ only in their cache share a store.
        let store_of = |setting: &Setting| Setting {
            cache: 0.0,
            ..*setting
        };
        let stores = distinct(settings.iter().map(store_of));
        // A setting's passes are spread over the run, or a slow minute would look like its fault.
        for &store in (0..self.passes).flat_map(|_| &stores) {
            let placement = store
                .replicate
                .map(|share| plans[&store.width].shrink(share));
            let table = self.pack(store, placement.transpose()?.as_ref())?;
            for &setting in settings.iter().filter(|it| store_of(it) == store) {
                bar.set(routes.len() as u64, (self.passes * settings.len()) as u64);
                let (point, route) = self.measure(setting, &table)?;
                match points.iter_mut().find(|it| it.setting == setting) {
                    Some(earlier) => earlier.passes.extend(point.passes),
                    None => points.push(point),
                }
                routes.push(route);
            }
        }
        let worst = routes
            .into_iter()
            .max_by_key(|it| (!it.direct, it.notes.len()));
        Ok((points, worst.context("there is nothing to measure")?))
    }

    /// Packs a store, and checks that it gives the right rows.
    fn pack(&self, store: Setting, placement: Option<&Placement>) -> Result<Synthetic> {
        let synthetic = Synthetic::new(self.queries.rows, store.width)?;
        self.rack
            .pack(store.drives, &synthetic, placement, |_, _| {})?;
        let table = &self.rack.open(store.drives, 0)?.table(None)?;
        let log = &self.queries.checked;
        let replay = Replay {
            table,
            log,
            pooling: GATHER,
        };
        replay.run(
            &mut table.reader()?,
            2,
            replay.convenient_batches(),
            |answer| synthetic.check(log, &answer),
        )?;
        Ok(synthetic)
    }

    /// One pass, with a new cache: one that was kept would have seen the held-out queries.
    fn measure(&self, setting: Setting, synthetic: &Synthetic) -> Result<(Point, Route)> {
        let cache = cache_bytes(setting.cache, synthetic.bytes());
        let table = self.rack.open(setting.drives, cache)?.table(None)?;
        let measured = self.pass(&table)?;
        let footprint = table.footprint();
        let point = Point {
            setting,
            store_bytes: table.store().bytes(),
            rows_per_page: footprint.rows_per_page,
            replica_share: ratio(footprint.replicas, table.rows()),
            reads_by_useful_rows: tally(&measured.useful_rows),
            passes: vec![summarise(&measured, &table)],
        };
        Ok((point, measured.route))
    }

    fn pass(&self, table: &Table) -> Result<Measured> {
        let replay = |log| Replay {
            table,
            log,
            pooling: Pooling::SUM,
        };
        if table.store().cache_bytes() > 0 {
            let once = Load {
                time: 0.0,
                ..self.load
            };
            once.measure_with(replay(&self.queries.warming), Extras::default(), None)?;
        }
        let extras = Extras {
            record_reads: true,
            ..Extras::default()
        };
        self.load
            .measure_with(replay(&self.queries.measured), extras, None)
    }
}

fn summarise(measured: &Measured, table: &Table) -> Pass {
    let stats = measured.stats;
    Pass {
        queries_per_second: measured.per_second(measured.queries),
        raw_bytes_per_second: measured.per_second(stats.bytes_read),
        effective_bytes_per_second: measured
            .per_second(stats.misses * table.format().row_bytes() as u64),
        p50_us: measured.latency_us(0.5),
        p99_us: measured.latency_us(0.99),
        page_reads_per_query: measured.page_reads_per_query(),
        useful_rows_per_read: ratio(stats.misses, measured.useful_rows.len() as u64),
        hit_rate: measured.hit_rate(),
    }
}

fn tally(useful_rows: &[u32]) -> Vec<u64> {
    let mut reads = vec![0; useful_rows.iter().max().map_or(0, |&most| most as usize)];
    useful_rows
        .iter()
        .for_each(|&rows| reads[rows as usize - 1] += 1);
    reads
}
