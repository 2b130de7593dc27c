//! Ready-made codelets.
//!
//! Those for embedding rows are generated for one [`RowFormat`], so that strides are immediates.
//! Its codec is `f32` or `f16`, and its width is even, since a tile computes on pairs. Their
//! output is always `f32`. Nothing on the tile checks a pick.

mod gather;
mod pool;

use alloc::format;
use alloc::string::String;

use tilefeed_core::{Join, Start};
#[doc(hidden)]
pub use tilefeed_cpu::{Codec, Mode, RowFormat};

pub use self::gather::gather;
pub use self::pool::{SHARE_WORDS, pool, shares, weighted_sum};
use crate::builder::{Builder, F16x2, F32x2, Field, Held, Job, Ptr, Value, Worker};
use crate::{Codelet, Element, Error, F16};

/// An `rpt` covers a row, and its count has 16 bits.
const PAIRS_MAX: u32 = 0xffff;

/// The example from ipu-thread-sync: each worker writes `output[id] = id * 42.0`.
pub fn times_42() -> Codelet {
    let mut builder = Builder::new("Times42");
    let output = builder.output::<f32>("output");
    let job = builder.job("multiply", |worker| {
        let id = worker.id();
        worker.store(worker.field(output), id, worker.to_f32(id) * 42.0);
    });
    run_once(builder, job).expect("it has no parameter to be wrong")
}

fn run_once(builder: Builder, job: Job) -> Result<Codelet, Error> {
    builder.build(|supervisor| supervisor.start_on_all_workers(job).sync_all_workers())
}

/// Two neighbouring values of a row, as they are stored.
trait Pair: Held<Worker> + Sized {
    type Element: Element;
    const BYTES: u32;

    fn widen(pair: Value<'_, Self>) -> Value<'_, F32x2>;
}

impl Pair for F32x2 {
    type Element = f32;
    const BYTES: u32 = 8;

    fn widen(pair: Value<'_, Self>) -> Value<'_, F32x2> {
        pair
    }
}

impl Pair for F16x2 {
    type Element = F16;
    const BYTES: u32 = 4;

    fn widen(pair: Value<'_, Self>) -> Value<'_, F32x2> {
        pair.widen()
    }
}

/// The fields that every embedding codelet has.
struct Table<P: Pair> {
    rows: Field<Ptr<P::Element>>,
    picks: Field<Ptr<u32>>,
    output: Field<Ptr<f32>>,
    /// In a row.
    pairs: u32,
}

impl<P: Pair> Table<P> {
    fn start(operation: &str, format: RowFormat) -> Result<(Builder, Self), Error> {
        let (codec, width) = (format.codec(), format.width());
        let name = format!("{operation}_{codec}x{width}");
        let pairs = u32::try_from(width / 2).unwrap_or(u32::MAX);
        if !matches!(codec, Codec::F32 | Codec::F16) || width % 2 == 1 || pairs > PAIRS_MAX {
            let widest = 2 * PAIRS_MAX;
            let cause = format!("rows must be f32 or f16, of an even width up to {widest}");
            return Err(refusal(name, "rows", cause));
        }
        let mut builder = Builder::new(&name);
        let table = Self {
            rows: builder.input("rows"),
            picks: builder.input("picks"),
            output: builder.output("output"),
            pairs,
        };
        Ok((builder, table))
    }

    /// How far the picked row is from the first.
    fn displacement<'f>(&self, pick: Value<'f, u32>) -> Value<'f, u32> {
        pick * (self.pairs * P::BYTES)
    }
}

fn refusal(codelet: String, part: &str, cause: String) -> Error {
    Error::Build {
        codelet,
        part: part.into(),
        cause,
    }
}
