//! Any tables, placements, cache size and I/O back end give the bits of a plain reference.

use half::{bf16, f16};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng as _, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use tilefeed::plan::Placement;
use tilefeed::{
    Codec, Lookup, Mode, Output, Packer, ReaderOptions, RowFormat, StoreOptions, Table,
};

use crate::support::{backends, folder, write_npy};

#[derive(Clone, Debug)]
struct Shape {
    codec: Codec,
    width: usize,
    rows: u32,
    placed: bool,
}

fn shape() -> impl Strategy<Value = Shape> {
    let codec = select(&[Codec::F32, Codec::F16, Codec::Bf16][..]);
    let width = prop_oneof![4 => 1..100_usize, 2 => 100..1100_usize, 1 => 1020..5000_usize];
    (codec, width, 1..400_u32, prop::bool::weighted(0.75)).prop_map(
        |(codec, width, rows, placed)| Shape {
            codec,
            width,
            rows,
            placed,
        },
    )
}

/// The stored bytes and the values that they stand for. Magnitudes vary, so that adding in
/// another order would round differently.
fn contents(shape: &Shape, random: &mut Random) -> (Vec<u8>, Vec<f32>) {
    let mut bytes = Vec::new();
    let mut value = |_| {
        let value = random.random_range(-1.0..1.0_f32) * 2_f32.powi(random.random_range(-16..12));
        let (stored, exact) = match shape.codec {
            Codec::F16 => (
                f16::from_f32(value).to_le_bytes(),
                f16::from_f32(value).to_f32(),
            ),
            Codec::Bf16 => (
                bf16::from_f32(value).to_le_bytes(),
                bf16::from_f32(value).to_f32(),
            ),
            _ => {
                bytes.extend(value.to_le_bytes());
                return value;
            }
        };
        bytes.extend(stored);
        exact
    };
    let values = (0..shape.rows as usize * shape.width)
        .map(&mut value)
        .collect();
    (bytes, values)
}

/// Pages of any fill, replicas of any rows, any pinned rows, and perhaps not all of the table.
fn placement(rows: u32, rows_per_page: usize, random: &mut Random) -> Placement {
    let rows = if random.random() {
        rows
    } else {
        random.random_range(1..=rows)
    };
    let mut ids: Vec<_> = (0..rows).collect();
    ids.shuffle(random);
    let mut pages: Vec<_> = ids
        .chunks(random.random_range(1..=rows_per_page))
        .map(Vec::from)
        .collect();
    for _ in 0..random.random_range(0..40) {
        let fill = random.random_range(1..=rows_per_page);
        pages.push(ids.choose_multiple(random, fill).copied().collect());
    }
    let mut copies = vec![Vec::new(); ids.len()];
    for (page, on_page) in (0..).zip(&pages) {
        on_page
            .iter()
            .for_each(|&row| copies[row as usize].push(page));
    }
    let share = *[0.0, 0.0, 0.2, 1.0].choose(random).unwrap();
    let pinned: Vec<_> = (0..rows).filter(|_| random.random_bool(share)).collect();
    Placement::from_copies(copies, pinned).unwrap()
}

struct Query {
    table: usize,
    ids: Vec<u32>,
    offsets: Vec<u32>,
    mode: Option<Mode>,
    weights: Option<Vec<f32>>,
    padding: Option<u32>,
}

impl Query {
    fn new(shapes: &[Shape], random: &mut Random) -> Self {
        let table = random.random_range(0..shapes.len());
        let len = random.random_range(0..60);
        let ids: Vec<_> = (0..len)
            .map(|_| random.random_range(0..shapes[table].rows))
            .collect();
        let mut offsets = vec![0, len];
        offsets.extend((0..random.random_range(0..8)).map(|_| random.random_range(0..=len)));
        offsets.sort_unstable();
        let mode = *[None, Some(Mode::Sum), Some(Mode::Mean), Some(Mode::Max)]
            .choose(random)
            .unwrap();
        let weighted = mode == Some(Mode::Sum) && random.random();
        let weights = weighted.then(|| (0..len).map(|_| random.random_range(-3.0..3.0)).collect());
        let padding = ids.choose(random).copied().filter(|_| random.random());
        Self {
            table,
            ids,
            offsets,
            mode,
            weights,
            padding,
        }
    }

    fn lookup<'a>(&'a self, tables: &'a [Table]) -> Lookup<'a> {
        let mut lookup = match self.mode {
            Some(mode) => Lookup::pool(&tables[self.table], &self.ids, &self.offsets, mode),
            None => Lookup::gather(&tables[self.table], &self.ids),
        };
        if let Some(weights) = &self.weights {
            lookup = lookup.weights(weights);
        }
        self.padding
            .map_or(lookup, |id| lookup.padding_id(id.into()))
    }

