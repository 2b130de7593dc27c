//! An open device, and the exchange of handles with an engine. The public methods of `Cuda` and
//! `Hip` have the contracts.

#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use tilefeed_compute::Error;
use tilefeed_compute::driver::{Buffer, Context, Stream};

use super::driver::{self, Driver};
use super::library::{ALIGNMENT, Vendor};
use super::memory::{Heap, Memory};
use super::module::Functions;
use super::session::Session;
use super::stream::RawStream;
use crate::lock;

/// A context whose driver is CUDA's, ZLUDA's or HIP's.
#[derive(Clone, Debug)]
pub(crate) struct Native {
    pub(crate) context: Context,
}

impl Native {
    pub(crate) fn new(session: Session) -> Result<Self, Error> {
        let session = Arc::new(session);
        let context = Context::new(Driver {
            heap: Heap::new(Arc::clone(&session))?,
            session,
            inbox_kernels: <_>::default(),
        })?;
        Ok(Self { context })
    }

    pub(crate) fn of(context: &Context) -> Option<Self> {
        context.driver::<Driver>()?;
        let context = context.clone();
        Some(Self { context })
    }

    pub(crate) fn vendor(&self) -> Vendor {
        self.session().library.vendor
    }

    /// The driver's number for the device.
    pub(crate) fn ordinal(&self) -> i32 {
        self.session().device
    }

    pub(crate) fn while_current<T>(&self, work: impl FnOnce() -> T) -> Result<T, Error> {
        self.session().run(|_| Ok(work()))
    }

    pub(crate) fn trim(&self) {
        self.context.trim();
        self.driver().heap.release();
    }

    pub(crate) fn lacks(&self) -> Vec<String> {
        let lacks = lock(&self.session().lacks);
        (lacks.iter().map(|(what, why)| format!("{what}: {why}"))).collect()
    }

    /// Loads code that the device can do without. Only an error that is no fault of the code's
    /// is an error here; for any other the inner result has the reason.
    pub(crate) fn optional(
        &self,
        what: &str,
        loaded: Result<Functions, Error>,
    ) -> Result<Result<Functions, String>, Error> {
        use tilefeed_compute::Fault::Other;
        match loaded {
            Err(error) if error.fault().is_none_or(|fault| fault == Other) => {
                self.session().do_without(what, &error);
                Ok(Err(error.to_string()))
            }
            loaded => loaded.map(Ok),
        }
    }

    /// # Safety
    /// As for `Cuda::adopt_stream`.
    pub(crate) unsafe fn adopt_stream(&self, stream: *mut c_void) -> Result<Stream, Error> {
        // SAFETY: it is a stream.
        if unsafe { self.session().disowns(stream)? } {
            return Err(self.foreign("stream"));
        }
        // SAFETY: it is this context's, and lives long enough.
        unsafe { (self.context).adopt_stream::<Driver>(RawStream::borrowed(stream)) }
    }

    /// # Safety
    /// The context can reach `bytes` bytes at `address` until `owner` is dropped.
    pub(crate) unsafe fn adopt_memory(
        &self,
        address: u64,
        bytes: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Buffer, Error> {
        if (address == 0 && bytes > 0) || address.checked_add(bytes as u64).is_none() {
            let message = format!("there cannot be {bytes} bytes at address {address:#x}");
            return Err(Error::Misuse(message));
        }
        // A launch checks the offset alone, and a misaligned load would end the engine's context.
        let offset = usize::from(address.to_le_bytes()[0]) % ALIGNMENT;
        let memory = Memory::borrowed(address - offset as u64, owner);
        // SAFETY: only the caller's own bytes are left after slicing.
        unsafe {
            self.context
                .adopt_memory::<Driver>(memory, offset + bytes)?
        }
        .slice(offset..offset + bytes)
    }

    pub(crate) fn stream_handle(&self, stream: &mut Stream) -> Result<*mut c_void, Error> {
        let is_ours = *stream.context() == self.context;
        // SAFETY: the stream is only read.
        let native = unsafe { stream.native::<Driver>() }.filter(|_| is_ours);
        let handle = native.map(|stream| stream.handle());
        handle.ok_or_else(|| self.foreign("stream"))
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn is_capturing(&self, stream: &mut Stream) -> Result<bool, Error> {
        use super::{api::NOT_CAPTURING, table::call};
        let (handle, mut status) = (self.stream_handle(stream)?, NOT_CAPTURING);
        // SAFETY: the stream is this context's, and the call writes one value.
        (self.session()).run(|api| unsafe { call!(api, is_capturing(handle, &mut status)) })?;
        Ok(status != NOT_CAPTURING)
    }

    /// The buffer may be another context's, as long as its addresses are the same driver's.
    pub(crate) fn address(&self, buffer: &Buffer) -> Result<u64, Error> {
        let region = buffer.native::<Driver>();
        let region = region.filter(|region| region.memory.suits(self.vendor()));
        Ok(driver::address(
            &region.ok_or_else(|| self.foreign("buffer"))?,
        ))
    }

    fn foreign(&self, what: &str) -> Error {
        let device = self.context.name();
        Error::Misuse(format!(
            "the {what} belongs to another context than this one on {device}"
        ))
    }

    pub(crate) fn driver(&self) -> &Driver {
        self.context
            .driver()
            .expect("only such contexts are wrapped")
    }

    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.driver().session
    }
}
