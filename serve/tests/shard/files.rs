//! The map, and what packing leaves on disk.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;

use tilefeed_plan::QueryLog;
use tilefeed_serve::shard::ShardMap;
use tilefeed_store::{Error, Lookup, Table};

use crate::{Fixture, WIDTH, pack, scattered};

/// Five rows of "items" on shards 0, 1, 2, 2 and 1, less the checksum. Every release must read it.
const VERSION_1: &[u8] = b"tilefeed shards\n\x01\0\0\0\xef\xcd\xab\x89\x67\x45\x23\x01\
    \x03\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0items\xa4\x01";

fn read(body: &[u8], checksum: u32) -> Result<ShardMap, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.tf");
    fs::write(&path, [body, &checksum.to_le_bytes()].concat()).unwrap();
    ShardMap::read(path)
}

fn listing(fixture: &Fixture) -> BTreeSet<std::path::PathBuf> {
    let entries = fs::read_dir(fixture.folder.path()).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_map_of_the_first_format_opens() {
    let map = read(VERSION_1, crc32c::crc32c(VERSION_1)).unwrap();
    assert_eq!((map.name(), map.rows(), map.shards()), ("items", 5, 3));
    let owners = [0, 1, 2, 3, 4, 5].map(|row| map.owner(row));
    assert_eq!(owners, [Some(0), Some(1), Some(2), Some(2), Some(1), None]);
    assert!(map.shard_path(2).ends_with("t.tf.0123456789abcdef.2"));
    let log = QueryLog::from_queries([[2, 3, 2], [0, 1, 4]]);
    assert_eq!(map.shards_per_query(&log), 1.5);
}

#[test]
fn any_damage_to_a_map_is_refused() {
    for bit in 0..VERSION_1.len() * 8 {
        let mut body = VERSION_1.to_vec();
        body[bit / 8] ^= 1 << (bit % 8);
        let damaged = read(&body, crc32c::crc32c(VERSION_1));
        assert!(matches!(damaged, Err(Error::BadFile { .. })), "bit {bit}");
        // With a checksum to match, it is some other map or none.
        if let Ok(map) = read(&body, crc32c::crc32c(&body)) {
            assert!((0..map.rows()).all(|row| map.owner(row).unwrap() < map.shards()));
        }
    }
    for body in (0..VERSION_1.len()).map(|len| &VERSION_1[..len]) {
        let cut = read(body, crc32c::crc32c(body));
        assert!(matches!(cut, Err(Error::BadFile { .. })), "{body:?}");
    }
    let mut later = VERSION_1.to_vec();
    later[16] = 2;
    let refusal = read(&later, crc32c::crc32c(&later)).unwrap_err();
    assert!(
        refusal
            .to_string()
            .ends_with("version 2, and this release reads 1")
    );
}

#[test]
fn owners_of_any_width_come_back() {
    let fixture = Fixture::new(3000);
    for shards in [1, 2, 3, 8, 9, 256, 257, 2047] {
        let owners = Vec::from_iter((0..3000).map(|row: u16| row * 11 % shards));
        let owners = [Vec::from_iter(0..shards), owners].concat();
        let path = fixture.path("t.tf");
        ShardMap::pack(&fixture.source, &owners[..3000], &path, |_| {
            Ok::<_, Error>(())
        })
        .unwrap();
        let map = ShardMap::read(path).unwrap();
        assert_eq!(map.shards(), usize::from(shards));
        assert!(
            (0..3000)
                .zip(owners)
                .all(|(row, owner)| map.owner(row) == Some(owner.into()))
        );
    }
}

#[test]
fn each_shard_is_a_store_of_its_rows_in_the_order_of_their_ids() {
    let fixture = Fixture::new(150);
    let owners = scattered(150, 3);
    let map = pack(&fixture.source, &owners, &fixture.path("t.tf")).unwrap();
    let gather = |table: &Table, ids: Vec<u64>| {
        let mut rows = vec![0.0; ids.len() * WIDTH];
        let lookup = Lookup::gather(table, &ids);
        table.reader().unwrap().lookup(&lookup, &mut rows).unwrap();
        rows
    };
    let whole = Table::open(fixture.path("items.npy")).unwrap();
    for shard in 0..3 {
        let table = Table::open(map.shard_path(shard)).unwrap();
        assert!(
            table
                .name()
                .starts_with(&format!("shard {shard} of 3, set "))
        );
        let ids = (0..150).filter(|&row| map.owner(row) == Some(shard));
        let own = gather(&table, (0..table.rows()).collect());
        assert_eq!(own, gather(&whole, ids.collect()));
    }
}

#[test]
fn a_shard_plans_from_its_share_of_the_log() {
    let (fixture, mut shares) = (Fixture::new(5), Vec::new());
    let log = QueryLog::from_queries([[4, 0, 3], [1, 3, 1]]);
    let packed = ShardMap::pack(
        &fixture.source,
        &[0, 1, 0, 1, 0],
        fixture.path("t"),
        |part| {
            shares.push(Vec::from_iter(part.share_of(&log).iter().map(Vec::from)));
            Ok::<_, Error>(())
        },
    );
    packed.unwrap();
    assert_eq!(shares, [vec![vec![2, 0]], vec![vec![1], vec![0, 1, 0]]]);
}

#[test]
fn a_new_set_replaces_the_old_whole_or_not_at_all() {
    let fixture = Fixture::new(60);
    let (source, path) = (&fixture.source, fixture.path("t.tf"));
    pack(source, &scattered(60, 4), &path).unwrap();
    let (before, map_before) = (listing(&fixture), fs::read(&path).unwrap());
    assert_eq!(before.len(), 6);

    let failed = ShardMap::pack(source, &scattered(60, 3), &path, |part| {
        fs::write(part.path(), "a shard").unwrap();
        match part.shard() {
            2 => Err(Error::Invalid("no room".to_owned())),
            _ => Ok(()),
        }
    });
    assert_eq!(failed.unwrap_err().to_string(), "no room");
    assert_eq!(
        (listing(&fixture), fs::read(&path).unwrap()),
        (before, map_before)
    );

    let map = pack(source, &scattered(60, 2), &path).unwrap();
    let expected = [
        fixture.path("items.npy"),
        path,
        map.shard_path(0),
        map.shard_path(1),
    ];
    assert_eq!(listing(&fixture), expected.into());
}

#[test]
fn bad_arguments_write_nothing() {
    let fixture = Fixture::new(3);
    let cases: [(&[u16], _, _); 4] = [
        (&[0, 1], "t.tf", "has 3 rows, and there are 2 owners"),
        (&[0, 2, 2], "t.tf", "shard 1 has no rows"),
        (
            &[0, 1, 1],
            "items.npy",
            "is a table file, and will not be replaced",
        ),
        (&[0, 1, 1], "", "exists, and is not a regular file"),
    ];
    for (owners, name, cause) in cases {
        let refusal = pack(&fixture.source, owners, &fixture.path(name)).unwrap_err();
        assert!(refusal.to_string().ends_with(cause), "{refusal}");
        assert_eq!(listing(&fixture).len(), 1);
    }
}

#[test]
fn shards_are_deleted_only_once_their_map_has_been_replaced() {
    let fixture = Fixture::new(150);
    let (path, mut alone) = (fixture.path("t.tf"), listing(&fixture));
    pack(&fixture.source, &scattered(150, 3), &path).unwrap();
    let sharded = listing(&fixture);

    let fail = || Err::<(), _>(Error::Invalid("no".to_owned()));
    ShardMap::replace(&path, fail).unwrap_err();
    ShardMap::replace(&path, || Ok::<_, Error>(())).unwrap();
    assert_eq!(listing(&fixture), sharded);

    let packer = tilefeed_store::Packer::new().table(&fixture.source, None);
    ShardMap::replace(&path, || packer.write(&path, |_, _| {})).unwrap();
    alone.insert(path);
    assert_eq!(listing(&fixture), alone);
}

#[test]
fn a_set_that_is_packed_through_a_link_opens_under_both_names() {
    let fixture = Fixture::new(60);
    let (real, link) = (fixture.path("real.tf"), fixture.path("link.tf"));
    pack(&fixture.source, &scattered(60, 3), &real).unwrap();
    symlink("real.tf", &link).unwrap();

    let map = pack(&fixture.source, &scattered(60, 2), &link).unwrap();
    let shards = [0, 1].map(|shard| map.shard_path(shard));
    for name in [&real, &link] {
        let read = ShardMap::read(name).unwrap();
        assert_eq!([0, 1].map(|shard| read.shard_path(shard)), shards);
    }
    let others = [fixture.path("items.npy"), real, link.clone()];
    let expected = others.into_iter().chain(shards.clone());
    assert_eq!(listing(&fixture), expected.collect());

    // A rank may link to a shared map, and keep its own shard beside the link.
    let name = shards[1].file_name().unwrap().to_str().unwrap();
    let local = fixture.path(&name.replace("real", "link"));
    fs::rename(&shards[1], &local).unwrap();
    assert_eq!(ShardMap::read(link).unwrap().shard_path(1), local);
}
