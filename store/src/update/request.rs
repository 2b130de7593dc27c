//! What a caller asks a writer to change.

use crate::encode::encode_rows;
use crate::engine::Integers;
use crate::error::{Error, Result, require};
use crate::format::FrameBuilder;
use crate::table::Table;

/// New values for some rows of one table. If an id is there twice, the later row wins.
///
/// An unknown key is inserted. A table without keys grows at its end: the id that equals its
/// number of rows adds one.
#[derive(Clone, Copy, Debug)]
pub struct Update<'a> {
    pub(super) table: &'a Table,
    pub(super) ids: Integers<'a>,
    rows: NewRows<'a>,
}

#[derive(Clone, Copy, Debug)]
enum NewRows<'a> {
    Values(&'a [f32]),
    Stored(&'a [u8]),
}

impl<'a> Update<'a> {
    /// One row of `values` for each id. They are rounded or quantised to the table's type,
    /// and one that the type cannot hold fails the commit.
    pub fn new(table: &'a Table, ids: impl Into<Integers<'a>>, values: &'a [f32]) -> Self {
        Self {
            table,
            ids: ids.into(),
            rows: NewRows::Values(values),
        }
    }

    /// One row of `bytes` for each id, already in the table's type.
    pub fn stored(table: &'a Table, ids: impl Into<Integers<'a>>, bytes: &'a [u8]) -> Self {
        Self {
            table,
            ids: ids.into(),
            rows: NewRows::Stored(bytes),
        }
    }

    /// `rows` is the table's size before this update, and becomes its size after it.
    pub(super) fn check(&self, rows: &mut u64) -> Result<()> {
        let (name, format, ids) = (self.table.name(), self.table.format(), self.ids.len());
        let (given, each, unit) = match self.rows {
            NewRows::Values(values) => (values.len(), format.width(), "values"),
            NewRows::Stored(bytes) => (bytes.len(), format.row_bytes(), "bytes"),
        };
        require!(
            ids.checked_mul(each) == Some(given),
            "there are {given} {unit} for {ids} ids, and a row of table {name:?} has {each}"
        );
        if !self.table.has_keys() {
            for position in 0..ids {
                let id = self.ids.get(position);
                if !(0..=i128::from(*rows)).contains(&id) {
                    return Err(Error::IdOutOfRange {
                        table: name.to_owned(),
                        position,
                        id,
                        rows: *rows,
                    });
                }
                *rows += u64::from(id == i128::from(*rows));
            }
        }
        Ok(())
    }

    pub(super) fn encode(&self, frame: &mut FrameBuilder) -> Result<()> {
        let format = self.table.format();
        let out = frame.add(self.table.number, self.ids.bits(), format.row_bytes());
        match self.rows {
            NewRows::Stored(bytes) => out.copy_from_slice(bytes),
            NewRows::Values(values) => encode_rows(format, values, out).map_err(|cause| {
                Error::Invalid(format!("table {:?}: {cause}", self.table.name()))
            })?,
        }
        Ok(())
    }
}