    /// One value at a time, sharing no code with the product.
    fn answer(&self, table: &[f32], width: usize) -> Vec<f32> {
        let bags: Vec<_> = match self.mode {
            Some(_) => self
                .offsets
                .windows(2)
                .map(|bag| bag[0] as usize..bag[1] as usize)
                .collect(),
            None => (0..self.ids.len()).map(|at| at..at + 1).collect(),
        };
        let cells = bags
            .into_iter()
            .flat_map(|bag| (0..width).map(move |column| (bag.clone(), column)));
        let cell = |(bag, column): (std::ops::Range<usize>, usize)| {
            let terms = bag
                .filter(|&at| Some(self.ids[at]) != self.padding)
                .map(|at| {
                    let weight = self.weights.as_ref().map_or(1.0, |weights| weights[at]);
                    weight * table[self.ids[at] as usize * width + column]
                });
            let sum = terms.clone().fold(0.0, |sum, term| sum + term);
            match self.mode {
                Some(Mode::Sum) => sum,
                Some(Mode::Mean) => sum / terms.count().max(1) as f32,
                _ => terms
                    .reduce(|best, term| if term > best { term } else { best })
                    .unwrap_or(0.0),
            }
        };
        cells.map(cell).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_route_gives_the_references_bits(
        shapes in prop::collection::vec(shape(), 1..=3),
        page_bytes in select(&[4096_usize, 4096, 16384][..]),
        cache_bytes in prop_oneof![Just(0), 1..60_000_usize, Just(64 << 20)],
        backend in select(backends()),
        depth in select(&[1_usize, 3, 128][..]),
        drives in select(&["@0", "@0", "stripe:@0,@1,@2", "mirror:@0,@1"][..]),
        progress_thread: bool,
        seed: u64,
    ) {
        let (folder, random) = (folder(), &mut Random::seed_from_u64(seed));
        let packer = Packer::new().page_bytes(page_bytes).window_bytes(1);
        let (mut values, mut inputs) = (Vec::new(), Vec::new());
        for (number, shape) in shapes.iter().enumerate() {
            let format = RowFormat::new(shape.codec, shape.width).unwrap();
            let (bytes, exact) = contents(shape, random);
            let source = write_npy(&folder.path().join(format!("{number}.npy")), format, &bytes);
            let rows_per_page = packer.rows_per_page(format).unwrap() as usize;
            inputs.push((source, shape.placed.then(|| placement(shape.rows, rows_per_page, random))));
            values.push(exact);
        }
        let path = drives.replace('@', &format!("{}/drive", folder.path().display()));
        let packer = inputs.iter().fold(packer, |packer, (source, at)| packer.table(source, at.as_ref()));
        packer.write(&path, |_, _| {}).unwrap();

        let store = StoreOptions::new().cache_bytes(cache_bytes).io(backend).open(&path).unwrap();
        prop_assert!(store.cache_bytes() <= cache_bytes);
        let found = store.verify(|_, _| {}).unwrap();
        prop_assert!(found.is_sound());
        let tables: Vec<_> = store.tables().collect();
        let options = ReaderOptions::new().depth(depth).progress_thread(progress_thread);
        let mut reader = options.open(&store).unwrap();

        for _round in 0..3 {
            let mut flying: Vec<_> = (0..4).map(|_| {
                let batch: Vec<_> = (0..random.random_range(1..4)).map(|_| Query::new(&shapes, random)).collect();
                let lookups: Vec<_> = batch.iter().map(|query| query.lookup(&tables)).collect();
                let answer = |query: &Query| query.answer(&values[query.table], shapes[query.table].width);
                (reader.submit(&lookups).unwrap(), batch.iter().flat_map(answer).collect::<Vec<_>>())
            }).collect();
            flying.shuffle(random);
            for (ticket, expected) in flying {
                let (mut wide, mut narrow) = (vec![f32::NAN; expected.len()], vec![7; expected.len()]);
                let (output, bits): (_, fn(f32) -> u32) = match random.random_range(0..4) {
                    0 => (Output::F16(&mut narrow), |value| f16::from_f32(value).to_bits().into()),
                    1 => (Output::Bf16(&mut narrow), |value| bf16::from_f32(value).to_bits().into()),
                    _ => (Output::F32(&mut wide), f32::to_bits),
                };
                let is_wide = matches!(output, Output::F32(_));
                reader.wait(ticket, output).unwrap();
                for (at, &value) in expected.iter().enumerate() {
                    let got = if is_wide { wide[at].to_bits() } else { narrow[at].into() };
                    prop_assert_eq!(got, bits(value), "value {} should be {}", at, value);
                }
            }
        }
    }
}
