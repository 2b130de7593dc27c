//! Commits batches of updates.

use std::io;
use std::sync::Arc;

use tilefeed_block_io::Queue;
use tilefeed_core::host::Process;
use tilefeed_plan::Placement;
use tracing::{debug_span, info_span};

use super::compact::Compaction;
use super::request::Update;
use super::snapshot::Snapshot;
use crate::bulk::Bulk;
use crate::commit::{commit, settle};
use crate::drives::{Access, Drives};
use crate::error::{Error, Result, require};
use crate::format::{Extent, Frame, FrameBuilder, Superblock};
use crate::store::Store;
use crate::table::Table;
use crate::units::Offset;

/// The one right to change a [`Store`], from [`Store::writer`] until it is dropped or its process
/// ends. It starts no thread of its own.
///
/// ```
/// # use tilefeed_cpu::{Codec, RowFormat};
/// # use tilefeed_store::{Lookup, Packer, Source, Table, Update, npy_header};
/// # let folder = tempfile::tempdir()?;
/// # let (npy, store) = (folder.path().join("items.npy"), folder.path().join("items.tf"));
/// # std::fs::write(&npy, [npy_header(RowFormat::new(Codec::F32, 2)?, 3)?, vec![0; 24]].concat())?;
/// # Packer::new().table(&Source::open(&npy, None)?, None).write(&store, |_, _| {})?;
/// // Three rows of two zeros. Change row 1, and add row 3.
/// let table = Table::open(&store)?;
/// let mut writer = table.store().writer()?;
/// writer.commit(&[Update::new(&table, &[1, 3], &[1.0, 2.0, 3.0, 4.0])])?;
///
/// let mut rows = [0.0; 6];
/// table.reader()?.lookup(&Lookup::gather(&table, &[1, 2, 3]), &mut rows)?;
/// assert_eq!(rows, [1.0, 2.0, 0.0, 0.0, 3.0, 4.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Writer {
    store: Store,
    /// Open for writing, which is what holds the lock.
    drives: Drives,
    /// As it is on the drives.
    superblock: Superblock,
    /// Out while the drives are being written, and left out if that fails. A flush that follows a
    /// failed one can succeed with the data lost, so there is no going on.
    queue: Option<Box<dyn Queue>>,
    frame: FrameBuilder,
    log_bytes_max: u64,
    process: Process,
}

impl Writer {
    pub(crate) fn new(store: &Store) -> Result<Self> {
        let base = Arc::clone(&store.shared.snapshot.load().base);
        base.check_whole()?;
        require!(
            !base.is_in_place(),
            "{}: a checkpoint is never written to; pack it into a store to update it",
            store.path().display()
        );
        let (drives, superblock) = Drives::open(&base.drives.site, Access::Edit)?;
        let mut bulk = Bulk::new(&drives)?;
        settle(&mut bulk, superblock)?;
        let writer = Self {
            store: store.clone(),
            queue: Some(bulk.suspend()),
            drives,
            superblock,
            frame: FrameBuilder::default(),
            log_bytes_max: 1 << 30,
            process: Process::current(),
        };
        writer.snapshot()?;
        Ok(writer)
    }

    /// The most that the update log may take; 1 GiB by default. Every process that has the store
    /// open holds the updated rows in memory, so this is their budget too.
    #[must_use]
    pub fn log_bytes_max(mut self, bytes: u64) -> Self {
        self.log_bytes_max = bytes;
        self
    }

    /// Makes `updates` durable as one batch, and returns its number, as [`Store::batch`] counts.
    ///
    /// A lookup that is submitted to this store after it returns sees all of the batch. One that
    /// was submitted before it was called sees none, and one in between all or none.
    ///
    /// # Errors
    /// If an update is wrong, or the [log](Error::LogFull) or the disk is full, nothing has
    /// changed and the writer goes on working. After any other failure of I/O the store has all
    /// of the batch or none: take a new writer, and [`Store::batch`] says which.
    pub fn commit(&mut self, updates: &[Update]) -> Result<u64> {
        let _span = debug_span!("commit", store = ?self.store.path()).entered();
        let old = self.snapshot()?;
        let frame_bytes = self.encode(&old, updates)?;
        self.make_room(frame_bytes)?;
        let bytes = self.frame.finish(old.log);
        let mut next = Snapshot::clone(&old);
        next.apply(Frame::decode(bytes, old.log).expect("it was just made"))?;

        let superblock = Superblock {
            log: next.log,
            ..self.superblock
        };
        let mut bulk = Bulk::resume(&self.drives, self.queue.take().expect("checked above"));
        let end = Offset(self.superblock.end());
        bulk.write(Extent::on_every_drive(end), 0, bytes)?;
        bulk.read_back(end, bytes)?;
        commit(&mut bulk, superblock)?;
        self.check_paths()?;
        (self.superblock, self.queue) = (superblock, Some(bulk.suspend()));
        if !self.store.shared.replace(&old, next) {
            self.store.refresh()?;
        }
        Ok(superblock.log.batches)
    }

