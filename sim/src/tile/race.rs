//! Finding two contexts that use one word with nothing to order them.
//!
//! Only two things order contexts: starting a worker puts it after all that the supervisor has
//! done, and `sync` puts the supervisor after every worker. So between two syncs, an access by a
//! worker is concurrent with every other context, and one by the supervisor with the workers
//! started so far. Each word keeps the set of contexts that its last store is concurrent with, and
//! the set for its loads. The verdict does not depend on who happened to get there first.

use super::thread::SUPERVISOR;
use crate::target::{MEMORY_END, MEMORY_START};

const PAGE_WORDS: usize = 256;
const PAGES: usize = (MEMORY_END - MEMORY_START) as usize / 4 / PAGE_WORDS;

/// A context and the address of its instruction, packed so that the shadow stays small.
#[derive(Clone, Copy, Default)]
pub(super) struct Access(u32);

impl Access {
    #[inline]
    pub(super) fn new(index: usize, pc: u32) -> Self {
        Self(pc << 8 | u32::from(index.to_le_bytes()[0]))
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        (self.0 & 0xff) as usize
    }

    pub(super) fn pc(self) -> u32 {
        self.0 >> 8
    }
}

#[derive(Clone, Copy, Default)]
struct Word {
    store_races_with: u8,
    loads_race_with: u8,
    store: Access,
    /// The last two loads that widened `loads_race_with`, which is enough to name a culprit.
    loads: [Access; 2],
}

/// The earlier of two racing accesses.
pub(super) struct Rival {
    pub access: Access,
    pub wrote: bool,
}

#[derive(Default)]
pub(super) struct Shadow {
    pages: Vec<Option<Box<[Word; PAGE_WORDS]>>>,
    /// A bit for each worker started since the last sync.
    unjoined: u8,
}

impl Shadow {
    pub(super) fn unjoined(&self) -> u8 {
        self.unjoined
    }

    pub(super) fn started(&mut self, worker: usize) {
        self.unjoined |= 1 << worker;
    }

    pub(super) fn joined(&mut self) {
        self.pages.clear();
        self.unjoined = 0;
    }

    #[inline]
    pub(super) fn load(&mut self, access: Access, address: u32) -> Result<(), Rival> {
        let Some((word, concurrent)) = self.word(access, address) else {
            return Ok(());
        };
        word.check_store(access)?;
        if concurrent & !word.loads_race_with != 0 {
            word.loads_race_with |= concurrent;
            let is_same = word.loads[0].index() == access.index();
            word.loads = [access, word.loads[usize::from(is_same)]];
        }
        Ok(())
    }

    #[inline]
    pub(super) fn store(&mut self, access: Access, address: u32) -> Result<(), Rival> {
        let Some((word, concurrent)) = self.word(access, address) else {
            return Ok(());
        };
        word.check_store(access)?;
        if word.loads_race_with >> access.index() & 1 == 1 {
            let is_own = word.loads[0].index() == access.index();
            return Err(Rival {
                access: word.loads[usize::from(is_own)],
                wrote: false,
            });
        }
        (word.store, word.store_races_with) = (access, concurrent);
        Ok(())
    }

    /// The word's record and the contexts concurrent with `access`, unless there are none.
    #[inline]
    fn word(&mut self, access: Access, address: u32) -> Option<(&mut Word, u8)> {
        let concurrent = match access.index() {
            SUPERVISOR if self.unjoined == 0 => return None,
            SUPERVISOR => self.unjoined,
            worker => !(1 << worker),
        };
        if self.pages.is_empty() {
            self.pages.resize_with(PAGES, || None);
        }
        let word = (address - MEMORY_START) as usize / 4;
        let page = self.pages[word / PAGE_WORDS].get_or_insert_with(new_page);
        Some((&mut page[word % PAGE_WORDS], concurrent))
    }
}

#[cold]
fn new_page() -> Box<[Word; PAGE_WORDS]> {
    Box::new([Word::default(); _])
}

impl Word {
    #[inline]
    fn check_store(&self, access: Access) -> Result<(), Rival> {
        if self.store_races_with >> access.index() & 1 == 1 {
            return Err(Rival {
                access: self.store,
                wrote: true,
            });
        }
        Ok(())
    }
}
