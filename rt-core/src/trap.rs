//! Traps, and the hooks that hear of them.

use core::{fmt, panic::Location};

/// The IPU's two patched breakpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TrapCode {
    /// `trap 0`, by convention a breakpoint.
    Pbrk0,
    /// `trap 1`, by convention a request to the host.
    Pbrk1,
}

/// One thread of control in a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Context {
    /// The context that starts and joins the others.
    Supervisor,
    /// The worker with this id.
    Worker(usize),
}

/// Where a trap was raised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Site<'a> {
    /// In Rust source.
    Source(&'a Location<'a>),
    /// In a tile program, real or simulated.
    Tile {
        /// The tile's number on its chip.
        tile: u32,
        /// The address of the `trap` instruction.
        pc: u32,
    },
    /// Nothing recorded the place.
    Unknown,
}

/// What a [`TrapHook`] is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trap<'a> {
    /// Who trapped.
    pub context: Context,
    /// With which code.
    pub code: TrapCode,
    /// Where.
    pub site: Site<'a>,
    /// Whether this stands for a panic that cannot unwind. Such a trap cannot be resumed.
    pub is_panic: bool,
}

impl<'a> Trap<'a> {
    /// Describes a trap, for a simulator or a device that reports its own to a hook.
    pub const fn new(context: Context, code: TrapCode, site: Site<'a>) -> Self {
        Self {
            context,
            code,
            site,
            is_panic: false,
        }
    }

    #[track_caller]
    pub(crate) fn here(context: Context, code: TrapCode) -> Self {
        Self::new(context, code, Site::Source(Location::caller()))
    }

    pub(crate) fn panic(worker: usize, location: Option<&'a Location<'a>>) -> Self {
        let site = location.map_or(Site::Unknown, Site::Source);
        Self {
            is_panic: true,
            ..Self::new(Context::Worker(worker), TrapCode::Pbrk0, site)
        }
    }
}

/// A hook's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Go on after the trap.
    Resume,
    /// Stop the run. Each worker learns of it at its next barrier, trap or checkpoint.
    Stop,
}

/// Decides what happens after a trap. Any `Fn(&Trap) -> Action + Sync` is one.
///
/// It runs on the context that trapped while the others go on, so it may be running on several
/// at once.
pub trait TrapHook: Sync {
    /// Hears of one trap.
    fn on_trap(&self, trap: &Trap<'_>) -> Action;
}

impl<F: Fn(&Trap<'_>) -> Action + Sync> TrapHook for F {
    fn on_trap(&self, trap: &Trap<'_>) -> Action {
        self(trap)
    }
}

impl fmt::Display for TrapCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pbrk0 => "PBRK0",
            Self::Pbrk1 => "PBRK1",
        })
    }
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Supervisor => f.write_str("the supervisor"),
            Self::Worker(id) => write!(f, "worker {id}"),
        }
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(location) => location.fmt(f),
            Self::Tile { tile, pc } => write!(f, "{pc:#x} on tile {tile}"),
            Self::Unknown => f.write_str("an unknown place"),
        }
    }
}

impl fmt::Display for Trap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_panic {
            f.write_str("a panic")?;
        } else {
            write!(f, "trap {}", self.code)?;
        }
        write!(f, " in {} at {}", self.context, self.site)
    }
}
