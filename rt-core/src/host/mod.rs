//! A team of the operating system's threads.
//!
//! ```
//! use tilefeed_core::host::Team;
//!
//! let mut team = Team::new()?;
//! let data: Vec<u64> = (1..=100).collect();
//! let sums = team.run(|worker| data[worker.share(data.len())].iter().sum::<u64>())?;
//! assert_eq!(sums.sum::<u64>(), 5050);
//! # Ok::<(), tilefeed_core::Error>(())
//! ```
//!
//! Worker `i` is a thread named `tilefeed-w<i>`. Worker 0's is started by the first
//! [`scope`](crate::Team::scope), since [`run`](crate::Team::run) does that share on the calling
//! thread; a team of one that only runs has no threads. A waiting thread spins briefly and then
//! sleeps on a futex, so an idle team uses no CPU.
//!
//! Every worker's thread has the allowed CPUs and the signal mask that the building thread had,
//! whenever it starts.
//!
//! A team survives `fork`: the child's copy starts new threads when it is next used.

#[cfg(target_os = "linux")]
mod cgroup;
mod cpus;
mod futex;
mod origin;
mod process;
#[cfg_attr(windows, path = "thread_windows.rs")]
mod thread;
mod threads;
mod wait;

use std::{fmt, sync::Arc};

pub use cpus::available_cpus;
pub use process::Process;
#[doc(hidden)]
pub use thread::Thread;
pub use threads::Threads;

use crate::{Error, TrapHook};

/// A team of the operating system's threads.
pub type Team = crate::Team<Threads>;

impl Team {
    /// A team with one worker for each of the [`available_cpus`], none of them pinned.
    ///
    /// # Errors
    ///
    /// If the system refuses to start a thread.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// A team of exactly `workers`, however many CPUs there are.
    ///
    /// # Errors
    ///
    /// If `workers` is zero or above 65,535, or the system refuses to start a thread.
    pub fn with_workers(workers: usize) -> Result<Self, Error> {
        Self::builder().workers(workers).build()
    }

    /// The options of a team, at their defaults.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// The options of a host [`Team`].
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    workers: Option<usize>,
    pin: bool,
    hook: Option<Arc<dyn TrapHook + Send>>,
}

impl Builder {
    /// How many workers. The default is [`available_cpus`].
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Whether to pin worker `i`'s thread to the `i`th CPU that the calling thread may use,
    /// wrapping around. Off by default. The calling thread itself is never pinned. macOS pins no
    /// thread, so there [`build`](Self::build) fails.
    pub fn pin(mut self, pin: bool) -> Self {
        self.pin = pin;
        self
    }

    /// Where traps go, unless a scope sets another hook. With no hook, a trap stops the run.
    pub fn trap_hook(mut self, hook: impl TrapHook + Send + 'static) -> Self {
        self.hook = Some(Arc::new(hook));
        self
    }

    /// Starts the team.
    ///
    /// # Errors
    ///
    /// If the size is zero or above 65,535, or the system refuses to start or pin a thread.
    pub fn build(self) -> Result<Team, Error> {
        let origin = origin::Origin::here(self.pin)?;
        let workers = self.workers.unwrap_or(origin.available);
        crate::team::check_size(workers)?;
        let mut team = Team::from_platform(Threads::new(workers, origin, self))?;
        team.prepare(1)?;
        Ok(team)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("workers", &self.workers)
            .field("pin", &self.pin)
            .finish_non_exhaustive()
    }
}