    /// Writes the store afresh with its updates in it, and swaps that in while readers go on.
    ///
    /// Each table in `placements` is laid out anew, and the others keep their order. `progress`
    /// is called with the bytes written so far and in all. The drives need room for both
    /// generations, and this process memory for both indexes.
    ///
    /// # Errors
    /// If a placement does not fit, a row has no sound copy, or there is no room, the writer goes
    /// on working. After any other failure of I/O, take a new one. No update is lost.
    pub fn compact(
        &mut self,
        placements: &[(&Table, &Placement)],
        mut progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        let _span = info_span!("compact", store = ?self.store.path()).entered();
        let snapshot = self.snapshot()?;
        placements
            .iter()
            .try_for_each(|(table, _)| table.check_store(&self.store.shared))?;
        let compaction = Compaction::new(&snapshot, placements)?;
        self.check_paths()?;
        // A lone file is replaced, which frees the old one once its last reader has moved on.
        // A set could not be renamed in one step, and a device not at all.
        let fresh = match &self.drives.members[..] {
            [only] if !only.file.is_device() => Some(Drives::create(&self.drives.site)?),
            _ => None,
        };
        let mut bulk = Bulk::new(fresh.as_ref().unwrap_or(&self.drives))?;
        let start = compaction.reserve(bulk.drives, fresh.is_some(), self.log_bytes_max)?;
        // On the same drives, a write that is left in flight could land on the next batch. So the
        // writer goes on only once all have ended, and not after a panic in `progress`.
        let spare = self.queue.take_if(|_| fresh.is_none());
        let written = compaction.write(start, &mut bulk, &mut progress);
        let landed = bulk.finish_writes();
        if spare.is_some() && landed.is_ok() {
            self.queue = spare;
        }
        let superblock = written?;
        landed?;

        self.check_paths()?;
        self.queue = None;
        commit(&mut bulk, superblock)?;
        fresh.as_ref().map_or(Ok(()), Drives::publish)?;
        self.queue = Some(bulk.suspend());
        self.superblock = superblock;
        if let Some(fresh) = fresh {
            self.drives = fresh;
        }
        self.store.refresh().map(drop)
    }

    /// The state that is on the drives, if this writer may still change it.
    fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let path = self.store.path().display();
        require!(
            self.process.is_current(),
            "{path}: this writer belongs to the parent process"
        );
        require!(
            self.queue.is_some(),
            "{path}: this writer has failed; drop it and take another"
        );
        let current = || {
            let snapshot = self.store.shared.snapshot.load_full();
            (snapshot.superblock() == Some(self.superblock)).then_some(snapshot)
        };
        if let Some(snapshot) = current() {
            return Ok(snapshot);
        }
        self.store.refresh()?;
        current().ok_or_else(|| {
            Error::bad_file(self.store.path())("has been replaced: open it again".to_owned())
        })
    }

    /// Checks a batch, leaves it in `self.frame`, and returns the space that it will take.
    fn encode(&mut self, snapshot: &Snapshot, updates: &[Update]) -> Result<u64> {
        let mut rows: Vec<_> = snapshot.tables.iter().map(|table| table.rows).collect();
        for update in updates {
            update.table.check_store(&self.store.shared)?;
            update.check(&mut rows[update.table.number])?;
        }
        let sizes = updates
            .iter()
            .map(|it| (it.ids.len(), it.table.format().row_bytes()));
        let bytes = FrameBuilder::bytes_for(sizes);
        let (limit, total) = (self.log_bytes_max, snapshot.log.bytes + bytes as u64);
        require!(
            bytes as u64 <= limit,
            "the batch takes {bytes} bytes, and the whole update log may take {limit}: split it"
        );
        if total > limit {
            return Err(Error::LogFull {
                bytes: total,
                limit,
            });
        }
        self.frame.start(bytes).ok_or(Error::OutOfMemory {
            bytes,
            purpose: "a batch of updates",
        })?;
        updates
            .iter()
            .try_for_each(|update| update.encode(&mut self.frame))?;
        Ok(bytes as u64)
    }

    /// Reserves ahead, so that most commits change none of the file system's own records.
    fn make_room(&self, frame_bytes: u64) -> Result<()> {
        let needed = self.superblock.end() + frame_bytes;
        let ahead = self.superblock.log.bytes.min(64 << 20);
        self.drives.reserve(needed, needed + ahead)
    }

    /// A batch in a file that has been removed or replaced would be lost.
    fn check_paths(&self) -> Result<()> {
        match self
            .drives
            .members
            .iter()
            .find(|drive| !drive.file.is_at(&drive.anchor))
        {
            None => Ok(()),
            Some(drive) => Err(Error::io(&drive.path, "update")(io::Error::other(
                "it was removed or replaced under its writer",
            ))),
        }
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Writer")
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}
