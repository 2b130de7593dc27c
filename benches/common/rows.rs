//! A table whose every row follows from its id, so that any answer can be checked.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use rand::{Rng, SeedableRng};
use tilefeed::{Codec, RowFormat, Source, npy_header};

use super::sample::Random;

pub(crate) const WIDTH: usize = 64;
pub(crate) const ROW_BYTES: usize = 4 * WIDTH;

/// Random values, so that nothing between here and the medium can compress them.
pub(crate) fn row(id: u64) -> [f32; WIDTH] {
    let mut random = Random::seed_from_u64(id);
    std::array::from_fn(|_| random.random())
}

/// Writes a `.npy` file of this many rows, and syncs it.
pub(crate) fn write(path: &Path, rows: u64) -> Result<Source> {
    let header = npy_header(RowFormat::new(Codec::F32, WIDTH)?, rows)?;
    write_after(&header, path, rows)?;
    Ok(Source::open(path, None)?)
}

/// The same with any header, or none.
pub(crate) fn write_after(header: &[u8], path: &Path, rows: u64) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
    out.write_all(header)?;
    for id in 0..rows {
        out.write_all(row(id).map(f32::to_le_bytes).as_flattened())?;
    }
    Ok(out.into_inner()?.sync_all()?)
}
