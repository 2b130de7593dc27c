//! Happens-before, by vector clocks.
//!
//! A context's clock holds, for each context, the latest time of that one that it has heard of. An
//! access is ordered after an earlier one if its context has heard of the time at which that was
//! made. Since this does not depend on how close together the two fell, one schedule shows a race
//! that would corrupt a value in few.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::step::{Access, Who};

/// Names a `Shared` or an `Atomic`. An address would not do: it moves, and is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Object(u64);

impl Object {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Clone)]
struct Clock(Vec<u64>);

impl Clock {
    fn hear(&mut self, other: &Self) {
        for (own, &theirs) in self.0.iter_mut().zip(&other.0) {
            *own = theirs.max(*own);
        }
    }
}

#[derive(Clone, Copy)]
struct Stamp {
    who: Who,
    time: u64,
    access: Access,
}

/// A word's last write, and each context's last read since.
#[derive(Default)]
struct History {
    write: Option<Stamp>,
    reads: Vec<Stamp>,
}

pub(super) struct Order {
    clocks: Vec<Clock>,
    /// What the workers brought to the odd and the even barriers. Two are enough, since nobody
    /// reaches the barrier after next before all have left this one.
    barriers: [Clock; 2],
    atomics: HashMap<Object, Clock>,
    words: HashMap<(Object, usize), History>,
}

impl Order {
    pub(super) fn new(contexts: usize) -> Self {
        let zero = Clock(vec![0; contexts]);
        let mut order = Self {
            clocks: vec![zero.clone(); contexts],
            barriers: [zero.clone(), zero],
            atomics: HashMap::new(),
            words: HashMap::new(),
        };
        for who in 0..contexts {
            order.clocks[who].0[who] = 1;
        }
        order
    }

    /// What `who` has to tell. Its time moves on, so that the news covers nothing later.
    fn news(&mut self, who: Who) -> Clock {
        let clock = &mut self.clocks[who.0];
        let news = clock.clone();
        clock.0[who.0] += 1;
        news
    }

    /// Workers outside the round hear of it too, which is harmless: they do nothing until the next.
    pub(super) fn start(&mut self) {
        let news = self.news(Who::SUPERVISOR);
        for clock in &mut self.clocks {
            clock.hear(&news);
        }
    }

    pub(super) fn sync(&mut self) {
        for worker in 1..self.clocks.len() {
            let news = self.news(Who(worker));
            self.clocks[Who::SUPERVISOR.0].hear(&news);
        }
    }

    pub(super) fn arrive(&mut self, who: Who, barrier: usize) {
        let news = self.news(who);
        self.barriers[barrier % 2].hear(&news);
    }

    pub(super) fn pass(&mut self, who: Who, barrier: usize) {
        self.clocks[who.0].hear(&self.barriers[barrier % 2]);
    }

    pub(super) fn acquire(&mut self, who: Who, atomic: Object) {
        if let Some(news) = self.atomics.get(&atomic) {
            self.clocks[who.0].hear(news);
        }
    }

    /// Replaces what the word told before. A read-modify-write acquires first, and so passes it on.
    pub(super) fn release(&mut self, who: Who, atomic: Object) {
        let news = self.news(who);
        self.atomics.insert(atomic, news);
    }

    /// Records an access to a word, and returns an earlier one that it races with.
    pub(super) fn access(
        &mut self,
        who: Who,
        word: (Object, usize),
        access: Access,
    ) -> Option<(Who, Access)> {
        let heard = &self.clocks[who.0].0;
        let history = self.words.entry(word).or_default();
        let reads = history.reads.iter().filter(|_| access.writes);
        let rival = (history.write.iter().chain(reads))
            .find(|earlier| earlier.time > heard[earlier.who.0])
            .map(|earlier| (earlier.who, earlier.access));

        let time = heard[who.0];
        let stamp = Stamp { who, time, access };
        if access.writes {
            history.write = Some(stamp);
            history.reads.clear();
        } else {
            history.reads.retain(|read| read.who != who);
            history.reads.push(stamp);
        }
        rival
    }
}
