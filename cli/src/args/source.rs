//! Finding a table in a store or a checkpoint, and reading lists of ids.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use tilefeed::plan::{Ids, LogOptions};
use tilefeed::{Layout, Source, SourceOptions, Table};

use super::io::warn_of_trouble;
use super::{Io, advise};

/// What a checkpoint does not say about its tensors.
#[derive(Clone, Debug, Args)]
pub(crate) struct Tensors {
    /// The tensor that scales an FP8 table, or `none`
    #[arg(long, value_name = "NAME")]
    scale: Option<String>,
    /// The rows and columns that one scale covers, if the scale's shape leaves it open
    #[arg(long, value_name = "RxC", value_parser = block, hide_short_help = true)]
    scale_block: Option<(u64, u64)>,
    /// Which of FBGEMM's layouts a table of bytes is in
    #[arg(long, value_name = "LAYOUT")]
    layout: Option<Layout>,
}

fn block(text: &str) -> Result<(u64, u64), &'static str> {
    let sides = text
        .split_once('x')
        .and_then(|(rows, columns)| rows.parse().ok().zip(columns.parse().ok()));
    sides.ok_or("expected rows and columns, such as 128x128")
}

impl Tensors {
    pub(crate) fn options(&self, tensor: Option<&str>) -> SourceOptions {
        let mut options = SourceOptions::new();
        if let Some(name) = tensor {
            options = options.tensor(name);
        }
        if let Some(name) = &self.scale {
            options = options.scale(name);
        }
        if let Some((rows, columns)) = self.scale_block {
            options = options.scale_block(rows, columns);
        }
        if let Some(layout) = self.layout {
            options = options.layout(layout);
        }
        options
    }

    fn is_empty(&self) -> bool {
        self.scale.is_none() && self.scale_block.is_none() && self.layout.is_none()
    }
}

/// Which table of a SOURCE to serve, and how.
#[derive(Clone, Debug, Args)]
pub(crate) struct Opening {
    /// The table, if there are several
    #[arg(long, value_name = "NAME")]
    pub(crate) tensor: Option<String>,
    #[command(flatten)]
    tensors: Tensors,
    /// Replica pages from `pack --keep-order`, to use beside a checkpoint
    #[arg(long, value_name = "STORE")]
    replicas: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) io: Io,
}

impl Opening {
    pub(crate) fn open(&self, path: &Path, cache_bytes: usize) -> Result<Table> {
        let mut options = self
            .io
            .options(path, cache_bytes)?
            .source(self.tensors.options(None));
        if let Some(side) = &self.replicas {
            options = options.replicas(side);
        }
        let table = options
            .open_table(path, self.tensor.as_deref())
            .map_err(advise)?;
        anyhow::ensure!(
            table.store().is_in_place() || self.tensors.is_empty(),
            "{}: is a packed store, whose scales and layout were settled by `pack`",
            path.display()
        );
        warn_of_trouble(table.store());
        Ok(table)
    }

    /// The files in which a checkpoint keeps the table, wherever its index says that they are.
    pub(crate) fn files(&self, path: &Path) -> Vec<PathBuf> {
        let source = self.tensors.options(self.tensor.as_deref()).open(path);
        let files = source.iter().flat_map(Source::paths).map(PathBuf::from);
        files.collect()
    }
}

/// Reads 64-bit ids from a `.npy` file, or from text in which they are set apart as in a log.
pub(crate) fn read_ids(path: &Path) -> Result<Vec<u64>> {
    if path.extension().is_some_and(|extension| extension == "npy") {
        return Ok(tilefeed::internal::read_npy_ids(path)?);
    }
    let log = LogOptions::new().ids(Ids::Keys).read(path)?;
    log.doubts().for_each(crate::ui::warn);
    // Two columns would otherwise pass for twice as many ids.
    anyhow::ensure!(
        log.len() == 1 || log.iter().all(|ids| ids.len() <= 1),
        "{}: has several columns; give one id on each line",
        path.display()
    );
    if let Some(gap) = log.iter().position(<[_]>::is_empty) {
        anyhow::bail!("{}: the id is missing", log.location(gap));
    }
    let keys = log.keys().expect("it was read as keys");
    Ok(log.ids().iter().map(|&id| keys[id as usize]).collect())
}
