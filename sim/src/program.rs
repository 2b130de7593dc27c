//! A linked program.

use std::{collections::BTreeMap, fmt, ops::Range, path::PathBuf, sync::Arc};

use crate::isa::Issue;
use crate::target::{BANK_BYTES, MEMORY_END, MEMORY_START, WORKERS};
use crate::{AsmError, Error, Location, Target};

/// Where a called supervisor function returns to.
pub(crate) const RETURN_ADDRESS: u32 = MEMORY_START;

/// Decoded instructions, initial data and symbols. Clones share them, as do the tiles that load it.
///
/// Code starts at the bottom of memory. The stacks take the top, with the program's data sections
/// under them, and what lies between is [`free`](Self::free).
#[derive(Clone)]
pub struct Program(pub(crate) Arc<Image>);

pub(crate) struct Image {
    pub target: Target,
    /// One entry for each word from `MEMORY_START`.
    pub code: Vec<Issue>,
    pub locations: Vec<Option<Location>>,
    /// The words of instructions that only fault, which hold an index into this.
    pub notes: Vec<String>,
    pub data: Vec<(u32, Vec<u8>)>,
    pub data_start: u32,
    pub stacks: Stacks,
    /// `None` where the name is ambiguous.
    pub symbols: BTreeMap<String, Option<u32>>,
    pub stack_usage: BTreeMap<String, u32>,
    /// The start and name of each function, in order of address.
    pub functions: Vec<(u32, String)>,
    pub warnings: Vec<AsmError>,
    pub included: Vec<PathBuf>,
}

impl Program {
    /// The chip that the program was assembled for.
    pub fn target(&self) -> Target {
        self.0.target
    }

    /// The value of a label or constant: an exported one, or else one that a single file defines.
    ///
    /// # Errors
    ///
    /// If no file defines it, or several do and none exports it.
    pub fn symbol(&self, name: &str) -> Result<u32, Error> {
        match self.0.symbols.get(name) {
            Some(Some(value)) => Ok(*value),
            Some(None) => Err(Error::AmbiguousSymbol(name.to_owned())),
            None => Err(Error::UnknownSymbol(name.to_owned())),
        }
    }

    /// Every name that [`symbol`](Self::symbol) resolves, in order, with its value.
    pub fn symbols(&self) -> impl Iterator<Item = (&str, u32)> {
        let symbols = self.0.symbols.iter();
        symbols.filter_map(|(name, value)| Some((name.as_str(), (*value)?)))
    }

    /// The bytes that `DEF_STACK_USAGE` or `DEF_STACK_SIZE_OWN` declares for a symbol or section.
    pub fn stack_usage(&self, name: &str) -> Option<u32> {
        self.0.stack_usage.get(name).copied()
    }

    /// The addresses that hold code.
    pub fn code(&self) -> Range<u32> {
        MEMORY_START..self.0.code_end()
    }

    /// The addresses left for the caller's data. They share no bank with code.
    pub fn free(&self) -> Range<u32> {
        self.0.code_end().next_multiple_of(BANK_BYTES)..self.0.data_start
    }

    /// The line of the instruction at `pc`.
    pub fn location(&self, pc: u32) -> Option<&Location> {
        self.0.location(pc)
    }

    /// What the assembler accepted, and Graphcore's tools would not or would remark on.
    pub fn warnings(&self) -> &[AsmError] {
        &self.0.warnings
    }

    /// The files on disk that its sources included, directly or not.
    #[doc(hidden)]
    pub fn included_files(&self) -> &[PathBuf] {
        &self.0.included
    }
}

impl Image {
    /// The index of `pc` in `code`. A misaligned address gives one that is out of bounds.
    #[inline]
    pub(crate) fn index(pc: u32) -> usize {
        pc.wrapping_sub(MEMORY_START).rotate_right(2) as usize
    }

    pub(crate) fn code_end(&self) -> u32 {
        MEMORY_START + 4 * u32::try_from(self.code.len()).expect("the code fits in region 0")
    }

    pub(crate) fn location(&self, pc: u32) -> Option<&Location> {
        self.locations.get(Self::index(pc))?.as_ref()
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("target", &self.target())
            .field("code", &self.code())
            .field("free", &self.free())
            .finish_non_exhaustive()
    }
}

/// The sizes of the stacks at the top of memory: the supervisor's, and under it each worker's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stacks {
    pub supervisor_bytes: u32,
    pub worker_bytes: u32,
}

/// One context's stack, which grows down from `base`, and the scratch space above it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stack {
    pub bottom: u32,
    pub base: u32,
    pub top: u32,
}

impl Stacks {
    /// The room above a stack's base. Hand-written workers spill there, from `$mworker_base`.
    const SCRATCH_BYTES: u32 = 512;

    pub(crate) fn supervisor(self) -> Stack {
        Self::under(MEMORY_END, self.supervisor_bytes)
    }

    pub(crate) fn worker(self, id: usize) -> Stack {
        (0..=id).fold(self.supervisor(), |above, _| {
            Self::under(above.bottom, self.worker_bytes)
        })
    }

    pub(crate) fn range(self) -> Range<u32> {
        self.worker(WORKERS - 1).bottom..MEMORY_END
    }

    /// Saturates, so that stacks which are too large reach below memory, where the linker sees it.
    fn under(top: u32, bytes: u32) -> Stack {
        let top = top & !15;
        let base = top.saturating_sub(Self::SCRATCH_BYTES);
        Stack {
            bottom: base.saturating_sub(bytes),
            base,
            top,
        }
    }
}
