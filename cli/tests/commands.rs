//! The commands, as a script runs them.

mod files;
mod support;

use std::fs;
use std::os::unix::fs::FileExt;
use std::process::Command;

use serde_json::{Value, json};
use support::Desk;

#[test]
fn a_planned_store_gives_the_same_answers_with_fewer_reads() {
    let desk = Desk::packed();
    assert_eq!(desk.json("bench store log")["page_reads_per_query"], 2.5);
    desk.json("plan log -o placement --rows-per-page 16 --rows 100");
    assert_eq!(desk.json("eval placement log")["page_reads_per_query"], 1.0);
    for how in [
        "--placement placement",
        "--log log --replicate 0.2 --effort fast",
    ] {
        desk.json(&format!("pack table.npy -o store {how}"));
        let measured = desk.json("bench store log --threads 2 --io pread");
        assert_eq!(
            (&measured["page_reads_per_query"], &measured["io"]),
            (&json!(1.0), &json!("pread"))
        );
        for field in [
            "rows_per_second",
            "page_reads_per_second",
            "p50_us",
            "p99_us",
        ] {
            assert!(measured[field].as_f64().unwrap() > 0.0, "{field}");
        }
        desk.json("lookup store log -o out.npy");
        assert_eq!(desk.column(), [140.0, 54.0].repeat(5));
    }
}

#[test]
fn pinned_rows_cost_no_read() {
    let desk = Desk::new();
    desk.json("plan log -o placement --rows-per-page 16 --pin 0.05");
    assert_eq!(
        fs::read_to_string(desk.path("placement.pinned")).unwrap(),
        "1\n2\n40\n50\n99\n"
    );
    desk.json("pack table.npy -o store --placement placement");
    assert_eq!(desk.json("info store")["tables"][0]["pinned_rows"], 5);
    assert_eq!(
        desk.json("lookup store log -o out.npy --cache 0")["page_reads"],
        0
    );
    assert_eq!(desk.column(), [140.0, 54.0].repeat(5));
}

#[test]
fn every_mode_has_its_shape_and_values() {
    let desk = Desk::packed();
    desk.write("log", "1 99 5\r\n99\r\n");
    for (options, expected) in [
        ("--mode none", &[1.0, 99.0, 5.0, 99.0][..]),
        ("--mode mean", &[35.0, 99.0]),
        ("--mode mean --padding-id 99", &[3.0, 0.0]),
        ("--mode max --padding-id -1 --cache 512KiB", &[5.0, 0.0]),
    ] {
        desk.json(&format!("lookup store log -o out.npy {options}"));
        assert_eq!(desk.column(), expected, "{options}");
    }
    desk.write("log", "");
    assert_eq!(
        desk.json("lookup store log -o out.npy")["shape"],
        json!([0, 64])
    );
}

#[test]
fn a_first_line_that_could_be_a_header_is_never_guessed_in_silence() {
    let desk = Desk::packed();
    let lookup = |form: &str| {
        let output = desk.run(&format!("lookup store log -o out.npy{form}"));
        (
            desk.column(),
            String::from_utf8(output.stderr)
                .unwrap()
                .contains("--log-format"),
        )
    };
    desk.write("log", "1 50 2 4\n7 8\n9 10\n");
    assert_eq!(lookup(""), (vec![13.0, 17.0], true));
    assert_eq!(lookup(" --log-format maxembed"), (vec![13.0, 17.0], false));
    assert_eq!(
        lookup(" --log-format plain"),
        (vec![57.0, 15.0, 19.0], false)
    );
    desk.write("log", "1 50 3 6\n7 8\n9 10\n");
    assert_eq!(lookup(""), (vec![60.0, 15.0, 19.0], true));
    desk.refuses(
        "lookup store log -o out.npy --log-format maxembed",
        1,
        "may be cut short",
    );
}

#[test]
fn a_timed_bench_goes_round_the_log() {
    let measured = Desk::packed().json("bench store log --time 0.2 --batch 3 --cache 1MiB");
    assert!(measured["queries"].as_u64().unwrap() > 10);
    assert!(measured["seconds"].as_f64().unwrap() >= 0.2);
    assert!(measured["cache_hits"].as_u64().unwrap() > 0);
}

