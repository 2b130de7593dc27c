//! Loads graphs and runs them, on the simulator or through Poplar.

mod layout;
#[cfg(poplar)]
mod poplar;
#[cfg(any(poplar, test))]
mod report;
mod simulator;

use std::boxed::Box;
use std::fmt;
use std::string::String;
use std::sync::Arc;
use std::vec;
use std::vec::Vec;

use tilefeed_core::{Context, TrapHook};
use tilefeed_sim::{Cycles, Options};

use self::simulator::Simulator;
use crate::builder::print::{LOG_WORDS, read_log};
use crate::error::ensure;
use crate::graph::{Port, VertexInfo};
use crate::{Element, Error, Graph, HostRead, HostWrite, Program};

type Hook = Arc<dyn TrapHook + Send>;

/// Something that loads graphs. They have been checked.
trait Machine: Send + Sync {
    fn tiles(&self) -> u32;
    fn load(
        &self,
        graph: &Graph,
        programs: &[Program],
        hook: Option<Hook>,
    ) -> Result<Box<dyn Loaded>, Error>;
}

/// A loaded graph. Ports and programs exist, and lengths are right.
trait Loaded: Send {
    fn write(&mut self, port: usize, bytes: &[u8]) -> Result<(), Error>;
    fn read(&mut self, port: usize, bytes: &mut [u8]) -> Result<(), Error>;
    fn run(&mut self, program: usize) -> Result<u64, Error>;
    fn simulated_cycles(&self) -> Option<Cycles>;
}

/// A chip to load graphs on, simulated or real.
#[derive(Clone)]
pub struct Target {
    name: &'static str,
    machine: Arc<dyn Machine>,
    hook: Option<Hook>,
}

impl Target {
    /// A simulated Mk2 with every checker on.
    ///
    /// Each of its engines is a chip of its own, and runs tiles on a host team with a thread for
    /// each CPU. A codelet gets exactly the stack that it declares.
    pub fn simulator() -> Self {
        Self::simulator_with(tilefeed_sim::Target::Mk2, Options::new())
    }

    /// The simulator, with a choice of chip, checkers and cycle budget.
    pub fn simulator_with(chip: tilefeed_sim::Target, options: Options) -> Self {
        Self {
            name: "ipu-sim",
            machine: Arc::new(Simulator { chip, options }),
            hook: None,
        }
    }

    /// Attaches to a free IPU through Poplar, until this and all its engines are dropped. The IPU
    /// holds one graph: loading another makes the earlier engines fail.
    ///
    /// # Errors
    /// [`Error::Unavailable`], with the reason, if the crate was built without Poplar or no IPU
    /// is free.
    pub fn poplar() -> Result<Self, Error> {
        #[cfg(poplar)]
        return Ok(Self {
            name: "ipu",
            machine: Arc::new(poplar::Poplar::attach()?),
            hook: None,
        });
        #[cfg(not(poplar))]
        Err(Error::Unavailable(env!("POPLAR_MISSING").into()))
    }

    /// Sets where the traps of later engines go. With no hook, a trap ends the run.
    ///
    /// Poplar has no call that resumes a tile, so there the hook is told, and the run ends
    /// whatever it answers.
    #[must_use]
    pub fn trap_hook(mut self, hook: impl TrapHook + Send + 'static) -> Self {
        self.hook = Some(Arc::new(hook));
        self
    }

    /// `ipu-sim` or `ipu`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// How many tiles it has.
    pub fn tiles(&self) -> u32 {
        self.machine.tiles()
    }

    /// Compiles a graph with its programs, and loads it.
    ///
    /// # Errors
    /// As [`Graph::check`], or if the graph does not fit in tile memory.
    pub fn load(&self, graph: &Graph, programs: &[Program]) -> Result<Engine, Error> {
        graph.check(programs, self.tiles())?;
        let printers = graph.vertices.iter().filter(|vertex| vertex.log.is_some());
        Ok(Engine {
            loaded: self.machine.load(graph, programs, self.hook.clone())?,
            graph: graph.id,
            ports: [graph.host_writes.len(), graph.host_reads.len()],
            programs: programs.len(),
            printers: printers.cloned().collect(),
            prints: Vec::new(),
        })
    }
}

