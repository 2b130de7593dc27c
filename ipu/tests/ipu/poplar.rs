//! The Poplar engine: on an IPU, on the stand-in under `tests/stand-in`, and where it is missing.

use tilefeed_cpu::{Codec, Mode};
use tilefeed_ipu::{Error, Ipu, Target, codelets};

use crate::graph::check_a_graph;
use crate::lookup::{Case, OPERATIONS, Operation};
use crate::supervisor::{check_prints, check_that_a_trap_reaches_the_hook};
use crate::{assert_fails, load};

type Outcome = Result<(), Box<dyn std::error::Error>>;

#[test]
#[cfg(not(poplar))]
fn says_why_it_is_missing() {
    let reason = if cfg!(feature = "poplar") {
        "POPLAR_SDK_ENABLED"
    } else {
        "the `poplar` feature"
    };
    assert_fails(Target::poplar(), reason);
}

/// What a real IPU has to pass. It ends with the trap, after which the chip needs a reset.
fn check_a_chip(target: &Target) -> Outcome {
    check_a_graph(target, "floats")?;
    check_prints(target)?;
    let ipu = Ipu::new(target.clone());
    for codec in [Codec::F32, Codec::F16] {
        for operation in OPERATIONS {
            Case::regular(codec, 130, 20, 31).check(&ipu, operation)?;
        }
    }
    Ok(check_that_a_trap_reaches_the_hook(target)?)
}

#[test]
fn the_simulator_passes_the_check_for_an_ipu() -> Outcome {
    check_a_chip(&Target::simulator())
}

#[test]
#[ignore = "needs the Poplar SDK and an IPU"]
fn on_hardware() -> Outcome {
    check_a_chip(&Target::poplar()?)
}

/// One test, since the stand-in has one IPU.
#[test]
#[ignore = "needs g++, the poplar feature and POPLAR_SDK_ENABLED=$PWD/ipu/tests/stand-in"]
fn on_the_stand_in() -> Outcome {
    let target = Target::poplar()?;
    assert_eq!((target.name(), target.tiles()), ("ipu", 16));
    assert_fails(Target::poplar(), "all are in use");

    assert_eq!(check_a_graph(&target, "floats")?, (1 << 32) + 7);
    check_that_a_trap_reaches_the_hook(&target)?;
    let usage = Case::regular(Codec::F32, 130, 300, 31)
        .check(&Ipu::new(target.clone()), Operation::Pool(Mode::Sum))?;
    assert_eq!((usage.steps, usage.simulated_cycles), (2, None));

    let (mut evicted, _) = load::<f32>(&target, &codelets::times_42(), 6)?;
    every_exception_becomes_an_error(&target);
    assert_fails(evicted.run(0), "another graph has since been loaded");

    drop((target, evicted));
    check_a_graph(&Target::poplar()?, "after detaching")?;
    Ok(())
}

fn every_exception_becomes_an_error(target: &Target) {
    let calls = "addVariable setTileMapping createHostWrite createHostRead addComputeSet addVertex \
                 connect setInitialValue add cycleCount Engine load writeTensor run readTensor";
    for call in calls.split_whitespace() {
        for (kind, expected) in [
            ("poplar", format!("link_error: planted in {call}")),
            ("std", format!("C++ exception: planted in {call}...")),
            ("int", "C++ exception: of an unknown type".to_owned()),
        ] {
            let outcome = check_a_graph(target, &format!("fail {call} {kind}"));
            assert!(
                matches!(outcome, Err(Error::Poplar { .. })),
                "{call}: {outcome:?}"
            );
            assert_fails(outcome, &expected);
        }
    }
}
