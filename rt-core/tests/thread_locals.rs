//! A host whose thread-locals are larger than a usual stack still gets workers with room to run.

use std::{cell::Cell, hint::black_box};

use tilefeed_core::{Error, host::Team};

thread_local!(static LARGE: Cell<[u8; 12 << 20]> = const { Cell::new([0; 12 << 20]) });

fn main() -> Result<(), Error> {
    let mut team = Team::with_workers(2)?;
    let bytes = team.run(|_| {
        LARGE.with(|large| _ = black_box(large));
        black_box(&mut [1u8; 3 << 19]).len()
    })?;
    assert!(bytes.eq([3 << 19; 2]));
    Ok(())
}
