//! Query logs, and the plans that are made from them.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::Desk;
use crate::{GIB, MIB, object, u64s};

/// Several of these, end to end, unpack to their texts.
fn gzip(text: &str) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(text.as_bytes()).unwrap();
    packed.finish().unwrap()
}

#[test]
fn lines_and_columns() {
    let desk = Desk::new();
    let refuses = |log: &[u8], flags: &str, words| {
        desk.write("log", log);
        desk.stops(format!("lookup table.npy log -o out {flags}").trim(), words);
    };
    let endless = |start: &str, part: &str| {
        [gzip(start), gzip(&part.repeat(1 << 16)).repeat(1 << 14)].concat()
    };
    refuses(
        &endless("[1]\n[", "1,"),
        "--log-format jsonl",
        "bytes or more; the limit is 16777216",
    );
    refuses(
        &endless("1,2\n\"", "1,2\n"),
        "--columns 1-",
        "line 2: a quote is not closed, and so the record has 16777220 bytes or more; the limit is 16777216",
    );
    refuses(
        b"",
        "--columns 1-4000000000",
        "no column 4000000000; the limit is 65536",
    );
    let key = format!("1,{}\n", "k".repeat(9 << 20));
    let flags = "--no-header --delimiter , --columns 1 --group-by 2,2";
    refuses(
        format!("{}{key}", "1,2\n".repeat(3000)).as_bytes(),
        flags,
        "key has 18874384 bytes or more; the limit is 16777216",
    );
    let fields = object(65_537, |nth| format!(r#""f{nth}":1"#));
    refuses(
        fields.as_bytes(),
        "--columns f0",
        "65537 or more fields; the limit is 65536",
    );
    let name = object(1, |_| format!(r#""{}":1"#, "n".repeat(4097)));
    refuses(
        name.as_bytes(),
        "",
        "name has 4097 bytes; the limit is 4096",
    );
    desk.sparse("names", r#"{"a vocabulary on one line": 0"#, 2 * GIB);
    refuses(
        b"milk",
        "--vocabulary names",
        "bytes or more; the limit is 268435456",
    );
}

#[test]
fn logs_that_outgrow_memory() {
    let desk = Desk::new();
    let short = "MiB more memory, and";
    desk.sparse("log", u64s(&[GIB, 100, 0]), 24 + 8 * GIB);
    desk.stops("lookup table.npy log -o out", "needs 8224 MiB more memory");
    desk.sparse("log", u64s(&[1, 100, 0, GIB]), 32 + 4 * GIB);
    desk.stops("lookup table.npy log -o out", "needs 4128 MiB more memory");
    desk.write("log", gzip(&"1\n\n".repeat(1 << 20)).repeat(256));
    desk.stops("lookup table.npy log -o out", short);
    desk.write("log", format!("[{}[]]", "[],".repeat(5 << 20)));
    desk.stops("lookup table.npy log -o out", short);

    // A lower cap spares the time to read a gibibyte of distinct names, as ids and as groups.
    let tail = gzip(&format!("{},1\n", "n".repeat(1 << 16)));
    let lines = (0..8192).map(|nth| [gzip(&format!("a{nth}")), tail.clone()].concat());
    desk.write("log", lines.flatten().collect::<Vec<_>>());
    for flags in ["--columns 1 --ids names", "--columns 2 --group-by 1"] {
        let args = format!("plan log -o out --rows-per-page 4 --no-header {flags}");
        desk.stops_within(256 * MIB, &args, short);
    }
}

#[test]
fn placements_and_plans() {
    let desk = Desk::new();
    desk.write("placement", u64s(&[4 * GIB, 5]));
    desk.stops(
        "eval placement log",
        "4294967296 rows and 5 copies; the limit is 2147483647",
    );
    desk.write("placement", u64s(&[5, 4 * GIB]));
    desk.stops(
        "eval placement log",
        "5 rows and 4294967296 copies; the limit is 2147483647",
    );
    desk.sparse("placement", u64s(&[GIB, GIB]), 16 + 12 * GIB);
    desk.stops("eval placement log", "needs 24608 MiB more memory");

    let plan = "plan log -o out --rows-per-page 16";
    desk.stops(
        &format!("{plan} --rows 3000000000"),
        "at most 2147483647 rows, not 3000000000",
    );
    desk.stops(
        &format!("{plan} --rows 70000000"),
        "planning 70000000 rows from 30 ids needs over",
    );
    desk.stops(&format!("{plan} --threads 1025"), "1025 is not in 1..=1024");
    desk.stops(&format!("{plan} --replicate 1001"), "from 0 to 1000");
    desk.sparse_table("long.npy", 1 << 31, 1);
    desk.stops("pack long.npy -o out --shards 65537", "65536");
    desk.stops("pack long.npy -o out --shards 2", "MiB more memory");
    desk.write("log", "4000000000\n");
    desk.stops(plan, "implies a table of 4000000001 rows");
    desk.write("log", "4294967296\n");
    desk.stops(
        plan,
        "id 4294967296 is out of range: ids are row numbers below 2^32",
    );
}
