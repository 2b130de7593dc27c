//! The targets for a machine with an NVIDIA GPU, each as a ratio to its peer in the same run.
//!
//! `cargo bench -p tilefeed-gpu --features cuda --bench cuda -- [--python PATH] [--small]`
//!
//! `--python` names an interpreter with PyTorch. `--small` shrinks the work, to try the command.

mod launch;
mod peer;
mod pool;
mod product;
mod rounds;
mod search;

use std::env;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use tilefeed_compute::driver::{Buffer, Context, Stream};
use tilefeed_gpu::cuda::Library;

use crate::peer::Peer;
use crate::rounds::Rounds;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Options {
    python: String,
    small: bool,
}

impl Options {
    fn parse() -> Result<Self> {
        let (mut python, mut small) = ("python3".to_owned(), false);
        let mut arguments = env::args().skip(1);
        while let Some(argument) = arguments.next() {
            match &*argument {
                "--python" => python = arguments.next().ok_or("--python needs a path")?,
                "--small" => small = true,
                "--bench" => {}
                _ => return Err(format!("unknown argument {argument}").into()),
            }
        }
        Ok(Self { python, small })
    }

    fn size<T>(&self, full: T, small: T) -> T {
        if self.small { small } else { full }
    }

    /// Several measurements that take turns, after a round to warm up.
    fn rounds<const N: usize>(
        &self,
        mut round: impl FnMut() -> Result<[Duration; N]>,
    ) -> Result<[Rounds; N]> {
        round()?;
        let rounds = (0..self.size(21, 1)).map(|_| round());
        let rounds: Vec<_> = rounds.collect::<Result<_>>()?;
        Ok(std::array::from_fn(|nth| {
            rounds.iter().map(|it| it[nth].as_secs_f64()).collect()
        }))
    }
}

fn on_host<T, E>(work: impl FnOnce() -> std::result::Result<T, E>) -> Result<Duration>
where
    E: Into<Box<dyn std::error::Error>>,
{
    let start = Instant::now();
    work().map_err(Into::into)?;
    Ok(start.elapsed())
}

/// Several runs hide the time that the first takes to reach the device.
const REPEATS: u32 = 10;

fn on_device(
    stream: &mut Stream,
    mut work: impl FnMut(&mut Stream) -> std::result::Result<(), tilefeed_compute::Error>,
) -> Result<Duration> {
    let start = stream.record_timed()?;
    (0..REPEATS).try_for_each(|_| work(stream))?;
    Ok(stream.record_timed()?.since(&start)? / REPEATS)
}

fn upload<T: bytemuck::Pod>(context: &Context, values: &[T]) -> Result<Buffer> {
    let buffer = context.allocate(size_of_val(values))?;
    context.stream()?.write(values, &buffer)?;
    Ok(buffer)
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn run() -> Result<()> {
    let options = Options::parse()?;
    let cuda = Library::installed()?.open(0)?;
    let (gpu, facts) = (cuda.gpu()?, cuda.context().facts()?);
    println!("{}, {}", facts.model, facts.driver.unwrap_or_default());
    if options.small {
        println!("--small only tries the command: the times below mean nothing");
    }
    search::run(&gpu, &options)?;
    launch::run(&cuda, &options)?;
    let mut peer = Peer::start(&options)
        .inspect_err(|error| println!("PyTorch is skipped, and --python can name it: {error}"))
        .ok();
    pool::run(&gpu, &options, peer.as_mut())?;
    product::run(&gpu, &options, peer.as_mut())
}

fn main() -> ExitCode {
    let Err(error) = run() else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
