//! Copies to and from a caller's CUDA tensors, on the caller's stream.

#![allow(unsafe_code)]

use std::sync::Arc;

use pyo3::prelude::*;
use tilefeed::Output;
use tilefeed::compute::driver::{Buffer, Stream};
use tilefeed::gpu::cuda::{self, Library};

use crate::array::{ArrayMut, Element};
use crate::dlpack::Tensor;
use crate::error::{Result, invalid};

/// A device's primary context, which is the one that array libraries use.
#[pyclass(frozen, module = "tilefeed._native")]
pub(crate) struct Cuda(cuda::Cuda);

#[pymethods]
impl Cuda {
    #[new]
    fn new(py: Python<'_>, index: usize) -> Result<Self> {
        py.detach(|| Ok(Self(Library::installed()?.open(index)?)))
    }
}

/// A contiguous tensor of one device, and the stream on which to touch it.
#[pyclass(frozen, module = "tilefeed._native")]
pub(crate) struct CudaTensor {
    cuda: cuda::Cuda,
    tensor: Arc<Py<Tensor>>,
    element: Element,
    stream: usize,
    /// Whether the host waits for a write, since the caller's next work may be on another stream.
    synchronises: bool,
}

#[pymethods]
impl CudaTensor {
    #[new]
    fn new(cuda: Py<Cuda>, tensor: Py<Tensor>, stream: usize, synchronises: bool) -> Result<Self> {
        let view = tensor.get();
        let element = (view.element.filter(|_| view.is_contiguous)).ok_or_else(|| {
            invalid("a CUDA tensor must be C-contiguous, and of a supported dtype")
        })?;
        Ok(Self {
            cuda: cuda.get().0.clone(),
            tensor: Arc::new(tensor),
            element,
            stream,
            synchronises,
        })
    }

    /// Waits for the stream, and copies the tensor to the host.
    fn read(&self, py: Python<'_>, mut out: ArrayMut) -> Result<()> {
        py.detach(|| {
            let (mut stream, buffer) = self.adopt()?;
            Ok(stream.read(&buffer, out.bytes())?)
        })
    }
}

impl CudaTensor {
    /// Has `fill` write to pinned memory, and queues the copy from there.
    pub(crate) fn write(&self, fill: impl FnOnce(Output) -> Result<()>) -> Result<()> {
        if !self.tensor.get().is_writable {
            return Err(invalid("the output tensor is read-only"));
        }
        let (mut stream, buffer) = self.adopt()?;
        let mut pinned = self.cuda.context().pin(buffer.len())?;
        fill(self.element.output(pinned.bytes()?)?)?;
        stream.upload(&mut pinned, 0, &buffer)?;
        if self.synchronises {
            stream.synchronise()?;
        }
        Ok(())
    }

    fn adopt(&self) -> Result<(Stream, Buffer)> {
        let (view, owner) = (self.tensor.get(), Arc::clone(&self.tensor));
        let handle = std::ptr::with_exposed_provenance_mut(self.stream);
        // SAFETY: DLPack has the caller name a live stream by its handle, and this use of it ends
        // within the call.
        let mut stream = unsafe { self.cuda.adopt_stream(handle)? };
        if self.cuda.is_capturing(&mut stream)? {
            return Err(invalid(
                "a lookup cannot be captured in a CUDA graph, whose replays would all give the \
                 same rows: look up into the graph's input before each replay",
            ));
        }
        // SAFETY: the capsule in `owner` keeps the tensor's contiguous bytes on the device.
        let buffer = unsafe { (self.cuda).adopt_memory(view.address as u64, view.bytes, owner)? };
        Ok((stream, buffer))
    }
}
