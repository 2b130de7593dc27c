//! Writes rows in a new order with sequential I/O alone, and no scratch file.
//!
//! The table's blocks are cut into windows that fit in memory. The first pass reads the source
//! once and appends each copy of a row to its window, in the window's own space in the store,
//! which has room for it by construction. The second pass reads each window back, moves its
//! rows to their slots as they arrive, and writes the finished pages over it.

use std::ops::Range;

use super::arrange::Arrangement;
use super::draft::Supply;
use super::pages::PageWriter;
use crate::bulk::{Bulk, CHUNK_BYTES};
use crate::error::{Error, Result, zeroed};
use crate::format::{Extent, Geometry, checksum};
use crate::units::{ALIGN, RowId, mix, to_u32};

const WINDOW_BYTES_MAX: usize = 1 << 31;

/// The copies that belong to one window, in the order in which the source yields them.
struct Window {
    area: Extent,
    /// Its finished pages, as bytes of the area.
    range: Range<usize>,
    spilled_bytes: usize,
    /// Bytes that are not yet spilled, and how many make the next spill.
    pending: Vec<u8>,
    due_bytes: usize,
    /// Of all spilled bytes. Without it, rows that were damaged between the passes would be
    /// sealed with a sound page checksum.
    digest: u64,
    /// The distance of each copy's slot from the start of the window.
    targets: Vec<u32>,
}

pub(super) fn write(
    supply: Supply,
    arrangement: &Arrangement,
    window_bytes: usize,
    pages: &mut PageWriter,
    bulk: &mut Bulk,
    advance: &mut dyn FnMut(usize),
) -> Result<()> {
    let geometry = pages.geometry;
    let Geometry {
        row_bytes,
        block_bytes,
        ..
    } = geometry;
    let blocks = arrangement.blocks() as usize;
    let (window_blocks, spill_bytes) = size_windows(blocks, block_bytes, window_bytes);
    let mut windows: Vec<_> = (0..blocks)
        .step_by(window_blocks)
        .map(|first| {
            let end = blocks.min(first + window_blocks);
            Window {
                area: pages.area,
                range: first * block_bytes..end * block_bytes,
                spilled_bytes: 0,
                pending: Vec::with_capacity(spill_bytes),
                // Windows fill at much the same pace. If they spilled in step too, the disk and
                // the processor would take turns.
                due_bytes: (spill_bytes / ALIGN * end).div_ceil(blocks) * ALIGN,
                digest: 0,
                targets: Vec::with_capacity(arrangement.copies_on(first..end)),
            }
        })
        .collect();

    supply(&mut |first, rows| {
        let mut copies = 0;
        for (id, row) in (first.0..).zip(rows.chunks(row_bytes)) {
            for place in arrangement.places.of(&geometry, RowId(id)) {
                let block = place.block.0 as usize;
                let window = &mut windows[block / window_blocks];
                let slot = geometry.slot_range(place.slot);
                window
                    .targets
                    .push(to_u32(block % window_blocks * block_bytes + slot.start));
                window.append(row, spill_bytes, bulk)?;
                copies += 1;
            }
        }
        advance(copies * row_bytes);
        Ok(())
    })?;
    for window in &mut windows {
        window.spill(bulk)?;
        window.pending = Vec::new();
    }
    bulk.finish_writes()?;

    let mut finished = zeroed(window_blocks * block_bytes, "packing")?;
    for window in windows {
        let finished = &mut finished[..window.range.len()];
        finished.fill(0);
        window.read_back(row_bytes, finished, bulk)?;
        pages.append(finished, bulk)?;
        advance(finished.len());
    }
    Ok(())
}

