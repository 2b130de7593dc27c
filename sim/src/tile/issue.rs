//! Fetching and executing one instruction or bundle, and the loop that does it for the workers.

use super::access::{Bus, Stop};
use super::integer::{self, Flow};
use super::thread::{Thread, split};
use super::{Profile, float};
use crate::isa::{Aux, Issue, Main};
use crate::program::Image;
use crate::{FaultKind, WORKERS};

/// What issuing needs. It lives in a local while a loop runs, so that it can stay in registers.
pub(super) struct Issuer<'m, 'a> {
    pub code: &'a [Issue],
    pub weights: &'m [u64; 64],
    pub bus: &'m mut Bus<'a>,
    pub profile: Option<&'m mut Profile>,
    pub budget: u64,
    pub cycle: u64,
    pub issues: u64,
    pub instructions: u64,
}

impl<'a> Issuer<'_, 'a> {
    /// The hot loop, for when the supervisor cannot issue. It gives the `active` workers their
    /// slots until one faults or has a system instruction, and says which.
    #[inline(always)]
    pub(super) fn rounds<const WATCH: bool>(
        &mut self,
        threads: &mut [Thread; WORKERS + 1],
        active: u32,
    ) -> (usize, Result<&'a Issue, Stop>) {
        let mut id = slot(self.cycle);
        loop {
            if active >> id & 1 == 1 {
                match self.worker_slot::<WATCH>(&mut threads[id]) {
                    Ok(None) => {}
                    Ok(Some(system)) => return (id, Ok(system)),
                    Err(stop) => return (id, Err(stop)),
                }
            }
            self.cycle += 1;
            id = if id + 1 < WORKERS { id + 1 } else { 0 };
        }
    }

    /// Returns a system instruction, which the machine must finish.
    #[inline(always)]
    pub(super) fn worker_slot<const WATCH: bool>(
        &mut self,
        thread: &mut Thread,
    ) -> Result<Option<&'a Issue>, Stop> {
        if thread.stall > 0 {
            thread.stall -= 1;
            return Ok(None);
        }
        let issue = self.fetch(thread)?;
        let flow = self.issue::<WATCH>(thread, issue)?;
        Ok((flow == Flow::System).then_some(issue))
    }

    #[inline(always)]
    pub(super) fn fetch(&self, thread: &mut Thread) -> Result<&'a Issue, Stop> {
        let issue = self.code.get(Image::index(thread.pc));
        let Some(issue) = issue.filter(|issue| !matches!(issue.main.code, Main::Vacant)) else {
            return Err(FaultKind::NoInstruction { address: thread.pc }.into());
        };
        thread.issuing = thread.pc;
        Ok(issue)
    }

    #[inline(always)]
    pub(super) fn issue<const WATCH: bool>(
        &mut self,
        thread: &mut Thread,
        issue: &Issue,
    ) -> Result<Flow, Stop> {
        let budget = self.budget;
        if self.cycle >= budget {
            return Err(FaultKind::OutOfCycles { budget }.into());
        }
        if WATCH {
            if let Some(profile) = &mut self.profile {
                profile.issued(thread.index, thread.pc, issue.words, self.cycle);
            }
            self.bus.checker.before(thread, issue)?;
        }
        self.issues += 1;
        self.instructions += u64::from(issue.words);
        thread.pc += 4 * u32::from(issue.words);

        // The aux half works first and writes last, so that both halves read the old registers.
        let has_aux = !matches!(issue.aux.code, Aux::Nop);
        let mut result = 0;
        if has_aux {
            result = float::execute(thread, &issue.aux, self.weights)?;
        }
        let flow = integer::execute::<WATCH>(thread, self.bus, &issue.main)?;
        if has_aux {
            let registers = &mut thread.registers;
            [registers[issue.aux.args.d], registers[issue.aux.args.e]] = split(result);
            thread.stall = issue.stall;
        }
        thread.loop_back();
        Ok(flow)
    }
}

/// The worker that `cycle` belongs to.
#[inline]
pub(super) fn slot(cycle: u64) -> usize {
    split(cycle % WORKERS as u64)[0] as usize
}
