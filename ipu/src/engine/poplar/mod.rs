//! Replays a graph to Poplar, through the C++ shim.

mod ffi;

use std::boxed::Box;
use std::format;
use std::string::ToString;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tilefeed_sim::Cycles;

use self::ffi::Session;
use super::report::find_trap;
use super::{Hook, Loaded, Machine};
use crate::error::ensure;
use crate::graph::{Binding, Span, Step};
use crate::{Error, Graph, Program};

#[derive(Clone)]
pub(super) struct Poplar {
    attached: Arc<Mutex<Attached>>,
    tiles: u32,
}

struct Attached {
    session: Session,
    /// Only the engine from the latest load still has its graph on the IPU.
    loads: u64,
}

struct PoplarEngine {
    poplar: Poplar,
    load: u64,
    hook: Option<Hook>,
}

impl Poplar {
    pub(super) fn attach() -> Result<Self, Error> {
        let (session, tiles) =
            Session::open().map_err(|error| Error::Unavailable(error.to_string()))?;
        let attached = Arc::new(Mutex::new(Attached { session, loads: 0 }));
        Ok(Self { attached, tiles })
    }

    fn lock(&self) -> MutexGuard<'_, Attached> {
        self.attached.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Machine for Poplar {
    fn tiles(&self) -> u32 {
        self.tiles
    }

    fn load(
        &self,
        graph: &Graph,
        programs: &[Program],
        hook: Option<Hook>,
    ) -> Result<Box<dyn Loaded>, Error> {
        let Attached { session, loads } = &mut *self.lock();
        *loads += 1;
        session.new_graph()?;
        // Poplar takes codelets as files, and may read them until the graph is compiled.
        let folder = tempfile::tempdir().map_err(file_error)?;
        for codelet in &graph.codelets {
            for (ending, text) in [("cpp", &*codelet.declaration()), ("S", codelet.assembly())] {
                let path = folder.path().join(format!("{}.{ending}", codelet.name()));
                std::fs::write(&path, text).map_err(file_error)?;
                session.add_codelets(path.as_os_str().as_encoded_bytes().into())?;
            }
        }
        add_tensors(session, graph)?;
        add_vertices(session, graph)?;
        for program in programs {
            add_sequence(session, &program.0)?;
            session.end_program()?;
        }
        session.load()?;
        let (poplar, load) = (self.clone(), *loads);
        Ok(Box::new(PoplarEngine { poplar, load, hook }))
    }
}

fn file_error(cause: std::io::Error) -> Error {
    Error::Poplar {
        action: "be given its codelets in a temporary folder",
        message: cause.to_string(),
    }
}

fn add_tensors(session: &mut Session, graph: &Graph) -> Result<(), Error> {
    for (index, variable) in graph.variables.iter().enumerate() {
        session.add_variable((&variable.name).into(), variable.data as u32, variable.len)?;
        for (run, tile) in variable.runs()? {
            let span = Span {
                graph: graph.id,
                variable: index,
                start: run.start,
                end: run.end,
            };
            session.map(span.into(), tile)?;
        }
    }
    for (port, &span) in graph.host_writes.iter().enumerate() {
        session.host_write(port, span.into())?;
    }
    for (port, &span) in graph.host_reads.iter().enumerate() {
        session.host_read(port, span.into())?;
    }
    Ok(())
}

fn add_vertices(session: &mut Session, graph: &Graph) -> Result<(), Error> {
    for name in &graph.set_names {
        session.add_compute_set(name.into())?;
    }
    for vertex in &graph.vertices {
        session.add_vertex(vertex.set, vertex.codelet.name().into(), vertex.tile)?;
        for (field, binding) in vertex
            .codelet
            .0
            .fields
            .iter()
            .zip(vertex.bindings.iter().flatten())
        {
            let name = (&field.name).into();
            match *binding {
                Binding::Tensor(span) => session.connect(name, span.into())?,
                Binding::Bits(bits) => session.set_value(name, field.data as u32, bits)?,
            }
        }
    }
    Ok(())
}

/// Leaves the sequence open, for the caller to end.
fn add_sequence(session: &mut Session, steps: &[Step]) -> Result<(), Error> {
    session.begin()?;
    steps.iter().try_for_each(|step| match step {
        Step::Execute(set) => session.execute(set.index),
        Step::Copy { from, to } => session.copy((*from).into(), (*to).into()),
        Step::Repeat(count, steps) => {
            add_sequence(session, steps)?;
            session.end_repeat(*count)
        }
    })
}

impl PoplarEngine {
    fn with(&self, call: impl FnOnce(&mut Session) -> Result<(), Error>) -> Result<(), Error> {
        let mut attached = self.poplar.lock();
        ensure!(
            attached.loads == self.load,
            "another graph has since been loaded on this IPU"
        );
        call(&mut attached.session)
    }
}

impl Loaded for PoplarEngine {
    fn write(&mut self, port: usize, bytes: &[u8]) -> Result<(), Error> {
        self.with(|session| session.write(port, bytes.into()))
    }

    fn read(&mut self, port: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.with(|session| session.read(port, bytes.into()))
    }

    fn run(&mut self, program: usize) -> Result<u64, Error> {
        let mut cycles = 0;
        match self.with(|session| session.run(program, &mut cycles)) {
            Err(Error::Poplar { message, .. }) if let Some(trap) = find_trap(&message) => {
                if let Some(hook) = &self.hook {
                    hook.on_trap(&trap);
                }
                Err(Error::Trapped {
                    context: trap.context,
                    code: trap.code,
                    report: message,
                })
            }
            outcome => outcome.map(|()| cycles),
        }
    }

    fn simulated_cycles(&self) -> Option<Cycles> {
        None
    }
}
