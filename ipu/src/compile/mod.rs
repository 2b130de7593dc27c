//! Turns one function's instructions into assembly text.

mod allocate;
mod emit;
pub(crate) mod ir;
mod liveness;
mod schedule;

use alloc::format;
use alloc::string::String;

pub(crate) use self::emit::header;
use self::ir::{Kind, Listing, Mask};

/// The reach of a load's 12-bit offset, in words of 4 bytes.
const FRAME_BYTES_MAX: u32 = 16 << 10;
/// `$m7` to `$m9`. The link register is kept like any other value.
const CALLEE_SAVED: Mask = 0b111 << 7;

/// Who starts a function, and so how it begins and ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Poplar calls it on the supervisor.
    Vertex,
    /// The supervisor calls it.
    SupervisorFunction,
    /// `runall` starts it, with no stack pointer.
    Job,
    /// A worker calls it.
    WorkerFunction,
}

impl Role {
    pub(crate) fn is_worker(self) -> bool {
        matches!(self, Self::Job | Self::WorkerFunction)
    }
}

/// A compiled function.
#[derive(Clone, Debug, Default)]
pub(crate) struct Routine {
    pub(crate) symbol: String,
    pub(crate) text: String,
    /// The registers that it, or anything that it calls, writes. Callers keep values in the rest.
    pub(crate) destroys: Mask,
    /// Its frame and those of its deepest chain of calls.
    pub(crate) stack_bytes: u32,
    /// The same for the most demanding job that it, or anything that it calls, starts, if any.
    pub(crate) started_stack_bytes: Option<u32>,
}

/// Compiles `listing`, whose callees need `callee_stack_bytes`, or says why it cannot be.
pub(crate) fn compile(
    symbol: String,
    role: Role,
    mut listing: Listing,
    callee_stack_bytes: u32,
) -> Result<Routine, String> {
    liveness::remove_dead(&mut listing);
    liveness::remove_idle_jumps(&mut listing);
    if liveness::reads_unset(&listing) {
        return Err("a value is used outside the branch or loop that made it; use a `Var`".into());
    }
    let machine = allocate::allocate(&mut listing);
    let mut destroys = 0;
    for inst in &listing.insts {
        for reg in inst.writes() {
            destroys |= listing.class(reg).mask(machine[reg]);
        }
        if let Kind::Call(mask) = inst.kind {
            destroys |= mask;
        }
    }
    let saved = if role == Role::Vertex {
        destroys & CALLEE_SAVED
    } else {
        0
    };
    let saved_at = listing.reserve(4 * saved.count_ones(), 4);
    let frame_bytes = listing.reserve(0, 8);
    if frame_bytes > FRAME_BYTES_MAX {
        return Err(format!(
            "its frame takes {frame_bytes} bytes, and the limit is {FRAME_BYTES_MAX}"
        ));
    }
    let stack_bytes = frame_bytes.saturating_add(callee_stack_bytes);
    let function = emit::Function {
        symbol: &symbol,
        role,
        listing: &listing,
        machine: &machine,
        stack_bytes,
        saved,
        saved_at,
    };
    Ok(Routine {
        text: function.text(&schedule::schedule(&listing, &machine))?,
        symbol,
        destroys,
        stack_bytes,
        started_stack_bytes: None,
    })
}
