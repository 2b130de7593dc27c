//! Sums of random rows, from a table far larger than the cache, against a copy within the device
//! and against PyTorch.

use std::io::Write;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_compute::{Codec, Mode, RowFormat};
use tilefeed_gpu::{Bags, Gpu, Table};

use crate::peer::{self, Peer};
use crate::{Options, Result, on_device, upload, verdict};

const WIDTH: usize = 128;
const BAG: usize = 32;
/// The table counts round this, so that every sum is exact and `peer.py` can make it too.
const PERIOD: u8 = 251;

pub(crate) fn run(gpu: &Gpu, options: &Options, mut peer: Option<&mut Peer>) -> Result<()> {
    let (rows, bags) = options.size((4_000_000_u32, 65_536), (100, 8));
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    let picks: Vec<_> = (0..bags * BAG)
        .map(|_| random.random_range(0..rows))
        .collect();
    let offsets: Vec<u32> = (0..).step_by(BAG).take(bags + 1).collect();
    let values = (0..PERIOD)
        .cycle()
        .take(rows as usize * WIDTH)
        .map(f32::from);
    let values: Vec<_> = values.collect();

    let context = gpu.context();
    let (mut launcher, mut stream) = (gpu.launcher(), context.stream()?);
    let (stored, copy) = (
        upload(context, &values)?,
        context.allocate(4 * values.len())?,
    );
    let table = Table::new(RowFormat::new(Codec::F32, WIDTH)?, stored.clone())?;
    let inputs = [upload(context, &picks)?, upload(context, &offsets)?];
    let (all, out) = (
        Bags::new(&inputs[0], &inputs[1]),
        context.allocate(4 * bags * WIDTH)?,
    );
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytemuck::cast_slice(&picks))?;
    let order = format!(
        "pool {rows} {WIDTH} {BAG} {PERIOD} {}",
        file.path().display()
    );
    let their_total = peer.as_mut().map(|peer| peer.ask(&order)).transpose()?;
    let [ours, copying, theirs] = options.rounds(|| {
        Ok([
            on_device(&mut stream, |s| {
                launcher.pool(s, &table, all, Mode::Sum, &out)
            })?,
            on_device(&mut stream, |s| s.copy(&stored, &copy))?,
            peer::time(&mut peer)?,
        ])
    })?;

    let mut sums = vec![0.0_f32; bags * WIDTH];
    stream.read(&out, &mut sums)?;
    let cell = |i: usize| {
        let bag = picks[i / WIDTH * BAG..][..BAG].iter();
        bag.map(|&row| values[row as usize * WIDTH + i % WIDTH])
            .sum::<f32>()
    };
    if !sums.iter().copied().eq((0..bags * WIDTH).map(cell)) {
        return Err("the GPU's sums are wrong".into());
    }

    let total: f64 = sums.into_iter().map(f64::from).sum();
    if let Some(theirs) = their_total.filter(|&theirs| theirs != total) {
        return Err(format!("PyTorch's sums add up to {theirs}, not {total}").into());
    }

    // Both count what is read and what is written.
    let moved = picks.len() * 4 * WIDTH + inputs[0].len() + inputs[1].len() + out.len();
    let rate = ours.rate(1e-9 * moved as f64);
    let limit = copying.rate(2e-9 * stored.len() as f64);
    let share = rate.over(&limit);
    println!("pooling {bags} bags of {BAG}");
    println!("  ours, ms                 {}", ours.times(1e3));
    println!("  ours, GB/s               {rate:.0}");
    println!("  a copy, GB/s             {limit:.0}");
    let met = verdict(share.median() >= 0.8);
    println!("  share of the copy's      {share}; 0.8 is {met}");
    if peer.is_some() {
        let ratio = theirs.over(&ours);
        println!("  PyTorch, ms              {}", theirs.times(1e3));
        let met = verdict(ratio.median() > 1.0);
        println!("  times as fast as PyTorch {ratio}; 1 is {met}");
    }
    Ok(())
}
