//! The codelets and the sharded lookup give the bits of the CPU's scalar reference.

use proptest::collection::vec;
use proptest::prelude::*;
use tilefeed_compute::{Device, Error, Gather, Usage};
use tilefeed_cpu::{Bags, Codec, Kernels, Mode, RowFormat, Rows};
use tilefeed_ipu::{Ipu, Target, codelets};

use crate::{assert_fails, runner};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Gather,
    Pool(Mode),
    Weighted,
}

pub(crate) const OPERATIONS: [Operation; 5] = [
    Operation::Pool(Mode::Sum),
    Operation::Pool(Mode::Mean),
    Operation::Pool(Mode::Max),
    Operation::Weighted,
    Operation::Gather,
];

#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub(crate) format: RowFormat,
    pub(crate) rows: Vec<u8>,
    pub(crate) picks: Vec<u32>,
    pub(crate) offsets: Vec<u32>,
}

impl Case {
    fn new(codec: Codec, width: usize, values: &[f32], bags: &[Vec<u32>]) -> Self {
        let format = RowFormat::new(codec, width).unwrap();
        let mut rows = vec![0; values.len() / width * format.row_bytes()];
        Kernels::scalar().encode(codec, values, &mut rows).unwrap();
        let ends = bags.iter().scan(0, |end, bag| {
            *end += u32::try_from(bag.len()).unwrap();
            Some(*end)
        });
        Self {
            format,
            rows,
            picks: bags.concat(),
            offsets: [0].into_iter().chain(ends).collect(),
        }
    }

    /// Bags of `len` picks among 1,000 rows of ordinary numbers.
    pub(crate) fn regular(codec: Codec, width: usize, bags: u32, len: u32) -> Self {
        let values: Vec<_> = (0..1000 * width).map(|at| (at as f32).sin()).collect();
        let bag = |bag| {
            (bag * len..)
                .take(len as usize)
                .map(|at| at * 7919 % 1000)
                .collect()
        };
        Self::new(codec, width, &values, &Vec::from_iter((0..bags).map(bag)))
    }

    pub(crate) fn reference(&self, operation: Operation) -> Vec<f32> {
        let (rows, weights) = (Rows::new(self.format, &self.rows).unwrap(), self.weights());
        let bags = Bags::new(&self.picks, &self.offsets);
        let zeros = |count: usize| vec![0.0; count * self.format.width()];
        let mut output = zeros(self.offsets.len() - 1);
        match operation {
            Operation::Pool(mode) => Kernels::scalar().pool(rows, bags, mode, &mut output),
            Operation::Weighted => {
                Kernels::scalar().pool(rows, bags.weights(&weights), Mode::Sum, &mut output)
            }
            Operation::Gather => {
                output = zeros(self.picks.len());
                Kernels::scalar().gather(rows, &self.picks, &mut output)
            }
        }
        .unwrap();
        output
    }

    fn weights(&self) -> Vec<f32> {
        (0..self.picks.len())
            .map(|at| (at as f32 * 0.7).cos())
            .collect()
    }

    /// Asserts that `device` gives the reference's bits.
    pub(crate) fn check(&self, device: &dyn Device, operation: Operation) -> Result<Usage, Error> {
        let (expected, weights) = (self.reference(operation), self.weights());
        let picked = Gather::new(self.format, &self.rows, &self.picks)?;
        let mut output = vec![7.0; expected.len()];
        let usage = match operation {
            Operation::Gather => device.gather(&picked, &mut output),
            Operation::Pool(mode) => device.pool(&picked.pool(&self.offsets, mode)?, &mut output),
            Operation::Weighted => {
                let pool = picked.pool(&self.offsets, Mode::Sum)?;
                device.pool(&pool.with_weights(&weights)?, &mut output)
            }
        }?;
        for (at, (actual, expected)) in output.iter().zip(expected).enumerate() {
            assert_eq!(
                actual.to_bits(),
                expected.to_bits(),
                "{operation:?}, value {at}: {actual} for {expected}"
            );
        }
        Ok(usage)
    }
}

fn cases(width_max: usize) -> impl Strategy<Value = (Case, Operation)> {
    const ROWS: u32 = 12;
    let special = prop::sample::select(&[
        0.0,
        -0.0,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
        f32::MAX,
        1e-6,
    ]);
    let value = prop_oneof![60 => -100.0..100.0_f32, 1 => special];
    let codec = prop::sample::select(&[Codec::F32, Codec::F16, Codec::Bf16]);
    let bags = vec(prop_oneof![vec(0..ROWS, 0..4), vec(0..ROWS, 0..40)], 0..14);
    let table =
        (1..=width_max).prop_flat_map(move |width| vec(value.clone(), width * ROWS as usize));
    let case = (codec, table, bags).prop_map(|(codec, values, bags)| {
        Case::new(codec, values.len() / ROWS as usize, &values, &bags)
    });
    (case, prop::sample::select(&OPERATIONS))
}

