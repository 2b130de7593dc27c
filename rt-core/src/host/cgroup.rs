//! The CPU quota of the process's control group.

use std::path::{Component, Path, PathBuf};
use std::{fs, string::String, vec::Vec};

/// Gives a file's text. Tests put a made-up tree behind it.
type Files<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// The tightest quota on the process, in whole CPUs and at least one.
pub(super) fn quota() -> Option<usize> {
    // Lossy, so that an unrelated mount with an odd name hides nothing.
    quota_in(&|path| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned()))
}

fn quota_in(read: Files<'_>) -> Option<usize> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let quotas = mounts.lines().filter_map(Mount::parse).filter_map(|mount| {
        // A parent's quota binds its children, whatever their own files say.
        let levels = mount.find_group(&groups)?.ancestors();
        levels
            .filter_map(|level| mount.version.quota(read, &mount.point.join(level)))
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
    fn quota(self, read: Files<'_>, folder: &Path) -> Option<usize> {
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

#[cfg(test)]
mod tests {
    use super::*;

    const V2_MOUNT: &str = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    fn quota_of(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<usize> {
        let proc = [
            ("/proc/self/cgroup", groups),
            ("/proc/self/mountinfo", mounts),
        ];
        quota_in(&|path| {
            let file = proc
                .iter()
                .chain(files)
                .find(|(name, _)| Path::new(name) == path)?;
            Some(file.1.into())
        })
    }

    #[test]
    fn version_2_rounds_down_to_no_less_than_one() {
        for (text, cpus) in [
            ("400000 100000\n", Some(4)),
            ("250000 100000\n", Some(2)),
            ("10000 100000\n", Some(1)),
            ("max 100000\n", None),
            ("100000 0\n", None),
            ("", None),
        ] {
            assert_eq!(
                quota_of("0::/\n", V2_MOUNT, &[("/cg/cpu.max", text)]),
                cpus,
                "{text:?}"
            );
        }
    }

    #[test]
    fn an_ancestor_binds_and_a_sibling_does_not() {
        let files = [
            ("/cg/pod/cpu.max", "300000 100000"),
            ("/cg/pod/a:b/cpu.max", "max 100000"),
            ("/cg/pod/a:b/task/cpu.max", "800000 100000"),
            ("/cg/pod/other/cpu.max", "100000 100000"),
        ];
        assert_eq!(quota_of("0::/pod/a:b/task\n", V2_MOUNT, &files), Some(3));
    }

    #[test]
    fn version_1_in_a_container_whose_group_is_the_mount() {
        let groups = "4:cpuset:/elsewhere\n3:cpu,cpuacct:/docker/1f\n0::/\n";
        let mounts = [
            "40 36 0:30 / /cg/cpuset ro - cgroup cgroup rw,cpuset",
            "41 36 0:31 /docker/1f /cg/cpu\\040acct ro master:9 - cgroup cgroup rw,cpu,cpuacct",
            "42 36 0:32 / /cg/unified rw - cgroup2 cgroup2 rw",
        ];
        for (quota, cpus) in [("150000\n", Some(3)), ("-1\n", None)] {
            let files = [
                ("/cg/cpu acct/cpu.cfs_quota_us", quota),
                ("/cg/cpu acct/cpu.cfs_period_us", "50000\n"),
                ("/cg/cpuset/docker/1f/cpu.cfs_quota_us", "1"),
                ("/cg/cpuset/docker/1f/cpu.cfs_period_us", "1"),
            ];
            assert_eq!(quota_of(groups, &mounts.join("\n"), &files), cpus);
        }
    }

    #[test]
    fn a_group_that_cannot_be_seen_has_no_quota() {
        let files = [("/cg/cpu.max", "100000 100000")];
        assert_eq!(quota_of("0::/../outside\n", V2_MOUNT, &files), None);
        assert_eq!(quota_of("0::/\n", "", &files), None);
        assert_eq!(quota_in(&|_| None), None);
    }
}
