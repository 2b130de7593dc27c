//! Times an operation on work of a size that suits the device.

use std::fmt;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed::Mode;
use tilefeed::compute::{
    BreadthFirst, Containment, Device, Distances, Error, Fault, Gather, Graph, Haversine, Matrix,
    Metric, Operation, Order, Polygon, Product, Rows, Search, ShortestPaths, TopK, Usage,
};

const LONG_ENOUGH: Duration = Duration::from_millis(20);
/// Rows, vertices, or sixteenths of the other things. The largest table is 128 MiB.
const SIZES: [usize; 6] = [1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18];
const WIDTH: usize = 128;
const QUERIES: usize = 64;
const K: usize = 10;
const BAG: usize = 32;
const DEGREE: usize = 8;

pub(super) struct Speed {
    pub(super) per_second: f64,
    pub(super) unit: &'static str,
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M")];
        let prefix = prefixes
            .into_iter()
            .find(|&(scale, _)| self.per_second >= scale);
        let (scale, prefix) = prefix.unwrap_or((1e3, "k"));
        write!(
            f,
            "{:6.1} {prefix} {}/s",
            self.per_second / scale,
            self.unit
        )
    }
}

/// The rate of the largest size that was reached. `None` if there is no work for `operation`.
pub(super) fn measure(device: &dyn Device, operation: Operation) -> Result<Option<Speed>, Error> {
    let mut speed = None;
    for size in SIZES {
        let random = Xoshiro256PlusPlus::seed_from_u64(0);
        let (time, items, unit) = match (Work {
            device,
            size,
            random,
        })
        .time(operation)
        {
            Ok(Some(timed)) => timed,
            Ok(None) | Err(Error::Unsupported { .. } | Error::TooLarge { .. }) => break,
            // A small or busy device is not a wrong one.
            Err(error) if speed.is_some() && error.fault() == Some(Fault::OutOfMemory) => break,
            Err(error) => return Err(error),
        };
        let per_second = items as f64 / time.as_secs_f64();
        speed = Some(Speed { per_second, unit });
        if time >= LONG_ENOUGH {
            break;
        }
    }
    Ok(speed)
}

/// The least time of three calls, since the first may have to load a kernel or fault pages in.
fn best(mut call: impl FnMut() -> Result<Usage, Error>) -> Result<Duration, Error> {
    (0..3).try_fold(Duration::MAX, |least, _| {
        let started = Instant::now();
        call().map(|_| least.min(started.elapsed()))
    })
}

/// How long a call took, and how many of what it dealt with.
type Timed = (Duration, usize, &'static str);

struct Work<'a> {
    device: &'a dyn Device,
    size: usize,
    random: Xoshiro256PlusPlus,
}