#[test]
fn failures_name_their_cause_and_change_nothing() {
    let desk = Desk::packed();
    desk.write("out.npy", "precious");
    desk.json("pack table.npy -o other");
    desk.json("plan log -o pl --rows-per-page 16 --pin 0.02");
    desk.write("hashes", "1 2\n3 2000000000\n");
    desk.write("far", "1 2\n3 100\n");
    desk.write("words", "1 2\n\n3 four\n");
    for (args, words) in [
        ("lookup store far -o out.npy", "far, line 2"),
        ("lookup store words -o out.npy", "words, line 3"),
        (
            "lookup store log -o out.npy --padding-id 100",
            "padding id 100 is outside",
        ),
        (
            "lookup store log -o out.npy --tensor other",
            "has no table \"other\"",
        ),
        ("lookup store log -o store", "would replace the input store"),
        (
            "lookup store log -o nowhere/out.npy",
            "there is no folder nowhere",
        ),
        ("lookup store log -o newdir/", "there is no folder newdir/"),
        (
            "lookup store log -o /dev/stdout",
            "standard output carries the report",
        ),
        ("lookup store log -o other", "would replace a store"),
        (
            "plan log -o other --rows-per-page 16",
            "would replace a store",
        ),
        (
            "plan log -o table.npy --rows-per-page 16",
            "would replace a table file",
        ),
        (
            "pack table.npy --placement pl -o pl.pinned",
            "would replace the input pl.pinned",
        ),
        (
            "eval pl far",
            "give `plan` the table's row count with --rows",
        ),
        ("verify mirror:store,./store", "./store is named twice"),
        ("lookup missing log -o out.npy", "missing: cannot open"),
        (
            "pack table.npy -o ./table.npy",
            "would replace the input table.npy",
        ),
        ("pack table.npy -o new --log far", "far, line 2"),
        ("pack table.npy -o new --placement log", "log"),
        ("pack store -o new", "is a packed store"),
        (
            "plan log -o log --rows-per-page 16",
            "would replace the input log",
        ),
        (
            "plan log -o new --rows-per-page 16 --rows 99",
            "log, line 1",
        ),
        (
            "plan hashes -o new --rows-per-page 16",
            "hashes, line 2: id 2000000000 implies",
        ),
        ("verify table.npy", "carries no checksums to verify"),
        ("info log", "neither a .npy nor a safetensors file"),
    ] {
        desk.refuses(args, 1, words);
    }
    for (args, words) in [
        ("pack table.npy -o new --replicate 0.2", "--log"),
        (
            "pack table.npy -o new --placement p --pin 0.2",
            "cannot be used with",
        ),
        ("pack table.npy -o new --log log --pin 10", "from 0 to 1"),
        ("plan log -o new --rows-per-page 0", "--rows-per-page"),
        ("lookup store log -o new --cache lots", "such as 512MiB"),
        (
            "lookup store log -o new --mode median",
            "none, sum, mean, max",
        ),
        ("bench store log --threads 0", "--threads"),
    ] {
        desk.refuses(args, 2, words);
    }
}

#[test]
fn damage_fails_verify_and_lookup() {
    let desk = Desk::packed();
    assert_eq!(desk.json("verify store")["sound"], true);
    let store = fs::File::options()
        .write(true)
        .open(desk.path("store"))
        .unwrap();
    store.write_all_at(b"x", 8192 + 6 * 4096).unwrap();
    desk.refuses(
        "verify store",
        1,
        "store: is damaged in page 6 of table \"table\"",
    );
    let found: Value = serde_json::from_slice(&desk.run("verify store --json").stdout).unwrap();
    assert_eq!(found["damage"][0]["lost_rows"], json!([96, 97, 98, 99]));
    desk.refuses(
        "lookup store log -o out.npy",
        1,
        "row 99 of table \"table\" has no sound copy",
    );
    desk.refuses(
        "bench store log --threads 2 --time 1000",
        1,
        "has no sound copy",
    );
}

#[test]
fn info_describes_stores_and_table_files() {
    let desk = Desk::packed();
    for source in ["store", "table.npy"] {
        let table = &desk.json(&format!("info {source}"))["tables"][0];
        let shape = [
            &table["name"],
            &table["rows"],
            &table["width"],
            &table["dtype"],
        ];
        assert_eq!(json!(shape), json!(["table", 100, 64, "f32"]));
    }
}

