//! Writes tile programs in typed Rust, and emits them as Graphcore assembly.
//!
//! The closures here do not run on a tile, since rustc has no such target. They run once, on
//! the host, and each operation on a [`Value`] adds an instruction to the program. The builder
//! then allocates registers, pairs instructions into bundles, and works out the stack.
//!
//! ```
//! use tilefeed_core::{Join, Start};
//! use tilefeed_ipu::builder::Builder;
//!
//! let mut builder = Builder::new("Squares");
//! let output = builder.output::<u32>("output");
//! let square = builder.job("square", |worker| {
//!     let id = worker.id();
//!     worker.store(worker.field(output), id, id * id);
//! });
//! let codelet = builder.build(|supervisor| {
//!     supervisor.start_on_all_workers(square).sync_all_workers()
//! })?;
//! assert!(codelet.assembly().contains("runall"));
//! # Ok::<(), tilefeed_ipu::Error>(())
//! ```
//!
//! The supervisor has no floating point:
//!
//! ```compile_fail,E0277
//! # use tilefeed_ipu::builder::Builder;
//! let mut builder = Builder::new("Floats");
//! let input = builder.input::<f32>("input");
//! builder.build(|supervisor| {
//!     supervisor.load(supervisor.field(input), 0);
//!     Ok(())
//! });
//! ```
//!
//! It cannot start workers that are running:
//!
//! ```compile_fail,E0499
//! # use tilefeed_core::{Join, Start};
//! # use tilefeed_ipu::builder::Builder;
//! let mut builder = Builder::new("Twice");
//! let job = builder.job("job", |_| {});
//! builder.build(|supervisor| {
//!     let running = supervisor.start_on_all_workers(job);
//!     supervisor.start_on_all_workers(job);
//!     running.sync_all_workers()
//! });
//! ```
//!
//! And a value stays in its own function:
//!
//! ```compile_fail,E0521
//! # use tilefeed_ipu::builder::Builder;
//! let mut id = None;
//! Builder::new("Leak").job("job", |worker| id = Some(worker.id()));
//! ```

mod arithmetic;
mod body;
mod call;
mod code;
mod memory;
pub(crate) mod print;
mod supervisor;
mod types;
mod value;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::convert::Infallible;
use core::fmt;
use core::marker::PhantomData;

use self::body::{Body, State};
pub use self::code::{Code, Condition};
pub use self::memory::Cursor;
pub use self::supervisor::Running;
pub use self::types::{Context, F16x2, F32x2, Held, Integer, Ptr, Supervisor, Type, Worker};
pub use self::value::{Input, Signature, Value, Values, Var};
use crate::codelet::{Codelet, FieldInfo, FieldKind};
use crate::compile::{Role, Routine, compile};
use crate::element::{DataType, Element};
use crate::{Error, unique_id};

/// Builds one [`Codelet`]: the fields of its vertex, its jobs and functions, and last its
/// supervisor. A function is written before its callers, so none can be recursive, and the stack
/// that a codelet needs is always known.
#[derive(Debug)]
pub struct Builder {
    name: String,
    parts: Parts,
    /// The first mistake, and the function that it is in.
    mistake: Option<(String, String)>,
}

/// What a codelet is made of.
#[derive(Debug, Default)]
struct Parts {
    id: usize,
    fields: Vec<FieldInfo>,
    routines: Vec<Routine>,
    formats: Vec<print::Format>,
    log: Option<Field<Ptr<u32>>>,
}

/// A field of the vertex, which [`Code::field`] reads as a `T`.
pub struct Field<T> {
    owner: usize,
    index: u32,
    of: PhantomData<T>,
}

/// What the supervisor can start on its workers.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    owner: usize,
    index: usize,
}

/// A function of context `C` from `A` to `R`, for [`Code::call`].
pub struct Function<C, A, R> {
    owner: usize,
    index: usize,
    of: PhantomData<(C, A, R)>,
}

impl Builder {
    /// Starts a codelet. Its name, and those of its fields and functions, are C identifiers
    /// that start with a letter and have no two underscores in a row.
    pub fn new(name: &str) -> Self {
        let mut builder = Self {
            name: name.into(),
            parts: Parts {
                id: unique_id(),
                ..Parts::default()
            },
            mistake: None,
        };
        builder.check_name(name, false);
        builder
    }

    /// A tensor that the vertex reads. Every tensor is aligned to 8 bytes.
    pub fn input<T: Element>(&mut self, name: &str) -> Field<Ptr<T>> {
        self.field(name, FieldKind::Input, T::TYPE)
    }

    /// A tensor that the vertex writes.
    pub fn output<T: Element>(&mut self, name: &str) -> Field<Ptr<T>> {
        self.field(name, FieldKind::Output, T::TYPE)
    }

    /// A tensor that the vertex reads and writes.
    pub fn in_out<T: Element>(&mut self, name: &str) -> Field<Ptr<T>> {
        self.field(name, FieldKind::InOut, T::TYPE)
    }

