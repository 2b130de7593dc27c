//! The driver on real SPDK. Without the `spdk` feature these tests show as ignored.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../../tests/store/counting.rs"]
mod counting;
mod host;
mod pcie;
mod steady;
mod store;
#[path = "../../../block-io/tests/conformance/suite.rs"]
mod suite;
mod target;
mod tcp;

use std::io::ErrorKind;
use std::path::Path;

use tilefeed_block_io::{QueueOptions, Storage};
use tilefeed_spdk_io::{Spdk, probe};

#[test]
fn the_probe_gives_the_version_or_the_reason() {
    if cfg!(feature = "spdk") {
        return assert!(probe().unwrap().starts_with("SPDK v"));
    }
    let (reason, spdk) = (probe().unwrap_err(), Spdk::default());
    assert!(reason.contains("--features spdk"));
    let address = Path::new("nvme:tcp:127.0.0.1:4420/nqn.2016-06.io.spdk:none");
    for error in [
        spdk.open(address).unwrap_err(),
        spdk.create(address).unwrap_err(),
        spdk.queue(&[], QueueOptions::new(1, 1)).unwrap_err(),
    ] {
        common::says(&error, ErrorKind::Unsupported, &reason);
    }
}
