//! Does Poplar's job for the simulator: links the codelets, lays out memory, plans exchanges.

use std::boxed::Box;
use std::format;
use std::string::ToString;
use std::vec::Vec;

use tilefeed_core::Trap;
use tilefeed_core::host::Team;
use tilefeed_sim::{self as sim, Assembler, Call, Chip, Cycles, FaultKind, Options, Transfer};

use super::layout::{Allocator, Extent, Layout, transfers};
use super::{Hook, Loaded, Machine};
use crate::codelet::FieldKind;
use crate::graph::{Binding, Span, Step, VertexInfo};
use crate::{Error, Graph, Program};

pub(super) struct Simulator {
    pub(super) chip: sim::Target,
    pub(super) options: Options,
}

/// A compute set, with the exchanges that fetch its inputs and return its outputs.
#[derive(Default)]
struct Superstep {
    fetch: Vec<Transfer>,
    calls: Vec<(u32, Call)>,
    send_back: Vec<Transfer>,
}

struct Plan {
    layout: Layout,
    supersteps: Vec<Superstep>,
    programs: Vec<Program>,
    host_writes: Vec<Span>,
    host_reads: Vec<Span>,
}

struct Hardware {
    chip: Chip,
    team: Team,
    options: Options,
}

struct Simulation {
    plan: Plan,
    hardware: Hardware,
}

impl Machine for Simulator {
    fn tiles(&self) -> u32 {
        self.chip.tiles()
    }

    fn load(
        &self,
        graph: &Graph,
        programs: &[Program],
        hook: Option<Hook>,
    ) -> Result<Box<dyn Loaded>, Error> {
        let code = self.link(graph)?;
        let mut memory = Allocator::new(code.free(), self.tiles());
        let layout = Layout::new(graph, &mut memory)?;
        let take_state = |vertex: &VertexInfo| memory.take(vertex.tile, 4 * vertex.bindings.len());
        let states: Vec<_> = graph.vertices.iter().map(take_state).collect();
        memory.check()?;

        let mut chip = Chip::new(self.chip);
        let mut supersteps = Vec::new();
        for set in 0..graph.set_names.len() {
            // Copies last for one compute set, so each set takes them from the same memory.
            let (mut step, mut scratch) = (Superstep::default(), memory.clone());
            for (vertex, state) in graph.vertices.iter().zip(&states) {
                if vertex.set == set {
                    let (tile, address) = (chip.tile_mut(vertex.tile)?, state.place.address);
                    tile.load(&code)?;
                    tile.write(address, &step.vertex_state(vertex, &layout, &mut scratch))?;
                    let call = Call::supervisor(code.symbol(&vertex.codelet.entry())?);
                    step.calls.push((vertex.tile, call.register(0, address)));
                }
            }
            scratch.check()?;
            supersteps.push(step);
        }

        let mut options = self.options.clone();
        if let Some(hook) = hook {
            options = options.trap_hook(move |trap: &Trap| hook.on_trap(trap));
        }
        let team = Team::new().map_err(sim::Error::from)?;
        Ok(Box::new(Simulation {
            plan: Plan {
                layout,
                supersteps,
                programs: programs.to_vec(),
                host_writes: graph.host_writes.clone(),
                host_reads: graph.host_reads.clone(),
            },
            hardware: Hardware {
                chip,
                team,
                options,
            },
        }))
    }
}

impl Simulator {
    fn link(&self, graph: &Graph) -> Result<sim::Program, sim::Error> {
        let mut assembler = Assembler::new(self.chip);
        let (mut supervisor_bytes, mut worker_bytes) = (0, 0);
        for codelet in &graph.codelets {
            assembler = assembler.text(format!("{}.S", codelet.name()), codelet.assembly());
            supervisor_bytes = codelet.stack().supervisor_bytes.max(supervisor_bytes);
            worker_bytes = codelet.stack().worker_bytes.max(worker_bytes);
        }
        Ok(assembler
            .stack_bytes(supervisor_bytes, worker_bytes)
            .assemble()?)
    }
}

