//! What the builder emits for each of its parts, and the mistakes that it reports.

use std::mem::forget;

use tilefeed_core::{Join, Start};
use tilefeed_ipu::builder::{Builder, Code, F32x2, Field, Function, Job, Ptr, Supervisor, Worker};
use tilefeed_ipu::{Codelet, Element, Error, Target};
use tilefeed_sim::{Assembler, Call, Options, Tile};

use crate::{assert_fails, load, run};

/// A codelet whose worker 0 runs `write`.
fn on_one_worker<T: Element>(
    write: impl FnOnce(&mut Code<Worker>, Field<Ptr<T>>),
) -> Result<Codelet, Error> {
    let mut builder = Builder::new("Test");
    let output = builder.output("output");
    let job = builder.job("job", |worker| write(worker, output));
    builder.build(|supervisor| supervisor.start_on_worker(0, job).sync_all_workers())
}

#[test]
fn floats_and_pairs() -> Result<(), Error> {
    let codelet = on_one_worker::<f32>(|worker, output| {
        let x = worker.to_f32(worker.value::<i32>(-7) * 3);
        let pair = x.pair(0.1);
        let [low, high] = ((pair + pair.scale(3.0)) * pair - pair).divide(7.0).lanes();
        let [max, _] = pair.max(worker.zeros()).lanes();
        let truths = [x.lt(0.0), x.gt(0.0), x.eq(-21.0)].map(|truth| worker.to_f32(truth.to_u32()));
        let negated = worker.f32_from_bits(x.to_bits() ^ (1 << 31));
        let output = worker.var(worker.field(output));
        for value in [(x - 0.5) / 3.0 + 1e-3, low, high, max, negated]
            .into_iter()
            .chain(truths)
        {
            worker.store_next(output, value);
        }
    })?;
    let lane = |x: f32| ((x + x * 3.0) * x - x) / 7.0;
    let expected = [
        -21.5 / 3.0 + 1e-3,
        lane(-21.0),
        lane(0.1),
        0.0,
        21.0,
        1.0,
        0.0,
        1.0,
    ];
    assert_eq!(run::<f32>(&codelet, 8)?, expected);
    Ok(())
}

#[test]
fn more_floats_than_registers() -> Result<(), Error> {
    let codelet = on_one_worker::<f32>(|worker, output| {
        let floats: Vec<_> = (0..12_u8).map(|n| worker.var(f32::from(n))).collect();
        let pairs: Vec<_> = floats
            .iter()
            .map(|float| worker.var(float.get().pair(1.0)))
            .collect();
        worker.rpt(3, |_| {
            for (float, pair) in floats.iter().zip(&pairs) {
                float.set(float.get() + 1.0);
                pair.set(pair.get().scale(*float));
            }
        });
        for (at, pair) in (0..).zip(pairs) {
            worker.store(worker.field(output).cast::<F32x2>(), at, pair);
        }
    })?;
    let expected = (0..12_u8)
        .map(f32::from)
        .flat_map(|n| [n, 1.0].map(|x| x * (n + 1.0) * (n + 2.0) * (n + 3.0)));
    assert_eq!(run::<f32>(&codelet, 24)?, Vec::from_iter(expected));
    assert!(codelet.stack().worker_bytes > 100);
    Ok(())
}

#[test]
fn a_load_shares_its_slot_with_an_addition() -> Result<(), Error> {
    let cycles = |count: u32| {
        let codelet = on_one_worker::<f32>(|worker, output| {
            let output = worker.field(output);
            worker.store(output, 0, 2.0);
            let (sum, next) = (worker.var(0.0), worker.var(0.0));
            worker.rpt(count, |worker| {
                sum.set(sum.get() + next);
                next.set(worker.load(output, 0));
            });
            worker.store(output, 0, sum);
        })?;
        let (mut engine, output) = load::<f32>(&Target::simulator(), &codelet, 1)?;
        let cycles = engine.run(0)?;
        assert_eq!(engine.read(output)?, [2.0 * (count - 1) as f32]);
        Ok::<_, Error>(cycles)
    };
    assert_eq!(cycles(200)? - cycles(100)?, 100 * 6);
    Ok(())
}

