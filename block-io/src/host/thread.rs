//! Threads that can be started in a forked child.
//!
//! A `std::thread` takes a process-wide lock as it starts and ends, for its
//! stack overflow report. If a fork catches another thread holding that lock,
//! every `std::thread` of the child hangs. The C library resets its own locks.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::mem::{self, MaybeUninit};
use std::{io, ptr};

/// The work is one system call deep; the rest is for the host's thread-locals.
const STACK_BYTES: usize = 1 << 20;

type Start = (&'static CStr, Box<dyn FnOnce() + Send>);

/// A running thread, which is detached if dropped.
pub(super) struct Thread(libc::pthread_t);

// SAFETY: any thread may join or detach another. The id is a pointer on some
// systems, but only the C library follows it.
unsafe impl Send for Thread {}

impl Thread {
    /// Starts a thread with all signals blocked, so that the host's handlers
    /// run on the host's own threads. `work` must not panic.
    pub(super) fn spawn(
        name: &'static CStr,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let start: *mut Start = Box::into_raw(Box::new((name, Box::new(work) as _)));
        let mut id = MaybeUninit::uninit();
        let mut attributes = MaybeUninit::uninit();
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: each structure is initialised by the call before its first
        // use, and `run` is given the `Start` that it expects.
        let failure = unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_BYTES);
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            let code =
                libc::pthread_create(id.as_mut_ptr(), attributes.as_ptr(), run, start.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            code
        };
        if failure != 0 {
            // SAFETY: no thread started, so the box is still ours.
            drop(unsafe { Box::from_raw(start) });
            return Err(io::Error::from_raw_os_error(failure));
        }
        // SAFETY: `pthread_create` succeeded, and so wrote the id.
        Ok(Self(unsafe { id.assume_init() }))
    }

    pub(super) fn join(self) {
        // SAFETY: only this handle joins or detaches the thread, and it is
        // forgotten next.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
        mem::forget(self);
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: the thread has not been joined, or the handle would be gone.
        unsafe { libc::pthread_detach(self.0) };
    }
}

extern "C" fn run(start: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` gave up this box for this thread alone.
    let (name, work) = *unsafe { Box::from_raw(start.cast::<Start>()) };
    #[cfg(target_os = "linux")]
    // SAFETY: the name ends in a NUL, and the thread is this one.
    unsafe {
        libc::pthread_setname_np(libc::pthread_self(), name.as_ptr());
    }
    #[cfg(target_vendor = "apple")]
    // SAFETY: the name ends in a NUL.
    unsafe {
        libc::pthread_setname_np(name.as_ptr());
    }
    work();
    ptr::null_mut()
}
