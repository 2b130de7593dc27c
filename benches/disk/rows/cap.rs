//! A memory cap that counts the page cache too: a cgroup below this process's own, or beside it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// What one version of cgroups calls things.
struct Version {
    /// What precedes the path in this process's line of `/proc/self/cgroup`.
    marker: &'static str,
    root: &'static str,
    limit: &'static str,
    peak: &'static str,
    swap: &'static str,
}

const VERSIONS: [Version; 2] = [
    Version {
        marker: ":memory:/",
        root: "/sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        peak: "memory.max_usage_in_bytes",
        swap: "memory.swappiness",
    },
    Version {
        marker: "0::/",
        root: "/sys/fs/cgroup",
        limit: "memory.max",
        peak: "memory.peak",
        swap: "memory.swap.max",
    },
];

pub(super) struct Cap {
    group: PathBuf,
    version: &'static Version,
}

impl Cap {
    pub(super) fn new(name: &str, bytes: u64) -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let find = |version: &'static Version| {
            let (_, path) = own.lines().find_map(|it| it.split_once(version.marker))?;
            Some((parent(Path::new(version.root), Path::new(path))?, version))
        };
        let found = VERSIONS.iter().find_map(find);
        let (parent, version) = found.context("no cgroup has the memory controller")?;
        let group = parent.join(format!("tilefeed-bench-{}-{name}", std::process::id()));
        fs::create_dir(&group)?;
        let cap = Self { group, version };
        fs::write(cap.group.join(version.limit), bytes.to_string())?;
        // A kernel that cannot swap has no such file.
        let swap = cap.group.join(version.swap);
        if swap.exists() {
            fs::write(swap, "0")?;
        }
        Ok(cap)
    }

    /// Only memory that the process takes from now on counts.
    pub(super) fn admit(&self, process: u32) -> Result<()> {
        let members = self.group.join("cgroup.procs");
        Ok(fs::write(members, process.to_string())?)
    }

    /// The most that its members have held, if the kernel says.
    pub(super) fn peak_bytes(&self) -> Option<u64> {
        let text = fs::read_to_string(self.group.join(self.version.peak)).ok()?;
        text.trim().parse().ok()
    }
}

/// The nearest group, from `own` upwards, whose children can be capped. Under version 2 that is
/// never one with processes in it, unless it is the root.
fn parent(root: &Path, own: &Path) -> Option<PathBuf> {
    let caps_children = |group: &PathBuf| {
        // Version 1 has no such file, and no such rule.
        fs::read_to_string(group.join("cgroup.subtree_control")).map_or(true, |list| {
            list.split_whitespace().any(|it| it == "memory")
        })
    };
    own.ancestors().map(|it| root.join(it)).find(caps_children)
}

impl Drop for Cap {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.group);
    }
}
