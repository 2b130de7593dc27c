//! A description of tensors and vertices, which either engine can load.

mod check;
mod program;
mod tensor;

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::marker::PhantomData;

pub use self::program::Program;
pub(crate) use self::program::Step;
pub use self::tensor::Tensor;
pub(crate) use self::tensor::{Span, Variable};
use crate::builder::Type;
use crate::builder::print::{LOG_FIELD, LOG_WORDS};
use crate::codelet::FieldKind;
use crate::element::DataType;
use crate::error::ensure;
use crate::{Codelet, Element, Error, unique_id};

/// Variables, the tiles that hold them, and the vertices that work on them, as in Poplar.
#[derive(Debug)]
pub struct Graph {
    pub(crate) id: usize,
    pub(crate) variables: Vec<Variable>,
    pub(crate) codelets: Vec<Codelet>,
    pub(crate) set_names: Vec<String>,
    pub(crate) vertices: Vec<VertexInfo>,
    pub(crate) host_writes: Vec<Span>,
    pub(crate) host_reads: Vec<Span>,
}

/// Vertices that run in one step, each on its own tile or one after another on the same.
#[derive(Clone, Copy, Debug)]
pub struct ComputeSet {
    graph: usize,
    pub(crate) index: usize,
}

/// One use of a [`Codelet`] on a tile.
#[derive(Clone, Copy, Debug)]
pub struct Vertex {
    graph: usize,
    index: usize,
}

/// Lets the host write a tensor between runs.
#[derive(Clone, Copy, Debug)]
pub struct HostWrite<T>(pub(crate) Port, PhantomData<T>);

