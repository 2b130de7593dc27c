//! A hook that resumes a breakpoint, and a worker that panics while the others wait for it.
//!
//! The panic comes back as an error. In a build with `panic = "abort"` it is a trap instead.

use tilefeed_core::{Action, Error, Trap, TrapCode, host::Team};

fn main() -> Result<(), Error> {
    let hook = |trap: &Trap<'_>| {
        println!("hook: {trap}");
        Action::Resume
    };
    let mut team = Team::builder().workers(3).trap_hook(hook).build()?;

    let outcome = team.run(|worker| {
        if worker.id() == 2 {
            worker.trap(TrapCode::Pbrk0)?;
            panic!("out of luck");
        }
        worker.barrier()
    });
    if let Err(error) = outcome {
        println!("supervisor: {error}");
    }
    Ok(())
}
