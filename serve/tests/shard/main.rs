//! Sharded tables: their files, and with the `mpi` feature their lookups.

mod files;
#[cfg(feature = "mpi")]
#[path = "../../../remote/tests/support/mpirun.rs"]
mod mpirun;
#[cfg(feature = "mpi")]
mod serving;

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tilefeed_compute::{Codec, RowFormat};
use tilefeed_serve::shard::ShardMap;
use tilefeed_store::{Error, Packer, Source, npy_header};

const WIDTH: usize = 32;

/// A table in a folder of its own.
struct Fixture {
    folder: TempDir,
    source: Source,
}

impl Fixture {
    /// The values span many magnitudes, so that a sum in the wrong order rounds differently. Rows
    /// 200 apart are the same, which makes ties for a search.
    fn new(rows: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let format = RowFormat::new(Codec::F32, WIDTH).unwrap();
        let mut file = npy_header(format, rows.into()).unwrap();
        for row in 0..rows {
            let values = (1..).take(WIDTH).map(|column| {
                let angle = (row % 200 * 37 + column) as f32;
                (angle.sin() * (4.0 * (angle * 0.7).cos()).exp()).to_le_bytes()
            });
            file.extend(values.flatten());
        }
        let path = folder.path().join("items.npy");
        fs::write(&path, file).unwrap();
        let source = Source::open(path, None).unwrap();
        Self { folder, source }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn pack(source: &Source, owners: &[u16], path: &Path) -> Result<ShardMap, Error> {
    ShardMap::pack(source, owners, path, |part| {
        let packer = Packer::new().table(part.source(), None);
        packer.write(part.path(), |_, _| {}).map(drop)
    })
}

/// Uneven runs of rows on each shard in turn.
fn scattered(rows: u32, shards: u16) -> Vec<u16> {
    let runs = (0..shards)
        .cycle()
        .zip([1, 1, 1, 1, 3, 40, 2].into_iter().cycle());
    let owners = runs.flat_map(|(shard, run)| std::iter::repeat_n(shard, run));
    owners.take(rows as usize).collect()
}
