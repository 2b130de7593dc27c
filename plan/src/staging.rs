//! Output files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

use tempfile::NamedTempFile;

/// Writes a synced file beside `path`, which is deleted unless it is given that name.
pub(crate) fn stage(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<NamedTempFile> {
    // A rename would put the new file in place of a device or a pipe.
    if fs::metadata(path).is_ok_and(|old| !old.is_file()) {
        return Err(io::Error::other("it exists and is not a regular file"));
    }
    let folder = path
        .parent()
        .ok_or_else(|| io::Error::other("it is not a file name"))?;
    // Created by hand so that the umask decides who may read it, as for any other output.
    let file = tempfile::Builder::new()
        .prefix(".tilefeed-")
        .make_in(folder, |name| File::create_new(name))?;
    let mut out = BufWriter::with_capacity(1 << 16, file.as_file());
    fill(&mut out)?;
    out.into_inner()?.sync_all()?;
    Ok(file)
}
