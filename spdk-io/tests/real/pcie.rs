//! Over PCIe, where a mistake about DMA shows. These overwrite drives, so they run only in the
//! guest that `tests/guest/run` boots.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tilefeed_block_io::Storage;
use tilefeed_spdk_io::{Spdk, SpdkOptions};

use crate::common::{Named, drain, eventually, fill, fork, push, queue, read, says};
use crate::{host, store, suite};

/// The guest's drives, by their place on its bus.
const PLAIN: &str = "04";
const SLOW: &str = "05";
const UNUSABLE: &str = "06";
const UNBOUND: &str = "07";

fn address(slot: &str, namespace: u32) -> PathBuf {
    let boot = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(
        boot.contains("tilefeed_guest"),
        "run this through tests/guest/run"
    );
    format!("nvme:pcie:0000:00:{slot}.0/{namespace}").into()
}

mod conformance {
    use super::*;

    fn conform(check: fn(&suite::Subject)) {
        // Some checks begin with a queue on no drive, which would start SPDK for TCP alone.
        let spdk = Spdk::new(SpdkOptions::new().pcie(true));
        check(&suite::Subject {
            storage: &Named::new(spdk, &address(PLAIN, 1)),
            folder: Path::new(""),
        });
    }

    crate::conformance_tests!(
        #[ignore = "needs the qemu guest"]
        conform
    );
}

#[test]
#[ignore = "needs the qemu guest"]
fn a_store_is_packed_and_served() {
    store::packs_and_serves(Spdk::default(), &address(UNUSABLE, 3));
}

#[test]
#[ignore = "needs the qemu guest"]
fn what_cannot_be_opened_is_named() {
    for (slot, namespace, kind, words) in [
        (UNUSABLE, 1, ErrorKind::Unsupported, "sectors of 8192 bytes"),
        (UNUSABLE, 2, ErrorKind::Unsupported, "8 bytes of metadata"),
        (UNUSABLE, 4, ErrorKind::Unsupported, "zoned"),
        (UNUSABLE, 5, ErrorKind::NotFound, "the drive has 1, 2, 3, 4"),
        (UNBOUND, 1, ErrorKind::ResourceBusy, "bound to no driver"),
        ("00", 1, ErrorKind::InvalidInput, "not an NVMe drive"),
        ("10", 1, ErrorKind::NotFound, "no PCI device"),
    ] {
        says(
            &Spdk::default().open(&address(slot, namespace)).unwrap_err(),
            kind,
            words,
        );
    }
}

#[test]
#[ignore = "needs the qemu guest"]
fn a_slow_drive_is_stopped_before_its_buffers_come_back() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let spdk = Spdk::new(SpdkOptions::new().timeout(TIMEOUT));
    let file = fill(&spdk, &address(SLOW, 1), 16);
    let queue = &mut *queue(&spdk, &[&file], 16);
    // This drive does one read a second.
    push(queue, 0, 0..16);
    let start = Instant::now();
    let mut late = drain(queue);
    assert!(start.elapsed() < 2 * TIMEOUT);
    late.retain(|done| done.result.is_err());
    assert!(late.len() >= 8);

    let canary = |done: tilefeed_block_io::Completion| {
        says(&done.result.unwrap_err(), ErrorKind::TimedOut, "3s");
        let mut buffer = done.buffer.unwrap();
        buffer.fill(0xAA);
        buffer
    };
    let mut buffers: Vec<_> = late.into_iter().map(canary).collect();
    queue.return_buffer(buffers.pop().unwrap());
    eventually(|| read(queue, 0, 1).is_empty());
    thread::sleep(Duration::from_secs(2));
    assert!(
        buffers
            .iter()
            .all(|buffer| buffer.iter().all(|&byte| byte == 0xAA))
    );
}

#[test]
#[ignore = "needs the qemu guest"]
fn the_host_is_left_as_it_was() {
    // The conformance suite forgets a queue, and so this process never lets go of `PLAIN`.
    host::alone(|| host::is_left_as_it_was(&address(UNUSABLE, 3)));
}

#[test]
#[ignore = "needs the qemu guest"]
fn a_forked_child_fails_at_once() {
    fork::child_fails_at_once(&Spdk::default(), &address(PLAIN, 2));
}
