//! Decodes and pools embedding rows on the CPU, to the same bits on every instruction set.
//!
//! [`Kernels`] runs AVX-512, AVX2 or NEON code, or the plain scalar reference that defines their
//! results. They never allocate, and a call with bad arguments leaves its output alone. Rows may be
//! floats, FP8 with scales, or in the quantised types of FBGEMM and GGUF: see [`Codec`].
//!
//! ```
//! use tilefeed_cpu::{Bags, Codec, Kernels, Mode, RowFormat, Rows};
//!
//! let kernels = Kernels::best();
//!
//! // Three rows of two f16 values.
//! let mut table = [0; 12];
//! kernels.encode(Codec::F16, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &mut table)?;
//! let rows = Rows::new(RowFormat::new(Codec::F16, 2)?, &table)?;
//!
//! // Three bags: rows 0 and 2, no rows, and row 1.
//! let bags = Bags::new(&[0, 2, 1], &[0, 2, 2, 3]);
//! let mut pooled = [0.0; 6];
//! kernels.pool(rows, bags, Mode::Sum, &mut pooled)?;
//! assert_eq!(pooled, [6.0, 8.0, 0.0, 0.0, 3.0, 4.0]);
//! # Ok::<(), tilefeed_cpu::Error>(())
//! ```
//!
//! # Results
//!
//! [`Codec`] and [`Mode`] define every bit of a result, NaNs included. Subnormals are kept. Like
//! all Rust code, the kernels assume the default floating-point environment: do not call them on
//! a thread that has been set to flush subnormals to zero or to round another way.
//!
//! # Instruction sets
//!
//! | Name | Needs | Tests were run |
//! |---|---|---|
//! | `avx512` | AVX-512F | Run on hardware; its loops are also tested on portable vectors of the same width |
//! | `avx2` | AVX2, F16C and FMA | On hardware |
//! | `neon` | Little-endian AArch64 | Under emulation (QEMU) |
//! | `scalar` | Nothing | On hardware |
//!
//! # Features
//!
//! `std`, on by default, detects x86 instruction sets at run time. Without it the crate is
//! `no_std`, and uses only those that were enabled at compile time.
//!
//! `operations` adds distances, search, matrix products, and the geo and graph operations, which
//! need an allocator. `rayon` lets work be spread over the caller's rayon pool.

#![no_std]

#[cfg(feature = "operations")]
extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

#[macro_use]
mod arch;
mod bags;
mod codec;
mod error;
mod kernels;
#[cfg(feature = "operations")]
pub mod operations;
mod quantise;
mod reference;
mod rows;
#[cfg_attr(
    not(any(
        all(target_arch = "x86_64", target_feature = "sse2"),
        all(
            target_arch = "aarch64",
            target_feature = "neon",
            target_endian = "little"
        ),
    )),
    allow(
        dead_code,
        reason = "no vector instruction set of this target is supported"
    )
)]
mod simd;
mod spread;
#[cfg(test)]
mod tests;
mod workers;

#[doc(hidden)]
pub use arch::prefetch;
pub use bags::{Bags, Mode};
pub use codec::{Codec, Factor, Scale, ScaleType};
pub use error::Error;
pub use kernels::Kernels;
pub use rows::{RowFormat, Rows};
#[cfg(feature = "rayon")]
pub use workers::CurrentPool;
pub use workers::{Caller, Workers};
