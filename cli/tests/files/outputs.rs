//! No output replaces an input, and each is durable when its command ends.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, symlink};
use std::process::Command;

use super::{BRIEF, safetensors};
use crate::support::Desk;

const INDEX: &str = "model/m.safetensors.index.json";

fn desk() -> Desk {
    let desk = Desk::packed();
    let copy = |from, to| fs::copy(desk.path(from), desk.path(to)).unwrap();
    fs::create_dir_all(desk.path("model/parts")).unwrap();
    desk.write("model/parts/a", safetensors(&desk, "t"));
    desk.write("model/parts/b", safetensors(&desk, "other"));
    copy("table.npy", "model/parts/n.npy");
    let index = r#"{"weight_map": {"t": "parts/a", "other": "parts/b", "n": "parts/n.npy"}}"#;
    desk.write(INDEX, index);
    copy("table.npy", "queries.npy");
    copy("log", "test");
    let numbers: String = (0..100).map(|row| format!("{row}\n")).collect();
    desk.write("keys", &numbers);
    desk.write("names", &numbers);
    desk.write("f.S", "#include \"a.h\"\n.supervisor\nf: br $lr\n");
    desk.write("a.h", ".include \"model/b.h\"\n");
    desk.write("model/b.h", "\n");
    desk.json("plan log -o plan --rows-per-page 16 --pin 0.02");
    desk.json("pack table.npy -o side --keep-order --log log");
    desk.json("pack table.npy -o mirror:left,right");
    desk.json("pack table.npy -o map --shards 2");
    desk.json(&format!("report log {BRIEF}"));
    desk
}

#[test]
fn no_output_replaces_an_input_under_any_name() {
    let desk = desk();
    let report = format!("report log --test test --vocabulary names {BRIEF}");
    let (page, drive) = (
        format!("{report} -o @"),
        format!("{report} --force --store @"),
    );
    // `@` is the output, and after the command come the files that it may not be.
    for (command, inputs) in [
        (
            "plan log --vocabulary names --rows-per-page 16 -o @",
            &["log", "names", "store", "map"][..],
        ),
        (
            "pack table.npy --keys keys --placement plan -o @",
            &["table.npy", "keys", "plan", "plan.pinned"],
        ),
        (
            "pack table.npy --log log --vocabulary names -o stripe:new,@",
            &["log", "names"],
        ),
        (
            "pack table.npy --log log --shards 2 -o @",
            &["table.npy", "log"],
        ),
        (
            "pack model --tensor t -o @",
            &[INDEX, "model/parts/a", "model/parts/b"],
        ),
        (
            "lookup table.npy log --replicas side --vocabulary names -o @",
            &["table.npy", "log", "side", "names", "map"],
        ),
        ("lookup mirror:left,right log -o @", &["left", "right"]),
        (
            "lookup model log --tensor t -o @",
            &[INDEX, "model/parts/a", "model/parts/b"],
        ),
        ("lookup model log --tensor n -o @", &["model/parts/n.npy"]),
        (
            "lookup model log --tensor t -o out.npy --timeline @",
            &[INDEX, "model/parts/a", "log"],
        ),
        (
            "search store queries.npy -k 1 --device cpu --timeline @",
            &["store", "queries.npy"],
        ),
        (&page, &["log", "test", "names"]),
        (&drive, &["log", "test", "names"]),
        ("report --from report.json -o @", &["report.json"]),
        (
            "sim f.S --entry f --load 0x80000=keys --trace @",
            &["f.S", "a.h", "model/b.h", "keys"],
        ),
        ("sim f.S --entry f --dump 0x80000:4=@", &["a.h"]),
        (
            "maxembed trans_query log @ --vocabulary names",
            &["log", "names"],
        ),
        ("maxembed partition_step 16 log @ 0", &["log"]),
        (
            "maxembed replication_step plan log 0.2 16 @",
            &["plan", "plan.pinned", "log"],
        ),
        (
            "maxembed shrink_replication plan @ 0",
            &["plan", "plan.pinned"],
        ),
        (
            "maxembed client log plan -t 0 -o @",
            &["log", "plan", "plan.pinned"],
        ),
        (
            "maxembed client log plan -t 0 --force --store @",
            &["log", "plan", "plan.pinned"],
        ),
    ] {
        for &input in inputs {
            let before = fs::read(desk.path(input)).unwrap();
            symlink(input, desk.path("soft")).unwrap();
            fs::hard_link(desk.path(input), desk.path("hard")).unwrap();
            for output in [input, "soft", "hard"] {
                let args = command.replace('@', output);
                let ended = desk.run(&args);
                let said = String::from_utf8_lossy(&ended.stderr);
                let is_refused = said.contains("replace") || said.contains("take that name");
                assert!(
                    ended.status.code() == Some(1) && is_refused,
                    "{args}, {input}: {said}"
                );
                assert!(
                    fs::read(desk.path(output)).unwrap() == before,
                    "{args}, {input}"
                );
            }
            for link in ["soft", "hard"] {
                fs::remove_file(desk.path(link)).unwrap();
            }
        }
    }
}

fn tilefeed(desk: &Desk, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilefeed"));
    command.args(args.split(' ')).current_dir(&desk.0);
    command
}

