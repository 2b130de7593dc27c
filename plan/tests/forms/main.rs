//! Query logs as people keep them: tables, hashes, keys, names, events, SPMF and JSON Lines.

mod ids;
mod tables;

use std::io::Write;

use flate2::write::GzEncoder;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_plan::{Error, IdSpace, Ids, LogFormat, LogOptions, QueryLog, Vocabulary};

fn plain() -> LogOptions {
    LogOptions::new()
}

fn columns(list: &str) -> LogOptions {
    plain().columns(list.split(','))
}

fn read(options: &LogOptions, bytes: impl AsRef<[u8]>) -> Result<QueryLog, Error> {
    options.read_from(bytes.as_ref(), "log")
}

/// The queries as `1 2|3`.
fn spelled(log: &QueryLog, spell: impl Fn(u32) -> String) -> String {
    let query = |ids: &[u32]| Vec::from_iter(ids.iter().map(|&id| spell(id))).join(" ");
    Vec::from_iter(log.iter().map(query)).join("|")
}

fn rows(log: &QueryLog) -> String {
    spelled(log, |id| id.to_string())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The text gives these rows, with no doubt, however it is saved.
#[track_caller]
fn assert_reads(options: &LogOptions, text: &str, expected: &str) {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let (front, back) = text.as_bytes().split_at(text.len() / 2);
    let files: [Vec<u8>; _] = [
        text.into(),
        text.trim_end_matches('\n').into(),
        text.replace('\n', "\r").into(),
        format!("\n{}", text.replace('\n', "\n\n")).into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into(),
        [gzip(front), gzip(back)].concat(),
    ];
    for file in files {
        let shown = String::from_utf8_lossy(&file);
        let log = read(options, &file).unwrap_or_else(|error| panic!("{shown:?}: {error}"));
        assert_eq!(rows(&log), expected, "{shown:?}");
        assert_eq!(log.doubts().next(), None, "{shown:?}");
    }
}

#[track_caller]
fn assert_refused(options: &LogOptions, text: impl AsRef<[u8]>, parts: &[&str]) {
    let message = read(options, text).unwrap_err().to_string();
    for part in parts {
        assert!(message.contains(part), "no `{part}` in: {message}");
    }
}

#[track_caller]
fn assert_doubted(options: &LogOptions, text: &str, part: &str) -> QueryLog {
    let log = read(options, text).unwrap();
    let doubts = Vec::from_iter(log.doubts());
    assert!(
        matches!(doubts[..], [only] if only.contains(part)),
        "{doubts:?}"
    );
    log
}

fn vocabulary(text: &str) -> Result<Vocabulary, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Vocabulary::read(&file)
}

#[test]
fn spmf_is_told_from_a_negative_id() {
    assert_reads(&plain(), "7 -1 8 -1 9\n5\n6 -1 7\n", "7 8 9|5|6 7");
    assert_reads(
        &plain(),
        "@CONVERTED_FROM_TEXT\n@ITEM=1=a,b\n1 2 -1 -2\n% c\n3 -1 -2\n",
        "1 2|3",
    );
    assert_refused(&plain(), "1 -1 2\n", &["line 1", "--log-format spmf"]);
    assert_reads(&plain().format(LogFormat::Spmf), "1 -1 2\n", "1 2");
    let padded = "1 -1 -1\n2 3 -1\n4 -1 -1\n";
    assert_refused(&plain(), padded, &["line 1", "--missing -1"]);
    assert_reads(&plain().missing(["-1"]), padded, "1|2 3|4");
}

#[test]
fn json_fields_are_columns() {
    let text = r#"{"user": "a", "cart": {"items": [{"id": 1}, {"id": 2}]}, "top": 9}
{"top": null, "user": "b", "cart": {"items": []}}
{"user": "a", "cart": {"items": [{"id": "3"}, null]}, "top": 8.0}
"#;
    assert_reads(&columns("cart.items.id"), text, "1 2||3");
    assert_reads(
        &columns("top,cart.items.id").group_by(["user"]),
        text,
        "9 1 2 8 3|",
    );
    assert_reads(&plain(), "{\"ids\": [1, 2]}\n{\"ids\": []}\n", "1 2|");
    assert_reads(&columns("2"), "[\"a\", [1, 2]]\n[\"b\", [3]]\n", "1 2|3");

    assert_refused(&plain(), text, &["line 1", "`top`", "--columns"]);
    assert_refused(&columns("1"), text, &["by name"]);
    assert_refused(
        &columns("top"),
        &text[..text.len() - 9],
        &["line 3", "not JSON"],
    );
    assert_refused(&plain(), "[[1, 2], [3]]", &["jq -c"]);
    assert_refused(&plain(), "[1]\n[true]\n", &["line 2", "`true`"]);
    assert_refused(&plain(), "[1]\n[1.5]\n", &["line 2", "1.5"]);
    assert_doubted(
        &plain(),
        &format!("{}{{\"idz\": 2}}", "{\"ids\": 1}\n".repeat(3000)),
        "line 3001",
    );
}

#[test]
fn a_cut_gzip_stream_is_never_a_shorter_log() {
    let whole = gzip("1 2 3\n".repeat(50).as_bytes());
    for length in 2..whole.len() {
        assert_refused(&plain(), &whole[..length], &["cut short"]);
    }
}

#[test]
fn any_text_is_read_or_refused_without_a_panic() {
    let pieces = [
        "1", "20", "-1", "ab12cd", "tea", "#", " ", ",", ";", "\t", "\n", "\n", "\r", "\"", "'",
        "[", "]", "{", "}", ":", "\u{feff}", "\"a\":",
    ];
    let options = [
        plain(),
        plain().header(true),
        plain().ids(Ids::RowsOrNames),
        plain().ids(Ids::Keys).hex(true),
        plain().column_rows([9]),
        plain().format(LogFormat::Spmf),
        plain().format(LogFormat::JsonLines),
        columns("tea"),
        columns("2-").group_by(["1"]).ids(Ids::Names),
    ];
    let mut accepted = 0;
    for seed in 0..4000 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let length = random.random_range(0..14);
        let text =
            String::from_iter((0..length).map(|_| pieces[random.random_range(0..pieces.len())]));
        for options in &options {
            let read = std::panic::catch_unwind(|| read(options, &text));
            if let Ok(log) = read.unwrap_or_else(|_| panic!("seed {seed}: {text:?}, {options:?}")) {
                assert!(
                    log.ids().iter().all(|&id| u64::from(id) < log.rows()),
                    "seed {seed}"
                );
                accepted += 1;
            }
        }
    }
    assert!(accepted > 1000);
}
