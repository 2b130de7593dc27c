//! The chips that can be simulated, and the memory map that their tiles share.

use std::{fmt, ops::Range, str::FromStr};

/// How many workers a tile has.
pub const WORKERS: usize = 6;

pub(crate) const MEMORY_START: u32 = 0x4_c000;
pub(crate) const INTERLEAVED_START: u32 = 0x8_0000;
pub(crate) const MEMORY_END: u32 = 0xe_8000;
pub(crate) const BANK_BYTES: u32 = 16 << 10;

/// A chip. The three have the same tiles and memory map, and differ in clock and architecture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// The Colossus Mk2 GC200.
    #[default]
    Mk2,
    /// The Bow IPU, a Mk2 with a faster clock.
    Bow,
    /// The chip of the C600 card.
    C600,
}

impl Target {
    /// How many tiles the chip has.
    pub const fn tiles(self) -> u32 {
        1472
    }

    /// The tile clock, in cycles a second.
    pub const fn clock_hz(self) -> u64 {
        match self {
            Self::Mk2 => 1_330_000_000,
            Self::Bow => 1_850_000_000,
            Self::C600 => 1_500_000_000,
        }
    }

    /// The name that `popc --target` takes.
    pub const fn architecture(self) -> &'static str {
        match self {
            Self::Mk2 | Self::Bow => "ipu2",
            Self::C600 => "ipu21",
        }
    }

    /// Every address of a tile.
    pub const fn memory(self) -> Range<u32> {
        MEMORY_START..MEMORY_END
    }

    /// Region 1, the part of [`memory`](Self::memory) that allows 128-bit loads.
    pub const fn interleaved(self) -> Range<u32> {
        INTERLEAVED_START..MEMORY_END
    }
}

/// Numbers the bank that holds `address`. Region 1 pairs its banks, and bit 3 picks one of a pair.
pub(crate) fn bank(address: u32) -> u32 {
    if address < INTERLEAVED_START {
        address / BANK_BYTES
    } else {
        (address / BANK_BYTES) & !1 | (address >> 3) & 1
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mk2 => "mk2",
            Self::Bow => "bow",
            Self::C600 => "c600",
        })
    }
}

impl FromStr for Target {
    type Err = crate::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "mk2" | "ipu2" => Ok(Self::Mk2),
            "bow" => Ok(Self::Bow),
            "c600" | "ipu21" => Ok(Self::C600),
            _ => Err(crate::Error::UnknownTarget(name.to_owned())),
        }
    }
}
