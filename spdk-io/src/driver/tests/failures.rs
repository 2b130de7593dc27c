//! Drives that die, stall, change or are left alone.

use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, Instant};

use tilefeed_block_io::{Request, Storage};

use super::common::{PAGE, drain, eventually, fill, fork, push, queue, read, says, settle};
use super::{TIMEOUT, impatient, spdk};
use crate::driver::stand_in::{Drive, Health, Model, Space};

fn revive(model: &mut Model) {
    model.health = Health::Well;
}

#[test]
fn a_dead_drive_fails_only_its_own_requests_and_comes_back() {
    for (doomed, other) in [(Drive::tcp(), Drive::pcie()), (Drive::pcie(), Drive::tcp())] {
        let files = [&doomed, &other].map(|drive| fill(&spdk(), &drive.address(1), 64));
        let busy = &mut *queue(&spdk(), &files.each_ref(), 128);
        let idle = &mut *queue(&spdk(), &[&files[0]], 1);

        doomed.with(|model| model.health = Health::Frozen);
        push(busy, 0, 0..64);
        push(busy, 1, 0..64);
        busy.submit().unwrap();
        doomed.with(Model::crash);
        let finished = drain(busy);
        let errors = settle(busy, finished);
        assert_eq!(errors.len(), 64);
        assert!(
            errors
                .iter()
                .any(|it| it.kind() == ErrorKind::ConnectionAborted)
        );

        eventually(|| !doomed.with(|model| model.attached));
        let late = &mut *queue(&spdk(), &files.each_ref(), 8);
        assert!(late.route().notes[0].contains("is down"));
        push(late, 0, 0..8);
        let mut at_once = Vec::new();
        late.poll(&mut at_once).unwrap();
        assert_eq!(settle(late, at_once).len(), 8);
        assert!(read(late, 1, 8).is_empty());
        assert!(files[0].read_exact_at(&mut [0], 0).is_err());

        doomed.with(revive);
        for queue in [busy, idle, late] {
            eventually(|| read(queue, 0, 1).is_empty());
        }
        files[0].read_exact_at(&mut [0], 0).unwrap();
        assert_eq!(other.with(|model| model.attachments), 1);
    }
}

#[test]
fn one_stuck_command_times_out_among_others_that_finish() {
    let drive = Drive::pcie();
    let file = fill(&impatient(), &drive.address(1), 2);
    let [mut stuck, mut other] = [1, 1].map(|depth| queue(&spdk(), &[&file], depth));
    drive.with(|model| model.black_hole = Some(PAGE as u64));
    push(&mut *stuck, 0, [1]);
    let (mut finished, start) = (Vec::new(), Instant::now());
    stuck.wait(&mut finished, Some(TIMEOUT / 50)).unwrap();
    eventually(|| {
        read(&mut *other, 0, 1);
        stuck.poll(&mut finished).unwrap();
        !finished.is_empty()
    });
    assert!(start.elapsed() > TIMEOUT * 3 / 4);
    says(
        &settle(&mut *stuck, finished)[0],
        ErrorKind::TimedOut,
        "600ms",
    );
    eventually(|| read(&mut *stuck, 0, 1).is_empty());
}

#[test]
fn a_reader_that_looks_away_is_kept_alive_and_not_timed_out() {
    let drive = Drive::tcp();
    let file = fill(&impatient(), &drive.address(1), 24);
    drive.with(|model| (model.keep_alive, model.trickles) = (Some(2 * TIMEOUT), true));
    let queue = &mut *queue(&spdk(), &[&file], 24);
    push(queue, 0, 0..24);
    queue.submit().unwrap();
    thread::sleep(3 * TIMEOUT);
    let finished = drain(queue);
    assert!(settle(queue, finished).is_empty());
    assert!(read(queue, 0, 16).is_empty());
    assert_eq!(drive.with(|model| model.attachments), 1);
}

