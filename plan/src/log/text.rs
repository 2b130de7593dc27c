//! Splits text into lines of ids, a block at a time, so that a line may have any length.

use std::io::{self, Read};
use std::mem;
use std::path::Path;

use super::QueryLog;
use super::sniff::TextEncoding;
use crate::{Error, Location};

const BLOCK_BYTES: u64 = 1 << 16;
/// No id is this long, and a message quotes no more.
const LONGEST_WORD: usize = 48;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A text file's lines, before it is known whether the first is a header.
pub(super) struct Lines {
    /// One query for each line that holds a number.
    pub(super) log: QueryLog,
    /// The first such line in full: a header's counts may not fit an id.
    pub(super) first: Vec<u64>,
    /// How many lines there are, blank ones too.
    pub(super) count: u64,
}

pub(super) fn read(
    mut input: impl Read,
    encoding: TextEncoding,
    path: &Path,
) -> Result<Lines, Error> {
    let mut parser = Parser::new(path);
    let mut block = Vec::new();
    loop {
        block.clear();
        (&mut input)
            .take(BLOCK_BYTES)
            .read_to_end(&mut block)
            .map_err(Error::reading(path))?;
        match encoding {
            _ if block.is_empty() => return parser.finish(),
            TextEncoding::Utf8 => parser.feed(&block)?,
            TextEncoding::Utf16(unit) => {
                let (units, odd_byte) = block.as_chunks();
                if !odd_byte.is_empty() {
                    let cause = io::Error::other("the UTF-16 text ends inside a character");
                    return Err(Error::reading(path)(cause));
                }
                // A surrogate pair cut by the block's end is no digit, so the loss changes nothing.
                let units: Vec<u16> = units.iter().copied().map(unit).collect();
                parser.feed(String::from_utf16_lossy(&units).as_bytes())?;
            }
        }
    }
}

/// What stands between two ids of a line. A file keeps to one kind, because a second kind means
/// that some marks are not separators: `1,234 5`, `1,5;2` and `"1,234",5` each hold two numbers.
#[derive(Clone, Copy, PartialEq)]
struct Gap {
    mark: u8,
    quoted: bool,
}

impl Gap {
    const BLANK: Self = Self {
        mark: b' ',
        quoted: false,
    };

    fn describe(self) -> String {
        let mark = match self.mark {
            b',' => "commas",
            b';' => "semicolons",
            _ => "blanks",
        };
        format!("{mark}{}", if self.quoted { " inside quotes" } else { "" })
    }
}

struct Parser<'a> {
    path: &'a Path,
    lines: Lines,
    /// The start of a word that the last block cut.
    carry: Vec<u8>,
    last_byte: u8,
    ids_in_line: usize,
    last_query_line: Option<u64>,
    quoted: bool,
    gap: Gap,
    usual_gap: Option<(Gap, u64)>,
}

impl<'a> Parser<'a> {
    fn new(path: &'a Path) -> Self {
        Self {
            path,
            lines: Lines {
                log: QueryLog::empty(Some(path)),
                first: Vec::new(),
                count: 0,
            },
            carry: Vec::new(),
            last_byte: b'\n',
            ids_in_line: 0,
            last_query_line: None,
            quoted: false,
            gap: Gap::BLANK,
            usual_gap: None,
        }
    }

    fn line(&self) -> u64 {
        self.lines.count + 1
    }

    fn fail(&self, cause: String) -> Error {
        Location::line(self.path, self.line()).malformed(cause)
    }

