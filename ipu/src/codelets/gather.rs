//! Copies picked rows.

use super::{Codec, Pair, RowFormat, Table, run_once};
use crate::builder::{Code, Cursor, F16x2, F32x2, Input, Ptr, Var, Worker};
use crate::{Codelet, Error};

/// Writes the picked rows to the output, one after another.
///
/// | Field | Holds |
/// |---|---|
/// | `rows` | The rows |
/// | `picks` | Row numbers |
/// | `count` | One `u32`: how many of the picks to serve |
/// | `output` | A row for each of them |
///
/// # Errors
/// If the format is not one that [`codelets`](super) describes.
pub fn gather(format: RowFormat) -> Result<Codelet, Error> {
    match format.codec() {
        Codec::F16 => build::<F16x2>(format),
        _ => build::<F32x2>(format),
    }
}

fn build<P: Pair>(format: RowFormat) -> Result<Codelet, Error> {
    const STRIDE: u32 = 6;
    const _: () = assert!(STRIDE as usize == crate::WORKERS);

    let (mut builder, table) = Table::<P>::start("Gather", format)?;
    let count = builder.input::<u32>("count");
    let job = builder.job("copy", |worker| {
        let count = worker.load(worker.field(count), 0);
        let (rows, picks) = (
            worker.field(table.rows).cast::<P>(),
            worker.field(table.picks),
        );
        let position = worker.var(worker.id());
        let output = worker.field(table.output).cast::<F32x2>();
        let output = worker.var(output.offset(position.get() * table.pairs));
        worker.repeat_while(
            |_| position.get().lt(count),
            |worker| {
                let row = table.displacement(worker.load(picks, position));
                let column = worker.var(rows);
                copy_row(worker, column.displaced(row), output, table.pairs);
                output.set(output.get().offset((STRIDE - 1) * table.pairs));
                position.set(position.get() + STRIDE);
            },
        );
    });
    run_once(builder, job)
}

/// Copies at least one pair, at two slots each. An `f16` pair is widened while the next is loaded.
pub(super) fn copy_row<'f, P: Pair>(
    worker: &mut Code<'f, Worker>,
    from: Cursor<'f, P>,
    to: Var<'f, Ptr<F32x2>>,
    pairs: impl Input<'f, u32>,
) {
    if P::BYTES == F32x2::BYTES {
        return worker.rpt(pairs, |worker| {
            worker.store_next(to, P::widen(worker.load_next(from)))
        });
    }
    let loaded = worker.var(worker.load_next(from));
    worker.rpt(worker.value(pairs) - 1, |worker| {
        let wide = P::widen(loaded.get());
        loaded.set(worker.load_next(from));
        worker.store_next(to, wide);
    });
    worker.store_next(to, P::widen(loaded.get()));
}
