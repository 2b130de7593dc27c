//! Living in an engine's context.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;
use std::{mem, thread};

use tilefeed_compute::{Device, Matrix, Metric, Search};
use tilefeed_gpu::Gpu;
use tilefeed_gpu::cuda::Cuda;

use crate::stand_in::{StandIn, pointer};
use crate::{Add, assert_misuse, buffer_of, words};

/// A program with a context, a stream and 64 bytes of its own, on the second of two devices.
struct Engine<'a> {
    driver: &'a StandIn,
    context: usize,
    stream: usize,
    memory: usize,
}

impl<'a> Engine<'a> {
    fn start(driver: &'a StandIn) -> Self {
        driver.set(c"DEVICES", 2);
        // SAFETY: these are the API's arguments.
        unsafe {
            driver.call("cuInit", &[0]);
            let context = driver.make("cuDevicePrimaryCtxRetain", &[1]);
            driver.call("cuCtxPushCurrent_v2", &[context]);
            let stream = driver.make("cuStreamCreate", &[1]);
            let memory = driver.make("cuMemAlloc_v2", &[64]);
            Self {
                driver,
                context,
                stream,
                memory,
            }
        }
    }

    fn adopt(&self) -> Cuda {
        // SAFETY: the tests drop the engine last.
        unsafe { self.driver.library().unwrap().adopt(pointer(self.context)) }.unwrap()
    }

    fn fill(&self, word: usize) {
        // SAFETY: the memory has sixteen words.
        unsafe {
            self.driver
                .call("cuMemsetD32Async", &[self.memory, word, 16, self.stream])
        }
    }

    /// The first word as it is now, whatever work is pending.
    fn peek(&self) -> u32 {
        // SAFETY: the stand-in's device memory is on the heap.
        unsafe { pointer(self.memory).cast::<u32>().read() }
    }

    fn synchronise(&self) {
        // SAFETY: the stream is the engine's.
        unsafe { self.driver.call("cuStreamSynchronize", &[self.stream]) }
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        // SAFETY: each is the engine's own, and fails if something else has destroyed it.
        unsafe {
            self.driver.call("cuMemFree_v2", &[self.memory]);
            self.driver.call("cuStreamDestroy_v2", &[self.stream]);
            assert_eq!(self.driver.make("cuCtxPopCurrent_v2", &[]), self.context);
            assert_eq!(self.driver.make("cuCtxGetCurrent", &[]), 0);
            self.driver.call("cuDevicePrimaryCtxRelease_v2", &[1]);
        }
    }
}

/// Makes, uses and drops one of everything.
fn be_busy(gpu: &Gpu, add: Add) {
    let cuda = Cuda::of(gpu.context()).unwrap();
    let (a, mut stream) = (
        buffer_of(&cuda, &[0_u32; 4]),
        cuda.context().stream().unwrap(),
    );
    let inbox = cuda.inbox(16, Duration::from_secs(30)).unwrap();
    inbox.fill(|rows| rows.fill(1));
    inbox.flag().store(1 << 8, Release);
    let graph = cuda.capture(|stream| {
        inbox.receive(stream, &a)?;
        add.launch(stream, &a, &a)
    });
    graph.unwrap().replay(&mut stream).unwrap();
    assert_eq!(words(&mut stream, &a), [0x0202_0202; 4]);

    let (table, query) = (Matrix::new(&[5.0, 1.0, 3.0], 1), Matrix::new(&[2.5], 1));
    let search = Search::new(table.unwrap().into(), query.unwrap(), Metric::L2, 2).unwrap();
    let mut ids = [0; 2];
    gpu.search(&search, &mut ids, &mut [0.0; 2]).unwrap();
    assert_eq!(ids, [2, 1]);
    gpu.facts().unwrap();
    drop((a, stream, inbox, add));
    // Without a pool, that would wait.
    if cuda.lacks().is_empty() {
        cuda.context().trim();
    }
}

#[test]
fn work_joins_the_engines_stream_and_memory() {
    let driver = StandIn::new();
    let engine = Engine::start(&driver);
    let (cuda, owner) = (engine.adopt(), Arc::new(()));
    assert_eq!(
        (cuda.context().name(), cuda.context_handle()),
        ("cuda:1", pointer(engine.context))
    );
    let (add, term, address) = (
        Add::new(&cuda),
        buffer_of(&cuda, &[2_u32; 16]),
        engine.memory as u64,
    );
    // SAFETY: the engine outlives all three.
    let (mut stream, sum, crooked) = unsafe {
        assert_misuse(cuda.adopt_memory(0, 4, ()), "address 0x0");
        (
            cuda.adopt_stream(pointer(engine.stream)).unwrap(),
            cuda.adopt_memory(address, 64, Arc::clone(&owner)).unwrap(),
            cuda.adopt_memory(address + 4, 8, ()).unwrap(),
        )
    };
    assert_eq!(
        cuda.stream_handle(&mut stream).unwrap(),
        pointer(engine.stream)
    );
    assert_eq!(cuda.address(&crooked).unwrap(), address + 4);
    assert_misuse(add.launch(&mut stream, &crooked, &term), "multiple of 16");

    engine.fill(40);
    add.launch(&mut stream, &sum, &term).unwrap();
    drop((stream, sum, term));
    assert_eq!(
        (engine.peek(), Arc::strong_count(&owner)),
        (u32::MAX, 2),
        "nothing has run yet"
    );
    engine.synchronise();
    cuda.context().trim();
    assert_eq!((engine.peek(), Arc::strong_count(&owner)), (42, 1));
}

