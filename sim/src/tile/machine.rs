//! The round-robin of a tile's contexts.
//!
//! Cycle `c` belongs to worker `c % 6` while that worker runs, and otherwise to the supervisor.

use super::access::{Bus, Stop};
use super::call::Kind;
use super::check::Checker;
use super::integer::Flow;
use super::issue::{Issuer, slot};
use super::memory::Memory;
use super::thread::{Repeat, SUPERVISOR, Thread, context};
use super::{Call, Checks, Options, Profile, Run, float};
use crate::isa::{Issue, LR, Main, SP, VERTEX_BASE, WORKER_BASE};
use crate::program::{Image, RETURN_ADDRESS};
use crate::{Error, Fault, FaultKind, WORKERS};

/// The depth of the pipeline, which is what each of the supervisor's stalls costs.
const STALL_CYCLES: u64 = 6;

const ALL_WORKERS: u32 = (1 << WORKERS) - 1;

/// What a tile's processor keeps from one call to the next.
pub(super) struct Core {
    pub tile: u32,
    /// The cycle counter at the start of the call.
    pub clock: u64,
    pub threads: [Thread; WORKERS + 1],
    /// `$FP_ICTL`, which each worker starts with as its `$FP_CTL`.
    pub initial_float_control: u32,
    pub debug_data: u32,
    /// `$CCCSLOAD`, and the weights of the matrix unit that are loaded from there.
    pub weights_address: u32,
    pub weights: [u64; 64],
}

impl Core {
    pub(super) fn new(tile: u32) -> Box<Self> {
        Box::new(Self {
            tile,
            clock: 0,
            threads: std::array::from_fn(|index| Thread {
                index,
                float: float::FloatUnit::new(tile, index),
                ..Thread::default()
            }),
            initial_float_control: 0,
            debug_data: 0,
            weights_address: 0,
            weights: [0; _],
        })
    }

    pub(super) fn supervisor_registers(&self) -> [u32; 12] {
        let mut values = [0; 12];
        for (register, value) in (0..).zip(&mut values) {
            *value = self.threads[SUPERVISOR].registers[register];
        }
        values
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Supervisor {
    Running,
    /// In a `sync`, until the workers have exited.
    Joining,
    /// Back with the host.
    Returned,
}

/// One call in progress.
pub(super) struct Machine<'a> {
    pub image: &'a Image,
    pub core: &'a mut Core,
    pub bus: Bus<'a>,
    pub options: &'a Options,
    pub profile: Option<&'a mut Profile>,
    /// The cycle is `run.cycles`.
    pub run: Run,
    /// A bit for each running worker.
    pub active: u32,
    pub supervisor: Supervisor,
    pipeline: Pipeline,
}

/// When the supervisor may issue.
#[derive(Default)]
struct Pipeline {
    /// The first cycle in which it may.
    ready: u64,
    /// For each of its registers, the first cycle in which using it costs no stall.
    settled: [u64; 16],
}

/// Who stopped, and why.
type Stopped = (usize, Stop);

impl<'a> Machine<'a> {
    pub(super) fn new(
        image: &'a Image,
        memory: &'a mut Memory,
        core: &'a mut Core,
        options: &'a Options,
        profile: Option<&'a mut Profile>,
    ) -> Self {
        Self {
            image,
            core,
            bus: Bus::new(memory, image, Checker::new(image, options.checks)),
            options,
            profile,
            run: Run::default(),
            active: 0,
            supervisor: Supervisor::Returned,
            pipeline: Pipeline::default(),
        }
    }

    pub(super) fn run(mut self, calls: &[&Call]) -> Result<Run, Error> {
        let mut registers = calls.iter().flat_map(|call| &call.registers);
        if let Some(&(index, _)) = registers.find(|(index, _)| *index > SP) {
            return Err(Error::NoSuchRegister(index));
        }
        let outcome = if self.options.checks == Checks::NONE && self.profile.is_none() {
            self.dispatch::<false>(calls)
        } else {
            self.dispatch::<true>(calls)
        };
        self.core.clock += self.run.cycles;
        if let Some(profile) = &mut self.profile {
            profile.end_call(self.run.cycles);
        }
        let (supervisor, workers) = self.bus.checker.stack_depths();
        (self.run.supervisor_stack_bytes, self.run.worker_stack_bytes) = (supervisor, workers);
        outcome.map(|()| self.run).map_err(|(index, stop)| {
            let pc = stop.pc.unwrap_or(self.core.threads[index].issuing);
            Error::Fault(Box::new(Fault {
                kind: stop.kind,
                tile: self.core.tile,
                context: context(index),
                pc,
                cycle: self.run.cycles,
                location: self.image.location(pc).cloned(),
            }))
        })
    }

