//! Graphcore's own codelets, unmodified, with every checker on.
//!
//! `POPLIBS` names a checkout of <https://github.com/graphcore/poplibs> at commit 7eac0f26. The
//! tests only read it. They lay out each vertex's state as Poplar would.

mod cycles;
mod elementwise;
mod matrix;
mod rows;

use std::path::{Path, PathBuf};
use std::{env, fs};

use tilefeed_sim::{Assembler, Call, Run, Target};

use crate::support::{Rig, words};

/// Where a vertex's state goes, and small things that it points to.
const STATE: u32 = 0x7_0000;
const EXTRA: u32 = 0x7_1000;

fn root() -> PathBuf {
    let root = env::var_os("POPLIBS").expect("POPLIBS names a checkout of poplibs");
    root.into()
}

fn assembler(library: &str, target: Target) -> Assembler {
    let codelets = root().join("lib").join(library).join("codelets");
    let shared = ["include", "lib", "lib/popops/codelets/asm"].map(|path| root().join(path));
    let folders = [codelets].into_iter().chain(shared);
    folders.fold(Assembler::new(target), Assembler::include_dir)
}

struct Codelet {
    rig: Rig,
    entry: u32,
}

impl Codelet {
    fn new(library: &str, files: &[&str], name: &str) -> Self {
        let folder = root().join("lib").join(library).join("codelets/asm");
        let symbol = format!("__runCodelet_{library}__{name}");
        let files = files.iter().map(|file| folder.join(file));
        let rig = Rig::of(
            &files
                .fold(assembler(library, Target::Mk2), Assembler::file)
                .keep(&symbol),
        );
        let entry = rig.program.symbol(&symbol).unwrap();
        Self { rig, entry }
    }

    #[track_caller]
    fn on_all_workers(&mut self, state: &[u32]) -> Run {
        self.run(state, &Call::on_all_workers(self.entry, STATE))
    }

    #[track_caller]
    fn on_worker(&mut self, state: &[u32]) -> Run {
        self.run(state, &Call::on_worker(self.entry, STATE))
    }

    #[track_caller]
    fn on_supervisor(&mut self, state: &[u32]) -> Run {
        self.run(state, &Call::supervisor(self.entry).register(0, STATE))
    }

    #[track_caller]
    fn run(&mut self, state: &[u32], call: &Call) -> Run {
        let run = self.rig.write(STATE, &words(state)).call(call);
        assert_eq!(run.failed_workers, 0);
        run
    }
}

/// Two 16-bit fields of a vertex's state.
fn shorts(first: u32, second: u32) -> u32 {
    first & 0xffff | second << 16
}

fn assembly_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() {
            assembly_files(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "S") {
            found.push(path);
        }
    }
}

/// What a file calls in other files is stood in for, so that all of its own code is linked.
#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn every_file_assembles() {
    let mut files = Vec::new();
    assembly_files(&root().join("lib"), &mut files);
    assert_eq!(files.len(), 201);

    let mut failures = Vec::new();
    let cases = files
        .iter()
        .flat_map(|file| [(file, Target::Mk2), (file, Target::C600)]);
    for (file, target) in cases {
        let library = file.strip_prefix(root().join("lib")).unwrap().iter().next();
        let alone = assembler(library.unwrap().to_str().unwrap(), target).file(file);
        let (mut assembler, mut stubs) = (alone.clone(), String::new());
        while let Err(error) = assembler.assemble() {
            let missing = error.cause().strip_prefix("undefined symbol `");
            let Some(name) = missing.filter(|name| !stubs.contains(&format!(" {name}"))) else {
                failures.push(error.to_string());
                break;
            };
            stubs += &format!(
                ".globl {0}; {0}: trap 0 // {name}\n",
                name.trim_end_matches('`')
            );
            assembler = alone.clone().text("stubs.S", &stubs);
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
