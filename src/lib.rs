//! Embedding lookups from tables larger than memory, at the speed of the disk.
//!
//! 1. [`plan`](plan::plan) which rows share a disk page, from a log of past queries. This step
//!    is optional.
//! 2. Pack the table into a store with a [`Packer`].
//! 3. Open the [`Table`], take a [`Reader`] on each thread, and give it [`Lookup`]s.
//!
//! ```
//! use tilefeed::plan::{PlanOptions, QueryLog, plan};
//! use tilefeed::{Codec, Lookup, Mode, Packer, RowFormat, Source, Table, npy_header};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (npy, store) = (folder.path().join("items.npy"), folder.path().join("items.tf"));
//! // A table of 1,000 rows of 64 values, in which row r is all r.
//! let mut file = npy_header(RowFormat::new(Codec::F32, 64)?, 1000)?;
//! file.extend((0..1000_u16).flat_map(|row| f32::from(row).to_le_bytes().repeat(64)));
//! std::fs::write(&npy, file)?;
//!
//! let source = Source::open(&npy, None)?;
//! let log = QueryLog::from_queries([[3, 500, 997], [3, 500, 997]]);
//! let options = PlanOptions::new(Packer::new().rows_per_page(source.format())?);
//! let placement = plan(&log, &options, &mut |_| {})?;
//! Packer::new().table(&source, Some(&placement)).write(&store, |_, _| {})?;
//!
//! let table = Table::open(&store)?;
//! let mut reader = table.reader()?;
//! let ticket = reader.submit(&Lookup::pool(&table, &[3, 500, 997], &[0, 3], Mode::Mean))?;
//! // The disk is at work, and this thread is free.
//! let mut mean = [0.0; 64];
//! reader.wait(ticket, &mut mean)?;
//!
//! assert_eq!(mean, [500.0; 64]);
//! assert_eq!(reader.stats().page_reads, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The result of a lookup is the right rows or an [`Error`]. Placement, cache, I/O back end and
//! instruction set never change a bit of it.
//!
//! | To | Use | Feature |
//! |---|---|---|
//! | Serve a checkpoint where it lies | [`Table::open`], [`StoreOptions`], [`SourceOptions`] | |
//! | Update rows while serving | [`Store::writer`] | |
//! | Check and mend a store | [`Store::verify`], [`Repairer`] | |
//! | Watch it work | [`Stats`], [`Metrics`], [`Timeline`] | |
//! | Pool rows that are in memory | [`cpu`] | |
//! | Choose or replace the file layer | [`io`], [`spdk`] | `spdk` for the second |
//! | Run a supervisor and its workers | [`rt`] | |
//! | Search, and pool on a device | `compute`, `serve` | `compute` |
//! | Launch kernels | `gpu` | `cuda`, `hip`, `opencl`, `vulkan` or `wgpu` |
//! | Shard a table over machines | `remote`, `serve::shard` | `mpi` |
//! | Program an IPU, or simulate one | `ipu`, `sim` | `ipu`, `sim` |
//!
//! What these pages show keeps working in later releases. The `tilefeed-*` crates behind them have
//! more that is public, for one another's use, and that may change.

#[cfg(feature = "cuda")]
mod cuda_inbox;
mod devices;
#[doc(hidden)]
pub mod internal;
mod metrics;
#[cfg(feature = "plugins")]
mod plugins;

pub use tilefeed_cpu::{Codec, Factor, Mode, RowFormat, Scale, ScaleType};
pub use tilefeed_store::{
    Batch, Completion, Damage, DriveStatus, Error, Footprint, Inbox, Integers, Keys, Layout,
    Lookup, Output, Packed, Packer, QuantisationError, Reader, ReaderOptions, Repaired, Repairer,
    Source, SourceOptions, Stats, Status, Store, StoreOptions, Table, Ticket, Update, Verified,
    Writer, npy_header,
};
pub use tilefeed_timeline::Timeline;

#[cfg(feature = "cuda")]
pub use crate::cuda_inbox::CudaInbox;
pub use crate::devices::{DeviceInfo, DeviceKind, devices};
#[cfg(feature = "compute")]
pub use crate::devices::{backend, backends, open_device, registry};
pub use crate::metrics::Metrics;
#[cfg(feature = "plugins")]
pub use crate::plugins::load_plugin;

