//! Reading a query log.

use std::path::Path;

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use tilefeed::plan::{LogFormat, QueryLog};

use crate::ui::{self, Bar};

/// Which form a log is in.
#[derive(Clone, Copy, Debug, Args)]
pub(crate) struct LogForm {
    /// The form of the log, if its first line could be a query or MaxEmbed's header
    #[arg(long, value_name = "FORM", value_enum)]
    log_format: Option<FormName>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum FormName {
    Plain,
    Maxembed,
    MaxembedBinary,
}

impl LogForm {
    /// Reads a log, and says how it took a first line that was open to doubt.
    pub(crate) fn read(self, path: &Path, rows: Option<u64>) -> Result<QueryLog> {
        let format = match self.log_format {
            Some(FormName::Plain) => LogFormat::Plain,
            Some(FormName::Maxembed) => LogFormat::MaxEmbedText,
            Some(FormName::MaxembedBinary) => LogFormat::MaxEmbedBinary,
            None => return read_log(path, rows).inspect(|log| warn_of_guess(path, log)),
        };
        let _bar = Bar::new("reading the log");
        Ok(QueryLog::read_as(path, rows, format)?)
    }
}

fn warn_of_guess(path: &Path, log: &QueryLog) {
    let guess = if log.format() == LogFormat::MaxEmbedText {
        "was taken for MaxEmbed's header, and its base subtracted from the ids"
    } else if log.resembles_maxembed() {
        "was taken for a query, but could be the header of a MaxEmbed log that was cut short"
    } else {
        return;
    };
    let path = path.display();
    ui::warn(format_args!(
        "{path}: the first line {guess}; --log-format settles it"
    ));
}

pub(crate) fn read_log(path: &Path, rows: Option<u64>) -> Result<QueryLog> {
    let _bar = Bar::new("reading the log");
    Ok(QueryLog::read(path, rows)?)
}

/// The table's row count: the one given with `--rows`, or else the log's own, if it is credible.
pub(crate) fn row_count(given: Option<u64>, log: &QueryLog) -> Result<u64> {
    let rows = given.map_or_else(|| log.plausible_rows(), Ok);
    rows.map_err(|error| anyhow!("{error} (the count is --rows)"))
}
