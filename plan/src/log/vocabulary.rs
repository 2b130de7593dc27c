//! Which row each name stands for.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tilefeed_block_io::WholeFile;

use super::input::{self, Contents, Lines, Sample};
use super::records::{Delimiter, Records};
use super::{json, word};
use crate::{Error, Location, memory};

/// What a header may call the column of rows. `id` is as often a name.
const ROW_COLUMNS: [&str; 3] = ["row", "index", "idx"];
const TITLE_LINES_MAX: usize = 8;
/// A JSON object is often written on one line.
const JSON_LINE_BYTES_MAX: usize = 256 << 20;

/// The line that names the columns of a vocabulary which is a table.
struct Header {
    line: u64,
    delimiter: Delimiter,
    columns: usize,
    row_column: usize,
}

impl Header {
    fn at(line: &(u64, String), sample: &Sample) -> Option<Self> {
        let delimiter = Delimiter::guess(std::slice::from_ref(line));
        let mut lines = sample.lines();
        lines.skip_to(line.0 - 1).ok()?;
        let mut record = Records::new(lines, &delimiter);
        record.next().ok()?;
        let is_row = |cell: &[u8]| {
            ROW_COLUMNS
                .iter()
                .any(|it| cell.eq_ignore_ascii_case(it.as_bytes()))
        };
        let (columns, row_column) = (record.filled().len(), record.filled().position(is_row)?);
        // Further down, a name such as `front,row` must not turn a list into a table.
        let is_first = sample.filled_lines()[0].0 == line.0;
        let heads_numbers = matches!(record.next(), Ok(true))
            && record.filled().len() == columns
            && word::decimal(record.cell(row_column)).is_some();
        let is_header =
            columns > 1 && delimiter != Delimiter::Blanks && (is_first || heads_numbers);
        is_header.then_some(Self {
            line: line.0,
            delimiter,
            columns,
            row_column,
        })
    }
}

/// The row of each name. Names are compared byte for byte, without the blanks around them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Vocabulary {
    rows_by_name: IndexMap<Box<[u8]>, u32, RandomState>,
    rows: u64,
}

