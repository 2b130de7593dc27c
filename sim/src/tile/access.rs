//! Loads and stores, with the checks that the hardware makes on every one.

use super::check::Checker;
use super::memory::Memory;
use super::thread::Thread;
use crate::FaultKind;
use crate::isa::Width;
use crate::program::Image;
use crate::target::{INTERLEAVED_START, MEMORY_END, MEMORY_START};

/// A fault on its way out of the interpreter. It is boxed so that the results of the hot path fit
/// in registers.
pub(super) type Stop = Box<Cause>;

pub(super) struct Cause {
    pub kind: FaultKind,
    /// The instruction to blame, if not the one being issued.
    pub pc: Option<u32>,
}

impl From<FaultKind> for Stop {
    #[cold]
    fn from(kind: FaultKind) -> Self {
        Self::new(Cause { kind, pc: None })
    }
}

/// A context's way to memory.
pub(super) struct Bus<'a> {
    memory: &'a mut Memory,
    code_end: u32,
    pub checker: Checker<'a>,
}

impl<'a> Bus<'a> {
    pub(super) fn new(memory: &'a mut Memory, image: &Image, checker: Checker<'a>) -> Self {
        Self {
            memory,
            code_end: image.code_end(),
            checker,
        }
    }

    /// Loads registers from `to` upwards. `is_early` marks a load whose value may go unused, as
    /// those of a pipelined loop do at its end.
    #[inline(always)]
    pub(super) fn load<const WATCH: bool>(
        &mut self,
        thread: &mut Thread,
        to: u8,
        address: u32,
        width: Width,
        is_early: bool,
    ) -> Result<(), Stop> {
        let bytes = width.bytes();
        self.admit::<WATCH>(thread, address, bytes, lowest_for(bytes))?;
        if WATCH {
            let memory = &*self.memory;
            self.checker
                .loaded(thread, memory, to, address, bytes, is_early)?;
        }
        let (memory, registers) = (&*self.memory, &mut thread.registers);
        let byte = || memory.load::<1>(address);
        let half = || memory.load::<2>(address);
        registers[to] = match width {
            Width::Unsigned8 => byte()[0].into(),
            Width::Signed8 => i32::from(i8::from_le_bytes(byte())).cast_unsigned(),
            Width::Broadcast8 => u32::from_le_bytes([byte()[0]; 4]),
            Width::Unsigned16 => u16::from_le_bytes(half()).into(),
            Width::Signed16 => i32::from(i16::from_le_bytes(half())).cast_unsigned(),
            Width::Broadcast16 => u32::from(u16::from_le_bytes(half())) * 0x1_0001,
            Width::Word => u32::from_le_bytes(memory.load(address)),
            Width::Pair | Width::Quad => {
                registers.set_pair(to, u64::from_le_bytes(memory.load(address)));
                if width == Width::Quad {
                    registers.set_pair(to + 2, u64::from_le_bytes(memory.load(address + 8)));
                }
                return Ok(());
            }
        };
        Ok(())
    }

    /// Loads one or two weights. Kernels load padding with them, so it need not have been written.
    pub(super) fn load_weights<const WATCH: bool>(
        &mut self,
        thread: &Thread,
        address: u32,
        bytes: u32,
    ) -> Result<[u64; 2], Stop> {
        self.admit::<WATCH>(thread, address, bytes, lowest_for(bytes))?;
        Ok([address, address + 8].map(|address| u64::from_le_bytes(self.memory.load(address))))
    }

    #[inline(always)]
    pub(super) fn store_word<const WATCH: bool>(
        &mut self,
        thread: &Thread,
        from: u8,
        address: u32,
    ) -> Result<(), Stop> {
        self.store::<WATCH, 4>(thread, thread.registers[from].to_le_bytes(), address)
    }

    #[inline(always)]
    pub(super) fn store_pair<const WATCH: bool>(
        &mut self,
        thread: &Thread,
        value: u64,
        address: u32,
    ) -> Result<(), Stop> {
        self.store::<WATCH, 8>(thread, value.to_le_bytes(), address)
    }

    #[inline(always)]
    fn store<const WATCH: bool, const N: usize>(
        &mut self,
        thread: &Thread,
        value: [u8; N],
        address: u32,
    ) -> Result<(), Stop> {
        let bytes = if N == 8 { 8 } else { 4 };
        self.admit::<WATCH>(thread, address, bytes, self.code_end)?;
        if WATCH {
            self.checker.storing(thread, address, bytes)?;
        }
        self.memory.store(address, value);
        Ok(())
    }

    /// Refuses an access that is misaligned, or outside memory from `lowest` upwards.
    #[inline(always)]
    fn admit<const WATCH: bool>(
        &mut self,
        thread: &Thread,
        address: u32,
        bytes: u32,
        lowest: u32,
    ) -> Result<(), Stop> {
        if WATCH {
            self.checker.check_stack(thread, address, bytes)?;
        }
        if address & (bytes - 1) != 0 || !(lowest..MEMORY_END).contains(&address) {
            return Err(refusal(address, bytes).into());
        }
        if WATCH {
            self.checker.check_banks(address)?;
        }
        Ok(())
    }
}

#[inline(always)]
fn lowest_for(bytes: u32) -> u32 {
    if bytes == 16 {
        INTERLEAVED_START
    } else {
        MEMORY_START
    }
}

#[cold]
fn refusal(address: u32, bytes: u32) -> FaultKind {
    if !(MEMORY_START..MEMORY_END).contains(&address) {
        FaultKind::StrayAddress { address }
    } else if !address.is_multiple_of(bytes) {
        FaultKind::Misaligned { address, bytes }
    } else if bytes == 16 {
        FaultKind::NotInterleaved { address }
    } else {
        FaultKind::StoreToCode { address }
    }
}
