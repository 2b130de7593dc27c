//! A worker that halts in its job, as on bare metal: what it borrowed is never given back.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::{sync::mpsc, thread, time::Duration};

use tilefeed_core::platform::{Slot, report_panic, serve};
use tilefeed_core::{Action, Context, Error, Platform, Team, Trap};

static SLOTS: [Slot; 2] = [const { Slot::new() }; 2];
static HEARD: AtomicBool = AtomicBool::new(false);
static RELEASED: AtomicBool = AtomicBool::new(false);

struct Board;

// SAFETY: `main` gives the slots to one team and serves those. Nothing fails.
unsafe impl Platform for Board {
    fn slots(&self) -> &[Slot] {
        &SLOTS
    }

    fn sleep(&self, _: Context, _: &AtomicU32, _: u32) -> Result<(), Error> {
        thread::sleep(Duration::from_millis(1));
        Ok(())
    }

    fn wake(&self, _: &AtomicU32) {}

    fn on_trap(&self, trap: &Trap<'_>) -> Action {
        HEARD.store(trap.is_panic && trap.context == Context::Worker(1), Relaxed);
        Action::Resume
    }
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) {
    let builder = thread::Builder::new().name(name.into());
    builder.spawn(body).unwrap();
}

fn main() {
    let (tell, told) = mpsc::channel();
    let (tell_panic, usual) = (tell.clone(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |info| {
        let text = info.payload_as_str().unwrap_or_default();
        match thread::current().name() {
            // SAFETY: this thread serves worker 1, and parks for ever below.
            Some("worker 1") => unsafe { report_panic(&Board, 1, info.location()) },
            Some("supervisor") => {
                tell_panic.send(text.to_owned()).unwrap();
                // The first panic may unwind as far as it can. The second would abort.
                if text.contains("halted") {
                    return;
                }
            }
            _ => return usual(info),
        }
        loop {
            thread::park();
        }
    }));

    for id in 0..2 {
        // SAFETY: this is the only thread for slot `id`.
        spawn(&format!("worker {id}"), move || unsafe {
            serve(&Board, id)
        });
    }
    spawn("supervisor", move || {
        let mut team = Team::from_platform(Board).unwrap();
        let _ = catch_unwind(AssertUnwindSafe(|| {
            let _ = team.run(|worker| {
                assert_ne!(worker.id(), 1);
                RELEASED.store(worker.barrier().is_err(), Relaxed);
            });
        }));
        tell.send("the supervisor went on".into()).unwrap();
    });

    let next = || told.recv_timeout(Duration::from_secs(30)).unwrap();
    assert!(next().starts_with("worker 1 halted in its job"));
    assert!(next().contains("cannot unwind"));
    assert!(HEARD.load(Relaxed) && RELEASED.load(Relaxed));
}
