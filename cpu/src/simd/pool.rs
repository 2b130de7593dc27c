//! The pooling loop.
//!
//! A row is cut into tiles of up to [`max_vectors`] vectors. A tile's accumulators stay in
//! registers while the whole bag streams past, so each stored value is loaded once and each result
//! stored once. All tiles of a row have the same size, which is chosen once for the call: a short
//! bag pays for no dispatch.
//!
//! While it reads a tile of one row, the loop prefetches that tile of the row that comes a few picks
//! later, whichever bag that row is in.

#![allow(unsafe_code)]

use core::{hint::black_box, ops::Range};

use super::{
    codes::Codes,
    convert::settle,
    decode::Decode,
    reduce::{Max, Reduce, Sum, WeightedSum},
};
use crate::{
    Mode, Rows,
    arch::{CACHE_LINE, prefetch},
    bags::Pooling,
};

/// The greatest tile takes half of the registers, and leaves the rest for decoding. A row that is
/// read in one piece comes from memory faster than one that is cut.
const fn max_vectors<S: Codes>() -> usize {
    S::REGISTERS / 2
}

/// How many picks ahead a row is prefetched. Narrow rows need many in flight to keep memory busy;
/// as many wide ones would push each other out of the first-level cache. Vectors of 16 lanes get
/// through a row in half the time, and so look twice as far.
fn lookahead<S: Codes>(rows: Rows<'_>) -> usize {
    (4096 / rows.format().row_bytes()).clamp(8, 32) * S::LANES.div_ceil(8)
}

pub(super) fn pool<S: Codes, D: Decode>(simd: S, job: Pooling<'_>, out: &mut [f32]) {
    // The loop never prefetches the first few rows. It would reach them too late to overlap them.
    let (rows, bags) = (job.rows(), job.bags());
    let row_bytes = rows.format().row_bytes();
    for &pick in bags.picks[bags.offsets[0] as usize..]
        .iter()
        .take(lookahead::<S>(rows))
    {
        prefetch(
            rows.bytes()
                .as_ptr()
                .wrapping_add((pick as usize).wrapping_mul(row_bytes)),
        );
    }

    match (job.mode(), job.bags().weights) {
        (Mode::Sum, None) => choose_tile::<S, D>(simd, job, Sum { mean: false }, out),
        (Mode::Sum, Some(weights)) => choose_tile::<S, D>(simd, job, WeightedSum(weights), out),
        (Mode::Mean, _) => choose_tile::<S, D>(simd, job, Sum { mean: true }, out),
        (Mode::Max, _) => choose_tile::<S, D>(simd, job, Max, out),
    }
}

/// Takes the fewest tiles that cover a row, and the smallest size with which they do.
fn choose_tile<S: Codes, D: Decode>(
    simd: S,
    job: Pooling<'_>,
    reduce: impl Reduce,
    out: &mut [f32],
) {
    let vectors = job.rows().format().width().div_ceil(S::LANES);
    let size = vectors.div_ceil(vectors.div_ceil(max_vectors::<S>()));
    macro_rules! among {
        ($($N:literal)+) => {$(
            // The constant test spares compiling the sizes that cannot occur.
            if const { $N <= max_vectors::<S>() } {
                if size == $N {
                    return Tiles::<S, D, $N>::new(simd, job).pool(reduce, out);
                }
            }
        )+};
    }
    among!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    unreachable!("no tile has {size} vectors");
}

/// A job whose rows are read `N` vectors at a time.
#[derive(Clone, Copy)]
struct Tiles<'a, S, D, const N: usize> {
    simd: S,
    job: Pooling<'a>,
    /// The row to prefetch at each position, for as long as there is one.
    coming: &'a [u32],
    /// Where a tile's last vector starts, from the tile's first column. It is less than
    /// `(N - 1) * LANES` only if the row is narrower than `N` vectors.
    last_vector: usize,
    /// Where a row's last tile starts. That tile ends with the row.
    last_tile: usize,
    /// Whether rows may start in the middle of a cache line.
    straddles: bool,
    decode: D,
}

/// Addresses for one tile of row 0. Every row is then one product and an indexed load away.
#[derive(Clone, Copy)]
struct Tile {
    values: *const u8,
    scales: *const u8,
    /// The first byte and the last of what is prefetched.
    span: (*const u8, *const u8),
}

impl<'a, S: Codes, D: Decode, const N: usize> Tiles<'a, S, D, N> {
    const TILE_BYTES: usize = N * S::LANES * D::BITS / 8;
    /// A row is cut only into tiles of more than half the greatest size.
    const WHOLE_ROW: bool = N <= max_vectors::<S>() / 2;

    fn new(simd: S, job: Pooling<'a>) -> Self {
        let (rows, format) = (job.rows(), job.rows().format());
        let tile_width = format.width().min(N * S::LANES);
        assert!(tile_width >= S::LANES.max((N - 1) * S::LANES));
        assert!(tile_width == format.width() || !Self::WHOLE_ROW);
        let steps = rows.bytes().as_ptr().addr() | format.row_bytes() | Self::TILE_BYTES;
        Self {
            simd,
            job,
            coming: job
                .bags()
                .picks
                .get(lookahead::<S>(rows)..)
                .unwrap_or_default(),
            last_vector: tile_width - S::LANES,
            last_tile: format.width() - tile_width,
            straddles: !steps.is_multiple_of(CACHE_LINE),
            decode: D::new(format),
        }
    }

