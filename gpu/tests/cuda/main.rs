//! The CUDA, ZLUDA and HIP back ends, on a stand-in for their drivers that runs the kernels' source
//! on the CPU.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod built;
#[path = "../../../tests/store/counting.rs"]
mod counting;
mod engine;
mod faults;
mod graphs;
#[cfg(feature = "hip")]
mod hip;
mod inbox;
mod kernels;
mod lacks;
mod launches;
mod loading;
mod stand_in;
mod zluda;

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use tilefeed_compute::driver::{Buffer, Grid, Kernel, Param, Stream};
use tilefeed_compute::{Error, Operation};
use tilefeed_gpu::cuda::{Cuda, Library};

const USER_PTX: &str = include_str!("stand-in/user.ptx");

/// Makes a test on the stand-in of each function, and lists them for a real GPU.
macro_rules! anywhere {
    ($($scenario:ident),* $(,)?) => {
        pub(crate) const SCENARIOS: &[fn(&tilefeed_gpu::cuda::Cuda)] = &[$($scenario),*];

        mod on_the_stand_in {$(
            #[test]
            fn $scenario() {
                let driver = crate::stand_in::StandIn::new();
                super::$scenario(&driver.open());
            }
        )*}
    };
}
use anywhere;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn everything_works_on_hardware() {
    let cuda = Library::installed().unwrap().open(0).unwrap();
    let lists = [
        launches::SCENARIOS,
        graphs::SCENARIOS,
        inbox::SCENARIOS,
        kernels::SCENARIOS,
    ];
    lists.concat().iter().for_each(|scenario| scenario(&cuda));
    let gpu = cuda.gpu().unwrap();
    Operation::ALL
        .iter()
        .for_each(|&operation| kernels::assert_parity(&gpu, operation));
}

fn user_kernel(cuda: &Cuda, name: &str, params: &[Param]) -> Kernel {
    cuda.load_ptx(USER_PTX)
        .unwrap()
        .kernel(name, params)
        .unwrap()
}

/// The kernel that adds one buffer of words to another.
struct Add(Kernel);

impl Add {
    fn new(cuda: &Cuda) -> Self {
        Self(user_kernel(
            cuda,
            "add",
            &[Param::Buffer, Param::Buffer, Param::U32],
        ))
    }

    fn launch(&self, stream: &mut Stream, to: &Buffer, from: &Buffer) -> Result<(), Error> {
        let count = u32::try_from(to.len().min(from.len()) / 4).unwrap();
        let args = [to.into(), from.into(), count.into()];
        // SAFETY: it touches `count` words of each.
        unsafe { stream.launch(&self.0, Grid::covering(count, 128), &args) }
    }
}

/// It lies at the very end of a block, so that the sanitizer sees a kernel overrun it.
fn buffer_of<T: bytemuck::Pod>(cuda: &Cuda, values: &[T]) -> Buffer {
    let (context, bytes) = (cuda.context(), size_of_val(values));
    let block = context
        .allocate(bytes.next_power_of_two().max(256))
        .unwrap();
    let start = (block.len() - bytes) / 16 * 16;
    let buffer = block.slice(start..start + bytes).unwrap();
    context.stream().unwrap().write(values, &buffer).unwrap();
    buffer
}

fn read<T: bytemuck::Pod>(stream: &mut Stream, buffer: &Buffer) -> Vec<T> {
    let mut values = vec![T::zeroed(); buffer.len() / size_of::<T>()];
    stream.read(buffer, &mut values).unwrap();
    values
}

fn words(stream: &mut Stream, buffer: &Buffer) -> Vec<u32> {
    read(stream, buffer)
}

#[track_caller]
fn assert_unavailable<T: std::fmt::Debug>(outcome: Result<T, Error>, cause: &str) {
    match outcome {
        Err(Error::Unavailable { reason, .. }) if reason.contains(cause) => {}
        other => panic!("expected a reason that says {cause:?}, and got {other:?}"),
    }
}

#[track_caller]
fn assert_unsupported<T: std::fmt::Debug>(outcome: Result<T, Error>, cause: &str) {
    match outcome {
        Err(Error::Unsupported { operation, .. }) if operation.contains(cause) => {}
        other => panic!("expected a lack that says {cause:?}, and got {other:?}"),
    }
}

/// The case that this process was started for by [`run_case`].
fn case() -> Option<String> {
    env::var("TILEFEED_TEST_CASE").ok()
}

/// Runs the current test again in a process with more variables, since a process looks for each
/// driver once.
fn run_case(case: &str, variables: &[(&str, &OsStr)]) {
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("TILEFEED_TEST_CASE", case)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{case}: {report}");
}

#[track_caller]
fn assert_misuse<T: std::fmt::Debug>(outcome: Result<T, Error>, cause: &str) {
    match outcome {
        Err(Error::Misuse(message)) if message.contains(cause) => {}
        other => panic!("expected a misuse that says {cause:?}, and got {other:?}"),
    }
}
