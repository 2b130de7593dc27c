//! Keeps the LLVM inside a driver from changing or ending the host process.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::{env, mem, ptr};

use libloading::os::unix::{Library, RTLD_LAZY};

/// The name, without its folder, of the library that has this address.
fn library_at(address: *const c_void) -> Option<String> {
    // SAFETY: zeros are a `Dl_info`, and the address is only compared. The name lasts while its
    // library is loaded, which a driver and the owner of a handler remain.
    let path = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address, &raw mut info) != 0 && !info.dli_fname.is_null()).then_some(())?;
        CStr::from_ptr(info.dli_fname).to_string_lossy()
    };
    path.rsplit('/').next().map(str::to_owned)
}

fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are the default action, and with no new one the call only reads.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action
    }
}

/// LLVM's handlers only tidy up after a compiler that dies, and pocl's steps over a division by
/// zero, on any thread of the process. Any other may be needed, as Intel's for shared memory is,
/// or be one that another thread of the host has just installed.
fn is_unwanted(signal: c_int, handler: libc::sighandler_t) -> bool {
    if signal == libc::SIGFPE && env::var_os("POCL_SIGFPE_HANDLER").is_some_and(|on| on == "1") {
        return false;
    }
    library_at(ptr::without_provenance(handler))
        .is_some_and(|name| name.starts_with("libLLVM") || name.starts_with("libpocl"))
}

/// Makes calls of a driver, and then takes out the signal handlers that LLVM or pocl put in, and
/// their stack. Both believe that theirs are still there, and so do not install them again.
pub(super) fn keeping_signals<T>(calls: impl FnOnce() -> T) -> T {
    let before: Vec<_> = (1..32).map(|signal| (signal, action(signal))).collect();
    // SAFETY: zeros are a `stack_t`, and with no new stack the call only reads.
    let stack = unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        (libc::sigaltstack(ptr::null(), &raw mut stack) == 0).then_some(stack)
    };
    let outcome = calls();
    let mut undone = false;
    for (signal, old) in before {
        let handler = action(signal).sa_sigaction;
        if handler != old.sa_sigaction && is_unwanted(signal, handler) {
            // SAFETY: it is the action that the host had, and only the driver has replaced it.
            undone |= unsafe { libc::sigaction(signal, &raw const old, ptr::null_mut()) } == 0;
        }
    }
    if let Some(stack) = stack.filter(|_| undone) {
        // SAFETY: it was this thread's before the calls, and the host has not run here since.
        unsafe { libc::sigaltstack(&raw const stack, ptr::null_mut()) };
    }
    outcome
}

/// The system's LLVM, if ROCm's compiler is loaded and has put a Clang of its own on that, as
/// Debian 12's does. LLVM aborts when a second Clang loads, and pocl and Mesa each bring one.
pub(super) fn taken_by_rocm() -> Option<String> {
    let taken_by = |name| {
        // SAFETY: a library that is loaded already runs no initialiser.
        let comgr = unsafe { Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()?;
        let home_of = |symbol: &[u8]| {
            // SAFETY: the symbol is taken only as an address.
            library_at(*unsafe { comgr.get::<*const c_void>(symbol) }.ok()?)
        };
        let llvm = home_of(b"LLVMContextCreate\0").filter(|name| name.starts_with("libLLVM"))?;
        let clang = home_of(b"_ZN5clang19getClangFullVersionB5cxx11Ev\0");
        (!clang.is_some_and(|name| name.starts_with("libclang-cpp"))).then_some(llvm)
    };
    (["libamd_comgr.so.3", "libamd_comgr.so.2"].into_iter()).find_map(taken_by)
}

/// False only for the drivers that are known to bring a compiler of their own, or to use ROCm's.
pub(super) fn may_be_used_by(driver: &str) -> bool {
    let name = driver.rsplit('/').next().unwrap_or_default();
    let others = ["libnvidia-opencl.", "libamdocl", "libintelocl."];
    !others.iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::{action, keeping_signals};

    #[test]
    fn a_handler_that_is_not_a_compilers_stays() {
        extern "C" fn handler(_: std::ffi::c_int) {}
        let handler = (handler as *const ()).addr();
        // SAFETY: the handler does nothing, as the signal does by default.
        keeping_signals(|| unsafe { libc::signal(libc::SIGWINCH, handler) });
        assert_eq!(action(libc::SIGWINCH).sa_sigaction, handler);
    }
}
