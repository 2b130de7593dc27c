//! Past each limit in `docs/limits.md`, the command says so quickly and in little memory.

#![cfg(target_os = "linux")]

mod assembly;
mod logs;
mod parquet;
mod requests;
#[path = "../support/mod.rs"]
mod support;
mod tables;

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use support::Desk;
use tilefeed::{Codec, RowFormat, npy_header};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

impl Desk {
    /// With 1 GiB of addresses and 20 s of CPU, the command fails with these words, and leaves
    /// no file behind.
    #[track_caller]
    fn stops(&self, args: &str, words: &str) {
        self.stops_within(GIB, args, words);
    }

    #[track_caller]
    fn stops_within(&self, bytes: u64, args: &str, words: &str) {
        let script = format!("ulimit -v {} && ulimit -t 20 && exec \"$@\"", bytes >> 10);
        let files = || fs::read_dir(&self.0).unwrap().count();
        let before = files();
        let output = Command::new("sh")
            .args(["-c", &script, "sh", env!("CARGO_BIN_EXE_tilefeed")])
            .args(args.split(' '))
            .current_dir(&self.0)
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let status = if stderr.contains("invalid value") {
            2
        } else {
            1
        };
        assert_eq!(output.status.code(), Some(status), "{args}: {stderr}");
        assert!(
            stderr.contains(words),
            "{args}: {stderr:?} should say {words:?}"
        );
        assert!(stderr.len() < 2048 && files() == before, "{args}");
    }

    /// A file of `len` bytes, which after `start` are a hole.
    fn sparse(&self, name: &str, start: impl AsRef<[u8]>, len: u64) -> File {
        let mut file = File::create(self.path(name)).unwrap();
        file.write_all(start.as_ref()).unwrap();
        file.set_len(len).unwrap();
        file
    }

    fn sparse_table(&self, name: &str, rows: u64, width: u32) {
        let format = RowFormat::new(Codec::F32, width as usize).unwrap();
        let len = 128 + rows * 4 * u64::from(width);
        self.sparse(name, npy_header(format, rows).unwrap(), len);
    }
}

fn u32s(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|it| it.to_le_bytes()).collect()
}

fn u64s(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|it| it.to_le_bytes()).collect()
}

/// A JSON object of so many entries.
fn object(count: u64, entry: impl Fn(u64) -> String) -> String {
    format!("{{{}}}", Vec::from_iter((0..count).map(entry)).join(","))
}
