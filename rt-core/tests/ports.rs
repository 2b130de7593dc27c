//! The two ways to port the model, each done from outside the crate. Neither needs `std` of it.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::thread;

use tilefeed_core::bare::Cores;
use tilefeed_core::platform::{Slot, serve};
use tilefeed_core::{
    Action, Context, Error, Join, Platform, Start, Supervise, Team, TrapCode, Worker,
};

/// One routine for every kind of supervisor.
fn routine<S, A, B>(supervisor: &mut S, first: A, second: B, last: A) -> Result<(), S::Error>
where
    S: Start<A> + Start<B>,
{
    let mut running = supervisor.start_on_all_workers(first);
    running.trap(TrapCode::Pbrk0)?;
    running
        .sync_and_start_on_all_workers(second)?
        .sync_all_workers()?;
    let id = supervisor.worker_count() - 1;
    supervisor.start_on_worker(id, last).sync_all_workers()?;
    supervisor.trap(TrapCode::Pbrk1)
}

/// A supervisor that writes down what it is asked to do.
struct Listing(Vec<String>);
struct Pending<'a>(&'a mut Listing);

impl Supervise for Listing {
    type Error = std::convert::Infallible;

    fn worker_count(&self) -> usize {
        6
    }

    fn trap(&mut self, code: TrapCode) -> Result<(), Self::Error> {
        self.0.push(format!("trap {code}"));
        Ok(())
    }
}

impl Start<&str> for Listing {
    type Running<'a> = Pending<'a>;

    fn start_on_all_workers(&mut self, label: &str) -> Pending<'_> {
        self.0.push(format!("runall {label}"));
        Pending(self)
    }

    fn start_on_worker(&mut self, id: usize, label: &str) -> Pending<'_> {
        self.0.push(format!("run {label} on {id}"));
        Pending(self)
    }
}

impl<'a> Join<'a, Listing> for Pending<'a> {
    type Results = ();

    fn sync_all_workers(self) -> Result<(), std::convert::Infallible> {
        self.sync_and_discard().map(drop)
    }

    fn sync_and_discard(self) -> Result<&'a mut Listing, std::convert::Infallible> {
        self.0.0.push("sync".into());
        Ok(self.0)
    }

    fn trap(&mut self, code: TrapCode) -> Result<(), std::convert::Infallible> {
        self.0.trap(code)
    }
}

/// Runs `body` as the supervisor of three polling cores, which are threads here.
fn on_cores(body: impl FnOnce(&mut Team<tilefeed_core::bare::Polling<'_>>)) {
    let cores = &Cores::<3>::new(|_| Action::Resume);
    thread::scope(|scope| {
        let mut team = cores.team().unwrap();
        assert!(cores.team().is_none());
        let threads = [0, 1, 2].map(|id| scope.spawn(move || cores.serve(id)));
        body(&mut team);
        drop(team);
        threads.into_iter().for_each(|thread| _ = thread.join());
    });
}

#[test]
fn one_routine_runs_jobs_and_emits_a_program() {
    let total = AtomicU32::new(0);
    let add = |_: &Worker<'_>| total.fetch_add(1, Relaxed);
    let check = |_: &Worker<'_>| assert_eq!(total.load(Relaxed), 3);
    on_cores(|team| {
        team.scope(|supervisor| routine(supervisor, add, check, add))
            .unwrap()
    });
    assert_eq!(total.load(Relaxed), 4);

    let mut listing = Listing(Vec::new());
    let Ok(()) = routine(&mut listing, "add", "check", "add");
    assert_eq!(
        listing.0.join("; "),
        "runall add; trap PBRK0; sync; runall check; sync; run add on 5; sync; trap PBRK1"
    );
}

#[cfg(not(feature = "std"))]
#[test]
fn without_std_a_panic_costs_the_worker_but_no_result_is_dropped_twice() {
    on_cores(|team| {
        let shared = std::sync::Arc::new(());
        let job = |worker: &Worker<'_>, fails: bool| {
            assert!(!fails);
            let _ = worker.barrier();
            shared.clone()
        };
        assert_eq!(team.run_with([false; 3], job).unwrap().len(), 3);
        let error = team.run_with([false, false, true], job).unwrap_err();
        assert_eq!(error.to_string(), "worker 2 panicked");
        assert_eq!(
            team.run_with([false; 3], job).unwrap_err(),
            Error::WorkerLost { worker: 2 }
        );
        assert_eq!(team.run_with([false; 2], job).unwrap().len(), 2);
        assert_eq!(std::sync::Arc::strong_count(&shared), 1);
    });
}

