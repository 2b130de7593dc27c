//! Parquet files, written byte by byte.

use std::os::unix::fs::FileExt;

use crate::support::Desk;
use crate::{GIB, u32s};

/// A field of a Thrift structure, whose number is `step` above that of the one before.
fn field(step: u8, kind: u8, value: u64) -> Vec<u8> {
    [vec![step << 4 | kind], varint(2 * value)].concat()
}

fn varint(value: u64) -> Vec<u8> {
    match value.to_le_bytes()[0] {
        low if value < 0x80 => vec![low],
        low => [vec![low | 0x80], varint(value >> 7)].concat(),
    }
}

#[test]
fn parquet() {
    let desk = Desk::new();
    let (int, long) = (
        |step, value| field(step, 5, value),
        |step, value| field(step, 6, value),
    );
    let group = |children| [&b"\x35\0\x18\x01g"[..], &int(1, children), b"\0"].concat();
    let leaf = |kind, repetition| [&int(1, kind)[..], &int(2, repetition), b"\x18\x01a\0"].concat();
    // One row, whose first column is compressed with Snappy unless its page has a body.
    let refuses = |schema: &[Vec<u8>], kind: u64, header: &[&[u8]], body: &[u8], words| {
        let page = [&header.concat()[..], body].concat();
        let (len, codec) = (page.len() as u64, body.is_empty().into());
        let sizes = [
            int(1, codec),
            long(1, 1),
            long(1, len),
            long(1, len),
            long(2, 4),
        ];
        let column = [
            &b"\x26\0\x1c"[..],
            &int(1, kind),
            b"\x19\x15\0\x19\x18\x01a",
            &sizes.concat(),
        ];
        let footer = [
            &b"\x15\x02\x19\xfc"[..],
            &varint(schema.len() as u64),
            &schema.concat(),
            b"\x16\x02\x19\x1c\x19\x1c",
            &column.concat(),
            b"\0\0\x16\0\x16\x02\0\0",
        ];
        let footer = footer.concat();
        let length = u32s(&[footer.len().try_into().unwrap()]);
        desk.write(
            "log",
            [b"PAR1", &page[..], &footer, &length, b"PAR1"].concat(),
        );
        desk.stops("lookup table.npy log -o out", words);
    };
    let (int32, text) = (1, 6);
    let data_page = |bytes, stored, values, encoding| {
        let data = [int(1, values), int(1, encoding), int(1, 3), int(1, 3)].concat();
        [
            &int(1, 0)[..],
            &int(1, bytes),
            &int(1, stored),
            b"\x2c",
            &data,
            b"\0\0",
        ]
        .concat()
    };
    let (flat, page) = ([group(1), leaf(int32, 0)], data_page(4, 4, 1, 0));

    let deep = [vec![group(1); 100_000], vec![leaf(int32, 0)]].concat();
    refuses(
        &deep,
        int32,
        &[&page],
        &[0; 4],
        "65 or more levels; the limit is 64",
    );
    let wide = [vec![group(70_000)], vec![leaf(int32, 0); 70_000]].concat();
    refuses(
        &wide,
        int32,
        &[&page],
        &[0; 4],
        "70000 columns; the limit is 65536",
    );
    refuses(
        &flat,
        int32,
        &[&data_page(GIB, 0, 1, 0)],
        &[],
        "1073741824 bytes; the limit is 268435456",
    );
    refuses(
        &flat,
        int32,
        &[&data_page(4, 4, GIB, 0)],
        &[0; 4],
        "1073741824 values; the limit is 268435456",
    );
    let list = [group(1), leaf(int32, 2)];
    refuses(
        &list,
        int32,
        &[&data_page(4, 4, 1 << 28, 0)],
        &[0; 4],
        "MiB more memory",
    );
    let dictionary = [
        &b"\x15\x04\x15\x08\x15\x08\x4c"[..],
        &int(1, 1 << 28),
        b"\x15\0\0\0",
    ];
    refuses(
        &flat,
        int32,
        &dictionary,
        &[0; 4],
        "does not hold its 268435456 values",
    );
    // One text, after the lengths of 2^35.
    let lengths = [varint(128), varint(4), varint(1 << 35), varint(0)].concat();
    let page = data_page(10, 10, 1, 6);
    refuses(
        &[group(1), leaf(text, 0)],
        text,
        &[&page],
        &lengths,
        "does not hold its 1 values",
    );

    let file = desk.sparse("log", b"PAR1\x15", 2 * GIB);
    file.write_all_at(b"\0\0\0\x40PAR1", 2 * GIB - 8).unwrap();
    desk.stops(
        "lookup table.npy log -o out",
        "footer has 1073741824 bytes; the limit is 268435456",
    );
}
