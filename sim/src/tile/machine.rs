//! The round-robin of a tile's contexts.
//!
//! Cycle `c` belongs to worker `c % 6` while that worker runs, and otherwise to the supervisor.
//! Cycles in which nobody can issue are skipped, not counted out.

use super::access::{Bus, Stop};
use super::call::Kind;
use super::check::Checker;
use super::integer::{self, Flow};
use super::memory::Memory;
use super::thread::{Repeat, SUPERVISOR, Thread, context, split};
use super::{Call, Checks, Options, Profile, Run, float};
use crate::isa::{Aux, Issue, LR, Main, SP, VERTEX_BASE, WORKER_BASE};
use crate::program::{Image, RETURN_ADDRESS};
use crate::{Error, Fault, FaultKind, WORKERS};

/// The depth of the pipeline, which is what each of the supervisor's stalls costs.
pub(super) const STALL_CYCLES: u64 = 6;

const ROUND: u64 = WORKERS as u64;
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
    /// The first cycle in which the supervisor may issue.
    pub ready: u64,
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
            ready: 0,
            settled: [0; _],
        }
    }

    pub(super) fn run<'c>(
        mut self,
        calls: impl IntoIterator<Item = &'c Call>,
    ) -> Result<Run, Error> {
        let calls: Vec<_> = calls.into_iter().collect();
        let mut registers = calls.iter().flat_map(|call| &call.registers);
        if let Some(&(index, _)) = registers.find(|(index, _)| *index > SP) {
            return Err(Error::NoSuchRegister(index));
        }
        let outcome = if self.options.checks == Checks::NONE && self.profile.is_none() {
            self.dispatch::<false>(&calls)
        } else {
            self.dispatch::<true>(&calls)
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
                    self.ready = self.run.cycles + STALL_CYCLES;
                }
                Supervisor::Running if self.active != ALL_WORKERS => {
                    self.shared_cycle::<WATCH>()?
                }
                _ => self.until_a_worker_exits::<WATCH>()?,
            }
        }
    }

    /// The hot loop, for when the supervisor cannot issue.
    fn until_a_worker_exits<const WATCH: bool>(&mut self) -> Result<(), Stopped> {
        let active = self.active;
        // How many cycles after each slot the next running worker has its own.
        let gap = |slot: usize| ((active | active << WORKERS) >> slot).trailing_zeros();
        let gaps: [u32; WORKERS] = std::array::from_fn(|slot| gap(slot + 1) + 1);
        self.run.cycles += u64::from(gap(self.slot()));
        let mut id = self.slot();
        loop {
            self.worker_slot::<WATCH>(id).map_err(|stop| (id, stop))?;
            if self.active != active {
                self.run.cycles += 1;
                return Ok(());
            }
            self.run.cycles += u64::from(gaps[id]);
            id += gaps[id] as usize;
            id -= if id >= WORKERS { WORKERS } else { 0 };
        }
    }

    fn shared_cycle<const WATCH: bool>(&mut self) -> Result<(), Stopped> {
        if self.active == 0 {
            self.run.cycles = self.run.cycles.max(self.ready);
        }
        let id = self.slot();
        if self.active >> id & 1 == 1 {
            self.worker_slot::<WATCH>(id).map_err(|stop| (id, stop))?;
        } else if self.run.cycles >= self.ready {
            let issued = self.supervisor_slot::<WATCH>();
            issued.map_err(|stop| (SUPERVISOR, stop))?;
        }
        // The host's return address is not an instruction, and takes no cycle.
        self.run.cycles += u64::from(self.supervisor != Supervisor::Returned);
        Ok(())
    }

    fn slot(&self) -> usize {
        split(self.run.cycles % ROUND)[0] as usize
    }

    #[inline(always)]
    fn worker_slot<const WATCH: bool>(&mut self, id: usize) -> Result<(), Stop> {
        let thread = &mut self.core.threads[id];
        if thread.stall > 0 {
            thread.stall -= 1;
            return Ok(());
        }
        let issue = self.fetch(id)?;
        self.issue::<WATCH>(id, issue).map(drop)
    }

    fn supervisor_slot<const WATCH: bool>(&mut self) -> Result<(), Stop> {
        let now = self.run.cycles;
        if self.core.threads[SUPERVISOR].pc == RETURN_ADDRESS {
            self.supervisor = Supervisor::Returned;
            self.left(SUPERVISOR, now);
            return Ok(());
        }
        let issue = self.fetch(SUPERVISOR)?;
        if issue.worker_only {
            return Err(FaultKind::WrongContext.into());
        }
        let args = &issue.main.args;
        if bits(args.reads).any(|register| self.settled[register % 16] > now) {
            self.ready = now + STALL_CYCLES;
            return Ok(());
        }
        let jumped = self.issue::<WATCH>(SUPERVISOR, issue)?;
        bits(args.writes).for_each(|register| self.settled[register % 16] = now + STALL_CYCLES);
        if jumped || matches!(issue.main.code, Main::Put | Main::RunAll) {
            self.ready = now + STALL_CYCLES;
        }
        Ok(())
    }

    #[inline(always)]
    fn fetch(&mut self, index: usize) -> Result<&'a Issue, Stop> {
        let thread = &mut self.core.threads[index];
        let issue = self.image.code.get(Image::index(thread.pc));
        let Some(issue) = issue.filter(|issue| !matches!(issue.main.code, Main::Vacant)) else {
            return Err(FaultKind::NoInstruction { address: thread.pc }.into());
        };
        thread.issuing = thread.pc;
        let budget = self.options.budget;
        if self.run.cycles >= budget {
            return Err(FaultKind::OutOfCycles { budget }.into());
        }
        Ok(issue)
    }

    /// Executes an instruction or a bundle, and says whether it jumped.
    #[inline(always)]
    fn issue<const WATCH: bool>(&mut self, index: usize, issue: &Issue) -> Result<bool, Stop> {
        let thread = &mut self.core.threads[index];
        if WATCH {
            if let Some(profile) = &mut self.profile {
                profile.issued(index, thread.pc, issue.words, self.run.cycles);
            }
            self.bus.checker.before(thread, issue)?;
        }
        let next = thread.pc + 4 * u32::from(issue.words);
        // The aux half works first and writes last, so that both halves read the old registers.
        let flow = if matches!(issue.aux.code, Aux::Nop) {
            integer::execute::<WATCH>(thread, &mut self.bus, &issue.main, next)?
        } else {
            let result = float::execute(thread, &issue.aux, &self.core.weights)?;
            let flow = integer::execute::<WATCH>(thread, &mut self.bus, &issue.main, next)?;
            let registers = &mut thread.registers;
            [registers[issue.aux.args.d], registers[issue.aux.args.e]] = split(result);
            thread.stall = issue.stall;
            flow
        };
        self.run.issues += 1;
        self.run.instructions += u64::from(issue.words);
        match flow {
            Flow::Next => thread.advance(next),
            Flow::Jump(target) => thread.pc = target,
            Flow::System => {
                thread.pc = next;
                self.system::<WATCH>(index, &issue.main)?;
            }
        }
        Ok(matches!(flow, Flow::Jump(_)))
    }

    /// Notes that a context ran until `cycle` and no further.
    pub(super) fn left(&mut self, index: usize, cycle: u64) {
        if let Some(profile) = &mut self.profile {
            profile.left(index, cycle);
        }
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
