//! Opens the drives of a store, and checks that they belong together.

use std::path::Path;
use std::sync::Arc;

use tilefeed_block_io::Storage;

use super::{Drive, DriveSet, Drives};
use crate::bulk::Bulk;
use crate::error::{Error, Result};
use crate::format::{Extent, SUPERBLOCKS_BYTES, Superblock};
use crate::units::{Offset, to_usize};

impl Drives {
    /// A stripe set needs all its drives, in any order. A mirror needs one.
    pub(crate) fn open(storage: &Arc<dyn Storage>, path: &Path) -> Result<(Self, Superblock)> {
        let set = DriveSet::parse(path)?;
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        for &member in &set.paths {
            match open_member(storage, member) {
                Ok(opened) => found.push(opened),
                Err(cause) if set.striped => return Err(cause),
                Err(cause) => missing.push((member.to_owned(), cause)),
            }
        }
        if found.is_empty() {
            if missing.len() == 1 {
                return Err(missing.swap_remove(0).1);
            }
            let causes: Vec<_> = missing.iter().map(|(_, cause)| cause.to_string()).collect();
            return Err(Error::bad_file(path)(format!(
                "no mirror opens: {}",
                causes.join("; ")
            )));
        }
        found.sort_by_key(|(_, superblock)| superblock.stripe);
        check_set(&found, set.stripes()).map_err(Error::bad_file(path))?;
        let superblock = found[0].1;
        let members = found.into_iter().map(|(drive, _)| drive).collect();
        Ok((
            Self {
                missing,
                ..Self::new(storage, path, members, set.stripes())
            },
            superblock,
        ))
    }
}

fn open_member(storage: &Arc<dyn Storage>, path: &Path) -> Result<(Drive, Superblock)> {
    let drive = Drive::new(path, storage.open(path).map_err(Error::io(path, "open"))?);
    let size = drive.size()?;
    let mut alone = Drives::new(storage, path, vec![drive], 1);
    let mut start = vec![0; SUPERBLOCKS_BYTES.min(to_usize(size))];
    Bulk::for_superblocks(&alone)?.read(0, Extent::on_every_drive(Offset(0)), 0, &mut start)?;
    if !Superblock::is_present(&start) {
        return Err(Error::NotAStore {
            path: path.to_owned(),
        });
    }
    let superblock = Superblock::newest(&start, size).map_err(Error::bad_file(path))?;
    Ok((alone.members.swap_remove(0), superblock))
}

/// `found` is sorted by stripe. Nothing says which of two builds is wanted, so both are refused.
fn check_set(found: &[(Drive, Superblock)], stripes: usize) -> Result<(), String> {
    let (first, expected) = &found[0];
    let first = first.path.display();
    for (at, (drive, superblock)) in found.iter().enumerate() {
        let name = drive.path.display();
        if (Superblock {
            stripe: expected.stripe,
            ..*superblock
        }) != *expected
        {
            return Err(format!("{first} and {name} are from different builds"));
        }
        match superblock.stripes {
            1 if stripes > 1 => return Err(format!("{name} is a whole store: use mirror:")),
            all if all != stripes => {
                let nth = superblock.stripe + 1;
                return Err(format!(
                    "name all {all} drives, as stripe:A,B; {name} is stripe {nth} of {all}"
                ));
            }
            _ if superblock.stripe != at % stripes => {
                return Err("one stripe is there twice, and another is missing".to_owned());
            }
            _ => {}
        }
    }
    Ok(())
}
