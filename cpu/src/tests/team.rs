//! The number of workers changes no bit.

use std::{vec, vec::Vec};

use proptest::{collection::vec as vec_of, prelude::*, sample::select};
use tilefeed_core::host::Team;

use super::{
    DIRT, MODES, bits,
    parity::{Fill, config},
    paths, pooled, rows,
};
use crate::{Bags, Codec, Error, Kernels, Mode};

/// Wide enough that a few dozen picks are worth several workers.
const WIDTH: usize = 4099;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..config() })]

    #[test]
    fn any_team_gives_the_bits_of_one_thread(
        workers in 1..=7usize,
        picks in vec_of(0..5u32, 120),
        mut offsets in vec_of(0..=120u32, 1..20),
        mode in select(&MODES[..]),
        weighted: bool,
    ) {
        offsets.sort_unstable();
        let table = Fill::Ordinary.values(Codec::F32, 5 * WIDTH, 0);
        let weights = Fill::Ordinary.floats(picks.len(), 1);
        let rows = rows(Codec::F32, WIDTH, &table);
        let mut bags = Bags::new(&picks, &offsets);
        if weighted && mode == Mode::Sum {
            bags = bags.weights(&weights);
        }

        let mut team = Team::with_workers(workers).unwrap();
        let mut out = vec![DIRT; (offsets.len() - 1) * WIDTH];
        Kernels::best().pool_on(&mut team, rows, bags, mode, &mut out).unwrap();
        prop_assert!(bits(&out) == pooled(Kernels::scalar(), rows, bags, mode));
    }
}

#[test]
fn a_bad_pick_in_the_last_share_stops_every_worker() {
    let table = vec![0; 4 * WIDTH];
    let picks: Vec<u32> = (0..100).map(|position| position / 99).collect();
    let bags = Bags::new(&picks, &[0, 50, 100]);
    let mut team = Team::with_workers(2).unwrap();
    let mut out = vec![DIRT; 2 * WIDTH];

    let error = Kernels::best().pool_on(
        &mut team,
        rows(Codec::F32, WIDTH, &table),
        bags,
        Mode::Sum,
        &mut out,
    );
    assert_eq!(
        error,
        Err(Error::PickOutOfRange {
            position: 99,
            pick: 1,
            rows: 1
        })
    );
    assert_eq!(bits(&out), [DIRT.to_bits(); 2 * WIDTH]);
}

#[test]
fn a_bad_pick_is_found_in_whichever_share_of_a_long_check() {
    const PICKS: u32 = 100_003;
    let table = [0; 8];
    let mut team = Team::with_workers(3).unwrap();
    for kernels in paths() {
        for (position, pick) in [(1, 2), (50_000, 1 << 31), (PICKS as usize - 1, u32::MAX)] {
            let mut picks = vec![1; PICKS as usize];
            picks[position] = pick;
            let (rows, bags) = (rows(Codec::F32, 1, &table), Bags::new(&picks, &[1, PICKS]));
            let mut out = [DIRT];
            let error = kernels.pool_on(&mut team, rows, bags, Mode::Sum, &mut out);
            assert_eq!(
                error,
                Err(Error::PickOutOfRange {
                    position,
                    pick,
                    rows: 2
                })
            );
            assert_eq!(bits(&out), [DIRT.to_bits()]);
        }
    }
}