#[cfg(feature = "compute")]
pub mod compute {
    //! Pools, scores and ranks rows on whatever computes, and goes on working when that fails.
    //!
    //! An operation, such as [`Search`], is checked when it is made. So every [`Device`] refuses
    //! the same input with the same [`ArgumentError`].
    //!
    //! | To | Use |
    //! |---|---|
    //! | Run an operation and wait for it | [`Device`], [`Cpu`], [`open_device`](crate::open_device) |
    //! | Pick a device, retry and fall back | [`registry`](crate::registry), [`Resilient`] |
    //! | Share work among several devices | [`Group`] |
    //! | Overlap reads, copies, kernels and host work | [`queue`] |
    //! | Launch kernels, or write a GPU back end | [`driver`] |
    //! | Share a device's memory with a model | [`lease`] |
    //! | Load a back end from outside | `plugin`, with the feature `plugins` |
    //! | Check a device | [`parity`] |

    #[cfg(feature = "plugins")]
    pub use tilefeed_compute::plugin;
    pub use tilefeed_compute::{
        Backend, BreadthFirst, Class, Collective, Containment, Counts, Cpu, Device, Distances,
        Error, Facts, Family, Fault, Gather, Graph, Group, GroupStatus, Haversine, Health, Matrix,
        MemberStatus, Merge, Metric, NO_ID, Nearest, Neighbour, Operation, Order, Policy, Polygon,
        Pool, Product, Registry, Requirements, Resilient, Rows, Search, ShortestPaths, Status,
        TopK, UNREACHED, Usage, driver, lease, parity, queue,
    };
    pub use tilefeed_cpu::operations::{EARTH_RADIUS_METRES, Edge, Error as ArgumentError};
}

pub mod cpu {
    //! Decodes, encodes and pools rows that are in memory, to the same bits on every instruction
    //! set.
    //!
    //! [`Kernels`] runs AVX-512, AVX2 or NEON code, or the scalar reference that defines their
    //! results. Like all Rust code they assume the default floating-point environment: do not call
    //! them on a thread that flushes subnormals to zero or rounds another way.

    #[cfg(feature = "rayon")]
    pub use tilefeed_cpu::CurrentPool;
    pub use tilefeed_cpu::{Bags, Caller, Error, Kernels, Rows, Workers};
}

#[cfg(any(
    feature = "cuda",
    feature = "hip",
    feature = "opencl",
    feature = "vulkan",
    feature = "wgpu"
))]
pub mod gpu {
    //! The operations on a GPU, and launches of your own kernels.
    //!
    //! Each back end is a feature and a module, loads its driver at run time, and opens a [`Gpu`].
    //!
    //! | To | Use |
    //! |---|---|
    //! | Run an operation on host memory, of any size | [`Gpu`] |
    //! | Keep rows on the device | [`Gpu::upload`], [`Table`] |
    //! | Add operations on device buffers to a stream, without waiting | [`Launcher`] |
    //! | Merge the searches of several GPUs on one of them | `Nccl` |
    //! | Launch a kernel of your own | The back end's module, and [`Gpu::context`] |

    #[cfg(any(feature = "cuda", feature = "hip"))]
    pub use tilefeed_gpu::Nccl;
    #[cfg(feature = "hip")]
    pub use tilefeed_gpu::hip;
    #[cfg(feature = "opencl")]
    pub use tilefeed_gpu::opencl;
    #[cfg(feature = "vulkan")]
    pub use tilefeed_gpu::vulkan;
    #[cfg(feature = "wgpu")]
    pub use tilefeed_gpu::wgpu;
    pub use tilefeed_gpu::{Bags, Best, Gpu, Launcher, Table};
    #[cfg(feature = "cuda")]
    pub use tilefeed_gpu::{cuda, zluda};
}

pub mod io {
    //! The file layer.
    //!
    //! Every file operation of a store passes through a [`Storage`]. [`Host`] is the usual one:
    //! io_uring with direct I/O where the machine allows it, and a pool of `pread` threads
    //! elsewhere. A reader's [`Route`] says which it got, and why.
    //!
    //! For another, implement [`Storage`], [`File`] and [`Queue`]. A [`Buffer`] moves into the
    //! queue with its [`Request`] and comes back with its [`Completion`], so safe code cannot touch
    //! memory that a device is using.

    pub use tilefeed_block_io::{
        ALIGNMENT, Backend, Buffer, BufferPool, Completion, File, Host, Operation, Queue,
        QueueOptions, Rejected, Request, Route, Signal, Storage,
    };
}

#[cfg(feature = "ipu")]
pub mod ipu {
    //! Tile programs, graphs and embedding lookups for Graphcore IPUs.
    //!
    //! The [`builder`] turns typed Rust into Graphcore assembly. A [`Graph`] places such codelets
    //! and their tensors on tiles, and a [`Target`] runs it: the simulator, or Poplar. Rust
    //! closures do not run on tiles, since rustc has no such target. The Poplar engine has met
    //! neither the real SDK nor an IPU.

    pub use tilefeed_ipu::{
        Codelet, ComputeSet, Element, Engine, Error, F16, Graph, HostRead, HostWrite, Ipu, Print,
        Program, StackUse, Target, Tensor, Vertex, WORKERS, builder, codelets,
    };
}

