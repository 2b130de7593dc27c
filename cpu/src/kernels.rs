//! Chooses an instruction set, checks each call's arguments, and runs its kernel.

use core::fmt;

use crate::{
    Bags, Codec, Error, Mode, Rows, bags::Pooling, error::check_output, reference::Scalar, simd,
};

/// One instruction set's kernels. The arguments have been checked.
pub(crate) trait Backend: Sync + core::panic::RefUnwindSafe {
    fn gather(&self, rows: Rows<'_>, picks: &[u32], out: &mut [f32]);
    fn pool(&self, job: Pooling<'_>, out: &mut [f32]);
    fn encode(&self, codec: Codec, values: &[f32], out: &mut [u8]);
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
        rows.check_picks(picks, 0)?;
        check_output(out, picks.len(), rows.format().width())?;
        self.backend.gather(rows, picks, out);
        Ok(())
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
        let job = Pooling::check(rows, bags, mode, out)?;
        self.backend.pool(job, out);
        Ok(())
    }

    /// Stores `values` in `codec`, rounding to nearest, ties to even.
    ///
    /// # Errors
    ///
    /// If `out` is not exactly the size of the encoded values.
    pub fn encode(self, codec: Codec, values: &[f32], out: &mut [u8]) -> Result<(), Error> {
        check_output(out, values.len(), codec.value_bytes())?;
        self.backend.encode(codec, values, out);
        Ok(())
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernels").field(&self.name).finish()
    }
}
