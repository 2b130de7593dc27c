//! The codecs whose scale may change along a row: FP8, and GGUF's.
//!
//! A row is decoded from end to end, so that each block's scale is unpacked once, and its vectors
//! go to a [`Sink`]. Pooling therefore keeps its totals in the output row, which stays in the cache.

use super::{PREFETCH_BYTES, codes::Codes, portable::Portable, rows_to_prefetch};
use crate::{
    Codec, Mode, Rows, Scale,
    arch::{prefetch, prefetch_span},
    bags::{CANONICAL_NAN, Pooling},
    codec::{Fp8, bytes_at, f16_at, gguf::*},
};

/// Rows that are prefetched together. These rows take so many instructions that the CPU never sees
/// two at once, and so would wait for their address translations one by one.
const PREFETCH_BURST: usize = 8;

/// What becomes of a decoded vector.
trait Sink: Copy {
    /// Takes `values` into the start of `out`.
    fn put<S: Codes>(self, simd: S, out: &mut [f32], values: S::Vector);
}

#[derive(Clone, Copy)]
struct Set;
#[derive(Clone, Copy)]
struct Add;
#[derive(Clone, Copy)]
struct AddTimes(f32);
#[derive(Clone, Copy)]
struct KeepGreater;

impl Sink for Set {
    #[inline(always)]
    fn put<S: Codes>(self, simd: S, out: &mut [f32], values: S::Vector) {
        simd.write(out, simd.replace_nan(values, simd.splat(CANONICAL_NAN)));
    }
}

impl Sink for Add {
    #[inline(always)]
    fn put<S: Codes>(self, simd: S, out: &mut [f32], values: S::Vector) {
        simd.write(out, simd.add(simd.read(out), values));
    }
}

impl Sink for AddTimes {
    #[inline(always)]
    fn put<S: Codes>(self, simd: S, out: &mut [f32], values: S::Vector) {
        Add.put(simd, out, simd.mul(values, simd.splat(self.0)));
    }
}

impl Sink for KeepGreater {
    #[inline(always)]
    fn put<S: Codes>(self, simd: S, out: &mut [f32], values: S::Vector) {
        simd.write(out, simd.keep_greater(simd.read(out), values));
    }
}

pub(super) fn gather<S: Codes>(simd: S, rows: Rows<'_>, picks: &[u32], out: &mut [f32]) {
    let stream = Stream::new(simd, rows, picks);
    for (position, out) in out.chunks_exact_mut(rows.format().width()).enumerate() {
        stream.pour(position, Set, out);
    }
}

pub(super) fn pool<S: Codes>(simd: S, job: Pooling<'_>, out: &mut [f32]) {
    let (bags, width) = (job.bags(), job.rows().format().width());
    let stream = Stream::new(simd, job.rows(), bags.picks);
    for (bag, out) in bags.spans().zip(out.chunks_exact_mut(width)) {
        if job.mode() == Mode::Max && !bag.is_empty() {
            stream.pour(bag.start, Set, out);
            bag.skip(1).for_each(|at| stream.pour(at, KeepGreater, out));
            continue;
        }
        out.fill(0.0);
        let count = bag.len().max(1) as f32;
        match bags.weights {
            None => bag.for_each(|at| stream.pour(at, Add, out)),
            Some(weights) => bag.for_each(|at| stream.pour(at, AddTimes(weights[at]), out)),
        }
        simd.enter(
            #[inline(always)]
            || {
                if job.mode() == Mode::Mean {
                    out.iter_mut().for_each(|sum| *sum /= count);
                }
                for sum in out {
                    *sum = if sum.is_nan() { CANONICAL_NAN } else { *sum };
                }
            },
        );
    }
}

/// The picked rows of a call.
struct Stream<'a, S> {
    simd: S,
    rows: Rows<'a>,
    picks: &'a [u32],
    /// The row to prefetch at each position. It may lie in no bag, and so be unchecked.
    coming: &'a [u32],
}

