//! The OpenCL back end, on the first device that the loader finds. In CI that is pocl, and a test
//! that holds only there has that in its name.

mod absent;
#[path = "../common/mod.rs"]
mod common;
mod edges;
mod host;
mod programs;

use tilefeed_compute::{Backend, Class, Cpu, Device, Family, Fault, Registry};
use tilefeed_gpu::{Gpu, opencl};

use crate::common::{Outcome, fetch, is_rerun_with, reason, send};

fn on_device(test: impl FnOnce(&Gpu) -> Outcome) {
    test(&opencl::open(0).unwrap()).unwrap();
}

#[test]
#[ignore = "needs pocl"]
fn the_facts_describe_the_device() {
    on_device(|gpu| {
        let facts = gpu.facts()?;
        println!("{facts:#?}");
        assert_eq!(opencl::facts(0)?, facts);
        assert!(facts.compute_capability >= Some((1, 2)) && facts.memory_bytes >= Some(1 << 27));
        assert!(facts.buffer_alignment >= 128 && facts.max_buffer_bytes >= 1 << 27);
        let too_much = gpu.context().pin(1 << 50).unwrap_err();
        assert_eq!(too_much.fault(), Some(Fault::OutOfMemory));
        Ok(())
    });
}

#[test]
#[ignore = "needs pocl"]
fn pocl_is_used_only_by_name() -> Outcome {
    let last = opencl::count()? - 1;
    assert_eq!(opencl::facts(last)?.class, Class::Software);
    let backend = Backend::new("opencl", move || opencl::open(last));
    let registry = Registry::new(Cpu::new(), [backend]);
    registry.initialise();
    for &family in Family::ALL.iter() {
        assert_eq!(registry.select(family).unwrap().name(), "cpu");
    }
    assert_eq!(registry.get("opencl")?.facts()?.class, Class::Software);
    Ok(())
}

#[test]
#[ignore = "needs pocl"]
fn two_of_pocls_devices_have_their_own_names_and_memory() -> Outcome {
    let this = "two_of_pocls_devices_have_their_own_names_and_memory";
    if !is_rerun_with(this, &[("POCL_DEVICES", "basic pthread")]) {
        return Ok(());
    }
    let (count, [first, second]) = (opencl::count()?, [opencl::open(0)?, opencl::open(1)?]);
    assert_eq!([first.name(), second.name()], ["opencl", "opencl:1"]);
    assert_ne!(first.facts()?.model, second.facts()?.model);
    let (word, stream) = (send(&second, &[7_u32])?, &mut second.context().stream()?);
    assert_eq!(fetch::<u32>(stream, &word)?, [7]);
    assert!(
        first
            .context()
            .stream()?
            .fill(&word, 0)
            .unwrap_err()
            .is_mistake()
    );
    assert_eq!(
        reason(opencl::open(count)),
        format!("the last OpenCL device is opencl:{}", count - 1)
    );
    Ok(())
}
