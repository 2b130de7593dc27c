//! Loads and stores.

use super::Field;
use super::body::{Source, UNSIGNED_12};
use super::code::Code;
use super::types::{Context, Held, Ptr};
use super::value::{Input, Value, Var};
use crate::compile::ir::{Access, Class, Kind, Operand, View};

/// A pointer that each access moves on by one element, at no cost. A [`Var`] converts into one.
#[derive(Debug)]
pub struct Cursor<'f, T> {
    pointer: Var<'f, Ptr<T>>,
    displacement: Source,
}

impl<T> Clone for Cursor<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Cursor<'_, T> {}

impl<'f, T> From<Var<'f, Ptr<T>>> for Cursor<'f, T> {
    fn from(pointer: Var<'f, Ptr<T>>) -> Self {
        pointer.displaced(0)
    }
}

impl<'f, T> Var<'f, Ptr<T>> {
    /// A cursor that moves this pointer on, but accesses memory `bytes` further on.
    pub fn displaced(self, bytes: impl Input<'f, u32>) -> Cursor<'f, T> {
        Cursor {
            pointer: self,
            displacement: bytes.source(),
        }
    }
}

impl<T> Cursor<'_, T> {
    fn operands(self) -> [Operand; 3] {
        [
            self.pointer.body.read(Class::Main, self.displacement),
            Operand::Reg(self.pointer.reg, Access::Update, View::Step),
            Operand::Number(1),
        ]
    }
}

/// Nothing checks an address on a tile; the simulator does.
impl<'f, C: Context> Code<'f, C> {
    /// Reads a field of the vertex. For a tensor, that is the address of its first element.
    pub fn field<T: Held<C>>(&self, field: Field<T>) -> Value<'f, T> {
        self.body.owns(field.owner);
        let index = self.index(Source::Constant(field.index));
        self.loaded(
            T::CLASS.load(),
            [self.body.vertex(), Class::Main.zero(), index],
        )
    }

    /// Room for `len` values on the stack, until the function ends. It starts out unwritten.
    pub fn local<T: Held<C>>(&self, len: u32) -> Value<'f, Ptr<T>> {
        let bytes = T::CLASS.bytes();
        let start = self
            .body
            .0
            .borrow_mut()
            .listing
            .reserve(len.saturating_mul(bytes), bytes);
        let sources = [Operand::Name("$sp"), Operand::Number(start.into())];
        Value::new(self.body, self.body.compute("add", Class::Main, sources))
    }

    /// `pointer[index]`
    pub fn load<T: Held<C>>(
        &self,
        pointer: impl Input<'f, Ptr<T>>,
        index: impl Input<'f, u32>,
    ) -> Value<'f, T> {
        self.load_displaced(pointer, 0, index)
    }

    /// `pointer[index]`, but `bytes` further on. The addition costs nothing.
    pub fn load_displaced<T: Held<C>>(
        &self,
        pointer: impl Input<'f, Ptr<T>>,
        bytes: impl Input<'f, u32>,
        index: impl Input<'f, u32>,
    ) -> Value<'f, T> {
        let [base, delta] =
            [pointer.source(), bytes.source()].map(|part| self.body.read(Class::Main, part));
        self.loaded(T::CLASS.load(), [base, delta, self.index(index.source())])
    }

    /// `pointer[index] = value`
    pub fn store<T: Held<C>>(
        &self,
        pointer: impl Input<'f, Ptr<T>>,
        index: impl Input<'f, u32>,
        value: impl Input<'f, T>,
    ) {
        let value = self.body.read(T::CLASS, value.source());
        let base = self.body.read(Class::Main, pointer.source());
        match self.index(index.source()) {
            // `st32` cannot read a fourth main register.
            index @ Operand::Reg(..) if T::CLASS == Class::Main => {
                self.body.emit("stm32", Kind::Memory, [value, base, index]);
            }
            index => {
                let operands = [value, base, Class::Main.zero(), index];
                self.body.emit(T::CLASS.store(), Kind::Memory, operands);
            }
        }
    }

    /// Loads at the cursor, and moves it on.
    pub fn load_next<T: Held<C>>(&self, cursor: impl Into<Cursor<'f, T>>) -> Value<'f, T> {
        let name = if T::CLASS == Class::Pair {
            "ld64step"
        } else {
            "ld32step"
        };
        self.loaded(name, cursor.into().operands())
    }

    /// Stores at the cursor, and moves it on.
    pub fn store_next<T: Held<C>>(
        &self,
        cursor: impl Into<Cursor<'f, T>>,
        value: impl Input<'f, T>,
    ) {
        let name = if T::CLASS == Class::Pair {
            "st64step"
        } else {
            "st32step"
        };
        let value = self.body.read(T::CLASS, value.source());
        let [base, delta, stride] = cursor.into().operands();
        self.body
            .emit(name, Kind::Memory, [value, base, delta, stride]);
    }

    fn index(&self, index: Source) -> Operand {
        self.body.read_or_immediate(index, &UNSIGNED_12)
    }

    fn loaded<T: Held<C>>(&self, name: &'static str, address: [Operand; 3]) -> Value<'f, T> {
        let reg = self.body.define(name, Kind::Memory, T::CLASS, address);
        Value::new(self.body, Source::Reg(reg))
    }
}
