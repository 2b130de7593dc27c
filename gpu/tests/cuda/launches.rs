//! A user's own kernels, with streams, events and pinned memory.

use std::thread;

use tilefeed_compute::driver::{Grid, Param};
use tilefeed_gpu::cuda::Cuda;

use crate::counting::measure;
use crate::stand_in::StandIn;
use crate::{Add, assert_misuse, buffer_of, read, user_kernel, words};

crate::anywhere![
    every_type_of_argument_arrives,
    a_grid_has_three_dimensions,
    a_warp_shuffles,
    a_grid_beyond_the_limits_is_refused,
    events_order_and_time_streams,
    work_outlives_what_it_uses,
    many_threads_share_a_context,
];

fn every_type_of_argument_arrives(cuda: &Cuda) {
    use Param::{Buffer, F32, F64, I32, I64, U32, U64};
    let echo = user_kernel(cuda, "echo", &[Buffer, U32, F64, I32, I64, F32, U64]);
    let (all, mut stream) = (
        buffer_of(cuda, &[9.0_f64; 8]),
        cuda.context().stream().unwrap(),
    );
    let out = all.slice(16..64).unwrap();
    let args = [
        (&out).into(),
        u32::MAX.into(),
        0.1_f64.into(),
        (-3_i32).into(),
        (-1_i64 << 40).into(),
        2.5_f32.into(),
        (1_u64 << 63).into(),
    ];
    // SAFETY: it writes six doubles.
    unsafe { stream.launch(&echo, Grid::covering(1, 1), &args) }.unwrap();
    let echoed = [
        9.0,
        9.0,
        4_294_967_295.0,
        0.1,
        -3.0,
        -(2_f64.powi(40)),
        2.5,
        2_f64.powi(63),
    ];
    assert_eq!(read::<f64>(&mut stream, &all), echoed);
}

fn a_grid_has_three_dimensions(cuda: &Cuda) {
    let census = user_kernel(cuda, "census", &[Param::Buffer]);
    let (counts, mut stream) = (
        buffer_of(cuda, &[0_u32; 720]),
        cuda.context().stream().unwrap(),
    );
    // More shared memory than a kernel gets without asking.
    let roomy = cuda.context().facts().unwrap().compute_capability >= Some((7, 0));
    let grid = Grid::new([2, 3, 4], [5, 2, 3]).with_shared_bytes(if roomy { 60 << 10 } else { 0 });
    // SAFETY: there is a word for each thread.
    unsafe { stream.launch(&census, grid, &[(&counts).into()]) }.unwrap();
    assert_eq!(words(&mut stream, &counts), [1; 720]);
}

fn a_warp_shuffles(cuda: &Cuda) {
    let warp_sum = user_kernel(cuda, "warp_sum", &[Param::Buffer]);
    let values = buffer_of(cuda, &(0..64).collect::<Vec<u32>>());
    let mut stream = cuda.context().stream().unwrap();
    // SAFETY: there is a word for each thread.
    unsafe { stream.launch(&warp_sum, Grid::covering(64, 64), &[(&values).into()]) }.unwrap();
    assert_eq!(
        words(&mut stream, &values),
        [[496; 32], [1520; 32]].concat()
    );
}

fn a_grid_beyond_the_limits_is_refused(cuda: &Cuda) {
    let nothing = user_kernel(cuda, "nothing", &[Param::Buffer, Param::Buffer, Param::U32]);
    let (a, mut stream) = (buffer_of(cuda, &[5_u32]), cuda.context().stream().unwrap());
    let args = [(&a).into(), (&a).into(), 0_u32.into()];
    for grid in [
        Grid::covering(1, 2048),
        Grid::new([1, 1 << 16, 1], [1; 3]),
        Grid::covering(1, 1).with_shared_bytes(u32::MAX),
    ] {
        // SAFETY: it touches nothing.
        assert_misuse(
            unsafe { stream.launch(&nothing, grid, &args) },
            "for kernel nothing",
        );
    }
    assert_eq!(words(&mut stream, &a), [5]);
}

fn events_order_and_time_streams(cuda: &Cuda) {
    let (context, add, bytes) = (cuda.context(), Add::new(cuda), 1 << 16);
    let [a, b, c] = [(); 3].map(|()| context.allocate(bytes).unwrap());
    let [mut first, mut second] = [(); 2].map(|()| context.stream().unwrap());
    let mut pinned = context.pin(bytes + 16).unwrap();
    pinned.bytes().unwrap().fill(2);

    let start = first.record_timed().unwrap();
    first.fill(&a, 1).unwrap();
    first
        .wait(&second.upload(&mut pinned, 16, &b).unwrap())
        .unwrap();
    add.launch(&mut first, &a, &b).unwrap();
    first.copy(&a, &c).unwrap();
    let end = first.record_timed().unwrap();
    second.wait(&end).unwrap();
    second.download(&c, &mut pinned, 16).unwrap();

    let sums: &[u32] = bytemuck::cast_slice(pinned.bytes().unwrap());
    assert_eq!(sums[..4], [0x0202_0202; 4]);
    assert!(sums[4..].iter().all(|&sum| sum == 0x0202_0203));
    assert!(!end.since(&start).unwrap().is_zero());
    assert!(start.since(&end).unwrap().is_zero());
}

fn work_outlives_what_it_uses(cuda: &Cuda) {
    let (sum, mut stream) = (
        buffer_of(cuda, &[1_u32; 9]),
        cuda.context().stream().unwrap(),
    );
    Add::new(cuda)
        .launch(&mut stream, &sum, &buffer_of(cuda, &[2_u32; 9]))
        .unwrap();
    let done = stream.record().unwrap();
    drop(stream);
    cuda.trim();
    done.wait().unwrap();
    assert_eq!(words(&mut cuda.context().stream().unwrap(), &sum), [3; 9]);
}

fn many_threads_share_a_context(cuda: &Cuda) {
    let add = &Add::new(cuda);
    thread::scope(|scope| {
        for step in 1..5_u32 {
            scope.spawn(move || {
                let (sum, term) = (
                    buffer_of(cuda, &[0_u32; 300]),
                    buffer_of(cuda, &[step; 300]),
                );
                let mut stream = cuda.context().stream().unwrap();
                for round in 1..20 {
                    add.launch(&mut stream, &sum, &term).unwrap();
                    assert_eq!(words(&mut stream, &sum), [round * step; 300]);
                }
            });
        }
    });
}

#[test]
fn a_launch_allocates_nothing_and_asks_only_for_the_current_context() {
    let driver = StandIn::new();
    let cuda = driver.open();
    let (add, a) = (Add::new(&cuda), buffer_of(&cuda, &[1_u32]));
    let mut stream = cuda.context().stream().unwrap();
    add.launch(&mut stream, &a, &a).unwrap();

    let mut cost_of_ten = || {
        let calls = driver.count("calls");
        let ((), usage) =
            measure(|| (0..10).for_each(|_| add.launch(&mut stream, &a, &a).unwrap()));
        (usage.allocations, driver.count("calls") - calls)
    };
    assert_eq!(cuda.while_current(&mut cost_of_ten).unwrap(), (0, 20));
    assert_eq!(cost_of_ten(), (0, 40));
    assert_eq!(words(&mut stream, &a), [1 << 21]);
}
