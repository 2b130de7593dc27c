//! Values, variables, and lists of values.

use core::fmt;
use core::marker::PhantomData;

use super::body::{Body, Source};
use super::types::{Held, Type};
use crate::compile::ir::Reg;

/// A `T` that the tile will compute. It never changes; a [`Var`] does.
///
/// Operators and methods on it add instructions to the function `'f` that it belongs to.
pub struct Value<'f, T> {
    pub(super) body: &'f Body,
    pub(super) source: Source,
    of: PhantomData<T>,
}

/// A `T` that can be assigned to, and so carried round a loop or out of a branch.
pub struct Var<'f, T> {
    pub(super) body: &'f Body,
    pub(super) reg: Reg,
    of: PhantomData<T>,
}

impl<'f, T> Value<'f, T> {
    pub(super) fn new(body: &'f Body, source: Source) -> Self {
        Self {
            body,
            source,
            of: PhantomData,
        }
    }

    /// Another value of the same function.
    pub(super) fn beside<U>(self, source: Source) -> Value<'f, U> {
        Value::new(self.body, source)
    }
}

impl<'f, T: Type> Var<'f, T> {
    pub(super) fn new(body: &'f Body, initial: Source) -> Self {
        Self {
            body,
            reg: body.copy(T::CLASS, initial),
            of: PhantomData,
        }
    }

    /// What it holds now. The copy costs nothing unless it is used after the next assignment.
    pub fn get(self) -> Value<'f, T> {
        let copy = self.body.copy(T::CLASS, Source::Reg(self.reg));
        Value::new(self.body, Source::Reg(copy))
    }

    /// Assigns to it.
    pub fn set(self, value: impl Input<'f, T>) {
        self.body.assign(self.reg, value.source());
    }
}

macro_rules! handles {
    ($($name:ident.$field:ident),*) => {$(
        impl<T> Clone for $name<'_, T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<'_, T> {}

        impl<T> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.$field).finish()
            }
        }
    )*};
}
handles!(Value.source, Var.reg);

/// What can stand for a `T` in function `'f`: a [`Value`], a [`Var`] or a Rust constant.
pub trait Input<'f, T>: sealed::Input {}

/// `()`, a [`Value`], or a tuple of up to four: the arguments or the results of a function, or
/// what a debug print shows.
pub trait Values<'f>: sealed::Values<'f> {}

/// The types of some [`Values`] that context `C` can hold, such as `()`, `f32` or `(u32, f32)`.
pub trait Signature<C> {
    /// Those values, in function `'f`.
    type Values<'f>: Values<'f>;
}

pub(super) mod sealed {
    use alloc::vec::Vec;

    use super::super::types::sealed::Shown;
    use super::{Body, Source};
    use crate::compile::ir::Class;

    pub trait Input: Copy {
        fn source(self) -> Source;
    }

    pub trait Values<'f> {
        const TYPES: &'static [(Class, Shown)];
        fn sources(self) -> Vec<Source>;
        /// There is one source for each of `TYPES`.
        fn from_sources(body: &'f Body, sources: &[Source]) -> Self;
    }
}

impl<'f, T: Type> Input<'f, T> for Value<'f, T> {}
impl<T: Type> sealed::Input for Value<'_, T> {
    fn source(self) -> Source {
        self.source
    }
}

impl<'f, T: Type> Input<'f, T> for Var<'f, T> {}
impl<T: Type> sealed::Input for Var<'_, T> {
    fn source(self) -> Source {
        self.get().source
    }
}

macro_rules! constants {
    ($($type:ty: $bits:expr),*) => {$(
        impl Input<'_, $type> for $type {}
        impl sealed::Input for $type {
            fn source(self) -> Source {
                Source::Constant($bits(self))
            }
        }
    )*};
}
constants!(u32: u32::from, i32: i32::cast_unsigned, bool: u32::from, f32: f32::to_bits);

macro_rules! lists {
    ($([$($type:ident $value:ident $at:literal),*] $signature:ty;)*) => {$(
        #[allow(unused_parens, reason = "a list of one is not a tuple")]
        #[allow(unused_variables, clippy::unused_unit, reason = "one list is empty")]
        const _: () = {
            use super::types::sealed::Shown;
            use crate::compile::ir::Class;

            impl<C, $($type: Held<C>),*> Signature<C> for $signature {
                type Values<'f> = ($(Value<'f, $type>),*);
            }

            impl<'f, $($type: Type),*> Values<'f> for ($(Value<'f, $type>),*) {}
            impl<'f, $($type: Type),*> sealed::Values<'f> for ($(Value<'f, $type>),*) {
                const TYPES: &'static [(Class, Shown)] = &[$(($type::CLASS, $type::SHOWN)),*];

                fn sources(self) -> alloc::vec::Vec<Source> {
                    let ($($value),*) = self;
                    alloc::vec![$($value.source),*]
                }

                fn from_sources(body: &'f Body, sources: &[Source]) -> Self {
                    ($(Value::<$type>::new(body, sources[$at])),*)
                }
            }
        };
    )*};
}
lists! {
    [] ();
    [T t 0] T;
    [T t 0, U u 1] (T, U);
    [T t 0, U u 1, V v 2] (T, U, V);
    [T t 0, U u 1, V v 2, W w 3] (T, U, V, W);
}
