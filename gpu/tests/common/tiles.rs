//! Random shapes in random small budgets: the CPU's results, and not a byte more than the budget.

use rand::Rng;
use rand::seq::IndexedRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_compute::{
    Codec, Containment, Device, Distances, Error, Gather, Graph, Haversine, Matrix, Metric, Mode,
    Order, Polygon, Product, RowFormat, Rows, Search, ShortestPaths, TopK, Usage,
};
use tilefeed_gpu::Gpu;

use super::{Outcome, encode, integers, ranks_as_cpu, same_as_cpu, seeded};
use crate::on_device;

type Random = Xoshiro256PlusPlus;

/// `case` calls its last argument once it has kept all the rows that it will.
fn sweep(cases: u64, case: impl Fn(&Gpu, &mut Random, &mut dyn FnMut()) -> Outcome<Usage>) {
    on_device(|gpu| {
        let (context, mut tiled) = (gpu.context(), 0);
        for seed in 0..cases {
            let mut rng = seeded(seed);
            let budget = rng.random_range(12 << 10..48 << 10);
            context.set_budget_bytes(budget);
            let mut before = 0;
            let mut start = || {
                context.reset_peaks();
                before = context.device_memory().used_bytes;
            };
            start();
            let usage =
                case(gpu, &mut rng, &mut start).map_err(|error| format!("seed {seed}: {error}"))?;
            let peak = context.device_memory().peak_bytes - before;
            assert!(peak <= budget, "seed {seed}: {peak} of {budget} bytes");
            tiled += u64::from(usage.steps > 2);
        }
        assert!(tiled >= cases / 3, "only {tiled} cases were cut up");
        Ok(())
    });
}

struct Stored(RowFormat, Vec<u8>);

impl Stored {
    fn new(rng: &mut Random, count: usize, width: usize) -> Outcome<Self> {
        let codec = *[Codec::F32, Codec::F16, Codec::Bf16].choose(rng).unwrap();
        Ok(Self(
            RowFormat::new(codec, width)?,
            encode(codec, &integers(rng, count * width)),
        ))
    }

    fn rows(&self) -> Rows<'_> {
        Rows::new(self.0, &self.1).unwrap()
    }
}

fn maybe_keep<'a>(gpu: &Gpu, rng: &mut Random, rows: Rows<'a>) -> Outcome<Box<dyn Device + 'a>> {
    Ok(if rng.random() {
        gpu.keep(rows)?
    } else {
        Box::new(gpu.clone())
    })
}

/// Offsets of lists that are mostly short or empty, and now and then very long.
fn offsets(rng: &mut Random, first: u32, lists: usize) -> Vec<u32> {
    let mut offsets = vec![first];
    for _ in 0..lists {
        let most = *[0, 0, 3, 3, 3, 3, 20, 20, 1500].choose(rng).unwrap();
        offsets.push(offsets[offsets.len() - 1] + rng.random_range(0..=most));
    }
    offsets
}

fn below(rng: &mut Random, limit: usize, count: u32) -> Vec<u32> {
    (0..count)
        .map(|_| rng.random_range(0..limit).try_into().unwrap())
        .collect()
}

fn sizes<const N: usize>(rng: &mut Random, limits: [usize; N]) -> [usize; N] {
    limits.map(|limit| rng.random_range(1..=limit))
}

#[test]
#[ignore = "needs a software device"]
fn gather_and_pool() {
    sweep(24, |gpu, rng, start| {
        let [count, width, bags] = sizes(rng, [400, 70, 60]);
        let (table, offsets) = (Stored::new(rng, count, width)?, offsets(rng, 5, bags));
        let picks = below(rng, count, offsets[bags] + 3);
        let weights = integers(rng, picks.len());
        let gather = Gather::new(table.0, &table.1, &picks)?;
        let pool = match rng.random_range(0..4) {
            0 => gather.pool(&offsets, Mode::Sum)?.with_weights(&weights)?,
            mode => gather.pool(&offsets, [Mode::Sum, Mode::Mean, Mode::Max][mode - 1])?,
        };
        let device = maybe_keep(gpu, rng, table.rows())?;
        start();
        same_as_cpu(&*device, vec![7.0; picks.len() * width], |on, out| {
            on.gather(&gather, out)
        })?;
        same_as_cpu(&*device, vec![7.0; bags * width], |on, out| {
            on.pool(&pool, out)
        })
    });
}

