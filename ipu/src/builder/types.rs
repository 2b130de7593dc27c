//! The types that a tile program computes with, and the contexts that it runs in.

use core::marker::PhantomData;

use crate::compile::Role;
use crate::compile::ir::Class;

/// Marks code that the supervisor runs. It has no floating point, and only it starts workers.
#[derive(Debug)]
pub enum Supervisor {}

/// Marks code that the workers run.
#[derive(Debug)]
pub enum Worker {}

/// The address of a `T` in tile memory.
#[derive(Debug)]
pub struct Ptr<T>(PhantomData<T>);

/// Two `f32` values, which one instruction computes with. In memory they are aligned to 8 bytes.
#[derive(Debug)]
pub enum F32x2 {}

/// Two half-precision values: the smallest piece of such a tensor that a tile can store.
#[derive(Debug)]
pub enum F16x2 {}

/// [`Supervisor`] or [`Worker`].
pub trait Context: sealed::Context {}

/// What a register can hold: `u32`, `i32`, `bool`, [`Ptr`], `f32`, [`F32x2`] or [`F16x2`].
pub trait Type: sealed::Type {}

/// The types that context `C` has registers for.
#[diagnostic::on_unimplemented(note = "the supervisor has no floating point")]
pub trait Held<C>: Type {}

/// `u32` or `i32`. Arithmetic on them wraps.
pub trait Integer: Type + sealed::Integer {}

pub(super) mod sealed {
    use super::{Class, Role};

    pub trait Context: 'static {
        const FUNCTION: Role;
    }

    /// How a debug print shows a value.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Shown {
        Unsigned,
        Signed,
        Bool,
        Bits,
        Float,
        FloatPair,
    }

    pub trait Type: 'static {
        const CLASS: Class;
        const SHOWN: Shown;
    }

    pub trait Integer {
        const IS_SIGNED: bool;
    }
}

impl Context for Supervisor {}
impl sealed::Context for Supervisor {
    const FUNCTION: Role = Role::SupervisorFunction;
}

impl Context for Worker {}
impl sealed::Context for Worker {
    const FUNCTION: Role = Role::WorkerFunction;
}

macro_rules! types {
    ($($type:ty $([$param:ident])?: $class:ident, $shown:ident;)*) => {$(
        impl$(<$param: 'static>)? Type for $type {}
        impl$(<$param: 'static>)? sealed::Type for $type {
            const CLASS: Class = Class::$class;
            const SHOWN: sealed::Shown = sealed::Shown::$shown;
        }
    )*};
}
types! {
    u32: Main, Unsigned;
    i32: Main, Signed;
    bool: Main, Bool;
    Ptr<T> [T]: Main, Bits;
    f32: Aux, Float;
    F16x2: Aux, Bits;
    F32x2: Pair, FloatPair;
}

impl<C> Held<C> for u32 {}
impl<C> Held<C> for i32 {}
impl<C> Held<C> for bool {}
impl<C, T: 'static> Held<C> for Ptr<T> {}
impl Held<Worker> for f32 {}
impl Held<Worker> for F16x2 {}
impl Held<Worker> for F32x2 {}

impl Integer for u32 {}
impl sealed::Integer for u32 {
    const IS_SIGNED: bool = false;
}

impl Integer for i32 {}
impl sealed::Integer for i32 {
    const IS_SIGNED: bool = true;
}
