//! The Vulkan back end, and the host code that every back end shares. A test that holds only on
//! lavapipe has that in its name.

mod absent;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/lavapipe.rs"]
mod lavapipe;
mod shaders;

use tilefeed_compute::{Class, Device};
use tilefeed_gpu::Gpu;
use tilefeed_gpu::vulkan::{self, Validation};

use self::common::Outcome;

#[test]
#[ignore = "needs lavapipe"]
fn lavapipe_comes_last() {
    on_device(|gpu| {
        let facts = gpu.facts()?;
        assert_eq!(facts.class, Class::Software);
        assert!(facts.model.contains("llvmpipe") && facts.driver.unwrap().contains("Mesa"));
        Ok(())
    });
}

/// Runs a test on the last device, closes that, and fails on any message of the validation layer.
fn on_device(test: impl FnOnce(&Gpu) -> Outcome) {
    let validation = Validation::default();
    let gpu = vulkan::open_validated(vulkan::count().unwrap() - 1, &validation).unwrap();

    let outcome = test(&gpu);
    drop(gpu);
    let messages = validation.take();
    assert!(
        messages.is_empty(),
        "{} messages: {}",
        messages.len(),
        messages[0]
    );
    outcome.unwrap();
}
