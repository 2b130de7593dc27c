//! Query logs: the ids of past lookups, and the forms in which files hold them.

mod binary;
mod header;
mod sniff;
mod text;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::{Error, Location, index};
use sniff::Encoding;

/// The form in which a file held its queries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// One query a line. Also what a log built in memory reports.
    Plain,
    /// MaxEmbed's header, then one query a line.
    MaxEmbedText,
    /// MaxEmbed's counts, offsets and ids.
    MaxEmbedBinary,
}

impl fmt::Display for LogFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain text",
            Self::MaxEmbedText => "MaxEmbed text",
            Self::MaxEmbedBinary => "MaxEmbed binary",
        })
    }
}

/// A list of queries, each a list of row ids, with order and repeats kept.
#[derive(Clone)]
pub struct QueryLog {
    ids: Vec<u32>,
    offsets: Vec<u64>,
    rows: u64,
    format: LogFormat,
    path: Option<PathBuf>,
    /// A query and its line, wherever a query is not on the line after the one before it.
    /// Empty when the log has no lines.
    line_jumps: Vec<(usize, u64)>,
}

impl QueryLog {
    /// Reads a log in any of the forms of [`LogFormat`], in one pass, so `path` may be a pipe.
    ///
    /// `rows` is the table's row count, where the caller knows it.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, holds anything but ids, or holds an id at or past `rows`.
    pub fn read(path: impl AsRef<Path>, rows: Option<u64>) -> Result<Self, Error> {
        Self::read_file(path.as_ref(), rows, true)
    }

    /// As [`read`](Self::read), for a file whose form is known. That settles whether a first line
    /// of four numbers is a query or a header.
    ///
    /// # Errors
    ///
    /// Also if the file is not in that form.
    pub fn read_as(
        path: impl AsRef<Path>,
        rows: Option<u64>,
        format: LogFormat,
    ) -> Result<Self, Error> {
        let log = Self::read_file(path.as_ref(), rows, format != LogFormat::Plain)?;
        let cause = match (log.format, format) {
            (found, wanted) if found == wanted => return Ok(log),
            (LogFormat::Plain, LogFormat::MaxEmbedText) => {
                "it has no header `base C N Q` whose counts fit; it may be cut short".to_owned()
            }
            (found, wanted) => format!("it is {found}, not {wanted}"),
        };
        Err(Location::file(path.as_ref()).malformed(cause))
    }

    /// Whether this plain log starts with what could be the header of a MaxEmbed log that was cut
    /// short.
    pub fn resembles_maxembed(&self) -> bool {
        self.format == LogFormat::Plain && !self.is_empty() && header::resembles(self)
    }

    fn read_file(path: &Path, rows: Option<u64>, may_have_header: bool) -> Result<Self, Error> {
        let mut file = File::open(path).map_err(Error::reading(path))?;
        let metadata = file.metadata().map_err(Error::reading(path))?;
        let mut head = Vec::new();
        let mut start = (&mut file).take(sniff::HEAD_BYTES as u64);
        start.read_to_end(&mut head).map_err(Error::reading(path))?;
        let input = head.as_slice().chain(file);

        let mut log =
            match sniff::encoding(&head).map_err(|why| Location::file(path).malformed(why))? {
                Encoding::Binary => {
                    binary::read(input, path, metadata.is_file().then_some(metadata.len()))?
                }
                Encoding::Text(text) => {
                    header::resolve(text::read(input, text, path)?, may_have_header)?
                }
            };
        if let Some(rows) = rows {
            log.check_ids(rows)?;
        }
        log.ids.shrink_to_fit();
        log.offsets.shrink_to_fit();
        Ok(log)
    }

    /// Writes the log in MaxEmbed's binary form, with ids from 0 whatever base it was read with.
    ///
    /// # Errors
    ///
    /// If the file cannot be written. No partial file is left.
    pub fn write_binary(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        binary::write(self, path).map_err(Error::writing(path))
    }

    /// Builds a log in memory.
    pub fn from_queries(queries: impl IntoIterator<Item = impl AsRef<[u32]>>) -> Self {
        let mut log = Self::empty(None);
        for query in queries {
            log.ids.extend_from_slice(query.as_ref());
            log.offsets.push(log.ids.len() as u64);
        }
        log.rows = log.rows_named();
        log
    }

