//! What the tests on the stand-in, on a target and in a guest all use.

pub(crate) mod fork;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tilefeed_block_io::{Completion, File, Queue, QueueOptions, Request, Storage};

pub(crate) const PAGE: usize = 4096;
/// Long enough that only a hang reaches it.
pub(crate) const HANG: Duration = Duration::from_secs(30);

/// The conformance suite writes past 4 GiB in its first file, and makes a hundred small ones.
pub(crate) fn suite_sizes() -> impl Iterator<Item = (u32, u64)> {
    (1..=100).map(|id| (id, if id == 1 { (1 << 32) + 4096 } else { 1 << 20 }))
}

/// Gives each file name that the conformance suite uses the next namespace of one controller.
#[derive(Debug)]
pub(crate) struct Named<S> {
    storage: S,
    controller: PathBuf,
    names: Mutex<Vec<PathBuf>>,
}

impl<S> Named<S> {
    pub(crate) fn new(storage: S, first_namespace: &Path) -> Self {
        Self {
            storage,
            controller: first_namespace.parent().unwrap().to_owned(),
            names: Mutex::default(),
        }
    }

    fn address(&self, name: &Path) -> PathBuf {
        let mut names = self.names.lock().unwrap();
        let known = names.iter().position(|it| it == name);
        let index = known.unwrap_or(names.len());
        names.extend(known.is_none().then(|| name.to_owned()));
        self.controller.join((index + 1).to_string())
    }
}

impl<S: Storage> Storage for Named<S> {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.storage.open(&self.address(path))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.storage.create(&self.address(path))
    }

    fn publish(&self, file: &dyn File) -> io::Result<()> {
        self.storage.publish(file)
    }

    fn queue(&self, files: &[Arc<dyn File>], options: QueueOptions) -> io::Result<Box<dyn Queue>> {
        self.storage.queue(files, options)
    }
}

/// What [`fill`] puts in a page: different in every word of every page.
pub(crate) fn page(number: u64) -> Vec<u8> {
    let words = (0..PAGE as u64 / 8).map(|word| number << 32 | word);
    words.flat_map(u64::to_le_bytes).collect()
}

/// Writes and publishes a namespace's first pages, and opens it for reading.
pub(crate) fn fill(storage: &dyn Storage, address: &Path, pages: u64) -> Arc<dyn File> {
    let bytes: Vec<_> = (0..pages).flat_map(page).collect();
    let file = storage.create(address).unwrap();
    let options = QueueOptions::new(1, bytes.len());
    let mut queue = storage.queue(&[Arc::clone(&file)], options).unwrap();
    let mut buffer = queue.take_buffer().unwrap();
    buffer.copy_from_slice(&bytes);
    queue
        .push(Request::write(0, 0, bytes.len(), buffer, 0))
        .unwrap();
    assert_eq!(drain(&mut *queue).remove(0).result.unwrap(), bytes.len());
    storage.publish(&*file).unwrap();
    storage.open(address).unwrap()
}

pub(crate) fn queue(
    storage: &dyn Storage,
    files: &[&Arc<dyn File>],
    depth: usize,
) -> Box<dyn Queue> {
    let files: Vec<_> = files.iter().map(|&file| Arc::clone(file)).collect();
    storage
        .queue(&files, QueueOptions::new(depth, PAGE))
        .unwrap()
}

/// Pushes a read of each page, tagged with its number.
pub(crate) fn push(queue: &mut dyn Queue, file: usize, pages: impl IntoIterator<Item = u64>) {
    for number in pages {
        let buffer = queue.take_buffer().unwrap();
        let request = Request::read(file, number * PAGE as u64, PAGE, buffer, number);
        queue.push(request).unwrap();
    }
}

pub(crate) fn drain(queue: &mut dyn Queue) -> Vec<Completion> {
    let (mut finished, start) = (Vec::new(), Instant::now());
    while queue.in_flight() > 0 {
        queue.wait(&mut finished, Some(HANG)).unwrap();
        assert!(start.elapsed() < HANG, "a request hangs");
    }
    finished
}

/// Checks that each read is right or failed, takes its buffer back, and returns the failures.
pub(crate) fn settle(queue: &mut dyn Queue, finished: Vec<Completion>) -> Vec<io::Error> {
    let mut errors = Vec::new();
    for done in finished {
        let buffer = done.buffer.unwrap();
        match done.result {
            Ok(len) => assert!(
                buffer[..len] == page(done.tag),
                "page {} is wrong",
                done.tag
            ),
            Err(error) => errors.push(error),
        }
        queue.return_buffer(buffer);
    }
    errors
}

/// Reads the first `pages` pages, and returns the failures.
pub(crate) fn read(queue: &mut dyn Queue, file: usize, pages: u64) -> Vec<io::Error> {
    push(queue, file, 0..pages);
    let finished = drain(queue);
    assert_eq!(finished.len() as u64, pages);
    settle(queue, finished)
}

/// The namespace has 512-byte sectors, and a page more than 2^32 of them.
pub(crate) fn sectors_past_32_bits_are_exact(storage: &dyn Storage, address: &Path) {
    const EDGE: u64 = (512 << 32) / PAGE as u64;
    let pages = [0, EDGE - 1, EDGE];
    let queue = &mut *queue(storage, &[&storage.create(address).unwrap()], pages.len());
    for number in pages {
        let mut buffer = queue.take_buffer().unwrap();
        buffer.copy_from_slice(&page(number));
        let request = Request::write(0, number * PAGE as u64, PAGE, buffer, number);
        queue.push(request).unwrap();
    }
    for done in drain(queue) {
        assert_eq!(done.result.unwrap(), PAGE);
        let mut buffer = done.buffer.unwrap();
        buffer.fill(0);
        queue.return_buffer(buffer);
    }
    push(queue, 0, pages);
    let finished = drain(queue);
    assert!(settle(queue, finished).is_empty());
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < HANG, "it never came about");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub(crate) fn says(error: &io::Error, kind: io::ErrorKind, words: &str) {
    assert!(error.to_string().contains(words), "{error}");
    assert_eq!(error.kind(), kind, "{error}");
}
