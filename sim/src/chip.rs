//! A whole chip, in the steps of the bulk-synchronous model.

use std::{fmt, sync::Mutex};

use tilefeed_core::{Platform, Team};

use crate::{Call, Error, Fabric, Options, Place, Run, Target, Tile, Transfer};

/// Simulated cycles, by the kind of step that spent them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cycles {
    /// The slowest tile of each compute step.
    pub compute: u64,
    /// The chip-wide sync before each exchange and host transfer.
    pub sync: u64,
    /// Exchanges.
    pub exchange: u64,
    /// Transfers to and from the host.
    pub host: u64,
}

impl Cycles {
    /// All four together.
    pub fn total(&self) -> u64 {
        self.compute + self.sync + self.exchange + self.host
    }
}

/// A simulated chip. A tile costs host memory only once it is used.
///
/// ```
/// use tilefeed_core::host::Team;
/// use tilefeed_sim::{Assembler, Call, Chip, Options, Place, Target, Transfer};
///
/// let program = Assembler::new(Target::Mk2)
///     .text("square.S", "square: mul $m1, $m1, $m1; st32 $m1, $m0, 0; br $lr")
///     .assemble()?;
/// let (square, cell) = (program.symbol("square")?, program.free().start);
///
/// let mut chip = Chip::new(Target::Mk2);
/// let mut calls = Vec::new();
/// for tile in 0..1472 {
///     chip.tile_mut(tile)?.load(&program)?;
///     calls.push((tile, Call::supervisor(square).register(0, cell).register(1, tile)));
/// }
/// chip.compute(&mut Team::new()?, &calls, &Options::new())?;
///
/// let (from, to) = (Place::new(1000, cell), Place::new(0, cell));
/// chip.exchange(&[Transfer { from, to, bytes: 4 }])?;
///
/// let mut word = [0; 4];
/// chip.copy_to_host([(to, &mut word[..])])?;
/// assert_eq!(u32::from_le_bytes(word), 1_000_000);
/// # Ok::<(), tilefeed_sim::Error>(())
/// ```
pub struct Chip {
    target: Target,
    fabric: Fabric,
    tiles: Vec<Tile>,
    cycles: Cycles,
}

impl Chip {
    /// A chip with no programs and nothing in memory.
    pub fn new(target: Target) -> Self {
        Self::with_fabric(target, Fabric::of(target))
    }

    /// The same, with other parameters for sync, exchange and the host link.
    pub fn with_fabric(target: Target, fabric: Fabric) -> Self {
        let tiles = (0..target.tiles()).map(|id| Tile::numbered(target, id));
        Self {
            target,
            fabric,
            tiles: tiles.collect(),
            cycles: Cycles::default(),
        }
    }

    /// Which chip this is.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The parameters that its transfers are charged by.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// The cycles of every step so far.
    pub fn cycles(&self) -> Cycles {
        self.cycles
    }

    /// One tile, to look at.
    ///
    /// # Errors
    ///
    /// If the chip has no such tile.
    pub fn tile(&self, tile: u32) -> Result<&Tile, Error> {
        let tiles = self.target.tiles();
        let found = self.tiles.get(tile as usize);
        found.ok_or(Error::NoSuchTile { tile, tiles })
    }

    /// One tile, to load a program or data into. What is done through it costs the chip no cycles.
    ///
    /// # Errors
    ///
    /// If the chip has no such tile.
    pub fn tile_mut(&mut self, tile: u32) -> Result<&mut Tile, Error> {
        self.tile(tile)?;
        Ok(&mut self.tiles[tile as usize])
    }

    /// A compute step: each tile runs its calls as [`Tile::call_all`] does, the tiles in parallel
    /// on `team`.
    ///
    /// The result has the cycles and stack depths of the worst tile, and the sum of the counts.
    ///
    /// # Errors
    ///
    /// That of the lowest tile that failed, whatever the team's size. The other tiles have run.
    pub fn compute(
        &mut self,
        team: &mut Team<impl Platform>,
        calls: &[(u32, Call)],
        options: &Options,
    ) -> Result<Run, Error> {
        let mut shares = vec![Vec::new(); self.tiles.len()];
        for (tile, call) in calls {
            self.tile(*tile)?;
            shares[*tile as usize].push(call);
        }
        let now = self.cycles.total();
        let busy = self.tiles.iter_mut().zip(shares);
        let mut jobs: Vec<_> = busy
            .filter(|(_, share)| !share.is_empty())
            .map(|(tile, share)| (tile, share, Ok(Run::default())))
            .collect();

        // Tiles differ in how long they take, so each worker takes the next one when it is free.
        let queue = Mutex::new(jobs.iter_mut());
        let next = || queue.lock().ok()?.next();
        team.run(|_| {
            while let Some((tile, share, outcome)) = next() {
                tile.set_clock(now);
                *outcome = tile.call_all(share.iter().copied(), options);
            }
        })?;

        let mut step = Run::default();
        for (_, _, outcome) in jobs {
            let run = outcome?;
            step.cycles = step.cycles.max(run.cycles);
            step.instructions += run.instructions;
            step.issues += run.issues;
            step.failed_workers += run.failed_workers;
            step.supervisor_stack_bytes =
                step.supervisor_stack_bytes.max(run.supervisor_stack_bytes);
            step.worker_stack_bytes = step.worker_stack_bytes.max(run.worker_stack_bytes);
        }
        self.cycles.compute += step.cycles;
        Ok(step)
    }

