//! Opening, sharing and closing, and what cannot be opened.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use tilefeed_block_io::{Backend, Host, QueueOptions, Request, Storage};

use super::common::{self, PAGE, drain, eventually, fill, page, queue, read, says};
use super::{TIMEOUT, impatient, options, spdk};
use crate::Spdk;
use crate::driver::stand_in::{Drive, Health, Space};

#[test]
fn a_wrong_address_is_named() {
    let drive = Drive::tcp();
    let wrong = drive
        .address(1)
        .to_str()
        .unwrap()
        .replace("stand-in", "other");
    let error = spdk().open(Path::new(&wrong)).unwrap_err();
    says(
        &error,
        ErrorKind::Other,
        "does not serve nqn.2016-06.io.spdk:other",
    );

    let error = spdk().open(Path::new("nvme:pcie:00:1f.0")).unwrap_err();
    says(&error, ErrorKind::NotFound, "no PCI device 0000:00:1f.0");
}

#[test]
fn an_unusable_namespace_is_named() {
    let drive = Drive::tcp();
    let [mut marked, mut zoned] = [512; 2].map(|sector| Space::new(1 << 20, sector));
    (marked.metadata_bytes, zoned.zoned) = (8, true);
    let [odd, large, small] = [520, 8192, 256].map(|sector| Space::new(1 << 20, sector));
    drive.with(|model| {
        model
            .namespaces
            .extend((2..).zip([odd, large, small, marked, zoned]))
    });
    for (id, kind, words) in [
        (
            2,
            ErrorKind::Unsupported,
            "namespace 2 has sectors of 520 bytes",
        ),
        (3, ErrorKind::Unsupported, "sectors of 8192 bytes"),
        (4, ErrorKind::Unsupported, "sectors of 256 bytes"),
        (5, ErrorKind::Unsupported, "8 bytes of metadata"),
        (6, ErrorKind::Unsupported, "zoned"),
        (
            9,
            ErrorKind::NotFound,
            "no namespace 9; the drive has 1, 2, 3, 4, 5, 6",
        ),
    ] {
        says(&spdk().open(&drive.address(id)).unwrap_err(), kind, words);
        assert!(!drive.with(|model| model.attached));
    }
}

#[test]
fn bad_options_are_named() {
    let drive = Drive::tcp();
    for (options, words) in [
        (options().timeout(Duration::ZERO), "timeout"),
        (options().timeout(Duration::MAX), "timeout"),
        (options().memory_bytes(1 << 20), "memory"),
        (options().host_nqn("two words"), "host name"),
    ] {
        let error = Spdk::new(options).open(&drive.address(1)).unwrap_err();
        says(&error, ErrorKind::InvalidInput, words);
    }
    let error = spdk()
        .queue(&[], QueueOptions::new(64, 1 << 30))
        .unwrap_err();
    says(&error, ErrorKind::OutOfMemory, "no room");
}

#[test]
fn a_silent_target_fails_to_open_in_time_and_delays_no_other() {
    let (silent, other) = (Drive::tcp(), Drive::tcp());
    silent.with(|model| model.health = Health::Frozen);
    let start = Instant::now();
    let error = impatient().open(&silent.address(1)).unwrap_err();
    says(&error, ErrorKind::TimedOut, "did not answer within 600ms");
    spdk().open(&other.address(1)).unwrap();
    assert!(start.elapsed() < 10 * TIMEOUT);

    silent.with(|model| model.health = Health::Well);
    spdk().open(&silent.address(1)).unwrap();
}

#[test]
fn a_controller_is_shared_and_has_a_pair_for_each_queue() {
    let drive = Drive::tcp();
    drive.with(|model| model.namespaces.insert(2, Space::new(1 << 20, 4096)));
    let named = Spdk::new(options().host_nqn("nqn.2016-06.io.spdk:me"));
    let first = named.open(&drive.address(1)).unwrap();
    let by_name = drive
        .address(2)
        .to_str()
        .unwrap()
        .replace("127.0.0.1", "localhost");
    let second = spdk().open(Path::new(&by_name)).unwrap();

    let queues = [
        queue(&named, &[&first], 4),
        queue(&named, &[&first, &second], 4),
    ];
    let routes = queues
        .each_ref()
        .map(|it| (it.route().backend, it.route().alignment));
    assert_eq!(routes, [("spdk", 512), ("spdk", 4096)]);
    assert_eq!(drive.with(|model| (model.attachments, model.pairs)), (1, 2));
    let host = drive.with(|model| model.host_nqn.clone());
    assert_eq!(host.unwrap(), "nqn.2016-06.io.spdk:me");

    drop((first, second));
    assert!(drive.with(|model| model.attached));
    drop(queues);
    assert!(!drive.with(|model| model.attached));
}

