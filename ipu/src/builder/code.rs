//! The handle that a function is written through: variables and control flow.

use core::marker::PhantomData;

use tilefeed_core::TrapCode;

use super::body::{Body, Source, UNSIGNED_12};
use super::types::{Context, F32x2, Held, Integer, Worker};
use super::value::{Input, Value, Var};
use crate::compile::ir::{Access, Class, Kind, Label, Operand, View};

const RPT_COUNT_MAX: u32 = 0xffff;

/// Writes function `'f`, which runs in context `C`.
///
/// The closures that its methods take run once, now, and what they write runs on the tile as
/// often as the method says. A mistake that the types cannot catch is reported by
/// [`Builder::build`](super::Builder::build).
#[derive(Debug)]
pub struct Code<'f, C> {
    pub(super) body: &'f Body,
    context: PhantomData<C>,
}

/// What a branch tests: a `bool`, or a `u32`, which is true unless it is zero.
pub trait Condition: Held<Worker> {}
impl Condition for bool {}
impl Condition for u32 {}

impl<'f, C: Context> Code<'f, C> {
    pub(super) fn new(body: &'f Body) -> Self {
        Self {
            body,
            context: PhantomData,
        }
    }

    /// A constant, or what a variable holds, as a [`Value`].
    pub fn value<T: Held<C>>(&self, input: impl Input<'f, T>) -> Value<'f, T> {
        Value::new(self.body, input.source())
    }

    /// A new variable.
    pub fn var<T: Held<C>>(&self, initial: impl Input<'f, T>) -> Var<'f, T> {
        Var::new(self.body, initial.source())
    }

    /// Runs `then` if `condition` holds.
    pub fn when<T: Condition>(&mut self, condition: Value<'f, T>, then: impl FnOnce(&mut Self)) {
        let end = self.body.label();
        self.branch("brz", condition.source, end);
        then(self);
        self.body.place(end);
    }

    /// Runs `then` if `condition` holds, and `otherwise` if not.
    pub fn when_else<T: Condition>(
        &mut self,
        condition: Value<'f, T>,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let end = self.body.label();
        self.when(condition, |code| {
            then(code);
            code.jump(end);
        });
        otherwise(self);
        self.body.place(end);
    }

    /// Runs `body` for as long as `condition`, which is computed before each round, holds.
    pub fn repeat_while<T: Condition>(
        &mut self,
        condition: impl FnOnce(&mut Self) -> Value<'f, T>,
        body: impl FnOnce(&mut Self),
    ) {
        self.in_loop(|code, top, test| {
            code.jump(test);
            code.body.place(top);
            body(code);
            code.body.place(test);
            let condition = condition(code);
            code.branch("brnz", condition.source, top);
        });
    }

    /// Runs `body` `count` times, which is less than 2³¹, at the cost of one instruction a round.
    pub fn repeat(&mut self, count: impl Input<'f, u32>, body: impl FnOnce(&mut Self)) {
        let left = self.var(count).reg;
        self.in_loop(|code, top, test| {
            code.jump(test);
            code.body.place(top);
            body(code);
            code.body.place(test);
            let operands = [
                Operand::Reg(left, Access::Update, View::Whole),
                Operand::Label(top),
            ];
            code.body.emit("brnzdec", Kind::Branch(top), operands);
        });
    }

    /// Runs `body` for each index in `start..end`.
    pub fn for_each<T: Integer + Held<C>>(
        &mut self,
        start: impl Input<'f, T>,
        end: impl Input<'f, T>,
        body: impl FnOnce(&mut Self, Value<'f, T>),
    ) {
        let (index, end) = (self.var(start), self.value(end));
        self.repeat_while(
            |_| index.get().lt(end),
            |code| {
                body(code, index.get());
                index.set((index.get().cast::<u32>() + 1).cast::<T>());
            },
        );
    }

    pub(super) fn raise(&self, code: TrapCode) {
        let number = Operand::Number((code == TrapCode::Pbrk1).into());
        self.body.emit("trap", Kind::System, [number]);
    }

    /// Calls `write` with two new labels. What it writes counts as run often.
    fn in_loop(&mut self, write: impl FnOnce(&mut Self, Label, Label)) {
        self.body.0.borrow_mut().depth += 1;
        write(self, self.body.label(), self.body.label());
        self.body.0.borrow_mut().depth -= 1;
    }

    fn jump(&self, to: Label) {
        self.body.emit("bri", Kind::Jump(to), [Operand::Label(to)]);
    }

    fn branch(&self, name: &'static str, on: Source, to: Label) {
        let operands = [self.body.read(Class::Main, on), Operand::Label(to)];
        self.body.emit(name, Kind::Branch(to), operands);
    }
}

impl<'f> Code<'f, Worker> {
    /// This worker's id, from 0 to 5.
    pub fn id(&self) -> Value<'f, u32> {
        let status = self
            .body
            .define("get", Kind::System, Class::Main, [Operand::Name("$WSR")]);
        let sources = [
            Operand::read(status),
            Operand::Name("CSR_W_WSR__CTXTID_M1__MASK"),
        ];
        Value::new(self.body, self.body.compute("and", Class::Main, sources))
    }

    /// Raises a trap. The supervisor has [`Supervise::trap`](tilefeed_core::Supervise::trap).
    pub fn trap(&self, code: TrapCode) {
        self.raise(code);
    }

    /// Ends this worker's job here.
    pub fn exit(&self) {
        self.body.emit("exitz", Kind::Exit, [Class::Main.zero()]);
    }

    /// Runs `body` `count` times with the `rpt` instruction, at no cost for each round.
    ///
    /// The tile keeps only 16 bits of the count. The body may only load, store and compute, in
    /// at most 256 bundles.
    pub fn rpt(&mut self, count: impl Input<'f, u32>, body: impl FnOnce(&mut Self)) {
        let count = count.source();
        if matches!(count, Source::Constant(count) if count > RPT_COUNT_MAX) {
            self.body
                .refuse("an `rpt` runs at most 65,535 times; use `repeat`");
        }
        let count = self.body.read_or_immediate(count, &UNSIGNED_12);
        let after = self.body.label();
        self.body.emit("rpt", Kind::Rpt(after), [count]);
        self.in_loop(|code, top, _| {
            code.body.place(top);
            body(code);
            code.body.emit("", Kind::RptEnd(top), []);
        });
        self.body.place(after);
    }

    /// The nearest `f32` to an integer.
    pub fn to_f32<T: Integer>(&self, integer: Value<'f, T>) -> Value<'f, f32> {
        let name = if T::IS_SIGNED {
            "f32fromi32"
        } else {
            "f32fromui32"
        };
        let bits = self.body.read(Class::Aux, self.body.to_aux(integer.source));
        integer.beside(self.body.compute(name, Class::Aux, [bits]))
    }

    /// The `f32` with these bits.
    pub fn f32_from_bits(&self, bits: Value<'f, u32>) -> Value<'f, f32> {
        bits.beside(self.body.to_aux(bits.source))
    }

    /// A pair of zeros, which takes no register.
    pub fn zeros(&self) -> Value<'f, F32x2> {
        Value::new(self.body, Source::Constant(0))
    }
}
