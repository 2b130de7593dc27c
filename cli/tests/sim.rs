//! `tilefeed sim`, as a script runs it.

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

/// Each worker stores its word of the input times `$m2`, plus `BIAS`.
const SCALE: &str = r#"
#include "poplar/TileConstants.hpp"
#include "bias.h"
.supervisor
scale:
    add $sp, $sp, -16
    st32 $m0, $sp, 0; st32 $m1, $sp, 1; st32 $m2, $sp, 2
    setzi $m3, worker
    runall $m3, $sp, 0
    sync TEXCH_SYNCZONE_LOCAL
    add $sp, $sp, 16
    br $lr
.worker
worker:
    get $m3, $WSR; and $m3, $m3, CSR_W_WSR__CTXTID_M1__MASK
    ld32 $m0, $mvertex_base, 0; ld32 $m1, $mvertex_base, 1; ld32 $m2, $mvertex_base, 2
    ld32 $m0, $m0, $m3
    mul $m0, $m0, $m2; add $m0, $m0, BIAS
    stm32 $m0, $m1, $m3
    exitz $mzero
.bss
result: .space 24
"#;

const CALL: &str = "scale.S -I include --entry scale --reg m0=0x80000 --reg m1=result --reg m2=-2";

struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(desk.0.path().join("include")).unwrap();
        desk.write("include/bias.h", "#ifndef BIAS\n#define BIAS 0\n#endif");
        desk.write("scale.S", SCALE);
        desk.write("in", [1, 2, 3, 4, 5, 6].map(i32::to_le_bytes).concat());
        desk
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.0.path().join(name)).ok()
    }

    fn run(&self, args: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tilefeed"));
        command
            .arg("sim")
            .args(args.split(' '))
            .current_dir(&self.0);
        command.output().unwrap()
    }

    #[track_caller]
    fn json(&self, args: &str) -> Value {
        let output = self.run(&format!("{args} --json"));
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    #[track_caller]
    fn refuses(&self, args: &str, status: i32, cause: &str) {
        let output = self.run(args);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{args}: {stderr}");
        assert!(
            stderr.contains(cause) && output.stdout.is_empty(),
            "{args}: {stderr}"
        );
    }
}

#[test]
fn a_call_gives_memory_counts_a_profile_and_a_trace() {
    let desk = Desk::new();
    let args = format!("{CALL} -DBIAS=100 --load 0x80000=in --dump result:24=out --trace trace");
    let report = desk.json(&args);
    assert_eq!(
        desk.read("out").unwrap(),
        [98, 96, 94, 92, 90, 88].map(i32::to_le_bytes).concat()
    );
    assert_eq!(report["instructions"], 9 + 6 * 10);
    assert_eq!(report["supervisor_stack_bytes"], 16);
    let profile = json!([
        { "function": "worker", "instructions": 60, "supervisor_cycles": 0, "worker_cycles": 330 },
        { "function": "scale", "instructions": 9, "supervisor_cycles": report["cycles"], "worker_cycles": 0 },
    ]);
    assert_eq!(report["profile"], profile);

    let trace: Value = serde_json::from_slice(&desk.read("trace").unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(events.iter().filter(|event| event["ph"] == "X").count(), 7);

    let text = String::from_utf8(desk.run(&args).stdout).unwrap();
    assert!(
        text.contains(&format!("{} simulated", report["cycles"])),
        "{text}"
    );
}

#[test]
fn a_fault_names_its_line_and_leaves_no_output() {
    let desk = Desk::new();
    let args = format!("{CALL} --dump result:24=out --trace trace");
    desk.refuses(&args, 1, "scale.S:17: read of uninitialised memory");
    assert_eq!((desk.read("out"), desk.read("trace")), (None, None));
    desk.refuses(
        &format!("{args} --no-check races,stack"),
        1,
        "uninitialised",
    );
    desk.json(&format!("{args} --no-check unwritten"));
    desk.refuses(
        &format!("{args} --no-check all --max-cycles 50"),
        1,
        "budget of 50",
    );
}

#[test]
fn traps_stop_the_run_unless_they_are_resumed() {
    let desk = Desk::new();
    desk.write("trap.S", "main: trap 0\nsetzi $m0, 7\nbr $lr");
    desk.refuses("trap.S --entry main", 1, "trap.S:1: trap PBRK0");
    let report = desk.json("trap.S --entry main --resume-traps");
    let trap = json!({ "code": "PBRK0", "context": "the supervisor", "at": "trap.S:1" });
    assert_eq!(
        (&report["traps"], &report["registers"][0]),
        (&json!([trap]), &json!(7))
    );
}

#[test]
fn a_vertex_needs_no_supervisor() {
    let desk = Desk::new();
    desk.write("vertex.S", "vertex: ld32 $m0, $mvertex_base, 0; exitz $m0");
    for (flag, failed) in [("--on-worker", 1), ("--on-all-workers", 6)] {
        let args =
            format!("vertex.S --entry vertex --target c600 --load 0x60000=in {flag} 0x60000");
        assert_eq!(desk.json(&args)["failed_workers"], failed);
    }
}

#[test]
fn bad_input_is_named() {
    let desk = Desk::new();
    desk.write("bad.S", "nop\nfrobnicate");
    desk.write("huge", vec![0; 700 << 10]);
    desk.refuses(
        "bad.S --entry x",
        1,
        "bad.S:2: unknown instruction `frobnicate`",
    );
    desk.refuses("absent.S --entry x", 1, "absent.S");
    desk.refuses(
        "scale.S --entry scale",
        1,
        "scale.S:3: cannot find `bias.h`",
    );
    for (extra, status, cause) in [
        ("--reg m3=absent", 1, "no file defines `absent`"),
        ("--load 0x80000=absent", 1, "absent: cannot load"),
        ("--load 0x80000=huge", 1, "larger than a tile"),
        ("--load 16=in", 1, "not all in tile memory"),
        ("--load scale=in", 1, "overwrite the program's code"),
        ("--dump 0xe7ffc:8=out", 1, "out: cannot dump"),
        ("--dump 0x80000:8=scale.S", 1, "would replace the input"),
        ("--dump 0x80000:8=out --trace out", 1, "twice"),
        ("--dump 0x80000:8=out --trace include/../out", 1, "twice"),
        ("--trace absent/trace", 1, "no folder"),
        ("--dump 0x80000=out", 2, "ADDR:BYTES=FILE"),
        ("--dump 0x80000:1GiB=out", 2, "not a size"),
        ("--reg m12=0", 2, "m0 to m11"),
        ("--reg m0=0x100000000", 2, "32-bit"),
        ("--target mk9", 2, "mk2, bow and c600"),
    ] {
        desk.refuses(&format!("{CALL} {extra}"), status, cause);
    }
    assert_eq!(desk.read("scale.S").unwrap(), SCALE.as_bytes());
}
