//! Pools bags of rows.
//!
//! A worker has four pairs of float registers, too few to keep a row's sums in, but eleven main
//! registers. So it keeps the displacements of eight rows in those, and sweeps the columns once
//! for all eight: ten slots load a pair of sums, add eight pairs to it and store it. The additions
//! share the loads' slots. Each column still meets its values in the bag's order, so the result
//! has the bits of the CPU's.

use alloc::format;
use alloc::vec::Vec;

use super::gather::copy_row;
use super::{Codec, Mode, Pair, RowFormat, Table, refusal, run_once};
use crate::builder::{Code, F16x2, F32x2, Field, Ptr, Value, Var, Worker};
use crate::{Codelet, Error, WORKERS};

/// The length of the `shares` field.
pub const SHARE_WORDS: usize = 3 * WORKERS;
/// Of one worker's three words.
const SHARE_BYTES: u32 = 12;

/// Pools each bag into one row of the output, as [`Mode`] defines. The result has the CPU's bits,
/// except that those of a NaN may differ, and that a tile counts a subnormal `f32` as zero.
///
/// | Field | Holds |
/// |---|---|
/// | `rows` | The rows |
/// | `picks` | Row numbers |
/// | `offsets` | Where each bag starts among the picks, and where the last one ends |
/// | `shares` | What [`shares`] returns for those offsets |
/// | `output` | A row for each bag |
///
/// # Errors
/// If the format is not one that [`codelets`](super) describes.
pub fn pool(format: RowFormat, mode: Mode) -> Result<Codelet, Error> {
    let reduction = match mode {
        Mode::Sum => Reduction::Sum,
        Mode::Mean => Reduction::Mean,
        Mode::Max => Reduction::Max,
        _ => {
            return Err(refusal(
                "Pool".into(),
                "mode",
                format!("no kernel has {mode}"),
            ));
        }
    };
    reduction.codelet(format)
}

/// [`pool`] with [`Mode::Sum`] and one more field, `weights`, with an `f32` for each pick.
///
/// # Errors
/// If the format is not one that [`codelets`](super) describes.
pub fn weighted_sum(format: RowFormat) -> Result<Codelet, Error> {
    Reduction::WeightedSum.codelet(format)
}

/// Divides the bags among the workers by their cost, for the `shares` field of [`pool`].
///
/// Each worker gets a run of the output, which may start or end within a row, so that even one
/// bag keeps all six busy. Its three words are the first bag, the first pair in that bag's row,
/// and the number of pairs.
pub fn shares(format: RowFormat, offsets: &[u32]) -> [u32; SHARE_WORDS] {
    let pairs = (format.width() as u128).div_ceil(2);
    // Even an empty bag has its row to write.
    let costs = || {
        offsets
            .windows(2)
            .map(|bag| u128::from(bag[1].saturating_sub(bag[0])) + 1)
    };
    let total = costs().sum::<u128>() * pairs;
    let boundary = |worker: usize| {
        let (mut left, mut position) = (total * worker as u128 / WORKERS as u128, 0);
        for cost in costs() {
            let taken = pairs.min(left / cost);
            (left, position) = (left - taken * cost, position + taken);
            if taken < pairs {
                break;
            }
        }
        position
    };
    let mut words = [0; SHARE_WORDS];
    for (worker, share) in words.as_chunks_mut().0.iter_mut().enumerate() {
        let (start, end) = (boundary(worker), boundary(worker + 1));
        *share = [start / pairs, start % pairs, end - start]
            .map(|word| word.try_into().unwrap_or(u32::MAX));
    }
    words
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reduction {
    Sum,
    WeightedSum,
    Mean,
    Max,
}

impl Reduction {
    fn codelet(self, format: RowFormat) -> Result<Codelet, Error> {
        match format.codec() {
            Codec::F16 => self.build::<F16x2>(format),
            _ => self.build::<F32x2>(format),
        }
    }

    fn build<P: Pair>(self, format: RowFormat) -> Result<Codelet, Error> {
        let (mut builder, table) = Table::<P>::start(&format!("{self:?}"), format)?;
        let kernel = Kernel {
            table,
            offsets: builder.input("offsets"),
            shares: builder.input("shares"),
            weights: (self == Self::WeightedSum).then(|| builder.input("weights")),
            reduction: self,
        };
        let job = builder.job("pool", |worker| kernel.share(worker));
        run_once(builder, job)
    }

    /// How many rows one sweep takes, as a power of two. Weights need a register for their
    /// address.
    fn sweep_log2(self) -> u32 {
        if self == Self::WeightedSum { 2 } else { 3 }
    }
}

struct Kernel<P: Pair> {
    table: Table<P>,
    offsets: Field<Ptr<u32>>,
    shares: Field<Ptr<u32>>,
    weights: Option<Field<Ptr<f32>>>,
    reduction: Reduction,
}

/// Some columns of one bag.
struct Piece<'f, P> {
    /// The first of those columns in row 0, and in the bag's output.
    columns: Var<'f, Ptr<P>>,
    output: Var<'f, Ptr<F32x2>>,
    /// How many pairs of columns come after the first.
    more_pairs: Var<'f, u32>,
    /// The next pick, and its weight.
    picks: Var<'f, Ptr<u32>>,
    weights: Option<Var<'f, Ptr<f32>>>,
}

