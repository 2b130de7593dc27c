//! The core's supervisor interface, traps and debug prints.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tilefeed_core::host::Team;
use tilefeed_core::{Action, Context, Join, Site, Start, Trap, TrapCode, Worker};
use tilefeed_ipu::builder::Builder;
use tilefeed_ipu::{Codelet, Error, Target};

use crate::load;

/// Knows nothing of where it runs.
fn routine<S, A, B, C>(supervisor: &mut S, fill: A, rotate: B, total: C) -> Result<(), S::Error>
where
    S: Start<A> + Start<B> + Start<C>,
{
    let mut running = supervisor.start_on_all_workers(fill);
    running.trap(TrapCode::Pbrk1)?;
    let supervisor = running
        .sync_and_start_on_all_workers(rotate)?
        .sync_and_discard()?;
    supervisor
        .start_on_worker(supervisor.worker_count() - 1, total)
        .sync_all_workers()?;
    supervisor.trap(TrapCode::Pbrk0)
}

pub(crate) type Heard = Arc<Mutex<Vec<(Context, TrapCode)>>>;

pub(crate) fn listener(answer: Action) -> (Heard, impl Fn(&Trap) -> Action + Send + Sync) {
    let heard = Heard::default();
    (heard.clone(), move |trap: &Trap| {
        heard.lock().unwrap().push((trap.context, trap.code));
        answer
    })
}

#[test]
fn one_routine_runs_on_the_host_and_on_a_tile() -> Result<(), Box<dyn std::error::Error>> {
    let cells = [const { AtomicU32::new(0) }; 13];
    let id = |worker: &Worker| u32::try_from(worker.id()).unwrap();
    let fill = |worker: &Worker| cells[worker.id()].store(id(worker) * 42, Relaxed);
    let rotate = |worker: &Worker| {
        cells[6 + worker.id()].store(cells[5 - worker.id()].load(Relaxed), Relaxed)
    };
    let total = |worker: &Worker| cells[12].store(cells[6].load(Relaxed) + id(worker), Relaxed);
    let (heard_on_host, hook) = listener(Action::Resume);
    let mut team = Team::builder().workers(6).trap_hook(hook).build()?;
    team.scope(|supervisor| routine(supervisor, fill, rotate, total))?;

    let mut builder = Builder::new("Routine");
    let output = builder.output::<u32>("output");
    let fill = builder.job("fill", |worker| {
        worker.store(worker.field(output), worker.id(), worker.id() * 42)
    });
    let rotate = builder.job("rotate", |worker| {
        let (cells, id) = (worker.field(output), worker.id());
        worker.store(cells, id + 6, worker.load(cells, worker.value(5) - id));
    });
    let total = builder.job("total", |worker| {
        let cells = worker.field(output);
        worker.store(cells, 12, worker.load(cells, 6) + worker.id());
    });
    let codelet = builder.build(|supervisor| routine(supervisor, fill, rotate, total))?;
    let (heard_on_tile, hook) = listener(Action::Resume);
    let (mut engine, output) = load::<u32>(&Target::simulator().trap_hook(hook), &codelet, 13)?;
    engine.run(0)?;

    let expected = [0, 42, 84, 126, 168, 210, 210, 168, 126, 84, 42, 0, 215];
    assert_eq!(engine.read(output)?, expected);
    assert_eq!(cells.each_ref().map(|cell| cell.load(Relaxed)), expected);
    let traps = [TrapCode::Pbrk1, TrapCode::Pbrk0].map(|code| (Context::Supervisor, code));
    assert_eq!(*heard_on_host.lock().unwrap(), traps);
    assert_eq!(*heard_on_tile.lock().unwrap(), traps);
    Ok(())
}

/// Worker 0 prints, and then traps.
fn trapping() -> Result<Codelet, Error> {
    let mut builder = Builder::new("Trapping");
    builder.output::<u32>("output");
    let job = builder.job("job", |worker| {
        worker.print("about to trap", ());
        worker.trap(TrapCode::Pbrk1);
    });
    builder.build(|supervisor| supervisor.start_on_worker(0, job).sync_all_workers())
}

pub(crate) fn check_that_a_trap_reaches_the_hook(target: &Target) -> Result<(), Error> {
    let (heard, hook) = listener(Action::Stop);
    let (mut engine, _) = load::<u32>(&target.clone().trap_hook(hook), &trapping()?, 1)?;
    let error = engine.run(0).unwrap_err();
    assert!(
        matches!(
            error,
            Error::Trapped {
                code: TrapCode::Pbrk1,
                ..
            }
        ),
        "{error}"
    );
    assert_eq!(
        *heard.lock().unwrap(),
        [(Context::Worker(0), TrapCode::Pbrk1)],
        "{error}"
    );
    Ok(())
}

#[test]
fn a_trap_reaches_the_hook() -> Result<(), Error> {
    check_that_a_trap_reaches_the_hook(&Target::simulator())?;

    let stop_on_tile_3 = |trap: &Trap| match trap.site {
        Site::Tile { tile: 3, .. } => Action::Stop,
        _ => Action::Resume,
    };
    for target in [
        Target::simulator(),
        Target::simulator().trap_hook(stop_on_tile_3),
    ] {
        let (mut engine, _) = load::<u32>(&target, &trapping()?, 1)?;
        crate::assert_fails(engine.run(0), "Trapping.S:");
        assert_eq!(
            engine.prints()[0].to_string(),
            "tile 3, worker 0: about to trap"
        );
    }
    Ok(())
}

pub(crate) fn check_prints(target: &Target) -> Result<(), Error> {
    let mut builder = Builder::new("Talker");
    builder.output::<u32>("output");
    let job = builder.job("job", |worker| {
        let id = worker.id();
        worker.when(id.eq(5), |worker| {
            worker.for_each(0_u32, 1000, |worker, line| worker.print("line {}", line));
        });
        worker.when(id.ge(2), |worker| worker.exit());
        let half = worker.to_f32(id) / 2.0;
        worker.print(
            "{}, {}, {} and {}.",
            (id.cast::<i32>() - 1, id.eq(1), half, half.pair(3.0)),
        );
    });
    let codelet = builder.build(|supervisor| {
        let running = supervisor.start_on_all_workers(job);
        running.print("started {}", running.value(6_u32));
        running.sync_all_workers()
    })?;
    let (mut engine, _) = load::<u32>(target, &codelet, 1)?;
    for _ in 0..2 {
        engine.run(0)?;
        let lines: Vec<_> = engine.prints().iter().map(ToString::to_string).collect();
        assert_eq!(
            lines[..4],
            [
                "tile 3, the supervisor: started 6",
                "tile 3, worker 0: -1, false, 0.0 and [0.0, 3.0].",
                "tile 3, worker 1: 0, true, 0.5 and [0.5, 3.0].",
                "tile 3, worker 5: line 0",
            ]
        );
        assert_eq!(
            lines[129..],
            [
                "tile 3, worker 5: line 126",
                "tile 3, worker 5: (later lines did not fit in the log)",
            ]
        );
    }
    Ok(())
}

#[test]
fn the_supervisor_and_the_workers_print() -> Result<(), Error> {
    check_prints(&Target::simulator())
}
