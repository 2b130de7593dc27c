//! Every path gives the reference's bits.

use std::{vec, vec::Vec};

use proptest::{
    collection::vec as vec_of,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use super::{CODECS, DIRT, MODES, bits, encoded, gathered, paths, pooled, rows};
use crate::{Bags, Codec, Kernels, Mode};

const ROWS: u32 = 9;

pub(super) fn config() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(0x7113_feed),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Zeros, subnormals, the largest values, infinities and NaNs, as f32, f16 and bf16 store them.
const SPECIALS: [(u32, u16, u16); 7] = [
    (0x0000_0000, 0x0000, 0x0000),
    (0x0000_0001, 0x0001, 0x0001),
    (0x007f_ffff, 0x03ff, 0x007f),
    (0x7f7f_ffff, 0x7bff, 0x7f7f),
    (0x7f80_0000, 0x7c00, 0x7f80),
    (0x7f80_0001, 0x7c01, 0x7f81),
    (0x7fc1_2345, 0x7e45, 0x7fc5),
];

/// What a table holds. Random bits alone would drown most sums in one huge value or a NaN.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fill {
    Ordinary,
    Special,
    AnyBits,
}

impl Fill {
    pub(super) fn values(self, codec: Codec, count: usize, mut seed: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        for _ in 0..count {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let random = (seed >> 32) as u32;
            let (single, half, brain) = SPECIALS[random as usize % SPECIALS.len()];
            let sign = random >> 31;
            let stored = match (self, codec) {
                (Self::AnyBits, _) => random,
                // Magnitudes from 1/8 to 2.
                (Self::Ordinary, Codec::F32) => random & 0x81ff_ffff | 0x3e00_0000,
                (Self::Ordinary, Codec::F16) => random & 0x8fff | 0x3000,
                (Self::Ordinary, Codec::Bf16) => random & 0x81ff | 0x3e00,
                (Self::Special, Codec::F32) => single | sign << 31,
                (Self::Special, Codec::F16) => u32::from(half) | sign << 15,
                (Self::Special, Codec::Bf16) => u32::from(brain) | sign << 15,
                _ => unreachable!("{codec} is quantised"),
            };
            bytes.extend(&stored.to_le_bytes()[..codec.unit().1]);
        }
        bytes
    }

    pub(super) fn floats(self, count: usize, seed: u64) -> Vec<f32> {
        let bytes = self.values(Codec::F32, count, seed);
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&le| f32::from_le_bytes(le))
            .collect()
    }
}

fn fills() -> impl Strategy<Value = Fill> {
    select(&[Fill::Ordinary, Fill::Special, Fill::AnyBits][..])
}

/// Compares gathering, each mode, and a weighted sum.
pub(super) fn compare(rows: crate::Rows<'_>, bags: Bags<'_>, weights: &[f32]) {
    let results = |kernels| {
        let [sum, mean, max] = MODES.map(|mode| pooled(kernels, rows, bags, mode));
        let weighted = pooled(kernels, rows, bags.weights(weights), Mode::Sum);
        let gather = gathered(kernels, rows, bags.picks);
        [
            ("sum", sum),
            ("mean", mean),
            ("max", max),
            ("weighted", weighted),
            ("gather", gather),
        ]
    };
    let expected = results(Kernels::scalar());
    for kernels in paths() {
        for (actual, expected) in results(kernels).iter().zip(&expected) {
            assert_eq!(actual, expected, "{kernels:?}, {rows:?}");
        }
    }
}

#[test]
fn every_width_up_to_three_of_the_widest_tiles() {
    let bags = Bags::new(&[8, 0, 3, 8, 5, 1], &[0, 1, 1, 4, 6]);
    let weights = Fill::Ordinary.floats(6, 0);
    for codec in CODECS {
        for width in (1..=3 * 256 + 1).chain([8960]) {
            let table = Fill::Ordinary.values(codec, ROWS as usize * width, width as u64);
            compare(
                rows(codec, width, &table.into_boxed_slice()),
                bags,
                &weights,
            );
        }
    }
}

/// The vector loop changes course where too few picks are left to prefetch one.
#[test]
fn a_bag_may_end_at_any_distance_from_the_last_pick() {
    let picks: Vec<u32> = (0..80).map(|position| position * 7 % ROWS).collect();
    let weights = Fill::Ordinary.floats(picks.len(), 0);
    for width in [16, 100, 260] {
        let table = Fill::Ordinary.values(Codec::F32, ROWS as usize * width, 1);
        for cut in 0..=80 {
            let offsets = [0, cut, 80];
            compare(
                rows(Codec::F32, width, &table),
                Bags::new(&picks, &offsets),
                &weights,
            );
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_table_and_bags(
        codec in select(&CODECS[..]),
        width in prop_oneof![1..=40usize, 1..=600usize],
        misalignment in 0..64usize,
        (fill, weight_fill, seed) in (fills(), fills(), any::<u64>()),
        (row_count, picks, mut offsets) in (1..80u32, 0..80u32).prop_flat_map(|(rows, picks)| {
            (Just(rows as usize), vec_of(0..rows, picks as usize), vec_of(0..=picks, 1..12))
        }),
    ) {
        offsets.sort_unstable();
        // The rows end where the allocation does, so that a sanitizer sees any read past them.
        let table = [vec![0; misalignment], fill.values(codec, row_count * width, seed)].concat();
        let weights = weight_fill.floats(picks.len(), !seed);
        compare(rows(codec, width, &table[misalignment..]), Bags::new(&picks, &offsets), &weights);
    }

    #[test]
    fn any_values_encode_alike(
        codec in select(&CODECS[..]),
        (fill, count, seed) in (fills(), 0..200usize, any::<u64>()),
        misalignment in 0..64usize,
    ) {
        let values = fill.floats(count, seed);
        let expected = encoded(Kernels::scalar(), codec, &values);
        for kernels in paths() {
            let mut out = vec![0xa5; misalignment + expected.len()];
            kernels.encode(codec, &values, &mut out[misalignment..]).unwrap();
            prop_assert_eq!(&out[misalignment..], &expected, "{:?}", kernels);
        }
    }

    #[test]
    fn any_arguments_are_served_or_refused(
        picks in vec_of(0..=ROWS, 0..6),
        offsets in vec_of(0..7u32, 0..4),
        mode in select(&MODES[..]),
    ) {
        let table = Fill::Ordinary.values(Codec::F16, ROWS as usize * 20, 0);
        let valid = offsets.is_sorted()
            && offsets.last().is_some_and(|&end| {
                let covered = picks.get(offsets[0] as usize..end as usize);
                covered.is_some_and(|picks| !picks.contains(&ROWS))
            });
        for kernels in paths() {
            let mut out = vec![DIRT; offsets.len().saturating_sub(1) * 20];
            let bags = Bags::new(&picks, &offsets);
            let result = kernels.pool(rows(Codec::F16, 20, &table), bags, mode, &mut out);
            prop_assert_eq!(result.is_ok(), valid);
            prop_assert!(bits(&out).iter().all(|&bits| (bits != DIRT.to_bits()) == valid));
        }
    }
}
