//! Where a run of bytes lies on a store's drives.

use crate::units::Offset;

/// The most drives in one store.
pub(crate) const DRIVES_MAX: usize = 64;

/// A run of bytes that starts at the same offset on every drive. With one stripe each drive has
/// all of it; with more, its units are dealt to the drives in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) start: Offset,
    pub(crate) stripes: usize,
    pub(crate) unit_bytes: usize,
}

/// Where one byte of an extent lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spot {
    /// The only drive that has it, or `None` if all do.
    pub(crate) drive: Option<usize>,
    pub(crate) offset: Offset,
    /// How many bytes from here on are adjacent on that drive.
    pub(crate) run_bytes: usize,
}

impl Extent {
    pub(crate) fn on_every_drive(start: Offset) -> Self {
        Self {
            start,
            stripes: 1,
            unit_bytes: 1,
        }
    }

    pub(crate) fn locate(&self, at: usize) -> Spot {
        if self.stripes == 1 {
            return Spot {
                drive: None,
                offset: self.start + at,
                run_bytes: usize::MAX,
            };
        }
        let (unit, within) = (at / self.unit_bytes, at % self.unit_bytes);
        Spot {
            drive: Some(unit % self.stripes),
            offset: self.start + unit / self.stripes * self.unit_bytes + within,
            run_bytes: self.unit_bytes - within,
        }
    }

    /// The space that `len` bytes take on each drive.
    pub(crate) fn bytes_per_drive(&self, len: usize) -> usize {
        match self.stripes {
            1 => len,
            stripes => len.div_ceil(self.unit_bytes).div_ceil(stripes) * self.unit_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_dealt_in_turn() {
        let extent = Extent {
            start: Offset(1000),
            stripes: 3,
            unit_bytes: 10,
        };
        let spot = |drive, offset, run_bytes| Spot {
            drive: Some(drive),
            offset: Offset(offset),
            run_bytes,
        };
        assert_eq!(extent.locate(0), spot(0, 1000, 10));
        assert_eq!(extent.locate(29), spot(2, 1009, 1));
        assert_eq!(extent.locate(44), spot(1, 1014, 6));
        assert_eq!([30, 31].map(|len| extent.bytes_per_drive(len)), [10, 20]);
    }
}