#[test]
fn another_devices_work_leaves_the_thread_as_it_was() {
    let driver = StandIn::new();
    let engine = Engine::start(&driver);
    let (ours, theirs) = (driver.open(), engine.adopt());
    be_busy(&ours.gpu().unwrap(), Add::new(&ours));
    // SAFETY: it writes one handle.
    let current = unsafe { driver.make("cuCtxGetCurrent", &[]) };
    assert_eq!(current, engine.context);

    // SAFETY: both are streams, and null is the default one.
    let mut stream = unsafe {
        assert_misuse(ours.adopt_stream(pointer(engine.stream)), "another context");
        ours.adopt_stream(pointer(0)).unwrap()
    };
    let a = buffer_of(&ours, &[0_u32]);
    stream.fill(&a, 6).unwrap();
    assert_eq!(words(&mut stream, &a), [6]);
    let graph = theirs.capture(|_| Ok(())).unwrap();
    assert_misuse(graph.replay(&mut stream), "another context");
}

#[test]
fn nothing_waits_for_the_engine_until_it_is_asked_to() {
    for pools in [1, 0] {
        let driver = StandIn::new();
        driver.set(c"MEMORY_POOLS", pools);
        let engine = Engine::start(&driver);
        let cuda = engine.adopt();
        let (gpu, adds) = (cuda.gpu().unwrap(), [Add::new(&cuda), Add::new(&cuda)]);

        engine.fill(1);
        let stalls = driver.count("stalls");
        let pinnings = adds.map(|add| {
            be_busy(&gpu, add);
            driver.count("cuMemHostAlloc")
        });
        assert_eq!((driver.count("stalls"), engine.peek()), (stalls, u32::MAX));
        assert_eq!(pinnings[0], pinnings[1], "what was not freed is used again");
        let free = || cuda.context().facts().unwrap().free_memory_bytes.unwrap();
        assert_eq!(free() == (1 << 30) - 64, pools == 1);

        cuda.trim();
        assert_eq!((free(), engine.peek()), ((1 << 30) - 64, 1));
        assert_eq!(driver.count("cuModuleUnload"), 2);
    }
}

#[test]
fn the_engines_capture_is_not_spoilt_and_can_take_our_work() {
    let driver = StandIn::new();
    let engine = Engine::start(&driver);
    let cuda = engine.adopt();
    let (gpu, [add, here, there]) = (cuda.gpu().unwrap(), [(); 3].map(|()| Add::new(&cuda)));
    // SAFETY: these are the API's arguments, and the engine and `add` outlive the graph.
    unsafe {
        let mut stream = cuda.adopt_stream(pointer(engine.stream)).unwrap();
        let sum = cuda.adopt_memory(engine.memory as u64, 64, ()).unwrap();
        engine.fill(1);

        assert!(!cuda.is_capturing(&mut stream).unwrap());
        // Mode 0 is the strictest, and PyTorch's default.
        driver.call("cuStreamBeginCapture_v2", &[engine.stream, 0]);
        add.launch(&mut stream, &sum, &sum).unwrap();
        assert!(cuda.is_capturing(&mut stream).unwrap());
        assert_misuse(stream.synchronise(), "captured");
        be_busy(&gpu, here);
        thread::scope(|scope| drop(scope.spawn(|| be_busy(&gpu, there))));
        drop(stream);
        let mut graph = 0_usize;
        driver.call(
            "cuStreamEndCapture",
            &[engine.stream, (&raw mut graph).expose_provenance()],
        );

        let executable = driver.make("cuGraphInstantiateWithFlags", &[graph, 0]);
        (0..3).for_each(|_| driver.call("cuGraphLaunch", &[executable, engine.stream]));
        engine.synchronise();
    }
    assert_eq!((engine.peek(), &*driver.violations()), (8, ""));
    // Nothing says when an engine's graph has run for the last time, so what it uses is kept.
    drop((gpu, cuda, add));
    drop(engine);
    assert!(driver.leaks().contains("module"));
    mem::forget(driver);
}
