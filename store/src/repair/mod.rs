//! Mends a store where it lies, from its own spare copies.
//!
//! A page, section or batch is written over only if it fails its checksum, and only with bytes
//! that pass it. So readers may go on meanwhile, and a repair that is cut short has done no harm.

mod mirror;
mod pages;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use tilefeed_block_io::{Backend, Host, Storage};
use tracing::info_span;

use crate::base::Base;
use crate::bulk::Bulk;
use crate::commit::{read_copies, settle};
use crate::drives::{Access, Drives, Site};
use crate::error::{Error, Result};
use crate::format::{Section, Superblock};
use crate::open::StoreOptions;
use crate::units::ALIGN;
use crate::update::{Snapshot, mend_log};
use crate::verify::Verified;

/// Rebuilds the damaged parts of a store from its replicas and its other drives.
///
/// It takes the place of the store's one [`Writer`](crate::Writer) while it works.
///
/// ```no_run
/// let repaired = tilefeed_store::Repairer::new().repair("mirror:a.tf,b.tf", |_, _| {})?;
/// for damage in &repaired.left.damage {
///     eprintln!("{}: rows {:?} must be written again", damage.table, damage.lost_rows);
/// }
/// # Ok::<(), tilefeed_store::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Repairer {
    drop_damaged_updates: bool,
    storage: Arc<dyn Storage>,
}

/// What [`Repairer::repair`] did, and what it could not.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repaired {
    /// The pages that were rebuilt where they lie, counting each mirror's.
    pub pages: u64,
    /// A line for each other thing that was done.
    pub actions: Vec<String>,
    /// The batches that were [given up](Repairer::drop_damaged_updates).
    pub dropped_batches: Option<RangeInclusive<u64>>,
    /// The store as it is now, with the rows that could not be rebuilt.
    pub left: Verified,
}

impl Default for Repairer {
    fn default() -> Self {
        Self {
            drop_damaged_updates: false,
            storage: Arc::new(Host::new(Backend::Auto)),
        }
    }
}

impl Repairer {
    /// A repairer that gives nothing up.
    pub fn new() -> Self {
        Self::default()
    }

    /// If no drive has some batch of updates sound, gives up that batch and all later ones, so
    /// that the store opens again. Their rows then have the values from before.
    ///
    /// Nothing is given up while a mirror is missing or behind, since it may have that batch.
    #[must_use]
    pub fn drop_damaged_updates(mut self, allowed: bool) -> Self {
        self.drop_damaged_updates = allowed;
        self
    }

    /// The file layer to work through; by default this machine's, with its best back end.
    #[must_use]
    pub fn storage(mut self, storage: Arc<dyn Storage>) -> Self {
        self.storage = storage;
        self
    }

