//! Against `nvmf_tgt`, which each test starts for itself.

use std::io::{ErrorKind, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tilefeed_block_io::{Queue, Storage};
use tilefeed_spdk_io::{Spdk, SpdkOptions};

use crate::common::{Named, drain, eventually, fill, fork, push, queue, read, says, settle};
use crate::target::{Medium, NQN, Target, allowed_cpus};
use crate::{common, host, steady, store, suite};

const TIMEOUT: Duration = Duration::from_secs(2);
/// What a busy machine may add to a timeout.
const SLACK: Duration = Duration::from_secs(1);
const SMALL: Medium = sparse(1 << 20, 4096);

/// A target takes a whole core, so tests take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn target(media: impl IntoIterator<Item = Medium>) -> Target {
    Target::new(*allowed_cpus().last().unwrap(), media)
}

const fn sparse(bytes: u64, sector_bytes: u64) -> Medium {
    Medium::File {
        bytes,
        sector_bytes,
    }
}

fn memory(sector_bytes: u64, metadata_bytes: u64) -> Medium {
    Medium::Memory {
        bytes: 1 << 20,
        sector_bytes,
        metadata_bytes,
    }
}

fn impatient() -> Spdk {
    Spdk::new(SpdkOptions::new().timeout(TIMEOUT))
}

mod conformance {
    use super::*;

    fn conform(check: fn(&suite::Subject)) {
        let _turn = turn();
        let medium = |(id, bytes)| {
            if id == 1 {
                sparse(bytes, 4096)
            } else {
                memory(512, 0)
            }
        };
        let target = target(common::suite_sizes().map(medium));
        check(&suite::Subject {
            storage: &Named::new(Spdk::default(), &target.address(1)),
            folder: Path::new(""),
        });
    }

    crate::conformance_tests!(
        #[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
        conform
    );
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn a_store_is_packed_and_served() {
    let (_turn, target) = (turn(), target([SMALL]));
    store::packs_and_serves(Spdk::default(), &target.address(1));
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn reads_allocate_nothing() {
    let (_turn, target, spdk) = (turn(), target([SMALL]), Spdk::default());
    let file = spdk.open(&target.address(1)).unwrap();
    assert_eq!(steady::allocations(&mut *queue(&spdk, &[&file], 32), 32), 0);
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn what_cannot_be_opened_is_named() {
    let (_turn, mut target) = (turn(), target([SMALL, memory(8192, 0), memory(512, 8)]));
    let refuses = |address: &Path, kind, words: &str| {
        let start = Instant::now();
        says(&impatient().open(address).unwrap_err(), kind, words);
        assert!(start.elapsed() < TIMEOUT + SLACK, "{words}");
    };
    let first = target.address(1);
    let wrong = first
        .to_str()
        .unwrap()
        .replace(NQN, "nqn.2016-06.io.spdk:other");
    refuses(Path::new(&wrong), ErrorKind::Other, "does not serve");
    refuses(
        &target.address(2),
        ErrorKind::Unsupported,
        "sectors of 8192 bytes",
    );
    refuses(
        &target.address(3),
        ErrorKind::Unsupported,
        "8 bytes of metadata",
    );
    refuses(
        &target.address(4),
        ErrorKind::NotFound,
        "the drive has 1, 2, 3",
    );
    refuses(
        &target.address(4_000_000),
        ErrorKind::NotFound,
        "no namespace",
    );

    target.signal(Signal::SIGSTOP);
    refuses(&first, ErrorKind::TimedOut, "did not answer");
    target.signal(Signal::SIGCONT);
    impatient().open(&first).unwrap();
    target.kill();
    refuses(&first, ErrorKind::ConnectionRefused, "cannot connect");

    const HOST: &str = "nqn.2016-06.io.spdk:known";
    target.host = Some(HOST);
    target.start();
    refuses(&first, ErrorKind::Other, "not to this host");
    Spdk::new(SpdkOptions::new().host_nqn(HOST))
        .open(&first)
        .unwrap();
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn a_server_of_another_protocol_is_refused() {
    let _turn = turn();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("nvme:tcp:{}/{NQN}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            drop(client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n"));
        }
    });
    let start = Instant::now();
    impatient().open(Path::new(&address)).unwrap_err();
    assert!(start.elapsed() < TIMEOUT + SLACK);
}

