//! Bad arguments get an error that says which, and the output is left alone.

use std::{string::ToString, vec};

use super::{CODECS, DIRT, MODES, bits, paths, rows};
use crate::{Bags, Codec, Error, Mode, RowFormat, Rows};

/// Three rows of sixteen f16 values.
const TABLE: [u8; 96] = [0; 96];

#[track_caller]
fn pool_fails(bags: Bags<'_>, mode: Mode, out_len: usize, message: &str) {
    for kernels in paths() {
        let mut out = vec![DIRT; out_len];
        let error = kernels
            .pool(rows(Codec::F16, 16, &TABLE), bags, mode, &mut out)
            .unwrap_err();
        assert_eq!(error.to_string(), message);
        assert_eq!(bits(&out), vec![DIRT.to_bits(); out_len]);
    }
}

#[test]
fn bad_offsets() {
    let fails =
        |offsets, message| pool_fails(Bags::new(&[0, 1, 2], offsets), Mode::Sum, 32, message);
    fails(
        &[],
        "the offsets are empty: they need one entry more than there are bags",
    );
    fails(&[0, 2, 0], "offset 2 is 0, less than the 2 before it");
    fails(
        &[u32::MAX, 1, 3],
        "offset 1 is 1, less than the 4294967295 before it",
    );
    fails(&[0, 2, 4], "the last offset is 4, but there are 3 picks");
    fails(&[9], "the last offset is 9, but there are 3 picks");
}

#[test]
fn bad_picks() {
    for mode in MODES {
        let bags = Bags::new(&[7, 0, 2, 3, 4], &[1, 2, 5]);
        pool_fails(bags, mode, 32, "pick 3 is row 3, but there are 3 rows");
    }
    for kernels in paths() {
        let mut out = [DIRT; 32];
        let error = kernels.gather(rows(Codec::F16, 16, &TABLE), &[0, u32::MAX], &mut out);
        assert_eq!(
            error,
            Err(Error::PickOutOfRange {
                position: 1,
                pick: u32::MAX,
                rows: 3
            })
        );
        let error = kernels.gather(rows(Codec::F16, 16, &[]), &[0, 0], &mut out);
        assert_eq!(
            error,
            Err(Error::PickOutOfRange {
                position: 0,
                pick: 0,
                rows: 0
            })
        );
        assert_eq!(bits(&out), bits(&[DIRT; 32]));
    }
}

#[test]
fn bad_weights() {
    let bags = Bags::new(&[0, 1], &[0, 2]);
    pool_fails(
        bags.weights(&[1.0]),
        Mode::Sum,
        16,
        "there are 1 weights for 2 picks",
    );
    pool_fails(
        bags.weights(&[1.0; 3]),
        Mode::Sum,
        16,
        "there are 3 weights for 2 picks",
    );
    pool_fails(
        bags.weights(&[1.0; 2]),
        Mode::Mean,
        16,
        "weights need sum pooling, not mean",
    );
    pool_fails(
        bags.weights(&[1.0; 2]),
        Mode::Max,
        16,
        "weights need sum pooling, not max",
    );
}

#[test]
fn bad_output_lengths() {
    let bags = Bags::new(&[0, 1], &[0, 1, 2]);
    pool_fails(
        bags,
        Mode::Sum,
        31,
        "the output has length 31, but the result needs 2 x 16",
    );
    pool_fails(
        bags,
        Mode::Sum,
        48,
        "the output has length 48, but the result needs 2 x 16",
    );
    for kernels in paths() {
        let error = kernels.gather(rows(Codec::F16, 16, &TABLE), &[0], &mut [0.0; 15]);
        assert_eq!(
            error,
            Err(Error::OutputLength {
                actual: 15,
                items: 1,
                item_len: 16
            })
        );
        let error = kernels.encode(Codec::Bf16, &[0.0; 3], &mut [0; 7]);
        assert_eq!(
            error,
            Err(Error::OutputLength {
                actual: 7,
                items: 3,
                item_len: 2
            })
        );
    }
}

#[test]
fn an_output_length_that_wraps_to_zero_is_refused() {
    let width = usize::MAX / 16 + 1;
    let bags = Bags::new(&[], &[0; 17]);
    for kernels in paths() {
        let error = kernels.pool(rows(Codec::F16, width, &[]), bags, Mode::Sum, &mut []);
        assert_eq!(
            error,
            Err(Error::OutputLength {
                actual: 0,
                items: 16,
                item_len: width
            })
        );
    }
}

#[test]
fn bad_formats() {
    for codec in CODECS {
        assert_eq!(RowFormat::new(codec, 0), Err(Error::ZeroWidth));
        let width = usize::MAX / 8 + 1;
        assert_eq!(
            RowFormat::new(codec, width),
            Err(Error::RowTooWide { codec, width })
        );
    }
    let format = RowFormat::new(Codec::F32, 5).unwrap();
    let error = Rows::new(format, &TABLE).unwrap_err();
    assert_eq!(
        error,
        Error::PartialRow {
            bytes: 96,
            row_bytes: 20
        }
    );
}

#[test]
fn names_parse_back_and_nothing_else_does() {
    assert_eq!(
        CODECS.map(|codec| codec.to_string()),
        ["f32", "f16", "bf16"]
    );
    assert_eq!(["f32", "f16", "bf16"].map(str::parse), CODECS.map(Ok));
    assert_eq!("f64".parse::<Codec>(), Err(Error::UnknownCodec));
    assert_eq!(MODES.map(|mode| mode.to_string()), ["sum", "mean", "max"]);
    assert_eq!(["sum", "mean", "max"].map(str::parse), MODES.map(Ok));
    assert_eq!("".parse::<Mode>(), Err(Error::UnknownMode));
}