impl Work<'_> {
    fn time(mut self, operation: Operation) -> Result<Option<Timed>, Error> {
        let timed = match operation {
            Operation::Gather => self.on_table(Self::gather),
            Operation::Pool => self.on_table(Self::pool),
            Operation::Distances => self.on_table(Self::distances),
            Operation::Search => self.on_table(Self::search),
            Operation::TopK => self.top_k(),
            Operation::Product => self.product(),
            Operation::Haversine => self.haversine(),
            Operation::Containment => self.containment(),
            Operation::BreadthFirst => self.graph(false),
            Operation::ShortestPaths => self.graph(true),
            _ => return Ok(None),
        };
        timed.map(Some)
    }

    /// From 0 to 1.
    fn values(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.random.random()).collect()
    }

    /// Rows or vertices.
    fn picks(&mut self, count: usize) -> Vec<u32> {
        let limit = u32::try_from(self.size).unwrap_or(u32::MAX);
        (0..count)
            .map(|_| self.random.random_range(0..limit))
            .collect()
    }

    fn on_table(
        &mut self,
        time: fn(&mut Self, &dyn Device, Rows) -> Result<Timed, Error>,
    ) -> Result<Timed, Error> {
        let values = self.values(self.size * WIDTH);
        let rows = Matrix::new(&values, WIDTH)?.into();
        match self.device.keep(rows) {
            Ok(keeping) => time(self, &*keeping, rows),
            Err(Error::Unsupported { .. }) => time(self, self.device, rows),
            Err(error) => Err(error),
        }
    }

    fn gather(&mut self, device: &dyn Device, rows: Rows) -> Result<Timed, Error> {
        let picks = self.picks(self.size / 4);
        let job = Gather::new(rows.format(), rows.bytes(), &picks)?;
        let mut output = vec![0.0; picks.len() * WIDTH];
        Ok((
            best(|| device.gather(&job, &mut output))?,
            picks.len(),
            "rows",
        ))
    }

    fn pool(&mut self, device: &dyn Device, rows: Rows) -> Result<Timed, Error> {
        let (picks, bags) = (self.picks(self.size), self.size / BAG);
        let offsets: Vec<_> = (0..).step_by(BAG).take(bags + 1).collect();
        let job = Gather::new(rows.format(), rows.bytes(), &picks)?.pool(&offsets, Mode::Sum)?;
        let mut output = vec![0.0; bags * WIDTH];
        Ok((
            best(|| device.pool(&job, &mut output))?,
            picks.len(),
            "rows",
        ))
    }

    fn distances(&mut self, device: &dyn Device, rows: Rows) -> Result<Timed, Error> {
        let queries = self.values(QUERIES * WIDTH);
        let job = Distances::new(rows, Matrix::new(&queries, WIDTH)?, Metric::L2)?;
        let mut output = vec![0.0; job.output_len()];
        Ok((
            best(|| device.distances(&job, &mut output))?,
            job.output_len(),
            "pairs",
        ))
    }

    fn search(&mut self, device: &dyn Device, rows: Rows) -> Result<Timed, Error> {
        let queries = self.values(QUERIES * WIDTH);
        let job = Search::new(rows, Matrix::new(&queries, WIDTH)?, Metric::L2, K)?;
        let (mut ids, mut distances) = ([0; QUERIES * K], [0.0; QUERIES * K]);
        let time = best(|| device.search(&job, &mut ids, &mut distances))?;
        Ok((time, QUERIES * self.size, "pairs"))
    }

    fn top_k(&mut self) -> Result<Timed, Error> {
        let values = self.values(QUERIES * self.size);
        let job = TopK::new(Matrix::new(&values, self.size)?, Order::Largest, K)?;
        let (mut ids, mut scores) = ([0; QUERIES * K], [0.0; QUERIES * K]);
        let time = best(|| self.device.top_k(&job, &mut ids, &mut scores))?;
        Ok((time, values.len(), "scores"))
    }

    fn product(&mut self) -> Result<Timed, Error> {
        let side = 4 * self.size.isqrt();
        let values = self.values(side * side);
        let square = Matrix::new(&values, side)?.into();
        let (job, mut output) = (Product::new(square, square)?, vec![0.0; values.len()]);
        let time = best(|| self.device.product(&job, &mut output))?;
        Ok((time, side.saturating_pow(3).saturating_mul(2), "flop"))
    }

    fn haversine(&mut self) -> Result<Timed, Error> {
        let values = self.values(2 * 16 * self.size);
        let job = Haversine::new(&[[48.0, 11.0]], values.as_chunks().0)?;
        let mut metres = vec![0.0; job.output_len()];
        Ok((
            best(|| self.device.haversine(&job, &mut metres))?,
            job.output_len(),
            "pairs",
        ))
    }

    fn containment(&mut self) -> Result<Timed, Error> {
        let (vertices, points) = (self.values(2 * 64), self.values(2 * 16 * self.size));
        let polygon = Polygon::new(vertices.as_chunks().0)?;
        let job = Containment::new(&polygon, points.as_chunks().0)?;
        let mut inside = vec![false; job.output_len()];
        Ok((
            best(|| self.device.containment(&job, &mut inside))?,
            job.output_len(),
            "points",
        ))
    }

    fn graph(&mut self, weighted: bool) -> Result<Timed, Error> {
        let offsets: Vec<_> = (0..).step_by(DEGREE).take(self.size + 1).collect();
        let (targets, weights) = (
            self.picks(DEGREE * self.size),
            self.values(DEGREE * self.size),
        );
        let graph = Graph::new(&offsets, &targets)?;
        let time = if weighted {
            let (job, mut lengths) = (
                ShortestPaths::new(graph, &weights, 0)?,
                vec![0.0; self.size],
            );
            best(|| self.device.shortest_paths(&job, &mut lengths))?
        } else {
            let (job, mut hops) = (BreadthFirst::new(graph, 0)?, vec![0; self.size]);
            best(|| self.device.breadth_first(&job, &mut hops))?
        };
        Ok((time, targets.len(), "edges"))
    }
}
