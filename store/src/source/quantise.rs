//! Encodes rows anew as they are read, and measures what that loses.

use std::sync::{Mutex, PoisonError};

use tilefeed_cpu::{Kernels, RowFormat, Rows};

use super::Source;
use crate::error::{Error, Result, zeroed};

/// Values that are converted at a time, so that they stay in the cache.
const CHUNK_VALUES: usize = 32 << 10;
/// Values that are tallied side by side, so that the compiler may use vectors.
const LANES: usize = 4;

/// How far quantised values are from the source's, of those that were finite there.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct QuantisationError {
    /// The largest absolute difference.
    pub max_absolute: f64,
    /// The root of the mean squared difference.
    pub rms: f64,
    /// `rms` over the root mean square of the source's values.
    pub relative: f64,
}

#[derive(Debug)]
pub(super) struct Quantiser {
    format: RowFormat,
    tally: Mutex<Option<Tally>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    values: u64,
    largest: f64,
    error_squares: f64,
    value_squares: f64,
}

impl Tally {
    /// Its `error_squares` is not finite if a finite value was decoded as one that is not.
    fn of(values: &[f32], decoded: &[f32]) -> Self {
        let (mut skipped, mut largest) = ([0_u32; LANES], [0.0; LANES]);
        let (mut error_squares, mut value_squares) = ([0.0; LANES], [0.0; LANES]);
        let mut add = |values: &[f32], decoded: &[f32]| {
            for (lane, (&value, &decoded)) in values.iter().zip(decoded).enumerate() {
                let counts = value.is_finite();
                let [value, decoded] =
                    [value, decoded].map(|it| f64::from(if counts { it } else { 0.0 }));
                let error = (value - decoded).abs();
                skipped[lane] += u32::from(!counts);
                largest[lane] = if error > largest[lane] {
                    error
                } else {
                    largest[lane]
                };
                error_squares[lane] += error * error;
                value_squares[lane] += value * value;
            }
        };
        let [(whole, rest), (decoded, decoded_rest)] =
            [values, decoded].map(<[f32]>::as_chunks::<LANES>);
        whole
            .iter()
            .zip(decoded)
            .for_each(|(values, decoded)| add(values, decoded));
        add(rest, decoded_rest);
        Self {
            values: values.len() as u64 - u64::from(skipped.iter().sum::<u32>()),
            largest: largest.into_iter().fold(0.0, f64::max),
            error_squares: error_squares.iter().sum(),
            value_squares: value_squares.iter().sum(),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            values: self.values + other.values,
            largest: self.largest.max(other.largest),
            error_squares: self.error_squares + other.error_squares,
            value_squares: self.value_squares + other.value_squares,
        }
    }
}

impl Quantiser {
    pub(super) fn new(format: RowFormat) -> Self {
        let tally = Mutex::new(None);
        Self { format, tally }
    }

    pub(super) fn format(&self) -> RowFormat {
        self.format
    }

    pub(super) fn error(&self) -> Option<QuantisationError> {
        let tally = (*self.tally.lock().unwrap_or_else(PoisonError::into_inner))?;
        let root = |over: f64| (tally.error_squares / over.max(f64::MIN_POSITIVE)).sqrt();
        Some(QuantisationError {
            max_absolute: tally.largest,
            rms: root(tally.values as f64),
            relative: root(tally.value_squares),
        })
    }

    /// Fills `out` with the rows of `source` from `first` on.
    pub(super) fn read(&self, source: &Source, first: u64, out: &mut [u8]) -> Result<()> {
        let (from, to, kernels) = (source.shards.format(), self.format, Kernels::best());
        let chunk_rows = CHUNK_VALUES.div_ceil(to.width());
        let room = chunk_rows.min(out.len() / to.row_bytes());
        let mut stored = zeroed(room * from.row_bytes(), "rows to quantise")?;
        let mut floats = zeroed(2 * room * to.width(), "rows to quantise")?;
        let picks: Vec<u32> = (0..).take(room).collect();

        let chunks = out.chunks_mut(chunk_rows * to.row_bytes());
        for (first, out) in (first..).step_by(chunk_rows).zip(chunks) {
            let picks = &picks[..out.len() / to.row_bytes()];
            let stored = &mut stored[..picks.len() * from.row_bytes()];
            let count = picks.len() * to.width();
            let (values, decoded) = floats[..2 * count].split_at_mut(count);
            source.read_stored(first, stored)?;
            let mut convert = || {
                kernels.gather(Rows::new(from, stored)?, picks, values)?;
                kernels.encode_rows(to, values, out)?;
                kernels.gather(Rows::new(to, out)?, picks, decoded)
            };
            let tallied = match convert().map(|()| Tally::of(values, decoded)) {
                Ok(more) if more.error_squares.is_finite() => Ok(more),
                // Only f16 and bf16 overflow without a word.
                Ok(_) => Err((0..count)
                    .find(|&at| values[at].is_finite() && !decoded[at].is_finite())
                    .expect("the squares of finite errors cannot overflow an f64")),
                Err(tilefeed_cpu::Error::OutOfRange { row, column, .. }) => {
                    Err(row * to.width() + column)
                }
                Err(other) => return Err(Error::Invalid(other.to_string())),
            };
            let more = tallied.map_err(|at| {
                let (row, column) = (
                    source.stored_row(first + (at / to.width()) as u64),
                    at % to.width(),
                );
                Error::bad_file(&source.path)(format!(
                    "row {row} of table {:?} has {:?} in column {column}, which {} cannot hold",
                    source.name,
                    values[at],
                    to.codec()
                ))
            })?;
            let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
            *tally = Some(tally.unwrap_or_default().plus(more));
        }
        Ok(())
    }
}
