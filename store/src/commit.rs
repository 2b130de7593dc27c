//! Switches a store from one state to the next, through the two copies of its superblock.
//!
//! Three rules make a state that was committed outlast a crash, and then the loss of either copy.
//!
//! 1. All that a superblock names is durable, on every drive, before any copy names it.
//! 2. A copy is changed only while the other is durable, so a torn write spoils one at most.
//! 3. A copy counts as written once it has been flushed and read back. Any other write that a
//!    drive lies about fails a checksum later, but an old superblock would pass for the truth.

use std::ops::Range;

use crate::bulk::Bulk;
use crate::error::Result;
use crate::format::{Extent, SUPERBLOCKS_BYTES, Superblock};
use crate::units::{ALIGN, Offset};

/// Makes all that was written durable, and then `superblock`.
pub(crate) fn commit(bulk: &mut Bulk, superblock: Superblock) -> Result<()> {
    let drives = 0..bulk.drives.members.len();
    bulk.flush()?;
    put(bulk, drives.clone(), 0, superblock)?;
    put(bulk, drives, ALIGN, superblock)
}

/// Makes every copy durable and equal to `superblock`, whatever a crash or a failure left.
///
/// Even a copy that reads well is written again. After a failed flush the kernel can go on showing
/// bytes that it will never write.
pub(crate) fn settle(bulk: &mut Bulk, superblock: Superblock) -> Result<()> {
    for drive in 0..bulk.drives.members.len() {
        let (wanted, found) = (copy_for(bulk, drive, superblock), read_copies(bulk, drive)?);
        let mut offsets = [0, ALIGN];
        // A damaged copy has nothing to lose, and one that is right stays as it is.
        offsets.sort_by_key(|&offset| {
            let copy = &found[offset..][..ALIGN];
            (Superblock::is_sound(copy), *copy != *wanted)
        });
        for offset in offsets {
            put(bulk, drive..drive + 1, offset, superblock)?;
        }
    }
    Ok(())
}

/// Both copies on one drive, with zeros for one that cannot be read.
pub(crate) fn read_copies(bulk: &mut Bulk, drive: usize) -> Result<[u8; SUPERBLOCKS_BYTES]> {
    let (start, mut copies) = (Extent::on_every_drive(Offset(0)), [0; SUPERBLOCKS_BYTES]);
    if bulk.read(drive, start, 0, &mut copies).is_err() {
        let (first, second) = copies.split_at_mut(ALIGN);
        (bulk.read(drive, start, 0, first)).or(bulk.read(drive, start, ALIGN, second))?;
    }
    Ok(copies)
}

fn put(bulk: &mut Bulk, drives: Range<usize>, offset: usize, superblock: Superblock) -> Result<()> {
    for drive in drives.clone() {
        let copy = copy_for(bulk, drive, superblock);
        bulk.write_on(drive, Offset(0) + offset, &copy)?;
    }
    bulk.flush()?;
    for drive in drives {
        let copy = copy_for(bulk, drive, superblock);
        bulk.read_back_on(drive, Offset(0) + offset, &copy)?;
    }
    Ok(())
}

fn copy_for(bulk: &Bulk, drive: usize, superblock: Superblock) -> Vec<u8> {
    let stripe = drive % bulk.drives.stripes;
    Superblock {
        stripe,
        ..superblock
    }
    .encode()
}
