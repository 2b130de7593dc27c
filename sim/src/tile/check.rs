//! The checkers: banks, stacks, unwritten memory and races.
//!
//! Tuned code loads what it never uses. A pipelined loop runs ahead of its data, a load into a zero
//! register only steps a pointer, and half a word is kept by loading and storing it back. So an
//! *early* load is judged when its register is first read, and the fault then names the load.

use super::access::{Cause, Stop};
use super::machine::bits;
use super::memory::Memory;
use super::race::{Access, Rival, Shadow};
use super::thread::{SUPERVISOR, Thread, context};
use crate::isa::{A0, Args, Aux, Bits, Issue, Main, Op, SINK, SP, WORKER_BASE, ZERO, ZEROS};
use crate::program::{Image, Stack};
use crate::target::bank;
use crate::{Checks, FaultKind, WORKERS};

pub(super) struct Checker<'a> {
    image: &'a Image,
    checks: Checks,
    shadow: Shadow,
    watches: Box<[Watch; WORKERS + 1]>,
    /// The addresses used in this cycle, starting with the instruction's own.
    accesses: [u32; 4],
    access_count: usize,
    /// Whether this cycle's address is an offset from a pointer into the stack.
    is_on_stack: bool,
}

/// What is known of one context.
#[derive(Default)]
struct Watch {
    stack: Stack,
    deepest: u32,
    /// A bit for each register that holds the stack's base plus some offset.
    stack_pointers: u32,
    /// A bit for each register that holds an early load which nothing has read.
    unjudged: u32,
    loads: [Load; 32],
}

/// What one register was loaded with.
#[derive(Clone, Copy, Default)]
struct Load {
    pc: u32,
    address: u32,
    was_written: bool,
}

impl<'a> Checker<'a> {
    pub(super) fn new(image: &'a Image, checks: Checks) -> Self {
        Self {
            image,
            checks,
            shadow: Shadow::default(),
            watches: Box::default(),
            accesses: [0; _],
            access_count: 0,
            is_on_stack: false,
        }
    }

    pub(super) fn started(&mut self, index: usize) {
        let watch = &mut self.watches[index];
        watch.unjudged = 0;
        if index == SUPERVISOR {
            (watch.stack, watch.stack_pointers) = (self.image.stacks.supervisor(), 1 << SP);
        } else {
            (watch.stack, watch.stack_pointers) =
                (self.image.stacks.worker(index), 1 << WORKER_BASE);
            self.shadow.started(index);
        }
    }

    /// Notes that the host set a register, which may give the context a stack of its own.
    pub(super) fn forget(&mut self, index: usize, register: u8) {
        self.watches[index].stack_pointers &= !(1 << register);
    }

    /// Notes that `registers`, a bit for each, took the stack's base from its control register.
    pub(super) fn got_stack_base(&mut self, index: usize, registers: u32) {
        self.watches[index].stack_pointers |= registers;
    }

    pub(super) fn joined(&mut self) {
        self.shadow.joined();
    }

    /// A bit for each worker started since the last join.
    pub(super) fn unjoined(&self) -> u32 {
        self.shadow.unjoined().into()
    }

    /// The most stack used by the supervisor, and by any worker.
    pub(super) fn stack_depths(&self) -> (u32, u32) {
        let workers = self.watches[..WORKERS].iter().map(|watch| watch.deepest);
        (self.watches[SUPERVISOR].deepest, workers.max().unwrap_or(0))
    }

    /// Follows the registers that an issue reads and writes.
    #[inline]
    pub(super) fn before(&mut self, thread: &Thread, issue: &Issue) -> Result<(), Stop> {
        (self.accesses[0], self.access_count) = (thread.pc, 1);
        let (main, aux) = (&issue.main.args, &issue.aux.args);
        let watch = &mut self.watches[thread.index];
        self.is_on_stack = watch.follow_stack(thread, issue.main.code, main);

        let (reads, writes) = (main.reads | aux.reads, main.writes | aux.writes);
        if watch.unjudged & reads == 0 {
            watch.unjudged &= !writes;
            return Ok(());
        }
        self.follow_loads(thread.index, issue)
    }

