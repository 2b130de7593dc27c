//! Matrix products: a strip of the right factor is packed, and the left one streams past it.

use core::ops::Range;

use super::{
    blocks::{Decoder, block_rows},
    runs, spread,
    tile::{Line, Panels, tile},
    window::Window,
    work,
};
use crate::{
    Kernels, RowFormat, Rows,
    bags::CANONICAL_NAN,
    operations::{
        Error, Product, Workers,
        lanes::{Isa, LANES, Lanes, with_lanes},
    },
    workers::shares,
};

/// What a packed strip should take: one core's part of a last-level cache.
const STRIP_BYTES: usize = 1 << 20;

impl Kernels {
    /// Computes a [`Product`].
    ///
    /// # Errors
    ///
    /// If `out` has the wrong length, or a team cannot start its workers.
    pub fn product(
        self,
        workers: &mut impl Workers,
        job: &Product<'_>,
        out: &mut [f32],
    ) -> Result<(), Error> {
        job.check_output(out)?;
        if out.is_empty() {
            return Ok(());
        }
        let shares = shares(workers, out.len(), work([out.len(), job.depth()]));
        let windows = Window::cut(out, job.columns(), shares);
        spread(workers, windows.into_iter(), |window| {
            fill(self, job, window)
        })
    }
}

fn fill(kernels: Kernels, job: &Product<'_>, mut window: Window<'_>) {
    let (isa, mut decoder) = (Isa::of(kernels), Decoder::new(kernels));
    let mut panels = Panels::default();
    let strip_panels = (STRIP_BYTES / size_of::<Line>() / job.depth()).max(4);
    for strip in runs(window.columns.clone(), strip_panels * LANES) {
        pack(job, strip.clone(), &mut decoder, &mut panels);
        for block in runs(window.rows.clone(), block_rows(job.depth())) {
            let left = decoder.decode(job.left(), block.clone());
            for (panel, columns) in panels.iter().zip(runs(strip.clone(), LANES)) {
                let block = block.clone();
                with_lanes!(isa, lanes => multiply(lanes, left, panel, block, columns, &mut window));
            }
        }
    }
}

fn pack(job: &Product<'_>, strip: Range<usize>, decoder: &mut Decoder, panels: &mut Panels) {
    let right = job.right();
    panels.reset(job.depth(), strip.len());
    if job.is_transposed() {
        for (panel, columns) in runs(strip, LANES).enumerate() {
            panels.set_columns(panel, decoder.decode(right, columns));
        }
        return;
    }
    let whole = right.format();
    let part = RowFormat::new(whole.codec(), strip.len()).expect("a strip is part of a row");
    let start = whole.row_bytes() / whole.width() * strip.start;
    for (step, row) in right.bytes().chunks_exact(whole.row_bytes()).enumerate() {
        let row = Rows::new(part, &row[start..][..part.row_bytes()]).expect("it is one row");
        panels.set_step(step, decoder.decode(row, 0..1));
    }
}

#[inline(always)]
fn multiply<L: Lanes>(
    lanes: L,
    left: &[f32],
    panel: &[Line],
    block: Range<usize>,
    columns: Range<usize>,
    window: &mut Window<'_>,
) {
    for rows in runs(block.clone(), L::TILE_ROWS) {
        let sums = tile(lanes, left, rows.start - block.start, block.len(), panel);
        for (row, sum) in rows.zip(sums) {
            let sum = lanes.select(
                lanes.less_or_equal(sum, sum),
                sum,
                lanes.splat(CANONICAL_NAN),
            );
            let cells = window.cells(row, columns.clone());
            if cells.len() == LANES {
                lanes.store(sum, cells);
            } else {
                let mut all = [0.0; LANES];
                lanes.store(sum, &mut all);
                cells.copy_from_slice(&all[..cells.len()]);
            }
        }
    }
}
