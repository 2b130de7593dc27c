//! One run: whose turn it is, where each context stands, and what went wrong.
//!
//! # Protocol
//!
//! Each context is a thread, and only the one with the turn runs. At a step, or when it must
//! wait, it asks the policy who is next, hands over, and waits on its own condition variable.
//!
//! The run is *over* once the routine has returned or something has failed. The record is then
//! frozen and the threads run freely, so that none depends on a turn to finish. A thread that
//! reaches another step is unwound, and the core's own protocol joins and dismisses the workers.
//!
//! The panic hook takes the lock, so no code of the routine's runs under it.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{panic, thread, time::Duration};

use tilefeed_core::{Error, platform::Event};

use super::failure::{Finding, Kind};
use super::order::Order;
use super::policy::Policy;
use super::schedule::{Schedule, Switch};
use super::step::{Line, Step, Who};
use super::strand::{Stage, Strand};

/// How many of the last steps a report shows.
const TRACE: usize = 24;

thread_local! {
    static CURRENT: OnceCell<(Arc<Execution>, Who)> = const { OnceCell::new() };
}

/// The run and the context that this thread is part of, if any.
pub(super) fn current() -> Option<(Arc<Execution>, Who)> {
    CURRENT.try_with(|cell| cell.get().cloned()).ok()?
}

pub(super) struct Execution {
    state: Mutex<State>,
    /// One for each context.
    turns: Box<[Condvar]>,
    /// For the thread that watches the run.
    watcher: Condvar,
}

pub(super) struct State {
    pub(super) order: Order,
    policy: Policy,
    strands: Vec<Strand>,
    turn: Who,
    trace: VecDeque<(Who, Step)>,
    finding: Option<Finding>,
    over: bool,
    /// How many more steps go through once the run is over.
    grace: u32,
    threads: usize,
}

/// What is kept of a run.
#[derive(Default)]
pub(super) struct Record {
    pub(super) switches: Vec<Switch>,
    pub(super) trace: Vec<(Who, Step)>,
    pub(super) fingerprint: u64,
}

type Guard<'a> = MutexGuard<'a, State>;

impl Execution {
    pub(super) fn new(schedule: &Schedule, max_steps: u32) -> Self {
        let contexts = schedule.workers + 1;
        let mut strands = vec![Strand::default(); contexts];
        strands[Who::SUPERVISOR.0].step = Step::Begin;
        Self {
            state: Mutex::new(State {
                order: Order::new(contexts),
                policy: Policy::new(schedule, max_steps),
                strands,
                turn: Who::SUPERVISOR,
                trace: VecDeque::new(),
                finding: None,
                over: false,
                grace: 0,
                threads: 0,
            }),
            turns: (0..contexts).map(|_| Condvar::new()).collect(),
            watcher: Condvar::new(),
        }
    }

    fn lock(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the calling thread the context `who` while `body` runs.
    pub(super) fn embody<T>(self: Arc<Self>, who: Who, body: impl FnOnce() -> T) -> T {
        CURRENT.with(|cell| _ = cell.set((Arc::clone(&self), who)));
        self.lock().threads += 1;
        let value = body();
        self.lock().threads -= 1;
        self.watcher.notify_one();
        value
    }

    /// Lets others run before `who` takes `step`. It returns the state for the step's checks, or,
    /// when the run is over, unwinds or returns `None`.
    pub(super) fn step(&self, who: Who, step: Step) -> Option<Guard<'_>> {
        let mut state = self.lock();
        if !state.over {
            state.place(who, step, Stage::Before);
            self.hand_over(&mut state);
            state = self.await_turn(state, who);
        }
        if !state.over {
            state.take(who, step);
            return Some(state);
        }
        Self::wind_up(state);
        None
    }

    /// Unwinds a supervisor that would begin another round when the run is over.
    pub(super) fn prepare(&self) {
        let state = self.lock();
        if state.over {
            Self::wind_up(state);
        }
    }

    fn wind_up(mut state: Guard<'_>) {
        if state.grace > 0 {
            state.grace -= 1;
        } else if !thread::panicking() {
            drop(state);
            panic::resume_unwind(Box::new("the explorer ended this run"));
        }
    }