impl Vocabulary {
    /// Reads a file in one of three forms:
    ///
    /// - a name on each line, where the first line is row 0;
    /// - CSV or TSV with a header and two columns, one of them called `row`, `index` or `idx`;
    /// - a JSON object from names to rows.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is in none of these forms, or gives a name two rows.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = File::open(path).map_err(Error::reading(path))?;
        let (Contents::Text(mut lines), _) = input::open(Box::new(file), path)? else {
            return Err(Location::file(path).malformed("a vocabulary must be text"));
        };
        let sample = lines.sample()?;
        let first_lines = sample.filled_lines();
        let Some((_, first)) = first_lines.first() else {
            return Err(Location::file(path).malformed("the vocabulary is empty"));
        };
        if first.trim() == "{" || first.starts_with('{') && first.contains("\":") {
            return Self::read_json(lines);
        }
        // Taken for a list, a table under a title would give names that match nothing.
        let mut tops = first_lines.iter().take(TITLE_LINES_MAX + 1);
        let Some(header) = tops.find_map(|line| Header::at(line, &sample)) else {
            return Self::read_list(lines);
        };
        if header.columns > 2 {
            return Err(Location::line(path, header.line).malformed(format!(
                "a vocabulary has two columns, a name and a row, and this has {}; remove the others",
                header.columns
            )));
        }
        lines.skip_to(header.line)?;
        let records = Records::new(lines, &header.delimiter);
        Self::read_table(records, header.row_column, path)
    }

    fn read_list(mut lines: Lines) -> Result<Self, Error> {
        let (mut vocabulary, mut text, mut blank) = (Self::default(), Vec::new(), None);
        while lines.next(&mut text)? {
            let (name, at) = (word::trim(&text), |line| Location::line(lines.path, line));
            if name.is_empty() {
                blank.get_or_insert(lines.line);
            } else if let Some(line) = blank {
                return Err(at(line).malformed(
                    "a blank line may or may not be a row; remove it, or give the row a name",
                ));
            } else {
                let room = vocabulary.reserve(1, name.len());
                room.map_err(|cause| at(lines.line).short(cause))?;
                let added = vocabulary.insert(name, lines.line - 1);
                added.map_err(|cause| at(lines.line).malformed(cause))?;
            }
        }
        Ok(vocabulary)
    }

    fn read_table(mut record: Records, column: usize, path: &Path) -> Result<Self, Error> {
        let mut vocabulary = Self::default();
        while record.next()? {
            let room = vocabulary.reserve(1, record.cell(1 - column).len());
            room.map_err(|cause| Location::line(path, record.line).short(cause))?;
            let added = match (record.filled().len(), word::decimal(record.cell(column))) {
                (0, _) => Ok(()),
                (2, Some(row)) => vocabulary.insert(record.cell(1 - column), row),
                _ => Err("expected a name and a row number".into()),
            };
            added.map_err(|cause| Location::line(path, record.line).malformed(cause))?;
        }
        Ok(vocabulary)
    }

    fn read_json(mut lines: Lines) -> Result<Self, Error> {
        let path = lines.path;
        let refuse = |cause| Location::file(path).malformed(cause);
        let short = |cause| Location::file(path).short(cause);
        let (mut text, mut line) = (Vec::new(), Vec::new());
        while lines.next_within(&mut line, JSON_LINE_BYTES_MAX)? {
            memory::reserve(&mut text, line.len() + 1).map_err(short)?;
            text.append(&mut line);
            text.push(b'\n');
        }
        drop(line);
        memory::claim(json::parsed_bytes(&text)).map_err(short)?;
        let object: serde_json::Map<_, _> = serde_json::from_slice(&text).map_err(|error| {
            refuse(format!(
                "expected a JSON object from names to rows: {error}"
            ))
        })?;
        let mut vocabulary = Self::default();
        vocabulary
            .reserve(object.len(), text.len())
            .map_err(short)?;
        for (name, row) in object {
            let name = word::trim(name.as_bytes());
            let row = row
                .as_u64()
                .ok_or_else(|| format!("{} has no row number", word::shown(name)));
            row.and_then(|row| vocabulary.insert(name, row))
                .map_err(refuse)?;
        }
        Ok(vocabulary)
    }

    /// Writes TSV with the columns `row` and `name`.
    ///
    /// # Errors
    ///
    /// If the file cannot be written. No partial file is left.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let staged = WholeFile::stage(path, |out| {
            out.write_all(b"row\tname\n")?;
            self.iter().try_for_each(|(name, row)| {
                write!(out, "{row}\t")?;
                if name.iter().any(|byte| b"\t\"\r\n".contains(byte)) {
                    let parts: Vec<_> = name.split(|&byte| byte == b'"').collect();
                    out.write_all(&[b"\"", &parts.join(&b"\"\""[..])[..], b"\""].concat())?;
                } else {
                    out.write_all(name)?;
                }
                out.write_all(b"\n")
            })
        });
        staged
            .and_then(WholeFile::commit)
            .map_err(Error::writing(path))
    }

    /// The row of `name`.
    pub fn row(&self, name: impl AsRef<[u8]>) -> Option<u32> {
        self.rows_by_name.get(name.as_ref()).copied()
    }

    /// The highest row plus one.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Each name and its row.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], u32)> + Clone {
        self.rows_by_name
            .iter()
            .map(|(name, &row)| (&name[..], row))
    }

    /// The row of `name`, which is the next one if the name is new.
    pub(super) fn number(&mut self, name: &[u8]) -> Result<u32, String> {
        match self.row(name) {
            Some(row) => Ok(row),
            None => self
                .insert(name, self.rows)
                .map(|()| self.rows_by_name[name]),
        }
    }

    /// Makes room for this many new names, of `bytes` in all.
    pub(super) fn reserve(&mut self, names: usize, bytes: usize) -> Result<(), String> {
        let known = &mut self.rows_by_name;
        memory::claim_table(known.len(), known.capacity(), names)?;
        known.reserve(names);
        memory::claim(bytes + names * memory::BOX_BYTES)
    }

    fn insert(&mut self, name: &[u8], row: u64) -> Result<(), String> {
        let row = u32::try_from(row).map_err(|_| format!("row {row} is not below 2^32"))?;
        self.rows = self.rows.max(u64::from(row) + 1);
        match self.rows_by_name.insert(name.into(), row) {
            Some(old) if old != row => Err(format!(
                "{} is both row {old} and row {row}",
                word::shown(name)
            )),
            _ => Ok(()),
        }
    }

    /// A likely reason why `name` is missing, to follow a sentence that says so; or nothing.
    #[cold]
    pub(super) fn hint(&self, name: &[u8], has_column: bool) -> String {
        let names = || self.iter().map(|(name, _)| name);
        let parts = |text: &[u8], mark: u8| {
            Vec::from_iter(
                text.split(|&it| it == mark)
                    .map(|it| word::trim(it).to_vec()),
            )
        };
        let is_list = |&mark: &u8| {
            parts(name, mark)
                .iter()
                .all(|part| self.row(part).is_some())
        };
        let holds_it = |known: &&[u8]| {
            b",;\t"
                .iter()
                .any(|&mark| parts(known, mark).iter().any(|it| it == name))
        };
        if let Some(known) = names().find(|known| known.eq_ignore_ascii_case(name)) {
            format!(", though {} is", word::shown(known))
        } else if let Some(mark) = b"|,; ".iter().copied().find(is_list) {
            format!(
                "; if it is a list, pass --list-separator '{}'",
                char::from(mark)
            )
        } else if let Some(known) = names().find(holds_it) {
            format!(
                ", which has the line {}; one with two columns needs a header such as `name,row`",
                word::shown(known)
            )
        } else if !has_column && names().all(|known| known.contains(&b'=')) {
            ", whose names are those of --id-space column".into()
        } else {
            String::new()
        }
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vocabulary")
            .field("names", &self.rows_by_name.len())
            .field("rows", &self.rows)
            .finish()
    }
}