    /// Plays the part of Poplar's control program. `WATCH` brings in the checkers and the profile.
    fn dispatch<const WATCH: bool>(&mut self, calls: &[&Call]) -> Result<(), Stopped> {
        let mut is_sharing = false;
        for call in calls {
            let shares = matches!(call.kind, Kind::Worker { .. });
            if shares && is_sharing {
                self.advance::<WATCH>(|active| active != ALL_WORKERS)?;
            } else {
                self.join::<WATCH>()?;
            }
            is_sharing = shares;
            let started = match call.kind {
                Kind::Supervisor => self.call_supervisor(call.entry),
                Kind::AllWorkers { state } => self.launch_all(call.entry, state, 0),
                Kind::Worker { state } => self.launch_one(call.entry, state),
            };
            for index in (0..=SUPERVISOR).filter(|index| started >> index & 1 == 1) {
                self.core.threads[index].issuing = call.entry;
                for &(register, value) in &call.registers {
                    self.core.threads[index].registers[register] = value;
                    self.bus.checker.forget(index, register);
                }
            }
        }
        self.join::<WATCH>()
    }

    fn join<const WATCH: bool>(&mut self) -> Result<(), Stopped> {
        self.advance::<WATCH>(|active| active == 0)?;
        self.bus.checker.joined();
        Ok(())
    }

    fn call_supervisor(&mut self, entry: u32) -> u32 {
        let thread = &mut self.core.threads[SUPERVISOR];
        thread.registers = Default::default();
        thread.registers[SP] = self.image.stacks.supervisor().base;
        thread.registers[LR] = RETURN_ADDRESS;
        thread.pc = entry;
        self.supervisor = Supervisor::Running;
        self.bus.checker.started(SUPERVISOR);
        1 << SUPERVISOR
    }

    /// Starts every worker, and returns their bits.
    pub(super) fn launch_all(&mut self, entry: u32, state: u32, stride: u32) -> u32 {
        for (id, nth) in (0..WORKERS).zip(0..) {
            self.launch(id, entry, state.wrapping_add(stride * nth));
        }
        ALL_WORKERS
    }

    /// Starts a free worker, and returns its bit. It prefers one that has not run since the last
    /// join, because the race checker takes two vertices on one worker to be ordered.
    pub(super) fn launch_one(&mut self, entry: u32, state: u32) -> u32 {
        let unused = ALL_WORKERS & !(self.active | self.bus.checker.unjoined());
        let id = if unused != 0 { unused } else { !self.active }.trailing_zeros();
        self.launch(id as usize, entry, state);
        1 << id
    }

    fn launch(&mut self, id: usize, entry: u32, state: u32) {
        let issuing = self.core.threads[SUPERVISOR].issuing;
        let thread = &mut self.core.threads[id];
        thread.registers[WORKER_BASE] = self.image.stacks.worker(id).base;
        thread.registers[VERTEX_BASE] = state;
        (thread.pc, thread.issuing) = (entry, issuing);
        (thread.stall, thread.repeat) = (0, Repeat::default());
        thread.float.start(self.core.initial_float_control);
        self.active |= 1 << id;
        self.bus.checker.started(id);
    }

    /// Runs until the supervisor has returned and the set of running workers is `enough`.
    fn advance<const WATCH: bool>(&mut self, enough: fn(u32) -> bool) -> Result<(), Stopped> {
        loop {
            match self.supervisor {
                Supervisor::Returned if enough(self.active) => return Ok(()),
                Supervisor::Joining if self.active == 0 => {
                    self.bus.checker.joined();
                    self.supervisor = Supervisor::Running;
                    self.pipeline.ready = self.run.cycles + STALL_CYCLES;
                }
                _ => self.until_an_event::<WATCH>()?,
            }
        }
    }

