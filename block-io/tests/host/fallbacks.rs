//! Hosts that refuse something: the bytes stay right, and the route says why.

#![allow(unsafe_code)]

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use libc::{SYS_io_uring_enter, SYS_io_uring_register, SYS_io_uring_setup};
use libc::{SYS_openat, SYS_pread64, SYS_pwrite64};
use tilefeed_block_io::{Backend, Host, Queue, QueueOptions, Request, Storage, probe};

use crate::seccomp::{Reply, forbid, has_seccomp, intercept};
use crate::{Fixture, OPTIONS, PAGE, backends, check_reads, has_uring, in_subprocess, start_reads};

/// Checks that the queue reads well, and that exactly one note has all `words`.
#[track_caller]
fn check_fallback(queue: &mut dyn Queue, words: &[&str]) {
    let notes = &queue.route().notes;
    let matches = |note: &&String| words.iter().all(|word| note.contains(word));
    assert_eq!(notes.iter().filter(matches).count(), 1, "{notes:?}");
    check_reads(queue);
}

fn is_direct(descriptor: u64) -> bool {
    // SAFETY: F_GETFL only looks.
    unsafe { libc::fcntl(descriptor.try_into().unwrap(), libc::F_GETFL) & libc::O_DIRECT != 0 }
}

fn refuse_if(condition: bool) -> Reply {
    if condition {
        Reply::Fail(libc::EINVAL)
    } else {
        Reply::Proceed
    }
}

fn has_direct_io(fixture: &Fixture) -> bool {
    let queue = fixture.queue(Backend::Pread).unwrap();
    queue.route().notes.first().map(crate::skip).is_none()
}

#[test]
fn a_route_called_direct_is_direct() {
    needs!(has_seccomp());
    let fixture = Fixture::new();
    let mut queue = fixture.queue(Backend::Pread).unwrap();
    let (claimed, mut direct_reads) = (queue.route().direct, 0);
    let count = |arguments: [u64; 6]| {
        direct_reads += usize::from(is_direct(arguments[0]));
        Reply::Proceed
    };
    intercept(&[SYS_pread64], count, move || check_reads(&mut *queue));
    assert_eq!(direct_reads, if claimed { OPTIONS.depth } else { 0 });
}

#[test]
fn direct_io_refused_at_open() {
    needs!(has_seccomp());
    let fixture = Fixture::new();
    let decide = |arguments: [u64; 6]| refuse_if(arguments[2] & libc::O_DIRECT as u64 != 0);
    intercept(&[SYS_openat], decide, || {
        for backend in backends() {
            let files = [fixture.open(), fixture.open(), fixture.open()];
            let mut queue = Host::new(backend).queue(&files, OPTIONS).unwrap();
            assert!(!queue.route().direct);
            let words = ["pages and 2 more", "at open", "Invalid arg", "buffered"];
            check_fallback(&mut *queue, &words);
        }
    });
}

#[test]
fn direct_io_refused_at_the_first_read() {
    needs!(has_seccomp());
    let fixture = Fixture::new();
    needs!(has_direct_io(&fixture));
    let decide = |arguments: [u64; 6]| refuse_if(is_direct(arguments[0]));
    intercept(&[SYS_pread64], decide, || {
        for backend in backends() {
            let mut queue = fixture.queue(backend).unwrap();
            assert!(!queue.route().direct);
            check_fallback(&mut *queue, &["first read", "buffered"]);
        }
        let mut byte = [0];
        fixture.open().read_exact_at(&mut byte, 8192).unwrap();
        assert_eq!(byte, [2]);
    });
}

#[test]
fn direct_io_refused_at_the_first_write() {
    needs!(has_seccomp());
    let fixture = Fixture::new();
    needs!(has_direct_io(&fixture));
    let decide = |arguments: [u64; 6]| refuse_if(is_direct(arguments[0]));
    intercept(&[SYS_pwrite64], decide, || {
        let host = Host::new(Backend::Pread);
        let files = [host.create(&fixture.path).unwrap()];
        assert_eq!(files[0].size().unwrap(), 0);
        let mut queue = host.queue(&files, OPTIONS).unwrap();
        assert!(queue.route().notes[0].contains("first write"));

        let mut buffer = queue.take_buffer().unwrap();
        buffer.fill(7);
        queue.push(Request::write(0, 0, PAGE, buffer, 0)).unwrap();
        queue.wait(&mut Vec::new(), None).unwrap();
        host.publish(&*files[0]).unwrap();
    });
    assert_eq!(fs::read(&fixture.path).unwrap(), [7; PAGE]);
}

