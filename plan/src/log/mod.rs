//! Query logs: the ids of past lookups, and the forms in which files hold them.
//!
//! ```text
//! input -+- binary --------------------------------+-> QueryLog
//!        +- text -+- layout -+- plain, maxembed ---+
//!        |        |          +- records -+         |
//!        |        +- json ---------------+-> builder, numbering
//!        +- parquet ---------------------+
//! ```

mod binary;
mod builder;
mod cell;
mod columns;
mod delimited;
mod doubts;
mod input;
mod json;
mod layout;
mod maxembed;
mod numbering;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod plain;
mod records;
mod vocabulary;
mod word;

use std::fmt;
use std::path::{Path, PathBuf};

pub use self::options::{IdSpace, Ids, LogOptions};
pub use self::vocabulary::Vocabulary;
use crate::{Error, Location, index, memory};

/// The form in which a file held its queries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// One query a line, as bare row numbers. Also what a log built in memory reports.
    Plain,
    /// MaxEmbed's header, then one query a line.
    MaxEmbedText,
    /// MaxEmbed's counts, offsets and ids.
    MaxEmbedBinary,
    /// Lines of cells: CSV, TSV and the like.
    Delimited,
    /// SPMF's sequences, with -1 after an itemset and -2 at the end. A sequence is a query.
    Spmf,
    /// A JSON array or object on each line.
    JsonLines,
    /// Parquet, with the feature `parquet`.
    Parquet,
}

impl fmt::Display for LogFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain text",
            Self::MaxEmbedText => "MaxEmbed text",
            Self::MaxEmbedBinary => "MaxEmbed binary",
            Self::Delimited => "CSV or TSV",
            Self::Spmf => "SPMF",
            Self::JsonLines => "JSON Lines",
            Self::Parquet => "Parquet",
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
    keys: Option<Vec<u64>>,
    vocabulary: Option<Vocabulary>,
    doubts: Vec<String>,
}

impl QueryLog {
    /// Reads a log in any of the forms of [`LogFormat`], in one pass, so `path` may be a pipe.
    ///
    /// `rows` is the table's row count, where the caller knows it. [`LogOptions`] can say more.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, holds anything but ids, or holds an id at or past `rows`.
    pub fn read(path: impl AsRef<Path>, rows: Option<u64>) -> Result<Self, Error> {
        LogOptions::new().rows(rows).read(path)
    }

    /// Whether this plain log starts with what could be the header of a MaxEmbed log that was cut
    /// short.
    #[doc(hidden)]
    pub fn resembles_maxembed(&self) -> bool {
        self.format == LogFormat::Plain && !self.is_empty() && maxembed::resembles(self)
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
            keys: None,
            vocabulary: None,
            doubts: Vec::new(),
        }
    }

    /// Makes room for this many more queries and ids.
    #[inline]
    fn reserve(&mut self, queries: usize, ids: usize) -> Result<(), String> {
        memory::reserve(&mut self.ids, ids)?;
        memory::reserve(&mut self.offsets, queries)?;
        memory::reserve(&mut self.line_jumps, queries)
    }

    pub(crate) fn into_ids(self) -> Vec<u32> {
        self.ids
    }

    /// Makes a query of the ids since the last one.
    #[inline]
    fn end_query(&mut self, line: Option<u64>) {
        if let Some(line) = line {
            let follows =
                |&(query, first): &(usize, u64)| first + (self.len() - query) as u64 == line;
            if !self.line_jumps.last().is_some_and(follows) {
                self.line_jumps.push((self.len(), line));
            }
        }
        self.offsets.push(self.ids.len() as u64);
    }

    /// The same queries, from the same lines, with each id replaced by what `map` gives for it, or
    /// left out where that is `None`.
    ///
    /// ```
    /// use tilefeed_plan::{Ids, LogOptions};
    ///
    /// let log = LogOptions::new().ids(Ids::Keys).read_from(&b"900 70\n8 900\n"[..], "log")?;
    /// let (keys, table) = (log.keys().unwrap(), [8, 900]);
    /// let rows = log.map_ids(|id| Some(table.binary_search(&keys[id as usize]).ok()? as u32));
    ///
    /// assert_eq!((rows.query(0), rows.query(1)), (&[1][..], &[0, 1][..]));
    /// # Ok::<(), tilefeed_plan::Error>(())
    /// ```
    #[must_use]
    pub fn map_ids(&self, mut map: impl FnMut(u32) -> Option<u32>) -> Self {
        let mut log = Self::empty(self.path.as_deref());
        log.ids.reserve_exact(self.ids.len());
        for query in self.iter() {
            log.ids.extend(query.iter().filter_map(|&id| map(id)));
            log.end_query(None);
        }
        log.line_jumps.clone_from(&self.line_jumps);
        log.format = self.format;
        log.rows = log.rows_named();
        log
    }

    /// The key that each id stands for, if the log was read with [`Ids::Keys`].
    pub fn keys(&self) -> Option<&[u64]> {
        self.keys.as_deref()
    }

    /// The number that each name was given, if the log holds names and was read without a
    /// vocabulary.
    pub fn vocabulary(&self) -> Option<&Vocabulary> {
        self.vocabulary.as_ref()
    }

    /// What was read in one way and may have been meant in another, each with its place and the
    /// option that settles it. Show these to the user.
    pub fn doubts(&self) -> impl Iterator<Item = &str> {
        self.doubts.iter().map(String::as_str)
    }

    fn doubt(&mut self, line: Option<u64>, cause: String) {
        self.doubts.push(format!("{}: {cause}", self.place(line)));
    }

    fn doubt_title(&mut self, first: u64, last: u64) {
        let cause = format!(
            "taken for a title, and left out; --skip-lines {last} or --no-header settles it"
        );
        self.doubt(Some(first), cause);
    }

    fn place(&self, line: Option<u64>) -> Location {
        Location {
            path: self.path.clone(),
            line,
            query: None,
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
    #[doc(hidden)]
    pub fn plausible_rows(&self) -> Result<u64, Error> {
        let (rows, ids) = (self.rows, self.ids.len() as u64);
        if rows <= (16 * ids).max(1 << 25) {
            return Ok(rows);
        }
        let (at, source) = match self.find(|id| id + 1 == rows) {
            Some((id, query)) => (self.location(query), format!("id {id}")),
            None => (self.place(None), "the header".into()),
        };
        Err(at.malformed(format!(
            "{source} implies a table of {rows} rows, for a log of only {ids} ids; if that is right, \
             give the row count, and if the ids are keys or hashes, map them to row numbers with \
             --ids names or --ids hashes"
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
