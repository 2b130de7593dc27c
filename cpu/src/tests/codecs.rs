//! The conversions, against the `half` crate's software routines.

use std::{format, vec::Vec};

use half::{bf16, f16};

use super::{encoded, gathered, paths, rows};
use crate::Codec;

fn decodes_every_pattern(codec: Codec, expected: impl Fn(u16) -> u32) {
    let bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for kernels in paths() {
        let decoded = gathered(kernels, rows(codec, 1 << 16, &bytes), &[0]);
        for (stored, decoded) in (0..=u16::MAX).zip(decoded) {
            assert_eq!(decoded, expected(stored), "{kernels:?}, {stored:#06x}");
        }
    }
}

#[test]
fn every_f16_decodes() {
    decodes_every_pattern(Codec::F16, |stored| {
        f16::from_bits(stored).to_f32_const().to_bits()
    });
}

#[test]
fn every_bf16_decodes() {
    decodes_every_pattern(Codec::Bf16, |stored| {
        let value = bf16::from_bits(stored);
        // `half` makes a signalling NaN quiet, where this crate keeps its bits.
        let signalling = value.is_nan() && stored & 0x0040 == 0;
        value.to_f32_const().to_bits() ^ if signalling { 0x0040_0000 } else { 0 }
    });
}

/// Both codecs round at bit 12 or above, so every setting of the upper twenty bits, with its two
/// neighbours, takes in every tie and the floats on both sides of it.
fn encodes_around_every_tie(codec: Codec, expected: impl Fn(f32) -> u16) {
    let values: Vec<f32> = (0..1u32 << 20)
        .flat_map(|upper| [-1, 0, 1].map(|step| (upper << 12).wrapping_add_signed(step)))
        .map(f32::from_bits)
        .collect();
    let expected: Vec<u16> = values.iter().copied().map(expected).collect();
    // All paths are reported, since an emulator's fault shows as the same count on each of them.
    let mut failures = Vec::new();
    for kernels in paths() {
        let bytes = encoded(kernels, codec, &values);
        let mut wrong =
            (0..values.len()).filter(|&i| bytes[2 * i..][..2] != expected[i].to_le_bytes());
        if let Some(first) = wrong.next() {
            let (first, more) = (values[first].to_bits(), wrong.count());
            failures.push(format!("{kernels:?}: {first:#010x} and {more} more"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn f16_rounds_to_nearest_even() {
    encodes_around_every_tie(Codec::F16, |value| f16::from_f32_const(value).to_bits());
}

#[test]
fn bf16_rounds_to_nearest_even() {
    encodes_around_every_tie(Codec::Bf16, |value| bf16::from_f32_const(value).to_bits());
}

#[test]
fn f32_passes_untouched_both_ways() {
    let patterns = [
        0x7f80_0001,
        0xffc1_2345,
        0x8000_0000,
        0x0000_0001,
        0x3f80_0000,
    ]
    .repeat(7);
    let values: Vec<f32> = patterns.iter().copied().map(f32::from_bits).collect();
    for kernels in paths() {
        let bytes = encoded(kernels, Codec::F32, &values);
        assert_eq!(bytes[..4], [0x01, 0x00, 0x80, 0x7f], "{kernels:?}");
        assert_eq!(
            gathered(kernels, rows(Codec::F32, 35, &bytes), &[0]),
            patterns,
            "{kernels:?}"
        );
    }
}
