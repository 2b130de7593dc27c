//! Arguments that several commands share, and the parsers of their values.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use tilefeed::io::{Backend, Host, Storage};
use tilefeed::plan::{Effort, Placement, PlanOptions, QueryLog};
use tilefeed::spdk::{self, Spdk, SpdkOptions};
use tilefeed::{DriveSet, Error, Mode, Store, StoreOptions, Table};

use crate::output::resolve;
use crate::replay::Pooling;
use crate::ui::{self, Bar};

pub(crate) const LOG_HELP: &str =
    "Queries: a list of ids on each line, or MaxEmbed's text or binary form";

const ADDRESSES: &str = "nvme:pcie:0000:01:00.0 or nvme:tcp:HOST:PORT/NQN";

pub(crate) const STORE_HELP: &str = "A store: a file, a block device, nvme:pcie:ADDRESS, \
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
        Ok(tilefeed::plan::plan(log, &options, &mut |progress| {
            bar.stage(progress.stage);
            bar.set(progress.done, progress.total);
        })?)
    }
}

/// Which I/O back end to use.
#[derive(Clone, Copy, Debug, Default, Args)]
pub(crate) struct Io {
    /// The I/O back end. One that is named works or fails; `auto` says when it falls back, and
    /// takes SPDK for an nvme: address
    #[arg(long = "io", value_name = "BACKEND", value_enum, default_value_t)]
    name: IoName,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum IoName {
    #[default]
    Auto,
    Uring,
    Pread,
    Spdk,
}

impl Io {
    /// The file layer that reaches all drives of `store`.
    pub(crate) fn storage(self, store: &Path) -> Result<Arc<dyn Storage>> {
        let drives = DriveSet::parse(store)?;
        let (addresses, files): (Vec<&Path>, Vec<&Path>) = drives
            .paths()
            .iter()
            .partition(|path| spdk::is_address(path));
        let mut seen = HashSet::new();
        if let Some(twin) = files.iter().find(|path| !seen.insert(resolve(path))) {
            bail!("{}: {} is named twice", store.display(), twin.display());
        }
        Ok(match (self.name, addresses.first(), files.first()) {
            (_, Some(_), Some(_)) => bail!("{}: mixes nvme: addresses with files", store.display()),
            (IoName::Auto | IoName::Spdk, Some(_), _) => {
                Arc::new(Spdk::new(SpdkOptions::default()))
            }
            (_, Some(address), _) => bail!(
                "{}: only --io spdk reaches an nvme: address",
                address.display()
            ),
            (IoName::Spdk, ..) => bail!(
                "{}: --io spdk needs an address such as {ADDRESSES}",
                store.display()
            ),
            (IoName::Auto, ..) => Arc::new(Host::new(Backend::Auto)),
            (IoName::Uring, ..) => Arc::new(Host::new(Backend::Uring)),
            (IoName::Pread, ..) => Arc::new(Host::new(Backend::Pread)),
        })
    }

    /// Opens a store, and warns of what it had to do without.
    pub(crate) fn open(self, path: &Path, cache_bytes: usize) -> Result<Store> {
        let store = StoreOptions::new()
            .cache_bytes(cache_bytes)
            .storage(self.storage(path)?)
            .open(path)?;
        for cause in store.drives().into_iter().filter_map(|drive| drive.trouble) {
            ui::warn(format_args!("going on without a mirror: {cause}"));
        }
        for table in store.tables() {
            if let pages @ 1.. = table.footprint().damaged_pinned_pages {
                ui::warn(format_args!(
                    "{pages} pinned pages of {:?} are damaged; run `tilefeed verify`",
                    table.name()
                ));
            }
        }
        Ok(store)
    }
}

/// A table and the queries to put to it.
#[derive(Debug, Args)]
pub(crate) struct Serving {
    #[arg(help = STORE_HELP)]
    pub(crate) source: PathBuf,
    #[arg(help = LOG_HELP)]
    pub(crate) log: PathBuf,
    /// The table, if the store has several
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    /// How to pool the rows of a query; `none` gives a row for each id
    #[arg(long, value_enum, default_value_t = ModeName::Sum)]
    mode: ModeName,
    /// An id to leave out of every query (with `--mode none` it gives zeros); -1 is the last row
    #[arg(long, value_name = "I", allow_negative_numbers = true)]
    padding_id: Option<i64>,
    #[command(flatten)]
    io: Io,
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
        let store = self.io.open(&self.source, cache_bytes)?;
        let table = store.table(self.tensor.as_deref()).map_err(advise)?;
        let log = read_log(&self.log, Some(table.rows()))?;
        Ok((table, log))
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

pub(crate) fn read_log(path: &Path, rows: Option<u64>) -> Result<QueryLog> {
    let _bar = Bar::new("reading the log");
    Ok(QueryLog::read(path, rows)?)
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
