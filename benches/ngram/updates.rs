//! Lookups from the table packed into a store, while it is updated and compacted.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::{Rng, SeedableRng};
use tilefeed::{Packer, Source, Table, Update, Writer};

use crate::checkpoint::{ROW_BYTES, row};
use crate::common::field::Field;
use crate::common::sample::{Random, Sample};
use crate::common::spread::Spread;
use crate::text::{CHUNK_TOKENS, Load};
use crate::times::{heading, line, lookup_us};
use crate::{Bench, ours};

/// The share of the rows that changes in a minute.
const SHARE_A_MINUTE: f64 = 0.01;
/// The log's limit. It is half full when measuring starts, as it is on average.
const LOG_SHARE: f64 = 1.0 / 8.0;

fn open_packed(bench: &Bench) -> Result<Table> {
    let path = bench.dir.join(format!("packed-{}GiB.tf", bench.args.gib));
    if !path.exists() {
        eprintln!("writing {}", path.display());
        let source = Source::open(&bench.checkpoint.folder, None)?;
        Packer::new().table(&source, None).write(&path, |_, _| {})?;
    }
    ours::open(&path, None)
}

struct Updater<'a> {
    table: &'a Table,
    writer: Writer,
    random: Random,
    rows_a_second: f64,
    /// The last batch.
    ids: Vec<u32>,
    bytes: Vec<u8>,
}

impl<'a> Updater<'a> {
    fn with_half_a_log(bench: &Bench, table: &'a Table) -> Result<Self> {
        let mut updater = Self {
            table,
            writer: table.store().writer()?.log_bytes_max(u64::MAX),
            random: Random::seed_from_u64(table.store().batch()),
            rows_a_second: f64::from(bench.checkpoint.rows()) * SHARE_A_MINUTE / 60.0,
            ids: Vec::new(),
            bytes: Vec::new(),
        };
        while (table.store().log_bytes() as f64) < bench.checkpoint.bytes() * LOG_SHARE / 2.0 {
            updater.commit(Duration::from_secs(10))?;
        }
        Ok(updater)
    }

    /// Commits as many random rows as change in `period`.
    fn commit(&mut self, period: Duration) -> Result<()> {
        let (rows, version) = (
            self.table.rows().try_into()?,
            self.random.random_range(1..128),
        );
        self.ids.clear();
        self.bytes.clear();
        while (self.ids.len() as f64) < self.rows_a_second * period.as_secs_f64() {
            let id = self.random.random_range(0..rows);
            self.ids.push(id);
            self.bytes.extend(row(id, version));
        }
        self.writer
            .commit(&[Update::stored(self.table, &self.ids, &self.bytes)])?;
        Ok(())
    }

    /// Commits every `period` while `turn` runs. Returns its sample, and the rows that became
    /// durable in that time as a share of those that were due.
    fn during(
        &mut self,
        period: Duration,
        turn: impl FnOnce() -> Result<Sample> + Send,
    ) -> Result<(Sample, f64)> {
        let started = Instant::now();
        thread::scope(|scope| {
            let (turn, mut due) = (scope.spawn(turn), started);
            let mut committed = Duration::ZERO;
            while !turn.is_finished() {
                self.commit(period)?;
                committed += period;
                due += period;
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            let share = committed.div_duration_f64(started.elapsed());
            let sample = turn.join().expect("no panic")?;
            self.check_last_batch()?;
            Ok((sample, share))
        })
    }

    fn check_last_batch(&self) -> Result<()> {
        let mut rows = vec![0; self.ids.len() * ROW_BYTES];
        ours::fetch(
            &mut ours::reader(self.table)?,
            self.table,
            &self.ids,
            &mut rows,
        )?;
        ensure!(rows == self.bytes, "the last updates are not being served");
        Ok(())
    }
}

fn loads(bench: &Bench) -> [(&'static str, Load<'_>); 2] {
    let load = |tokens| Load {
        text: &bench.held_out,
        rows: bench.checkpoint.rows(),
        tokens,
    };
    [
        ("single tokens", load(1)),
        ("2,048 tokens", load(CHUNK_TOKENS)),
    ]
}

fn lookup_rate(sample: &Sample) -> f64 {
    lookup_us(sample).recip()
}

pub(crate) fn beside_commits(bench: &Bench) -> Result<()> {
    let table = open_packed(bench)?;
    if table.store().log_bytes() > 0 {
        table.store().writer()?.compact(&[], |_, _| {})?;
    }
    // This handle is never refreshed, and so stays a store that has had no update.
    let still = open_packed(bench)?;
    let mut updater = Updater::with_half_a_log(bench, &table)?;
    let (period, time) = (
        Duration::from_millis(bench.args.commit_millis),
        bench.turn(),
    );

    let title = format!(
        "{:.0} rows a second, committed every {period:?}",
        updater.rows_a_second
    );
    heading(
        bench,
        &title,
        ["lookups kept", "reads kept", "of the updates due"],
    );
    for (name, load) in loads(bench) {
        let (mut updated, mut shares) = (ours::turns(&table, load, time)?, Vec::new());
        let mut field = Field::default();
        field.enter("still", ours::turns(&still, load, time)?);
        field.enter("updated", || {
            let (sample, share) = updater.during(period, &mut updated)?;
            shares.push(share);
            Ok(sample)
        });
        let field = field.run(bench.args.rounds.into())?;
        let kept = |of: fn(&Sample) -> f64| field[1].ratio_to(&field[0], of).show(2);
        line(
            name,
            [
                &kept(lookup_rate),
                &kept(Sample::rate),
                &Spread::of(shares).show(2),
            ],
        );
    }
    println!("the target is to keep at least 0.8 of the lookups");
    Ok(())
}

/// A compaction cannot be cut into turns, so lookups are timed before, during and after one.
pub(crate) fn beside_compaction(bench: &Bench) -> Result<()> {
    let table = open_packed(bench)?;
    let mut updater = Updater::with_half_a_log(bench, &table)?;
    updater.commit(Duration::from_secs(1))?;
    let [_, (name, load)] = loads(bench);
    let mut turn = ours::turns(&table, load, bench.turn())?;
    let (mut alone, mut during) = (Vec::new(), Vec::new());
    let mut run_alone = |turn: &mut dyn FnMut() -> Result<Sample>| {
        (0..bench.args.rounds.div_ceil(2)).try_for_each(|_| turn().map(|sample| alone.push(sample)))
    };

    run_alone(&mut turn)?;
    let started = Instant::now();
    let took = thread::scope(|scope| -> Result<_> {
        let writer = &mut updater.writer;
        let compaction = scope.spawn(|| writer.compact(&[], |_, _| {}).map(|()| started.elapsed()));
        while !compaction.is_finished() {
            during.push(turn()?);
        }
        Ok(compaction.join().expect("no panic")?)
    })?;
    run_alone(&mut turn)?;
    updater.check_last_batch()?;

    let rate = |samples: &[Sample]| {
        let lookups: u64 = samples.iter().map(|sample| sample.work.lookups).sum();
        lookups as f64 / samples.iter().map(|sample| sample.seconds).sum::<f64>()
    };
    println!(
        "\nA compaction took {took:.1?}, in which lookups of {name} kept {:.2} of their rate",
        rate(&during) / rate(&alone)
    );
    println!(
        "with a log of {LOG_SHARE} of the table, one is due about every {:.0} minutes",
        LOG_SHARE / SHARE_A_MINUTE
    );
    Ok(())
}