/// The worker's deepest chain is the job, `outer` and `inner`, and it is started from a function.
fn deep_calls() -> Result<Codelet, Error> {
    let mut builder = Builder::new("Deep");
    let output = builder.output::<f32>("output");
    let inner = builder.function::<Worker, (u32, f32), (f32, u32)>("inner", |worker, (n, x)| {
        let cells = worker.local::<f32>(500);
        worker.for_each(0_u32, 500, |worker, at| worker.store(cells, at, x));
        (worker.load(cells, n) * 2.0, n + 1)
    });
    let outer = builder.function::<Worker, u32, f32>("outer", |worker, n| {
        let kept = worker.local::<u32>(100);
        worker.store(kept, 0, n);
        let (x, m) = worker.call(inner, (n, worker.to_f32(n)));
        let (y, _) = worker.call(inner, (m, x));
        x + y + worker.to_f32(worker.load(kept, 0) + m)
    });
    let deep = builder.job("deep", |worker| {
        let id = worker.id();
        worker.store(worker.field(output), id, worker.call(outer, id));
    });
    let shallow = builder.job("shallow", |worker| {
        worker.store(worker.local::<u32>(1), 0, 1)
    });
    builder.job("unused", |worker| {
        worker.store(worker.local::<u32>(4000), 0, 1)
    });
    let start = builder.function::<Supervisor, (), ()>("start", |supervisor, ()| {
        supervisor.store(supervisor.local::<u32>(10), 0, 1);
        supervisor.start_on_all_workers(deep);
    });
    builder.build(|supervisor| {
        supervisor.call(start, ());
        supervisor.start_on_all_workers(shallow).sync_all_workers()
    })
}

#[test]
fn the_declared_stack_is_the_stack_that_is_used() -> Result<(), Box<dyn std::error::Error>> {
    let codelet = deep_calls()?;
    assert_eq!(run::<f32>(&codelet, 6)?, [1.0, 9.0, 17.0, 25.0, 33.0, 41.0]);

    let (stack, chip) = (codelet.stack(), tilefeed_sim::Target::Mk2);
    let call = |worker_bytes| {
        let assembler = Assembler::new(chip).text("deep.S", codelet.assembly());
        let program = assembler
            .stack_bytes(stack.supervisor_bytes, worker_bytes)
            .assemble()?;
        assert_eq!(program.stack_usage("Deep__deep"), Some(stack.worker_bytes));
        assert_eq!(
            program.stack_usage(&codelet.entry()),
            Some(stack.supervisor_bytes)
        );
        let (mut tile, state) = (Tile::new(chip), program.free().start);
        tile.load(&program)?;
        tile.write(state, &(state + 8).to_le_bytes())?;
        let entry = Call::supervisor(program.symbol(&codelet.entry())?);
        tile.call(&entry.register(0, state), &Options::new())
    };
    let used = call(stack.worker_bytes)?;
    assert!((2400..2450).contains(&stack.worker_bytes), "{stack:?}");
    assert_eq!(used.worker_stack_bytes, stack.worker_bytes);
    assert_eq!(used.supervisor_stack_bytes, stack.supervisor_bytes);
    assert_fails(call(stack.worker_bytes - 16), "stack overflow");
    Ok(())
}

#[test]
fn a_vertex_keeps_the_registers_of_its_caller() -> Result<(), Box<dyn std::error::Error>> {
    let codelet = Builder::new("Busy").build(|supervisor| {
        let cell = supervisor.local::<u32>(1);
        let values: Vec<_> = (1..20).map(|n: u32| supervisor.var(n)).collect();
        supervisor.repeat(2, |supervisor| {
            values.iter().for_each(|&n| supervisor.store(cell, 0, n))
        });
        Ok(())
    })?;
    let chip = tilefeed_sim::Target::Mk2;
    let program = Assembler::new(chip)
        .text("busy.S", codelet.assembly())
        .assemble()?;
    let mut tile = Tile::new(chip);
    tile.load(&program)?;
    let call = Call::supervisor(program.symbol(&codelet.entry())?);
    tile.call(
        &call.register(7, 70).register(8, 80).register(9, 90),
        &Options::new(),
    )?;
    assert!(codelet.assembly().contains("setzi $m9"));
    assert_eq!(tile.registers()[7..10], [70, 80, 90]);
    Ok(())
}