impl<'a, S: Codes> Stream<'a, S> {
    fn new(simd: S, rows: Rows<'a>, picks: &'a [u32]) -> Self {
        Self {
            simd,
            rows,
            picks,
            coming: rows_to_prefetch(rows, picks),
        }
    }

    /// Decodes the row that was picked at `position` into `sink`.
    fn pour(&self, position: usize, sink: impl Sink, out: &mut [f32]) {
        let (simd, format) = (self.simd, self.rows.format());
        if position.is_multiple_of(PREFETCH_BURST) {
            let coming = self.coming.get(position..).unwrap_or_default();
            let coming = &coming[..coming.len().min(PREFETCH_BURST)];
            let address = |pick: u32| {
                let start = (pick as usize).wrapping_mul(format.row_bytes());
                self.rows.bytes().as_ptr().wrapping_add(start)
            };
            coming.iter().for_each(|&pick| prefetch(address(pick)));
            for &pick in coming {
                prefetch_span(address(pick), format.row_bytes().min(PREFETCH_BYTES));
            }
        }
        let row = self.rows.row(self.picks[position]);
        macro_rules! enter {
            ($kernel:ident $(, $argument:expr)*) => {
                simd.enter(
                    #[inline(always)]
                    move || $kernel(simd, $($argument,)* row, sink, out),
                )
            };
        }
        match format.codec() {
            Codec::E4M3(scale) => enter!(fp8, Fp8::E4M3, scale),
            Codec::E5M2(scale) => enter!(fp8, Fp8::E5M2, scale),
            Codec::Q8_0 => enter!(q8),
            Codec::Q4_0 => enter!(q4, &Q4_LEVELS),
            Codec::Iq4Nl => enter!(q4, &IQ4_LEVELS),
            Codec::Q4K => enter!(q4k),
            Codec::Q6K => enter!(q6k),
            other => unreachable!("{other} rows are decoded in tiles"),
        }
    }
}

/// Where each vector of a run of `values` starts.
#[inline(always)]
fn lanes<S: Codes>(values: usize) -> impl Iterator<Item = usize> {
    (0..values / S::LANES).map(|vector| vector * S::LANES)
}

/// Each block of a row, with its part of the output.
#[inline(always)]
fn blocks<'a, const BYTES: usize, const VALUES: usize>(
    row: &'a [u8],
    out: &'a mut [f32],
) -> impl Iterator<Item = (&'a [u8; BYTES], &'a mut [f32; VALUES])> {
    row.as_chunks().0.iter().zip(out.as_chunks_mut().0)
}

#[inline(always)]
fn fp8<S: Codes>(simd: S, float: Fp8, scale: Scale, row: &[u8], sink: impl Sink, out: &mut [f32]) {
    let (mut codes, scales) = row.split_at(out.len());
    let (span, mut out, mut block) = (scale.span(out.len()), out, 0);
    while !codes.is_empty() {
        let factor = scale.of_block(scales, block);
        let values = span.min(codes.len());
        let whole = values - values % S::LANES;
        fp8_run(simd, float, factor, &codes[..whole], sink, out);
        // A sink adds, so no column may be decoded twice.
        if whole < values {
            let (codes, out) = (&codes[whole..values], &mut out[whole..]);
            fp8_run(Portable::<1>, float, factor, codes, sink, out);
        }
        (codes, out, block) = (&codes[values..], &mut out[values..], block + 1);
    }
}

#[inline(always)]
fn fp8_run<S: Codes>(
    simd: S,
    float: Fp8,
    factor: f32,
    codes: &[u8],
    sink: impl Sink,
    out: &mut [f32],
) {
    let out = &mut out[..codes.len()];
    for (codes, out) in (codes.chunks_exact(S::LANES)).zip(out.chunks_exact_mut(S::LANES)) {
        let codes = simd.bytes(codes, 0);
        let values = match float {
            // The factor times 256 might overflow.
            Fp8::E4M3 => simd.mul(simd.e4m3_over_256(codes), simd.splat(256.0)),
            Fp8::E5M2 => simd.e5m2(codes),
        };
        sink.put(simd, out, simd.mul(values, simd.splat(factor)));
    }
}