impl Superstep {
    /// Returns a vertex's state. A tensor that it cannot use in place gets a copy on its tile.
    fn vertex_state(
        &mut self,
        vertex: &VertexInfo,
        layout: &Layout,
        scratch: &mut Allocator,
    ) -> Vec<u8> {
        let mut word = |kind, binding| {
            let home = match binding {
                Binding::Bits(bits) => return bits,
                Binding::Tensor(span) => layout.extents(span),
            };
            if let [whole] = home[..]
                && whole.is_usable_on(vertex.tile)
            {
                return whole.place.address;
            }
            let bytes = home.iter().map(|extent| extent.bytes as usize).sum();
            let copy = scratch.take(vertex.tile, bytes);
            if kind != FieldKind::Output {
                self.fetch.extend(transfers(&home, &[copy]));
            }
            if kind != FieldKind::Input {
                self.send_back.extend(transfers(&[copy], &home));
            }
            copy.place.address
        };
        let fields = vertex
            .codelet
            .0
            .fields
            .iter()
            .zip(vertex.bindings.iter().flatten());
        fields
            .flat_map(|(field, &binding)| word(field.kind, binding).to_le_bytes())
            .collect()
    }
}

impl Hardware {
    fn run(&mut self, plan: &Plan, steps: &[Step]) -> Result<(), sim::Error> {
        for step in steps {
            match step {
                Step::Execute(set) => {
                    let step = &plan.supersteps[set.index];
                    self.exchange(&step.fetch)?;
                    self.chip
                        .compute(&mut self.team, &step.calls, &self.options)?;
                    self.exchange(&step.send_back)?;
                }
                Step::Copy { from, to } => {
                    let [from, to] = [from, to].map(|&span| plan.layout.extents(span));
                    self.exchange(&transfers(&from, &to))?;
                }
                Step::Repeat(count, steps) => {
                    (0..*count).try_for_each(|_| self.run(plan, steps))?
                }
            }
        }
        Ok(())
    }

    /// With nothing to move there is no sync either.
    fn exchange(&mut self, transfers: &[Transfer]) -> Result<(), sim::Error> {
        if !transfers.is_empty() {
            self.chip.exchange(transfers)?;
        }
        Ok(())
    }
}

impl Loaded for Simulation {
    fn write(&mut self, port: usize, mut bytes: &[u8]) -> Result<(), Error> {
        let extents = self.plan.layout.extents(self.plan.host_writes[port]);
        let part = |at: Extent| Some((at.place, bytes.split_off(..at.bytes as usize)?));
        self.hardware
            .chip
            .copy_from_host(extents.into_iter().map_while(part))?;
        Ok(())
    }

    fn read(&mut self, port: usize, mut bytes: &mut [u8]) -> Result<(), Error> {
        let extents = self.plan.layout.extents(self.plan.host_reads[port]);
        let part = |at: Extent| Some((at.place, bytes.split_off_mut(..at.bytes as usize)?));
        self.hardware
            .chip
            .copy_to_host(extents.into_iter().map_while(part))?;
        Ok(())
    }

    fn run(&mut self, program: usize) -> Result<u64, Error> {
        let before = self.hardware.chip.cycles().total();
        match self
            .hardware
            .run(&self.plan, &self.plan.programs[program].0)
        {
            Ok(()) => Ok(self.hardware.chip.cycles().total() - before),
            Err(sim::Error::Fault(fault)) if let FaultKind::Trap(code) = fault.kind => {
                Err(Error::Trapped {
                    context: fault.context,
                    code,
                    report: fault.to_string(),
                })
            }
            Err(error) => Err(error.into()),
        }
    }

    fn simulated_cycles(&self) -> Option<Cycles> {
        Some(self.hardware.chip.cycles())
    }
}