    /// Checks all of the store, mends what it can, and then checks it again. `progress` is called
    /// with the work done so far and in all, of each pass in turn.
    ///
    /// A mirror that is an absent file or a blank device is written afresh. If pages are left
    /// damaged but no row is lost, the store is compacted. A sound store is not written to.
    ///
    /// # Errors
    /// If the store has a [writer](crate::Error::Locked), if no drive has some part of its index
    /// or its update log sound, or if I/O fails. Damage to pages is in the report.
    pub fn repair(
        &self,
        path: impl AsRef<Path>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Repaired> {
        let path = path.as_ref();
        let _span = info_span!("repair", store = %path.display()).entered();
        let (mut repaired, was_sound) = self.mend(path, &mut progress)?;
        if was_sound {
            return Ok(repaired);
        }
        match self.conclude(path, &mut repaired, &mut progress) {
            // No later repair could tell what this one gave up.
            Err(cause) if repaired.dropped_batches.is_some() => {
                (repaired.left.faults).push(format!("cannot check it again: {cause}"));
            }
            outcome => outcome?,
        }
        Ok(repaired)
    }

    /// Finds what is left, and compacts it away if that loses nothing.
    fn conclude(
        &self,
        path: &Path,
        repaired: &mut Repaired,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        let options = StoreOptions::new().storage(Arc::clone(&self.storage));
        let store = options.cache_bytes(0).open(path)?;
        repaired.left = store.verify(&mut progress)?;

        let damage = &repaired.left.damage;
        if !damage.is_empty() && damage.iter().all(|it| it.lost_rows.is_empty()) {
            match (store.writer()).and_then(|mut writer| writer.compact(&[], &mut progress)) {
                Ok(()) => {
                    repaired.actions.push("compacted the store".to_owned());
                    repaired.left = store.verify(&mut progress)?;
                }
                Err(cause) => (repaired.left.faults).push(format!("cannot compact: {cause}")),
            }
        }
        Ok(())
    }

    /// Does all that can be done in place, and says whether there was nothing to do.
    fn mend(&self, path: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<(Repaired, bool)> {
        let (drives, found) = Drives::open(&Site::new(&self.storage, path)?, Access::Repair)?;
        let base = Base::load(drives, found)?;
        let (mut bulk, mut actions) = (Bulk::new(&base.drives)?, Vec::new());
        for section in base.sections() {
            mend_section(&mut bulk, section, &mut actions)?;
        }
        let log = mend_log(&mut bulk, &found, self.drop_damaged_updates, &mut actions)?;
        let superblock = Superblock { log, ..found };
        let is_cut = superblock != found;
        if let Some(cause) = base.drives.missing().next().filter(|_| is_cut) {
            return Err(Error::bad_file(path)(format!(
                "batch {} is damaged, but a mirror that may have it is left out ({cause}); \
                 to give it up all the same, name only the others",
                log.batches + 1
            )));
        }
        let needs_superblocks = note_superblocks(&mut bulk, &found, &mut actions)? || is_cut;

        let (total, mut done, mut count) = (base.pages(), 0, pages::Count::default());
        for layout in base.tables.iter().flat_map(|body| &body.layout) {
            pages::mend(layout, &mut bulk, &mut count, &mut |pages| {
                done += pages;
                progress(done, total);
            })?;
        }
        let is_sound = actions.is_empty() && count.damaged == 0 && !is_cut;
        if !is_sound {
            bulk.flush()?;
        }
        if needs_superblocks {
            settle(&mut bulk, superblock)?;
        }
        for vacancy in base.drives.vacancies() {
            mirror::rebuild(&base, superblock, &mut bulk, vacancy, progress)?;
            actions.push(format!("{}: wrote this mirror afresh", vacancy.display()));
        }
        let repaired = Repaired {
            pages: count.rebuilt,
            actions,
            dropped_batches: is_cut.then(|| log.batches + 1..=found.log.batches),
            left: Verified {
                pages: total,
                faults: Vec::new(),
                damage: Vec::new(),
            },
        };
        let was_sound = is_sound && base.drives.missing().count() == 0;
        if was_sound {
            drop(bulk);
            // Only applying them shows that the batches, whose checksums are right, fit the tables.
            Snapshot::replayed(base, &superblock)?;
        }
        Ok((repaired, was_sound))
    }
}

fn mend_section(bulk: &mut Bulk, section: Section, actions: &mut Vec<String>) -> Result<()> {
    const WHAT: &str = "its metadata";
    for (number, drive) in bulk.drives.members.iter().enumerate() {
        if bulk.read_section_on(number, section, WHAT).is_err() {
            let bytes = bulk.read_section(section, WHAT)?;
            bulk.write_all_on(number, section.offset, &bytes)?;
            let (name, offset) = (drive.path.display(), section.offset.0);
            actions.push(format!("{name}: rewrote {WHAT} at offset {offset}"));
        }
    }
    Ok(())
}

/// Says whether any copy is damaged, and notes that it will be rewritten.
fn note_superblocks(
    bulk: &mut Bulk,
    newest: &Superblock,
    actions: &mut Vec<String>,
) -> Result<bool> {
    let before = actions.len();
    for (number, drive) in bulk.drives.members.iter().enumerate() {
        if !(read_copies(bulk, number)?.chunks(ALIGN)).all(|copy| newest.is_kin(copy)) {
            actions.push(format!("{}: rewrote a superblock", drive.path.display()));
        }
    }
    Ok(actions.len() > before)
}
