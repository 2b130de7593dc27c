//! The disk's state, and what a test does to it from outside.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::dice::{Dice, Odds, Strike, Tally};
use crate::medium::{BLOCK, Loss, Medium};

/// A faulty disk. Its clones are the same disk.
///
/// The methods here stand for the world outside the program: none of them fails or is counted.
/// Those that take a path panic if nothing is there.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

pub(crate) struct State {
    pub(crate) dice: Dice,
    pub(crate) nodes: BTreeMap<u64, Node>,
    next_node: u64,
    pub(crate) names: BTreeMap<PathBuf, u64>,
    /// As of the folder's last sync.
    pub(crate) synced_names: BTreeMap<PathBuf, u64>,
    /// For all files together, but for those from [`Disk::put`].
    capacity: usize,
    pub(crate) sector_bytes: usize,
}

pub(crate) struct Node {
    pub(crate) medium: Medium,
    pub(crate) kind: Kind,
    pub(crate) health: Health,
    pub(crate) handles: usize,
    pub(crate) is_locked: bool,
    /// Whether it may hold bytes that nobody wrote there, for a reason other than a torn write.
    pub(crate) is_scarred: bool,
}

/// How one file or device answers the requests of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// As the rest of the disk does.
    Sound,
    /// They complete only on every twentieth poll.
    Slow,
    /// They do not complete.
    Hung,
    /// So many more are served, and the rest fail and change nothing.
    DiesAfter(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    /// Its reads may fail, but never lie.
    HonestFile,
    Device,
}

impl Disk {
    /// An empty disk of any size, which does nothing wrong yet but reorder requests.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            dice: Dice::new(seed),
            nodes: BTreeMap::new(),
            next_node: 0,
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            capacity: usize::MAX,
            sector_bytes: BLOCK,
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        // Files are closed while a failed test unwinds.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds or replaces a file whose reads may fail, but never lie. That suits a file which has no
    /// checksums.
    pub fn put(&self, path: impl AsRef<Path>, bytes: Vec<u8>) {
        self.lock().install(path.as_ref(), Kind::HonestFile, bytes);
    }

    /// Adds a blank device, or puts one in the place of another.
    pub fn plug_in(&self, path: impl AsRef<Path>, bytes: usize) {
        (self.lock()).install(path.as_ref(), Kind::Device, vec![0; bytes]);
    }

    /// Removes a file or a device.
    pub fn remove(&self, path: impl AsRef<Path>) {
        let mut state = self.lock();
        state.names.remove(path.as_ref());
        state.synced_names.remove(path.as_ref());
        state.sweep();
    }

    /// What a sound read of the whole file would give, if it is there.
    pub fn contents(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let state = self.lock();
        let medium = &state.nodes[state.names.get(path.as_ref())?].medium;
        let mut bytes = vec![0; medium.len()];
        medium.read(0, &mut bytes);
        Some(bytes)
    }

    /// Changes the bytes that have been synced, or their number, behind the program's back.
    pub fn tamper(&self, path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.lock();
        let medium = state.scar(path.as_ref());
        change(&mut medium.durable);
        medium.resize(medium.len());
    }

    /// Makes the block at `offset` fail every read, until it is written again.
    pub fn wear_out(&self, path: impl AsRef<Path>, offset: usize) {
        (self.lock().scar(path.as_ref()).unreadable).insert(offset / BLOCK);
    }

    /// Whether the file, if it is there, was tampered with, worn out, or lied to about a write.
    pub fn is_scarred(&self, path: impl AsRef<Path>) -> bool {
        let state = self.lock();
        let numbers = [&state.names, &state.synced_names].map(|names| names.get(path.as_ref()));
        (numbers.into_iter().flatten()).any(|number| state.nodes[number].is_scarred)
    }

    /// Leaves this much room for files to grow, or with `None` any amount.
    pub fn set_free_bytes(&self, bytes: Option<usize>) {
        let mut state = self.lock();
        state.capacity = bytes.map_or(usize::MAX, |bytes| state.used() + bytes);
    }

    /// Lets later queues read units of this size, which is a block's at first.
    pub fn set_sector_bytes(&self, bytes: usize) {
        self.lock().sector_bytes = bytes;
    }

