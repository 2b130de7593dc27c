//! The quantised codecs: what their bytes mean, and that every path agrees.

use std::{format, string::ToString, vec, vec::Vec};

use proptest::{collection::vec as vec_of, prelude::*, sample::select};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{
    bits, gathered,
    parity::{Fill, compare, config},
    paths, rows,
};
use crate::{Bags, Codec, Error, Factor, Kernels, RowFormat, Rows, Scale, codec::fused};

const NAN: f32 = f32::from_bits(0x7fc0_0000);

/// Each is the name that its codec prints.
pub(super) const NAMES: [&str; 21] = [
    "e4m3:unscaled",
    "e4m3:tensor:0.37",
    "e4m3:row:f32",
    "e4m3:row:f16",
    "e4m3:row:bf16",
    "e4m3:32:e8m0",
    "e4m3:128:f32",
    "e4m3:21:bf16",
    "e5m2:unscaled",
    "e5m2:tensor:0.015625",
    "e5m2:row:e8m0",
    "e5m2:3:f16",
    "int8-fused",
    "int8-tbe",
    "int4-fused",
    "int4-tbe",
    "q8_0",
    "q4_0",
    "q4_k",
    "q6_k",
    "iq4_nl",
];

/// Rows of the named codec, at least `width` wide.
pub(super) fn format(name: &str, width: usize) -> RowFormat {
    let codec: Codec = name.parse().unwrap();
    RowFormat::new(codec, width.next_multiple_of(codec.unit().0)).unwrap()
}

pub(super) fn encoded(format: RowFormat, values: &[f32]) -> Vec<u8> {
    let mut out = vec![0xa5; values.len() / format.width() * format.row_bytes()];
    Kernels::best()
        .encode_rows(format, values, &mut out)
        .unwrap();
    out
}

#[track_caller]
fn decodes(name: &str, row: &[u8], expected: &[f32]) {
    let rows = rows(name.parse().unwrap(), expected.len(), row);
    for kernels in paths() {
        assert_eq!(gathered(kernels, rows, &[0]), bits(expected), "{kernels:?}");
    }
}

#[test]
fn the_two_layouts_called_row_wise_int8() {
    let expected = [1.0, 1.5, 2.0, 2.5];
    let trailing = [0, 1, 2, 3, 0, 0, 0, 0x3f, 0, 0, 0x80, 0x3f];
    decodes("int8-fused", &trailing, &expected);
    decodes("int8-tbe", &[0, 0x38, 0, 0x3c, 0, 1, 2, 3], &expected);
    decodes("int4-fused", &[0x10, 0x32, 0, 0x38, 0, 0x3c], &expected);
    decodes("int4-tbe", &[0, 0x38, 0, 0x3c, 0x10, 0x32], &expected);
}

#[test]
fn every_fp8_decodes_as_its_fields_say() {
    let codes: Vec<u8> = (0..=255).collect();
    for (name, mantissa_bits, bias) in [("e4m3:unscaled", 3, 7), ("e5m2:unscaled", 2, 15)] {
        let value = |&code: &u8| {
            let (magnitude, one) = (i32::from(code & 0x7f), 1 << mantissa_bits);
            let (exponent, mantissa) = (magnitude / one, magnitude % one);
            let significand = mantissa + one * exponent.min(1);
            let sign = if code < 0x80 { 1.0 } else { -1.0 };
            match (mantissa_bits, magnitude) {
                (3, 0x7f) | (2, 0x7d..) => NAN,
                (2, 0x7c) => sign * f32::INFINITY,
                _ => sign * significand as f32 * 2f32.powi(exponent.max(1) - bias - mantissa_bits),
            }
        };
        decodes(name, &codes, &codes.iter().map(value).collect::<Vec<_>>());
    }
}

#[test]
fn scales_follow_the_values() {
    decodes("e4m3:tensor:0.5", &[0x40, 0x44], &[1.0, 1.5]);
    decodes("e4m3:row:f32", &[0x40, 0xc4, 0, 0, 0, 0x3f], &[1.0, -1.5]);
    decodes("e5m2:row:f16", &[0x40, 0x42, 0, 0x38], &[1.0, 1.5]);
    decodes(
        "e4m3:2:bf16",
        &[0x40, 0x40, 0x40, 0, 0x3f, 0, 0x40],
        &[1.0, 1.0, 4.0],
    );
    let ends = [f32::MIN_POSITIVE, 2.0, f32::INFINITY, NAN];
    decodes(
        "e4m3:1:e8m0",
        &[0x40, 0x40, 0x40, 0x40, 0, 127, 254, 255],
        &ends,
    );
    // A small value under the largest scale is finite.
    let row = [[0x01; 32].as_slice(), &[254]].concat();
    decodes("mxfp8", &row, &[2f32.powi(118); 32]);
}

#[test]
fn a_multiply_add_is_rounded_once() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(3);
    let mut rounded_twice = 0;
    for round in 0..300_000 {
        let (code, scale) = (f32::from(rng.random::<u8>()), f32::from_bits(rng.random()));
        // A bias far below the product only breaks ties; one near it cancels.
        let bias = match round % 3 {
            0 => f32::from_bits(rng.random()),
            1 => scale * rng.random_range(-300.0..300.0),
            _ => scale * rng.random_range(-1e-17..1e-17),
        };
        let (actual, expected) = (fused(code, scale, bias), code.mul_add(scale, bias));
        let same = actual.to_bits() == expected.to_bits() || actual.is_nan() && expected.is_nan();
        assert!(same, "{code} * {scale:e} + {bias:e}");
        #[expect(clippy::cast_possible_truncation, reason = "the wrong way, to count")]
        let plain = (f64::from(code) * f64::from(scale) + f64::from(bias)) as f32;
        rounded_twice += u32::from(expected.is_finite() && plain != expected);
    }
    assert!(rounded_twice > 100, "{rounded_twice} hard cases");
}