/// Reads until one fails, and returns how many were right before that.
fn load(queue: &mut dyn Queue) -> usize {
    (0..).take_while(|_| read(queue, 0, 64).is_empty()).count() * 64
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn a_target_killed_under_load_fails_its_reads_and_is_found_again() {
    let (_turn, mut target, spdk) = (turn(), target([SMALL]), Spdk::default());
    let file = fill(&spdk, &target.address(1), 64);
    let mut queues = [64; 3].map(|depth| queue(&spdk, &[&file], depth));
    for round in 0..3 {
        let (killed, right) = thread::scope(|scope| {
            let readers = queues
                .each_mut()
                .map(|queue| scope.spawn(|| load(&mut **queue)));
            thread::sleep(Duration::from_millis(400));
            let killed = Instant::now();
            target.kill();
            (killed, readers.map(|reader| reader.join().unwrap()))
        });
        let noticed = killed.elapsed();
        eprintln!("round {round}: {right:?} reads were right, and all failed within {noticed:?}");
        assert!(right.iter().all(|&reads| reads > 0));
        // Far less than the timeout, which is only for a target that says nothing.
        assert!(noticed < 2 * SLACK);
        assert_eq!(read(&mut *queues[0], 0, 64).len(), 64);

        target.start();
        for queue in &mut queues {
            eventually(|| read(&mut **queue, 0, 64).is_empty());
        }
    }

    target.kill();
    target.edition += 1;
    target.start();
    eventually(|| {
        read(&mut *queues[0], 0, 1)[0]
            .to_string()
            .contains("has been replaced")
    });
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn a_frozen_target_times_out_and_holds_up_no_other() {
    let (_turn, spdk) = (turn(), impatient());
    let targets = [target([SMALL]), target([SMALL])];
    let files = targets.each_ref().map(|it| fill(&spdk, &it.address(1), 32));
    let queue = &mut *queue(&spdk, &files.each_ref(), 64);

    targets[0].signal(Signal::SIGSTOP);
    thread::sleep(Duration::from_millis(50));
    let (mut finished, start) = (Vec::new(), Instant::now());
    push(queue, 0, 0..32);
    push(queue, 1, 0..32);
    while finished.len() < 32 {
        queue.wait(&mut finished, None).unwrap();
    }
    assert!(settle(queue, finished).is_empty());
    let finished = drain(queue);
    assert!(start.elapsed() < TIMEOUT + SLACK);
    let errors = settle(queue, finished);
    assert_eq!(errors.len(), 32);
    says(&errors[0], ErrorKind::TimedOut, "did not answer within 2s");
    assert!(read(queue, 1, 32).is_empty());

    targets[0].signal(Signal::SIGCONT);
    eventually(|| read(queue, 0, 32).is_empty());
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn a_frozen_target_does_not_hang_new_queues_or_closing() {
    let (_turn, target, spdk) = (turn(), target([SMALL]), impatient());
    for new_queue in [true, false] {
        let file = fill(&spdk, &target.address(1), 1);
        target.signal(Signal::SIGSTOP);
        thread::sleep(Duration::from_millis(50));
        let start = Instant::now();
        if new_queue {
            assert_eq!(read(&mut *queue(&spdk, &[&file], 1), 0, 1).len(), 1);
        }
        drop(file);
        assert!(start.elapsed() < TIMEOUT + SLACK);
        target.signal(Signal::SIGCONT);
    }
    spdk.open(&target.address(1)).unwrap();
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn an_idle_connection_outlives_the_targets_keep_alive_timer() {
    let (_turn, target, spdk) = (turn(), target([SMALL]), Spdk::default());
    // A file that is open for writing would not survive a reconnection.
    let file = spdk.create(&target.address(1)).unwrap();
    thread::sleep(Duration::from_secs(26));
    spdk.publish(&*file).unwrap();
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn sectors_past_32_bits_are_exact() {
    let (_turn, spdk) = (turn(), Spdk::default());
    let target = target([sparse((512 << 32) + (1 << 20), 512)]);
    common::sectors_past_32_bits_are_exact(&spdk, &target.address(1));
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn the_host_is_left_as_it_was() {
    let _turn = turn();
    host::alone(|| host::is_left_as_it_was(&target([SMALL]).address(1)));
}

#[test]
#[cfg_attr(not(feature = "spdk"), ignore = "needs SPDK")]
fn a_forked_child_fails_at_once() {
    let (_turn, target) = (turn(), target([SMALL]));
    fork::child_fails_at_once(&Spdk::default(), &target.address(1));
}
