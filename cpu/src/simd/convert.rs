//! Decoding and encoding, with no pooling.

#![allow(unsafe_code)]

use super::{PREFETCH_BYTES, Simd, codes::Codes, decode::Decode, rows_to_prefetch};
use crate::{Codec, Rows, arch::prefetch_span, bags::CANONICAL_NAN, reference};

pub(super) fn gather<S: Codes, D: Decode>(simd: S, rows: Rows<'_>, picks: &[u32], out: &mut [f32]) {
    let format = rows.format();
    assert!(format.width() >= S::LANES);
    let decode = D::new(format);
    let (values, scales) = decode.offsets();
    let last = format.width() - S::LANES;
    let coming = rows_to_prefetch(rows, picks);

    simd.enter(
        #[inline(always)]
        move || {
            let outs = out.chunks_exact_mut(format.width());
            for (position, (&pick, out)) in picks.iter().zip(outs).enumerate() {
                if let Some(&coming) = coming.get(position) {
                    let bytes = format.row_bytes().min(PREFETCH_BYTES);
                    prefetch_span(rows.row(coming).as_ptr(), bytes);
                }
                let (row, out) = (rows.row(pick).as_ptr(), out.as_mut_ptr());
                // SAFETY: `row` is a whole row of `format`, and the offsets are that format's.
                let (values, scales) =
                    unsafe { (row.add(values), decode.scales(simd, row.add(scales))) };
                let mut column = 0;
                while column < last {
                    // SAFETY: both rows are `last + LANES` values wide, and `column < last`.
                    unsafe {
                        let vector = D::load(simd, scales, values, column);
                        simd.store(out.add(column), settle::<S, D>(simd, vector));
                    }
                    column += S::LANES;
                }
                // SAFETY: this vector ends exactly where both rows do.
                unsafe {
                    let vector = D::load(simd, scales, values, last);
                    simd.store(out.add(last), settle::<S, D>(simd, vector));
                }
            }
        },
    );
}

/// Gives a decoded NaN the bits that the codec defines.
#[inline(always)]
pub(super) fn settle<S: Simd, D: Decode>(simd: S, values: S::Vector) -> S::Vector {
    if D::COMPUTES {
        simd.replace_nan(values, simd.splat(CANONICAL_NAN))
    } else {
        values
    }
}

pub(super) fn encode<S: Simd>(simd: S, codec: Codec, values: &[f32], out: &mut [u8]) {
    simd.enter(
        #[inline(always)]
        move || {
            // The compiler vectorises the other codecs well; f16 has an instruction of its own.
            if codec != Codec::F16 {
                return reference::encode(codec, values, out);
            }
            let mut values = values.chunks_exact(S::LANES);
            let mut outs = out.chunks_exact_mut(2 * S::LANES);
            for (values, out) in values.by_ref().zip(outs.by_ref()) {
                // SAFETY: the chunks are exactly `LANES` values and `2 * LANES` bytes.
                unsafe { simd.encode_f16(values.as_ptr(), out.as_mut_ptr()) };
            }
            reference::encode(codec, values.remainder(), outs.into_remainder());
        },
    );
}
