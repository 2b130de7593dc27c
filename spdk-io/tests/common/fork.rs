//! Forking with reads in flight.

#![allow(unsafe_code)]

use std::io;
use std::path::Path;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use tilefeed_block_io::{QueueOptions, Request, Storage};

use super::{PAGE, drain, fill, push, queue, read, settle};

pub(crate) fn child_fails_at_once(storage: &dyn Storage, address: &Path) {
    let file = fill(storage, address, 16);
    file.read_exact_at(&mut [0], 0).unwrap();
    let mut reader = queue(storage, &[&file], 17);
    push(&mut *reader, 0, 0..16);
    reader.submit().unwrap();

    // SAFETY: the child allocates, which the C library allows, and takes no other lock.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            let size = QueueOptions::new(1, PAGE);
            let outcomes = [
                reader.poll(&mut Vec::new()),
                reader.wait(&mut Vec::new(), None),
                reader.submit(),
                reader.push(Request::flush(0, 0)).map_err(io::Error::from),
                file.read_exact_at(&mut [0], 0),
                storage.open(address).map(drop),
                storage.queue(&[], size).map(drop),
                storage.queue(std::slice::from_ref(&file), size).map(drop),
            ];
            let advised =
                |it: &io::Result<()>| it.as_ref().is_err_and(|it| it.to_string().contains("fork"));
            let right = outcomes.iter().all(advised)
                && reader.is_inherited()
                && reader.take_buffer().is_none();
            drop((reader, file));
            // SAFETY: this thread is the child's only one. It is `exit` and not `_exit` so that
            // SPDK's destructors run, which must not touch what the parent is using.
            unsafe { libc::exit(i32::from(!right)) }
        }
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));
            let finished = drain(&mut *reader);
            assert!(settle(&mut *reader, finished).is_empty());
            assert!(read(&mut *queue(storage, &[&file], 16), 0, 16).is_empty());
        }
    }
}
