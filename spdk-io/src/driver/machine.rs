//! What PCIe needs of the machine. DPDK would find the same faults, but says little about them,
//! and cannot start again once they are mended.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

#[cfg(test)]
pub(super) use super::stand_in::root;

const NVME_CLASS: &str = "0x010802";
const USER_SPACE_DRIVERS: [&str; 3] = ["vfio-pci", "uio_pci_generic", "igb_uio"];

#[cfg(not(test))]
pub(super) fn root() -> &'static Path {
    Path::new("/")
}

pub(super) fn check_huge_pages(root: &Path) -> io::Result<()> {
    let sizes = fs::read_dir(root.join("sys/kernel/mm/hugepages"));
    let mut free = sizes.into_iter().flatten().flatten().filter_map(|size| {
        let count = fs::read_to_string(size.path().join("free_hugepages")).ok()?;
        count.trim().parse::<u64>().ok()
    });
    let mounts = fs::read_to_string(root.join("proc/mounts")).unwrap_or_default();
    let mut kinds = mounts.lines().filter_map(|line| line.split(' ').nth(2));

    let problem = if !free.any(|count| count > 0) {
        "none is free; reserve some with `sysctl vm.nr_hugepages=512`"
    } else if !kinds.any(|kind| kind == "hugetlbfs") {
        "hugetlbfs is not mounted; try `mount -t hugetlbfs none /dev/hugepages`"
    } else {
        return Ok(());
    };
    let message = format!("PCIe needs huge pages, and {problem}");
    Err(io::Error::new(ErrorKind::OutOfMemory, message))
}

pub(super) fn check_drive(root: &Path, place: &str) -> io::Result<()> {
    let device = root.join("sys/bus/pci/devices").join(place);
    let driver = fs::read_link(device.join("driver")).unwrap_or_default();
    let driver = driver.file_name().map(|name| name.to_string_lossy());
    let class = fs::read_to_string(device.join("class"));

    let (kind, message) = match (class.as_deref().map(str::trim), driver.as_deref()) {
        (Err(_), _) => (
            ErrorKind::NotFound,
            format!("there is no PCI device {place}"),
        ),
        (Ok(NVME_CLASS), Some(name)) if USER_SPACE_DRIVERS.contains(&name) => return Ok(()),
        (Ok(NVME_CLASS), name) => (
            ErrorKind::ResourceBusy,
            format!(
                "drive {place} is bound to {}; SPDK needs it bound to vfio-pci",
                name.unwrap_or("no driver")
            ),
        ),
        (Ok(class), _) => (
            ErrorKind::InvalidInput,
            format!("PCI device {place} is not an NVMe drive: its class is {class}"),
        ),
    };
    Err(io::Error::new(kind, message))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn write(root: &Path, path: &str, text: &str) {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[test]
    fn each_step_towards_huge_pages_is_named() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let complaint = || check_huge_pages(root).unwrap_err().to_string();
        assert!(complaint().contains("none is free"));
        write(root, "sys/kernel/mm/hugepages/small/free_hugepages", "0\n");
        assert!(complaint().contains("none is free"));
        write(root, "sys/kernel/mm/hugepages/large/free_hugepages", "2\n");
        assert!(complaint().contains("not mounted"));
        write(root, "proc/mounts", "none /huge hugetlbfs rw 0 0\n");
        check_huge_pages(root).unwrap();
    }

    #[test]
    fn each_step_towards_a_drive_is_named() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let complaint = || check_drive(root, "d").unwrap_err().to_string();
        let driver = root.join("sys/bus/pci/devices/d/driver");
        assert!(complaint().contains("no PCI device d"));
        write(root, "sys/bus/pci/devices/d/class", "0x020000\n");
        assert!(complaint().contains("not an NVMe drive"));
        write(root, "sys/bus/pci/devices/d/class", "0x010802\n");
        assert!(complaint().contains("bound to no driver"));
        symlink("../drivers/nvme", &driver).unwrap();
        assert!(complaint().contains("bound to nvme;"));
        fs::remove_file(&driver).unwrap();
        symlink("../drivers/vfio-pci", &driver).unwrap();
        check_drive(root, "d").unwrap();
    }
}
