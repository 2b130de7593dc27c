//! Misuse that must not compile.
//!
//! rustdoc compares the error codes only with `RUSTC_BOOTSTRAP=1`, which CI sets. Where a small
//! change makes a case right, that version follows it.
//!
//! # Starting twice
//!
//! ```compile_fail,E0499
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.scope(|supervisor| {
//!     let first = supervisor.start_on_all_workers(|_| ());
//!     let second = supervisor.start_on_all_workers(|_| ());
//!     first.sync_all_workers()?;
//!     second.sync_all_workers().map(drop)
//! });
//! ```
//!
//! ```
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.scope(|supervisor| {
//!     let first = supervisor.start_on_all_workers(|_| ());
//!     first.sync_all_workers()?;
//!     let second = supervisor.start_on_all_workers(|_| ());
//!     second.sync_all_workers().map(drop)
//! });
//! ```
//!
//! # Starting twice in a generic routine
//!
//! ```compile_fail,E0499
//! fn routine<S: tilefeed_core::Start<u8>>(supervisor: &mut S) {
//!     let _first = supervisor.start_on_all_workers(1);
//!     let _second = supervisor.start_on_worker(0, 2);
//! }
//! ```
//!
//! # Syncing twice
//!
//! ```compile_fail,E0382
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.scope(|supervisor| {
//!     let running = supervisor.start_on_all_workers(|_| ());
//!     running.sync_all_workers()?;
//!     running.sync_all_workers().map(drop)
//! });
//! ```
//!
//! # Syncing from a worker: it has no such call
//!
//! ```compile_fail,E0599
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.run(|worker| worker.sync_all_workers().is_ok());
//! ```
//!
//! # Syncing from a worker: the guard cannot be sent to one
//!
//! ```compile_fail,E0277
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! let mut other = tilefeed_core::host::Team::with_workers(1).unwrap();
//! team.scope(|supervisor| {
//!     let running = supervisor.start_on_all_workers(|_| ());
//!     other.run_with([running], |_, running| running.sync_all_workers().is_ok()).map(drop)
//! });
//! ```
//!
//! # Supervising one's own team from a worker
//!
//! ```compile_fail,E0499
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.run_with([&mut team], |_, team| team.run(|_| ()).is_ok());
//! ```
//!
//! # Borrowing what dies before the scope ends
//!
//! ```compile_fail,E0597
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.scope(|supervisor| {
//!     let local = 1;
//!     let borrowed = &local;
//!     std::mem::forget(supervisor.start_on_all_workers(move |_| *borrowed));
//!     Ok(())
//! });
//! ```
//!
//! ```
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! let local = 1;
//! team.scope(|supervisor| {
//!     let borrowed = &local;
//!     std::mem::forget(supervisor.start_on_all_workers(move |_| *borrowed));
//!     Ok(())
//! });
//! ```
//!
//! # Touching an output after forgetting the guard
//!
//! ```compile_fail,E0506
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! let mut output = [0; 2];
//! team.scope(|supervisor| {
//!     std::mem::forget(supervisor.start_with(&mut output, |_, cell| *cell = 1));
//!     output[0] = 2;
//!     Ok(())
//! });
//! ```
//!
//! # Letting the guard out of the scope
//!
//! ```compile_fail,E0521
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! let mut kept = None;
//! team.scope(|supervisor| {
//!     kept = Some(supervisor.start_on_all_workers(|_| ()));
//!     Ok(())
//! });
//! ```
//!
//! # Swapping the supervisors of two scopes
//!
//! ```compile_fail,E0521
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! let mut other = tilefeed_core::host::Team::with_workers(1).unwrap();
//! team.scope(|outer| other.scope(|inner| Ok(std::mem::swap(outer, inner))));
//! ```
//!
//! # Starting a round over results that are still held
//!
//! ```compile_fail,E0499
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! let results = team.run(|worker| worker.id()).unwrap();
//! team.run(|_| "another type");
//! results.count();
//! ```
//!
//! # Writing to one place from every worker
//!
//! ```compile_fail,E0594
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! let mut total = 0;
//! team.run(|worker| total += worker.id());
//! ```
//!
//! # Sharing what is not `Sync`
//!
//! ```compile_fail,E0277
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! let total = std::cell::Cell::new(0);
//! team.run(|worker| total.set(worker.id()));
//! ```
//!
//! # Returning what is not `Send`
//!
//! ```compile_fail,E0277
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.run(|_| std::rc::Rc::new(0));
//! ```
//!
//! # Entering the barrier as one worker from two threads
//!
//! ```compile_fail,E0277
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.run(|worker| std::thread::scope(|scope| drop(scope.spawn(|| worker.barrier()))));
//! ```
//!
//! # Returning more than `MAX_INLINE_BYTES`
//!
//! ```compile_fail,E0080
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.run(|_| [0u8; tilefeed_core::MAX_INLINE_BYTES + 1]);
//! ```
//!
//! ```
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! team.run(|_| [0u8; tilefeed_core::MAX_INLINE_BYTES]);
//! ```
//!
//! # Sharing a ring of what is not `Send`
//!
//! ```compile_fail,E0277
//! # let mut team = tilefeed_core::host::Team::with_workers(2).unwrap();
//! let ring = tilefeed_core::ring::Ring::with_capacity(1);
//! team.run(|_| ring.push(std::rc::Rc::new(0)).is_ok());
//! ```