    /// A sync and an exchange step, whose cycles it returns. With no transfers it is a bare sync.
    ///
    /// Every source is read before any destination is written. Bytes that nothing wrote arrive as
    /// such, so the checker still knows them on the other tile.
    ///
    /// # Errors
    ///
    /// If a transfer names no tile, leaves memory, or writes code, a stack or another's
    /// destination. Nothing is moved then.
    pub fn exchange(&mut self, transfers: &[Transfer]) -> Result<u64, Error> {
        for &Transfer { from, to, bytes } in transfers {
            let bytes = bytes as usize;
            self.tile(from.tile)?.check_readable(from.address, bytes)?;
            self.tile(to.tile)?.check_writable(to.address, bytes)?;
        }
        let mut sorted: Vec<_> = transfers.iter().filter(|t| t.bytes > 0).collect();
        sorted.sort_unstable_by_key(|transfer| transfer.to);
        for [first, second] in sorted.array_windows() {
            let Place { tile, address } = second.to;
            if first.to.tile == tile && address < first.to.address + first.bytes {
                return Err(Error::OverlappingTransfers { tile, address });
            }
        }

        let parcels: Vec<_> = sorted
            .iter()
            .map(|t| self.tiles[t.from.tile as usize].send(t.from.address, t.bytes as usize))
            .collect();
        for (Transfer { to, .. }, parcel) in sorted.into_iter().zip(parcels) {
            self.tiles[to.tile as usize].receive(to.address, &parcel);
        }
        let cycles = self.fabric.exchange_cycles(transfers);
        self.cycles.exchange += cycles;
        Ok(self.sync() + cycles)
    }

    /// A sync and one transfer from the host to any number of tiles, whose cycles it returns.
    ///
    /// # Errors
    ///
    /// As for [`Tile::write`], or if there is no such tile. Nothing is written then.
    pub fn copy_from_host<'a>(
        &mut self,
        parts: impl IntoIterator<Item = (Place, &'a [u8])>,
    ) -> Result<u64, Error> {
        let parts: Vec<_> = parts.into_iter().collect();
        for (to, bytes) in &parts {
            let tile = self.tile(to.tile)?;
            tile.check_writable(to.address, bytes.len())?;
        }
        for (to, bytes) in &parts {
            self.tile_mut(to.tile)?.write(to.address, bytes)?;
        }
        Ok(self.charge_host(
            parts
                .iter()
                .map(|(to, bytes)| (to.tile, bytes.len() as u64)),
        ))
    }

    /// A sync and one transfer from any number of tiles to the host, whose cycles it returns.
    ///
    /// # Errors
    ///
    /// As for [`Tile::read`], or if there is no such tile.
    pub fn copy_to_host<'a>(
        &mut self,
        parts: impl IntoIterator<Item = (Place, &'a mut [u8])>,
    ) -> Result<u64, Error> {
        let mut sizes = Vec::new();
        for (from, bytes) in parts {
            self.tile(from.tile)?.read(from.address, bytes)?;
            sizes.push((from.tile, bytes.len() as u64));
        }
        Ok(self.charge_host(sizes))
    }

    fn charge_host(&mut self, sizes: impl IntoIterator<Item = (u32, u64)>) -> u64 {
        let cycles = self.fabric.host_cycles(sizes);
        self.cycles.host += cycles;
        self.sync() + cycles
    }

    fn sync(&mut self) -> u64 {
        self.cycles.sync += self.fabric.sync_cycles;
        self.fabric.sync_cycles
    }
}

impl fmt::Debug for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chip")
            .field("target", &self.target)
            .field("cycles", &self.cycles)
            .finish_non_exhaustive()
    }
}
