//! Matrix products, against PyTorch's, which are cuBLAS's. They have no target.

use std::io::Write;

use tilefeed_compute::{Codec, RowFormat};
use tilefeed_gpu::{Gpu, Table};

use crate::peer::{self, Peer};
use crate::{Options, Result, on_device, upload};

pub(crate) fn run(gpu: &Gpu, options: &Options, mut peer: Option<&mut Peer>) -> Result<()> {
    let (context, side) = (gpu.context(), options.size(4096_usize, 32));
    let (mut launcher, mut stream) = (gpu.launcher(), context.stream()?);
    let out = context.allocate(4 * side * side)?;
    // Values of either sign between 0.007 and 2 in every codec, since zeros draw less power.
    let value = |i: u16| i.wrapping_mul(40_503) & 0x83ff | 0x3c00;
    for (codec, halves) in [(Codec::F32, 2), (Codec::F16, 1), (Codec::Bf16, 1)] {
        let values = (0..u16::MAX).cycle().map(value).take(halves * side * side);
        let values: Vec<_> = values.collect();
        let factor = Table::new(RowFormat::new(codec, side)?, upload(context, &values)?)?;
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(bytemuck::cast_slice(&values))?;
        let order = format!("product {side} {codec} {}", file.path().display());
        let their_total = peer.as_mut().map(|peer| peer.ask(&order)).transpose()?;

        let mut multiply = |stream: &mut _| launcher.product(stream, &factor, &factor, &out);
        let [ours, theirs] = options.rounds(|| {
            let ours = on_device(&mut stream, &mut multiply)?;
            Ok([ours, peer::time(&mut peer)?])
        })?;
        let mut results = vec![0.0_f32; side * side];
        stream.read(&out, &mut results)?;
        let total: f64 = results.iter().map(|it| f64::from(it.abs())).sum();

        let work = 2e-12 * (side as f64).powi(3);
        println!("product of {side} by {side} {codec}");
        println!("  ours, TFLOP/s            {:.1}", ours.rate(work));
        if let Some(their_total) = their_total {
            // Its results are rounded to the factors' type.
            if !(0.99..1.01).contains(&(their_total / total)) {
                return Err(
                    format!("PyTorch's magnitudes add up to {their_total}, not {total}").into(),
                );
            }
            println!("  PyTorch, TFLOP/s         {:.1}", theirs.rate(work));
            println!("  times as fast as PyTorch {}", theirs.over(&ours));
        }
    }
    Ok(())
}
