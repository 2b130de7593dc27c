//! Tile instructions whose registers are still to be chosen.

use alloc::string::String;
use alloc::vec::Vec;

/// A virtual register.
pub(crate) type Reg = usize;
pub(crate) type Label = usize;
/// A set of machine registers: `$m0` is bit 0 and `$a0` is bit 16.
pub(crate) type Mask = u32;

pub(crate) const LINK: u8 = 10;
pub(crate) const FIRST_AUX: u8 = 16;

/// Which machine registers can hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// One of `$m0` to `$m10`. `$m11` is the stack pointer.
    Main,
    /// One of `$a0` to `$a7`.
    Aux,
    /// An even `$a` register and the next.
    Pair,
}

impl Class {
    /// Lowest first, which leaves the callee-saved registers for last.
    pub(crate) fn registers(self) -> impl ExactSizeIterator<Item = u8> {
        match self {
            Self::Main => (0..LINK + 1).step_by(1),
            Self::Aux => (FIRST_AUX..FIRST_AUX + 8).step_by(1),
            Self::Pair => (FIRST_AUX..FIRST_AUX + 8).step_by(2),
        }
    }

    pub(crate) fn mask(self, register: u8) -> Mask {
        (if self == Self::Pair { 0b11 } else { 1 }) << register
    }

    pub(crate) const fn bytes(self) -> u32 {
        if matches!(self, Self::Pair) { 8 } else { 4 }
    }

    pub(crate) fn unit(self) -> Unit {
        if self == Self::Main {
            Unit::Main
        } else {
            Unit::Aux
        }
    }

    pub(crate) fn zero(self) -> Operand {
        Operand::Name(match self {
            Self::Main => "$mzero",
            Self::Aux => "$azero",
            Self::Pair => "$azeros",
        })
    }

    pub(crate) fn load(self) -> &'static str {
        if self == Self::Pair { "ld64" } else { "ld32" }
    }

    pub(crate) fn store(self) -> &'static str {
        if self == Self::Pair { "st64" } else { "st32" }
    }
}

/// The two halves of a worker, which can each issue one instruction in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Main,
    Aux,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Update,
}

/// How an instruction names its register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    Whole,
    /// One half of a pair.
    Lane(u8),
    /// `$a0:B`
    Broadcast,
    /// `$m0+=`
    Step,
    /// Not at all: it is an argument or a result, in the place that the convention gives it.
    Implicit,
}

#[derive(Clone, Debug)]
pub(crate) enum Operand {
    Reg(Reg, Access, View),
    Number(i64),
    Label(Label),
    /// A register that is never allocated, or a constant from Poplar's headers.
    Name(&'static str),
    Symbol(String),
}

impl Operand {
    pub(crate) fn read(reg: Reg) -> Self {
        Self::Reg(reg, Access::Read, View::Whole)
    }

    pub(crate) fn write(reg: Reg) -> Self {
        Self::Reg(reg, Access::Write, View::Whole)
    }
}

/// What the passes need to know of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Only computes its result.
    Pure(Unit),
    /// Copies its second operand to its first.
    Copy(Unit),
    /// A load or a store.
    Memory,
    /// Never shares a slot, and may not be in the body of an `rpt`.
    System,
    /// Destroys these registers.
    Call(Mask),
    Label(Label),
    Jump(Label),
    Branch(Label),
    /// Starts a body, and skips to this label, just after it, if the count is zero.
    Rpt(Label),
    /// Ends the body that starts at this label.
    RptEnd(Label),
    /// Sets up the frame, and defines the arguments.
    Enter,
    /// Takes the frame down, and branches to the link register.
    Return,
    Exit,
}

impl Kind {
    /// The half of a bundle that the instruction can be, if any.
    pub(crate) fn unit(self) -> Option<Unit> {
        match self {
            Self::Pure(unit) | Self::Copy(unit) => Some(unit),
            Self::Memory => Some(Unit::Main),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Inst {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) operands: Vec<Operand>,
    /// How many loops it is in.
    pub(crate) depth: u32,
}

impl Inst {
    pub(crate) fn reads(&self) -> impl Iterator<Item = Reg> {
        self.regs_except(Access::Write)
    }

    pub(crate) fn writes(&self) -> impl Iterator<Item = Reg> {
        self.regs_except(Access::Read)
    }

    fn regs_except(&self, unwanted: Access) -> impl Iterator<Item = Reg> {
        self.operands
            .iter()
            .filter_map(move |operand| match *operand {
                Operand::Reg(reg, access, _) if access != unwanted => Some(reg),
                _ => None,
            })
    }

    /// The destination and the source, if this copies one whole register to another.
    pub(crate) fn as_copy(&self) -> Option<(Reg, Reg)> {
        match (self.kind, self.operands.as_slice()) {
            (Kind::Copy(_), &[Operand::Reg(to, ..), Operand::Reg(from, ..)]) => Some((to, from)),
            _ => None,
        }
    }
}

/// Where a virtual register may end up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// Any register of its class, or the stack.
    Anywhere,
    /// Any register: it carries a spilled value to or from one instruction.
    Register,
    /// This one, by the calling convention.
    Fixed(u8),
}

/// The instructions of one function.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub(crate) insts: Vec<Inst>,
    pub(crate) regs: Vec<(Class, Home)>,
    pub(crate) labels: usize,
    pub(crate) frame_bytes: u32,
}

impl Listing {
    pub(crate) fn reg(&mut self, class: Class, home: Home) -> Reg {
        self.regs.push((class, home));
        self.regs.len() - 1
    }

    pub(crate) fn class(&self, reg: Reg) -> Class {
        self.regs[reg].0
    }

    /// Takes room in the frame, and returns its distance in bytes above the stack pointer.
    pub(crate) fn reserve(&mut self, bytes: u32, alignment: u32) -> u32 {
        // A frame that overflows is refused for its size, like any other that is too large.
        let start = self.frame_bytes.min(1 << 31).next_multiple_of(alignment);
        self.frame_bytes = start.saturating_add(bytes);
        start
    }
}