/// Lets the host read a tensor between runs.
#[derive(Clone, Copy, Debug)]
pub struct HostRead<T>(pub(crate) Port, PhantomData<T>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Port {
    pub(crate) index: usize,
    pub(crate) span: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct VertexInfo {
    pub(crate) set: usize,
    pub(crate) codelet: Codelet,
    pub(crate) tile: u32,
    /// One for each of the codelet's fields.
    pub(crate) bindings: Vec<Option<Binding>>,
    /// The host's way to the log of a codelet that prints.
    pub(crate) log: Option<(HostWrite<u32>, HostRead<u32>)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Binding {
    Tensor(Span),
    Bits(u32),
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self {
            id: unique_id(),
            variables: Vec::new(),
            codelets: Vec::new(),
            set_names: Vec::new(),
            vertices: Vec::new(),
            host_writes: Vec::new(),
            host_reads: Vec::new(),
        }
    }

    /// Adds `len` unwritten elements. Each must be mapped to a tile. The name is for messages.
    pub fn add_variable<T: Element>(&mut self, name: &str, len: usize) -> Tensor<T> {
        let span = Span {
            graph: self.id,
            variable: self.variables.len(),
            start: 0,
            end: len,
        };
        self.variables.push(Variable {
            name: name.into(),
            data: T::TYPE,
            len,
            mapping: BTreeMap::new(),
        });
        Tensor {
            span,
            of: PhantomData,
        }
    }

    /// Puts a tensor's elements on a tile, wherever they were before.
    ///
    /// # Errors
    /// If the tensor is another graph's.
    pub fn set_tile_mapping<T>(&mut self, tensor: Tensor<T>, tile: u32) -> Result<(), Error> {
        let Span {
            graph,
            variable,
            start,
            end,
        } = tensor.span;
        self.check_owner(graph)?;
        self.variables[variable].map(start..end, tile);
        Ok(())
    }

    /// Adds an empty compute set. The name is for messages.
    pub fn add_compute_set(&mut self, name: &str) -> ComputeSet {
        self.set_names.push(name.into());
        ComputeSet {
            graph: self.id,
            index: self.set_names.len() - 1,
        }
    }

    /// Adds a vertex to a compute set. Each of its fields must then be connected or set.
    ///
    /// # Errors
    /// If the set is another graph's, or the graph has another codelet of the same name.
    pub fn add_vertex(
        &mut self,
        set: ComputeSet,
        codelet: &Codelet,
        tile: u32,
    ) -> Result<Vertex, Error> {
        self.check_owner(set.graph)?;
        match self
            .codelets
            .iter()
            .find(|known| known.name() == codelet.name())
        {
            Some(known) => ensure!(known == codelet, "two codelets are named {}", known.name()),
            None => self.codelets.push(codelet.clone()),
        }
        let vertex = Vertex {
            graph: self.id,
            index: self.vertices.len(),
        };
        self.vertices.push(VertexInfo {
            set: set.index,
            codelet: codelet.clone(),
            tile,
            bindings: vec![None; codelet.0.fields.len()],
            log: None,
        });
        if !codelet.0.formats.is_empty() {
            let log = self.add_variable(LOG_FIELD, LOG_WORDS);
            self.set_tile_mapping(log, tile)?;
            self.connect(vertex, LOG_FIELD, log)?;
            self.vertices[vertex.index].log = Some((self.host_write(log)?, self.host_read(log)?));
        }
        Ok(vertex)
    }

    /// Connects a tensor, on any tiles, to a vertex's field.
    ///
    /// # Errors
    /// If the vertex has no such field for a tensor of this type, or either is another graph's.
    pub fn connect<T: Element>(
        &mut self,
        vertex: Vertex,
        field: &str,
        tensor: Tensor<T>,
    ) -> Result<(), Error> {
        self.check_owner(tensor.span.graph)?;
        self.bind(vertex, field, T::TYPE, Binding::Tensor(tensor.span))
    }

    /// Sets a vertex's scalar field.
    ///
    /// # Errors
    /// If the vertex has no such field for a scalar of this type, or is another graph's.
    pub fn set_value<T: Element + Type>(
        &mut self,
        vertex: Vertex,
        field: &str,
        value: T,
    ) -> Result<(), Error> {
        let bits = value.to_bytes().into_iter().zip([0, 8, 16, 24]);
        let bits = bits.map(|(byte, shift)| u32::from(byte) << shift).sum();
        self.bind(vertex, field, T::TYPE, Binding::Bits(bits))
    }

    /// Makes a tensor writable by the host.
    ///
    /// # Errors
    /// If the tensor is another graph's.
    pub fn host_write<T>(&mut self, tensor: Tensor<T>) -> Result<HostWrite<T>, Error> {
        self.check_owner(tensor.span.graph)?;
        Ok(HostWrite(
            Port::add(&mut self.host_writes, tensor.span),
            PhantomData,
        ))
    }

    /// Makes a tensor readable by the host.
    ///
    /// # Errors
    /// If the tensor is another graph's.
    pub fn host_read<T>(&mut self, tensor: Tensor<T>) -> Result<HostRead<T>, Error> {
        self.check_owner(tensor.span.graph)?;
        Ok(HostRead(
            Port::add(&mut self.host_reads, tensor.span),
            PhantomData,
        ))
    }

    fn bind(
        &mut self,
        vertex: Vertex,
        name: &str,
        data: DataType,
        binding: Binding,
    ) -> Result<(), Error> {
        self.check_owner(vertex.graph)?;
        let VertexInfo {
            codelet, bindings, ..
        } = &mut self.vertices[vertex.index];
        let (fields, codelet) = (&codelet.0.fields, codelet.name());
        let Some(at) = fields.iter().position(|field| field.name == name) else {
            let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
            return Err(Error::Invalid(format!(
                "{codelet} has no field {name:?}; it has {names:?}"
            )));
        };
        let describe = |is_scalar, data: DataType| match is_scalar {
            true => format!("one {}", data.name()),
            false => format!("a tensor of {}", data.name()),
        };
        let wanted = describe(fields[at].kind == FieldKind::Scalar, fields[at].data);
        let given = describe(matches!(binding, Binding::Bits(_)), data);
        ensure!(
            wanted == given,
            "{codelet}.{name} takes {wanted}, not {given}"
        );
        bindings[at] = Some(binding);
        Ok(())
    }

    fn check_owner(&self, graph: usize) -> Result<(), Error> {
        ensure!(
            graph == self.id,
            "the tensor, compute set or vertex is another graph's"
        );
        Ok(())
    }
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Port {
    fn add(ports: &mut Vec<Span>, span: Span) -> Self {
        ports.push(span);
        let index = ports.len() - 1;
        Self { index, span }
    }
}