    fn feed(&mut self, mut text: &[u8]) -> Result<(), Error> {
        let ends_word =
            |byte: &u8| matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | b',' | b';' | b'"');
        while let Some(end) = text.iter().position(ends_word) {
            if !self.carry.is_empty() {
                let word = [&mem::take(&mut self.carry), &text[..end]].concat();
                self.word(&word)?;
            } else if end > 0 {
                self.word(&text[..end])?;
            }
            self.mark(text[end])?;
            text = &text[end + 1..];
        }
        self.carry.extend_from_slice(text);
        if self.carry.len() > LONGEST_WORD {
            return Err(self.not_an_id(&self.carry));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Lines, Error> {
        if !self.carry.is_empty() || !matches!(self.last_byte, b'\n' | b'\r') {
            self.feed(b"\n")?;
        }
        Ok(self.lines)
    }

    fn mark(&mut self, byte: u8) -> Result<(), Error> {
        match (mem::replace(&mut self.last_byte, byte), byte) {
            (b'\r', b'\n') => {}
            (_, b'\r' | b'\n') => self.end_line()?,
            (_, b'"') => self.quoted = !self.quoted,
            (_, b',' | b';') => {
                self.gap = Gap {
                    mark: byte,
                    quoted: self.quoted,
                }
            }
            _ if self.gap.mark == b' ' => self.gap.quoted = self.quoted,
            _ => {}
        }
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), Error> {
        if self.quoted {
            return Err(self.fail("a quote is not closed; keep each query on one line".into()));
        }
        if mem::take(&mut self.ids_in_line) > 0 {
            let line = self.line();
            let log = &mut self.lines.log;
            if self.last_query_line.replace(line) != Some(line - 1) {
                log.line_jumps.push((log.len(), line));
            }
            log.offsets.push(log.ids.len() as u64);
        }
        self.lines.count += 1;
        Ok(())
    }

    fn word(&mut self, word: &[u8]) -> Result<(), Error> {
        self.last_byte = b'0';
        // Files that were joined end to end have a mark at the start of each part.
        let word = word.strip_prefix(BYTE_ORDER_MARK).unwrap_or(word);
        if word.is_empty() {
            return Ok(());
        }
        let value = number(word).ok_or_else(|| self.not_an_id(word))?;
        let gap = mem::replace(&mut self.gap, Gap::BLANK);
        if self.ids_in_line > 0 {
            self.check_gap(gap, value)?;
        }
        let may_be_header = self.lines.log.is_empty() && self.ids_in_line < 4;
        if may_be_header {
            self.lines.first.push(value);
        }
        let id = match u32::try_from(value) {
            Ok(id) => id,
            Err(_) if may_be_header => u32::MAX,
            Err(_) => return Err(self.fail(too_large(value))),
        };
        self.lines.log.ids.push(id);
        self.ids_in_line += 1;
        Ok(())
    }

    fn check_gap(&mut self, gap: Gap, value: u64) -> Result<(), Error> {
        let line = self.line();
        let (usual, since) = *self.usual_gap.get_or_insert((gap, line));
        // Blanks are never part of a number here, so quotes around them change nothing.
        if gap == usual || (gap.mark, usual.mark) == (b' ', b' ') {
            return Ok(());
        }
        Err(self.fail(format!(
            "ids are separated by {} before {value}, but by {} on line {since}; use one separator, \
             and write ids with no thousands or decimal marks",
            gap.describe(),
            usual.describe(),
        )))
    }

    #[cold]
    fn not_an_id(&self, word: &[u8]) -> Error {
        let word = String::from_utf8_lossy(&word[..word.len().min(LONGEST_WORD)]);
        let shown = word.escape_debug();
        self.fail(if word.bytes().all(|byte| byte.is_ascii_digit()) {
            too_large(shown)
        } else if word == "-1" || word == "-2" {
            format!("id {word} is negative; if it is padding or an SPMF separator, remove it")
        } else if word.parse::<i128>().is_ok_and(i128::is_negative) {
            format!("id {word} is negative; ids are row numbers from 0")
        } else if word.parse::<f64>().is_ok_and(f64::is_finite) {
            format!("`{word}` is not an id; write ids as whole numbers, in digits alone")
        } else if word.starts_with(['[', '{', '(']) {
            format!("`{shown}` is not an id; remove the brackets, and leave one list of ids a line")
        } else if self.lines.log.ids.is_empty() {
            format!(
                "`{shown}` is not an id; remove this line if it is a header or a title, or replace \
                 item names with their row numbers"
            )
        } else {
            format!("`{shown}` is not an id; a line holds only row numbers, such as `3 17 42`")
        })
    }
}

pub(super) fn too_large(id: impl std::fmt::Display) -> String {
    format!(
        "id {id} is out of range: ids are row numbers below 2^32, so map keys or hashes to rows first"
    )
}

fn number(word: &[u8]) -> Option<u64> {
    if word.len() > LONGEST_WORD {
        return None;
    }
    digits(word).or_else(|| whole_float(str::from_utf8(word).ok()?))
}

fn digits(word: &[u8]) -> Option<u64> {
    word.first()?;
    word.iter().try_fold(0u64, |value, &byte| {
        let digit = byte.is_ascii_digit().then(|| byte - b'0')?;
        value.checked_mul(10)?.checked_add(digit.into())
    })
}

/// Pandas may save 17 as `17.0`, and NumPy as `1.700000e+01`; those can mean nothing else. But
/// `17.000` may be thousands, and `1.7e+05` may have been rounded.
#[cold]
fn whole_float(word: &str) -> Option<u64> {
    let Some((mantissa, exponent)) = word.split_once(['e', 'E']) else {
        return digits(word.strip_suffix(".0")?.as_bytes());
    };
    let (units, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (shifted, rest) = fraction.split_at_checked(exponent.parse().ok()?)?;
    rest.bytes()
        .all(|digit| digit == b'0')
        .then(|| digits([units, shifted].concat().as_bytes()))?
}
