//! The ways in which a running program is stopped.

use std::fmt;

use tilefeed_core::{Context, TrapCode};

use crate::Location;

/// An instruction that could not complete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The tile's number on its chip.
    pub tile: u32,
    /// Who issued the instruction.
    pub context: Context,
    /// The instruction's address.
    pub pc: u32,
    /// The cycle, counted from the start of the call.
    pub cycle: u64,
    /// The instruction's line. There is none if the call's entry point is itself at fault.
    pub location: Option<Location>,
}

/// What went wrong in a [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// An address is not a multiple of the size of the access.
    #[error("misaligned address: {address:#x} is not a multiple of {bytes}")]
    Misaligned {
        /// The address.
        address: u32,
        /// The alignment that it needs.
        bytes: u32,
    },
    /// An address is outside the tile's memory.
    #[error("stray address: {address:#x} is outside tile memory")]
    StrayAddress {
        /// The address.
        address: u32,
    },
    /// A 128-bit load named region 0.
    #[error("stray address: a 128-bit load needs interleaved memory, and {address:#x} is not")]
    NotInterleaved {
        /// The address.
        address: u32,
    },
    /// A store would change the program.
    #[error("stray address: a store to {address:#x} would overwrite code")]
    StoreToCode {
        /// The address.
        address: u32,
    },
    /// Control reached an address that holds no instruction.
    #[error("stray address: control reached {address:#x}, which holds no instruction")]
    NoInstruction {
        /// The address.
        address: u32,
    },
    /// Two accesses of one cycle need the same bank. One may be the fetch of the instruction.
    #[error("bank conflict: {first:#x} and {second:#x} are in one memory bank")]
    BankConflict {
        /// One address, or the instruction's own.
        first: u32,
        /// The other.
        second: u32,
    },
    /// The supervisor issued `runall` before every worker had exited.
    #[error("runall while workers are still running; sync first")]
    WorkersActive,
    /// An address made from the stack pointer or `$mworker_base` left the context's own space.
    #[error("stack overflow: {address:#x} is outside this context's stack of {stack_bytes} bytes")]
    StackOverflow {
        /// The address.
        address: u32,
        /// The size of the stack.
        stack_bytes: u32,
    },
    /// A load read memory that neither the host nor the program had written.
    #[error("read of uninitialised memory: nothing wrote {address:#x}")]
    Unwritten {
        /// The address.
        address: u32,
    },
    /// Two contexts used one word with no `sync` between them, and at least one wrote it.
    #[error(
        "data race on the word at {address:#x}, which {other} {} at {other_location}",
        if *other_wrote { "wrote" } else { "read" }
    )]
    Race {
        /// The word.
        address: u32,
        /// The other context.
        other: Context,
        /// Whether its access was a store.
        other_wrote: bool,
        /// The line of its access.
        other_location: Location,
    },
    /// The call had not finished when its cycles ran out.
    #[error("the cycle budget of {budget} is spent")]
    OutOfCycles {
        /// The budget.
        budget: u64,
    },
    /// A trap found no hook, or the hook stopped the run.
    #[error("trap {0} stopped the run")]
    Trap(TrapCode),
    /// The supervisor issued a worker's instruction, or a worker the supervisor's.
    #[error("invalid instruction: this kind of context cannot issue it")]
    WrongContext,
    /// The count of a `rpt` is more than the hardware's counter holds.
    #[error("invalid operand: a rpt count of {count} is above 65535")]
    RepeatCount {
        /// The count.
        count: u32,
    },
    /// An operation raised a floating-point exception that `$FP_CTL` enables.
    #[error("floating-point exception: {0}")]
    FloatingPoint(&'static str),
    /// The hardware has this instruction or register, and public sources do not say what it does.
    #[error("the simulator does not model {0}")]
    Unmodelled(String),
    /// The instruction names an external symbol that no file defines.
    #[error("undefined symbol `{0}`")]
    UndefinedSymbol(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(location) = &self.location {
            write!(f, "{location}: ")?;
        }
        write!(
            f,
            "{} ({} of tile {}, pc {:#x}, cycle {})",
            self.kind, self.context, self.tile, self.pc, self.cycle
        )?;
        self.location
            .as_ref()
            .map_or(Ok(()), |location| location.write_expansions(f))
    }
}

impl std::error::Error for Fault {}