    /// A number that the graph sets for each vertex: a `u32`, an `i32` or an `f32`.
    pub fn scalar<T: Element + Type>(&mut self, name: &str) -> Field<T> {
        self.field(name, FieldKind::Scalar, T::TYPE)
    }

    /// Writes a job for the workers.
    pub fn job(&mut self, name: &str, write: impl FnOnce(&mut Code<Worker>)) -> Job {
        let index = self.routine(name, Role::Job, |body| {
            Code::new(body).define(Role::Job, |code, ()| write(code));
        });
        let owner = self.parts.id;
        Job { owner, index }
    }

    /// Writes a function, as in `builder.function::<Worker, (u32, f32), f32>(...)`.
    pub fn function<C: Context, A: Signature<C>, R: Signature<C>>(
        &mut self,
        name: &str,
        write: impl for<'f> FnOnce(&mut Code<'f, C>, A::Values<'f>) -> R::Values<'f>,
    ) -> Function<C, A, R> {
        let index = self.routine(name, C::FUNCTION, |body| {
            Code::new(body).define(C::FUNCTION, write)
        });
        Function {
            owner: self.parts.id,
            index,
            of: PhantomData,
        }
    }

    /// Writes the supervisor's routine, and finishes the codelet.
    ///
    /// `write` returns a `Result` so that it can be a routine that is generic over
    /// [`Supervise`](tilefeed_core::Supervise).
    ///
    /// # Errors
    /// [`Error::Build`], with the first mistake in any part of the codelet.
    pub fn build(
        mut self,
        write: impl FnOnce(&mut Code<Supervisor>) -> Result<(), Infallible>,
    ) -> Result<Codelet, Error> {
        let vertex = self.routine("supervisor", Role::Vertex, |body| {
            Code::new(body).define(Role::Vertex, |code, ()| {
                let Ok(()) = write(code);
            });
        });
        let Self {
            name,
            parts,
            mistake,
        } = self;
        match mistake {
            None => Ok(Codelet::new(
                name,
                parts.fields,
                &parts.routines,
                vertex,
                parts.formats,
            )),
            Some((part, cause)) => Err(Error::Build {
                codelet: name,
                part,
                cause,
            }),
        }
    }

    fn field<T>(&mut self, name: &str, kind: FieldKind, data: DataType) -> Field<T> {
        let is_field = self.parts.fields.iter().any(|field| field.name == name);
        let is_reserved = [print::LOG_FIELD, "compute", "isExternalCodelet"].contains(&name);
        self.check_name(name, is_field || is_reserved);
        self.parts.field(name, kind, data)
    }

    fn routine(&mut self, name: &str, role: Role, write: impl FnOnce(&Body)) -> usize {
        let symbol = match role {
            Role::Vertex => crate::codelet::entry_symbol(&self.name),
            _ => format!("{}__{name}", self.name),
        };
        self.check_name(
            name,
            self.parts
                .routines
                .iter()
                .any(|other| other.symbol == symbol),
        );
        let body = Body(RefCell::new(State {
            parts: core::mem::take(&mut self.parts),
            ..State::default()
        }));
        write(&body);
        let state = body.0.into_inner();
        self.parts = state.parts;

        let compiled = match state.mistake {
            None => compile(symbol, role, state.listing, state.callee_stack_bytes),
            Some(mistake) => Err(mistake),
        };
        let routine = compiled.unwrap_or_else(|cause| {
            self.mistake.get_or_insert((name.into(), cause));
            Routine::default()
        });
        self.parts.routines.push(Routine {
            started_stack_bytes: state.started_stack_bytes,
            ..routine
        });
        self.parts.routines.len() - 1
    }

    fn check_name(&mut self, name: &str, is_taken: bool) {
        let is_identifier = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !name.contains("__");
        let cause = match (is_identifier, is_taken) {
            (true, false) => return,
            (true, true) => "the name is taken",
            (false, _) => "a name is a letter, then letters, digits and single underscores",
        };
        self.mistake.get_or_insert((name.into(), cause.into()));
    }
}

impl Parts {
    fn field<T>(&mut self, name: &str, kind: FieldKind, data: DataType) -> Field<T> {
        let index = u32::try_from(self.fields.len()).unwrap_or(u32::MAX);
        let name = name.into();
        self.fields.push(FieldInfo { name, kind, data });
        Field {
            owner: self.id,
            index,
            of: PhantomData,
        }
    }
}

macro_rules! handles {
    ($($name:ident<$($param:ident),*>),*) => {$(
        impl<$($param),*> Clone for $name<$($param),*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($param),*> Copy for $name<$($param),*> {}

        impl<$($param),*> fmt::Debug for $name<$($param),*> {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.index).finish()
            }
        }
    )*};
}
handles!(Field<T>, Function<C, A, R>);