/// A graph on a chip. Its tensors keep their contents from one run to the next.
pub struct Engine {
    loaded: Box<dyn Loaded>,
    graph: usize,
    /// How many host writes and reads the graph had when it was loaded.
    ports: [usize; 2],
    programs: usize,
    printers: Vec<VertexInfo>,
    prints: Vec<Print>,
}

/// A line from [`Code::print`](crate::builder::Code::print).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Print {
    /// The tile that it came from.
    pub tile: u32,
    /// Who printed it.
    pub context: Context,
    /// The text, with its values filled in.
    pub text: String,
}

impl Engine {
    /// Copies `values` to a tensor.
    ///
    /// # Errors
    /// If the lengths differ, the handle is not from the loaded graph, or the engine fails.
    pub fn write<T: Element>(&mut self, to: HostWrite<T>, values: &[T]) -> Result<(), Error> {
        let (given, len) = (values.len(), to.0.span.len());
        ensure!(
            given == len,
            "cannot write {given} values to a tensor of {len}"
        );
        let bytes: Vec<_> = values.iter().flat_map(|value| value.to_bytes()).collect();
        self.write_bytes(to.0, &bytes)
    }

    /// `bytes` is little-endian, and has the tensor's size.
    pub(crate) fn write_bytes(&mut self, to: Port, bytes: &[u8]) -> Result<(), Error> {
        self.check_port(to, self.ports[0])?;
        self.loaded.write(to.index, bytes)
    }

    /// Copies a tensor to the host.
    ///
    /// # Errors
    /// If the handle is not from the loaded graph, or the engine fails.
    pub fn read<T: Element>(&mut self, from: HostRead<T>) -> Result<Vec<T>, Error> {
        self.check_port(from.0, self.ports[1])?;
        let mut bytes = vec![0; from.0.span.len() * T::TYPE.bytes()];
        self.loaded.read(from.0.index, &mut bytes)?;
        Ok(bytes
            .chunks_exact(T::TYPE.bytes())
            .map(T::from_bytes)
            .collect())
    }

    /// Runs the program with this index, and returns its cycles: simulated ones, or on an IPU
    /// those that tile 0 counted.
    ///
    /// # Errors
    /// If there is no such program, or it traps or faults.
    pub fn run(&mut self, program: usize) -> Result<u64, Error> {
        let programs = self.programs;
        ensure!(
            program < programs,
            "there is no program {program}: {programs} were loaded"
        );
        self.prints.clear();
        for at in 0..self.printers.len() {
            if let Some((log, _)) = self.printers[at].log {
                self.write(log, &[0; LOG_WORDS])?;
            }
        }
        let cycles = self.loaded.run(program);
        // What was printed before a fault is what the caller most wants to see.
        let collected = self.collect_prints();
        cycles.and_then(|cycles| collected.map(|()| cycles))
    }

    /// What the last run printed, up to its fault if it had one. The lines are ordered by vertex,
    /// then by context, and only then by time.
    pub fn prints(&self) -> &[Print] {
        &self.prints
    }

    /// On the simulator, the cycles of every run and host transfer so far.
    pub fn simulated_cycles(&self) -> Option<Cycles> {
        self.loaded.simulated_cycles()
    }

    fn collect_prints(&mut self) -> Result<(), Error> {
        for at in 0..self.printers.len() {
            let Some((_, log)) = self.printers[at].log else {
                continue;
            };
            let log = self.read(log)?;
            let VertexInfo {
                tile, ref codelet, ..
            } = self.printers[at];
            let lines = read_log(&log, &codelet.0.formats).into_iter();
            self.prints.extend(lines.map(|(context, text)| Print {
                tile,
                context,
                text,
            }));
        }
        Ok(())
    }

    fn check_port(&self, port: Port, loaded: usize) -> Result<(), Error> {
        ensure!(
            port.span.graph == self.graph && port.index < loaded,
            "the host access was not part of the graph that this engine loaded"
        );
        Ok(())
    }
}

impl fmt::Display for Print {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "tile {}, {}: {}", self.tile, self.context, self.text)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Target").field(&self.name).finish()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Engine")
            .field("programs", &self.programs)
            .finish_non_exhaustive()
    }
}
