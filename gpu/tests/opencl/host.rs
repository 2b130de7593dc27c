//! What a driver must not do to the process. It starts once, so each case is a process.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::{env, fs, mem, ptr};

use tilefeed_compute::driver::{Grid, Param};
use tilefeed_gpu::opencl::{self, Program};

use crate::common::{Outcome, fetch, is_rerun_with, reason, send};

/// Each signal's handler from 1 on, and then the thread's stack for them.
fn handlers() -> Vec<usize> {
    // SAFETY: zeros are a value of both structs, and with nothing new the calls only read.
    unsafe {
        let (mut action, mut stack): (libc::sigaction, libc::stack_t) = mem::zeroed();
        assert_eq!(libc::sigaltstack(ptr::null(), &raw mut stack), 0);
        let handler = |signal| {
            assert_eq!(libc::sigaction(signal, ptr::null(), &raw mut action), 0);
            action.sa_sigaction
        };
        (1..32).map(handler).chain([stack.ss_sp.addr()]).collect()
    }
}

#[test]
#[ignore = "needs pocl"]
fn the_hosts_signal_handlers_stay() -> Outcome {
    // Without pocl's own handler, LLVM installs its handlers later, when it first compiles.
    for setting in [&[][..], &[("POCL_SIGFPE_HANDLER", "0")]] {
        let cache = tempfile::tempdir()?;
        let cache = [("POCL_CACHE_DIR", cache.path().to_str().unwrap())];
        let variables = [setting, &cache].concat();
        if !is_rerun_with("host::the_hosts_signal_handlers_stay", &variables) {
            continue;
        }
        let before = handlers();
        let gpu = opencl::open(0)?;
        assert_eq!(handlers(), before);

        let source = "kernel void seven(global uint* word) { *word = 7; }";
        let program = Program::compile(gpu.context(), source, &[])?;
        let seven = program.kernel("seven", &[Param::Buffer])?;
        let (word, stream) = (send(&gpu, &[0_u32])?, &mut gpu.context().stream()?);
        // SAFETY: one thread writes the buffer's one word.
        unsafe { stream.launch(&seven, Grid::covering(1, 1), &[(&word).into()])? };
        assert_eq!(fetch::<u32>(stream, &word)?, [7]);
        assert_eq!(handlers(), before);
        break;
    }
    Ok(())
}

#[test]
#[ignore = "needs pocl"]
fn pocl_keeps_its_handler_of_division_if_asked() -> Outcome {
    let this = "host::pocl_keeps_its_handler_of_division_if_asked";
    if is_rerun_with(this, &[("POCL_SIGFPE_HANDLER", "1")]) {
        let before = handlers();
        opencl::count()?;
        let pairs = (1..).zip(before.into_iter().zip(handlers()));
        let changed = pairs.filter_map(|(signal, (old, new))| (old != new).then_some(signal));
        assert_eq!(changed.collect::<Vec<_>>(), [libc::SIGFPE]);
    }
    Ok(())
}

#[test]
#[ignore = "needs pocl and Debian 12's libamd-comgr2"]
fn a_compiler_that_pocl_would_abort_beside_is_a_reason() -> Outcome {
    let this = "host::a_compiler_that_pocl_would_abort_beside_is_a_reason";
    if is_rerun_with(this, &[]) {
        // SAFETY: it is the system's library, and is never unloaded.
        mem::forget(unsafe { libloading::Library::new("libamd_comgr.so.2") }?);
        let reason = reason(opencl::count());
        assert!(reason.starts_with("ROCm's compiler is using"), "{reason}");
    }
    Ok(())
}

/// The drivers that are named do not exist, so getting past the check shows as another reason.
#[test]
#[ignore = "needs the OpenCL loader and Debian 12's libamd-comgr2"]
fn a_driver_with_its_own_compiler_is_not_refused() -> Outcome {
    let this = "host::a_driver_with_its_own_compiler_is_not_refused";
    let (own, shared) = ("/missing/libnvidia-opencl.so.1", "/missing/libpocl.so.2");
    let cases = [
        (&[own][..], "", "the OpenCL driver of"),
        (&[], "", "no OpenCL driver is installed"),
        (&[own, shared], "", "ROCm's compiler"),
        (&[own], shared, "ROCm's compiler"),
    ];
    for (installed, more, expected) in cases {
        let vendors = tempfile::tempdir()?;
        for (nth, library) in installed.iter().enumerate() {
            fs::write(vendors.path().join(format!("{nth}.icd")), library)?;
        }
        let variables = [
            ("OCL_ICD_VENDORS", vendors.path().to_str().unwrap()),
            ("OCL_ICD_FILENAMES", more),
            ("EXPECTED", expected),
        ];
        if is_rerun_with(this, &variables) {
            // SAFETY: it is the system's library, and is never unloaded.
            mem::forget(unsafe { libloading::Library::new("libamd_comgr.so.2") }?);
            let reason = reason(opencl::count());
            assert!(reason.starts_with(&env::var("EXPECTED")?), "{reason}");
            break;
        }
    }
    Ok(())
}