#[test]
fn every_device_is_available_or_says_why_not() {
    let devices = Desk::new().json("devices");
    let devices = devices.as_array().unwrap();
    for device in devices {
        assert_eq!(
            device["available"] == false,
            device["reason"].is_string(),
            "{device}"
        );
    }
    for (name, kind) in [("pread", "io"), ("cpu-scalar", "compute")] {
        let device = devices
            .iter()
            .find(|device| device["name"] == name)
            .unwrap();
        assert_eq!(
            [&device["kind"], &device["available"], &device["reason"]],
            [&json!(kind), &json!(true), &json!(null)]
        );
    }
}

#[test]
fn the_demo_saves_reads_and_leaves_files_to_play_with() {
    let desk = Desk::new();
    let demo = desk.json("demo --rows 4000 --dir demo");
    let reads = |store: &str| demo[store]["page_reads_per_query"].as_f64().unwrap();
    assert!(demo["synthetic"] == true && reads("planned") < 0.7 * reads("id_order"));
    let again = desk.json("bench demo/demo-planned.tf demo/demo-test.txt");
    assert_eq!(again["page_reads_per_query"], reads("planned"));
}

#[test]
fn a_store_spans_several_drives() {
    let desk = Desk::new();
    for set in ["stripe:a,b", "mirror:a,b"] {
        desk.json(&format!("pack table.npy -o {set} --log log"));
        assert_eq!(desk.json(&format!("verify {set}"))["sound"], true);
        assert_eq!(desk.json(&format!("info {set}"))["drives"][1]["path"], "b");
        desk.json(&format!("lookup {set} log -o out.npy"));
        assert_eq!(desk.column(), [140.0, 54.0].repeat(5));
    }
    assert_eq!(desk.json("bench mirror:a,b log")["drives"][1]["reads"], 5);
    desk.refuses("lookup mirror:a,b log -o b", 1, "would replace the input b");
    desk.refuses("pack table.npy -o stripe:c,./c", 1, "./c is named twice");
    desk.refuses("bench a log --io spdk", 1, "needs an address");
    desk.refuses("verify mirror:a,gone", 1, "gone: cannot open");
    let degraded = desk.run("bench mirror:gone,b log");
    assert!(degraded.status.success());
    assert!(String::from_utf8_lossy(&degraded.stderr).contains("going on without a mirror: gone"));
}

/// A loop device over a file of the test's own.
struct Loop(String);

impl Drop for Loop {
    fn drop(&mut self) {
        let _ = Command::new("losetup").args(["--detach", &self.0]).status();
    }
}

#[test]
#[ignore = "needs root and losetup"]
fn a_block_device_is_a_store() {
    let desk = Desk::new();
    let mut image = vec![0; 4 << 20];
    image[1080] = 0x53;
    desk.write("image", &image);
    let mut losetup = Command::new("losetup");
    let attached = losetup
        .args(["--find", "--show", "--sector-size=4096"])
        .arg(desk.path("image"))
        .output()
        .unwrap();
    assert!(
        attached.status.success(),
        "{}",
        String::from_utf8_lossy(&attached.stderr)
    );
    let Loop(device) = &Loop(
        String::from_utf8(attached.stdout)
            .unwrap()
            .trim()
            .to_owned(),
    );

    desk.refuses(
        &format!("pack table.npy -o {device}"),
        1,
        "at byte 1080; --force overwrites it",
    );
    desk.refuses(&format!("info {device}"), 1, "is not a tilefeed store");
    desk.json(&format!("pack table.npy -o {device} --force"));
    for io in ["uring", "pread"] {
        desk.json(&format!("pack table.npy -o {device} --log log --io {io}"));
        assert_eq!(
            desk.json(&format!("verify {device} --io {io}"))["sound"],
            true
        );
        assert_eq!(
            desk.json(&format!("bench {device} log --io {io}"))["direct"],
            true
        );
        desk.json(&format!("lookup {device} log -o out.npy --io {io}"));
        assert_eq!(desk.column(), [140.0, 54.0].repeat(5));
    }
}