    /// Issues instructions up to and including a system one, or until the supervisor returns.
    fn until_an_event<const WATCH: bool>(&mut self) -> Result<(), Stopped> {
        let Core {
            threads, weights, ..
        } = &mut *self.core;
        let mut issuer = Issuer {
            code: &self.image.code,
            weights,
            bus: &mut self.bus,
            profile: self.profile.as_deref_mut(),
            budget: self.options.budget,
            cycle: self.run.cycles,
            issues: self.run.issues,
            instructions: self.run.instructions,
        };
        let (index, event) = if self.supervisor == Supervisor::Running && self.active != ALL_WORKERS
        {
            self.pipeline
                .share::<WATCH>(&mut issuer, threads, self.active)
        } else {
            let (id, event) = issuer.rounds::<WATCH>(threads, self.active);
            (id, event.map(Some))
        };
        self.run.cycles = issuer.cycle;
        (self.run.issues, self.run.instructions) = (issuer.issues, issuer.instructions);

        if let Some(issue) = event.map_err(|stop| (index, stop))? {
            self.system::<WATCH>(index, &issue.main)
                .map_err(|stop| (index, stop))?;
            self.run.cycles += 1;
        } else {
            // The host's return address is not an instruction, and takes no cycle.
            self.supervisor = Supervisor::Returned;
            self.left(SUPERVISOR, self.run.cycles);
        }
        Ok(())
    }

    /// Notes that a context ran until `cycle` and no further.
    pub(super) fn left(&mut self, index: usize, cycle: u64) {
        if let Some(profile) = &mut self.profile {
            profile.left(index, cycle);
        }
    }
}

impl Pipeline {
    /// As [`Issuer::rounds`], but the supervisor has the slots of the workers that are not
    /// `active`. There is no instruction to report if it has returned to the host.
    #[inline(always)]
    fn share<'a, const WATCH: bool>(
        &mut self,
        issuer: &mut Issuer<'_, 'a>,
        threads: &mut [Thread; WORKERS + 1],
        active: u32,
    ) -> (usize, Result<Option<&'a Issue>, Stop>) {
        loop {
            if active == 0 {
                issuer.cycle = issuer.cycle.max(self.ready);
            }
            let (index, event) = if active != 0 && active >> slot(issuer.cycle) & 1 == 1 {
                let id = slot(issuer.cycle);
                (id, issuer.worker_slot::<WATCH>(&mut threads[id]))
            } else if issuer.cycle < self.ready {
                (SUPERVISOR, Ok(None))
            } else if threads[SUPERVISOR].pc == RETURN_ADDRESS {
                return (SUPERVISOR, Ok(None));
            } else {
                (
                    SUPERVISOR,
                    self.supervisor_slot::<WATCH>(issuer, &mut threads[SUPERVISOR], active),
                )
            };
            if !matches!(event, Ok(None)) {
                return (index, event);
            }
            issuer.cycle += 1;
        }
    }

    #[inline(always)]
    fn supervisor_slot<'a, const WATCH: bool>(
        &mut self,
        issuer: &mut Issuer<'_, 'a>,
        thread: &mut Thread,
        active: u32,
    ) -> Result<Option<&'a Issue>, Stop> {
        let issue = issuer.fetch(thread)?;
        if issue.worker_only {
            return Err(FaultKind::WrongContext.into());
        }
        let args = &issue.main.args;
        if bits(args.reads).any(|register| self.settled[register % 16] > issuer.cycle) {
            self.ready = issuer.cycle + STALL_CYCLES;
            if active != 0 {
                return Ok(None);
            }
            issuer.cycle = self.ready;
        }
        let flow = issuer.issue::<WATCH>(thread, issue)?;
        let retired = issuer.cycle + STALL_CYCLES;
        bits(args.writes).for_each(|register| self.settled[register % 16] = retired);
        if flow == Flow::Jumped || matches!(issue.main.code, Main::Put | Main::RunAll) {
            self.ready = retired;
        }
        Ok((flow == Flow::System).then_some(issue))
    }
}

/// The positions of the set bits.
#[inline]
pub(super) fn bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}
