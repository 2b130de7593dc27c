//! A cycle-approximate simulator of Graphcore IPUs, for testing tile programs without one.
//!
//! An [`Assembler`] takes the text that would go to `popc`. A [`Tile`] runs it on a supervisor and
//! six workers, and stops at the first [`Fault`] with its file and line. A [`Chip`] runs 1,472
//! tiles in compute, sync and exchange steps. For vertices written in Rust, [`explore`] runs them
//! under a seeded scheduler that finds races and stuck barriers.
//!
//! ```
//! use tilefeed_sim::{Assembler, Call, Options, Target, Tile};
//!
//! let source = r#"
//!     #include "poplar/TileConstants.hpp"
//!     .supervisor
//! start:
//!     setzi  $m1, worker
//!     runall $m1, $m0, 0
//!     sync   TEXCH_SYNCZONE_LOCAL
//!     br     $lr
//!     .worker
//! worker:
//!     get    $m0, $WSR
//!     and    $m0, $m0, CSR_W_WSR__CTXTID_M1__MASK
//!     mul    $m1, $m0, 42
//!     stm32  $m1, $mvertex_base, $m0
//!     exitz  $mzero
//! "#;
//! let program = Assembler::new(Target::Mk2).text("ids.S", source).assemble()?;
//! let output = program.free().start;
//!
//! let mut tile = Tile::new(Target::Mk2);
//! tile.load(&program)?;
//! let call = Call::supervisor(program.symbol("start")?).register(0, output);
//! let run = tile.call(&call, &Options::new())?;
//!
//! let mut last = [0; 4];
//! tile.read(output + 5 * 4, &mut last)?;
//! assert_eq!(u32::from_le_bytes(last), 5 * 42);
//! assert_eq!(run.instructions, 4 + 6 * 5);
//! # Ok::<(), tilefeed_sim::Error>(())
//! ```

pub mod explore;

mod asm;
mod chip;
mod error;
mod fabric;
mod fault;
mod isa;
mod program;
mod target;
mod tile;

pub use asm::Assembler;
pub use chip::{Chip, Cycles};
pub use error::{AsmError, Error, Location};
pub use fabric::{Fabric, Place, Transfer};
pub use fault::{Fault, FaultKind};
pub use program::Program;
pub use target::{Target, WORKERS};
pub use tile::{Call, Checks, FunctionProfile, Options, Profile, Run, Tile};
