//! What can go wrong, and where in the source.

use std::{fmt, ops::Range, sync::Arc};

use crate::Fault;

/// A line of assembly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub(crate) file: Arc<str>,
    pub(crate) line: u32,
    pub(crate) expanded_from: Option<Arc<Location>>,
}

impl Location {
    /// The file's path, or the name that its text was given.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The line, counted from 1.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// For a line in the body of a `.macro`, the line that used the macro.
    pub fn expanded_from(&self) -> Option<&Location> {
        self.expanded_from.as_deref()
    }

    /// Names the uses of macros that led to this line, innermost first.
    pub(crate) fn write_expansions(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A macro that uses itself for ever would otherwise print a hundred of these.
        const SHOWN: usize = 8;
        std::iter::successors(self.expanded_from(), |at| at.expanded_from())
            .take(SHOWN)
            .try_for_each(|at| write!(f, ", expanded from {at}"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Why some assembly was refused. It prints as `file:line: cause`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AsmError {
    location: Option<Location>,
    cause: String,
}

impl AsmError {
    pub(crate) fn at(location: &Location, cause: impl Into<String>) -> Self {
        Self {
            location: Some(location.clone()),
            cause: cause.into(),
        }
    }

    pub(crate) fn general(cause: String) -> Self {
        Self {
            location: None,
            cause,
        }
    }

    /// The line at fault, unless the error concerns a whole file or program.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// What is wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

impl fmt::Display for AsmError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => {
                write!(f, "{location}: {}", self.cause)?;
                location.write_expansions(f)
            }
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for AsmError {}

/// An error of a tile or a chip.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The assembler refused the program.
    #[error(transparent)]
    Asm(#[from] AsmError),
    /// The program did something that a tile does not allow, or that a checker found.
    #[error(transparent)]
    Fault(#[from] Box<Fault>),
    /// The host named bytes that the tile does not have.
    #[error("{bytes} bytes at {address:#x} are not all in tile memory, {memory:#x?}")]
    OutsideMemory {
        /// The first address.
        address: u32,
        /// How many bytes.
        bytes: usize,
        /// What the tile has.
        memory: Range<u32>,
    },
    /// The host wrote where the program keeps its code or its stacks.
    #[error("{bytes} bytes at {address:#x} would overwrite the program's {what}, {range:#x?}")]
    Reserved {
        /// The first address.
        address: u32,
        /// How many bytes.
        bytes: usize,
        /// `"code"` or `"stacks"`.
        what: &'static str,
        /// Where that lies.
        range: Range<u32>,
    },
    /// A tile was called before it was given a program.
    #[error("tile {tile} has no program")]
    NoProgram {
        /// The tile.
        tile: u32,
    },
    /// A program was assembled for one architecture and loaded on another.
    #[error("the program was assembled for {program}, and the tile is an {tile}")]
    WrongArchitecture {
        /// The program's architecture.
        program: &'static str,
        /// The tile's.
        tile: &'static str,
    },
    /// The program has no such symbol.
    #[error("the program does not define `{0}`")]
    UnknownSymbol(String),
    /// Several files define a symbol for themselves, and none exports it.
    #[error("more than one file defines `{0}`; mark the one you mean with .globl")]
    AmbiguousSymbol(String),
    /// A call set a register that the supervisor cannot write.
    #[error("$m{0} cannot be set; the general registers are $m0 to $m11")]
    NoSuchRegister(u8),
    /// The chip has no such tile.
    #[error("there is no tile {tile} on a chip of {tiles}")]
    NoSuchTile {
        /// The tile asked for.
        tile: u32,
        /// How many there are.
        tiles: u32,
    },
    /// Two transfers of one exchange have a byte of their destinations in common.
    #[error("two transfers of one exchange write {address:#x} on tile {tile}")]
    OverlappingTransfers {
        /// The receiving tile.
        tile: u32,
        /// The first byte that both write.
        address: u32,
    },
    /// No chip has this name.
    #[error("unknown target `{0}`; the targets are mk2, bow and c600")]
    UnknownTarget(String),
    /// The team that runs the tiles failed, as when a trap hook panics.
    #[error(transparent)]
    Team(#[from] tilefeed_core::Error),
}