    fn pool(self, reduce: impl Reduce, out: &mut [f32]) {
        self.simd.enter(
            #[inline(always)]
            move || {
                // Copies on this function's own stack can stay in registers.
                let (tiles, reduce) = (self, reduce);
                let outs = out.chunks_exact_mut(tiles.job.rows().format().width());
                for (bag, out) in tiles.job.bags().spans().zip(outs) {
                    let mut column = 0;
                    loop {
                        // SAFETY: `bag` is one of the job's, `out` is a whole row, and `column`
                        // is capped below.
                        unsafe { tiles.pool_tile(reduce, bag.clone(), column, out) };
                        if Self::WHOLE_ROW || column == tiles.last_tile {
                            break;
                        }
                        column = tiles.last_tile.min(column + N * S::LANES);
                    }
                }
            },
        );
    }

    /// Pools one bag's tile that starts at `column`.
    ///
    /// # Safety
    ///
    /// `bag` is one of the job's spans, `column <= self.last_tile`, and `out` is as wide as a row.
    #[inline(always)]
    unsafe fn pool_tile<R: Reduce>(
        &self,
        reduce: R,
        bag: Range<usize>,
        column: usize,
        out: &mut [f32],
    ) {
        let (simd, picks, tile) = (self.simd, self.job.bags().picks, self.tile(column));
        let mut position = bag.start;
        let mut totals = [simd.splat(0.0); N];
        if R::STARTS_FROM_FIRST_ROW && position < bag.end {
            if let Some(&coming) = self.coming.get(position) {
                self.prefetch(tile, coming);
            }
            // SAFETY: the pick is in the caller's bag, and the tile is at the caller's column.
            totals = unsafe { self.load(tile, picks[position]) };
            for total in &mut totals {
                *total = settle::<S, D>(simd, *total);
            }
            position += 1;
        }

        // The last picks of all have none to prefetch. They go round again and prefetch their own
        // rows, which spares the inner loop a test.
        while position < bag.end {
            let coming = if position < self.coming.len() {
                self.coming
            } else {
                picks
            };
            let end = bag.end.min(coming.len());
            while position < end {
                // An unrolled loop would mispredict more than one branch for a bag's length.
                black_box(());
                // SAFETY: `end` is within `coming`, which is no longer than the picks. The pick is
                // in the caller's bag, and the tile at the caller's column.
                let row = unsafe {
                    self.prefetch(tile, *coming.get_unchecked(position));
                    self.load(tile, *picks.get_unchecked(position))
                };
                for vector in 0..N {
                    totals[vector] = reduce.step(simd, totals[vector], row[vector], position);
                }
                position += 1;
            }
        }

        reduce.finish(simd, &mut totals, bag.len());
        for (vector, result) in totals.into_iter().enumerate() {
            // SAFETY: `start_of` leaves room for a vector in a row, and `out` is one.
            unsafe { simd.store(out.as_mut_ptr().add(column + self.start_of(vector)), result) };
        }
    }

    #[inline(always)]
    fn tile(&self, column: usize) -> Tile {
        let (rows, (values, scales)) = (self.job.rows(), self.decode.offsets());
        let at = |offset| rows.bytes().as_ptr().wrapping_add(offset);
        let values = values + column * D::BITS / 8;
        Tile {
            values: at(values),
            scales: at(scales),
            span: if Self::WHOLE_ROW {
                (at(0), at(rows.format().row_bytes() - 1))
            } else {
                (at(values), at(values + Self::TILE_BYTES - 1))
            },
        }
    }

    /// Prefetches a tile of the row `pick`, which may lie in no bag, and so be unchecked. Each
    /// prefetch takes the place of a load, so none is made that alignment renders needless.
    #[inline(always)]
    fn prefetch(&self, tile: Tile, pick: u32) {
        let row = (pick as usize).wrapping_mul(self.job.rows().format().row_bytes());
        let (first, last) = tile.span;
        for line in 0..Self::TILE_BYTES.div_ceil(CACHE_LINE) {
            prefetch(first.wrapping_add(row).wrapping_add(line * CACHE_LINE));
        }
        if D::COMPUTES || self.straddles {
            prefetch(last.wrapping_add(row));
        }
        if D::COMPUTES && !Self::WHOLE_ROW {
            prefetch(tile.scales.wrapping_add(row));
        }
    }

    /// Decodes a tile of the row `pick`.
    ///
    /// # Safety
    ///
    /// `pick` is in one of the job's bags, and `tile` starts at `self.last_tile` or before.
    #[inline(always)]
    unsafe fn load(&self, tile: Tile, pick: u32) -> [S::Vector; N] {
        let row = pick as usize * self.job.rows().format().row_bytes();
        // SAFETY: a pick in a bag names a row (`Pooling`, 2), of the format that `new` was given.
        let (values, scales) = unsafe {
            (
                tile.values.add(row),
                self.decode.scales(self.simd, tile.scales.add(row)),
            )
        };
        let mut vectors = [self.simd.splat(0.0); N];
        for (vector, decoded) in vectors.iter_mut().enumerate() {
            // SAFETY: `start_of` leaves room for a vector in the row.
            *decoded = unsafe { D::load(self.simd, scales, values, self.start_of(vector)) };
        }
        vectors
    }

    /// Where `vector` starts in a tile. It ends inside the tile, because `new` saw that a tile is
    /// at least `N - 1` vectors wide.
    #[inline(always)]
    fn start_of(&self, vector: usize) -> usize {
        if vector == N - 1 {
            self.last_vector
        } else {
            vector * S::LANES
        }
    }
}
