//! The speed of one tile on one core, and of a chip on a team.
//!
//! An element is one issue, so a bundle counts once although it is two instructions.

#![expect(missing_docs, reason = "criterion's macros make a public function")]

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tilefeed_core::host::{Team, available_cpus};
use tilefeed_sim::{Assembler, Call, Checks, Chip, Options, Program, Target, Tile};

const TABLE: u32 = 0x8_0000;
const TABLE_BYTES: usize = 256 << 10;

/// Each entry goes `$m7 + 1` times round its loop, over a table of 1,024 rows of 256 bytes.
const SOURCE: &str = r#"
#include "poplar/TileConstants.hpp"
#define TABLE 0x80000
#define OUTPUT 0x60000

.macro WORKER name
.align 8
\name:
    get $m0, $WSR
    and $m0, $m0, CSR_W_WSR__CTXTID_M1__MASK
    setzi $m1, TABLE
    shl $m2, $m0, 8
    setzi $m3, OUTPUT
    add $m3, $m3, $m2
.endm

// Loads, arithmetic, a store and a branch that depends on the data.
.macro CHASE
1:  mul $m0, $m0, 1021
    add $m0, $m0, $m7
    shl $m2, $m0, 16
    shr $m2, $m2, 16
    ld32 $m4, $m1, $m2
    and $m5, $m4, 1
    brz $m5, 2f
    xor $m0, $m0, $m4
2:  st32 $m0, $m3, 0
    brnzdec $m7, 1b
.endm

// Adds a scattered row to the worker's sum, as pooling does.
.macro POOL add
    setzi $m4, 0
    rpt 32, 0
    { st64step $azeros, $m3, $m4+=, 1; fnop }
1:  mul $m0, $m0, 29
    add $m0, $m0, 7
    and $m2, $m0, 1023
    shl $m2, $m2, 8
    setzi $m4, 0
    rpt 32, 3
    { ld64step $a0:1, $m1, $m2+=, 1; fnop }
    { ld64 $a2:3, $m3, $m4, 0; fnop }
    { nop; \add $a2:3, $a0:1, $a2:3 }
    { st64step $a2:3, $m3, $m4+=, 1; fnop }
    brnzdec $m7, 1b
.endm

WORKER integers;  CHASE;         exitz $mzero
WORKER pool_f32;  POOL f32v2add; exitz $mzero
WORKER pool_f16;  POOL f16v4add; exitz $mzero

.supervisor
supervisor:
    setzi $m1, TABLE
    setzi $m3, OUTPUT
    CHASE
    br $lr
"#;

fn program() -> Program {
    let assembler = Assembler::new(Target::Mk2).text("bench.S", SOURCE);
    assembler.assemble().expect("the source is sound")
}

/// Bytes that are ordinary numbers whether they are read as `f16` or as `f32`.
fn table() -> Vec<u8> {
    let scatter = |index: u32| (index.wrapping_mul(0x9e37_79b9) ^ index >> 7).to_be_bytes()[0];
    let bytes = (0..).map(|index| if index % 2 == 0 { scatter(index) } else { 0x30 });
    bytes.take(TABLE_BYTES).collect()
}

fn tile(criterion: &mut Criterion) {
    let program = program();
    let mut tile = Tile::new(Target::Mk2);
    tile.load(&program).expect("the targets agree");
    tile.write(TABLE, &table()).expect("the table fits");

    for (name, passes) in [
        ("integers", 10_000),
        ("pool_f32", 700),
        ("pool_f16", 700),
        ("supervisor", 60_000),
    ] {
        let entry = program.symbol(name).expect("the source defines it");
        let call = match name {
            "supervisor" => Call::supervisor(entry),
            _ => Call::on_all_workers(entry, 0),
        };
        let call = call.register(7, passes);
        let mut group = criterion.benchmark_group(name);
        for (label, checks) in [("checkers off", Checks::NONE), ("checkers on", Checks::ALL)] {
            let options = Options::new().checks(checks);
            let mut run = || tile.call(&call, &options).expect("the program is sound");
            group.throughput(Throughput::Elements(run().issues));
            group.bench_function(label, |bencher| bencher.iter(&mut run));
        }
        group.finish();
    }
}

fn chip(criterion: &mut Criterion) {
    let program = program();
    let entry = program.symbol("pool_f32").expect("the source defines it");
    let mut chip = Chip::new(Target::Mk2);
    let mut calls = Vec::new();
    for tile in 0..Target::Mk2.tiles() {
        let loaded = chip.tile_mut(tile).and_then(|tile| tile.load(&program));
        loaded.expect("the chip has the tile");
        calls.push((tile, Call::on_all_workers(entry, 0).register(7, 3)));
    }
    let options = Options::new().checks(Checks::NONE);
    let mut group = criterion.benchmark_group("chip");
    for (label, workers) in [("one core", 1), ("every core", available_cpus())] {
        let mut team = Team::with_workers(workers).expect("threads start");
        let mut step = || {
            chip.compute(&mut team, &calls, &options)
                .expect("it is sound")
        };
        group.throughput(Throughput::Elements(step().issues));
        group.bench_function(label, |bencher| bencher.iter(&mut step));
    }
    group.finish();
}

criterion_group!(benches, tile, chip);
criterion_main!(benches);
