//! Arguments that several commands share, and the parsers of their values.

mod io;
mod log;
mod memory;
mod placing;
mod source;

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use tilefeed::plan::{Effort, Placement, PlanOptions, Progress, QueryLog};
use tilefeed::{Error, Mode, Table};

pub(crate) use self::io::Io;
pub(crate) use self::log::{LogForm, row_count, vocabulary_path};
pub(crate) use self::memory::DeviceMemory;
pub(crate) use self::placing::Placing;
pub(crate) use self::source::{Opening, Tensors, read_ids};
use crate::replay::Pooling;
use crate::ui::Bar;

pub(crate) const LOG_HELP: &str = "Queries: lines of ids, CSV, TSV, SPMF, JSON Lines, Parquet or MaxEmbed's forms; gzipped or \
    not; - is standard input";

pub(crate) const STORE_HELP: &str = "A store: a file, a block device, nvme:pcie:ADDRESS, \
    nvme:tcp:HOST:PORT/NQN, or several as stripe:A,B or mirror:A,B";

pub(crate) const SOURCE_HELP: &str = "A store, or to read in place a .npy, safetensors or GGUF \
    file or a checkpoint folder. A store may also be a block device, nvme:pcie:ADDRESS, \
    nvme:tcp:HOST:PORT/NQN, or several as stripe:A,B or mirror:A,B";

/// How to plan.
#[derive(Clone, Debug, Args)]
pub(crate) struct Planning {
    /// Extra space for replica pages, as a share of the table: 0.2 is 20%
    #[arg(long, value_name = "R", default_value_t = 0.0, value_parser = number(0.0..=1000.0))]
    pub(crate) replicate: f64,
    /// The share of rows, hottest first, to keep in memory and leave out of the plan
    #[arg(long, value_name = "F", default_value_t = 0.0, value_parser = number(0.0..=1.0))]
    pub(crate) pin: f64,
    /// Plan for this many queries being looked up together
    #[arg(long, value_name = "B", default_value_t = 1, value_parser = positive())]
    pub(crate) batch: usize,
    /// How long to search
    #[arg(long, value_enum, default_value_t = EffortName::Default)]
    pub(crate) effort: EffortName,
    /// The same seed gives the same placement, on any number of threads
    #[arg(long, value_name = "S", default_value_t = 0)]
    pub(crate) seed: u64,
    /// Threads to plan on [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = between(1, 1024))]
    pub(crate) threads: Option<usize>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum EffortName {
    Fast,
    Default,
    Max,
}

impl Planning {
    pub(crate) fn plan(&self, log: &QueryLog, rows: u64, rows_per_page: u32) -> Result<Placement> {
        self.run(tilefeed::plan::plan, log, rows, rows_per_page)
    }

    /// Runs one of the planners, behind a progress bar.
    pub(crate) fn run<T>(
        &self,
        planner: impl FnOnce(
            &QueryLog,
            &PlanOptions,
            &mut dyn FnMut(Progress),
        ) -> Result<T, tilefeed::plan::Error>,
        log: &QueryLog,
        rows: u64,
        rows_per_page: u32,
    ) -> Result<T> {
        let options = PlanOptions::new(rows_per_page)
            .rows(rows)
            .replicate(self.replicate)
            .pin(self.pin)
            .batch(self.batch)
            .seed(self.seed)
            .threads(self.threads.unwrap_or(0))
            .effort(match self.effort {
                EffortName::Fast => Effort::Fast,
                EffortName::Default => Effort::Default,
                EffortName::Max => Effort::Max,
            });
        let mut bar = Bar::new("planning");
        Ok(planner(log, &options, &mut |progress| {
            bar.stage(progress.stage);
            bar.set(progress.done, progress.total);
        })?)
    }
}

/// A table and the queries to put to it.
#[derive(Debug, Args)]
pub(crate) struct Serving {
    #[arg(help = SOURCE_HELP)]
    pub(crate) source: PathBuf,
    #[arg(help = LOG_HELP)]
    pub(crate) log: PathBuf,
    #[command(flatten)]
    pub(crate) opening: Opening,
    /// How to pool the rows of a query; `none` gives a row for each id
    #[arg(long, value_enum, default_value_t = ModeName::Sum)]
    mode: ModeName,
    /// An id to leave out of every query (with `--mode none` it gives zeros); -1 is the last row
    #[arg(long, value_name = "I", allow_negative_numbers = true)]
    padding_id: Option<i64>,
    #[command(flatten)]
    pub(crate) form: LogForm,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum ModeName {
    None,
    Sum,
    Mean,
    Max,
}

impl Serving {
    pub(crate) fn open(&self, cache_bytes: usize) -> Result<(Table, QueryLog)> {
        let table = self.opening.open(&self.source, cache_bytes)?;
        let log = match table.has_keys() {
            true => self.form.read_keys(&self.log)?,
            false => self.form.read(&self.log, Some(table.rows()))?,
        };
        Ok((table, log))
    }

    /// What no output may replace.
    pub(crate) fn inputs(&self) -> Vec<&PathBuf> {
        let vocabulary = self.form.vocabulary.iter();
        vocabulary.chain([&self.source, &self.log]).collect()
    }

    pub(crate) fn pooling(&self) -> Pooling {
        let mode = match self.mode {
            ModeName::None => None,
            ModeName::Sum => Some(Mode::Sum),
            ModeName::Mean => Some(Mode::Mean),
            ModeName::Max => Some(Mode::Max),
        };
        Pooling {
            mode,
            padding_id: self.padding_id,
        }
    }
}

/// Adds the flag that mends an error, which the library cannot know.
pub(crate) fn advise(error: Error) -> anyhow::Error {
    match &error {
        Error::NoSuchTable {
            wanted: None,
            available,
            ..
        } if !available.is_empty() => {
            anyhow!("{error}; choose with --tensor NAME")
        }
        Error::Occupied { .. } => anyhow!("{error}; --force overwrites it"),
        Error::LogFull { .. } => anyhow!("{error}, with `tilefeed compact`"),
        _ => error.into(),
    }
}

pub(crate) fn size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::parse_size(text)
        .ok()
        .and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or_else(|| "expected a size such as 512MiB".to_owned())
}

pub(crate) fn number(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!(
                "expected a number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}

pub(crate) fn between(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

pub(crate) fn positive() -> RangedU64ValueParser<usize> {
    between(1, u32::MAX.into())
}
