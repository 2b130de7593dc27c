//! Chooses an instruction set, checks each call's arguments, and runs its kernel.

use core::fmt;

use crate::{
    Bags, Caller, Codec, Error, Mode, RowFormat, Rows, bags::Pooling, error::check_output,
    quantise, reference::Scalar, simd,
};

/// One instruction set's kernels. The arguments have been checked.
pub(crate) trait Backend: Sync + core::panic::RefUnwindSafe {
    fn gather(&self, rows: Rows<'_>, picks: &[u32], out: &mut [f32]);
    fn pool(&self, job: Pooling<'_>, out: &mut [f32]);
    /// `codec` is not quantised.
    fn encode(&self, codec: Codec, values: &[f32], out: &mut [u8]);

    /// The greatest of `picks`, which have not been checked, or 0.
    #[inline(always)]
    fn greatest(&self, picks: &[u32]) -> u32 {
        picks.iter().fold(0, |greatest, &pick| greatest.max(pick))
    }
}

/// An instruction set's kernels, or the reason that they cannot run here.
pub(crate) type Detected = Result<&'static dyn Backend, &'static str>;

/// The kernels of one instruction set that this CPU has. All of them give the same bits.
#[derive(Clone, Copy)]
pub struct Kernels {
    pub(crate) name: &'static str,
    pub(crate) backend: &'static dyn Backend,
}

impl Kernels {
    /// The fastest kernels that can run here.
    pub fn best() -> Self {
        Self::all()
            .find_map(|(_, kernels)| kernels.ok())
            .unwrap_or(Self::scalar())
    }

    /// The plain reference, which runs anywhere.
    pub const fn scalar() -> Self {
        Self {
            name: "scalar",
            backend: &Scalar,
        }
    }

    /// Every instruction set by name, fastest first, with its kernels or the reason that they
    /// cannot run here.
    pub fn all() -> impl Iterator<Item = (&'static str, Result<Self, &'static str>)> {
        let scalar = Self::scalar();
        [
            ("avx512", simd::avx512()),
            ("avx2", simd::avx2()),
            ("neon", simd::neon()),
            (scalar.name, Ok(scalar.backend)),
        ]
        .into_iter()
        .map(|(name, detected)| (name, detected.map(|backend| Self { name, backend })))
    }

    /// `"avx512"`, `"avx2"`, `"neon"` or `"scalar"`.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// Decodes the picked rows into `out`, one after another.
    ///
    /// # Errors
    ///
    /// If a pick names no row, or `out` is not exactly one row for each pick.
    pub fn gather(self, rows: Rows<'_>, picks: &[u32], out: &mut [f32]) -> Result<(), Error> {
        self.gather_on(&mut Caller, rows, picks, out)
    }

    /// Pools each bag into one row of `out`, whatever `out` held.
    ///
    /// # Errors
    ///
    /// If the offsets are empty, decrease or pass the end of the picks; a pick in a bag names no
    /// row; there are weights, but not one for each pick or not with [`Mode::Sum`]; or `out` is
    /// not exactly one row for each bag.
    pub fn pool(
        self,
        rows: Rows<'_>,
        bags: Bags<'_>,
        mode: Mode,
        out: &mut [f32],
    ) -> Result<(), Error> {
        self.pool_on(&mut Caller, rows, bags, mode, out)
    }

    /// Stores `values` in `codec`, as [`encode_rows`](Self::encode_rows) does one row.
    ///
    /// # Errors
    ///
    /// If `out` is not exactly the size of the encoded values. For a quantised codec, also as
    /// [`RowFormat::new`] and `encode_rows`.
    pub fn encode(self, codec: Codec, values: &[f32], out: &mut [u8]) -> Result<(), Error> {
        if codec.is_quantised() {
            return self.encode_rows(RowFormat::new(codec, values.len())?, values, out);
        }
        check_output(out, values.len(), codec.unit().1)?;
        self.backend.encode(codec, values, out);
        Ok(())
    }

    /// Stores `values` as rows of `format`. The bytes do not depend on the instruction set.
    ///
    /// Floats round to nearest, ties to even, and an FP8 scale is the smallest that reaches the
    /// largest finite value. Eight-bit codes span their values. Narrower codes get the scale that
    /// a search finds to lose the least, in squared error, and that may clip an extreme value.
    ///
    /// A row of zeros decodes to `+0.0`, and a constant row to its value, as nearly as the scales'
    /// type allows. A row of zero *bytes* decodes to zeros too: to `-0.0` in Q4_0, Q6_K and IQ4_NL.
    ///
    /// ```
    /// use tilefeed_cpu::{Codec, Kernels, RowFormat};
    ///
    /// let format = RowFormat::new(Codec::Int8Fused, 3)?;
    /// let mut row = vec![0; format.row_bytes()];
    /// Kernels::best().encode_rows(format, &[1.0, 2.0, 128.5], &mut row)?;
    /// assert_eq!(row[..3], [0, 2, 255]);
    /// assert_eq!(row[3..], [0.5f32.to_le_bytes(), 1.0f32.to_le_bytes()].concat());
    /// # Ok::<(), tilefeed_cpu::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `values` is not a whole number of rows, `out` is not exactly as many, or a quantised
    /// codec cannot hold a value. Only FP8 holds NaN, and only E5M2 infinity. Magnitudes may reach
    /// 65,504 where scales are f16, as GGUF's are; what rounds to the largest code where the scale
    /// is fixed; and otherwise 10<sup>38</sup>.
    pub fn encode_rows(
        self,
        format: RowFormat,
        values: &[f32],
        out: &mut [u8],
    ) -> Result<(), Error> {
        let (codec, width) = (format.codec(), format.width());
        if !values.len().is_multiple_of(width) {
            let values = values.len();
            return Err(Error::PartialValues { values, width });
        }
        check_output(out, values.len() / width, format.row_bytes())?;
        if !codec.is_quantised() {
            self.backend.encode(codec, values, out);
            return Ok(());
        }
        quantise::check(format, values)?;
        let outs = out.chunks_exact_mut(format.row_bytes());
        for (values, out) in values.chunks_exact(width).zip(outs) {
            quantise::encode_row(codec, values, out);
        }
        Ok(())
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernels").field(&self.name).finish()
    }
}
