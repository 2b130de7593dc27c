//! What to run on a tile, how closely to watch it, and what it cost.

use std::{fmt, sync::Arc};

use tilefeed_core::TrapHook;

/// An entry point and its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Call {
    pub(super) entry: u32,
    pub(super) kind: Kind,
    pub(super) registers: Vec<(u8, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Supervisor,
    AllWorkers { state: u32 },
    Worker { state: u32 },
}

impl Call {
    /// Calls a supervisor function, with a stack in `$sp` and a return address in `$lr`.
    ///
    /// The other registers start at zero. A supervisor vertex expects its state in `$m0`.
    pub fn supervisor(entry: u32) -> Self {
        Self::new(entry, Kind::Supervisor)
    }

    /// Starts all six workers with `state` in `$mvertex_base`, as Poplar does for a `MultiVertex`.
    pub fn on_all_workers(entry: u32, state: u32) -> Self {
        Self::new(entry, Kind::AllWorkers { state })
    }

    /// Starts one worker with `state` in `$mvertex_base`, as Poplar does for a `Vertex`.
    pub fn on_worker(entry: u32, state: u32) -> Self {
        Self::new(entry, Kind::Worker { state })
    }

    /// Sets `$m<index>`, from 0 to 11, in each context that the call starts.
    pub fn register(mut self, index: u8, value: u32) -> Self {
        self.registers.push((index, value));
        self
    }

    fn new(entry: u32, kind: Kind) -> Self {
        Self {
            entry,
            kind,
            registers: Vec::new(),
        }
    }
}

/// The checkers, which find the faults that cost time to look for.
///
/// Misaligned and stray addresses, invalid instructions, `runall` while workers run and the cycle
/// budget are checked whatever these say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checks {
    /// Two accesses to one bank in a cycle.
    pub banks: bool,
    /// An access that leaves a context's stack.
    pub stack: bool,
    /// A read of memory that nothing wrote.
    pub unwritten: bool,
    /// Two contexts using one word between syncs, with at least one writing.
    pub races: bool,
}

impl Checks {
    /// Every checker. This is the default.
    pub const ALL: Self = Self::uniform(true);
    /// No checker, for speed.
    pub const NONE: Self = Self::uniform(false);

    const fn uniform(on: bool) -> Self {
        Self {
            banks: on,
            stack: on,
            unwritten: on,
            races: on,
        }
    }
}

impl Default for Checks {
    fn default() -> Self {
        Self::ALL
    }
}

/// How to run a call.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(super) checks: Checks,
    pub(super) budget: u64,
    pub(super) profile: bool,
    pub(super) hook: Option<Arc<dyn TrapHook + Send>>,
}

impl Options {
    /// The budget of a call unless another is given: 75 ms of a Mk2's time.
    pub const DEFAULT_CYCLE_BUDGET: u64 = 100_000_000;

    /// Every checker, the default budget, no profile and no hook.
    pub fn new() -> Self {
        Self {
            checks: Checks::ALL,
            budget: Self::DEFAULT_CYCLE_BUDGET,
            profile: false,
            hook: None,
        }
    }

    /// Which checkers run.
    pub fn checks(mut self, checks: Checks) -> Self {
        self.checks = checks;
        self
    }

    /// The most cycles that a call may take before it faults.
    pub fn cycle_budget(mut self, cycles: u64) -> Self {
        self.budget = cycles;
        self
    }

    /// Whether to record a [`Profile`](crate::Profile).
    pub fn profile(mut self, profile: bool) -> Self {
        self.profile = profile;
        self
    }

    /// Where traps go. With no hook, a trap is a fault. The tile's clock stands still in the hook.
    pub fn trap_hook(mut self, hook: impl TrapHook + Send + 'static) -> Self {
        self.hook = Some(Arc::new(hook));
        self
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("checks", &self.checks)
            .field("budget", &self.budget)
            .field("profile", &self.profile)
            .finish_non_exhaustive()
    }
}

/// What a finished call cost. Cycles are simulated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// Tile cycles from the call until every context had finished.
    pub cycles: u64,
    /// Instructions executed by all contexts. A bundle is two.
    pub instructions: u64,
    /// Instructions and bundles issued. A bundle is one.
    pub issues: u64,
    /// How many workers exited with the status false.
    pub failed_workers: u64,
    /// How deep the supervisor reached into its stack. Zero unless [`Checks::stack`] is on.
    pub supervisor_stack_bytes: u32,
    /// How deep any worker reached below `$mworker_base`. Likewise.
    pub worker_stack_bytes: u32,
}