    /// Judges the early loads that an issue uses, and passes on those that it only moves.
    fn follow_loads(&mut self, index: usize, issue: &Issue) -> Result<(), Stop> {
        let (main, aux) = (&issue.main.args, &issue.aux.args);
        let moved = moves(&issue.aux);
        let is_copy = issue.main.code == Main::Bits(Bits::Or) && main.c == ZERO && main.imm == 0;
        let used =
            if is_copy { 0 } else { main.reads } | if moved.is_some() { 0 } else { aux.reads };
        for register in bits(self.watches[index].unjudged & used) {
            let mut load = self.watches[index].loads[register];
            load.was_written |=
                matches!(issue.main.code, Main::Bits(_)) && main.reads >> register & 1 == 1;
            self.judge(index, load)?;
        }

        let watch = &mut self.watches[index];
        let carried = moved.map(|(sources, is_whole)| {
            sources.map(|sources| {
                let from = sources
                    .into_iter()
                    .find(|from| watch.unjudged >> from & 1 == 1)?;
                let mut load = watch.loads[usize::from(from)];
                load.was_written |= !is_whole;
                Some(load)
            })
        });
        let [low, high] = carried.unwrap_or_default();
        let copied =
            (is_copy && watch.unjudged & main.reads != 0).then(|| watch.loads[usize::from(main.a)]);
        watch.unjudged &= !(used | main.writes | aux.writes);
        for (to, load) in [(aux.d, low), (aux.e, high), (main.d, copied)] {
            if let Some(load) = load.filter(|_| to < SINK) {
                watch.unjudged |= 1 << to;
                watch.loads[usize::from(to)] = load;
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_stack(
        &mut self,
        thread: &Thread,
        address: u32,
        bytes: u32,
    ) -> Result<(), Stop> {
        if !(self.is_on_stack && self.checks.stack) {
            return Ok(());
        }
        let watch = &mut self.watches[thread.index];
        let Stack { bottom, base, top } = watch.stack;
        if address < bottom || address > top - bytes {
            return Err(FaultKind::StackOverflow {
                address,
                stack_bytes: base - bottom,
            }
            .into());
        }
        watch.deepest = watch.deepest.max(base.saturating_sub(address));
        Ok(())
    }

    #[inline]
    pub(super) fn check_banks(&mut self, second: u32) -> Result<(), Stop> {
        if !self.checks.banks {
            return Ok(());
        }
        let earlier = &self.accesses[..self.access_count];
        if let Some(&first) = earlier.iter().find(|&&first| bank(first) == bank(second)) {
            return Err(FaultKind::BankConflict { first, second }.into());
        }
        self.accesses[self.access_count] = second;
        self.access_count += 1;
        Ok(())
    }

    #[inline]
    pub(super) fn loaded(
        &mut self,
        thread: &Thread,
        memory: &Memory,
        to: u8,
        address: u32,
        bytes: u32,
        is_early: bool,
    ) -> Result<(), Stop> {
        if to >= SINK || to == ZERO {
            return Ok(());
        }
        for (register, offset) in (to..).zip((0..bytes).step_by(4)) {
            let load = Load {
                pc: thread.issuing,
                address: address + offset,
                was_written: memory.is_written(address + offset, bytes.min(4)),
            };
            let is_vector_edge =
                || to >= A0 && (load.was_written || is_beside_data(memory, address));
            // A sync may come between the supervisor's load and its use.
            if (is_early || is_vector_edge()) && thread.index != SUPERVISOR {
                let watch = &mut self.watches[thread.index];
                watch.loads[usize::from(register % 32)] = load;
                watch.unjudged |= 1 << register;
            } else {
                self.judge(thread.index, load)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn storing(&mut self, thread: &Thread, start: u32, bytes: u32) -> Result<(), Stop> {
        if self.checks.races {
            let access = Access::new(thread.index, thread.issuing);
            for address in (start..start + bytes).step_by(4) {
                let stored = self.shadow.store(access, address);
                stored.map_err(|rival| self.race(address, &rival))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn judge(&mut self, index: usize, load: Load) -> Result<(), Stop> {
        let Load { pc, address, .. } = load;
        let blame = |kind| Box::new(Cause { kind, pc: Some(pc) });
        if self.checks.races {
            let loaded = self.shadow.load(Access::new(index, pc), address);
            loaded.map_err(|rival| blame(self.race(address, &rival)))?;
        }
        if self.checks.unwritten && !load.was_written {
            return Err(blame(FaultKind::Unwritten { address }));
        }
        Ok(())
    }

    #[cold]
    fn race(&self, address: u32, rival: &Rival) -> FaultKind {
        let location = self.image.location(rival.access.pc());
        FaultKind::Race {
            address: address & !3,
            other: context(rival.access.index()),
            other_wrote: rival.wrote,
            other_location: location.expect("only instructions access memory").clone(),
        }
    }
}

/// If `op` only moves bits: the sources of each word of its result, and whether they arrive whole.
#[inline]
fn moves(op: &Op<Aux>) -> Option<([[u8; 2]; 2], bool)> {
    let Args { a, b, c, imm, .. } = op.args;
    let is_copy = |operation| operation == Bits::Or && imm == 0 && b >= ZEROS;
    Some(match op.code {
        Aux::Bits(operation) => ([[a, b]; 2], is_copy(operation)),
        Aux::Bits64(operation) => ([[a, b], [c, b + 1]], is_copy(operation)),
        Aux::Roll32 => ([[c; 2], [b; 2]], true),
        Aux::LowWords => ([[a; 2], [b; 2]], true),
        Aux::HighWords => ([[c; 2], [b + 1; 2]], true),
        _ => return None,
    })
}

/// Whether anything within a vector loop's reach of `address` was written.
#[cold]
fn is_beside_data(memory: &Memory, address: u32) -> bool {
    const REACH: u32 = 64;
    let mut near = ((address & !7) - REACH..address + REACH).step_by(8);
    near.any(|address| memory.is_written(address, 8))
}

impl Watch {
    /// Tracks which registers point into the stack, and says whether `code` addresses it.
    ///
    /// Hand-written workers use `$sp` as one more register, so its name proves nothing.
    #[inline]
    fn follow_stack(&mut self, thread: &Thread, code: Main, args: &Args) -> bool {
        let pointers = self.stack_pointers;
        if pointers & (args.reads | args.writes) == 0 {
            return false;
        }
        let points = |register: u8| pointers.unbounded_shr(register.into()) & 1 == 1;
        // The difference between some other pointer and the stack is no offset within it.
        let is_offset = |register: u8| {
            let value = thread.registers[register].cast_signed();
            let Stack { bottom, top, .. } = self.stack;
            !points(register) && value.unsigned_abs() <= top - bottom
        };
        let sums = |a: u8, b: u8| points(a) && is_offset(b) || points(b) && is_offset(a);
        // A mask that keeps the high bits rounds a pointer down.
        let aligns = |a: u8, mask: u8| points(a) && thread.registers[mask].leading_ones() >= 16;
        let (derives, addresses) = match code {
            Main::Add => (points(args.a) != points(args.c), false),
            Main::Sub => (points(args.c) && !points(args.a), false),
            Main::Bits(Bits::Or | Bits::AndNot) => (points(args.a) && args.c == ZERO, false),
            Main::Bits(Bits::And) => (aligns(args.a, args.c) || aligns(args.c, args.a), false),
            Main::Load(_) | Main::Store32 | Main::Store64 => (false, sums(args.a, args.b)),
            Main::LoadStep(_) | Main::Store32Step | Main::Store64Step => {
                self.stack_pointers &= !args.writes | 1 << args.b;
                return sums(args.a, args.b);
            }
            _ => (false, false),
        };
        self.stack_pointers = pointers & !args.writes | if derives { args.writes } else { 0 };
        addresses
    }
}
