//! Table files and stores.

use std::fs;
use std::os::unix::fs::FileExt;

use crate::support::Desk;
use crate::{GIB, MIB, object, u32s, u64s};

#[test]
fn npy_and_safetensors() {
    let desk = Desk::new();
    let refuses = |words| desk.stops("pack file -o out", words);
    desk.sparse(
        "file",
        [b"\x93NUMPY\x02\0", &u32s(&[1 << 30])[..]].concat(),
        2 * GIB,
    );
    refuses("header has 1073741824 bytes; the limit is 1048576");
    let shape = format!("{{'shape': ({})}}", "1,".repeat(17));
    desk.write(
        "file",
        [b"\x93NUMPY\x01\0\x2f\0", shape.as_bytes()].concat(),
    );
    refuses("17 dimensions; the limit is 16");
    desk.sparse("file", [&u64s(&[GIB])[..], b"{"].concat(), 2 * GIB);
    refuses("header has 1073741824 bytes; the limit is 100000000");

    let safetensors = |header: String| {
        let start = [u64s(&[header.len() as u64]), header.into()].concat();
        desk.sparse("file", &start, start.len() as u64 + MIB);
    };
    let tensor = |name: &str, shape: &str, at: u64| {
        format!(
            r#""{name}":{{"dtype":"F32","shape":[{shape}1],"data_offsets":[{at},{}]}}"#,
            at + 4
        )
    };
    safetensors(object(MIB + 1, |_| r#""a":0"#.into()));
    refuses("1048577 or more tensors; the limit is 1048576");
    safetensors(object(1, |_| tensor("a", &"1,".repeat(16), 0)));
    refuses("17 dimensions; the limit is 16");
    safetensors(object(1, |_| tensor("a", &"1,".repeat(40_000), 0)));
    refuses("80048 bytes in the header; the limit is 65536");
    safetensors(object(1, |_| tensor(&"n".repeat(1025), "1,", 0)));
    refuses("name has 1025 bytes; the limit is 1024");
    safetensors(object(65_537, |nth| {
        tensor(&format!("t{nth}"), "1,", 4 * nth)
    }));
    desk.stops("verify file", "1 to 65536 tables, not 65537");

    desk.sparse("index.json", "{", GIB);
    desk.stops(
        "pack index.json -o out",
        "1073741824 bytes; the limit is 134217728",
    );
    let files = object(65_537, |nth| format!(r#""{nth}":"{nth}""#));
    desk.write("index.json", format!(r#"{{"weight_map":{files}}}"#));
    desk.stops(
        "pack index.json -o out",
        "65537 or more files; the limit is 65536",
    );
}

#[test]
fn gguf() {
    let desk = Desk::new();
    let gguf = |name: &str, tensors: u64, keys: u64, rest: &[&[u8]]| {
        let start = [
            b"GGUF\x03\0\0\0",
            &u64s(&[tensors, keys])[..],
            &rest.concat(),
        ];
        desk.sparse(name, start.concat(), 64 * GIB)
    };
    let refuses = |words| desk.stops("pack file -o out", words);
    gguf("file", GIB, 0, &[]);
    refuses("1073741824 tensors; the limit is 1048576");
    gguf("file", 1, GIB, &[]);
    refuses("1073741824 keys; the limit is 1048576");
    gguf("file", 1, 0, &[&u64s(&[GIB])]);
    refuses("1073741824 bytes for a name; the limit is 65535");
    gguf("file", 1, 0, &[&u64s(&[0]), &u32s(&[1 << 30])]);
    refuses("1073741824 dimensions; the limit is 16");
    // A key with no name, whose value is an array of empty strings or of arrays.
    gguf(
        "file",
        1,
        1,
        &[&u64s(&[0]), &u32s(&[9, 8]), &u64s(&[4 * GIB])],
    );
    refuses("header has 34359738416 bytes; the limit is 268435456");
    gguf(
        "file",
        1,
        1,
        &[&u64s(&[0]), &u32s(&[9]), &u32s(&[9, 1, 0]).repeat(9)],
    );
    refuses("nest too deep; the limit is 8");

    // Tensors of the longest names and an unknown type, which take no data.
    let long_names = |name: &str, tensors: u64| {
        let file = gguf(name, tensors, 0, &[]);
        for at in (0..tensors).map(|nth| 24 + nth * (65_535 + 24)) {
            file.write_all_at(&u64s(&[65_535]), at).unwrap();
            file.write_all_at(&[99], at + 8 + 65_535 + 4).unwrap();
        }
    };
    long_names("file", 1025);
    refuses("67173375 or more bytes of tensor names; the limit is 67108864");
    fs::create_dir(desk.path("folder")).unwrap();
    long_names("folder/a.gguf", 600);
    long_names("folder/b.gguf", 600);
    desk.stops(
        "pack folder -o out",
        "the checkpoint has 67173375 or more bytes of tensor names",
    );
}

#[test]
fn tables() {
    let desk = Desk::new();
    desk.sparse_table("wide.npy", 2, 1 << 30);
    for args in ["pack wide.npy -o out", "lookup wide.npy log -o out"] {
        desk.stops(args, "a row has 4294967296 bytes; the limit is 16777216");
    }
    desk.sparse_table("long.npy", 1 << 32, 513);
    desk.stops(
        "pack long.npy -o out",
        "4294967296 pages, and a table has at most 4294967295",
    );
    desk.stops(
        "lookup long.npy log -o out --cache 1TiB",
        "bytes for the row cache",
    );
    desk.stops(
        "pack table.npy -o out --page-size 128KiB",
        "131072 bytes is not a power of two from 4096 to 65536",
    );
    let drives = Vec::from_iter((0..65).map(|nth| nth.to_string())).join(",");
    desk.stops(
        &format!("pack table.npy -o stripe:{drives}"),
        "at most 64 drives",
    );

    let list = "\u{93}NUMPY\x01\0\x46\0{'descr': '<i8', 'fortran_order': False, 'shape': (1073741824,)}      ";
    desk.sparse("keys.npy", &list.as_bytes()[1..], 80 + 8 * GIB);
    desk.stops(
        "pack table.npy -o out --keys keys.npy",
        "cannot allocate 8589934592 bytes",
    );
}

#[test]
fn stores() {
    let desk = Desk::packed();
    let packed = fs::read(desk.path("store")).unwrap();
    // A store of 8 GiB whose manifest comes first, and claims to have `len` bytes.
    let store = |manifest: &[u8], len: u64| {
        let mut superblock = packed[..4092].to_vec();
        superblock[20..44].copy_from_slice(&u64s(&[8 * GIB, 8192, len]));
        for at in [44, 72] {
            superblock[at..at + 4].copy_from_slice(&u32s(&[crc32c::crc32c(manifest)]));
        }
        superblock.extend(u32s(&[crc32c::crc32c(&superblock)]));
        desk.sparse(
            "large",
            [&superblock[..], &superblock, manifest].concat(),
            8 * GIB,
        );
    };
    let refuses = |manifest: &[u8], words| {
        store(manifest, manifest.len() as u64);
        desk.stops("info large", words);
    };
    store(&[], GIB);
    desk.stops("info large", "134217728");
    refuses(&u32s(&[0, 1 << 30]), "1 to 65536 tables, not 1073741824");
    refuses(
        &u32s(&[0, 1, 1 << 30]),
        "name has 1073741824 bytes; the limit is 1024",
    );

    // One row, on one page, with an index of 4 GiB.
    let table = [
        &u32s(&[0, 1, 0, 3])[..],
        b"f32",
        &u64s(&[1, 1, 0, 0, MIB]),
        &u32s(&[1, 4096, 1, 2]),
    ];
    let section = |kind, bytes, sum| [u32s(&[kind]), u64s(&[GIB, bytes]), u32s(&[sum])].concat();
    let sections = [
        section(1, 4, crc32c::crc32c(&[0; 4])),
        section(2, 4 * GIB, 0),
    ];
    refuses(
        &[table.concat(), sections.concat()].concat(),
        "cannot allocate 4294967296 bytes",
    );
}
