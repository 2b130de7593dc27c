//! Decides which operation goes wrong, and how.

use std::io;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// A way for one operation to go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It returns an error. Part of a write may have been made. A failed sync gives up on its
    /// writes, as Linux does: they can still be read for a while, and no later sync covers them.
    Fail,
    /// A read or write moves fewer bytes than asked, and says so.
    Shorten,
    /// A read or write moves the wrong bytes, and reports success.
    Corrupt,
    /// A read or write goes to another place on its drive, and reports success.
    Misplace,
    /// A read or write moves nothing, and reports success.
    Swallow,
}

impl Fault {
    const LIES: [Self; 3] = [Self::Corrupt, Self::Misplace, Self::Swallow];
}

/// What happens at the operation that [`Disk::strike`](crate::Disk::strike) picks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strike {
    /// That operation alone goes wrong. Only those that can go wrong in this way are counted.
    Once(Fault),
    /// It fails, and so does every later one.
    ForGood,
    /// It fails, and so does every later one on the same file or device.
    DriveDies,
    /// The process ends in the middle of it, and nothing later has any effect. Only operations
    /// that change something are counted.
    Halt,
}

/// The chance of each kind of trouble, for each operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Odds {
    /// That a request is left in flight by a poll that could have completed it.
    pub delay: f64,
    /// Of [`Fault::Fail`], and for a read or write of [`Fault::Shorten`] too.
    pub error: f64,
    /// That a read is corrupted, misplaced or swallowed.
    pub lying_read: f64,
    /// That a write is.
    pub lying_write: f64,
}

/// What a disk has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// All operations.
    pub operations: u64,
    /// Those that went wrong in any way, or found the disk full.
    pub faults: u64,
    /// Writes that were lied about, and changes behind the program's back.
    pub scars: u64,
    /// Requests that completed before an older one.
    pub reordered: u64,
    /// Blocks that a loss of power left without their last write.
    pub lost_blocks: u64,
    /// Writes whose queue was dropped first. A real device could make them at any later time.
    pub abandoned_writes: u64,
    /// Files that are open now. A queue keeps its files open.
    pub open_files: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// Changes nothing and moves no data through a queue, such as opening a file.
    Ask,
    /// Creates, allocates, syncs or renames.
    Change,
    /// A call on a queue that has requests.
    Drive,
    /// A read of a file that is never lied about.
    HonestRead,
    Read,
    Write,
}

/// How an operation turns out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Sound,
    Faulty(Fault),
    /// It fails, and leaves no trace.
    Void,
}

#[derive(Debug)]
pub(crate) struct Dice {
    pub(crate) rng: Xoshiro256PlusPlus,
    pub(crate) odds: Odds,
    pub(crate) tally: Tally,
    /// With the number of operations to let pass first.
    pub(crate) strike: Option<(u64, Strike)>,
    /// A strike that has fallen and lasts, and the medium that it fell on.
    pub(crate) lasting: Option<(Strike, Option<u64>)>,
}

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            odds: Odds::default(),
            tally: Tally::default(),
            strike: None,
            lasting: None,
        }
    }

    pub(crate) fn has_halted(&self) -> bool {
        matches!(self.lasting, Some((Strike::Halt, _)))
    }

    pub(crate) fn judge(&mut self, operation: Operation, medium: Option<u64>) -> Verdict {
        let verdict = match self.lasting {
            Some((Strike::Halt, _)) => Verdict::Void,
            Some((Strike::ForGood, _)) => Verdict::Faulty(Fault::Fail),
            Some((_, dead)) if dead.is_some() && dead == medium => Verdict::Faulty(Fault::Fail),
            _ => (self.struck(operation, medium))
                .or_else(|| self.roll(operation))
                .map_or(Verdict::Sound, Verdict::Faulty),
        };
        self.tally.operations += 1;
        self.tally.faults += u64::from(verdict != Verdict::Sound);
        verdict
    }

    /// For an operation that either works or does nothing.
    pub(crate) fn allow(&mut self, operation: Operation, medium: Option<u64>) -> io::Result<()> {
        match self.judge(operation, medium) {
            Verdict::Sound => Ok(()),
            _ => Err(failure()),
        }
    }

    fn struck(&mut self, operation: Operation, medium: Option<u64>) -> Option<Fault> {
        use Operation::{Change, HonestRead, Read, Write};

        let (wait, strike) = self.strike?;
        let counts = match strike {
            Strike::Once(Fault::Fail) | Strike::ForGood => true,
            Strike::Once(Fault::Shorten) => matches!(operation, HonestRead | Read | Write),
            Strike::Once(_) => matches!(operation, Read | Write),
            Strike::DriveDies => medium.is_some(),
            Strike::Halt => matches!(operation, Change | Write),
        };
        if !counts {
            return None;
        }
        self.strike = wait.checked_sub(1).map(|wait| (wait, strike));
        match strike {
            _ if wait > 0 => None,
            Strike::Once(fault) => Some(fault),
            _ => {
                self.lasting = Some((strike, medium));
                Some(Fault::Fail)
            }
        }
    }

    fn roll(&mut self, operation: Operation) -> Option<Fault> {
        let Odds { error, .. } = self.odds;
        let (fail, shorten, lie) = match operation {
            Operation::Ask | Operation::Change => (error, 0.0, 0.0),
            // There are several for each request.
            Operation::Drive => (error / 8.0, 0.0, 0.0),
            Operation::HonestRead => (error, error, 0.0),
            Operation::Read => (error, error, self.odds.lying_read),
            Operation::Write => (error, error, self.odds.lying_write),
        };
        match self.rng.random::<f64>() {
            roll if roll < fail => Some(Fault::Fail),
            roll if roll < fail + shorten => Some(Fault::Shorten),
            roll if roll < fail + shorten + lie => Some(Fault::LIES[self.rng.random_range(0..3)]),
            _ => None,
        }
    }
}

pub(crate) fn failure() -> io::Error {
    io::Error::other("the faulty disk says no")
}