/// A GPU's own division is not rounded correctly.
#[test]
#[ignore = "needs a software device"]
fn means_have_the_cpus_bits() {
    on_device(|gpu| {
        let rng = &mut seeded(1);
        // Each bag is one row, and zeros. Values are large enough that no mean is subnormal.
        let ends = (0..300).map(|size| size * (size + 1) / 2);
        let (offsets, mut picks): (Vec<u32>, _) = (ends.collect(), vec![0; 299 * 150]);
        (offsets[..299].iter()).for_each(|&start| picks[start as usize] = 1);
        for width in [63, 64] {
            let mut values = vec![0.0; width];
            values.extend([f32::MAX, f32::NEG_INFINITY, 0.0, 1.0, 1.0_f32.next_down()]);
            values.resize_with(2 * width, || {
                f32::from_bits(rng.random_range(10 << 23..255 << 23) | rng.random::<u32>() << 31)
            });
            let rows = Rows::from(Matrix::new(&values, width)?);
            let pool =
                Gather::new(rows.format(), rows.bytes(), &picks)?.pool(&offsets, Mode::Mean)?;
            same_as_cpu(gpu, vec![7.0; 299 * width], |on, out| on.pool(&pool, out))?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a software device"]
fn distances_and_search() {
    sweep(12, |gpu, rng, start| {
        let [count, width, asked] = sizes(rng, [900, 40, 12]);
        let (table, queries) = (
            Stored::new(rng, count, width)?,
            integers(rng, asked * width),
        );
        let (queries, metric) = (
            Matrix::new(&queries, width)?,
            *[Metric::L2, Metric::Dot].choose(rng).unwrap(),
        );
        let distances = Distances::new(table.rows(), queries, metric)?;
        let search = Search::new(
            table.rows(),
            queries,
            metric,
            *[1, 10, 1000].choose(rng).unwrap(),
        )?;
        let device = maybe_keep(gpu, rng, table.rows())?;
        start();
        same_as_cpu(&*device, vec![7.0; asked * count], |on, out| {
            on.distances(&distances, out)
        })?;
        ranks_as_cpu(&*device, search.output_len(), |on, ids, out| {
            on.search(&search, ids, out)
        })
    });
}

#[test]
#[ignore = "needs a software device"]
fn top_k() {
    sweep(12, |gpu, rng, start| {
        let [lists, width] = sizes(rng, [5, 4000]);
        let scores = integers(rng, lists * width);
        let (scores, order) = (
            Matrix::new(&scores, width)?,
            *[Order::Smallest, Order::Largest].choose(rng).unwrap(),
        );
        let job = TopK::new(scores, order, *[1, 40, 5000].choose(rng).unwrap())?;
        let device = maybe_keep(gpu, rng, scores.into())?;
        start();
        ranks_as_cpu(&*device, job.output_len(), |on, ids, out| {
            on.top_k(&job, ids, out)
        })
    });
}

#[test]
#[ignore = "needs a software device"]
fn product() {
    sweep(16, |gpu, rng, start| {
        let ([rows, columns, depth], transposed) = (sizes(rng, [90, 90, 120]), rng.random());
        let left = Stored::new(rng, rows, depth)?;
        let [count, width] = if transposed {
            [columns, depth]
        } else {
            [depth, columns]
        };
        let right = Stored::new(rng, count, width)?;
        let multiply = if transposed {
            Product::transposed
        } else {
            Product::new
        };
        let job = multiply(left.rows(), right.rows())?;
        let kept = if rng.random() {
            left.rows()
        } else {
            right.rows()
        };
        let device = maybe_keep(gpu, rng, kept)?;
        start();
        same_as_cpu(&*device, vec![7.0; rows * columns], |on, out| {
            on.product(&job, out)
        })
    });
}

#[test]
#[ignore = "needs a software device"]
fn containment() {
    sweep(8, |gpu, rng, _| {
        let [vertices, points] =
            sizes(rng, [1500, 2000]).map(|count| integers(rng, 2 * count + 20));
        let polygon = Polygon::new(vertices.as_chunks().0)?;
        let points: Vec<_> = points.iter().map(|value| value * 1.125).collect();
        let job = Containment::new(&polygon, points.as_chunks().0)?;
        same_as_cpu(gpu, vec![true; job.output_len()], |on, out| {
            on.containment(&job, out)
        })
    });
}

#[test]
#[ignore = "needs a software device"]
fn shortest_paths() {
    sweep(8, |gpu, rng, _| {
        let [vertices] = sizes(rng, [200]);
        let offsets = offsets(rng, 0, vertices);
        let targets = below(rng, vertices, offsets[vertices]);
        let weights: Vec<f32> = targets.iter().map(|_| rng.random()).collect();
        let source = (0..)
            .zip(offsets.array_windows())
            .max_by_key(|(_, [a, b])| b - a)
            .unwrap()
            .0;
        let job = ShortestPaths::new(Graph::new(&offsets, &targets)?, &weights, source)?;
        same_as_cpu(gpu, vec![7.0; vertices], |on, out| {
            on.shortest_paths(&job, out)
        })
    });
}

#[test]
#[ignore = "needs a software device"]
fn a_budget_too_small_for_one_piece_is_an_error() {
    on_device(|gpu| {
        gpu.context().set_budget_bytes(1000);
        let mut metres = [7.0];
        let error = gpu.haversine(&Haversine::new(&[[0.0; 2]], &[[1.0; 2]])?, &mut metres);
        assert!(
            matches!(
                error,
                Err(Error::TooLarge {
                    available_bytes: 1000,
                    ..
                })
            ),
            "{error:?}"
        );
        assert_eq!(metres, [7.0]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a software device"]
fn threads_share_a_device() {
    on_device(|gpu| {
        gpu.context().set_budget_bytes(32 << 10);
        std::thread::scope(|scope| {
            for seed in 0..4 {
                scope.spawn(move || {
                    let rng = &mut seeded(seed);
                    let (table, picks) =
                        (Stored::new(rng, 500, 32).unwrap(), below(rng, 500, 3000));
                    let job = Gather::new(table.0, &table.1, &picks).unwrap();
                    let usage =
                        same_as_cpu(gpu, vec![7.0; 3000 * 32], |on, out| on.gather(&job, out));
                    assert!(usage.unwrap().steps > 10);
                });
            }
        });
        Ok(())
    });
}
