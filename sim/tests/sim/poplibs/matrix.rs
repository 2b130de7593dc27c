//! Codelets that use the matrix unit.

use super::{Codelet, EXTRA, shorts};
use crate::support::Kind::{Float, Half};
use crate::support::{FIRST, Kind, PLAIN, SECOND, small_numbers, words};

/// A 1x1 convolution over two groups of input channels, so that partial sums go back in.
fn convolve(file: &str, input: Kind, output: Kind, units: u32) {
    const POSITIONS_EACH: u32 = 5;
    const POSITIONS: u32 = 6 * POSITIONS_EACH;
    let channels = 32 / input.bytes();
    let (types, load) = ([input.name(), output.name()].join("_"), channels / 4);
    let name = format!("ConvPartial1x1Out___{types}_true_false_{units}_{load}_false");
    let mut codelet = Codelet::new("poplin", &[file], &name);

    let inputs = small_numbers(2 * POSITIONS * channels, 1);
    let weights = small_numbers(2 * units * channels, 2);
    let pointers = [
        FIRST,
        FIRST + 32 * POSITIONS,
        PLAIN,
        PLAIN + 32 * units,
        SECOND,
    ];
    // For each worker: where its output starts, its count less 3, and where its input starts.
    let work = (0..6).flat_map(|worker| {
        let first = worker * POSITIONS_EACH;
        [
            first * units * output.bytes() / 8,
            POSITIONS_EACH - 3,
            first * 4,
        ]
    });
    let work: Vec<_> = work
        .flat_map(|field| u16::try_from(field).unwrap().to_le_bytes())
        .collect();
    (codelet.rig)
        .write(FIRST, &input.encode(&inputs))
        .write(PLAIN, &input.encode(&weights))
        .write(EXTRA, &words(&pointers))
        .write(EXTRA + 32, &work);
    let output_stride = if output == Float { 2 } else { 4 };
    codelet.on_supervisor(&[
        EXTRA,
        EXTRA + 8,
        EXTRA + 16,
        EXTRA + 32,
        shorts(0, 0),
        shorts(2, 1),
        shorts(units, output_stride),
        channels,
    ]);

    let row = |values: &[f32], index: u32| {
        values
            .chunks(channels as usize)
            .nth(index as usize)
            .unwrap()
            .to_vec()
    };
    let expected = (0..POSITIONS * units).map(|index| {
        let terms = (0..2).flat_map(|group| {
            let x = row(&inputs, group * POSITIONS + index / units);
            x.into_iter()
                .zip(row(&weights, group * units + index % units))
        });
        terms.map(|(x, weight)| x * weight).sum()
    });
    let expected: Vec<f32> = expected.collect();
    assert_eq!(
        codelet.rig.numbers(output, SECOND, expected.len()),
        expected,
        "{name}"
    );
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn convolutions() {
    let mixed = "conv_partial_1x1_half_float_8_and_half_half_h16.S";
    convolve("conv_partial_1x1_float_float.S", Float, Float, 8);
    convolve("conv_partial_1x1_float_float_16.S", Float, Float, 16);
    convolve("conv_partial_1x1_half_half.S", Half, Half, 8);
    convolve(mixed, Half, Float, 8);
    convolve(mixed, Half, Half, 16);
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn block_transpose() {
    let file = ["BlockTransposeGradW_half.S"];
    let mut codelet = Codelet::new("popsparse", &file, "BlockTransposeGradW___half");
    let values: Vec<_> = (0..16 * 48_u16).map(f32::from).collect();
    codelet.rig.write(FIRST, &Half.encode(&values));
    codelet.on_all_workers(&[FIRST, SECOND, shorts(8, 6), shorts(16, 1)]);
    let expected: Vec<_> = (0..16 * 48).map(|i| values[i % 16 * 48 + i / 16]).collect();
    assert_eq!(codelet.rig.numbers(Half, SECOND, 16 * 48), expected);
}
