//! The file that says which shard holds each row. `docs/store-format.md` gives its format.

use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tilefeed_block_io::follow_links;
use tilefeed_plan::QueryLog;

use super::{Error, Result};

const MAGIC: &[u8; 16] = b"tilefeed shards\n";
const VERSION: u32 = 1;
const SHARDS_MAX: usize = 1 << 16;

/// Which shard holds each row of a table. It is cheap to clone, and takes log2(shards) bits a row.
///
/// A row's number in its shard is its place among that shard's rows, in the order of their ids.
#[derive(Clone)]
pub struct ShardMap {
    path: PathBuf,
    name: String,
    /// Drawn anew for each packing, and part of every shard's name.
    set: u64,
    shards: usize,
    rows: u32,
    /// Packed from the low bit of the first byte.
    owners: Arc<[u8]>,
}

impl ShardMap {
    /// Reads the map at `path`, and none of its shards.
    ///
    /// # Errors
    /// If the file cannot be read, is not a map, is damaged, or is of a later format.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if !starts_with_magic(path).map_err(Error::io(path, "read"))? {
            return Err(Error::bad_file(path)("is not a map of shards".to_owned()));
        }
        let bytes = fs::read(path).map_err(Error::io(path, "read"))?;
        Self::decode(path, &bytes).map_err(Error::bad_file(path))
    }

    /// Whether the file at `path` is meant to be a map, sound or not.
    pub fn is_map(path: impl AsRef<Path>) -> bool {
        starts_with_magic(path.as_ref()).unwrap_or(false)
    }

    /// The table's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The rows of the whole table.
    pub fn rows(&self) -> u64 {
        self.rows.into()
    }

    /// The number of shards.
    pub fn shards(&self) -> usize {
        self.shards
    }

    /// The shard that holds a row, if the table has that row.
    pub fn owner(&self, row: u64) -> Option<usize> {
        let row = u32::try_from(row).ok().filter(|&row| row < self.rows)?;
        Some(self.owner_of(row))
    }

    /// Where a shard's store is: beside the map, as `MAP.SET.SHARD`. If the map's path is a link,
    /// that is beside the file that it leads to, unless the shard lies beside the link itself.
    pub fn shard_path(&self, shard: usize) -> PathBuf {
        let suffix = format!("{:016x}.{shard}", self.set);
        let beside = self.path.with_added_extension(&suffix);
        match beside.exists() {
            true => beside,
            false => target_of(&self.path).with_added_extension(suffix),
        }
    }

    /// The mean number of shards that a query of `log` touches. Ids outside the table touch none.
    pub fn shards_per_query(&self, log: &QueryLog) -> f64 {
        let mut last_touched_by = vec![usize::MAX; self.shards];
        let mut touches = 0_u64;
        for (number, query) in log.iter().enumerate() {
            for owner in query.iter().filter_map(|&id| self.owner(id.into())) {
                touches += u64::from(last_touched_by[owner] != number);
                last_touched_by[owner] = number;
            }
        }
        touches as f64 / log.len().max(1) as f64
    }

    /// The name of a shard's table in its store, which ties it to this map and no other.
    pub(super) fn shard_name(&self, shard: usize) -> String {
        format!("shard {shard} of {}, set {:016x}", self.shards, self.set)
    }

    pub(super) fn owner_of(&self, row: u32) -> usize {
        let bits = bits_for(self.shards);
        let first = row as usize * bits;
        let bytes = self.owners[first / 8..].iter().take(3).rev();
        let window = bytes.fold(0, |window, &byte| window << 8 | usize::from(byte));
        window >> (first % 8) & ((1 << bits) - 1)
    }

    /// The owner of each row in turn.
    pub(super) fn owners(&self) -> impl Iterator<Item = usize> {
        (0..self.rows).map(|row| self.owner_of(row))
    }

    pub(super) fn new(path: &Path, name: &str, set: u64, owners: &[u16]) -> Result<Self, String> {
        let rows = u32::try_from(owners.len());
        let rows = rows.map_err(|_| "a sharded table has fewer than 2^32 rows")?;
        let shards = usize::from(owners.iter().copied().max().unwrap_or(0)) + 1;
        let bits = bits_for(shards);
        let mut packed = vec![0; (owners.len() * bits).div_ceil(8)];
        for (row, &owner) in owners.iter().enumerate() {
            let shifted = (u32::from(owner) << (row * bits % 8)).to_le_bytes();
            let bytes = packed[row * bits / 8..].iter_mut().zip(shifted);
            bytes.for_each(|(byte, bits)| *byte |= bits);
        }
        let map = Self {
            path: path.to_owned(),
            name: name.to_owned(),
            set,
            shards,
            rows,
            owners: packed.into(),
        };
        map.check()
    }

    fn check(self) -> Result<Self, String> {
        let mut used = vec![false; self.shards];
        for (row, owner) in self.owners().enumerate() {
            let no_shard = || format!("row {row} is on shard {owner} of {}", self.shards);
            *used.get_mut(owner).ok_or_else(no_shard)? = true;
        }
        match used.iter().position(|used| !used) {
            Some(shard) => Err(format!("shard {shard} has no rows")),
            None => Ok(self),
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        let (shards, name_bytes) = (self.shards as u64, self.name.len() as u64);
        bytes.extend(
            [self.set, shards, self.rows(), name_bytes]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        bytes.extend(self.name.as_bytes());
        bytes.extend(&*self.owners);
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }

    fn decode(path: &Path, bytes: &[u8]) -> Result<Self, String> {
        const SHORT: &str = "the map is cut short";
        let (body, checksum) = bytes.split_last_chunk().ok_or(SHORT)?;
        if crc32c::crc32c(body) != u32::from_le_bytes(*checksum) {
            return Err("the map fails its checksum: it is damaged or cut short".to_owned());
        }
        let rest = body.strip_prefix(MAGIC).ok_or(SHORT)?;
        let (version, rest) = rest.split_first_chunk().ok_or(SHORT)?;
        let version = u32::from_le_bytes(*version);
        if version != VERSION {
            return Err(format!(
                "the map's format is version {version}, and this release reads {VERSION}"
            ));
        }
        let (fields, rest) = rest.split_first_chunk::<32>().ok_or(SHORT)?;
        let [set, shards, rows, name_bytes] =
            [0, 1, 2, 3].map(|field| u64::from_le_bytes(fields.as_chunks().0[field]));
        let map = || {
            let shards = usize::try_from(shards).ok();
            let shards = shards.filter(|it| (1..=SHARDS_MAX).contains(it))?;
            let rows = u32::try_from(rows).ok()?;
            let (name, owners) = rest.split_at_checked(name_bytes.try_into().ok()?)?;
            let name = str::from_utf8(name).ok()?;
            (owners.len() == (rows as usize * bits_for(shards)).div_ceil(8)).then(|| Self {
                path: path.to_owned(),
                name: name.to_owned(),
                set,
                shards,
                rows,
                owners: owners.into(),
            })
        };
        map().ok_or("the map's fields do not fit its size")?.check()
    }
}

impl fmt::Debug for ShardMap {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ShardMap")
            .field("path", &self.path)
            .field("shards", &self.shards)
            .finish_non_exhaustive()
    }
}

/// A loop of links is left for the next use of the path to report.
pub(super) fn target_of(path: &Path) -> PathBuf {
    follow_links(path.to_owned()).unwrap_or_else(|_| path.to_owned())
}

fn bits_for(shards: usize) -> usize {
    shards.max(2).next_power_of_two().ilog2() as usize
}

fn starts_with_magic(path: &Path) -> std::io::Result<bool> {
    // Opening a FIFO would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Ok(false);
    }
    let mut start = Vec::new();
    let mut file = File::open(path)?.take(MAGIC.len() as u64);
    file.read_to_end(&mut start).map(|_| start == MAGIC)
}
