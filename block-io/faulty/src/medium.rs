//! The bytes of one file or device, and which of them would outlast a loss of power.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;
use tilefeed_block_io::ALIGNMENT;

/// Writes are made in whole blocks, and torn between sectors.
pub(crate) const BLOCK: usize = ALIGNMENT;
const SECTOR: usize = 512;

/// What a loss of power does to the writes and renames that were not synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// None of them was made.
    All,
    /// All of them were made.
    Nothing,
    /// Each block was written or not, whatever their order.
    Blocks,
    /// Each sector that was to change is old, new or rubbish.
    Sectors,
}

impl Loss {
    /// Every kind.
    pub const EACH: [Self; 4] = [Self::All, Self::Nothing, Self::Blocks, Self::Sectors];

    pub(crate) fn spares(self, rng: &mut impl Rng) -> bool {
        self == Self::Nothing || (self != Self::All && rng.random())
    }

    /// Leaves in `old` what comes of writing `new` over it.
    fn apply(self, old: &mut [u8], new: &[u8], rng: &mut impl Rng) {
        if self != Self::Sectors {
            if self.spares(rng) {
                old.copy_from_slice(&new[..old.len()]);
            }
            return;
        }
        for (old, new) in old.chunks_mut(SECTOR).zip(new.chunks(SECTOR)) {
            match rng.random_range(0..5) {
                0 | 1 => old.copy_from_slice(&new[..old.len()]),
                2 if old != new => rng.fill(old),
                _ => {}
            }
        }
    }
}

#[derive(Debug)]
struct Write {
    /// Its place among the medium's writes; `None` once a failed sync has given up on it.
    number: Option<u64>,
    bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Medium {
    /// As long as the medium is now.
    pub(crate) durable: Vec<u8>,
    synced_len: usize,
    /// By block, oldest first. A read sees the last.
    cached: BTreeMap<usize, Vec<Write>>,
    /// The number of writes so far.
    pub(crate) writes: u64,
    /// Blocks that cannot be read until they are written.
    pub(crate) unreadable: BTreeSet<usize>,
}

impl Medium {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self {
            synced_len: bytes.len(),
            durable: bytes,
            ..Self::default()
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.durable.len()
    }

    pub(crate) fn resize(&mut self, len: usize) {
        // Under a fuzzer's instruments, `resize` would go byte by byte.
        let zeros = vec![0; len.saturating_sub(self.len())];
        self.durable.extend_from_slice(&zeros);
        self.durable.truncate(len);
        self.cached.split_off(&len.div_ceil(BLOCK));
    }

    pub(crate) fn can_read(&self, offset: usize, len: usize) -> bool {
        let blocks = offset / BLOCK..(offset + len).div_ceil(BLOCK);
        self.unreadable.range(blocks).next().is_none()
    }

