//! Lookups, searches and updates.

use crate::support::Desk;
use crate::u64s;

#[test]
fn requests() {
    let desk = Desk::packed();
    desk.stops("bench store log --depth 4097", "4097 is not in 1..=4096");
    desk.stops(
        "bench store log --in-flight 1025",
        "1025 is not in 1..=1024",
    );
    desk.stops(
        "search store table.npy -k 200000",
        "-k 200000 make more than the 16,777,216 results",
    );
    desk.stops(
        "search store table.npy -k 160000 --device cpu --json",
        "cannot allocate",
    );
    desk.sparse_table("long.npy", 1 << 30, 64);
    desk.stops(
        "search store long.npy -k 1",
        "cannot allocate 274877906944 bytes",
    );

    // Rows of 16 MiB.
    desk.sparse_table("wide.npy", 100, 1 << 22);
    let query = |ids: u32| Vec::from_iter((0..ids).map(|id| id.to_string())).join(" ");
    desk.write("log", query(65));
    desk.stops(
        "lookup wide.npy log -o out",
        "take 1090519040 bytes, and this reader allows 1073741824",
    );
    desk.write("log", query(63));
    desk.stops("lookup wide.npy log -o out", "cannot allocate");
    desk.sparse("log", u64s(&[1, 100, 0, 1 << 25]), 32 + (4 << 25));
    desk.stops("lookup store log -o out", "cannot allocate");

    desk.sparse_table("row.npy", 1, 1 << 22);
    desk.json("pack row.npy -o wide");
    desk.write("ids", query(100));
    desk.stops(
        "update wide ids wide.npy",
        "1.56 GiB, which is over --log-limit, 1.00 GiB",
    );
    desk.stops(
        "update wide ids wide.npy --log-limit 2GiB",
        "cannot allocate",
    );
}