    /// One of the core's own switching places.
    pub(super) fn checkpoint(&self, who: Who, line: Line) {
        let mut state = self.lock();
        let strand = &mut state.strands[who.0];
        let step = if who == Who::SUPERVISOR {
            Step::Start
        } else if matches!((strand.step, strand.stage), (Step::Begin, Stage::Before)) {
            // It has only just been chosen, so there is nothing to choose again.
            return state.take(who, Step::Begin);
        } else if std::mem::take(&mut strand.arriving) {
            Step::Barrier(strand.barriers, line)
        } else {
            Step::Checkpoint(line)
        };
        drop(state);
        drop(self.step(who, step));
    }

    /// Follows the events by which the core orders contexts.
    pub(super) fn observe(&self, who: Who, event: Event<'_>) {
        let state = &mut *self.lock();
        if state.over {
            return;
        }
        let strand = &mut state.strands[who.0];
        match event {
            Event::Start => {
                state.order.start();
                state.take(who, Step::Start);
                for worker in &mut state.strands[1..] {
                    (worker.step, worker.barriers) = (Step::Idle, 0);
                }
            }
            Event::Sync => {
                state.order.sync();
                state.take(who, Step::Sync);
            }
            Event::Arrive => {
                strand.barriers += 1;
                strand.arriving = true;
                state.order.arrive(who, strand.barriers);
            }
            Event::Pass => {
                strand.stage = Stage::Past;
                state.order.pass(who, strand.barriers);
            }
            Event::Stop(error @ Error::BarrierAbandoned { .. }) => {
                strand.stage = Stage::Waiting;
                self.fail_locked(state, Finding::new(Kind::StuckBarrier, error));
            }
            Event::Stop(error @ Error::Panicked(_)) => {
                self.fail_locked(state, Finding::new(Kind::Panic, error));
            }
            _ => {}
        }
    }

    /// The core's `sleep`. It goes on working as a futex when the run is over.
    pub(super) fn sleep(&self, who: Who, word: &AtomicU32, seen: u32) {
        let mut state = self.lock();
        if word.load(SeqCst) != seen {
            return;
        }
        let strand = &mut state.strands[who.0];
        if who == Who::SUPERVISOR {
            strand.step = Step::Sync;
        } else if strand.home.is_none() {
            strand.home = Some(address(word));
            self.watcher.notify_one();
        } else if strand.home == Some(address(word)) {
            state.take(who, Step::Return);
        }
        self.block(state, who, word);
    }

    /// Blocks if `word` holds `seen`, until it is written or the run is over.
    pub(super) fn await_write(&self, who: Who, word: &AtomicU32, seen: u32) {
        let state = self.lock();
        if !state.over && word.load(SeqCst) == seen {
            self.block(state, who, word);
        }
    }

    fn block(&self, mut state: Guard<'_>, who: Who, word: &AtomicU32) {
        let strand = &mut state.strands[who.0];
        (strand.asleep_on, strand.stage) = (Some(address(word)), Stage::Waiting);
        // A new worker goes to sleep without ever having had the turn.
        if !state.over && state.turn == who {
            self.hand_over(&mut state);
        }
        drop(self.await_turn(state, who));
    }

    pub(super) fn wake(&self, word: &AtomicU32) {
        let state = &mut *self.lock();
        let word = Some(address(word));
        for (strand, turn) in state.strands.iter_mut().zip(&self.turns) {
            if strand.asleep_on == word {
                strand.asleep_on = None;
                if strand.home == word {
                    (strand.step, strand.stage) = (Step::Begin, Stage::Before);
                }
                if state.over {
                    turn.notify_one();
                }
            }
        }
    }

    fn hand_over(&self, state: &mut State) {
        let awake = |who: &Who| state.strands[who.0].asleep_on.is_none();
        let ready: Vec<Who> = (0..state.strands.len()).map(Who).filter(awake).collect();
        if ready.is_empty() {
            let finding = Finding::new(Kind::Deadlock, "every context waits for another");
            return self.fail_locked(state, finding);
        }
        match state.policy.choose(state.turn, &ready) {
            Some(next) if next == state.turn => {}
            Some(next) => {
                state.turn = next;
                self.turns[next.0].notify_one();
            }
            None => {
                let steps = state.policy.steps();
                let message =
                    format!("no end after {steps} steps; raise `max_steps` if it needs more");
                self.fail_locked(state, Finding::new(Kind::Livelock, message));
            }
        }
    }