#[test]
fn one_tile_equals_the_reference() {
    let outcome = runner(200).run(&cases(70), |(case, operation)| {
        let usage = case.check(
            &Ipu::new(Target::simulator()).limit(1, usize::MAX),
            operation,
        )?;
        prop_assert_eq!(usage.bytes_sent == 0, usage.steps == 0);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn any_number_of_tiles_of_any_size_equals_the_reference() {
    let outcome = runner(150).run(
        &(cases(140), 1..9_u32, 1900..6000_usize),
        |((case, operation), tiles, bytes)| {
            case.check(
                &Ipu::new(Target::simulator()).limit(tiles, bytes),
                operation,
            )?;
            Ok(())
        },
    );
    outcome.unwrap();
}

#[test]
fn a_subnormal_f32_counts_as_zero_in_arithmetic() -> Result<(), Error> {
    let ipu = Ipu::new(Target::simulator());
    let (least, tiny) = (f32::MIN_POSITIVE, f32::MIN_POSITIVE / 2.0);
    // The first column is subnormal. The second is not, but its sum is.
    let values = [tiny / 2.0, 3.0 * tiny, tiny, -least];
    for codec in [Codec::F32, Codec::Bf16] {
        let case = Case::new(codec, 2, &values, &[vec![0, 1]]);
        case.check(&ipu, Operation::Gather)?;
        for (mode, on_cpu, on_tile) in [
            (Mode::Sum, [1.5 * tiny, tiny], [0.0, 0.0]),
            (Mode::Mean, [0.75 * tiny, tiny / 2.0], [0.0, 0.0]),
            (Mode::Max, [tiny, 3.0 * tiny], [tiny / 2.0, 3.0 * tiny]),
        ] {
            let picked = Gather::new(case.format, &case.rows, &case.picks)?;
            let mut output = [7.0; 2];
            ipu.pool(&picked.pool(&case.offsets, mode)?, &mut output)?;
            assert_eq!(output, on_tile, "{codec} {mode}");
            assert_eq!(case.reference(Operation::Pool(mode)), on_cpu);
        }
    }

    // A subnormal `f16` is a normal `f32`.
    let halves = Case::new(Codec::F16, 2, &[6e-8, 3e-5, 2e-7, -1e-6], &[vec![0, 1]]);
    (OPERATIONS.iter()).try_for_each(|&operation| halves.check(&ipu, operation).map(drop))
}

#[test]
fn a_loaded_graph_serves_smaller_and_larger_batches() -> Result<(), Error> {
    let ipu = Ipu::new(Target::simulator());
    let sent = [(40, 30), (35, 29), (300, 2), (60, 50), (1, 1)].map(|(bags, len)| {
        let usage =
            Case::regular(Codec::F16, 8, bags, len).check(&ipu, Operation::Pool(Mode::Mean));
        usage.unwrap().bytes_sent
    });
    assert_eq!(sent[1], sent[0], "the first graph is kept");
    assert!(
        sent[4] < 200,
        "a graph that is mostly padding is not: {sent:?}"
    );
    Ok(())
}

#[test]
fn the_whole_chip_takes_part() -> Result<(), Error> {
    // 92 slices of 64 columns for each of 16 groups.
    let values: Vec<_> = (0..3 * 92 * 64).map(|at| at as f32).collect();
    let bags = vec![vec![0, 2, 1]; 16];
    let case = Case::new(Codec::F32, 92 * 64, &values, &bags);
    // A tile has room for one such bag.
    let usage = case.check(
        &Ipu::new(Target::simulator()).limit(1472, 2000),
        Operation::Pool(Mode::Sum),
    )?;
    assert_eq!(usage.steps, 1);
    assert!(usage.simulated_device_cycles < Some(3000), "{usage:?}");
    Ok(())
}

#[test]
fn what_does_not_fit_takes_steps_or_is_refused() -> Result<(), Error> {
    let ipu = Ipu::new(Target::simulator());
    for operation in &OPERATIONS[..4] {
        let usage = Case::regular(Codec::F16, 64, 2, 2000).check(&ipu, *operation)?;
        assert_eq!(usage.steps, 3, "a tile takes 868 picks of this width");
    }

    let small = Ipu::new(Target::simulator()).limit(2, 4096);
    assert!(
        Case::regular(Codec::F32, 64, 50, 3)
            .check(&small, Operation::Gather)?
            .steps
            > 5
    );
    assert_fails(
        Case::regular(Codec::F32, 1000, 1, 1).check(&small, Operation::Gather),
        "device ipu-sim: a tile's 500 columns of rows 1000 wide (tiles: 2) \
         needs 6124 bytes, and there are 4096",
    );
    Ok(())
}

#[test]
fn codelets_refuse_formats_that_a_tile_lacks() {
    for (codec, width) in [(Codec::Bf16, 8), (Codec::F32, 7), (Codec::F16, 131_072)] {
        let format = RowFormat::new(codec, width).unwrap();
        assert_fails(codelets::gather(format), "f32 or f16, of an even width");
        assert_fails(
            codelets::pool(format, Mode::Sum),
            "f32 or f16, of an even width",
        );
    }
}
