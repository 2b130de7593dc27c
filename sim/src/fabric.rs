//! What sync, exchange and the host link cost. These are formulas; no packet is simulated.

use std::collections::{HashMap, HashSet};

use crate::Target;

/// An address on a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    /// The tile's number.
    pub tile: u32,
    /// The address in its memory.
    pub address: u32,
}

impl Place {
    /// The place at `address` on `tile`.
    pub const fn new(tile: u32, address: u32) -> Self {
        Self { tile, address }
    }
}

/// One copy in an exchange, between tiles or within one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    /// The source. Transfers of the same bytes are one broadcast, which is sent once.
    pub from: Place,
    /// The destination.
    pub to: Place,
    /// How many bytes.
    pub bytes: u32,
}

/// The parameters of the formulas.
///
/// The latencies are fitted to published measurements of the Mk1. Nothing comparable is published
/// for later chips, which borrow them and are **uncalibrated**.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fabric {
    /// How many tiles the distances are spread over.
    pub tiles: u32,
    /// The tile clock, which turns the host link's times into cycles.
    pub clock_hz: u64,
    /// A chip-wide sync.
    pub sync_cycles: u64,
    /// The latency between neighbouring tiles.
    pub near_cycles: u64,
    /// The latency between the first tile and the last.
    pub far_cycles: u64,
    /// What a tile sends in a cycle, and what it receives.
    pub port_bytes_per_cycle: u64,
    /// The fixed cost of the copies within one tile.
    pub local_cycles: u64,
    /// What a tile copies within itself in a cycle.
    pub local_bytes_per_cycle: u64,
    /// The fixed cost of a transfer to or from the host.
    pub host_latency_ns: u64,
    /// The host link's sustained rate. No measurement is published, so the default is a guess.
    pub host_bytes_per_second: u64,
    /// Whether the parameters were checked against measurements of this chip.
    pub calibrated: bool,
}

impl Fabric {
    /// The Mk1 GC2 at 1.6 GHz, the only chip with published exchange measurements.
    pub const MK1: Self = Self {
        tiles: 1216,
        clock_hz: 1_600_000_000,
        sync_cycles: 120,
        near_cycles: 58,
        far_cycles: 156,
        port_bytes_per_cycle: 4,
        local_cycles: 18,
        local_bytes_per_cycle: 8,
        host_latency_ns: 8810,
        host_bytes_per_second: 8_000_000_000,
        calibrated: true,
    };

    /// The Mk1's parameters with the tiles and clock of `target`.
    pub const fn of(target: Target) -> Self {
        Self {
            tiles: target.tiles(),
            clock_hz: target.clock_hz(),
            calibrated: false,
            ..Self::MK1
        }
    }

    /// The cycles of one exchange, without the sync before it.
    ///
    /// It lasts as long as its slowest transfer, its busiest port or its longest local copying.
    pub fn exchange_cycles(&self, transfers: &[Transfer]) -> u64 {
        #[derive(Default)]
        struct Load {
            sending: u64,
            receiving: u64,
            copying: u64,
        }
        let mut loads = HashMap::<u32, Load>::new();
        let mut sent = HashSet::new();
        let mut cycles = 0;
        for &Transfer { from, to, bytes } in transfers.iter().filter(|t| t.bytes > 0) {
            if from.tile == to.tile {
                let load = loads.entry(to.tile).or_default();
                load.copying += at_rate(bytes.into(), self.local_bytes_per_cycle);
                cycles = cycles.max(self.local_cycles + load.copying);
                continue;
            }
            let on_wire = at_rate(bytes.into(), self.port_bytes_per_cycle);
            cycles = cycles.max(self.latency(from.tile, to.tile) + on_wire);
            loads.entry(to.tile).or_default().receiving += on_wire;
            if sent.insert((from, bytes)) {
                loads.entry(from.tile).or_default().sending += on_wire;
            }
        }
        let ports = loads.values().map(|load| load.sending.max(load.receiving));
        match ports.max() {
            None | Some(0) => cycles,
            Some(busiest) => cycles.max(self.near_cycles + busiest),
        }
    }

    /// The cycles of one transfer between the host and some tiles, given as tile and bytes.
    ///
    /// After the link's latency it lasts as long as the link or the busiest tile's port needs.
    pub fn host_cycles(&self, parts: impl IntoIterator<Item = (u32, u64)>) -> u64 {
        let mut by_tile = HashMap::<u32, u64>::new();
        for (tile, bytes) in parts {
            *by_tile.entry(tile).or_default() += bytes;
        }
        let Some(&busiest) = by_tile.values().max().filter(|&&bytes| bytes > 0) else {
            return 0;
        };
        let link = self.cycles_for(by_tile.values().sum(), self.host_bytes_per_second);
        self.cycles_for(self.host_latency_ns, 1_000_000_000)
            .saturating_add(link.max(at_rate(busiest, self.port_bytes_per_cycle)))
    }

    fn latency(&self, from: u32, to: u32) -> u64 {
        let spread = self.far_cycles.saturating_sub(self.near_cycles);
        let longest = u64::from(self.tiles.max(2) - 1);
        self.near_cycles + spread * u64::from(from.abs_diff(to)) / longest
    }

    fn cycles_for(&self, amount: u64, per_second: u64) -> u64 {
        let cycles = u128::from(amount) * u128::from(self.clock_hz);
        u64::try_from(cycles.div_ceil(per_second.max(1).into())).unwrap_or(u64::MAX)
    }
}

fn at_rate(bytes: u64, per_cycle: u64) -> u64 {
    bytes.div_ceil(per_cycle.max(1))
}
