//! What the tests share.

use half::f16;
use tilefeed_sim::{Assembler, Call, Error, Fault, Options, Program, Run, Target, Tile};

/// Addresses in different banks. `PLAIN` is in region 0, and the others are interleaved.
pub(crate) const PLAIN: u32 = 0x6_0000;
pub(crate) const FIRST: u32 = 0x8_0000;
pub(crate) const SECOND: u32 = 0x9_0000;
pub(crate) const THIRD: u32 = 0xa_0000;

/// Assembles `source` as `test.S`, with the architecture's constants and the addresses above.
pub(crate) fn assembler(source: &str) -> Assembler {
    let constants = [
        ("PLAIN", PLAIN),
        ("FIRST", FIRST),
        ("SECOND", SECOND),
        ("THIRD", THIRD),
    ];
    let text = format!("#include \"poplar/TileConstants.hpp\"\n{source}");
    let assembler = Assembler::new(Target::Mk2).text("test.S", text);
    constants
        .into_iter()
        .fold(assembler, |assembler, (name, value)| {
            assembler.define(name, value.to_string())
        })
}

/// A tile with a program on it.
pub(crate) struct Rig {
    pub tile: Tile,
    pub program: Program,
    pub options: Options,
}

impl Rig {
    #[track_caller]
    pub(crate) fn new(source: &str) -> Self {
        Self::of(&assembler(source))
    }

    #[track_caller]
    pub(crate) fn of(assembler: &Assembler) -> Self {
        let program = assembler
            .assemble()
            .unwrap_or_else(|error| panic!("{error}"));
        let mut tile = Tile::new(program.target());
        tile.load(&program).unwrap();
        Self {
            tile,
            program,
            options: Options::new(),
        }
    }

    pub(crate) fn write(&mut self, address: u32, bytes: &[u8]) -> &mut Self {
        self.tile.write(address, bytes).unwrap();
        self
    }

    pub(crate) fn read(&self, address: u32, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.tile.read(address, &mut bytes).unwrap();
        bytes
    }

    pub(crate) fn words(&self, address: u32, count: usize) -> Vec<u32> {
        let bytes = self.read(address, 4 * count);
        let words = bytes.as_chunks().0.iter();
        words.map(|word| u32::from_le_bytes(*word)).collect()
    }

    pub(crate) fn numbers(&self, kind: Kind, address: u32, count: usize) -> Vec<f32> {
        kind.decode(&self.read(address, kind.bytes() as usize * count))
    }

    /// Calls the supervisor function `main`.
    pub(crate) fn try_main(&mut self) -> Result<Run, Error> {
        let call = Call::supervisor(self.program.symbol("main")?);
        self.tile.call(&call, &self.options)
    }

    #[track_caller]
    pub(crate) fn main(&mut self) -> Run {
        self.try_main().unwrap_or_else(|error| panic!("{error}"))
    }

    #[track_caller]
    pub(crate) fn call(&mut self, call: &Call) -> Run {
        let outcome = self.tile.call(call, &self.options);
        outcome.unwrap_or_else(|error| panic!("{error}"))
    }

    #[track_caller]
    pub(crate) fn fault(&mut self) -> Fault {
        match self.try_main() {
            Err(Error::Fault(fault)) => *fault,
            other => panic!("expected a fault, and got {other:?}"),
        }
    }
}

/// A `main` that runs `body` on all six workers, each with its id in `$m0`.
pub(crate) fn on_workers(body: &str) -> String {
    format!(
        ".supervisor
        main: setzi $m0, work; runall $m0, $mzero, 0; sync TEXCH_SYNCZONE_LOCAL; br $lr
        .worker; .align 8
        work: get $m0, $WSR; and $m0, $m0, 7
        {body}
        exitz $mzero"
    )
}

/// The same, but `body` runs on worker 0 alone and starts at a multiple of 8 bytes.
pub(crate) fn on_one_worker(body: &str) -> String {
    on_workers(&format!("brnz $m0, 9f; nop\n{body}\n9:"))
}

pub(crate) fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A floating-point type, named as Poplar names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Float,
    Half,
}

impl Kind {
    pub(crate) const BOTH: [Self; 2] = [Self::Float, Self::Half];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Float => "float",
            Self::Half => "half",
        }
    }

    pub(crate) fn bytes(self) -> u32 {
        match self {
            Self::Float => 4,
            Self::Half => 2,
        }
    }

    pub(crate) fn encode(self, values: &[f32]) -> Vec<u8> {
        let encode = |value: &f32| match self {
            Self::Float => value.to_le_bytes().to_vec(),
            Self::Half => f16::from_f32(*value).to_le_bytes().to_vec(),
        };
        values.iter().flat_map(encode).collect()
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> Vec<f32> {
        let decode = |bytes: &[u8]| match self {
            Self::Float => f32::from_le_bytes(bytes.try_into().unwrap()),
            Self::Half => f16::from_le_bytes(bytes.try_into().unwrap()).to_f32(),
        };
        bytes.chunks(self.bytes() as usize).map(decode).collect()
    }
}

/// Scattered integers from -8 to 7, whose sums and products are exact even in `f16`.
pub(crate) fn small_numbers(count: u32, seed: u32) -> Vec<f32> {
    let scatter = |index: u32| {
        let mixed = (index + 1000 * seed + 1).wrapping_mul(0x9e37_79b9);
        ((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 28) as f32 - 8.0
    };
    (0..count).map(scatter).collect()
}

/// The settings of a property test that runs the same cases every time.
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..Default::default()
    }
}
