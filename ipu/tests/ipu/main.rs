//! The builder, the graph and the lookup, run on the simulator with every checker on.

mod builder;
mod graph;
mod lookup;
mod multi_slice;
mod poplar;
mod random_programs;
mod supervisor;

use proptest::test_runner::{Config, RngSeed, TestRunner};
use tilefeed_ipu::{Codelet, Element, Engine, Error, Graph, HostRead, Program, Target};

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })
}

/// Loads one vertex on tile 3, with `len` elements in its field `output`.
fn load<T: Element>(
    target: &Target,
    codelet: &Codelet,
    len: usize,
) -> Result<(Engine, HostRead<T>), Error> {
    let mut graph = Graph::new();
    let output = graph.add_variable("output", len);
    graph.set_tile_mapping(output, 3)?;
    let set = graph.add_compute_set("test");
    let vertex = graph.add_vertex(set, codelet, 3)?;
    graph.connect(vertex, "output", output)?;
    let output = graph.host_read(output)?;
    Ok((target.load(&graph, &[Program::execute(set)])?, output))
}

fn run<T: Element>(codelet: &Codelet, len: usize) -> Result<Vec<T>, Error> {
    let (mut engine, output) = load(&Target::simulator(), codelet, len)?;
    engine.run(0)?;
    engine.read(output)
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T, impl std::fmt::Display>, expected: &str) {
    let message = outcome.err().expect(expected).to_string();
    assert!(
        message.contains(expected),
        "{expected:?} is not in {message:?}"
    );
}
