//! MaxEmbed's binary log: `u64 N, u64 C, u64 offset[N + 1], u32 id[offset[N]]`, little-endian.

use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use tilefeed_block_io::WholeFile;

use super::builder::{Builder, Value};
use super::{LogFormat, LogOptions, QueryLog};
use crate::{Error, Location, index, memory};

/// `file_bytes` is `None` for a pipe. Either way, memory grows only as data arrives.
pub(super) fn read(
    input: impl Read,
    path: &Path,
    file_bytes: Option<u64>,
) -> Result<QueryLog, Error> {
    let malformed =
        |cause: String| Location::file(path).malformed(format!("the binary query log {cause}"));
    let cut_short = |error: io::Error| match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            malformed("ends before its counts say; it may be cut short".into())
        }
        _ => Error::reading(path)(error),
    };
    let short = |cause| Location::file(path).short(cause);
    // Only a file's length can vouch for a count.
    let vouched = |count: u64| file_bytes.map_or(0, |_| index(count));
    let mut input = BufReader::with_capacity(1 << 16, input);
    let mut log = QueryLog::empty(Some(path));
    log.format = LogFormat::MaxEmbedBinary;

    let mut next_u64 = || next(&mut input).map(u64::from_le_bytes).map_err(cut_short);
    let (queries, rows, _first_offset) = (next_u64()?, next_u64()?, next_u64()?);
    let index_bytes = 24 + 8 * u128::from(queries);
    if let Some(bytes) = file_bytes.filter(|&bytes| u128::from(bytes) < index_bytes) {
        return Err(malformed(format!(
            "claims {queries} queries, too many for its {bytes} bytes"
        )));
    }

    memory::reserve(&mut log.offsets, vouched(queries)).map_err(short)?;
    let mut ids = 0;
    for query in 0..queries {
        let end = next_u64()?;
        if end < ids {
            return Err(malformed(format!(
                "has offsets that go back, from {ids} to {end} at query {query}"
            )));
        }
        memory::reserve(&mut log.offsets, 1).map_err(short)?;
        log.offsets.push(end);
        ids = end;
    }
    let needed = index_bytes + 4 * u128::from(ids);
    if let Some(bytes) = file_bytes.filter(|&bytes| u128::from(bytes) != needed) {
        return Err(malformed(format!(
            "has {bytes} bytes, but its {queries} queries and {ids} ids need {needed}"
        )));
    }

    memory::reserve(&mut log.ids, vouched(ids)).map_err(short)?;
    for _ in 0..ids {
        memory::reserve(&mut log.ids, 1).map_err(short)?;
        log.ids.push(
            next(&mut input)
                .map(u32::from_le_bytes)
                .map_err(cut_short)?,
        );
    }
    if input
        .bytes()
        .next()
        .transpose()
        .map_err(Error::reading(path))?
        .is_some()
    {
        return Err(malformed(format!(
            "goes on after the last of its {ids} ids"
        )));
    }
    log.rows = rows;
    log.check_ids(rows)?;
    Ok(log)
}

/// Takes the log's numbers for what the options say they are.
pub(super) fn convert(log: QueryLog, path: &Path, options: &LogOptions) -> Result<QueryLog, Error> {
    if options.takes_whole_lines_of_rows() {
        return Ok(log);
    }
    if options.chooses_columns() || options.parts_columns() {
        return Err(Location::file(path).malformed("a binary query log has no columns to choose"));
    }
    let mut builder = Builder::new(path, log.format, options, options.ids, Vec::new())?;
    for query in log.iter() {
        for &id in query {
            builder.push(0, Value::Integer(id.into()))?;
        }
        builder.end()?;
    }
    builder.finish()
}

pub(super) fn write(log: &QueryLog, path: &Path) -> io::Result<()> {
    let staged = WholeFile::stage(path, |out| {
        for word in [log.len() as u64, log.rows].iter().chain(&log.offsets) {
            out.write_all(&word.to_le_bytes())?;
        }
        let mut ids = log.ids.iter();
        ids.try_for_each(|id| out.write_all(&id.to_le_bytes()))
    })?;
    staged.commit()
}

fn next<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}
