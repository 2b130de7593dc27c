//! A folder in which to run the program.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use tilefeed::{Codec, RowFormat, npy_header};

/// A folder with `table.npy`, 100 rows of 64 in which row r is all r, and a `log` that pairs
/// rows from different pages.
pub(crate) struct Desk(pub(crate) TempDir);

impl Desk {
    pub(crate) fn new() -> Self {
        let desk = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        let mut table = npy_header(RowFormat::new(Codec::F32, 64).unwrap(), 100).unwrap();
        table.extend((0..100_u8).flat_map(|row| f32::from(row).to_le_bytes().repeat(64)));
        desk.write("table.npy", table);
        desk.write("log", "1 40 99\n\n2 50 2\n".repeat(5));
        desk
    }

    pub(crate) fn packed() -> Self {
        let desk = Self::new();
        desk.json("pack table.npy -o store");
        desk
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn run(&self, args: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tilefeed"));
        command
            .args(args.split(' '))
            .current_dir(&self.0)
            .output()
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn json(&self, args: &str) -> Value {
        let output = self.run(&format!("{args} --json"));
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        serde_json::from_slice(&output.stdout).unwrap()
    }

    pub(crate) fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let paths = fs::read_dir(&self.0)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = paths
            .map(|path| (path.clone(), fs::read(path).unwrap()))
            .collect();
        files.sort();
        files
    }

    /// The command fails with this status and these words, and changes no file.
    #[track_caller]
    pub(crate) fn refuses(&self, args: &str, status: i32, words: &str) {
        let (before, output) = (self.files(), self.run(args));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{args}: {stderr}");
        assert!(
            stderr.contains(words),
            "{args}: {stderr:?} should say {words:?}"
        );
        assert!(self.files() == before, "{args} changed a file");
    }

    /// The first value of each row of `out.npy`.
    pub(crate) fn column(&self) -> Vec<f32> {
        let bytes = fs::read(self.path("out.npy")).unwrap();
        let rows = bytes[128..].chunks(256);
        let format = RowFormat::new(Codec::F32, 64).unwrap();
        assert_eq!(bytes[..128], npy_header(format, rows.len() as u64).unwrap());
        rows.map(|row| f32::from_le_bytes(*row.first_chunk().unwrap()))
            .collect()
    }
}
