//! The two plain ways to read a row: `pread`, and a mapped file. Neither reads ahead.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Result;
use memmap2::{Advice, Mmap};
use nix::fcntl::PosixFadviseAdvice::{POSIX_FADV_RANDOM, POSIX_FADV_WILLNEED};
use nix::fcntl::posix_fadvise;

use super::contender::{Distinct, Server, Way, Worker, pool};
use crate::table::{IDS, ROW_BYTES, Row, WIDTH};

#[repr(align(4096))]
struct Page([u8; 4096]);

pub(super) struct Pread {
    buffered: File,
    direct: File,
    sector_bytes: usize,
}

impl Pread {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let buffered = File::open(path)?;
        posix_fadvise(&buffered, 0, 0, POSIX_FADV_RANDOM)?;
        let mut options = File::options();
        let direct = options.read(true).custom_flags(libc::O_DIRECT).open(path)?;
        let has_small_sectors = direct.read_at(&mut Page([0; _]).0[..512], 512).is_ok();
        Ok(Self {
            buffered,
            direct,
            sector_bytes: if has_small_sectors { 512 } else { 4096 },
        })
    }
}

impl Server for Pread {
    fn worker(&self, way: Way) -> Result<Worker<'_>> {
        let (mut distinct, mut rows) = (Distinct::default(), vec![[0.0; WIDTH]; IDS]);
        let mut page = Box::new(Page([0; _]));
        Ok(Box::new(move |ids, sums| {
            let offsets = distinct.of(ids).iter().map(|id| id * ROW_BYTES as u64);
            for offset in offsets.clone().filter(|_| way == Way::Hinted) {
                let (offset, len) = (offset.try_into()?, ROW_BYTES.try_into()?);
                posix_fadvise(&self.buffered, offset, len, POSIX_FADV_WILLNEED)?;
            }
            for (offset, row) in offsets.zip(&mut rows) {
                let row = bytemuck::bytes_of_mut::<Row>(row);
                if way == Way::Direct {
                    let sector = &mut page.0[..self.sector_bytes];
                    let within = offset % self.sector_bytes as u64;
                    self.direct.read_exact_at(sector, offset - within)?;
                    row.copy_from_slice(&sector[within.try_into()?..][..ROW_BYTES]);
                } else {
                    self.buffered.read_exact_at(row, offset)?;
                }
            }
            distinct.pool(ids, &rows, sums);
            Ok(())
        }))
    }
}

pub(super) struct Mapped(Mmap);

impl Mapped {
    pub(super) fn open(path: &Path) -> Result<Self> {
        // SAFETY: the file is this benchmark's own, which never writes to it again.
        let map = unsafe { Mmap::map(&File::open(path)?) }?;
        map.advise(Advice::Random)?;
        Ok(Self(map))
    }
}

impl Server for Mapped {
    #[expect(clippy::cast_possible_truncation, reason = "every row is in the map")]
    fn worker(&self, way: Way) -> Result<Worker<'_>> {
        let (mut distinct, rows) = (Distinct::default(), bytemuck::cast_slice(&self.0));
        Ok(Box::new(move |ids, sums| {
            if way == Way::Hinted {
                for &id in distinct.of(ids) {
                    let offset = id as usize * ROW_BYTES;
                    self.0.advise_range(Advice::WillNeed, offset, ROW_BYTES)?;
                }
            }
            pool(ids, |id| &rows[id as usize], sums);
            Ok(())
        }))
    }
}