#[test]
fn threads_may_open_and_close_one_drive_at_once() {
    let drive = Drive::pcie();
    drop(fill(&spdk(), &drive.address(1), 4));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for round in 0..40 {
                    let file = spdk().open(&drive.address(1)).unwrap();
                    assert!(read(&mut *queue(&spdk(), &[&file], 4), 0, 4).is_empty());
                    drop(file);
                    thread::sleep(Duration::from_millis(round % 4));
                }
            });
        }
    });
    eventually(|| !drive.with(|model| model.attached));
}

#[test]
fn running_out_of_queue_pairs_harms_no_other_queue() {
    let drive = Drive::pcie();
    let file = fill(&spdk(), &drive.address(1), 1);
    drive.with(|model| model.pairs_max = 1);
    let mut first = queue(&spdk(), &[&file], 1);
    let second = spdk().queue(&[Arc::clone(&file)], QueueOptions::new(1, PAGE));
    says(
        &second.unwrap_err(),
        ErrorKind::Other,
        "refused another queue pair",
    );
    assert!(read(&mut *first, 0, 1).is_empty());
    drop(first);
    assert!(read(&mut *queue(&spdk(), &[&file], 1), 0, 1).is_empty());
}

#[test]
fn a_queue_may_be_deeper_than_a_pair() {
    let drive = Drive::tcp();
    drive.with(|model| model.namespaces.insert(1, Space::new(4 << 20, 512)));
    let file = fill(&spdk(), &drive.address(1), 1000);
    assert!(read(&mut *queue(&spdk(), &[&file], 1000), 0, 1000).is_empty());
}

#[test]
fn sectors_past_32_bits_are_exact() {
    let drive = Drive::pcie();
    drive.with(|model| model.namespaces.insert(1, Space::new(512 << 33, 512)));
    common::sectors_past_32_bits_are_exact(&spdk(), &drive.address(1));
}

#[test]
fn blocking_reads_take_any_alignment() {
    let drive = Drive::tcp();
    let file = fill(&spdk(), &drive.address(1), 256);
    let bytes: Vec<_> = (0..256).flat_map(page).collect();
    for offset in [0, 1, 511, 512, 131_071, 524_287] {
        for len in [0, 1, 2, 512, 513, 131_072, 524_289, bytes.len() - offset] {
            let mut out = vec![0; len];
            file.read_exact_at(&mut out, offset as u64).unwrap();
            assert!(out == bytes[offset..][..len], "{len} bytes at {offset}");
        }
    }
}

#[test]
fn a_namespace_has_a_fixed_size() {
    let drive = Drive::tcp();
    let file = spdk().create(&drive.address(1)).unwrap();
    assert_eq!((file.is_device(), file.size().unwrap()), (true, 1 << 20));
    file.allocate(1 << 20).unwrap();
    says(
        &file.allocate((1 << 20) + 1).unwrap_err(),
        ErrorKind::StorageFull,
        "do not fit",
    );

    let queue = &mut *queue(&spdk(), &[&file], 1);
    let buffer = queue.take_buffer().unwrap();
    queue
        .push(Request::write(0, (1 << 20) - 512, PAGE, buffer, 0))
        .unwrap();
    let error = drain(queue).remove(0).result.unwrap_err();
    says(&error, ErrorKind::StorageFull, "passes the namespace's end");
}

#[test]
fn a_file_of_another_storage_is_refused() {
    let file = Host::new(Backend::Pread)
        .open(&std::env::current_exe().unwrap())
        .unwrap();
    says(
        &spdk().publish(&*file).unwrap_err(),
        ErrorKind::InvalidInput,
        "another storage",
    );
    let error = spdk()
        .queue(&[file], QueueOptions::new(1, PAGE))
        .unwrap_err();
    says(&error, ErrorKind::InvalidInput, "another storage");
}