#[test]
fn a_queue_dropped_on_a_silent_drive_frees_nothing_in_flight() {
    let drive = Drive::pcie();
    let file = fill(&spdk(), &drive.address(1), 8);
    let mut abandoned = queue(&spdk(), &[&file], 8);
    drive.with(|model| model.health = Health::Frozen);
    push(&mut *abandoned, 0, 0..8);
    abandoned.submit().unwrap();
    drop(abandoned);
    assert_eq!(drive.with(|model| model.pairs), 1);
    drive.with(revive);
    eventually(|| drive.with(|model| model.pairs == 0));
    assert_eq!(drive.with(|model| model.attachments), 1);
}

#[test]
fn a_drive_that_cannot_be_stopped_keeps_its_buffers() {
    let drive = Drive::pcie();
    let file = fill(&impatient(), &drive.address(1), 1);
    let mut queue = queue(&spdk(), &[&file], 1);
    drive.with(|model| (model.black_hole, model.unstoppable) = (Some(0), true));
    assert_eq!(read(&mut *queue, 0, 1).len(), 1);
    assert!(queue.take_buffer().is_none());
}

#[test]
fn a_media_error_fails_one_request() {
    let drive = Drive::tcp();
    let file = fill(&spdk(), &drive.address(1), 64);
    drive.with(|model| model.bad_sector = Some(2 * PAGE as u64));
    let [error] = read(&mut *queue(&spdk(), &[&file], 8), 0, 8)
        .try_into()
        .unwrap();
    says(
        &error,
        ErrorKind::Other,
        "unrecovered read error (NVMe status 0x281)",
    );
    // Here it is the second command of a longer transfer.
    assert!(file.read_exact_at(&mut [0; 16 * PAGE], 0).is_err());
    file.read_exact_at(&mut [0; PAGE], 0).unwrap();
}

#[test]
fn another_namespace_at_the_same_address_is_not_read() {
    let drive = Drive::tcp();
    let file = fill(&spdk(), &drive.address(1), 1);
    let queue = &mut *queue(&spdk(), &[&file], 1);
    let mut impostor = Space::new(1 << 20, 512);
    impostor.identity = 1;
    let original = drive.with(|model| {
        model.crash();
        revive(model);
        model.namespaces.insert(1, impostor).unwrap()
    });
    eventually(|| {
        read(queue, 0, 1)[0]
            .to_string()
            .contains("has been replaced")
    });
    spdk().open(&drive.address(1)).unwrap();

    drive.with(|model| model.namespaces.insert(1, original));
    eventually(|| read(queue, 0, 1).is_empty());
}

#[test]
fn writes_that_a_crash_may_have_lost_are_never_published() {
    let drive = Drive::tcp();
    let file = spdk().create(&drive.address(1)).unwrap();
    let queue = &mut *queue(&spdk(), &[&file], 1);
    let buffer = queue.take_buffer().unwrap();
    queue.push(Request::write(0, 0, PAGE, buffer, 0)).unwrap();
    drain(queue).remove(0).result.unwrap();
    drive.with(|model| {
        model.crash();
        revive(model);
    });
    eventually(|| drive.with(|model| model.attachments == 2));
    let error = spdk().publish(&*file).unwrap_err();
    says(&error, ErrorKind::ConnectionAborted, "may be lost");
    fill(&spdk(), &drive.address(1), 1);
}

#[test]
fn a_forked_child_fails_at_once() {
    let drive = Drive::tcp();
    fork::child_fails_at_once(&spdk(), &drive.address(1));
}

#[test]
fn waiting_keeps_to_its_timeout() {
    let drive = Drive::tcp();
    let file = fill(&spdk(), &drive.address(1), 1);
    let queue = &mut *queue(&spdk(), &[&file], 1);
    drive.with(|model| model.health = Health::Frozen);
    push(queue, 0, [0]);
    let (mut finished, start) = (Vec::new(), Instant::now());
    queue
        .wait(&mut finished, Some(Duration::from_millis(30)))
        .unwrap();
    assert!(finished.is_empty() && start.elapsed() >= Duration::from_millis(30));
    drive.with(revive);
}
