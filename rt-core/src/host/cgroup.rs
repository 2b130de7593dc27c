//! The CPU quota of the process's control group.

use std::path::{Component, Path, PathBuf};
use std::{fs, string::String, vec::Vec};

/// The tightest quota on the process, in whole CPUs and at least one. `root` is `/` outside tests.
pub(super) fn quota(root: &Path) -> Option<usize> {
    let groups = read(&root.join("proc/self/cgroup"))?;
    let mounts = read(&root.join("proc/self/mountinfo"))?;
    let quotas = mounts.lines().filter_map(Mount::parse).filter_map(|mount| {
        let top = root.join(mount.point.strip_prefix("/").ok()?);
        let group = mount.find_group(&groups)?;
        // A parent's quota binds its children, whatever their own files say.
        group
            .ancestors()
            .filter_map(|level| mount.version.quota(&top.join(level)))
            .min()
    });
    quotas.min()
}

#[derive(Clone, Copy)]
enum Version {
    V1,
    V2,
}

impl Version {
    /// The quota set in one group's own folder. "No limit" is `-1` or `max`, and fails to parse.
    fn quota(self, folder: &Path) -> Option<usize> {
        let number = |text: &str| text.trim().parse::<usize>().ok();
        let (quota, period) = match self {
            Self::V1 => (
                number(&read(&folder.join("cpu.cfs_quota_us"))?)?,
                number(&read(&folder.join("cpu.cfs_period_us"))?)?,
            ),
            Self::V2 => {
                let text = read(&folder.join("cpu.max"))?;
                let (quota, period) = text.split_once(' ')?;
                (number(quota)?, number(period)?)
            }
        };
        Some(quota.checked_div(period)?.max(1))
    }
}

/// A mounted hierarchy that may hold the CPU controller.
struct Mount {
    version: Version,
    /// The group that appears at `point`. In a container it is often the container's own.
    group: PathBuf,
    point: PathBuf,
}

impl Mount {
    /// Reads `id parent device group point options.. - type source options`.
    fn parse(line: &str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let version = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => Version::V2,
            ["cgroup", _, options] if names_cpu(options) => Version::V1,
            _ => return None,
        };
        let mut paths = mount.split(' ').skip(3).map(unescape);
        Some(Self {
            version,
            group: paths.next()?,
            point: paths.next()?,
        })
    }

    /// The process's group, relative to the mount point. Lines are `id:controllers:path`.
    fn find_group<'a>(&self, groups: &'a str) -> Option<&'a Path> {
        let path = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            match self.version {
                Version::V1 => names_cpu(controllers).then_some(path),
                Version::V2 => controllers.is_empty().then_some(path),
            }
        })?;
        let path = Path::new(path).strip_prefix(&self.group).ok()?;
        // A group outside the process's cgroup namespace is written with `..`.
        path.components()
            .all(|part| part != Component::ParentDir)
            .then_some(path)
    }
}

fn names_cpu(list: &str) -> bool {
    list.split(',').any(|name| name == "cpu")
}

/// Undoes the four escapes of `mountinfo`, the backslash last.
fn unescape(field: &str) -> PathBuf {
    let spaced = field
        .replace("\\040", " ")
        .replace("\\011", "\t")
        .replace("\\012", "\n");
    spaced.replace("\\134", "\\").into()
}

/// Lossy, so that an unrelated mount with an odd name hides nothing.
fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}