/// The blocks in a window, and the bytes that each window gathers before it spills them.
///
/// All windows gather at once, in no more memory than two of them would take whole. Narrow
/// windows are many and so spill in small writes; they are widened until those reach 64 KiB,
/// which makes the memory grow with the square root of a very large table.
fn size_windows(blocks: usize, block_bytes: usize, wanted_bytes: usize) -> (usize, usize) {
    const SPILL_BYTES_MIN: usize = 64 << 10;
    let least_bytes = (blocks * block_bytes / 2).isqrt() * SPILL_BYTES_MIN.isqrt();
    let window_bytes = wanted_bytes.max(least_bytes).min(WINDOW_BYTES_MAX);
    let window_blocks = (window_bytes / block_bytes).clamp(1, blocks.max(1));
    let spill_bytes = 2 * window_bytes / blocks.div_ceil(window_blocks).max(1);
    (
        window_blocks,
        spill_bytes.clamp(ALIGN, CHUNK_BYTES) / ALIGN * ALIGN,
    )
}

impl Window {
    fn append(&mut self, mut row: &[u8], spill_bytes: usize, bulk: &mut Bulk) -> Result<()> {
        while let Some(head) = row.split_off(..self.due_bytes - self.pending.len()) {
            self.pending.extend_from_slice(head);
            self.spill(bulk)?;
            self.due_bytes = spill_bytes;
        }
        self.pending.extend_from_slice(row);
        Ok(())
    }

    fn spill(&mut self, bulk: &mut Bulk) -> Result<()> {
        let at = self.spilled_bytes;
        bulk.write(self.area, self.range.start + at, &self.pending)?;
        self.digest = add_to_digest(self.digest, at, &self.pending);
        self.spilled_bytes += self.pending.len();
        self.pending.clear();
        Ok(())
    }

    /// Reads the spilled rows into their slots in `finished`.
    fn read_back(&self, row_bytes: usize, finished: &mut [u8], bulk: &mut Bulk) -> Result<()> {
        let (start, mut found) = (self.range.start, 0);
        bulk.read_chunks(
            0,
            self.area,
            start..start + self.spilled_bytes,
            |at, mut bytes| {
                let at = at - start;
                found = add_to_digest(found, at, bytes);
                // A chunk may begin and end within a row.
                let mut skipped = at % row_bytes;
                for &target in &self.targets[at / row_bytes..(at + bytes.len()).div_ceil(row_bytes)]
                {
                    let (part, rest) = bytes.split_at(bytes.len().min(row_bytes - skipped));
                    finished[target as usize + skipped..][..part.len()].copy_from_slice(part);
                    (bytes, skipped) = (rest, 0);
                }
            },
        )?;
        if found != self.digest {
            return Err(Error::read_back_changed(&bulk.drives.site.path));
        }
        Ok(())
    }
}

/// Adds the `bytes` at an aligned position. The sum depends on where each piece lies, but not on
/// the order in which the pieces come.
fn add_to_digest(digest: u64, at: usize, bytes: &[u8]) -> u64 {
    let pieces = bytes.chunks(ALIGN).zip((at / ALIGN) as u64..);
    pieces.fold(digest, |sum, (piece, number)| {
        sum.wrapping_add(mix(number << 32 | u64::from(checksum(0, piece))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_minds_where_bytes_lie_and_not_when_they_come() {
        let bytes: Vec<u8> = (0..=250).cycle().take(2 * ALIGN + 100).collect();
        let (whole, (first, rest)) = (add_to_digest(0, 0, &bytes), bytes.split_at(ALIGN));
        assert_eq!(
            add_to_digest(add_to_digest(0, ALIGN, rest), 0, first),
            whole
        );
        let swapped = [&rest[..ALIGN], first, &rest[ALIGN..]].concat();
        assert_ne!(add_to_digest(0, 0, &swapped), whole);
    }

    #[test]
    fn memory_stays_small_for_any_table() {
        for (table_gib, window_mib_max) in [(4, 32), (200, 82), (4096, 371)] {
            let blocks = table_gib << 18;
            let (window_blocks, spill_bytes) = size_windows(blocks, 4096, 32 << 20);
            assert!(
                window_blocks * 4096 <= window_mib_max << 20,
                "{table_gib} GiB"
            );
            assert!(blocks.div_ceil(window_blocks) * spill_bytes <= 2 * (window_mib_max << 20));
            assert!(
                spill_bytes >= 60 << 10,
                "{table_gib} GiB spills {spill_bytes}"
            );
        }
    }
}
