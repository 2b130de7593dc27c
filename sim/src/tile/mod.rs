//! One tile: its memory, its seven contexts, and calls into it.

mod access;
mod accumulate;
mod bits;
mod call;
mod check;
mod float;
mod integer;
mod issue;
mod machine;
mod matrix;
mod memory;
mod numbers;
mod profile;
mod race;
mod random;
mod system;
mod thread;

use std::{fmt, ops::Range};

pub use call::{Call, Checks, Options, Run};
pub(crate) use memory::Parcel;
pub use profile::{FunctionProfile, Profile};

use crate::{Error, Program, Target};
use machine::{Core, Machine};
use memory::Memory;

/// A simulated tile.
///
/// Memory is allocated a page at a time when it is first written, and keeps its contents from one
/// call to the next.
pub struct Tile {
    target: Target,
    id: u32,
    program: Option<Program>,
    memory: Memory,
    /// Made by the first call, so that an idle tile of a chip costs a few words.
    core: Option<Box<Core>>,
    profile: Option<Profile>,
}

impl Tile {
    /// Tile 0 of a chip, with nothing in its memory.
    pub fn new(target: Target) -> Self {
        Self::numbered(target, 0)
    }

    pub(crate) fn numbered(target: Target, id: u32) -> Self {
        Self {
            target,
            id,
            program: None,
            memory: Memory::default(),
            core: None,
            profile: None,
        }
    }

    /// Replaces the tile's program, and writes its data sections. Other memory is kept.
    ///
    /// # Errors
    ///
    /// If the program was assembled for another architecture.
    pub fn load(&mut self, program: &Program) -> Result<(), Error> {
        let (theirs, ours) = (program.target().architecture(), self.target.architecture());
        if theirs != ours {
            return Err(Error::WrongArchitecture {
                program: theirs,
                tile: ours,
            });
        }
        for (address, bytes) in &program.0.data {
            self.memory.write(*address, bytes);
        }
        self.program = Some(program.clone());
        self.profile = None;
        Ok(())
    }

    /// The program last loaded.
    pub fn program(&self) -> Option<&Program> {
        self.program.as_ref()
    }

    /// Copies `bytes` into memory, at no cost in cycles.
    ///
    /// # Errors
    ///
    /// If they lie outside memory, or on the program's code or stacks. Nothing is written then.
    pub fn write(&mut self, address: u32, bytes: &[u8]) -> Result<(), Error> {
        self.check_writable(address, bytes.len())?;
        self.memory.write(address, bytes);
        Ok(())
    }

    /// Fills `bytes` from memory. What nothing wrote reads as zero, and so does code.
    ///
    /// # Errors
    ///
    /// If they lie outside memory.
    pub fn read(&self, address: u32, bytes: &mut [u8]) -> Result<(), Error> {
        self.check_readable(address, bytes.len())?;
        self.memory.read(address, bytes);
        Ok(())
    }

    /// Runs one call until the supervisor has returned and every worker has exited.
    ///
    /// # Errors
    ///
    /// [`Error::Fault`] if the program faults. Memory then holds what was stored before the fault,
    /// and the tile can be called again. Also if there is no program, or no such register.
    pub fn call(&mut self, call: &Call, options: &Options) -> Result<Run, Error> {
        self.call_all([call], options)
    }

    /// Runs a tile's share of a compute set, in order and within one cycle budget.
    ///
    /// Neighbouring calls [`on_worker`](Call::on_worker) run side by side, each starting when a
    /// worker is free. Any other call waits for those before it.
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call).
    pub fn call_all<'a>(
        &mut self,
        calls: impl IntoIterator<Item = &'a Call>,
        options: &Options,
    ) -> Result<Run, Error> {
        let program = self.program.as_ref();
        let program = program.ok_or(Error::NoProgram { tile: self.id })?;
        let core = self.core.get_or_insert_with(|| Core::new(self.id));
        let profile = options
            .profile
            .then(|| self.profile.get_or_insert_with(|| Profile::new(program)));
        Machine::new(&program.0, &mut self.memory, core, options, profile)
            .run(&Vec::from_iter(calls))
    }

    /// The supervisor's `$m0` to `$m11`, as the last call left them.
    pub fn registers(&self) -> [u32; 12] {
        let core = self.core.as_deref();
        core.map_or([0; 12], Core::supervisor_registers)
    }

    /// Where the time went in the calls since the last load that asked for
    /// [`profile`](Options::profile), even one that faulted.
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    /// How many bytes of the tile's memory the host has had to allocate.
    #[doc(hidden)]
    pub fn resident_bytes(&self) -> usize {
        self.memory.resident_bytes()
    }

    pub(crate) fn send(&self, address: u32, bytes: usize) -> Parcel {
        self.memory.send(address, bytes)
    }

    pub(crate) fn receive(&mut self, address: u32, parcel: &Parcel) {
        self.memory.receive(address, parcel);
    }

    /// Sets the cycle counter, which on a chip runs on through the steps that a tile sits out.
    pub(crate) fn set_clock(&mut self, cycle: u64) {
        self.core.get_or_insert_with(|| Core::new(self.id)).clock = cycle;
    }

    pub(crate) fn check_readable(&self, address: u32, bytes: usize) -> Result<Range<u32>, Error> {
        let memory = self.target.memory();
        let end = u32::try_from(bytes).ok();
        match end.and_then(|bytes| address.checked_add(bytes)) {
            Some(end) if memory.start <= address && end <= memory.end => Ok(address..end),
            _ => Err(Error::OutsideMemory {
                address,
                bytes,
                memory,
            }),
        }
    }

    pub(crate) fn check_writable(&self, address: u32, bytes: usize) -> Result<(), Error> {
        let span = self.check_readable(address, bytes)?;
        let Some(program) = &self.program else {
            return Ok(());
        };
        [
            ("code", program.code()),
            ("stacks", program.0.stacks.range()),
        ]
        .into_iter()
        .find(|(_, range)| span.start.max(range.start) < span.end.min(range.end))
        .map_or(Ok(()), |(what, range)| {
            Err(Error::Reserved {
                address,
                bytes,
                what,
                range,
            })
        })
    }
}

impl fmt::Debug for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tile")
            .field("target", &self.target)
            .field("id", &self.id)
            .field("program", &self.program)
            .finish_non_exhaustive()
    }
}
