//! The cost of a warm queue.

use std::hint::black_box;

use tilefeed_block_io::Queue;

use crate::common::push;
use crate::counting::measure;

/// How often a hundred rounds of `depth` reads allocate.
pub(crate) fn allocations(queue: &mut dyn Queue, depth: u8) -> usize {
    let mut finished = Vec::with_capacity(depth.into());
    assert!(
        measure(|| black_box(Box::new(0))).1.allocations > 0,
        "the counter is not counting"
    );
    let ((), usage) = measure(|| {
        for _ in 0..100 {
            push(queue, 0, 0..depth.into());
            while queue.in_flight() > 0 {
                queue.wait(&mut finished, None).unwrap();
            }
            for done in finished.drain(..) {
                done.result.unwrap();
                queue.return_buffer(done.buffer.unwrap());
            }
        }
    });
    usage.allocations
}