    /// Returns how many bytes there were.
    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) -> usize {
        let end = self.len().min(offset + out.len());
        let Some(bytes) = self.durable.get(offset..end) else {
            return 0;
        };
        out[..bytes.len()].copy_from_slice(bytes);
        for (block, writes) in self.cached.range(offset / BLOCK..end.div_ceil(BLOCK)) {
            let (start, newest) = (block * BLOCK, &writes[writes.len() - 1].bytes);
            let (from, to) = (offset.max(start), end.min(start + BLOCK));
            out[from - offset..to - offset].copy_from_slice(&newest[from - start..to - start]);
        }
        bytes.len()
    }

    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.writes += 1;
        for (block, bytes) in (offset / BLOCK..).zip(bytes.chunks(BLOCK)) {
            self.unreadable.remove(&block);
            self.cached.entry(block).or_default().push(Write {
                number: Some(self.writes),
                bytes: bytes.to_vec(),
            });
        }
    }

    /// Makes some part of a write.
    pub(crate) fn tear(&mut self, offset: usize, bytes: &[u8], rng: &mut impl Rng) {
        let (loss, mut torn) = (Loss::EACH[rng.random_range(0..4)], vec![0; bytes.len()]);
        self.read(offset, &mut torn);
        for (old, new) in torn.chunks_mut(BLOCK).zip(bytes.chunks(BLOCK)) {
            loss.apply(old, new, rng);
        }
        self.write(offset, &torn);
    }

    /// Makes the first `writes` writes durable, and the length.
    pub(crate) fn sync(&mut self, writes: u64) {
        self.synced_len = self.len();
        self.cached.retain(|&block, cached| {
            if let Some(last) = cached.iter().rposition(|write| write.is_among(writes)) {
                let old = block_of(&mut self.durable, block);
                old.copy_from_slice(&cached[last].bytes[..old.len()]);
                cached.drain(..=last);
            }
            !cached.is_empty()
        });
    }

    /// Makes some of the first `writes` writes durable, and gives up on them all.
    pub(crate) fn fail_sync(&mut self, writes: u64, rng: &mut impl Rng) {
        let loss = Loss::EACH[rng.random_range(0..4)];
        for (&block, cached) in &mut self.cached {
            for write in cached.iter_mut().filter(|write| write.is_among(writes)) {
                loss.apply(block_of(&mut self.durable, block), &write.bytes, rng);
                write.number = None;
            }
        }
    }

    /// Forgets the writes that a failed sync gave up on.
    pub(crate) fn evict(&mut self) {
        self.cached.retain(|_, cached| {
            cached.retain(|write| write.number.is_some());
            !cached.is_empty()
        });
    }

    /// Returns how many blocks are not as they were last written.
    pub(crate) fn cut_power(&mut self, loss: Loss, rng: &mut impl Rng) -> u64 {
        self.evict();
        let mut lost = 0;
        for (block, cached) in std::mem::take(&mut self.cached) {
            let old = block_of(&mut self.durable, block);
            for write in &cached {
                loss.apply(old, &write.bytes, rng);
            }
            lost += u64::from(!cached[cached.len() - 1].bytes.starts_with(old));
        }
        if !loss.spares(rng) {
            self.resize(self.synced_len);
        }
        self.synced_len = self.len();
        lost
    }
}

impl Write {
    fn is_among(&self, first: u64) -> bool {
        self.number.is_some_and(|number| number <= first)
    }
}

fn block_of(bytes: &mut [u8], block: usize) -> &mut [u8] {
    let end = bytes.len().min((block + 1) * BLOCK);
    &mut bytes[block * BLOCK..end]
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    /// Zeros on the disk, and ones in the cache.
    fn written(seed: u64) -> (Medium, Xoshiro256PlusPlus) {
        let mut medium = Medium::new(vec![0; 2 * BLOCK]);
        medium.write(0, &[1; 2 * BLOCK]);
        (medium, Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    #[test]
    fn a_sync_covers_only_the_writes_before_it() {
        let (mut medium, mut rng) = written(0);
        let before = medium.writes;
        medium.write(BLOCK, &[2; BLOCK]);
        medium.sync(before);
        let mut seam = [9; 2];
        assert_eq!((medium.read(BLOCK - 1, &mut seam), seam), (2, [1, 2]));
        assert_eq!(medium.cut_power(Loss::All, &mut rng), 1);
        assert_eq!(medium.durable, [1; 2 * BLOCK]);
    }

    #[test]
    fn a_sync_after_a_failed_one_can_lose_what_still_reads_well() {
        let is_lost = |seed| {
            let (mut medium, mut rng) = written(seed);
            medium.fail_sync(medium.writes, &mut rng);
            medium.sync(medium.writes);
            let mut seen = [0; 2 * BLOCK];
            medium.read(0, &mut seen);
            assert_eq!(seen, [1; 2 * BLOCK]);
            medium.cut_power(Loss::Nothing, &mut rng);
            medium.durable != seen
        };
        assert!((0..16).any(is_lost) && !(0..16).all(is_lost));
    }

    #[test]
    fn a_torn_block_has_old_new_and_spoilt_sectors() {
        let (mut medium, mut rng) = written(1);
        medium.cut_power(Loss::Sectors, &mut rng);
        let count = |byte| (medium.durable.chunks(SECTOR)).filter(move |it| *it == [byte; SECTOR]);
        let (old, new) = (count(0).count(), count(1).count());
        assert!(old > 0 && new > 0 && old + new < 2 * BLOCK / SECTOR);
    }
}