#[inline(always)]
fn q8<S: Codes>(simd: S, row: &[u8], sink: impl Sink, out: &mut [f32]) {
    for (block, out) in blocks::<Q8_BYTES, BLOCK>(row, out) {
        let d = simd.splat_f16(u16::from_le_bytes(bytes_at(block, 0)));
        for index in lanes::<S>(BLOCK) {
            let codes = simd.signed(simd.bytes(block, 2 + index));
            sink.put(simd, &mut out[index..], simd.mul(d, codes));
        }
    }
}

#[inline(always)]
fn nibbles<S: Codes>(simd: S, block: &[u8], bits: Bits) -> S::Bytes {
    simd.nibbles(simd.bytes(block, bits.byte), bits.shift >= 4)
}

#[inline(always)]
fn q4<S: Codes>(simd: S, levels: &Levels, row: &[u8], sink: impl Sink, out: &mut [f32]) {
    for (block, out) in blocks::<Q4_BYTES, BLOCK>(row, out) {
        let d = simd.splat_f16(u16::from_le_bytes(bytes_at(block, 0)));
        for index in lanes::<S>(BLOCK) {
            let levels = simd.look_up(levels, nibbles(simd, block, q4_code(index)));
            sink.put(simd, &mut out[index..], simd.mul(d, simd.signed(levels)));
        }
    }
}

#[inline(always)]
fn q4k<S: Codes>(simd: S, row: &[u8], sink: impl Sink, out: &mut [f32]) {
    for (block, out) in blocks::<Q4K_BYTES, K_BLOCK>(row, out) {
        let (d, dmin) = (f16_at(block, 0), f16_at(block, 2));
        // Loops this short are unrolled, which settles the nibble that each vector takes.
        for pair in 0..4 {
            for group in 2 * pair..2 * pair + 2 {
                let (scale, minimum) = q4k_scale(block, group);
                let scale = simd.splat(d * f32::from(scale));
                let bias = simd.splat(-(dmin * f32::from(minimum)));
                for index in lanes::<S>(BLOCK) {
                    let index = group * BLOCK + index;
                    let codes = simd.unsigned(nibbles(simd, block, q4k_code(index)));
                    // The product has 21 bits, so fusing changes nothing.
                    sink.put(simd, &mut out[index..], simd.mul_add(codes, scale, bias));
                }
            }
        }
    }
}

#[inline(always)]
fn q6k<S: Codes>(simd: S, row: &[u8], sink: impl Sink, out: &mut [f32]) {
    /// `16 * pair - 32`, for a nibble's lower pair of bits and for its upper.
    #[rustfmt::skip]
    const UPPER: [Levels; 2] = [
        [-32, -16, 0, 16, -32, -16, 0, 16, -32, -16, 0, 16, -32, -16, 0, 16],
        [-32, -32, -32, -32, -16, -16, -16, -16, 0, 0, 0, 0, 16, 16, 16, 16],
    ];
    for (block, out) in blocks::<Q6K_BYTES, K_BLOCK>(row, out) {
        let d = f16_at(block, Q6K_D);
        for half in 0..2 {
            for span in 8 * half..8 * half + 8 {
                let scale = simd.splat(d * f32::from(block[Q6K_SCALES + span].cast_signed()));
                for index in lanes::<S>(Q6K_SPAN) {
                    let index = span * Q6K_SPAN + index;
                    let (low, upper) = q6k_code(index);
                    let pair = &UPPER[upper.shift / 2 % 2];
                    let upper = simd.look_up(pair, nibbles(simd, block, upper));
                    let codes = simd.signed(simd.or(upper, nibbles(simd, block, low)));
                    sink.put(simd, &mut out[index..], simd.mul(scale, codes));
                }
            }
        }
    }
}
