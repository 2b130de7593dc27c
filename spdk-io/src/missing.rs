//! What takes the driver's place in a build without SPDK.

use std::io;
use std::sync::Arc;

use tilefeed_block_io::{File, Queue, QueueOptions};

use crate::SpdkOptions;
use crate::address::Address;

const REASON: &str = "this build has no SPDK: install SPDK 24.01 or later where pkg-config finds \
                      it, and build with `--features spdk`";

fn missing<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, REASON))
}

pub(crate) fn version() -> Result<String, String> {
    Err(REASON.to_owned())
}

pub(crate) fn open(_: &Address, _: bool, _: &SpdkOptions) -> io::Result<Arc<dyn File>> {
    missing()
}

pub(crate) fn publish(_: &dyn File) -> io::Result<()> {
    missing()
}

pub(crate) fn queue(
    _: &[Arc<dyn File>],
    _: QueueOptions,
    _: &SpdkOptions,
) -> io::Result<Box<dyn Queue>> {
    missing()
}