impl<'f, P> Piece<'f, P> {
    fn pairs(&self) -> Value<'f, u32> {
        self.more_pairs.get() + 1
    }
}

/// What a sweep adds its rows to.
#[derive(Clone, Copy)]
enum Onto {
    Zeros,
    Output,
}

impl<P: Pair> Kernel<P> {
    fn share<'f>(&self, worker: &mut Code<'f, Worker>) {
        let row_pairs = self.table.pairs;
        let lesser = |a: Value<'f, u32>, b: Value<'f, u32>| {
            a.cast::<i32>().min(b.cast::<i32>()).cast::<u32>()
        };
        let (shares, own) = (worker.field(self.shares), worker.id() * SHARE_BYTES);
        let [bag, first, count] = [0, 1, 2].map(|word| worker.load_displaced(shares, own, word));
        worker.when(count, |worker| {
            let rows = |worker: &Code<'f, Worker>| worker.field(self.table.rows).cast::<P>();
            let output = worker.field(self.table.output).cast::<F32x2>();
            let output = worker.var(output.offset(bag * row_pairs + first));
            let columns = worker.var(rows(worker).offset(first));
            let pairs = lesser(worker.value(row_pairs) - first, count);
            let (left, more_pairs) = (worker.var(count - pairs), worker.var(pairs - 1));
            let bounds = worker.var(worker.field(self.offsets).offset(bag));

            // Only the first piece can start within a row. The loop's test does the work, and its
            // body moves on to the next bag, so that the last piece does not pay for that.
            worker.repeat_while(
                |worker| {
                    let bounds = bounds.get();
                    let [start, end] = [0, 1].map(|word| worker.load(bounds, word));
                    let piece = Piece {
                        columns,
                        output,
                        more_pairs,
                        picks: worker.var(worker.field(self.table.picks).offset(start)),
                        weights: (self.weights)
                            .map(|all| worker.var(worker.field(all).offset(start))),
                    };
                    self.piece(worker, &piece, end - start);
                    left.get()
                },
                |worker| {
                    bounds.set(bounds.get().offset(1));
                    output.set(output.get().offset(more_pairs.get() + 1));
                    columns.set(rows(worker));
                    let count = left.get();
                    let pairs = lesser(count, worker.value(row_pairs));
                    left.set(count - pairs);
                    more_pairs.set(pairs - 1);
                },
            );
        });
    }

    fn piece<'f>(
        &self,
        worker: &mut Code<'f, Worker>,
        piece: &Piece<'f, P>,
        picks: Value<'f, u32>,
    ) {
        let clear = |worker: &mut Code<'f, Worker>| {
            let output = worker.var(piece.output);
            worker.rpt(piece.pairs(), |worker| {
                worker.store_next(output, worker.zeros())
            });
        };
        // A maximum starts from the first row. Meeting that row again changes nothing.
        let copy_first = |worker: &mut Code<'f, Worker>| {
            let row = self.table.displacement(worker.load(piece.picks, 0));
            let (from, to) = (worker.var(piece.columns), worker.var(piece.output));
            copy_row(worker, from.displaced(row), to, piece.pairs());
        };
        let log2 = self.reduction.sweep_log2();
        let full = 1 << log2;
        if self.reduction == Reduction::Max {
            worker.when_else(picks, copy_first, clear);
            self.full_sweeps(worker, piece, picks >> log2);
        } else {
            worker.when_else(picks.lt(full), clear, |worker| {
                let more = self.sweep(worker, piece, full, Onto::Zeros, || (picks >> log2) - 1);
                self.full_sweeps(worker, piece, more);
            });
        }
        worker.when(picks & (full - 1), |worker| {
            for rows in (0..log2).map(|bit| 1 << bit) {
                worker.when(picks & rows, |worker| {
                    self.sweep(worker, piece, rows, Onto::Output, || ());
                });
            }
        });

        if self.reduction == Reduction::Mean {
            worker.when(picks, |worker| {
                let (divisor, output) = (worker.to_f32(picks), worker.var(piece.output));
                worker.rpt(piece.pairs(), |worker| {
                    worker.store_next(output, worker.load(output, 0).divide(divisor));
                });
            });
        }
    }

    fn full_sweeps<'f>(
        &self,
        worker: &mut Code<'f, Worker>,
        piece: &Piece<'f, P>,
        count: Value<'f, u32>,
    ) {
        let rows = 1 << self.reduction.sweep_log2();
        worker.when(count, |worker| {
            // A sweep leaves no register for the count, and `repeat` is slower with it on the stack.
            let left = worker.var(count);
            let sweep = |worker: &mut Code<'f, Worker>| {
                let more = self.sweep(worker, piece, rows, Onto::Output, || left.get() - 1);
                left.set(more);
                more
            };
            worker.repeat_while(sweep, |_| {});
        });
    }

    /// Folds the next `rows` picks into the output. The last fold has no load beside it, so
    /// `meanwhile` is written there.
    fn sweep<'f, T>(
        &self,
        worker: &mut Code<'f, Worker>,
        piece: &Piece<'f, P>,
        rows: u32,
        onto: Onto,
        meanwhile: impl FnOnce() -> T,
    ) -> T {
        // Copies, so that they get registers here even if the originals live on the stack.
        let picks = worker.var(piece.picks);
        let displacements: Vec<_> = (0..rows)
            .map(|_| self.table.displacement(worker.load_next(picks)))
            .collect();
        piece.picks.set(picks);
        let (column, output) = (worker.var(piece.columns), worker.var(piece.output));
        let weights = piece.weights.map(Var::get);

        let start = |worker: &Code<'f, Worker>, ahead: u32| match onto {
            Onto::Zeros => worker.zeros(),
            Onto::Output => worker.load(output, ahead),
        };
        // A row's pair in the current column. The last row's load moves on to the next column.
        let load = |worker: &Code<'f, Worker>, row: u32| {
            let weight = weights.map(|weights| worker.load(weights, row));
            let displacement = displacements[row as usize];
            let pair = match row + 1 == rows {
                true => worker.load_next(column.displaced(displacement)),
                false => worker.load_displaced(column, displacement, 0),
            };
            (pair, weight)
        };
        // Takes a column from its first load to its last, and leaves the last one's fold undone.
        let advance = |worker: &Code<'f, Worker>, mut so_far, mut loaded| {
            for row in 1..rows {
                so_far = self.fold(so_far, loaded);
                loaded = load(worker, row);
            }
            (so_far, loaded)
        };

        // Each round finishes one column while it starts the next, so no slot waits for a load.
        let (so_far, (pair, weight)) = advance(worker, start(worker, 0), load(worker, 0));
        let (so_far, pair) = (worker.var(so_far), worker.var(pair));
        let weight = weight.map(|weight| worker.var(weight));
        let finish = || self.fold(so_far.get(), (pair.get(), weight.map(Var::get)));
        worker.rpt(piece.more_pairs, |worker| {
            let done = finish();
            let (first, start) = (load(worker, 0), start(worker, 1));
            worker.store_next(output, done);
            let (next, (next_pair, next_weight)) = advance(worker, start, first);
            so_far.set(next);
            pair.set(next_pair);
            if let Some((weight, next)) = weight.zip(next_weight) {
                weight.set(next);
            }
        });
        let (last, result) = (finish(), meanwhile());
        worker.store(output, 0, last);

        if let Some((next, used)) = piece.weights.zip(weights) {
            next.set(used.offset(rows));
        }
        result
    }

    fn fold<'f>(
        &self,
        so_far: Value<'f, F32x2>,
        (pair, weight): (Value<'f, P>, Option<Value<'f, f32>>),
    ) -> Value<'f, F32x2> {
        let pair = P::widen(pair);
        match (self.reduction, weight) {
            (Reduction::Max, _) => so_far.max(pair),
            (_, Some(weight)) => so_far + pair.scale(weight),
            (_, None) => so_far + pair,
        }
    }
}