#[test]
fn zero_bytes_are_zeros() {
    for name in NAMES {
        let format = format(name, 64);
        let negative = ["q4_0", "q6_k", "iq4_nl"].contains(&name);
        let zeros = vec![if negative { -0.0 } else { 0.0 }; format.width()];
        decodes(name, &vec![0; format.row_bytes()], &zeros);
        let zeros = vec![0.0; format.width()];
        decodes(name, &encoded(format, &zeros), &zeros);
    }
}

#[test]
fn rows_have_the_sizes_that_others_give_them() {
    for (name, width, bytes) in [
        ("e4m3:tensor:2", 160, 160),
        ("e4m3:128:f32", 160, 168),
        ("mxfp8", 256, 264),
        ("int8", 128, 136),
        ("int4", 128, 68),
        ("q8_0", 256, 272),
        ("iq4_nl", 160, 90),
        ("q4_k", 512, 288),
        ("q6_k", 256, 210),
    ] {
        assert_eq!(format(name, width).row_bytes(), bytes, "{name}");
    }
    assert_eq!(
        RowFormat::new(Codec::Q4K, 160).unwrap_err().to_string(),
        "q4_k rows are a multiple of 256 values wide, which 160 is not"
    );
    assert!(RowFormat::new(Codec::Int4Tbe, 7).is_err());
    assert!(RowFormat::new("e4m3:1:f32".parse().unwrap(), usize::MAX / 8).is_err());
}

#[test]
fn names() {
    let printed = |name: &str| name.parse::<Codec>().map(|codec| codec.to_string());
    for name in NAMES {
        assert_eq!(printed(name).as_deref(), Ok(name));
        assert_eq!(printed(&name.to_uppercase()).as_deref(), Ok(name));
    }
    for codec in Codec::samples() {
        assert_eq!(codec.to_string().parse(), Ok(codec));
        assert!(RowFormat::new(codec, 256).is_ok());
    }
    for (short, name) in [
        ("fp8", "e4m3:row:f32"),
        ("float8_e5m2", "e5m2:row:f32"),
        ("e4m3:128", "e4m3:128:f32"),
        ("mxfp8", "e4m3:32:e8m0"),
        ("int8", "int8-fused"),
        ("int4_tbe", "int4-tbe"),
    ] {
        assert_eq!(printed(short).as_deref(), Ok(name));
    }
    for wrong in [
        "e4m3:",
        "e4m3:0",
        "e4m3:tensor",
        "e4m3:tensor:0",
        "e4m3:tensor:nan",
        "e4m3:row:f64",
        "e4m3:unscaled:f32",
        "q8_0:row",
    ] {
        assert_eq!(printed(wrong), Err(Error::UnknownCodec), "{wrong}");
    }
    assert_eq!(
        format!("{:>14}", format("fp8", 1).codec()),
        "  e4m3:row:f32"
    );
}

#[test]
fn every_width_of_every_codec() {
    let bags = Bags::new(&[4, 0, 3, 4, 2, 1], &[0, 1, 1, 4, 6]);
    let weights = Fill::Ordinary.floats(6, 0);
    for name in NAMES {
        let unit = format(name, 1).width();
        for width in (unit..=150).step_by(unit).chain([256, 270, 768]) {
            let format = format(name, width);
            let values = Fill::Ordinary.floats(5 * format.width(), width as u64);
            let table = encoded(format, &values).into_boxed_slice();
            compare(Rows::new(format, &table).unwrap(), bags, &weights);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, ..config() })]

    #[test]
    fn any_bytes_and_bags(
        name in select(&NAMES[..]),
        width in prop_oneof![1..=40usize, 1..=300usize],
        misalignment in 0..64usize,
        (special, seed) in any::<(bool, u64)>(),
        (row_count, picks, mut offsets) in (1..40u32, 0..60u32).prop_flat_map(|(rows, picks)| {
            (Just(rows as usize), vec_of(0..rows, picks as usize), vec_of(0..=picks, 1..12))
        }),
    ) {
        // Put together, these make zeros, subnormals, infinities and NaNs of every type.
        const SPECIAL: [u8; 8] = [0x00, 0x01, 0x3c, 0x7c, 0x7f, 0x80, 0xfc, 0xff];
        offsets.sort_unstable();
        let format = format(name, width);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let table: Vec<u8> = (0..misalignment + row_count * format.row_bytes())
            .map(|_| if special { SPECIAL[rng.random_range(0..8)] } else { rng.random() })
            .collect();
        let rows = Rows::new(format, &table[misalignment..]).unwrap();
        compare(rows, Bags::new(&picks, &offsets), &Fill::Ordinary.floats(picks.len(), seed));
    }

    #[test]
    fn a_tensors_scale_survives_as_text(bits in 1..0x7f80_0000u32) {
        let codec = Codec::E5M2(Scale::Tensor(Factor::new(f32::from_bits(bits)).unwrap()));
        prop_assert_eq!(codec.to_string().parse(), Ok(codec));
    }
}
