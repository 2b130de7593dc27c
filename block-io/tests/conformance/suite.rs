//! What every [`Storage`] must do. The checks use nothing but the traits, so
//! another crate can include this file by path and run it on its own back end.
//!
//! On a storage of devices, each name must lead to a device of its own. The
//! first has 4 GiB and a page, and the others at least 1 MiB.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use rand::{Rng, RngCore, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_block_io::{
    ALIGNMENT, Completion, File, Queue, QueueOptions, Request, Signal, Storage,
};

/// Makes a test of each check; `$run` gives the check a [`Subject`]. One
/// attribute may come first, such as `#[ignore]`.
#[macro_export]
macro_rules! conformance_tests {
    (#[$attribute:meta] $run:expr) => {
        $crate::conformance_tests!(@each $attribute, $run;
            random_transfers_match_a_model,
            reads_are_short_only_at_the_end,
            offsets_past_4_gib_are_exact,
            a_hundred_files_serve_sector_reads,
            a_file_appears_whole_or_not_at_all,
            buffers_are_aligned_counted_and_outlive_the_queue,
            bad_requests_come_back_whole,
            bad_options_are_refused,
            polling_alone_makes_progress,
            completions_raise_the_signal,
            no_wake_up_is_lost,
            a_queue_moves_between_threads,
            a_queue_may_be_dropped_or_forgotten_in_flight
        );
    };
    (@each $attribute:meta, $run:expr; $($check:ident),*) => {$(
        #[test]
        #[$attribute]
        fn $check() {
            $run($crate::suite::$check);
        }
    )*};
    ($run:expr) => {
        $crate::conformance_tests!(#[cfg(test)] $run);
    };
}

const PAGE: usize = 4096;
/// Long enough that only a hang reaches it.
const HANG: Duration = Duration::from_secs(30);

/// The storage under test, and a place in it for files.
pub(crate) struct Subject<'a> {
    pub(crate) storage: &'a dyn Storage,
    pub(crate) folder: &'a Path,
}

impl Subject<'_> {
    fn queue(&self, file: &Arc<dyn File>, depth: usize) -> Box<dyn Queue> {
        let options = QueueOptions::new(depth, PAGE);
        self.storage.queue(&[Arc::clone(file)], options).unwrap()
    }

    /// An unpublished file that holds `bytes`.
    fn draft(&self, name: &str, bytes: &[u8]) -> Arc<dyn File> {
        let file = self.storage.create(&self.folder.join(name)).unwrap();
        let len = bytes.len().next_multiple_of(PAGE);
        let options = QueueOptions::new(1, len);
        let mut queue = self.storage.queue(&[Arc::clone(&file)], options).unwrap();
        let mut buffer = queue.take_buffer().unwrap();
        buffer[..bytes.len()].copy_from_slice(bytes);
        let write = run(&mut *queue, Request::write(0, 0, len, buffer, 0));
        assert_eq!(write.result.unwrap(), len);
        file.allocate(bytes.len() as u64).unwrap();
        file
    }

    /// A published file that holds `bytes`, opened afresh.
    fn file(&self, name: &str, bytes: &[u8]) -> Arc<dyn File> {
        self.storage.publish(&*self.draft(name, bytes)).unwrap();
        self.storage.open(&self.folder.join(name)).unwrap()
    }

    /// A file of `depth` pages of noise, and a queue of that depth on it.
    fn pages(&self, depth: usize) -> (Vec<u8>, Box<dyn Queue>) {
        let bytes = noise(depth * PAGE, 1);
        let queue = self.queue(&self.file("pages", &bytes), depth);
        (bytes, queue)
    }
}

fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Xoshiro256PlusPlus::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

fn contents(file: &dyn File) -> Vec<u8> {
    prefix(file, usize::try_from(file.size().unwrap()).unwrap())
}