#[test]
fn io_uring_forbidden() {
    needs!(has_seccomp());
    let fixture = Fixture::new();
    let calls = [SYS_io_uring_setup, SYS_io_uring_enter];
    for call in &calls[..1 + usize::from(has_uring())] {
        forbid(&[*call], libc::EPERM, || {
            let mut queue = fixture.queue(Backend::Auto).unwrap();
            assert_eq!(queue.route().backend, "pread");
            check_fallback(&mut *queue, &["not permitted", "seccomp", "pread pool"]);

            let error = fixture.queue(Backend::Uring).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PermissionDenied);
            let found: Vec<_> = probe().into_iter().map(|it| (it.name, it.reason)).collect();
            assert_eq!(found, [("uring", Some(error.to_string())), ("pread", None)]);
        });
    }
}

#[test]
fn registration_forbidden() {
    needs!(has_seccomp(), has_uring());
    forbid(&[SYS_io_uring_register], libc::EPERM, || {
        let mut queue = Fixture::new().queue(Backend::Uring).unwrap();
        check_fallback(&mut *queue, &["plain descriptors"]);
        check_fallback(&mut *queue, &["unregistered buffers"]);
    });
}

#[test]
fn little_locked_memory() {
    in_subprocess(|| {
        needs!(has_uring());
        let file = Fixture::new().open();
        let limit = libc::rlimit {
            rlim_cur: 64 << 10,
            rlim_max: 64 << 10,
        };
        // The limit is for all of a user's processes, so take a user that has none.
        let stranger = 1_000_000 + std::process::id();
        // SAFETY: the limit outlives the call, and the others take integers.
        unsafe {
            assert_eq!(libc::setrlimit(libc::RLIMIT_MEMLOCK, &raw const limit), 0);
            if libc::geteuid() == 0 && libc::setuid(stranger) != 0 {
                assert_eq!(libc::setuid(65_534), 0);
            }
        }
        let mut queue = Host::default().queue(&[file], OPTIONS).unwrap();
        assert!(!queue.route().registered_buffers);
        check_fallback(&mut *queue, &["ulimit -l"]);
        // SAFETY: it takes nothing.
        if unsafe { libc::geteuid() } == stranger {
            assert_eq!(queue.route().backend, "uring");
            // Two of these would be too much, so a drop must give its share back.
            drop(queue);
            for _ in 0..2 {
                let queue = Host::default().queue(&[], QueueOptions::new(8, PAGE));
                assert!(queue.unwrap().route().registered_buffers);
            }
        }
    });
}

/// Answers `io_uring_setup` as a kernel that knows only these set-up flags and
/// has only these features.
fn old_kernel(flags: u32, features: u32) -> impl FnMut([u64; 6]) -> Reply {
    move |[entries, parameters, ..]| {
        let words = parameters as *mut u32;
        // SAFETY: the caller is blocked, with this pointing at its
        // `io_uring_params`, whose third word is the flags and sixth the features.
        unsafe {
            if *words.add(2) & !flags != 0 {
                return Reply::Fail(libc::EINVAL);
            }
            let ring = libc::syscall(SYS_io_uring_setup, entries, words);
            assert!(ring >= 0);
            *words.add(5) &= features;
            Reply::Return(ring)
        }
    }
}

#[test]
fn old_kernels() {
    needs!(has_seccomp(), has_uring());
    let fixture = Fixture::new();
    let (linux_5_15, linux_5_10) = (old_kernel(0x7F, 0x7FF), old_kernel(0x7F, 0x7F));
    intercept(&[SYS_io_uring_setup], linux_5_15, || {
        check_fallback(&mut *fixture.queue(Backend::Uring).unwrap(), &["5.19"]);
    });
    intercept(&[SYS_io_uring_setup], linux_5_10, || {
        let mut queue = fixture.queue(Backend::Auto).unwrap();
        check_fallback(&mut *queue, &["5.11", "pread pool"]);
    });
}

#[test]
fn no_statx_means_whole_pages() {
    needs!(has_seccomp());
    let fixture = Fixture::new();
    // The standard library remembers a missing `statx` for the whole process.
    in_subprocess(|| {
        forbid(&[libc::SYS_statx], libc::ENOSYS, || {
            let mut queue = fixture.queue(Backend::Auto).unwrap();
            let route = queue.route();
            assert_eq!(route.alignment, if route.direct { PAGE } else { 512 });
            check_reads(&mut *queue);
        });
    });
}

