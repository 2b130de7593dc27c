//! The simulated platform, and the threads of one run.

#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::{Arc, Once, atomic::AtomicU32};
use std::thread::{self, JoinHandle};
use std::{fmt, io, ops::Range};

use tilefeed_core::platform::{Event, Slot, serve};
use tilefeed_core::{Action, Context, Error, Platform, Trap, TrapHook};

use super::execution::{Execution, Record, current};
use super::failure::{Finding, Kind};
use super::step::Who;
use super::{Explorer, Schedule};

/// The team that an [`Explorer`] hands to a routine.
pub type Team = tilefeed_core::Team<Simulated>;

pub(super) type Routine<T> = Arc<dyn Fn(&mut Team) -> Result<T, Error> + Send + Sync>;

/// The platform of an explorer's [`Team`], which runs one context at a time.
pub struct Simulated {
    slots: Arc<[Slot]>,
    execution: Arc<Execution>,
    hook: Option<Arc<dyn TrapHook + Send>>,
}

// SAFETY: only `run` makes one. Its slots are new, go to one team, and are those that its workers
// serve. `sleep` never fails, and only `checkpoint` and `prepare` unwind.
unsafe impl Platform for Simulated {
    fn slots(&self) -> &[Slot] {
        &self.slots
    }

    fn sleep(&self, who: Context, word: &AtomicU32, seen: u32) -> Result<(), Error> {
        self.execution.sleep(who.into(), word, seen);
        Ok(())
    }

    fn wake(&self, word: &AtomicU32) {
        self.execution.wake(word);
    }

    fn checkpoint(&self, who: Context) {
        self.execution.checkpoint(who.into(), Location::caller());
    }

    fn observe(&self, who: Context, event: Event<'_>) {
        self.execution.observe(who.into(), event);
    }

    fn prepare(&mut self, _: Range<usize>) -> Result<(), Error> {
        self.execution.prepare();
        Ok(())
    }

    fn on_trap(&self, trap: &Trap<'_>) -> Action {
        let hook = self.hook.as_ref();
        hook.map_or(Action::Stop, |hook| hook.on_trap(trap))
    }
}

impl fmt::Debug for Simulated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulated")
            .field("workers", &self.slots.len())
            .finish_non_exhaustive()
    }
}

/// Runs `routine` once. The schedule's team size has been checked.
///
/// The supervisor has a thread of its own, and nothing is borrowed, so that the caller can walk
/// away from a context that never comes back.
pub(super) fn run<T: Send + 'static>(
    options: &Explorer,
    schedule: &Schedule,
    routine: Routine<T>,
) -> (Result<T, Finding>, Record) {
    hook_panics();
    let execution = Arc::new(Execution::new(schedule, options.max_steps));
    let slots: Arc<[Slot]> = (0..schedule.workers).map(|_| Slot::new()).collect();
    let platform = || Simulated {
        slots: Arc::clone(&slots),
        execution: Arc::clone(&execution),
        hook: options.hook.clone(),
    };

    let mut workers = Vec::new();
    let launch = || {
        // Made first, so that an early return drops it and dismisses the workers so far.
        let team = Team::from_platform(platform()).map_err(io::Error::other)?;
        for id in 0..schedule.workers {
            let platform = platform();
            // SAFETY: this is the only thread that is started for slot `id`.
            let body = move || unsafe { serve(&platform, id) };
            workers.push(spawn(&execution, Context::Worker(id), body)?);
        }
        execution.await_workers();
        spawn(&execution, Context::Supervisor, move || {
            supervise(team, &routine)
        })
    };
    let supervisor = launch().inspect_err(|error| {
        let message = format!("cannot start the team: {error}");
        execution.fail(Finding::new(Kind::Setup, message));
    });

    let (mut finding, record) = execution.watch(options.stall_timeout, options.max_steps);
    let mut value = None;
    if finding.is_none() || execution.drain(options.stall_timeout) {
        value = supervisor.ok().and_then(|thread| thread.join().ok()?);
        workers.into_iter().for_each(|thread| _ = thread.join());
    } else if let Some(finding) = &mut finding {
        finding.left_threads = true;
    }
    let outcome = match finding {
        Some(finding) => Err(finding),
        None => value.ok_or_else(|| Finding::new(Kind::Panic, "dropping the team panicked")),
    };
    (outcome, record)
}

fn spawn<T: Send + 'static>(
    execution: &Arc<Execution>,
    context: Context,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let name = match context {
        Context::Supervisor => "explore-s".into(),
        Context::Worker(id) => format!("explore-w{id}"),
    };
    let execution = Arc::clone(execution);
    let body = move || execution.embody(Who::from(context), body);
    thread::Builder::new().name(name).spawn(body)
}

fn supervise<T>(mut team: Team, routine: &Routine<T>) -> Option<T> {
    let execution = Arc::clone(&team.platform().execution);
    match panic::catch_unwind(AssertUnwindSafe(|| routine(&mut team))) {
        Ok(Ok(value)) => {
            execution.end();
            return Some(value);
        }
        Ok(Err(error)) => execution.fail(Finding::new(Kind::Error, error)),
        // The hook has said more, unless the program has replaced it since.
        Err(payload) => {
            let text = (payload.downcast_ref::<&str>().copied())
                .or_else(|| Some(payload.downcast_ref::<String>()?));
            execution.fail(panicked(Who::SUPERVISOR, None, text));
        }
    }
    None
}

/// Only a hook learns a panic's place, and sees the others where they stood before unwinding stops
/// them. It also keeps shrinking from printing the same panic hundreds of times.
fn hook_panics() {
    static HOOKED: Once = Once::new();
    // A panicking thread may not change the hook, and a panic that aborts must be printed.
    if thread::panicking() || !cfg!(panic = "unwind") {
        return;
    }
    HOOKED.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| match current() {
            Some((execution, who)) => {
                execution.fail(panicked(who, info.location(), info.payload_as_str()));
            }
            None => earlier(info),
        }));
    });
}

fn panicked(who: Who, line: Option<&Location<'_>>, text: Option<&str>) -> Finding {
    let site = line.map(|line| format!(" at {line}")).unwrap_or_default();
    let text = text.map(|text| format!(": {text}")).unwrap_or_default();
    let mut finding = Finding::new(Kind::Panic, format!("{who} panicked{site}{text}"));
    finding.site = site;
    finding
}
