//! The state of one context, which is the supervisor or a worker.

use std::ops::{Index, IndexMut};

use tilefeed_core::Context;

use super::float::FloatUnit;
use crate::WORKERS;

/// The supervisor's index, after those of the workers.
pub(super) const SUPERVISOR: usize = WORKERS;

pub(super) fn context(index: usize) -> Context {
    match index {
        SUPERVISOR => Context::Supervisor,
        id => Context::Worker(id),
    }
}

/// Both register files and the sink, with room to spare so that masking replaces a bounds check.
pub(super) struct Registers([u32; 64]);

impl Registers {
    #[inline]
    pub(super) fn pair(&self, first: u8) -> u64 {
        join(self[first], self[first.wrapping_add(1)])
    }

    #[inline]
    pub(super) fn set_pair(&mut self, first: u8, value: u64) {
        [self[first], self[first.wrapping_add(1)]] = split(value);
    }
}

#[inline]
pub(super) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "both halves are kept")]
pub(super) fn split(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

impl Default for Registers {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Index<u8> for Registers {
    type Output = u32;

    #[inline]
    fn index(&self, register: u8) -> &u32 {
        &self.0[usize::from(register % 64)]
    }
}

impl IndexMut<u8> for Registers {
    #[inline]
    fn index_mut(&mut self, register: u8) -> &mut u32 {
        &mut self.0[usize::from(register % 64)]
    }
}

#[derive(Default)]
pub(super) struct Thread {
    pub index: usize,
    pub registers: Registers,
    /// The next instruction.
    pub pc: u32,
    /// The instruction being issued, which a fault names. After a wild jump it is still the jump.
    pub issuing: u32,
    /// The slots for which a slow instruction still holds the worker.
    pub stall: u8,
    pub repeat: Repeat,
    pub float: FloatUnit,
}

/// The last `rpt`, which is running while its count is above zero.
#[derive(Clone, Copy, Default)]
pub(super) struct Repeat {
    pub first: u32,
    pub end: u32,
    pub count: u32,
}

impl Thread {
    /// Goes back to the top of a `rpt`, if the body has just ended and has passes to come.
    #[inline]
    pub(super) fn loop_back(&mut self) {
        if self.pc == self.repeat.end && self.repeat.count > 0 {
            self.repeat.count -= 1;
            if self.repeat.count > 0 {
                self.pc = self.repeat.first;
            }
        }
    }
}
