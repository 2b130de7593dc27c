//! The function being written, below the types: registers, constants and instructions.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ops::RangeInclusive;

use super::Parts;
use crate::compile::ir::{Class, Home, Inst, Kind, Label, Listing, Operand, Reg};

/// The immediates that an instruction takes in place of its last register.
pub(super) type Immediates = RangeInclusive<i64>;
pub(super) const UNSIGNED_12: Immediates = 0..=0xfff;
pub(super) const UNSIGNED_16: Immediates = 0..=0xffff;
pub(super) const SIGNED_16: Immediates = -0x8000..=0x7fff;
pub(super) const ANY_16: Immediates = -0x8000..=0xffff;
pub(super) const NO_IMMEDIATE: Immediates = RangeInclusive::new(1, 0);

/// Where a value is. A constant takes no register until an instruction needs it in one.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    Reg(Reg),
    /// Of a pair, only zero.
    Constant(u32),
}

/// What the values of one function share.
#[derive(Debug)]
pub struct Body(pub(super) RefCell<State>);

#[derive(Debug, Default)]
pub(super) struct State {
    /// The codelet so far, on loan from the builder.
    pub(super) parts: Parts,
    pub(super) listing: Listing,
    pub(super) depth: u32,
    /// The address of the vertex state, on the supervisor. A worker has a register for it.
    pub(super) vertex: Option<Reg>,
    /// The word of the frame through which values move from main to aux registers.
    pub(super) scratch: Option<u32>,
    pub(super) callee_stack_bytes: u32,
    /// As [`Routine::started_stack_bytes`](crate::compile::Routine::started_stack_bytes).
    pub(super) started_stack_bytes: Option<u32>,
    /// A `runall` has been written, and its `sync` has not.
    pub(super) are_workers_running: bool,
    /// The first mistake that was made in it.
    pub(super) mistake: Option<String>,
}

impl Body {
    pub(super) fn refuse(&self, mistake: impl Into<String>) {
        self.0.borrow_mut().mistake.get_or_insert(mistake.into());
    }

    /// Whether a handle was made by this codelet's builder. It is a mistake if not.
    pub(super) fn owns(&self, owner: usize) -> bool {
        let is_own = self.0.borrow().parts.id == owner;
        if !is_own {
            self.refuse("it uses a field, job or function of another builder");
        }
        is_own
    }

    pub(super) fn reg(&self, class: Class) -> Reg {
        self.0.borrow_mut().listing.reg(class, Home::Anywhere)
    }

    pub(super) fn fixed(&self, class: Class, register: u8) -> Reg {
        self.0
            .borrow_mut()
            .listing
            .reg(class, Home::Fixed(register))
    }

    pub(super) fn label(&self) -> Label {
        let labels = &mut self.0.borrow_mut().listing.labels;
        *labels += 1;
        *labels - 1
    }

    pub(super) fn emit(&self, name: &'static str, kind: Kind, operands: impl Into<Vec<Operand>>) {
        let state = &mut *self.0.borrow_mut();
        state.listing.insts.push(Inst {
            name,
            kind,
            operands: operands.into(),
            depth: state.depth,
        });
    }

    pub(super) fn place(&self, label: Label) {
        self.emit("", Kind::Label(label), []);
    }

    /// Emits an instruction whose first operand is a new register.
    pub(super) fn define(
        &self,
        name: &'static str,
        kind: Kind,
        class: Class,
        sources: impl IntoIterator<Item = Operand>,
    ) -> Reg {
        let reg = self.reg(class);
        let mut operands = vec![Operand::write(reg)];
        operands.extend(sources);
        self.emit(name, kind, operands);
        reg
    }

    pub(super) fn compute(
        &self,
        name: &'static str,
        class: Class,
        sources: impl IntoIterator<Item = Operand>,
    ) -> Source {
        Source::Reg(self.define(name, Kind::Pure(class.unit()), class, sources))
    }

    pub(super) fn assign(&self, to: Reg, source: Source) {
        let class = self.0.borrow().listing.class(to);
        let (pure, target) = (Kind::Pure(class.unit()), Operand::write(to));
        match source {
            Source::Reg(from) => {
                self.emit(
                    "mov",
                    Kind::Copy(class.unit()),
                    [target, Operand::read(from)],
                );
            }
            Source::Constant(0) => self.emit("mov", pure, [target, class.zero()]),
            Source::Constant(bits) => {
                // `setzi` takes the low 20 bits, and `or` the high 12. Unlike `ldconst` they have
                // a known size, which the alignment of an `rpt` body depends on.
                let (low, high) = (bits & 0xf_ffff, bits & !0xf_ffff);
                let mut so_far = class.zero();
                if low != 0 {
                    self.emit("setzi", pure, [target.clone(), Operand::Number(low.into())]);
                    so_far = Operand::read(to);
                }
                if high != 0 {
                    self.emit("or", pure, [target, so_far, Operand::Number(high.into())]);
                }
            }
        }
    }

    /// A new register that holds `source`.
    pub(super) fn copy(&self, class: Class, source: Source) -> Reg {
        let reg = self.reg(class);
        self.assign(reg, source);
        reg
    }

    pub(super) fn in_register(&self, class: Class, source: Source) -> Reg {
        match source {
            Source::Reg(reg) => reg,
            Source::Constant(_) => self.copy(class, source),
        }
    }

    pub(super) fn read(&self, class: Class, source: Source) -> Operand {
        match source {
            Source::Constant(0) => class.zero(),
            _ => Operand::read(self.in_register(class, source)),
        }
    }

    pub(super) fn read_or_immediate(&self, source: Source, immediates: &Immediates) -> Operand {
        match source {
            Source::Constant(bits) if immediates.contains(&bits.cast_signed().into()) => {
                Operand::Number(bits.cast_signed().into())
            }
            _ => self.read(Class::Main, source),
        }
    }

    pub(super) fn integer(
        &self,
        name: &'static str,
        left: Source,
        right: Source,
        immediates: &Immediates,
    ) -> Source {
        let sources = [
            self.read(Class::Main, left),
            self.read_or_immediate(right, immediates),
        ];
        self.compute(name, Class::Main, sources)
    }

    pub(super) fn vertex(&self) -> Operand {
        let vertex = self.0.borrow().vertex;
        vertex.map_or(Operand::Name("$mvertex_base"), Operand::read)
    }

    /// Moves bits from a main register to an aux one, for which there is no instruction.
    pub(super) fn to_aux(&self, source: Source) -> Source {
        if let Source::Constant(_) = source {
            return source;
        }
        let slot = {
            let State {
                scratch, listing, ..
            } = &mut *self.0.borrow_mut();
            *scratch.get_or_insert_with(|| listing.reserve(4, 4) / 4)
        };
        let address = [
            Operand::Name("$sp"),
            Class::Main.zero(),
            Operand::Number(slot.into()),
        ];
        let store = [&[self.read(Class::Main, source)], &address[..]].concat();
        self.emit("st32", Kind::Memory, store);
        Source::Reg(self.define("ld32", Kind::Memory, Class::Aux, address))
    }

    pub(super) fn to_main(&self, source: Source) -> Source {
        self.compute("atom", Class::Main, [self.read(Class::Aux, source)])
    }
}
