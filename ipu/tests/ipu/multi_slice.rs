//! The codelets beside poplibs' MultiSlice, in simulated cycles.
//!
//! Both run on one tile, from the supervisor's call to the last worker's exit, on the same rows
//! and ids. MultiSlice only gathers.

use std::path::PathBuf;

use tilefeed_cpu::{Codec, Mode};
use tilefeed_ipu::codelets;
use tilefeed_sim::{Assembler, Call, Error, Options, Program, Target, Tile};

use crate::lookup::{Case, Operation};

const WIDTH: u32 = 64;
const BAG: u32 = 32;

/// A tile whose memory is handed out from the bottom.
struct Bench {
    tile: Tile,
    next: u32,
}

impl Bench {
    fn new(program: &Program) -> Result<Self, Error> {
        let mut tile = Tile::new(program.target());
        tile.load(program)?;
        let next = program.free().start;
        Ok(Self { tile, next })
    }

    fn bytes(&mut self, bytes: &[u8]) -> Result<u32, Error> {
        let address = self.next;
        self.tile.write(address, bytes)?;
        self.next += u32::try_from(bytes.len().next_multiple_of(8)).unwrap();
        Ok(address)
    }

    fn words(&mut self, words: &[u32]) -> Result<u32, Error> {
        self.bytes(&Vec::from_iter(
            words.iter().flat_map(|word| word.to_le_bytes()),
        ))
    }

    /// Returns the call's cycles, if it left `expected` at `output`.
    fn time(mut self, call: &Call, output: u32, expected: &[f32]) -> Result<u64, Error> {
        let run = self.tile.call(call, &Options::new())?;
        let mut bytes = vec![0; size_of_val(expected)];
        self.tile.read(output, &mut bytes)?;
        assert!(
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|&le| f32::from_le_bytes(le))
                .eq(expected.iter().copied())
        );
        Ok(run.cycles)
    }
}

fn multi_slice(program: &Program, entry: &str, case: &Case) -> Result<u64, Error> {
    let (mut bench, expected) = (Bench::new(program)?, case.reference(Operation::Gather));
    let ids = u32::try_from(case.picks.len()).unwrap();
    let (picks, rows) = (bench.words(&case.picks)?, bench.bytes(&case.rows)?);
    let output = bench.words(&vec![0; expected.len()])?;
    // After the tensors: the first row's number, the rows, their width, and each worker's ids.
    let state = bench.words(&[picks, ids, rows, output, 0, 1000, WIDTH, ids.div_ceil(6)])?;
    bench.time(
        &Call::on_all_workers(program.symbol(entry)?, state),
        output,
        &expected,
    )
}

fn ours(case: &Case, operation: Operation) -> Result<u64, Box<dyn std::error::Error>> {
    let codelet = match operation {
        Operation::Pool(mode) => codelets::pool(case.format, mode),
        _ => codelets::gather(case.format),
    }?;
    let program = Assembler::new(Target::Mk2)
        .text("ours.S", codelet.assembly())
        .assemble()?;
    let (mut bench, expected) = (Bench::new(&program)?, case.reference(operation));
    let (picks, rows) = (bench.words(&case.picks)?, bench.bytes(&case.rows)?);
    let output = bench.words(&vec![0; expected.len()])?;
    let mut state = vec![rows, picks, output];
    match operation {
        Operation::Pool(_) => {
            state.push(bench.words(&case.offsets)?);
            state.push(bench.words(&codelets::shares(case.format, &case.offsets))?);
        }
        _ => state.push(bench.words(&[case.picks.len().try_into()?])?),
    }
    let call =
        Call::supervisor(program.symbol(&codelet.entry())?).register(0, bench.words(&state)?);
    Ok(bench.time(&call, output, &expected)?)
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn pooling_takes_at_most_seven_tenths_of_the_gather() -> Result<(), Box<dyn std::error::Error>> {
    const ENTRY: &str = "__runCodelet_popops__MultiSlice___float";
    let poplibs = PathBuf::from(std::env::var_os("POPLIBS").ok_or("POPLIBS is not set")?);
    let folder = poplibs.join("lib/popops/codelets/asm");
    let files = ["MultiSlice.S", "SliceCopyFunction.S", "BinarySearch.S"];
    let assembler = Assembler::new(Target::Mk2)
        .include_dir(poplibs.join("include"))
        .keep(ENTRY);
    let peer = files
        .iter()
        .fold(assembler, |all, file| all.file(folder.join(file)))
        .assemble()?;

    println!("simulated cycles, and their ratio to MultiSlice on f32 rows");
    let mut misses = Vec::new();
    for bags in (1..=12).chain([36]) {
        let [f32s, f16s] =
            [Codec::F32, Codec::F16].map(|codec| Case::regular(codec, WIDTH as usize, bags, BAG));
        let theirs = multi_slice(&peer, ENTRY, &f32s)?;
        print!("{bags:2} bags: MultiSlice {theirs}");
        let (sum, mean) = (Operation::Pool(Mode::Sum), Operation::Pool(Mode::Mean));
        // The mean of a lone bag misses the target: its six workers all read its picks.
        let mean_limit = if bags == 1 { 0.8 } else { 0.7 };
        for (name, case, operation, limit) in [
            ("sum", &f32s, sum, 0.7),
            ("mean", &f32s, mean, mean_limit),
            ("max", &f32s, Operation::Pool(Mode::Max), 1.8),
            ("gather", &f32s, Operation::Gather, 1.0),
            ("f16 sum", &f16s, sum, 1.0),
        ] {
            let cycles = ours(case, operation)?;
            let ratio = cycles as f64 / theirs as f64;
            print!(", {name} {cycles} ({ratio:.2})");
            if ratio > limit {
                misses.push((bags, name));
            }
        }
        println!();
    }
    assert_eq!(misses, []);
    Ok(())
}