#[test]
fn mistakes_name_their_function() {
    let refused = |write: fn(&mut Code<Worker>, Field<Ptr<u32>>), cause: &str| {
        assert_fails(
            on_one_worker(write),
            &format!("codelet Test, `job`: {cause}"),
        );
    };
    refused(
        |worker, output| {
            let mut escaped = None;
            worker.when(worker.id(), |worker| escaped = Some(worker.id()));
            worker.store(worker.field(output), 0, escaped.unwrap());
        },
        "a value is used outside the branch",
    );
    refused(
        |worker, _| worker.rpt(2, |worker| worker.exit()),
        "the body of an `rpt` may only",
    );
    refused(
        |worker, _| worker.rpt(65_536, |_| {}),
        "an `rpt` runs at most",
    );
    refused(
        |worker, output| {
            worker.rpt(2, |worker| {
                (0..129).for_each(|at| worker.store(worker.field(output), at, 0))
            })
        },
        "the body of an `rpt` takes 258 bundles",
    );
    refused(|worker, _| _ = worker.id() << 32, "it shifts by");
    refused(
        |worker, _| _ = worker.local::<u32>(u32::MAX),
        "its frame takes",
    );
    refused(
        |worker, _| worker.print("{} {}", worker.id()),
        "it prints 1 values",
    );
    refused(
        |worker, _| _ = worker.field(Builder::new("Other").scalar::<u32>("n")),
        "it uses a field",
    );

    for name in ["", "two words", "1st", "a__b"] {
        assert_fails(Builder::new(name).build(|_| Ok(())), "a name is a letter");
    }
    let mut builder = Builder::new("Twice");
    let _ = (builder.input::<f32>("x"), builder.scalar::<u32>("x"));
    assert_fails(builder.build(|_| Ok(())), "`x`: the name is taken");

    let mut builder = Builder::new("Seventh");
    let job = builder.job("job", |_| {});
    let built = builder.build(|supervisor| supervisor.start_on_worker(6, job).sync_all_workers());
    assert_fails(built, "it starts worker 6");
}

#[test]
fn no_route_starts_workers_that_are_running() {
    type Callee = Function<Supervisor, (), ()>;
    let build = |write: fn(&mut Code<Supervisor>, Job, Callee, Callee)| {
        let mut builder = Builder::new("Overlap");
        builder.output::<u32>("output");
        let job = builder.job("job", |_| {});
        let starts = builder.function::<Supervisor, (), ()>("starts", |supervisor, ()| {
            supervisor.start_on_all_workers(job);
        });
        let outer = builder.function("outer", |supervisor, ()| supervisor.call(starts, ()));
        let idles = builder.function("idles", |_, ()| {});
        builder.build(|supervisor| {
            write(supervisor, job, outer, idles);
            Ok(())
        })
    };
    let allowed = build(|supervisor, job, starts, idles| {
        supervisor.start_on_all_workers(job).call(idles, ());
        supervisor.call(starts, ());
    });
    let (mut engine, _) = load::<u32>(&Target::simulator(), &allowed.unwrap(), 1).unwrap();
    engine.run(0).unwrap();

    assert_fails(
        build(|supervisor, job, starts, _| supervisor.start_on_all_workers(job).call(starts, ())),
        "while they run",
    );
    assert_fails(
        build(|supervisor, job, _, _| {
            forget(supervisor.start_on_all_workers(job));
            supervisor.start_on_worker(0, job);
        }),
        "while they run",
    );
    assert_fails(
        build(|supervisor, job, _, _| forget(supervisor.start_on_all_workers(job))),
        "it ends while its workers run",
    );
}
