//! A supervisor and three workers on RISC-V cores, with no operating system and no allocator.
//!
//! `cargo run --release` in this folder boots it under qemu.

#![no_std]
#![no_main]

mod board;

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::{array, iter};

use tilefeed_core::bare::Cores;
use tilefeed_core::ring::{Inline, Ring};
use tilefeed_core::{Action, Context, Error, Platform, Team, Trap, TrapCode, split};
use tilefeed_cpu::{Bags, Codec, Kernels, Mode, RowFormat, Rows};

macro_rules! say {
    ($($text:tt)*) => { board::print(format_args!($($text)*)) };
}

const WORKERS: usize = 3;

static CORES: Cores<WORKERS> = Cores::new(on_trap);
static TRAPS: AtomicUsize = AtomicUsize::new(0);
static PANICS: AtomicUsize = AtomicUsize::new(0);
static RELEASED: AtomicUsize = AtomicUsize::new(0);

fn on_trap(trap: &Trap<'_>) -> Action {
    say!("hook: {trap}");
    TRAPS.fetch_add(1, Relaxed);
    PANICS.fetch_add(trap.is_panic.into(), Relaxed);
    match trap.code {
        TrapCode::Pbrk0 => Action::Resume,
        TrapCode::Pbrk1 => Action::Stop,
    }
}

fn supervise() -> Result<(), Error> {
    let mut team = CORES.team().expect("only core 0 supervises");
    id_times_42(&mut team)?;
    pooled_lookup(&mut team)?;
    stream(&mut team)?;
    traps(&mut team)?;
    a_panic_is_a_trap(&mut team);
    Ok(())
}

fn id_times_42(team: &mut Team<impl Platform>) -> Result<(), Error> {
    let mut output = [f32::NAN; WORKERS];
    team.scope(|supervisor| {
        let running = supervisor.start_with(&mut output, |worker, cell| {
            *cell = worker.id() as f32 * 42.0;
        });
        running.sync_all_workers().map(drop)
    })?;
    say!("id * 42: {output:?}");
    assert_eq!(output, [0.0, 42.0, 84.0]);
    Ok(())
}

/// Sums bags of rows from an f16 table, each worker taking a run of bags.
fn pooled_lookup(team: &mut Team<impl Platform>) -> Result<(), Error> {
    const ROWS: usize = 16;
    const WIDTH: usize = 4;
    const BAGS: usize = 5;
    const IDS: [u32; 9] = [0, 15, 3, 3, 7, 9, 1, 2, 12];
    const OFFSETS: [u32; BAGS + 1] = [0, 2, 5, 5, 6, 9];

    let kernels = Kernels::best();
    let values: [f32; ROWS * WIDTH] = array::from_fn(|index| index as f32 / 4.0);
    let mut table = [0; 2 * ROWS * WIDTH];
    kernels
        .encode(Codec::F16, &values, &mut table)
        .expect("the sizes agree");
    let rows = RowFormat::new(Codec::F16, WIDTH).and_then(|format| Rows::new(format, &table));
    let rows = rows.expect("the table is whole rows");

    let mut pooled = [f32::NAN; BAGS * WIDTH];
    let parts = split::rows(&mut pooled, WIDTH, team.worker_count());
    let results = team.run_with(parts, |_, (bags, out)| {
        kernels.pool(
            rows,
            Bags::new(&IDS, &OFFSETS[bags.start..=bags.end]),
            Mode::Sum,
            out,
        )
    })?;
    results.for_each(|result| result.expect("the bags are well formed"));

    for (sums, bounds) in pooled.chunks(WIDTH).zip(OFFSETS.windows(2)) {
        let ids = &IDS[bounds[0] as usize..bounds[1] as usize];
        say!("sum of rows {ids:?}: {sums:?}");
        let expected = |column| {
            ids.iter()
                .map(|&id| values[id as usize * WIDTH + column])
                .sum()
        };
        assert_eq!(sums, array::from_fn::<f32, WIDTH, _>(expected));
    }
    Ok(())
}

/// The workers stream numbers through a small ring to the supervisor, which adds them meanwhile.
fn stream(team: &mut Team<impl Platform>) -> Result<(), Error> {
    const COUNT: usize = 100;

    let ring = Ring::<usize, Inline<8>>::new();
    let sum = team.scope(|supervisor| {
        let running = supervisor.start_on_all_workers(|worker| {
            for number in worker.share(COUNT) {
                while ring.push(number).is_err() && worker.checkpoint().is_ok() {}
            }
        });
        let polls = iter::from_fn(|| (!running.is_stopped()).then(|| ring.pop()));
        let sum: usize = polls.flatten().take(COUNT).sum();
        running.sync_all_workers().map(|_| sum)
    })?;
    say!("sum of 0..{COUNT}, through a ring: {sum}");
    assert_eq!(sum, (0..COUNT).sum());
    Ok(())
}

fn traps(team: &mut Team<impl Platform>) -> Result<(), Error> {
    team.scope(|supervisor| supervisor.trap(TrapCode::Pbrk0))?;

    // Each worker is resumed, and after the barrier knows that all were.
    let seen = team.run(|worker| {
        worker.trap(TrapCode::Pbrk0)?;
        worker.barrier().map(|()| TRAPS.load(Relaxed))
    })?;
    assert!(seen.eq([Ok(1 + WORKERS); WORKERS]));

    let stopped = team.run(|worker| match worker.id() {
        1 => worker.trap(TrapCode::Pbrk1),
        _ => worker.barrier(),
    });
    let error = stopped.expect_err("the hook stops the run");
    say!("supervisor: {error}");
    assert!(matches!(error, Error::Trapped(trap) if trap.context == Context::Worker(1)));
    Ok(())
}

/// A worker's panic halts its core, and the sync then panics too, so this does not return.
fn a_panic_is_a_trap(team: &mut Team<impl Platform>) {
    let _ = team.run(|worker| {
        assert!(worker.id() != 2);
        RELEASED.fetch_add(worker.barrier().is_err().into(), Relaxed);
    });
}

/// Whether the supervisor's panic is that of the last check: the hook has heard of one worker's,
/// and the other workers were let out of their barrier.
fn ended_as_planned() -> bool {
    let planned = PANICS.load(Relaxed) == 1 && RELEASED.load(Relaxed) == WORKERS - 1;
    if planned {
        say!("all checks passed");
    }
    planned
}
