//! A new file that appears at its path whole or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicBool, Ordering};

use tilefeed_core::host::Process;

use super::file::wrong_kind;
use crate::error::{context, invalid};

#[derive(Debug)]
pub(super) struct Draft {
    target: PathBuf,
    folder: PathBuf,
    /// The file's name meanwhile, where it cannot go without one.
    temporary: Option<PathBuf>,
    /// Set by the first attempt to publish. There is no second, because a sync
    /// that follows a failed one can succeed with the data lost.
    spent: AtomicBool,
    process: Process,
}

impl Draft {
    pub(super) fn new(path: &Path) -> io::Result<(Self, File)> {
        let mode = replaceable(path)?;
        let target = follow_links(path::absolute(path)?)?;
        let names_folder = [&b"/"[..], b"/.", b"/.."]
            .iter()
            .any(|end| path.as_os_str().as_bytes().ends_with(end));
        let folder = match target.parent() {
            Some(folder) if !names_folder => folder.to_owned(),
            _ => return Err(invalid("it names a folder, not a regular file")),
        };
        let (temporary, file) = match nameless::create(&folder) {
            Some(file) => (None, file),
            None => {
                let mut options = OpenOptions::new();
                options.read(true).write(true).create_new(true);
                let (name, file) =
                    with_fresh_name(&folder, |name| options.open(name)).map_err(|cause| {
                        context(format!("cannot make a file in {}", folder.display()), cause)
                    })?;
                (Some(name), file)
            }
        };
        // Others get no more access than to the old file, but until it is
        // published we must be able to open it again for direct writes.
        set_mode(&file, mode.map(|mode| mode | 0o600));
        let draft = Self {
            target,
            folder,
            temporary,
            spent: AtomicBool::new(false),
            process: Process::current(),
        };
        Ok((draft, file))
    }

    /// The name that the file has, or else the one that it will have.
    pub(super) fn name(&self) -> &Path {
        self.temporary.as_ref().unwrap_or(&self.target)
    }

    pub(super) fn target(&self) -> &Path {
        &self.target
    }

    pub(super) fn publish(&self, file: &File) -> io::Result<()> {
        if self.spent.swap(true, Ordering::Relaxed) {
            return Err(invalid("a file can be published only once"));
        }
        let folder = self.put_in_place(file).inspect_err(|_| self.discard())?;
        sync_folder(&folder)
    }

    /// Returns the folder, opened while failing could still change nothing.
    fn put_in_place(&self, file: &File) -> io::Result<File> {
        set_mode(file, replaceable(&self.target)?);
        file.sync_all()
            .map_err(|cause| context("cannot sync the file", cause))?;
        let folder =
            File::open(&self.folder).map_err(|cause| context("cannot open the folder", cause))?;
        match &self.temporary {
            Some(name) => fs::rename(name, &self.target),
            None => self.link(file),
        }
        .map_err(|cause| context("cannot put the file in place", cause))?;
        Ok(folder)
    }

    fn link(&self, file: &File) -> io::Result<()> {
        match nameless::link(file, &self.target) {
            // Only a rename can replace, and it needs a name to start from.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let (name, ()) = with_fresh_name(&self.folder, |name| nameless::link(file, name))?;
                fs::rename(&name, &self.target).inspect_err(|_| drop(fs::remove_file(&name)))
            }
            result => result,
        }
    }

    fn discard(&self) {
        if let Some(name) = &self.temporary {
            let _ = fs::remove_file(name);
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // A forked child leaves the file to its parent, which is still writing it.
        if !*self.spent.get_mut() && self.process.is_current() {
            self.discard();
        }
    }
}

/// Makes it durable that `path` leads to the file that it does.
pub(super) fn sync_name(path: &Path) -> io::Result<()> {
    let mut folder = follow_links(path::absolute(path)?)?;
    folder.pop();
    match File::open(folder) {
        // Then no process of this user can have published it.
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Ok(()),
        opened => sync_folder(&opened.map_err(|cause| context("cannot open the folder", cause))?),
    }
}

fn sync_folder(folder: &File) -> io::Result<()> {
    match folder.sync_all() {
        // Some network file systems cannot sync a folder, and need not.
        Err(cause) if cause.kind() != ErrorKind::InvalidInput => {
            Err(context("cannot sync the folder", cause))
        }
        _ => Ok(()),
    }
}

/// Checks that `path` is free or a regular file, and gives that file's mode.
fn replaceable(path: &Path) -> io::Result<Option<u32>> {
    match fs::metadata(path) {
        Ok(about) if about.is_file() => Ok(Some(about.permissions().mode() & 0o777)),
        Ok(about) => Err(wrong_kind(about.file_type(), "a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn set_mode(file: &File, mode: Option<u32>) {
    if let Some(mode) = mode {
        // File systems without modes refuse, and have none to preserve.
        let _ = file.set_permissions(Permissions::from_mode(mode));
    }
}

/// Where a file that is written to `path` goes. A link to a bigger disk must put
/// the file on that disk, even if the link dangles for now.
///
/// # Errors
/// If the links form a loop.
pub fn follow_links(mut path: PathBuf) -> io::Result<PathBuf> {
    const MOST_LINKS: usize = 40;
    for _ in 0..=MOST_LINKS {
        let Ok(next) = fs::read_link(&path) else {
            return Ok(path);
        };
        path.pop();
        path.push(next);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

/// Calls `make` with hidden names in `folder` until one is not taken.
fn with_fresh_name<T>(
    folder: &Path,
    make: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<(PathBuf, T)> {
    let mut attempt = 0u64;
    loop {
        let name = folder.join(format!(".tilefeed-{}-{attempt}.tmp", process::id()));
        match make(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
            result => return Ok((name, result?)),
        }
    }
}

/// Files with no name, which the kernel frees however the process ends.
#[cfg(target_os = "linux")]
mod nameless {
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, linkat};

    use crate::host::file::proc_path;

    /// `None` if the file system has no such files, or `link` could not work.
    pub(super) fn create(folder: &Path) -> Option<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(libc::O_TMPFILE);
        let file = options.open(folder).ok()?;
        proc_path(&file).exists().then_some(file)
    }

    pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
        linkat(CWD, proc_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW).map_err(Into::into)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub(super) fn create(_: &Path) -> Option<File> {
        None
    }

    pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
