//! What a launch costs the host, against `cuLaunchKernel` with its arguments laid out in advance.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};
use std::{env, ptr};

use libloading::{Library, Symbol};
use tilefeed_compute::driver::{Grid, Param};
use tilefeed_gpu::cuda::Cuda;

use crate::{Options, Result, on_host, verdict};

const PTX: &str = include_str!("../../tests/cuda/stand-in/user.ptx");
/// Few enough that the driver's queue never fills, and makes the host wait.
const LAUNCHES: u32 = 256;

type Handle = *mut c_void;
type Load = unsafe extern "C" fn(*mut Handle, *const c_char, u32, Handle, Handle) -> u32;
type Find = unsafe extern "C" fn(*mut Handle, Handle, *const c_char) -> u32;
#[rustfmt::skip]
type Launch = unsafe extern "C" fn(
    Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut Handle, Handle,
) -> u32;

fn check(code: u32) -> Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(format!("a bare call returned {code}").into()),
    }
}

pub(crate) fn run(cuda: &Cuda, options: &Options) -> Result<()> {
    let params = [Param::Buffer, Param::Buffer, Param::U32];
    let kernel = cuda.load_ptx(PTX)?.kernel("nothing", &params)?;
    let (buffer, mut stream) = (cuda.context().allocate(4)?, cuda.context().stream()?);
    let (address, count) = (cuda.address(&buffer)?, 1_u32);
    let (handle, none) = (cuda.stream_handle(&mut stream)?, ptr::null_mut());
    let mut arguments = [
        (&raw const address).cast(),
        (&raw const address).cast(),
        (&raw const count).cast(),
    ]
    .map(<*const c_void>::cast_mut);

    let name = env::var_os("TILEFEED_CUDA_LIBRARY").unwrap_or("libcuda.so.1".into());
    // SAFETY: the driver is loaded already.
    let driver = unsafe { Library::new(name)? };
    let (ptx, mut module, mut function) = (CString::new(PTX)?, none, none);
    // SAFETY: these are the API's types and arguments.
    let launch: Symbol<Launch> = unsafe {
        let load: Symbol<Load> = driver.get("cuModuleLoadDataEx")?;
        let find: Symbol<Find> = driver.get("cuModuleGetFunction")?;
        cuda.while_current(|| {
            check(load(&mut module, ptx.as_ptr(), 0, none, none))?;
            check(find(&mut function, module, c"nothing".as_ptr()))
        })??;
        driver.get("cuLaunchKernel")?
    };

    let mut time = |bare: bool| {
        stream.synchronise()?;
        on_host(|| -> Result<()> {
            for _ in 0..LAUNCHES {
                // SAFETY: the kernel touches nothing, and takes these arguments.
                unsafe {
                    if bare {
                        let arguments = arguments.as_mut_ptr();
                        check(launch(
                            function, 1, 1, 1, 32, 1, 1, 0, handle, arguments, none,
                        ))?;
                    } else {
                        let args = [(&buffer).into(), (&buffer).into(), count.into()];
                        stream.launch(&kernel, Grid::covering(32, 32), &args)?;
                    }
                }
            }
            Ok(())
        })
    };
    let [bare, ours, entering] = options.rounds(|| {
        let [bare, ours] = cuda.while_current(|| [time(true), time(false)])?;
        Ok([bare?, ours?, time(false)?])
    })?;
    let each = 1e6 / f64::from(LAUNCHES);
    let ratio = ours.over(&bare);
    println!("a launch");
    println!("  ours, µs                 {}", ours.times(each));
    println!("  bare, µs                 {}", bare.times(each));
    let verdict = verdict(ratio.median() <= 1.1);
    println!("  times the bare call's    {ratio}; 1.1 is {verdict}");
    println!("  with no context current  {}", entering.over(&bare));
    Ok(stream.synchronise()?)
}