    /// Changes how a file or a device answers, also to the requests that are in flight.
    pub fn set_health(&self, path: impl AsRef<Path>, health: Health) {
        let mut state = self.lock();
        let number = state.names[path.as_ref()];
        state.node(number).health = health;
    }

    /// Makes operations go wrong at random from now on.
    pub fn set_odds(&self, odds: Odds) {
        self.lock().dice.odds = odds;
    }

    /// Lets `wait` operations pass, and strikes at the next.
    pub fn strike(&self, wait: u64, strike: Strike) {
        self.lock().dice.strike = Some((wait, strike));
    }

    /// Whether a [`Strike::Halt`] has fallen.
    pub fn has_halted(&self) -> bool {
        self.lock().dice.has_halted()
    }

    /// Ends the effect of a strike that has fallen. One that has not may still fall.
    pub fn revive(&self) {
        self.lock().dice.lasting = None;
    }

    /// Ends or calls off the last strike, and says whether it had yet to fall.
    pub fn heal(&self) -> bool {
        self.revive();
        self.lock().dice.strike.take().is_some()
    }

    /// Drops from the cache what failed syncs gave up on, so that reads show what the drive has.
    pub fn evict(&self) {
        (self.lock().nodes.values_mut()).for_each(|node| node.medium.evict());
    }

    /// Loses power, and comes back healed.
    ///
    /// # Panics
    /// If a file is open: no process outlives this.
    pub fn cut_power(&self, loss: Loss) {
        self.heal();
        let state = &mut *self.lock();
        assert_eq!(state.dice.tally.open_files, 0, "files were left open");
        for (path, &number) in &state.names {
            if loss.spares(&mut state.dice.rng) {
                state.synced_names.insert(path.clone(), number);
            }
        }
        state.names.clone_from(&state.synced_names);
        state.sweep();
        for node in state.nodes.values_mut() {
            state.dice.tally.lost_blocks += node.medium.cut_power(loss, &mut state.dice.rng);
        }
    }

    /// What it has done so far.
    pub fn tally(&self) -> Tally {
        self.lock().dice.tally
    }
}

impl std::fmt::Debug for Disk {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Disk").finish_non_exhaustive()
    }
}

impl State {
    pub(crate) fn node(&mut self, number: u64) -> &mut Node {
        self.nodes.get_mut(&number).expect("it is open or named")
    }

    pub(crate) fn add(&mut self, kind: Kind, bytes: Vec<u8>) -> u64 {
        let node = Node {
            medium: Medium::new(bytes),
            kind,
            health: Health::Sound,
            handles: 0,
            is_locked: false,
            is_scarred: false,
        };
        self.next_node += 1;
        self.nodes.insert(self.next_node, node);
        self.next_node
    }

    /// Makes a file at least `len` bytes long, if there is room.
    pub(crate) fn grow(&mut self, number: u64, len: usize) -> io::Result<()> {
        let free = self.capacity.saturating_sub(self.used());
        let node = self.node(number);
        let more = len.saturating_sub(node.medium.len());
        if more > if node.kind == Kind::Device { 0 } else { free } {
            self.dice.tally.faults += 1;
            return Err(ErrorKind::StorageFull.into());
        }
        node.medium.resize(node.medium.len() + more);
        Ok(())
    }

    /// Frees the files that nothing leads to.
    pub(crate) fn sweep(&mut self) {
        let mut named: Vec<_> = self.names.values().collect();
        named.extend(self.synced_names.values());
        (self.nodes).retain(|number, node| node.handles > 0 || named.contains(&number));
    }

    fn used(&self) -> usize {
        let files = self.nodes.values().filter(|node| node.kind == Kind::File);
        files.map(|node| node.medium.len()).sum()
    }

    fn install(&mut self, path: &Path, kind: Kind, bytes: Vec<u8>) {
        let number = self.add(kind, bytes);
        self.names.insert(path.to_owned(), number);
        self.synced_names.insert(path.to_owned(), number);
        self.sweep();
    }

    fn scar(&mut self, path: &Path) -> &mut Medium {
        self.dice.tally.scars += 1;
        let node = self.node(self.names[path]);
        node.is_scarred = true;
        &mut node.medium
    }
}
