//! What the first use of SPDK does to the process around it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use tilefeed_block_io::Storage;
use tilefeed_spdk_io::Spdk;

use crate::common::queue;
use crate::target::allowed_cpus;

const ALONE: &str = "TILEFEED_TEST_ALONE";

/// Runs the calling test again in a process of its own, since SPDK starts only once in each.
pub(crate) fn alone(test: impl FnOnce()) {
    if env::var_os(ALONE).is_some() {
        return test();
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--include-ignored", "--exact"]);
    again.arg(thread::current().name().unwrap()).env(ALONE, "1");
    let report = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

/// The caller keeps its CPUs, and neither signals nor spawned programs reach what is SPDK's.
pub(crate) fn is_left_as_it_was(address: &Path) {
    let (cpus, threads, descriptors) = (allowed_cpus(), entries("task"), entries("fd"));
    let spdk = Spdk::default();
    let _queue = queue(&spdk, &[&spdk.open(address).unwrap()], 1);
    assert_eq!(allowed_cpus(), cpus);

    let mut faults = Vec::new();
    for thread in entries("task").difference(&threads) {
        if number(&thread.join("status"), "SigBlk:", 16) & 1 << (libc::SIGTERM - 1) == 0 {
            let name = fs::read_to_string(thread.join("comm")).unwrap();
            faults.push(format!("{} takes signals", name.trim()));
        }
    }
    for descriptor in entries("fd").difference(&descriptors) {
        let object = fs::read_link(descriptor).unwrap();
        let details = Path::new("/proc/self/fdinfo").join(descriptor.file_name().unwrap());
        // DPDK's events, timers and pipes hold on to no connection, drive or memory.
        let name = object.to_string_lossy();
        let harmless = name.starts_with("anon_inode:") || name.starts_with("pipe:");
        if !harmless && number(&details, "flags:", 8) & i128::from(libc::O_CLOEXEC) == 0 {
            faults.push(format!("{name} is inherited"));
        }
    }
    assert!(faults.is_empty(), "{faults:?}");
}

/// What a folder of `/proc/self` lists, less the descriptor that did the listing.
fn entries(folder: &str) -> BTreeSet<PathBuf> {
    let listing = fs::read_dir(Path::new("/proc/self").join(folder)).unwrap();
    let mut paths: BTreeSet<_> = listing.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.symlink_metadata().is_ok());
    paths
}

fn number(file: &Path, label: &str, radix: u32) -> i128 {
    let text = fs::read_to_string(file).unwrap();
    let digits = text.lines().find_map(|line| line.strip_prefix(label));
    i128::from_str_radix(digits.unwrap().trim(), radix).unwrap()
}
