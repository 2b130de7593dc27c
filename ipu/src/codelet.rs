//! A finished tile program.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::builder::print::Format;
use crate::compile::Routine;
use crate::element::DataType;

/// The code of a supervisor vertex, from a [`Builder`](crate::builder::Builder). It is cheap to
/// clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Codelet(pub(crate) Arc<Inner>);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Inner {
    name: String,
    assembly: String,
    /// Each takes one word of the vertex state, in this order.
    pub(crate) fields: Vec<FieldInfo>,
    stack: StackUse,
    pub(crate) formats: Vec<Format>,
}

/// The most stack that a codelet can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StackUse {
    /// On the supervisor, through all its calls.
    pub supervisor_bytes: u32,
    /// On each worker, through every `runall` and all the calls of the jobs that they start.
    pub worker_bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FieldInfo {
    pub(crate) name: String,
    pub(crate) kind: FieldKind,
    pub(crate) data: DataType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FieldKind {
    Input,
    Output,
    InOut,
    Scalar,
}

pub(crate) fn entry_symbol(name: &str) -> String {
    format!("__runCodelet_{name}")
}

impl Codelet {
    pub(crate) fn new(
        name: String,
        fields: Vec<FieldInfo>,
        routines: &[Routine],
        vertex: usize,
        formats: Vec<Format>,
    ) -> Self {
        let mut assembly = String::from(
            "#ifdef __IPU__\n\
             #include \"poplar/StackSizeDefs.hpp\"\n\
             #include \"poplar/TileConstants.hpp\"\n",
        );
        for routine in routines {
            assembly.extend(["\n", &routine.text]);
        }
        Self(Arc::new(Inner {
            name,
            assembly: assembly + "#endif\n",
            fields,
            stack: StackUse {
                supervisor_bytes: routines[vertex].stack_bytes,
                worker_bytes: routines[vertex].started_stack_bytes.unwrap_or(0),
            },
            formats,
        }))
    }

    /// The name of its vertex type.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The supervisor function that runs it. `$m0` holds the address of the vertex state, which
    /// has one word for each field, in the order in which they were added.
    pub fn entry(&self) -> String {
        entry_symbol(self.name())
    }

    /// The text of a `.S` file. Poplar and the simulator are given the same.
    pub fn assembly(&self) -> &str {
        &self.0.assembly
    }

    /// The text of the `.cpp` file that tells Poplar the vertex's fields.
    pub fn declaration(&self) -> String {
        let mut text = format!(
            "#include <poplar/HalfFloat.hpp>\n\
             #include <poplar/Vertex.hpp>\n\n\
             class {} : public poplar::SupervisorVertex {{\n\
             public:\n  \
               static const bool isExternalCodelet = true;\n",
            self.name()
        );
        for FieldInfo { name, kind, data } in &self.0.fields {
            let data = data.name();
            text += &match kind {
                FieldKind::Scalar => format!("  {data} {name};\n"),
                _ => format!(
                    "  poplar::{kind:?}<poplar::Vector<{data}, poplar::VectorLayout::ONE_PTR, 8>> \
                     {name};\n"
                ),
            };
        }
        text + "  __attribute__((target(\"supervisor\"))) bool compute() { return true; }\n};\n"
    }

    /// What its `DEF_STACK_USAGE` lines add up to.
    pub fn stack(&self) -> StackUse {
        self.0.stack
    }
}
