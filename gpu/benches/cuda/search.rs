//! Exact search against all the machine's cores, from queries on the host to results on the host.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_compute::{Cpu, Device, Matrix, Metric, Search};
use tilefeed_gpu::Gpu;

use crate::{Options, Result, on_host, verdict};

const WIDTH: usize = 128;
const K: usize = 10;

pub(crate) fn run(gpu: &Gpu, options: &Options) -> Result<()> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut draw = |rows| {
        (0..rows * WIDTH)
            .map(|_| random.random())
            .collect::<Vec<f32>>()
    };
    let rows = options.size(1_000_000, 500);
    let values = draw(rows);
    let table = Matrix::new(&values, WIDTH)?.into();
    let (cpu, resident) = (Cpu::new(), gpu.keep(table)?);

    for count in [1, 256] {
        let queries = draw(count);
        let search = Search::new(table, Matrix::new(&queries, WIDTH)?, Metric::L2, K)?;
        let (mut ids, mut found) = (vec![0; count * K], [(); 3].map(|()| vec![0.0; count * K]));
        let [on_cpu, kept, streamed] = options.rounds(|| {
            let mut time = |device: &dyn Device, nth: usize| {
                on_host(|| device.search(&search, &mut ids, &mut found[nth]))
            };
            Ok([time(&cpu, 0)?, time(&*resident, 1)?, time(gpu, 2)?])
        })?;

        let close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * a;
        if !found[1..]
            .iter()
            .all(|other| found[0].iter().zip(other).all(close))
        {
            return Err("the GPU and the CPU found different distances".into());
        }
        let ratio = on_cpu.over(&kept);
        println!("search of {rows} rows for {count}");
        println!("  kept on the GPU, ms      {}", kept.times(1e3));
        println!("  sent each time, ms       {}", streamed.times(1e3));
        println!("  on the CPU, ms           {}", on_cpu.times(1e3));
        let verdict = verdict(ratio.median() >= 10.0);
        println!("  times as fast as the CPU {ratio}; 10 is {verdict}");
    }
    Ok(())
}
