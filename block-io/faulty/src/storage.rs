//! The disk as the program sees it: files, locks and renames.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilefeed_block_io::{File, Queue, QueueOptions, Storage};

use crate::dice::{Operation, Verdict, failure};
use crate::disk::{Disk, Kind, State};
use crate::queue::FaultyQueue;

#[derive(Debug)]
pub(crate) struct Handle {
    disk: Disk,
    pub(crate) node: u64,
    /// Only the holder of the lock may write.
    pub(crate) has_lock: bool,
    /// Where a new file is to be published.
    destination: Option<PathBuf>,
}

impl Disk {
    fn handle(&self, state: &mut State, number: u64, has_lock: bool) -> io::Result<Handle> {
        let node = state.node(number);
        if has_lock && std::mem::replace(&mut node.is_locked, true) {
            return Err(ErrorKind::WouldBlock.into());
        }
        node.handles += 1;
        state.dice.tally.open_files += 1;
        Ok(Handle {
            disk: self.clone(),
            node: number,
            has_lock,
            destination: None,
        })
    }

    fn existing(&self, path: &Path, has_lock: bool) -> io::Result<Handle> {
        let state = &mut *self.lock();
        let number = *state.names.get(path).ok_or(ErrorKind::NotFound)?;
        state.dice.allow(Operation::Ask, Some(number))?;
        self.handle(state, number, has_lock)
    }
}

impl Storage for Disk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(self.existing(path, false)?))
    }

    fn list(&self, path: &Path) -> io::Result<Option<Vec<OsString>>> {
        let state = self.lock();
        let inside = state.names.keys().filter(|it| it.parent() == Some(path));
        let names = Vec::from_iter(inside.filter_map(|it| Some(it.file_name()?.to_owned())));
        Ok((!names.is_empty()).then_some(names))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut state = self.lock();
        if (state.names.get(path)).is_some_and(|number| state.nodes[number].kind == Kind::Device) {
            drop(state);
            return Ok(Arc::new(self.existing(path, true)?));
        }
        state.dice.allow(Operation::Change, None)?;
        let number = state.add(Kind::File, Vec::new());
        let mut handle = self.handle(&mut state, number, true)?;
        handle.destination = Some(path.to_owned());
        Ok(Arc::new(handle))
    }

    fn edit(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let handle = self.existing(path, true)?;
        self.lock().sync_folder()?;
        Ok(Arc::new(handle))
    }

    fn publish(&self, file: &dyn File) -> io::Result<()> {
        let handle: &Handle = <dyn Any>::downcast_ref(file).ok_or(ErrorKind::InvalidInput)?;
        let state = &mut *self.lock();
        let writes = state.node(handle.node).medium.writes;
        state.sync(handle.node, writes)?;
        let Some(path) = &handle.destination else {
            return Ok(());
        };
        state.dice.allow(Operation::Change, None)?;
        state.names.insert(path.clone(), handle.node);
        state.sync_folder()
    }

    fn queue(&self, files: &[Arc<dyn File>], options: QueueOptions) -> io::Result<Box<dyn Queue>> {
        self.lock().dice.allow(Operation::Ask, None)?;
        let own = |file: &Arc<dyn File>| {
            let file: Arc<dyn Any + Send + Sync> = file.clone();
            file.downcast().map_err(|_| ErrorKind::InvalidInput)
        };
        let files = files.iter().map(own).collect::<Result<_, _>>()?;
        Ok(Box::new(FaultyQueue::new(self, files, options)?))
    }
}

impl State {
    /// Makes the first `writes` writes of a file durable.
    pub(crate) fn sync(&mut self, number: u64, writes: u64) -> io::Result<()> {
        let verdict = self.dice.judge(Operation::Change, Some(number));
        let medium = &mut self.nodes.get_mut(&number).expect("it is open").medium;
        match verdict {
            Verdict::Sound => medium.sync(writes),
            // The process ended before the sync began, and so gave up on nothing.
            _ if self.dice.has_halted() => {}
            _ => medium.fail_sync(writes, &mut self.dice.rng),
        }
        (verdict == Verdict::Sound)
            .then_some(())
            .ok_or_else(failure)
    }

    fn sync_folder(&mut self) -> io::Result<()> {
        self.dice.allow(Operation::Change, None)?;
        self.synced_names.clone_from(&self.names);
        self.sweep();
        Ok(())
    }
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        let mut state = self.disk.lock();
        state.dice.allow(Operation::Ask, Some(self.node))?;
        Ok(state.node(self.node).medium.len() as u64)
    }

    fn is_device(&self) -> bool {
        self.disk.lock().node(self.node).kind == Kind::Device
    }

    fn is_at(&self, path: &Path) -> bool {
        self.disk.lock().names.get(path) == Some(&self.node)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        assert!(self.has_lock, "the file was opened read-only");
        let (mut state, len) = (self.disk.lock(), position(len));
        state.dice.allow(Operation::Change, Some(self.node))?;
        state.grow(self.node, len)?;
        let node = state.node(self.node);
        if node.kind != Kind::Device {
            node.medium.resize(len);
        }
        Ok(())
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let (mut state, offset) = (self.disk.lock(), position(offset));
        state.dice.allow(Operation::Ask, Some(self.node))?;
        let medium = &state.node(self.node).medium;
        if !medium.can_read(offset, bytes.len()) {
            return Err(failure());
        }
        let is_whole = medium.read(offset, bytes) == bytes.len();
        is_whole
            .then_some(())
            .ok_or(ErrorKind::UnexpectedEof.into())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut state = self.disk.lock();
        let node = state.node(self.node);
        node.handles -= 1;
        node.is_locked &= !self.has_lock;
        state.dice.tally.open_files -= 1;
        state.sweep();
    }
}

/// Leaves room to add a length.
pub(crate) fn position(offset: u64) -> usize {
    usize::try_from(offset).map_or(usize::MAX / 2, |offset| offset.min(usize::MAX / 2))
}
