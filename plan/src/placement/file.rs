//! MaxEmbed's placement file, `u64 C, u64 T, i32 start[C], i32 count[C], i32 page[T]` in
//! little-endian order, and the list of pinned ids beside it.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use tilefeed_block_io::WholeFile;

use super::{MAX_COPIES, Placement};
use crate::{Error, Location, LogFormat, LogOptions, QueryLog, index, memory, narrow};

/// The list of pinned ids that is read and written with the placement at `path`.
pub fn pinned_path(path: &Path) -> PathBuf {
    path.with_added_extension("pinned")
}

pub(super) fn read(path: &Path) -> Result<Placement, Error> {
    let malformed = |cause: String| Location::file(path).malformed(cause);
    let file = File::open(path).map_err(Error::reading(path))?;
    let metadata = file.metadata().map_err(Error::reading(path))?;
    if !metadata.is_file() {
        return Err(malformed("a placement must be a regular file".into()));
    }
    let bytes = metadata.len();
    if bytes < 16 {
        return Err(malformed(format!(
            "not a placement: {bytes} bytes are too few for its header"
        )));
    }
    let mut input = BufReader::with_capacity(1 << 16, file);
    let mut header = [[0; 8]; 2];
    input
        .read_exact(header.as_flattened_mut())
        .map_err(Error::reading(path))?;
    let [rows, total] = header.map(u64::from_le_bytes);
    if rows.max(total) > MAX_COPIES as u64 {
        return Err(malformed(format!(
            "not a placement: its header claims {rows} rows and {total} copies; the limit is {MAX_COPIES}"
        )));
    }
    let needed = 16 + 8 * rows + 4 * total;
    if needed != bytes {
        return Err(malformed(format!(
            "cut short, or not a placement: {rows} rows and {total} copies need {needed} bytes, not {bytes}"
        )));
    }

    // The file's three lists, the placement's two, and a count for each page.
    let claim = memory::claim(index(12 * (rows + total)));
    claim.map_err(|cause| Location::file(path).short(cause))?;

    let mut next = |count| words(&mut input, index(count)).map_err(Error::reading(path));
    let (firsts, counts, pages) = (next(rows)?, next(rows)?, next(total)?);
    let mut starts = Vec::with_capacity(firsts.len() + 1);
    let mut copies = Vec::with_capacity(pages.len());
    starts.push(0);
    for (row, (first, count)) in firsts.into_iter().zip(counts).enumerate() {
        // Lists that overlap could otherwise add up to far more than the file holds.
        let own = pages
            .get(first as usize..)
            .and_then(|rest| rest.get(..count as usize));
        let Some(own) = own.filter(|own| copies.len() + own.len() <= pages.len()) else {
            return Err(malformed(format!(
                "row {row} claims {count} pages from position {first}, but the file lists {total} in all"
            )));
        };
        copies.extend_from_slice(own);
        starts.push(narrow(copies.len()));
    }
    Placement::new(starts, copies, read_pinned(&pinned_path(path), rows)?).map_err(malformed)
}

fn words(input: &mut impl Read, count: usize) -> io::Result<Vec<u32>> {
    let mut words = vec![[0; 4]; count];
    input.read_exact(words.as_flattened_mut())?;
    Ok(words.into_iter().map(u32::from_le_bytes).collect())
}

fn read_pinned(path: &Path, rows: u64) -> Result<Vec<u32>, Error> {
    use io::ErrorKind::{InvalidFilename, NotFound};
    match LogOptions::new()
        .rows(rows)
        .format(LogFormat::Plain)
        .read(path)
    {
        Err(Error::Io { cause, .. }) if matches!(cause.kind(), NotFound | InvalidFilename) => {
            Ok(Vec::new())
        }
        list => list.map(QueryLog::into_ids),
    }
}

pub(super) fn write(placement: &Placement, path: &Path) -> Result<(), Error> {
    let pinned_path = pinned_path(path);
    let mut pages = WholeFile::stage(path, |out| {
        out.write_all(&u64::from(placement.rows()).to_le_bytes())?;
        out.write_all(&(placement.copies.len() as u64).to_le_bytes())?;
        let firsts = placement.starts.windows(2).map(|span| span[0]);
        let counts = placement.starts.windows(2).map(|span| span[1] - span[0]);
        let mut words = firsts.chain(counts).chain(placement.copies.iter().copied());
        words.try_for_each(|word| out.write_all(&word.to_le_bytes()))
    })
    .map_err(Error::writing(path))?;
    let mut pinned = (!placement.pinned.is_empty())
        .then(|| {
            WholeFile::stage(&pinned_path, |out| {
                placement
                    .pinned
                    .iter()
                    .try_for_each(|id| writeln!(out, "{id}"))
            })
        })
        .transpose()
        .map_err(Error::writing(&pinned_path))?;

    // Two files cannot change at once. In this order a crash may leave a placement without its
    // list, which gives the same rows, but never with another placement's.
    let old_list = match &pinned {
        Some(staged) => staged.target().to_owned(),
        None => pinned_path.clone(),
    };
    if old_list.is_symlink() || old_list.exists() {
        pages = pages.sync().map_err(Error::writing(path))?;
        pinned = (pinned.map(WholeFile::sync).transpose()).map_err(Error::writing(&pinned_path))?;
        fs::remove_file(old_list).map_err(Error::writing(&pinned_path))?;
    }
    pages.commit().map_err(Error::writing(path))?;
    if let Some(pinned) = pinned {
        pinned.commit().map_err(Error::writing(&pinned_path))?;
    }
    Ok(())
}
