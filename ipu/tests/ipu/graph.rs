//! Tile mappings, exchanges and programs, and the graphs that are refused.

use proptest::collection::vec;
use proptest::prelude::*;
use tilefeed_core::{Join, Start};
use tilefeed_ipu::builder::Builder;
use tilefeed_ipu::{Codelet, Error, F16, Graph, Program, Target, codelets};

use crate::{assert_fails, runner};

/// Writes the bits of its three scalars.
fn echo() -> Result<Codelet, Error> {
    let mut builder = Builder::new("Echo");
    let output = builder.output::<u32>("output");
    let (a, b, c) = (
        builder.scalar::<u32>("a"),
        builder.scalar::<i32>("b"),
        builder.scalar::<f32>("c"),
    );
    let job = builder.job("job", |worker| {
        let words = [
            worker.field(a),
            worker.field(b).cast(),
            worker.field(c).to_bits(),
        ];
        (0..)
            .zip(words)
            .for_each(|(at, word)| worker.store(worker.field(output), at, word));
    });
    builder.build(|supervisor| supervisor.start_on_worker(0, job).sync_all_workers())
}

/// Uses every kind of field and program. Returns the cycles of a run.
pub(crate) fn check_a_graph(target: &Target, name: &str) -> Result<u64, Error> {
    let mut graph = Graph::new();
    let (floats, words) = (
        graph.add_variable::<f32>(name, 6),
        graph.add_variable::<u32>("words", 3),
    );
    let ring = graph.add_variable::<F16>("ring", 8);
    graph.set_tile_mapping(floats, 1)?;
    graph.set_tile_mapping(floats.slice(2..5)?, 9)?;
    graph.set_tile_mapping(words, 2)?;
    graph.set_tile_mapping(ring.slice(0..4)?, 0)?;
    graph.set_tile_mapping(ring.slice(4..8)?, 15)?;

    let set = graph.add_compute_set("both");
    let vertex = graph.add_vertex(set, &codelets::times_42(), 2)?;
    graph.connect(vertex, "output", floats)?;
    let vertex = graph.add_vertex(set, &echo()?, 2)?;
    graph.connect(vertex, "output", words)?;
    graph.set_value(vertex, "a", 0x8102_0304_u32)?;
    graph.set_value(vertex, "b", -2)?;
    graph.set_value(vertex, "c", 1.5)?;

    // Rotates the first three pairs of the ring, through the fourth.
    let copy = |from: usize, to: usize| {
        Program::copy(
            ring.slice(2 * from..2 * from + 2)?,
            ring.slice(2 * to..2 * to + 2)?,
        )
    };
    let rotate = Program::sequence([copy(0, 3)?, copy(1, 0)?, copy(2, 1)?, copy(3, 2)?]);
    let programs = [Program::repeat(2, rotate), Program::execute(set)];

    let (ring_in, ring_out) = (graph.host_write(ring)?, graph.host_read(ring.slice(0..6)?)?);
    let (floats, words) = (graph.host_read(floats)?, graph.host_read(words)?);
    let mut engine = target.load(&graph, &programs)?;
    engine.write(ring_in, &[1, 2, 3, 4, 5, 6, 0, 0].map(F16))?;
    engine.run(0)?;
    let cycles = engine.run(1)?;
    assert_eq!(engine.read(ring_out)?, [5, 6, 1, 2, 3, 4].map(F16));
    assert_eq!(engine.read(floats)?, [0.0, 42.0, 84.0, 126.0, 168.0, 210.0]);
    assert_eq!(
        engine.read(words)?,
        [0x8102_0304, u32::MAX - 1, 1.5_f32.to_bits()]
    );
    Ok(cycles)
}

#[test]
fn every_kind_of_field_and_program() -> Result<(), Error> {
    check_a_graph(&Target::simulator(), "floats").map(drop)
}