pub mod plan {
    //! Query logs in, placements out.
    //!
    //! A disk reads whole pages, so a lookup costs one read for each page that it touches.
    //! [`plan()`] learns from a [`QueryLog`] which rows are asked for together. Its [`Placement`]
    //! puts them on the same page, with spare copies where those save reads, and [`evaluate()`]
    //! counts the reads with no I/O.

    pub use tilefeed_plan::{
        Effort, Error, Evaluation, IdSpace, Ids, Location, LogFormat, LogOptions, Placement,
        PlanOptions, Progress, QueryLog, Vocabulary, evaluate, plan, replica_pages, replicate,
        shard,
    };
}

#[cfg(feature = "mpi")]
pub mod remote {
    //! Tasks on other ranks, over MPI-3 one-sided communication.
    //!
    //! Every rank registers the same [`Function`]s with a [`Builder`], and starts a [`Runtime`] on
    //! a [`Group`]. Any rank can then run a function on any other, and get the result through a
    //! [`Handle`]. Tasks may depend on other tasks, and may spawn tasks and wait for them.

    pub use tilefeed_remote::{
        Builder, Error, Function, Group, Handle, Progress, Runtime, Spawner, Stats, Task, TaskError,
    };
}

pub mod rt {
    //! A supervisor and its workers, wherever there are several hardware threads.
    //!
    //! A supervisor starts a job on its workers without blocking, then joins them. Workers borrow
    //! its data, and each gets its own part of the output. The crate `tilefeed-core` has the same
    //! items for `no_std`.
    //!
    //! | To | Use |
    //! |---|---|
    //! | Get a team | [`host`], or [`bare`] with no operating system |
    //! | Run a parallel loop and wait for it | [`Team::run`], [`Team::run_with`], [`split`] |
    //! | Keep the supervisor free meanwhile | [`Team::scope`], [`Supervisor`] |
    //! | Meet the other workers | [`Worker::barrier`] |
    //! | Break into a hook | [`Worker::trap`], [`TrapHook`] |
    //! | Pass values between threads | [`ring::Ring`] |
    //! | Port the model | [`platform`] to run Rust, [`Supervise`] to emit a program |

    pub use tilefeed_core::{
        Action, Context, Error, Join, MAX_INLINE_BYTES, Panic, Platform, Results, Running, Site,
        Start, Stopped, Supervise, Supervisor, Team, Trap, TrapCode, TrapHook, Worker, bare, host,
        platform, ring, split,
    };
}

#[cfg(feature = "compute")]
pub mod serve {
    //! A store joined to devices and ranks.
    //!
    //! | To | Use |
    //! |---|---|
    //! | Pool a store's rows on a device | [`DeviceReader`], [`DeviceCache`] |
    //! | Search a table of any size | [`Scan`]; `index_table`, with the feature `plugins` |
    //! | Make a lookup a task of a queue | [`lookup_task`], [`pinned_lookup_task`] |
    //! | Split a table over machines | [`shard`] |

    #[cfg(feature = "plugins")]
    pub use tilefeed_serve::index_table;
    pub use tilefeed_serve::{
        CacheStats, DeviceCache, DeviceReader, Error, Form, Found, Pending, Scan, lookup_task,
        pinned_lookup_task, shard,
    };
}

#[cfg(feature = "sim")]
pub mod sim {
    //! A cycle-approximate simulator of Graphcore IPUs, for testing tile programs without one.
    //!
    //! An [`Assembler`] takes the text that would go to `popc`. A [`Tile`] runs it on a supervisor
    //! and six workers, and stops at the first [`Fault`] with its file and line. A [`Chip`] runs
    //! 1,472 tiles in compute, sync and exchange steps. For vertices written in Rust, [`explore`]
    //! runs them under a seeded scheduler that finds races and stuck barriers.

    pub use tilefeed_sim::{
        AsmError, Assembler, Call, Checks, Chip, Cycles, Error, Fabric, Fault, FaultKind,
        FunctionProfile, Location, Options, Place, Profile, Program, Run, Target, Tile, Transfer,
        WORKERS, explore,
    };
}

pub mod spdk {
    //! NVMe namespaces on SPDK's user-space driver.
    //!
    //! [`Spdk`] is a [`Storage`](crate::io::Storage) whose paths are addresses:
    //! `nvme:tcp:HOST:PORT/NQN[/NSID]` or `nvme:pcie:0000:01:00.0[/NSID]`. Without the feature
    //! `spdk`, every attempt to open one says why SPDK is missing.

    pub use tilefeed_spdk_io::{Spdk, SpdkOptions, is_address};
}