#[test]
fn no_output_replaces_the_file_on_standard_input() {
    let desk = Desk::packed();
    let before = desk.files();
    for args in [
        "plan - --rows-per-page 16 -o log",
        "pack table.npy --log - -o log",
        "lookup store - -o log",
        "report - -o log",
        "maxembed trans_query - log",
        "maxembed partition_step 16 - log 0",
    ] {
        let log = File::open(desk.path("log")).unwrap();
        let ended = tilefeed(&desk, args).stdin(log).output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(said.contains("would replace the input"), "{args}: {said}");
        assert!(desk.files() == before, "{args}");
    }
}

#[test]
fn a_placement_and_its_list_are_written_through_links() {
    const PLAN: &str = "plan log -o plan --rows-per-page 16";
    let desk = Desk::new();
    for (link, target) in [("plan", "far"), ("plan.pinned", "far.pinned")] {
        desk.write(target, "old");
        symlink(target, desk.path(link)).unwrap();
    }
    desk.json(&format!("{PLAN} --pin 0.02"));
    assert!(desk.path("plan").is_symlink() && desk.path("plan.pinned").is_symlink());
    assert_eq!(desk.json("eval far log")["rows_pinned"], 10);

    fs::remove_file(desk.path("plan.pinned")).unwrap();
    symlink("far", desk.path("plan.pinned")).unwrap();
    desk.refuses(PLAN, 1, "is the same file as plan.pinned");
}

/// Says of each `fsync` what it was on, and whether the file `$WATCHED` had appeared by then.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
const SPY: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    struct stat about;
    fstat(file, &about);
    fprintf(stderr, "%s %s\n", S_ISDIR(about.st_mode) ? "folder" : "file",
            access(getenv("WATCHED"), F_OK) ? "before" : "after");
    return syscall(SYS_fsync, file);
}
"#;

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn an_output_is_synced_before_it_appears_and_its_folder_after() {
    let desk = Desk::new();
    desk.write("spy.c", SPY);
    desk.write("f.S", ".supervisor\nf: br $lr\n");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "spy.c", "-o", "spy.so"]);
    assert!(cc.current_dir(&desk.0).status().unwrap().success());

    for (args, output) in [
        ("plan log -o a --rows-per-page 16", "a"),
        ("plan log -o b --rows-per-page 16 --pin 0.02", "b"),
        ("maxembed trans_query log c", "c"),
        ("pack table.npy -o d", "d"),
        ("pack table.npy -o e --shards 2", "e"),
        ("lookup table.npy log -o f", "f"),
        ("sim f.S --entry f --trace g", "g"),
    ] {
        let mut command = tilefeed(&desk, args);
        command.env("LD_PRELOAD", desk.path("spy.so"));
        let ended = command.env("WATCHED", output).output().unwrap();
        let said = String::from_utf8(ended.stderr).unwrap();
        assert!(ended.status.success(), "{args}: {said}");
        let is_durable = said.contains("file before\nfolder after\n");
        assert!(is_durable, "{args}: {said}");
    }
}

#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let desk = Desk::packed();
    let pipe = desk.path("pipe");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let drain = std::thread::spawn(move || fs::read(pipe).unwrap());
    desk.json("lookup store log -o pipe");
    assert_eq!(drain.join().unwrap().len(), 128 + 10 * 256);
    assert_eq!(desk.run("pack table.npy -o pipe").status.code(), Some(1));
    assert!(
        fs::metadata(desk.path("pipe"))
            .unwrap()
            .file_type()
            .is_fifo()
    );
}

#[test]
fn a_link_is_followed_even_if_it_dangles() {
    let desk = Desk::packed();
    symlink("out.npy", desk.path("link")).unwrap();
    desk.json("lookup store log -o link");
    assert!(desk.path("link").is_symlink());
    assert_eq!(desk.column(), [140.0, 54.0].repeat(5));
}

/// The calls that make outputs durable, in order: `f` syncs a file, `n` gives one its name, and `d`
/// syncs the folder.
#[test]
#[ignore = "needs strace"]
fn outputs_are_synced_before_they_are_named_and_their_folder_after() {
    let desk = Desk::new();
    let steps = |args: &str| {
        let traced = Command::new("strace")
            .args([
                "-f",
                "-y",
                "-z",
                "-o",
                "trace",
                "-e",
                "trace=fsync,/^rename,/^link",
            ])
            .arg(env!("CARGO_BIN_EXE_tilefeed"))
            .args(args.split(' '))
            .current_dir(&desk.0)
            .output()
            .unwrap();
        assert!(traced.status.success(), "{traced:?}");
        let folder = format!("{}>)", desk.0.path().canonicalize().unwrap().display());
        let step = |line: &str| match line.split_once('(')? {
            (call, _) if call.ends_with("fsync") && line.contains(&folder) => Some('d'),
            (call, _) if call.ends_with("fsync") => Some('f'),
            // A file with no name gets a hidden one first.
            (_, rest) => (!rest.rsplit(['"', '/']).nth(1)?.starts_with('.')).then_some('n'),
        };
        let trace = std::fs::read_to_string(desk.path("trace")).unwrap();
        trace.lines().filter_map(step).collect::<String>()
    };
    let commands = [
        ("plan log -o placement --rows-per-page 16", "fnd"),
        ("pack table.npy -o store", "fnd"),
        ("compact store", "dfnd"),
        ("lookup store log -o out.npy", "fnd"),
        ("pack table.npy -o map --shards 2", "fndfnddfnd"),
    ];
    assert_eq!(commands.map(|it| steps(it.0)), commands.map(|it| it.1));
}
