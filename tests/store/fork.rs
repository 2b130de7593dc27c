//! A forked child goes on looking up, and leaves its parent unharmed.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};
use tilefeed::{Error, Lookup, StoreOptions};

use crate::support::{Fixture, numbered_rows, routes, run};

#[test]
fn a_child_looks_up_with_its_parents_reader() {
    let fixture = Fixture::numbered(16_000, None);
    let ids: Vec<u32> = (0..16_000).step_by(7).collect();
    let expected = numbered_rows(ids.clone());
    for (backend, options) in routes() {
        let table = fixture.open(StoreOptions::new().cache_bytes(100_000).io(backend));
        let mut reader = options.depth(8).open(table.store()).unwrap();
        assert!(run(&mut reader, Lookup::gather(&table, &ids)).unwrap() == expected);
        let in_flight = reader.submit(&Lookup::gather(&table, &ids)).unwrap();
        let mut out = vec![0.0; expected.len()];

        // SAFETY: the child uses the allocator, which the C library keeps usable across a fork,
        // and the store, which is under test. It leaves by `_exit`, not through the harness.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                alarm::set(60);
                let checks = catch_unwind(AssertUnwindSafe(|| {
                    // A progress thread may have finished the batch before the fork.
                    match reader.wait(in_flight, &mut out) {
                        Ok(()) => assert!(out == expected),
                        Err(error) => assert!(matches!(error, Error::Forked)),
                    }
                    for mut reader in [reader, table.reader().unwrap()] {
                        assert!(
                            run(&mut reader, Lookup::gather(&table, &ids)).unwrap() == expected
                        );
                    }
                    drop(table);
                }));
                // SAFETY: `_exit` ends the process at once and touches none of its memory.
                unsafe { libc::_exit(checks.is_err().into()) }
            }
            ForkResult::Parent { child } => {
                assert_eq!(
                    waitpid(child, None).unwrap(),
                    WaitStatus::Exited(child, 0),
                    "{backend}"
                );
                reader.wait(in_flight, &mut out).unwrap();
                assert!(out == expected);
                assert_eq!(reader.stats().bad_reads, 0);
            }
        }
    }
}
