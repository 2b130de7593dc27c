//! `lookup --device`, and the IPU's lines in `devices`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use tilefeed::cpu::Kernels;
use tilefeed::{Codec, Packer, RowFormat, Source, npy_header};

/// A folder with a `store` of 300 rows of 70 values, and a `log` that takes several batches.
fn folder(codec: Codec) -> TempDir {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let format = RowFormat::new(codec, 70).unwrap();
    let values: Vec<_> = (0..300 * 70_u16).map(|at| f32::from(at).sin()).collect();
    let mut rows = vec![0; 300 * format.row_bytes()];
    Kernels::scalar().encode(codec, &values, &mut rows).unwrap();
    let table = folder.path().join("table.npy");
    fs::write(&table, [npy_header(format, 300).unwrap(), rows].concat()).unwrap();
    let source = Source::open(table, None).unwrap();
    Packer::new()
        .table(&source, None)
        .write(folder.path().join("store"), |_, _| {})
        .unwrap();

    let query = |line: usize| {
        (0..=line % 40)
            .map(|at| format!("{} ", (line * 31 + at * at) % 300))
            .collect::<String>()
            + "\n"
    };
    fs::write(
        folder.path().join("log"),
        (0..250).map(query).collect::<String>() + "299 299\n",
    )
    .unwrap();
    folder
}

fn tilefeed(folder: &Path, args: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilefeed"));
    command
        .current_dir(folder)
        .args(args.split(' '))
        .output()
        .unwrap()
}

fn report(folder: &Path, args: &str) -> Value {
    let Output {
        status,
        stdout,
        stderr,
    } = tilefeed(folder, &format!("{args} --json"));
    assert!(
        status.success(),
        "{args}: {}",
        String::from_utf8_lossy(&stderr)
    );
    serde_json::from_slice(&stdout).unwrap()
}

#[test]
fn the_simulated_ipu_writes_the_file_that_the_cpu_does() {
    for codec in [Codec::F32, Codec::F16] {
        let folder = folder(codec);
        for options in [
            "sum",
            "mean --padding-id -1",
            "max --padding-id 31",
            "none --padding-id 0",
        ] {
            let [cpu, ipu] = ["cpu", "ipu-sim"].map(|device| {
                let args =
                    format!("lookup store log -o {device}.npy --device {device} --mode {options}");
                let report = report(folder.path(), &args);
                assert_eq!(report["device"], device);
                (
                    report,
                    fs::read(folder.path().join(format!("{device}.npy"))).unwrap(),
                )
            });
            assert!(cpu.1 == ipu.1, "{codec}, {options}");
            assert_eq!(cpu.0["ids"], ipu.0["ids"]);
            assert_eq!(cpu.0["simulated_cycles"], Value::Null);
            let number = |field: &str| ipu.0[field].as_u64().unwrap();
            assert!(number("device_steps") >= 2);
            assert!((1..number("simulated_cycles")).contains(&number("simulated_device_cycles")));
        }
    }
}

#[test]
fn a_named_device_works_or_fails() {
    let folder = folder(Codec::F32);
    let devices = report(folder.path(), "devices");
    let listed = |name| {
        devices
            .as_array()
            .unwrap()
            .iter()
            .find(|device| device["name"] == name)
            .unwrap()
    };
    assert_eq!(listed("ipu-sim")["available"], true);

    let lookup = |device| {
        tilefeed(
            folder.path(),
            &format!("lookup store log -o out.npy --device {device}"),
        )
    };
    assert_eq!(lookup("abacus").status.code(), Some(2));
    let output = lookup("ipu");
    let stderr = String::from_utf8_lossy(&output.stderr);
    match listed("ipu")["reason"].as_str() {
        Some(reason) => {
            assert!(
                reason.contains("Poplar") && stderr.contains(reason),
                "{stderr}"
            );
            assert_eq!(output.status.code(), Some(1));
            assert!(!folder.path().join("out.npy").exists());
        }
        None => assert!(output.status.success(), "{stderr}"),
    }
}
