//! What the benchmarks that read a disk share.

pub(crate) mod field;
pub(crate) mod fio;
#[allow(dead_code, reason = "not every benchmark uses this table")]
pub(crate) mod rows;
pub(crate) mod sample;
pub(crate) mod spread;
