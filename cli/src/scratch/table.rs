//! A table of any size that takes no space: each value is computed from its position.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use tilefeed::io::{File, Queue, QueueOptions, Storage};
use tilefeed::plan::QueryLog;
use tilefeed::{Codec, RowFormat, Source, npy_header};

use crate::replay::Answer;

/// Marks a store as scratch, and so as free to overwrite.
pub(super) const NAME: &str = "tilefeed-synthetic";

/// A table of f32 rows. To the packer it is a `.npy` file.
#[derive(Clone, Debug)]
pub(crate) struct Synthetic {
    rows: u64,
    format: RowFormat,
    header: Vec<u8>,
}

impl Synthetic {
    pub(crate) fn new(rows: u64, width: usize) -> Result<Self> {
        let format = RowFormat::new(Codec::F32, width)?;
        let header = npy_header(format, rows)?;
        Ok(Self {
            rows,
            format,
            header,
        })
    }

    pub(crate) fn format(&self) -> RowFormat {
        self.format
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.rows * self.format.row_bytes() as u64
    }

    pub(super) fn source(&self) -> Result<Source> {
        Ok(Source::open_in(self, Path::new(NAME), None)?.named(NAME))
    }

    /// Fails unless `answer` holds exactly the rows that its queries name.
    pub(crate) fn check(&self, log: &QueryLog, answer: &Answer) -> Result<()> {
        let width = self.format.width();
        let mut rows = answer.values.chunks_exact(width);
        for query in answer.queries.clone() {
            for &id in log.query(query) {
                let first = u64::from(id) * width as u64;
                let is_right = |row: &[f32]| {
                    // Unlike a search that stops early, this is vectorised.
                    let pairs = row.iter().zip(first..);
                    pairs.fold(0, |any, (got, at)| any | (got.to_bits() ^ bits_at(at))) == 0
                };
                if !rows.next().is_some_and(is_right) {
                    bail!(
                        "{}: the store gave a wrong row for id {id}",
                        log.location(query)
                    );
                }
            }
        }
        Ok(())
    }
}

/// The table's value at `position`, counted over all rows: a number from 1 to 2.
fn bits_at(position: u64) -> u32 {
    1.0_f32.to_bits() | (position.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 41) as u32
}

impl File for Synthetic {
    fn size(&self) -> io::Result<u64> {
        Ok(self.header.len() as u64 + self.bytes())
    }

    fn allocate(&self, _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        if offset.saturating_add(bytes.len() as u64) > self.size()? {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let header = usize::try_from(offset)
            .ok()
            .and_then(|at| self.header.get(at..));
        let start = offset.saturating_sub(self.header.len() as u64);
        let values = (start / 4..).flat_map(|at| bits_at(at).to_le_bytes());
        let contents = header.unwrap_or_default().iter().copied();
        let contents = contents.chain(values.skip((start % 4) as usize));
        bytes
            .iter_mut()
            .zip(contents)
            .for_each(|(byte, value)| *byte = value);
        Ok(())
    }
}

impl Storage for Synthetic {
    fn open(&self, _: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(self.clone()))
    }

    fn create(&self, _: &Path) -> io::Result<Arc<dyn File>> {
        Err(ErrorKind::Unsupported.into())
    }

    fn publish(&self, _: &dyn File) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn queue(&self, _: &[Arc<dyn File>], _: QueueOptions) -> io::Result<Box<dyn Queue>> {
        Err(ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_wrong_missing_or_misplaced_row_is_caught() {
        let table = Synthetic::new(10, 3).unwrap();
        let row = |id: u64| [0, 1, 2].map(|column| f32::from_bits(bits_at(3 * id + column)));
        let check = |rows: &[[f32; 3]]| {
            let answer = Answer {
                queries: 1..3,
                values: rows.as_flattened(),
                latency: Duration::ZERO,
            };
            let log = QueryLog::from_queries([&[1][..], &[7, 2], &[9]]);
            table
                .check(&log, &answer)
                .map_err(|error| error.to_string())
        };
        let wrong = |query, id| {
            Err(format!(
                "query {query}: the store gave a wrong row for id {id}"
            ))
        };
        assert_eq!(check(&[row(7), row(2), row(9)]), Ok(()));
        assert_eq!(check(&[row(2), row(7), row(9)]), wrong(1, 7));
        assert_eq!(check(&[row(7), row(2)]), wrong(2, 9));
        let mut nearly = row(2);
        nearly[2] = nearly[2].next_up();
        assert_eq!(check(&[row(7), nearly, row(9)]), wrong(1, 2));
    }
}