#[test]
fn pread_continues_short_reads_and_retries() {
    needs!(has_seccomp());
    let fixture = Fixture::new();
    let mut queue = fixture.queue(Backend::Pread).unwrap();
    let (sector, source) = (queue.route().alignment, fs::File::open(&fixture.path));
    let mut calls = 0;
    let stingy = |[_, address, len, offset, ..]: [u64; 6]| {
        calls += 1;
        let len = usize::try_from(len).unwrap().min(sector);
        // SAFETY: the caller is blocked, having offered this memory to be filled.
        let bytes = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) };
        match calls % 3 {
            0 => Reply::Fail(libc::EINTR),
            1 => Reply::Fail(libc::EAGAIN),
            _ => {
                source
                    .as_ref()
                    .unwrap()
                    .read_exact_at(bytes, offset)
                    .unwrap();
                Reply::Return(len.try_into().unwrap())
            }
        }
    };
    intercept(&[SYS_pread64], stingy, move || check_reads(&mut *queue));
    assert!(calls > 2 * OPTIONS.depth);
}

#[test]
fn a_failed_read_returns_its_buffer() {
    needs!(has_seccomp());
    let mut queue = Fixture::new().queue(Backend::Pread).unwrap();
    forbid(&[SYS_pread64], libc::EIO, move || {
        start_reads(&mut *queue);
        let mut finished = Vec::new();
        queue.wait(&mut finished, None).unwrap();
        let failed = finished.remove(0);
        assert_eq!(failed.result.unwrap_err().raw_os_error(), Some(libc::EIO));
        assert!(failed.buffer.is_some());
    });
}

#[test]
fn a_dead_device_hangs_neither_wait_nor_drop() {
    needs!(has_seccomp());
    let mut queue = Fixture::new().queue(Backend::Pread).unwrap();
    let body = move || {
        start_reads(&mut *queue);
        let (mut finished, start) = (Vec::new(), Instant::now());
        let timeout = Duration::from_millis(50);
        queue.poll(&mut finished).unwrap();
        queue.wait(&mut finished, Some(timeout)).unwrap();
        assert!(finished.is_empty() && start.elapsed() >= timeout);
        drop(queue);
        assert!(start.elapsed() < Duration::from_secs(30));
    };
    intercept(&[SYS_pread64], |_| Reply::Hang, body);
}

#[test]
fn a_hung_file_leaves_threads_for_the_others() {
    needs!(has_seccomp());
    let fixture = Fixture::new();
    let files = [fixture.open(), fixture.open()];
    let mut queue = Host::new(Backend::Pread)
        .queue(&files, QueueOptions::new(200, PAGE))
        .unwrap();
    let body = move || {
        // A hundred reads of the first file's first page hang, ahead of a hundred sound ones.
        for file in [0, 1].into_iter().flat_map(|file| [file; 100]) {
            let (offset, buffer) = ((file * PAGE) as u64, queue.take_buffer().unwrap());
            queue
                .push(Request::read(file, offset, PAGE, buffer, 0))
                .unwrap();
        }
        let (mut finished, start) = (Vec::new(), Instant::now());
        while finished.len() < 100 {
            assert!(start.elapsed() < Duration::from_secs(30));
            queue
                .wait(&mut finished, Some(Duration::from_millis(50)))
                .unwrap();
        }
    };
    let decide = |args: [u64; 6]| {
        if args[3] == 0 {
            Reply::Hang
        } else {
            Reply::Proceed
        }
    };
    intercept(&[SYS_pread64], decide, body);
}

#[test]
fn no_threads_to_be_had() {
    needs!(has_seccomp());
    let mut queue = Fixture::new().queue(Backend::Pread).unwrap();
    let buffer = queue.take_buffer().unwrap();
    queue.push(Request::read(0, 0, PAGE, buffer, 0)).unwrap();
    forbid(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN, || {
        let error = queue.submit().unwrap_err();
        assert!(error.to_string().contains("cannot start a thread"));
    });

    let mut finished = Vec::new();
    queue.wait(&mut finished, None).unwrap();
    queue.return_buffer(finished.remove(0).buffer.unwrap());
    forbid(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN, || {
        check_reads(&mut *queue);
    });
}