    fn await_turn<'a>(&self, state: Guard<'a>, who: Who) -> Guard<'a> {
        let held_back = |state: &mut State| {
            state.strands[who.0].asleep_on.is_some() || !(state.over || state.turn == who)
        };
        (self.turns[who.0].wait_while(state, held_back)).unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the run with `finding`, unless it is already over.
    pub(super) fn fail(&self, finding: Finding) {
        self.fail_locked(&mut self.lock(), finding);
    }

    pub(super) fn fail_locked(&self, state: &mut State, mut finding: Finding) {
        if !state.over {
            finding.positions = state.positions();
            state.finding = Some(finding);
            self.end_locked(state);
        }
    }

    pub(super) fn end(&self) {
        self.end_locked(&mut self.lock());
    }

    fn end_locked(&self, state: &mut State) {
        state.over = true;
        for (strand, turn) in state.strands.iter_mut().zip(&self.turns) {
            // The core allows for early wake-ups, and goes back to sleep where it must.
            strand.asleep_on = None;
            turn.notify_one();
        }
        self.watcher.notify_one();
    }

    /// Waits until every worker is asleep, so that each run begins from the same state.
    pub(super) fn await_workers(&self) {
        let starting = |state: &mut State| state.strands[1..].iter().any(|s| s.home.is_none());
        drop(self.watcher.wait_while(self.lock(), starting));
    }

    /// Waits for the run to end, and ends it if a whole `timeout` passes without a step.
    pub(super) fn watch(&self, timeout: Duration, grace: u32) -> (Option<Finding>, Record) {
        let mut state = self.lock();
        while !state.over {
            let steps = state.policy.steps();
            state = self.wait_for(state, timeout, |state| state.over);
            if !state.over && state.policy.steps() == steps {
                // It may be polling for one of the others, which must then run and not unwind.
                state.grace = grace;
                let message = format!(
                    "{} took no step for {timeout:?}; it loops or blocks where the explorer \
                     cannot switch, as on a lock or an atomic of `std`",
                    state.turn
                );
                self.fail_locked(&mut state, Finding::new(Kind::Stall, message));
            }
        }
        let record = Record {
            switches: state.policy.switches().to_vec(),
            trace: state.trace.iter().copied().collect(),
            fingerprint: state.policy.fingerprint(),
        };
        (state.finding.take(), record)
    }

    /// Whether every thread of a run that is over finishes within `timeout`.
    pub(super) fn drain(&self, timeout: Duration) -> bool {
        let state = self.wait_for(self.lock(), timeout, |state| state.threads == 0);
        state.threads == 0
    }

    fn wait_for<'a>(
        &self,
        state: Guard<'a>,
        timeout: Duration,
        done: fn(&State) -> bool,
    ) -> Guard<'a> {
        let waited = self
            .watcher
            .wait_timeout_while(state, timeout, |state| !done(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl State {
    fn place(&mut self, who: Who, step: Step, stage: Stage) {
        let strand = &mut self.strands[who.0];
        (strand.step, strand.stage) = (step, stage);
    }

    fn take(&mut self, who: Who, step: Step) {
        // A start is taken when it is observed. The switch that follows it adds nothing.
        let repeat = matches!((self.strands[who.0].step, step), (Step::Start, Step::Start));
        self.place(who, step, Stage::Past);
        if !self.over && !repeat {
            if self.trace.len() == TRACE {
                self.trace.pop_front();
            }
            self.trace.push_back((who, step));
        }
    }

    fn positions(&self) -> Vec<String> {
        let strands = self.strands.iter().enumerate();
        strands
            .map(|(who, strand)| strand.describe(Who(who)))
            .collect()
    }
}

fn address(word: &AtomicU32) -> usize {
    word.as_ptr().addr()
}
