//! A device that is missing, slow or full.

#![allow(unsafe_code)]

use std::time::Duration;

use tilefeed_compute::driver::Grid;
use tilefeed_compute::{Class, Fault};
use tilefeed_gpu::wgpu;

use crate::common::{fetch, reason, send};
use crate::on_device;

#[test]
#[cfg(target_os = "linux")]
fn a_missing_driver_is_a_reason() {
    let variables = ["VK_ICD_FILENAMES", "VK_DRIVER_FILES"].map(|name| (name, "/missing.json"));
    if crate::common::is_rerun_with("faults::a_missing_driver_is_a_reason", &variables) {
        for reason in [
            reason(wgpu::count()),
            reason(wgpu::facts(0)),
            reason(wgpu::open(0)),
        ] {
            assert_eq!(reason, "wgpu found no device for Vulkan");
        }
    }
}

#[test]
#[ignore = "needs a software device"]
fn lavapipe_comes_last_and_nothing_after_it() {
    let count = wgpu::count().unwrap();
    assert_eq!(wgpu::facts(count - 1).unwrap().class, Class::Software);
    let last = wgpu::name(count - 1);
    assert_eq!(
        reason(wgpu::open(count)),
        format!("the last wgpu device is {last}")
    );
}

#[test]
#[ignore = "needs a software device"]
fn work_that_outlasts_the_timeout_still_ends() {
    const SLOW: &str = "
        @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size(64)
        fn main(@builtin(global_invocation_id) id: vec3<u32>) {
            var x = out[id.x];
            for (var i = 0u; i < 50000u; i++) { x = x * x + i; }
            out[id.x] = x;
        }";
    on_device(|gpu| {
        let (context, values) = (gpu.context(), send(gpu, &[3_u32; 8192])?);
        let (slow, stream) = (wgpu::load(context, SLOW, "main")?, &mut context.stream()?);
        // SAFETY: there is a value for each thread.
        unsafe { stream.launch(&slow, Grid::covering(8192, 64), &[(&values).into()])? };
        context.set_timeout(Duration::ZERO);
        let done = stream.record()?;
        assert_eq!(done.wait().unwrap_err().fault(), Some(Fault::Timeout));

        context.set_timeout(Duration::MAX);
        done.wait()?;
        let expected = (0..50_000).fold(3_u32, |x, i| x.wrapping_mul(x).wrapping_add(i));
        assert_eq!(fetch::<u32>(stream, &values)?, [expected; 8192]);
        Ok(())
    });
}

/// Lavapipe's memory is the process's, so a limit on the address space makes it run out for real.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs lavapipe"]
fn running_out_of_memory_leaves_lavapipe_working() {
    use std::process::{self, Command};

    let name = "faults::running_out_of_memory_leaves_lavapipe_working";
    if !crate::common::is_rerun_with(name, &[]) {
        return;
    }
    on_device(|gpu| {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let mut words = status
            .split_whitespace()
            .skip_while(|&word| word != "VmSize:");
        let limit = (words.nth(1).unwrap().parse::<u64>()? << 10) + (1000 << 20);
        let flags = [format!("--pid={}", process::id()), format!("--as={limit}")];
        assert!(Command::new("prlimit").args(flags).status()?.success());

        let (context, mut held) = (gpu.context(), Vec::new());
        let error = loop {
            assert!(held.len() < 8, "the limit did not hold");
            match context.allocate(128 << 20) {
                Ok(buffer) => held.push(buffer),
                Err(error) => break error,
            }
        };
        assert_eq!(error.fault(), Some(Fault::OutOfMemory), "{error}");
        let error = context.pin(1 << 30).unwrap_err();
        assert_eq!(error.fault(), Some(Fault::OutOfMemory), "{error}");

        drop(held);
        context.trim();
        let values = send(gpu, &[1_u32, 2, 3])?;
        assert_eq!(fetch::<u32>(&mut context.stream()?, &values)?, [1, 2, 3]);
        Ok(())
    });
}
