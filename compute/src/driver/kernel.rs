//! A loaded kernel, and what a launch gives it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::context::Core;
use super::erased::Native;
use super::{Buffer, Driver};
use crate::Error;

/// The type of one of a kernel's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the numbers are named after their Rust types")]
pub enum Param {
    /// Device memory: a pointer in C, and the next binding in a shader.
    Buffer,
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
}

/// A number that is passed to a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    param: Param,
    bytes: [u8; 8],
}

impl Scalar {
    /// Its type.
    pub fn param(&self) -> Param {
        self.param
    }

    /// Its four or eight bytes, in the host's order.
    pub fn bytes(&self) -> &[u8] {
        match self.param {
            Param::U32 | Param::I32 | Param::F32 => &self.bytes[..4],
            _ => &self.bytes,
        }
    }
}

/// An argument of a launch. Make one with `into`, from a `&Buffer` or a number.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// Device memory.
    Buffer(&'a Buffer),
    /// A number.
    Scalar(Scalar),
}

impl Arg<'_> {
    fn param(&self) -> Param {
        match self {
            Self::Buffer(_) => Param::Buffer,
            Self::Scalar(scalar) => scalar.param,
        }
    }
}

impl<'a> From<&'a Buffer> for Arg<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

macro_rules! scalars {
    ($($number:ty => $param:ident),*) => {$(
        impl From<$number> for Arg<'_> {
            #[inline]
            fn from(number: $number) -> Self {
                let mut bytes = [0; 8];
                bytes[..size_of::<$number>()].copy_from_slice(&number.to_ne_bytes());
                Self::Scalar(Scalar { param: Param::$param, bytes })
            }
        }
    )*};
}

scalars!(u32 => U32, i32 => I32, f32 => F32, u64 => U64, i64 => I64, f64 => F64);

/// The threads of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// How many groups of threads there are along each axis. CUDA calls them blocks.
    pub groups: [u32; 3],
    /// The size of a group. A shader fixes its own, which this has to equal.
    pub threads: [u32; 3],
    /// The memory that each group shares, beyond what the kernel declares.
    pub shared_bytes: u32,
}

impl Grid {
    /// `groups` groups of `threads` threads.
    pub const fn new(groups: [u32; 3], threads: [u32; 3]) -> Self {
        Self {
            groups,
            threads,
            shared_bytes: 0,
        }
    }

    /// Enough groups of `threads` along the first axis for a thread to each of `items`.
    pub const fn covering(items: u32, threads: u32) -> Self {
        let groups = if threads == 0 {
            0
        } else {
            items.div_ceil(threads)
        };
        Self::new([groups, 1, 1], [threads, 1, 1])
    }

    /// Sets `shared_bytes`.
    #[must_use]
    pub const fn with_shared_bytes(mut self, bytes: u32) -> Self {
        self.shared_bytes = bytes;
        self
    }
}

pub(super) struct Loaded {
    pub(super) native: Box<Native>,
    pub(super) core: Arc<Core>,
    /// See [`Stream::hold_once`](super::Stream::hold_once).
    pub(super) held_in: AtomicU64,
    name: String,
    params: Box<[Param]>,
}

/// A kernel on a device, with the types of its parameters. It is cheap to clone.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Loaded>);

impl Kernel {
    pub(super) fn new(core: &Arc<Core>, native: Box<Native>, name: &str, params: &[Param]) -> Self {
        Self(Arc::new(Loaded {
            native,
            core: Arc::clone(core),
            held_in: AtomicU64::new(0),
            name: name.to_owned(),
            params: params.into(),
        }))
    }

    /// The name of its entry point.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The types of its parameters.
    pub fn params(&self) -> &[Param] {
        &self.0.params
    }

    /// The driver's own object, if that is a `D`.
    pub fn native<D: Driver>(&self) -> Option<&D::Kernel> {
        self.0.native.downcast_ref()
    }

    pub(super) fn check(&self, grid: Grid, args: &[Arg], alignment: usize) -> Result<(), Error> {
        let misuse = |what| Err(Error::Misuse(format!("kernel {} {what}", self.name())));
        let (params, given) = (self.params(), args.iter().map(Arg::param));
        if !given.clone().eq(params.iter().copied()) {
            let given: Vec<_> = given.collect();
            return misuse(format!("takes {params:?}, and was given {given:?}"));
        }
        if grid.threads.contains(&0) {
            return misuse("was given groups of no threads".to_owned());
        }
        for (position, arg) in args.iter().enumerate() {
            let Arg::Buffer(buffer) = arg else { continue };
            self.0.core.check_owns(&buffer.allocation.core, "buffer")?;
            let offset = buffer.region().offset;
            if offset != 0 && !offset.is_multiple_of(alignment) {
                return misuse(format!(
                    "needs argument {position} to start at a multiple of {alignment} bytes, \
                     not at {offset}"
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Kernel({}{:?})", self.name(), self.params())
    }
}
