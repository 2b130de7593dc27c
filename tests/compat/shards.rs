//! A map of shards, and its shards.

use std::fs;
use std::path::Path;

use tilefeed::serve::shard::ShardMap;
use tilefeed::{Error, Packer, Table};

use super::shelf::samples;
use super::{ITEMS, raise_version, u32_at};
use crate::support::{folder, rows_of};

const VERSION_OFFSET: usize = 16;

fn owner(row: u16) -> u16 {
    row * row % 7 % 3
}

fn write(into: &Path) -> u32 {
    let (scratch, path) = (folder(), into.join("map"));
    let owners = Vec::from_iter((0..ITEMS.rows).map(owner));
    ShardMap::pack(&ITEMS.source(scratch.path()), &owners, &path, |part| {
        let packer = Packer::new().table(part.source(), None);
        packer.write(part.path(), |_, _| {}).unwrap();
        Ok::<_, Error>(())
    })
    .unwrap();
    u32_at(&path, VERSION_OFFSET)
}

#[test]
fn a_map_of_each_version_finds_every_row() {
    for sample in samples("shards", write) {
        let path = sample.path().join("map");
        let map = ShardMap::read(&path).unwrap();
        assert_eq!((map.name(), map.rows(), map.shards()), ("items", 40, 3));
        for shard in 0..3 {
            let own = Vec::from_iter((0..ITEMS.rows).filter(|&row| owner(row) == shard));
            let is_mapped = |&row: &u16| map.owner(row.into()) == Some(shard.into());
            assert!(own.iter().all(is_mapped));

            let shard_path = map.shard_path(shard.into());
            let table = Table::open(&shard_path).unwrap();
            assert!(table.store().verify(|_, _| {}).unwrap().is_sound());
            let all = Vec::from_iter(0..table.rows());
            assert_eq!(rows_of(&table, &all), ITEMS.rows(own, 0));
            // Its name is what ties a shard to the map.
            let set = shard_path.to_str().unwrap().rsplit('.').nth(1).unwrap();
            assert_eq!(table.name(), format!("shard {shard} of 3, set {set}"));
        }

        let mut bytes = fs::read(&path).unwrap();
        raise_version(&mut bytes, VERSION_OFFSET);
        fs::write(&path, bytes).unwrap();
        let refusal = ShardMap::read(&path).unwrap_err().to_string();
        assert!(refusal.contains("version 200, and this release reads"));
    }
}