    fn empty(path: Option<&Path>) -> Self {
        Self {
            ids: Vec::new(),
            offsets: vec![0],
            rows: 0,
            format: LogFormat::Plain,
            path: path.map(Path::to_owned),
            line_jumps: Vec::new(),
        }
    }

    /// The number of queries.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there are no queries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The row count that the file declares, or else the highest id plus one.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// As [`rows`](Self::rows), for a caller who will size a table by it.
    ///
    /// # Errors
    ///
    /// If it is over 2^25, and over 16 for each id of the log. The ids are then likelier hashes,
    /// and a placement would take gigabytes.
    pub fn plausible_rows(&self) -> Result<u64, Error> {
        let (rows, ids) = (self.rows, self.ids.len() as u64);
        if rows <= (16 * ids).max(1 << 25) {
            return Ok(rows);
        }
        let (at, source) = match self.find(|id| id + 1 == rows) {
            Some((id, query)) => (self.location(query), format!("id {id}")),
            None => (
                Location {
                    path: self.path.clone(),
                    ..Location::default()
                },
                "the header".into(),
            ),
        };
        Err(at.malformed(format!(
            "{source} implies a table of {rows} rows, for a log of only {ids} ids; if that is right, \
             give the row count, and if the ids are keys or hashes, map them to row numbers"
        )))
    }

    /// The ids of query `i`.
    ///
    /// # Panics
    ///
    /// If `i` is not below [`len`](Self::len).
    pub fn query(&self, i: usize) -> &[u32] {
        &self.ids[index(self.offsets[i])..index(self.offsets[i + 1])]
    }

    /// The queries, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u32]> + Clone {
        (0..self.len()).map(|i| self.query(i))
    }

    /// The ids of all queries, end to end.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// Where each query starts in [`ids`](Self::ids), and then where the last one ends.
    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }

    /// The form that the file had.
    pub fn format(&self) -> LogFormat {
        self.format
    }

    /// Where query `i` came from, for an error message.
    pub fn location(&self, i: usize) -> Location {
        let line = self.line(i);
        Location {
            path: self.path.clone(),
            line,
            query: line.is_none().then_some(i as u64),
        }
    }

    fn line(&self, i: usize) -> Option<u64> {
        let jumps = self.line_jumps.partition_point(|&(query, _)| query <= i);
        let &(query, line) = self.line_jumps[..jumps].last()?;
        Some(line + (i - query) as u64)
    }

    /// The ids of each run of `batch` queries.
    pub(crate) fn requests(&self, batch: usize) -> impl ExactSizeIterator<Item = &[u32]> + Clone {
        (0..self.len()).step_by(batch).map(move |first| {
            let end = first.saturating_add(batch).min(self.len());
            &self.ids[index(self.offsets[first])..index(self.offsets[end])]
        })
    }

    fn rows_named(&self) -> u64 {
        self.ids.iter().max().map_or(0, |&id| u64::from(id) + 1)
    }

    /// The first id that `wanted` accepts, and its query.
    pub(crate) fn find(&self, wanted: impl Fn(u64) -> bool) -> Option<(u64, usize)> {
        let position = self.ids.iter().position(|&id| wanted(id.into()))?;
        let query = self
            .offsets
            .partition_point(|&start| start <= position as u64)
            - 1;
        Some((self.ids[position].into(), query))
    }

    /// Refuses the first id at or past `rows`.
    pub(crate) fn check_ids(&self, rows: u64) -> Result<(), Error> {
        let Some((id, query)) = self.find(|id| id >= rows) else {
            return Ok(());
        };
        let hint = if query == 0 && self.resembles_maxembed() {
            "; if this line is a MaxEmbed header, its counts do not fit the file, which may be cut short"
        } else if id == rows && self.rows == rows + 1 && !self.ids.contains(&0) {
            "; ids start at 0, and this log's seem to start at 1"
        } else {
            ""
        };
        Err(Error::IdOutOfRange {
            at: self.location(query),
            id,
            rows,
            hint,
        })
    }
}

impl fmt::Debug for QueryLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryLog")
            .field("path", &self.path)
            .field("format", &self.format)
            .field("queries", &self.len())
            .field("ids", &self.ids.len())
            .field("rows", &self.rows)
            .finish_non_exhaustive()
    }
}
