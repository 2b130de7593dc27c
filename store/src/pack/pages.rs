//! Writes a table's pages from first to last, and keeps their checksums.

use super::draft::Supply;
use crate::bulk::{Bulk, CHUNK_BYTES};
use crate::error::{Result, zeroed};
use crate::format::{Extent, Geometry, TableEntry, page_checksum};
use crate::units::to_usize;

pub(super) struct PageWriter {
    pub(super) geometry: Geometry,
    pub(super) area: Extent,
    build: u64,
    checksums: Vec<[u8; 4]>,
}

impl PageWriter {
    pub(super) fn new(entry: &TableEntry) -> Self {
        let checksums = Vec::with_capacity(to_usize(entry.pages()));
        Self {
            geometry: entry.geometry,
            area: entry.area,
            build: entry.build,
            checksums,
        }
    }

    /// Where in the area the next block goes.
    fn position(&self) -> usize {
        self.checksums.len() * self.geometry.page_bytes
    }

    pub(super) fn checksums(&self) -> &[u8] {
        self.checksums.as_flattened()
    }

    pub(super) fn append(&mut self, blocks: &[u8], bulk: &mut Bulk) -> Result<()> {
        // Chunk by chunk, so that the disk works while the next checksums are computed.
        for chunk in blocks.chunks(CHUNK_BYTES) {
            let start = self.position();
            for page in chunk.chunks(self.geometry.page_bytes) {
                let number = self.checksums.len() as u64;
                self.checksums
                    .push(page_checksum(self.build, number, page).to_le_bytes());
            }
            bulk.write(self.area, start, chunk)?;
        }
        Ok(())
    }

    pub(super) fn write_in_order(
        &mut self,
        supply: Supply,
        bulk: &mut Bulk,
        advance: &mut dyn FnMut(usize),
    ) -> Result<()> {
        let Geometry {
            row_bytes,
            block_bytes,
            rows_per_block,
            ..
        } = self.geometry;
        let blocks_per_step = CHUNK_BYTES.div_ceil(block_bytes);
        let mut blocks: Vec<u8> = zeroed(blocks_per_step * block_bytes, "packing")?;
        // The blocks that are full, and the bytes on the next. The slack of each stays zero.
        let (mut full, mut filled, room) = (0, 0, rows_per_block * row_bytes);
        supply(&mut |_, mut rows| {
            while !rows.is_empty() {
                let (head, rest) = rows.split_at(rows.len().min(room - filled));
                blocks[full * block_bytes + filled..][..head.len()].copy_from_slice(head);
                (filled, rows) = (filled + head.len(), rest);
                if filled == room {
                    (full, filled) = (full + 1, 0);
                }
                if full == blocks_per_step {
                    self.append(&blocks, bulk)?;
                    advance(blocks.len());
                    full = 0;
                }
            }
            Ok(())
        })?;
        let last = &mut blocks[..(full + usize::from(filled > 0)) * block_bytes];
        last[full * block_bytes + filled..].fill(0);
        advance(last.len());
        self.append(last, bulk)
    }
}