fn prefix(file: &dyn File, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn drain(queue: &mut dyn Queue) -> Vec<Completion> {
    let (mut finished, start) = (Vec::new(), Instant::now());
    while queue.in_flight() > 0 {
        queue.wait(&mut finished, Some(HANG)).unwrap();
        assert!(start.elapsed() < HANG, "a completion or wake-up was lost");
    }
    finished
}

fn run(queue: &mut dyn Queue, request: Request) -> Completion {
    queue.push(request).unwrap();
    let [completion] = drain(queue).try_into().unwrap();
    completion
}

fn read(queue: &mut dyn Queue, file: usize, offset: u64, len: usize) -> Vec<u8> {
    let buffer = queue.take_buffer().unwrap();
    let done = run(queue, Request::read(file, offset, len, buffer, 0));
    let buffer = done.buffer.unwrap();
    let bytes = buffer[..done.result.unwrap()].to_vec();
    queue.return_buffer(buffer);
    bytes
}

/// Pushes reads of the first `count` pages, tagged with their numbers.
fn push_pages(queue: &mut dyn Queue, count: usize) {
    for page in 0..count as u64 {
        let buffer = queue.take_buffer().unwrap();
        let request = Request::read(0, page * PAGE as u64, PAGE, buffer, page);
        queue.push(request).unwrap();
    }
}

/// Checks that `finished` is the first `count` pages of `bytes`, once each.
fn check_pages(queue: &mut dyn Queue, mut finished: Vec<Completion>, bytes: &[u8], count: usize) {
    assert_eq!(finished.len(), count);
    finished.sort_by_key(|done| done.tag);
    for ((done, page), tag) in finished.into_iter().zip(bytes.chunks(PAGE)).zip(0..) {
        assert_eq!((done.tag, done.result.unwrap()), (tag, PAGE));
        let buffer = done.buffer.unwrap();
        assert!(*buffer == *page, "page {tag} is wrong");
        queue.return_buffer(buffer);
    }
}

pub(crate) fn random_transfers_match_a_model(subject: &Subject) {
    const LANES: usize = 13;
    const LANE: usize = 3 * PAGE;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    let mut file = subject.storage.create(&subject.folder.join("f")).unwrap();
    let mut model = vec![0; LANES * LANE];
    if file.is_device() {
        file = subject.draft("f", &model);
    }
    file.allocate(model.len() as u64).unwrap();
    let options = QueueOptions::new(LANES, LANE);
    let files = [Arc::clone(&file)];
    let mut queue = subject.storage.queue(&files, options).unwrap();
    let unit = queue.route().alignment;

    // Requests in flight are unordered, so each keeps to its own lane of the file.
    let mut busy = [const { None }; LANES];
    let mut finished = Vec::new();
    for step in 0..=600 {
        let lane = random.random_range(0..LANES);
        if step == 600 {
            finished = drain(&mut *queue);
        } else if busy[lane].is_some() {
            queue.wait(&mut finished, Some(HANG)).unwrap();
        } else {
            let first = random.random_range(0..LANE / unit);
            let len = random.random_range(1..=LANE / unit - first) * unit;
            let at = lane * LANE + first * unit;
            let mut buffer = queue.take_buffer().unwrap();
            random.fill_bytes(&mut buffer);
            let tail = buffer[len..].to_vec();
            let request = if random.random() {
                model[at..at + len].copy_from_slice(&buffer[..len]);
                Request::write(0, at as u64, len, buffer, lane as u64)
            } else {
                Request::read(0, at as u64, len, buffer, lane as u64)
            };
            queue.push(request).unwrap();
            busy[lane] = Some((len, [&model[at..at + len], &tail].concat()));
        }
        for done in finished.drain(..) {
            let (len, expected) = busy[usize::try_from(done.tag).unwrap()].take().unwrap();
            let buffer = done.buffer.unwrap();
            assert_eq!(done.result.unwrap(), len, "step {step}");
            assert!(*buffer == expected, "step {step}");
            queue.return_buffer(buffer);
        }
        assert_eq!(queue.in_flight(), busy.iter().flatten().count());
    }

    let flush = run(&mut *queue, Request::flush(0, u64::MAX));
    assert_eq!((flush.tag, flush.result.unwrap()), (u64::MAX, 0));
    assert!(flush.buffer.is_none());
    assert!(prefix(&*file, model.len()) == model);
    assert!(file.is_device() || file.size().unwrap() == model.len() as u64);
}

pub(crate) fn reads_are_short_only_at_the_end(subject: &Subject) {
    for tail in [0, 1, 511, 512, 513, PAGE - 1] {
        let bytes = noise(PAGE + tail, 3);
        let file = subject.file("f", &bytes);
        if file.is_device() {
            return a_device_ends_at_its_capacity(subject);
        }
        let queue = &mut *subject.queue(&file, 1);
        assert_eq!(read(queue, 0, 0, PAGE), bytes[..PAGE]);
        assert_eq!(read(queue, 0, PAGE as u64, PAGE), bytes[PAGE..]);
        assert_eq!(read(queue, 0, 100 * PAGE as u64, PAGE), b"");

        let mut odd = [0; 7];
        file.read_exact_at(&mut odd, 3).unwrap();
        assert_eq!(odd, bytes[3..10]);
        for offset in [bytes.len() as u64 - 6, u64::MAX] {
            let error = file.read_exact_at(&mut odd, offset).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
        }
    }
}

fn a_device_ends_at_its_capacity(subject: &Subject) {
    let file = subject.storage.create(&subject.folder.join("f")).unwrap();
    let (end, bytes) = (file.size().unwrap(), noise(PAGE, 3));
    file.allocate(end).unwrap();
    assert!(file.allocate(end + 1).is_err());

    let (files, options) = ([Arc::clone(&file)], QueueOptions::new(2, 2 * PAGE));
    let queue = &mut *subject.storage.queue(&files, options).unwrap();
    let (last, mut buffer) = (end - PAGE as u64, queue.take_buffer().unwrap());
    buffer[..PAGE].copy_from_slice(&bytes);
    let write = run(queue, Request::write(0, last, PAGE, buffer, 0));
    assert_eq!(write.result.unwrap(), PAGE);
    assert_eq!(read(queue, 0, last, 2 * PAGE), bytes);
    assert_eq!(read(queue, 0, end, PAGE), b"");
    let beyond = Request::write(0, end, PAGE, write.buffer.unwrap(), 0);
    assert!(run(queue, beyond).result.is_err());

    let mut odd = [0; 7];
    file.read_exact_at(&mut odd, end - 7).unwrap();
    assert_eq!(odd, bytes[PAGE - 7..]);
    for offset in [end - 6, u64::MAX] {
        let error = file.read_exact_at(&mut odd, offset).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
    }
}

pub(crate) fn offsets_past_4_gib_are_exact(subject: &Subject) {
    let file = subject.storage.create(&subject.folder.join("f")).unwrap();
    let queue = &mut *subject.queue(&file, 1);
    let offsets = [0, (1 << 31) - 4096, 1 << 31, (1 << 32) - 4096, 1 << 32];
    for offset in offsets {
        let mut buffer = queue.take_buffer().unwrap();
        buffer.copy_from_slice(&noise(PAGE, offset));
        let write = run(queue, Request::write(0, offset, PAGE, buffer, 0));
        assert_eq!(write.result.unwrap(), PAGE);
        queue.return_buffer(write.buffer.unwrap());
    }
    for offset in offsets {
        assert!(read(queue, 0, offset, PAGE) == noise(PAGE, offset));
    }
    assert_eq!(file.size().unwrap(), (1 << 32) + 4096);
}

pub(crate) fn a_hundred_files_serve_sector_reads(subject: &Subject) {
    let shard = |n| subject.draft(&format!("shard-{n}"), &noise(2 * PAGE, n));
    let files: Vec<_> = (0..100).map(shard).collect();
    let options = QueueOptions::new(1, PAGE);
    let mut queue = subject.storage.queue(&files, options).unwrap();
    drop(files);
    let sector = queue.route().alignment;
    assert!(sector.is_power_of_two() && (512..=ALIGNMENT).contains(&sector));
    for n in 0..100 {
        let bytes = read(&mut *queue, n, sector as u64, sector);
        assert!(bytes == noise(2 * PAGE, n as u64)[sector..2 * sector]);
    }
}

pub(crate) fn a_file_appears_whole_or_not_at_all(subject: &Subject) {
    let Subject { storage, folder } = subject;
    let now = || storage.open(&folder.join("f")).map(|file| contents(&*file));

    let first = subject.draft("f", b"first");
    if first.is_device() {
        return a_device_is_written_where_it_lies(subject, &*first);
    }
    assert_eq!(now().unwrap_err().kind(), ErrorKind::NotFound);
    storage.publish(&*first).unwrap();
    assert_eq!(now().unwrap(), b"first");
    assert!(storage.publish(&*first).is_err());

    let old = storage.open(&folder.join("f")).unwrap();
    assert!(storage.publish(&*old).is_err());
    assert!(old.allocate(1).is_err());
    drop(subject.draft("f", b"abandoned"));
    let second = subject.draft("f", b"second");
    assert_eq!(now().unwrap(), b"first");
    storage.publish(&*second).unwrap();
    assert_eq!(now().unwrap(), b"second");
    assert_eq!(read(&mut *subject.queue(&old, 1), 0, 0, PAGE), b"first");

    let empty = storage.create(&folder.join("f")).unwrap();
    storage.publish(&*empty).unwrap();
    assert_eq!(now().unwrap(), b"");
}

fn a_device_is_written_where_it_lies(subject: &Subject, first: &dyn File) {
    let Subject { storage, folder } = subject;
    storage.publish(first).unwrap();
    assert!(storage.publish(first).is_err());

    let old = storage.open(&folder.join("f")).unwrap();
    assert!(storage.publish(&*old).is_err());
    assert!(old.allocate(1).is_err());
    let untouched = storage.create(&folder.join("f")).unwrap();
    assert_eq!(prefix(&*untouched, 5), b"first");
    drop(untouched);
    storage.publish(&*subject.draft("f", b"second")).unwrap();
    assert_eq!(prefix(&*old, 6), b"second");
}

pub(crate) fn buffers_are_aligned_counted_and_outlive_the_queue(subject: &Subject) {
    let queue = || subject.storage.queue(&[], QueueOptions::new(5, 4608));
    let (mut ours, mut other) = (queue().unwrap(), queue().unwrap());
    let mut buffers: Vec<_> = std::iter::from_fn(|| ours.take_buffer()).collect();
    assert_eq!(buffers.len(), 5);
    ours.return_buffer(other.take_buffer().unwrap());
    assert!(ours.take_buffer().is_none());
    drop(ours);
    for (buffer, fill) in buffers.iter_mut().zip(1..) {
        assert_eq!(buffer.as_ptr().addr() % ALIGNMENT, 0);
        buffer.fill(fill);
    }
    for (buffer, fill) in buffers.iter().zip(1..) {
        assert_eq!(**buffer, [fill; 4608]);
    }
}

pub(crate) fn bad_requests_come_back_whole(subject: &Subject) {
    let (bytes, mut queue) = subject.pages(2);
    let (_, mut other) = subject.pages(1);
    let foreign = other.take_buffer().unwrap();
    let rejected = queue.push(Request::read(0, 0, PAGE, foreign, 0));
    assert!(rejected.unwrap_err().to_string().contains("another queue"));
    assert!(queue.push(Request::flush(1, 0)).is_err());

    for (write, file, offset, len, words) in [
        (false, 1, 0, PAGE, "no file 1"),
        (false, 0, 0, 0, "length 0"),
        (false, 0, 0, 2 * PAGE, "length 8192"),
        (false, 0, 1, PAGE, "aligned"),
        (false, 0, 0, 100, "aligned"),
        (false, 0, 1 << 63, PAGE, "largest"),
        (false, 0, u64::MAX - 4095, PAGE, "largest"),
        (true, 0, 0, PAGE, "read-only"),
    ] {
        let make = if write { Request::write } else { Request::read };
        let buffer = queue.take_buffer().unwrap();
        let rejected = queue.push(make(file, offset, len, buffer, 5)).unwrap_err();
        assert_eq!(rejected.error.kind(), ErrorKind::InvalidInput);
        assert!(rejected.to_string().contains(words), "{rejected}");
        assert_eq!((rejected.request.tag, queue.in_flight()), (5, 0));
        queue.return_buffer(rejected.request.buffer.unwrap());
    }

    push_pages(&mut *queue, 2);
    let full = queue.push(Request::flush(0, 0)).unwrap_err();
    assert_eq!(full.error.kind(), ErrorKind::WouldBlock);
    let finished = drain(&mut *queue);
    check_pages(&mut *queue, finished, &bytes, 2);
}

pub(crate) fn bad_options_are_refused(subject: &Subject) {
    for (depth, bytes) in [(0, PAGE), (1, 0), (32_769, PAGE), (2, usize::MAX)] {
        let queue = subject.storage.queue(&[], QueueOptions::new(depth, bytes));
        assert_eq!(queue.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

pub(crate) fn polling_alone_makes_progress(subject: &Subject) {
    let (bytes, mut queue) = subject.pages(32);
    let (mut finished, start) = (Vec::new(), Instant::now());
    queue.wait(&mut finished, None).unwrap();
    push_pages(&mut *queue, 32);
    while finished.len() < 32 {
        assert_eq!(queue.in_flight(), 32 - finished.len());
        queue.poll(&mut finished).unwrap();
        assert!(start.elapsed() < HANG);
    }
    check_pages(&mut *queue, finished, &bytes, 32);

    push_pages(&mut *queue, 1);
    queue.wait(&mut Vec::new(), Some(Duration::MAX)).unwrap();
}

pub(crate) fn completions_raise_the_signal(subject: &Subject) {
    let (bytes, mut queue) = subject.pages(8);
    let mut replaced: Option<Arc<Signal>> = None;
    for round in 0..200 {
        let count = round % 8 + 1;
        push_pages(&mut *queue, count);
        queue.submit().unwrap();
        if round % 50 == 0 {
            // These finish before there is a signal to raise.
            thread::sleep(Duration::from_millis(20));
        }
        let signal = match replaced {
            Some(signal) if round % 5 != 0 => signal,
            _ => {
                let signal = Arc::new(Signal::new().unwrap());
                queue.notify(Arc::clone(&signal)).unwrap();
                signal
            }
        };
        let (mut finished, start) = (Vec::new(), Instant::now());
        while queue.in_flight() > 0 {
            if signal.wait(Some(HANG)).unwrap() {
                signal.clear();
                queue.poll(&mut finished).unwrap();
            }
            assert!(start.elapsed() < HANG, "round {round} was not signalled");
        }
        check_pages(&mut *queue, finished, &bytes, count);
        replaced = Some(signal);
    }
}

pub(crate) fn no_wake_up_is_lost(subject: &Subject) {
    // Reads past the end finish at once, which makes the races tight.
    let file = subject.file("f", b"x");
    let past = file.size().unwrap().next_multiple_of(2 * PAGE as u64);
    let queue = &mut *subject.queue(&file, 3);
    for round in 0..10_000 {
        for _ in 0..=round % 3 {
            let buffer = queue.take_buffer().unwrap();
            queue.push(Request::read(0, past, PAGE, buffer, 0)).unwrap();
        }
        for done in drain(queue) {
            assert_eq!(done.result.unwrap(), 0);
            queue.return_buffer(done.buffer.unwrap());
        }
    }
}

pub(crate) fn a_queue_moves_between_threads(subject: &Subject) {
    let (bytes, mut queue) = subject.pages(64);
    for _ in 0..20 {
        let submit_and_exit = move || {
            push_pages(&mut *queue, 64);
            queue.submit().unwrap();
            queue
        };
        queue = thread::spawn(submit_and_exit).join().unwrap();
        let finished = drain(&mut *queue);
        check_pages(&mut *queue, finished, &bytes, 64);
    }
    // The submitter lives on, asleep or computing, and never looks at the queue.
    for computing in [false, true] {
        push_pages(&mut *queue, 64);
        queue.submit().unwrap();
        let finished = thread::scope(|scope| {
            let collector = scope.spawn(|| drain(&mut *queue));
            while computing && !collector.is_finished() {
                std::hint::spin_loop();
            }
            collector.join().unwrap()
        });
        check_pages(&mut *queue, finished, &bytes, 64);
    }
}

pub(crate) fn a_queue_may_be_dropped_or_forgotten_in_flight(subject: &Subject) {
    let bytes = noise(32 * PAGE, 4);
    let file = subject.file("f", &bytes);
    for round in 0..20 {
        let mut queue = subject.queue(&file, 32);
        // This memory may be the last queue's, with a late read aimed at it.
        let mut canary = queue.take_buffer().unwrap();
        canary.fill(0xAA);
        push_pages(&mut *queue, 16);
        queue.submit().unwrap();
        push_pages(&mut *queue, 15);
        if round == 0 {
            mem::forget(queue);
        } else {
            drop(queue);
        }
        assert_eq!(*canary, [0xAA; PAGE]);
    }
    assert!(read(&mut *subject.queue(&file, 1), 0, 0, PAGE) == bytes[..PAGE]);
}
