//! The driver on the stand-in.

#[path = "../../../tests/common/mod.rs"]
mod common;
mod failures;
mod opening;

use std::path::Path;
use std::time::Duration;

use self::common::{Named, suite_sizes};
use super::stand_in::{Drive, Space};
use crate::{Spdk, SpdkOptions, suite};

/// For tests that wait for a timeout.
const TIMEOUT: Duration = Duration::from_millis(600);

/// Tests of both transports share a process, and any may be the first.
pub(super) fn options() -> SpdkOptions {
    SpdkOptions::new().pcie(true)
}

fn spdk() -> Spdk {
    Spdk::new(options())
}

fn impatient() -> Spdk {
    Spdk::new(options().timeout(TIMEOUT))
}

fn conform(drive: &Drive, sector_bytes: u32, check: fn(&suite::Subject)) {
    let spaces = suite_sizes().map(|(id, bytes)| (id, Space::new(bytes, sector_bytes)));
    drive.with(|model| model.namespaces = spaces.collect());
    check(&suite::Subject {
        storage: &Named::new(spdk(), &drive.address(1)),
        folder: Path::new(""),
    });
}

mod tcp {
    use super::{Drive, conform};

    crate::conformance_tests!(|check| conform(&Drive::tcp(), 512, check));
}

mod pcie {
    use super::{Drive, conform};

    crate::conformance_tests!(|check| conform(&Drive::pcie(), 4096, check));
}