/// A platform that runs one context at a time, in an order that a seed decides.
struct Serial {
    slots: [Slot; 3],
    turns: Mutex<Turns>,
    changed: Condvar,
}

struct Turns {
    current: Context,
    ready: Vec<Context>,
    /// With the address of the word that each sleeps on.
    asleep: Vec<(Context, usize)>,
    seed: u64,
}

impl Serial {
    fn pass_turn(&self) {
        let mut turns = self.turns.lock().unwrap();
        turns.seed = turns
            .seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        if let Some(pick) = (turns.seed >> 33).checked_rem(turns.ready.len() as u64) {
            turns.current = turns.ready.remove(pick.try_into().unwrap());
        }
        self.changed.notify_all();
    }

    fn await_turn(&self, who: Context) {
        drop(
            self.changed
                .wait_while(self.turns.lock().unwrap(), |turns| turns.current != who),
        );
    }
}

// SAFETY: `schedule` gives new slots to one team and serves those. Nothing fails or panics.
unsafe impl Platform for &Serial {
    fn slots(&self) -> &[Slot] {
        &self.slots
    }

    fn sleep(&self, who: Context, word: &AtomicU32, _: u32) -> Result<(), Error> {
        self.turns
            .lock()
            .unwrap()
            .asleep
            .push((who, word.as_ptr().addr()));
        self.pass_turn();
        self.await_turn(who);
        Ok(())
    }

    fn wake(&self, word: &AtomicU32) {
        let Turns { ready, asleep, .. } = &mut *self.turns.lock().unwrap();
        let woken = asleep.extract_if(.., |sleeper| sleeper.1 == word.as_ptr().addr());
        ready.extend(woken.map(|sleeper| sleeper.0));
    }

    fn checkpoint(&self, who: Context) {
        self.turns.lock().unwrap().ready.push(who);
        self.pass_turn();
        self.await_turn(who);
    }
}

/// The order in which workers pass through two phases with a barrier between them.
fn schedule(seed: u64) -> Vec<(u8, usize)> {
    let ready = (0..3).map(Context::Worker).collect();
    let turns = Turns {
        current: Context::Supervisor,
        ready,
        asleep: Vec::new(),
        seed,
    };
    let serial = &Serial {
        slots: Default::default(),
        turns: Mutex::new(turns),
        changed: Condvar::new(),
    };
    let log = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for id in 0..3 {
            scope.spawn(move || {
                serial.await_turn(Context::Worker(id));
                // SAFETY: this is the only thread for slot `id`.
                unsafe { serve(&serial, id) };
                serial.pass_turn();
            });
        }
        let outcome = Team::from_platform(serial)
            .unwrap()
            .run(|worker| {
                log.lock().unwrap().push((0, worker.id()));
                worker.barrier().unwrap();
                log.lock().unwrap().push((1, worker.id()));
            })
            .map(drop);
        serial.pass_turn();
        outcome.unwrap();
    });
    log.into_inner().unwrap()
}

#[test]
fn a_platform_can_decide_and_replay_the_whole_schedule() {
    let mut distinct = std::collections::BTreeSet::new();
    for seed in 0..40 {
        let log = schedule(seed);
        assert!(
            log.iter().map(|entry| entry.0).eq([0, 0, 0, 1, 1, 1]),
            "seed {seed}"
        );
        assert_eq!(log, schedule(seed), "seed {seed}");
        distinct.insert(log);
    }
    assert!(distinct.len() > 8, "only {} schedules", distinct.len());
}