#[test]
fn results_do_not_depend_on_the_mapping() {
    const LEN: usize = 16;
    let mut builder = Builder::new("Accumulate");
    let (input, sums) = (builder.input::<u32>("input"), builder.in_out::<u32>("sums"));
    let job = builder.job("add", |worker| {
        let (id, sums) = (worker.id(), worker.field(sums));
        worker.store(
            sums,
            id,
            worker.load(sums, id) + worker.load(worker.field(input), id),
        );
    });
    let codelet = builder
        .build(|s| s.start_on_all_workers(job).sync_all_workers())
        .unwrap();

    let cases = (
        vec((0..=LEN, 0..=LEN, 0..3_u32), 0..6),
        0..3_u32,
        0..3_usize,
        8..11_usize,
    );
    let outcome = runner(100).run(&cases, |(mappings, tile, from, to)| {
        let mut graph = Graph::new();
        let all = graph.add_variable::<u32>("all", LEN);
        graph.set_tile_mapping(all, 0)?;
        for (a, b, tile) in mappings {
            graph.set_tile_mapping(all.slice(a.min(b)..a.max(b))?, tile)?;
        }
        let set = graph.add_compute_set("add");
        let vertex = graph.add_vertex(set, &codelet, tile)?;
        graph.connect(vertex, "input", all.slice(from..from + 6)?)?;
        graph.connect(vertex, "sums", all.slice(to..to + 6)?)?;
        let (write, read) = (graph.host_write(all)?, graph.host_read(all)?);

        let mut engine =
            Target::simulator().load(&graph, &[Program::repeat(2, Program::execute(set))])?;
        let mut values: Vec<_> = (100..).take(LEN).collect();
        engine.write(write, &values)?;
        engine.run(0)?;
        (0..6).for_each(|at| values[to + at] += 2 * values[from + at]);
        prop_assert_eq!(engine.read(read)?, values);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn mistakes_are_named() -> Result<(), Error> {
    let (mut graph, simulator) = (Graph::new(), Target::simulator());
    let (x, n) = (
        graph.add_variable::<f32>("x", 12),
        graph.add_variable::<u32>("n", 0),
    );
    let set = graph.add_compute_set("set");
    let first = graph.add_vertex(set, &codelets::times_42(), 0)?;
    let second = graph.add_vertex(set, &codelets::times_42(), 1)?;
    assert_fails(x.slice(3..13), "12 elements has no slice 3..13");
    assert_fails(
        graph.connect(first, "input", x),
        r#"no field "input"; it has ["output"]"#,
    );
    assert_fails(
        graph.connect(first, "output", n),
        "takes a tensor of float, not a tensor of unsigned",
    );
    assert_fails(graph.set_value(first, "output", 1.0), "not one float");
    assert_fails(Graph::new().set_tile_mapping(x, 0), "another graph's");
    assert_fails(
        graph.add_vertex(set, &Builder::new("Times42").build(|_| Ok(()))?, 0),
        "two codelets",
    );
    assert_fails(
        Program::copy(x, x.slice(0..2)?),
        "12 elements to a tensor of 2",
    );
    assert_fails(
        Program::copy(x.slice(0..2)?, x.slice(1..3)?),
        "a part of itself",
    );

    let programs = [Program::execute(set)];
    graph.set_tile_mapping(x.slice(0..5)?, 0)?;
    assert_fails(simulator.load(&graph, &programs), "x[5..12] is not mapped");
    graph.set_tile_mapping(x, 1472)?;
    assert_fails(
        simulator.load(&graph, &programs),
        "tile 1472, and the chip has 1472",
    );
    graph.set_tile_mapping(x, 1471)?;
    graph.connect(first, "output", x.slice(0..6)?)?;
    assert_fails(
        simulator.load(&graph, &programs),
        "Times42.output on tile 1 is not set",
    );
    graph.connect(second, "output", x.slice(5..11)?)?;
    assert_fails(
        simulator.load(&graph, &programs),
        "compute set set writes x[5]",
    );
    graph.connect(second, "output", x.slice(6..12)?)?;
    assert_fails(simulator.load(&Graph::new(), &programs), "another graph's");

    let write = graph.host_write(x)?;
    let mut engine = simulator.load(&graph, &programs)?;
    assert_fails(engine.run(1), "no program 1");
    assert_fails(engine.write(write, &[0.0]), "1 values to a tensor of 12");
    assert_fails(engine.read(graph.host_read(x)?), "not part of the graph");
    engine.run(0)?;

    for (len, expected) in [
        (160_000, "tile 7 needs 640000 bytes"),
        (usize::MAX, "tile 7 needs"),
    ] {
        let large = graph.add_variable::<f32>("large", len);
        graph.set_tile_mapping(large, 7)?;
        assert_fails(simulator.load(&graph, &programs), expected);
    }
    Ok(())
}
