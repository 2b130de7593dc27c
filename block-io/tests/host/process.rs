//! Fork, kill, and the threads that a queue starts.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tilefeed_block_io::{Backend, Host, Request, Signal, Storage};

use crate::files::without_tmpfile;
use crate::seccomp::has_seccomp;
use crate::{Fixture, OPTIONS, PAGE, backends, in_subprocess};
use crate::{check_reads, finish_reads, start_reads};

/// Runs `child` in a fork, and gives its wait status: 0 unless it panicked,
/// hung or was killed.
fn fork(child: impl FnOnce()) -> i32 {
    // SAFETY: glibc keeps `malloc` and `pthread_create` working in the child,
    // which leaves by `_exit` and so never returns into the test harness.
    unsafe {
        let id = libc::fork();
        assert!(id >= 0);
        if id == 0 {
            libc::alarm(30);
            libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(id, &raw mut status, 0), id);
        status
    }
}

#[test]
fn a_child_fails_with_advice_and_then_goes_on() {
    in_subprocess(|| backends().for_each(fork_with_reads_in_flight));
}

fn fork_with_reads_in_flight(backend: Backend) {
    let (host, files) = (Host::new(backend), [Fixture::new().open()]);
    let mut options = OPTIONS;
    options.depth += 1;
    let mut queue = Some(host.queue(&files, options).unwrap());
    let signal = Arc::new(Signal::new().unwrap());
    for _ in 0..10 {
        start_reads(queue.as_deref_mut().unwrap());
        signal.raise();
        let status = fork(|| {
            let mut old = queue.take().unwrap();
            assert!(old.is_inherited());
            let request = Request::read(0, 0, PAGE, old.take_buffer().unwrap(), 0);
            let mut new = host.queue(&files, OPTIONS).unwrap();
            for error in [
                old.push(request).unwrap_err().error,
                old.submit().unwrap_err(),
                old.poll(&mut Vec::new()).unwrap_err(),
                old.wait(&mut Vec::new(), None).unwrap_err(),
                old.notify(Arc::new(Signal::new().unwrap())).unwrap_err(),
                new.notify(Arc::clone(&signal)).unwrap_err(),
                signal.wait(None).unwrap_err(),
            ] {
                assert!(error.to_string().contains("make a new one"), "{error}");
            }
            signal.clear();
            let start = Instant::now();
            drop(old);
            assert!(start.elapsed() < Duration::from_millis(1900));
            assert_eq!(new.route().backend, backend.to_string());
            check_reads(&mut *new);
        });
        assert_eq!(status, 0);
        assert!(signal.wait(Some(Duration::ZERO)).unwrap());
        let queue = queue.as_deref_mut().unwrap();
        assert!(!queue.is_inherited());
        finish_reads(queue);
        check_reads(queue);
    }
}

#[test]
fn a_child_works_whatever_other_threads_were_doing() {
    in_subprocess(|| {
        let files = [Fixture::new().open()];
        for backend in backends() {
            let use_a_queue =
                || check_reads(&mut *Host::new(backend).queue(&files, OPTIONS).unwrap());
            let stop = AtomicBool::new(false);
            let failure = thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| {
                        while !stop.load(Ordering::Relaxed) {
                            use_a_queue();
                        }
                    });
                }
                let failure = (0..50).map(|_| fork(use_a_queue)).find(|&it| it != 0);
                stop.store(true, Ordering::Relaxed);
                failure
            });
            assert_eq!(failure, None);
        }
    });
}

#[test]
fn a_child_leaves_its_parents_temporary_alone() {
    needs!(has_seccomp());
    in_subprocess(|| {
        let (host, fixture) = (Host::default(), Fixture::new());
        let mut file = None;
        without_tmpfile(|| file = host.create(&fixture.path).ok());
        assert_eq!(fork(|| drop(file.take())), 0);
        host.publish(&*file.unwrap()).unwrap();
        assert_eq!(fixture.open().size().unwrap(), 0);
    });
}

#[test]
fn a_killed_writer_leaves_nothing() {
    in_subprocess(|| {
        let fixture = Fixture::new();
        let status = fork(|| {
            let file = Host::default().create(&fixture.path).unwrap();
            file.allocate(1 << 20).unwrap();
            // SAFETY: it takes an integer.
            unsafe { libc::raise(libc::SIGKILL) };
        });
        assert_eq!(status, libc::SIGKILL);
        assert_eq!(fixture.names(), ["pages"]);
        check_reads(&mut *fixture.queue(Backend::Auto).unwrap());
    });
}

/// The `/proc` folders of the pool's threads, once there are `count`, all asleep.
fn sleeping_threads(count: usize) -> Vec<PathBuf> {
    let start = Instant::now();
    loop {
        let tasks = fs::read_dir("/proc/self/task").unwrap();
        let stat = |task: &PathBuf| fs::read_to_string(task.join("stat")).unwrap_or_default();
        let ours: Vec<_> = tasks
            .map(|task| task.unwrap().path())
            .filter(|task| stat(task).contains("(tilefeed-pread)"))
            .collect();
        if ours.len() == count && ours.iter().all(|task| stat(task).contains(") S ")) {
            return ours;
        }
        assert!(start.elapsed() < Duration::from_secs(20), "{ours:?}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn pool_threads_are_lazy_bounded_idle_and_joined() {
    in_subprocess(|| {
        let mut queue = Fixture::new().queue(Backend::Pread).unwrap();
        sleeping_threads(0);
        queue.push(Request::flush(0, 0)).unwrap();
        queue.wait(&mut Vec::new(), None).unwrap();
        sleeping_threads(1);
        check_reads(&mut *queue);

        let threads = sleeping_threads(32);
        let switches = || -> Vec<String> {
            let status = |task: &PathBuf| fs::read_to_string(task.join("status")).unwrap();
            let text: String = threads.iter().map(status).collect();
            let counts = text.lines().filter(|line| line.contains("ctxt_switches"));
            counts.map(str::to_owned).collect()
        };
        thread::sleep(Duration::from_millis(50));
        let before = switches();
        thread::sleep(Duration::from_millis(200));
        assert_eq!(switches(), before);

        drop(queue);
        sleeping_threads(0);
    });
}
