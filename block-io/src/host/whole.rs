//! Outputs that are written from start to end.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::draft::Draft;

/// A buffered file that takes the place of a path, or of the file that it links to, whole and
/// durable. Unless it is committed it leaves nothing behind.
#[derive(Debug)]
#[must_use = "it appears only when it is committed"]
pub struct WholeFile {
    draft: Draft,
    file: BufWriter<File>,
}

impl WholeFile {
    /// Starts an empty file.
    ///
    /// # Errors
    /// If `path` is something other than a regular file, or its folder takes no new file.
    pub fn create(path: &Path) -> io::Result<Self> {
        let (draft, file) = Draft::new(path)?;
        let file = BufWriter::with_capacity(1 << 16, file);
        Ok(Self { draft, file })
    }

    /// Starts a file, and hands the system all that `fill` writes.
    ///
    /// # Errors
    /// As [`WholeFile::create`], or if a write fails.
    pub fn stage(path: &Path, fill: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<Self> {
        let mut file = Self::create(path)?;
        fill(&mut file)?;
        file.flush()?;
        Ok(file)
    }

    /// The name that it will have, at the end of any links.
    pub fn target(&self) -> &Path {
        self.draft.target()
    }

    /// Learns now of the failures that a file system may keep back until the commit.
    ///
    /// # Errors
    /// If what was written cannot be made durable.
    pub fn sync(mut self) -> io::Result<Self> {
        self.flush()?;
        self.file.get_ref().sync_data()?;
        Ok(self)
    }

    /// Syncs the file, gives it its name, and syncs its folder.
    ///
    /// # Errors
    /// If one of those fails. After the last alone the file has its name.
    pub fn commit(self) -> io::Result<()> {
        self.draft.publish(&self.file.into_inner()?)
    }
}

impl Write for WholeFile {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
