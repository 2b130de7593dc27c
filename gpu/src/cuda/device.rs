//! An open device, and the exchange of handles with an engine.

#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;

use tilefeed_compute::Error;
use tilefeed_compute::driver::{Buffer, Context, Stream};

use super::{Graph, Library};
use crate::native::{Native, Session, Vendor};

/// The oldest architecture that the built-in kernels are compiled for.
const OLDEST_CAPABILITY: (u32, u32) = (5, 2);

/// A CUDA context. It is cheap to clone, and may be used from many threads.
#[derive(Clone, Debug)]
pub struct Cuda(pub(super) Native);

impl Library {
    /// Opens a device's primary context, which is the one that the CUDA runtime uses, and so
    /// PyTorch and most engines.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if there is no such device, or it cannot be used.
    pub fn open(&self, index: usize) -> Result<Cuda, Error> {
        Cuda::new(Session::open(&self.0, index)?)
    }

    /// Works in a `CUcontext` that the caller made.
    ///
    /// # Errors
    /// If it is null, or the driver refuses it.
    ///
    /// # Safety
    /// It is null or this driver's, and outlives the result and all that is made from it.
    pub unsafe fn adopt(&self, context: *mut c_void) -> Result<Cuda, Error> {
        // SAFETY: the condition is the caller's.
        Cuda::new(unsafe { Session::adopt(&self.0, context)? })
    }
}

impl Cuda {
    fn new(session: Session) -> Result<Self, Error> {
        let cuda = Self(Native::new(session)?);
        let (major, minor) = cuda.capability()?;
        if (major, minor) < OLDEST_CAPABILITY {
            let reason = format!("its compute capability is {major}.{minor}, and 5.2 is needed");
            return Err(Error::unavailable(cuda.context().name(), reason));
        }
        cuda.load_inbox_kernels()?;
        Ok(cuda)
    }

    /// The CUDA side of a context, such as a [`Gpu`](crate::Gpu)'s, if it has one.
    pub fn of(context: &Context) -> Option<Self> {
        let native = Native::of(context)?;
        (native.vendor() != Vendor::Hip).then_some(Self(native))
    }

    /// Its memory, streams and events.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The kernels and features that it has so far been found to lack, each with the reason. The
    /// `driver` in its context's facts names them too.
    pub fn lacks(&self) -> Vec<String> {
        self.0.lacks()
    }

    /// Makes the context current while `work` runs. Each call in there then costs one driver call
    /// more than its own, where it would cost three.
    ///
    /// # Errors
    /// If the driver refuses the context.
    pub fn while_current<T>(&self, work: impl FnOnce() -> T) -> Result<T, Error> {
        self.0.while_current(work)
    }

    /// Gives back to the driver all memory and code that nothing uses. Unlike dropping those, it
    /// may wait for all work in the context.
    pub fn trim(&self) {
        self.0.trim();
    }

    /// Captures what `work` puts on a stream, and runs none of it.
    ///
    /// Another stream joins the capture by waiting for one of its events, and the first has to
    /// wait for that stream in turn. Make such streams inside `work`: what one holds is let go only
    /// when the graph is. The host cannot wait for captured events, so [`Stream::read`] and
    /// [`Stream::write`] fail, and an [`Inbox`](super::Inbox) is the way in for the host's data.
    ///
    /// # Errors
    /// What `work` returns; or if the driver refuses, as it does when a stream was not waited for.
    pub fn capture(
        &self,
        work: impl FnOnce(&mut Stream) -> Result<(), Error>,
    ) -> Result<Graph, Error> {
        self.0.capture(work)
    }

    /// Works on an engine's `CUstream` or `cudaStream_t`. The default streams 0, 1 and 2 will do.
    ///
    /// # Errors
    /// If it belongs to another context.
    ///
    /// # Safety
    /// 1. It is a stream, and outlives the result. ZLUDA cannot tell whose it is, so there it has
    ///    to be this device's.
    /// 2. If it is 2, which names another stream on each thread, the result is used and dropped on
    ///    one thread.
    /// 3. If the engine captures work from the result in a graph of its own, the buffers and
    ///    kernels of that work outlive the graph. [`Stream::take_held`] gives them all, a
    ///    [`Launcher`](crate::Launcher)'s scratch included.
    pub unsafe fn adopt_stream(&self, stream: *mut c_void) -> Result<Stream, Error> {
        // SAFETY: the conditions are the caller's.
        unsafe { self.0.adopt_stream(stream) }
    }

    /// Works on an engine's device memory. `owner`, which may be `()`, is dropped when the result
    /// is gone and the work that used it has ended. A kernel can be given the memory only from an
    /// address that 16 divides.
    ///
    /// # Errors
    /// If the address is null, or the memory would run past the last one.
    ///
    /// # Safety
    /// The context can reach `bytes` bytes at `address` until `owner` is dropped.
    pub unsafe fn adopt_memory(
        &self,
        address: u64,
        bytes: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Buffer, Error> {
        // SAFETY: the condition is the caller's.
        unsafe { self.0.adopt_memory(address, bytes, owner) }
    }

    /// The `CUcontext`.
    pub fn context_handle(&self) -> *mut c_void {
        self.0.session().context.0
    }

    /// The `CUstream`, for an engine to add work to or wait for.
    ///
    /// # Errors
    /// If it belongs to another context.
    pub fn stream_handle(&self, stream: &mut Stream) -> Result<*mut c_void, Error> {
        self.0.stream_handle(stream)
    }

    /// Whether work on the stream would go into a graph, ours or an engine's, and not run.
    ///
    /// # Errors
    /// If it belongs to another context.
    pub fn is_capturing(&self, stream: &mut Stream) -> Result<bool, Error> {
        self.0.is_capturing(stream)
    }

    /// The device address of a buffer's first byte.
    ///
    /// # Errors
    /// If it is not CUDA's.
    pub fn address(&self, buffer: &Buffer) -> Result<u64, Error> {
        self.0.address(buffer)
    }

    pub(super) fn capability(&self) -> Result<(u32, u32), Error> {
        let session = self.0.session();
        let capability = session.library.capability(self.0.ordinal());
        capability.map_err(|failure| session.error(failure))
    }
}
