//! The shape of a stored row, and a borrowed run of such rows.

use core::fmt;

use crate::{Caller, Codec, Error, Kernels};

/// The codec and width of a table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowFormat {
    codec: Codec,
    width: usize,
    row_bytes: usize,
}

impl RowFormat {
    /// Describes rows of `width` values.
    ///
    /// # Errors
    ///
    /// If `width` is zero, not a whole number of the codec's blocks, or so large that no slice
    /// could hold one row.
    pub const fn new(codec: Codec, width: usize) -> Result<Self, Error> {
        if width == 0 {
            return Err(Error::ZeroWidth);
        }
        if width > isize::MAX.unsigned_abs() / size_of::<f32>() {
            return Err(Error::RowTooWide { codec, width });
        }
        let (multiple, unit_bytes) = codec.unit();
        if !width.is_multiple_of(multiple) {
            return Err(Error::PartialBlock {
                codec,
                width,
                multiple,
            });
        }
        let row_bytes = width / multiple * unit_bytes + codec.scale_bytes(width);
        if row_bytes > isize::MAX.unsigned_abs() {
            return Err(Error::RowTooWide { codec, width });
        }
        Ok(Self {
            codec,
            width,
            row_bytes,
        })
    }

    /// How the values are stored.
    pub const fn codec(self) -> Codec {
        self.codec
    }

    /// Values in a row.
    pub const fn width(self) -> usize {
        self.width
    }

    /// Bytes in a stored row.
    pub const fn row_bytes(self) -> usize {
        self.row_bytes
    }
}

/// Stored rows that follow one another with no gaps, at any alignment.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    format: RowFormat,
    bytes: &'a [u8],
    count: usize,
}

impl<'a> Rows<'a> {
    /// Views `bytes` as rows of `format`.
    ///
    /// # Errors
    ///
    /// If `bytes` is not a whole number of rows.
    pub const fn new(format: RowFormat, bytes: &'a [u8]) -> Result<Self, Error> {
        let row_bytes = format.row_bytes;
        if !bytes.len().is_multiple_of(row_bytes) {
            return Err(Error::PartialRow {
                bytes: bytes.len(),
                row_bytes,
            });
        }
        Ok(Self {
            format,
            bytes,
            count: bytes.len() / row_bytes,
        })
    }

    /// The codec and width of each row.
    pub const fn format(self) -> RowFormat {
        self.format
    }

    /// How many rows there are.
    pub const fn count(self) -> usize {
        self.count
    }

    /// The stored rows.
    pub const fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub(crate) fn row(self, pick: u32) -> &'a [u8] {
        &self.bytes[pick as usize * self.format.row_bytes..][..self.format.row_bytes]
    }

    /// Checks `picks` as the kernels do, for those who run others.
    ///
    /// # Errors
    ///
    /// If a pick names no row.
    #[doc(hidden)]
    pub fn check(self, picks: &[u32]) -> Result<(), Error> {
        Kernels::best().check_picks(&mut Caller, self, picks, 0)
    }

    /// Fails at the first pick that names no row. Errors number the picks from `first_position`.
    pub(crate) fn find_bad_pick(self, picks: &[u32], first_position: usize) -> Result<(), Error> {
        let Some(index) = picks.iter().position(|&pick| pick as usize >= self.count) else {
            return Ok(());
        };
        Err(Error::PickOutOfRange {
            position: first_position + index,
            pick: picks[index],
            rows: self.count,
        })
    }
}

/// Leaves out the bytes, which may run to gigabytes.
impl fmt::Debug for Rows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows")
            .field("format", &self.format)
            .field("count", &self.count)
            .finish_non_exhaustive()
    }
}
