//! The assembler, a tile and a chip, through the public API.

mod assembler;
mod calibration;
mod chip;
mod faults;
mod floats;
mod integers;
mod poplibs;
mod support;
mod timing;
