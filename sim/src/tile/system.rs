//! The instructions that reach beyond their own context.

use tilefeed_core::{Action, Site, Trap, TrapCode};

use super::access::Stop;
use super::machine::{Machine, Supervisor};
use super::thread::{SUPERVISOR, context, split};
use crate::FaultKind;
use crate::isa::{Args, Main, Op, Status, VERTEX_BASE, WORKER_BASE, csr};
use crate::program::Image;
use crate::target::MEMORY_START;

/// `TEXCH_SYNCZONE_LOCAL`.
const LOCAL_ZONE: u32 = 1;

/// The only known bit of `$CR`.
const CLEAR_WEIGHTS: u32 = 1 << 2;

impl Machine<'_> {
    #[inline(never)]
    pub(super) fn system<const WATCH: bool>(
        &mut self,
        index: usize,
        op: &Op<Main>,
    ) -> Result<(), Stop> {
        if index != SUPERVISOR && op.code.is_supervisor_only() {
            return Err(FaultKind::WrongContext.into());
        }
        let Args { d, a, b, imm, .. } = op.args;
        let registers = &self.core.threads[index].registers;
        let (first, second) = (registers[a], registers[b]);
        let note = || self.image.notes[imm as usize].clone();
        match op.code {
            Main::Get => {
                self.core.threads[index].registers[d] = self.get(index, imm)?;
                if imm == csr::WORKER_BASE {
                    self.bus.checker.got_stack_base(index, op.args.writes);
                }
            }
            Main::Put => self.put(index, imm, first)?,
            Main::Exit(status) => self.exit(index, status, first.cast_signed()),
            Main::Trap => self.trap(index, imm)?,
            Main::Run => {
                self.check_launch(first, second)?;
                self.launch_one(first, second.wrapping_add(MEMORY_START + 4 * imm));
            }
            Main::RunAll if self.active != 0 => return Err(FaultKind::WorkersActive.into()),
            Main::RunAll => {
                self.check_launch(first, second)?;
                self.launch_all(first, second, 4 * imm);
            }
            Main::Sync if imm == LOCAL_ZONE => self.supervisor = Supervisor::Joining,
            Main::Sync => return Err(FaultKind::Unmodelled(format!("sync zone {imm}")).into()),
            Main::LoadWeights(count) => {
                let core = &mut *self.core;
                let (address, bytes) = (core.weights_address, 8 * u32::from(count));
                let loaded =
                    self.bus
                        .load_weights::<WATCH>(&core.threads[index], address, bytes)?;
                for (at, value) in (imm as usize..).zip(loaded).take(count.into()) {
                    core.weights[at % core.weights.len()] = value;
                }
                core.weights_address += bytes;
            }
            Main::Unmodelled => return Err(FaultKind::Unmodelled(note()).into()),
            Main::Undefined => return Err(FaultKind::UndefinedSymbol(note()).into()),
            code => unreachable!("{code:?} is not a system instruction"),
        }
        Ok(())
    }

    fn check_launch(&self, entry: u32, state: u32) -> Result<(), FaultKind> {
        if let Some(address) = [entry, state].into_iter().find(|address| address % 4 != 0) {
            return Err(FaultKind::Misaligned { address, bytes: 4 });
        }
        match self.image.code.get(Image::index(entry)) {
            Some(issue) if !matches!(issue.main.code, Main::Vacant | Main::Return) => Ok(()),
            _ => Err(FaultKind::NoInstruction { address: entry }),
        }
    }

    fn exit(&mut self, id: usize, status: Status, value: i32) {
        let is_true = match status {
            Status::Zero => value == 0,
            Status::NotZero => value != 0,
            Status::Negative => value < 0,
            Status::NotNegative => value >= 0,
        };
        self.run.failed_workers += u64::from(!is_true);
        self.active &= !(1 << id);
        self.left(id, self.run.cycles + 1);
    }

    fn trap(&self, index: usize, number: u32) -> Result<(), FaultKind> {
        let code = match number % 2 {
            0 => TrapCode::Pbrk0,
            _ => TrapCode::Pbrk1,
        };
        let (tile, pc) = (self.core.tile, self.core.threads[index].issuing);
        let trap = Trap::new(context(index), code, Site::Tile { tile, pc });
        match self.options.hook.as_ref().map(|hook| hook.on_trap(&trap)) {
            Some(Action::Resume) => Ok(()),
            _ => Err(FaultKind::Trap(code)),
        }
    }

    fn get(&self, index: usize, register: u32) -> Result<u32, FaultKind> {
        let thread = &self.core.threads[index];
        let [count_low, count_high] = split(self.core.clock + self.run.cycles);
        Ok(match (register, index == SUPERVISOR) {
            (csr::PC, _) => thread.issuing,
            (csr::COUNT_L, _) => count_low,
            (csr::COUNT_U, _) => count_high,
            (csr::DBG_DATA, _) => self.core.debug_data,
            (csr::WSR, false) => split(index as u64)[0],
            (csr::VERTEX_BASE, false) => thread.registers[VERTEX_BASE],
            (csr::WORKER_BASE, false) => thread.registers[WORKER_BASE],
            (csr::REPEAT_COUNT, false) => thread.repeat.count,
            (csr::FP_ICTL, true) => self.core.initial_float_control,
            (csr::CCCSLOAD, true) => self.core.weights_address,
            _ => return Err(unmodelled("reading", register, index)),
        })
    }

    fn put(&mut self, index: usize, register: u32, value: u32) -> Result<(), FaultKind> {
        match (register, index == SUPERVISOR) {
            (csr::DBG_DATA, _) => self.core.debug_data = value,
            (csr::FP_ICTL, true) => self.core.initial_float_control = value,
            (csr::CCCSLOAD, true) => self.core.weights_address = value,
            (csr::CR, true) if value == CLEAR_WEIGHTS => self.core.weights.fill(0),
            _ => return Err(unmodelled("writing", register, index)),
        }
        Ok(())
    }
}

fn unmodelled(verb: &str, register: u32, index: usize) -> FaultKind {
    let context = context(index);
    FaultKind::Unmodelled(format!("{context} {verb} control register {register}"))
}
