//! A checked lookup, for `tilefeed-serve`, which answers lookups on devices and on other ranks.

use tilefeed_cpu::Mode;

use super::prepare::{IDS_MAX, check_shape};
use super::request::Lookup;
use crate::error::{Error, Result, require};
use crate::table::Table;
use crate::units::to_u32;

/// A [`Lookup`] that has passed a reader's checks, in one integer type.
#[derive(Debug, Default)]
pub struct Flat {
    /// Row numbers or keys. Bags have lost their padding, and a gather has not.
    pub ids: Vec<u64>,
    /// Where each bag starts, and where the last ends. A gather is one bag.
    pub offsets: Vec<u32>,
    /// One for each id, or none.
    pub weights: Vec<f32>,
    /// The padding's row number or key.
    pub padding: Option<u64>,
    /// `None` gathers.
    pub mode: Option<Mode>,
}

impl<'a> Lookup<'a> {
    #[doc(hidden)]
    pub fn table(&self) -> &'a Table {
        self.table
    }

    /// Checks it as if its table had this name and this many rows, and replaces `flat` with it.
    #[doc(hidden)]
    pub fn flatten(&self, table: &str, rows: u64, flat: &mut Flat) -> Result<()> {
        check_shape(&self.table.store().shared, self)?;
        let (ids, has_keys) = (self.ids.len(), self.table.has_keys());
        require!(
            ids <= IDS_MAX,
            "a batch has {ids} ids; the limit is {IDS_MAX}"
        );
        flat.padding = self.padding(table, rows)?;
        flat.mode = self.bags.map(|bags| bags.mode);
        flat.ids.clear();
        flat.weights.clear();
        flat.offsets.clear();
        flat.offsets.push(0);
        let left_out = flat.mode.and(flat.padding);
        for bag in self.spans() {
            for position in bag {
                let id = self.ids.bits_at(position);
                if id >= rows && !has_keys {
                    return Err(Error::IdOutOfRange {
                        table: table.to_owned(),
                        position,
                        id: self.ids.get(position),
                        rows,
                    });
                }
                if Some(id) != left_out {
                    flat.ids.push(id);
                    flat.weights.extend(self.weights.map(|all| all[position]));
                }
            }
            flat.offsets.push(to_u32(flat.ids.len()));
        }
        Ok(())
    }
}
