//! What workers take from the thread that built their team.
//!
//! A thread inherits from whoever starts it. For worker 0 that is whoever opens the first scope,
//! and after a fork it is so for every worker, so the builder's state is kept and applied instead.

use std::vec::Vec;

use super::{available_cpus, cpus, thread::SignalMask};
use crate::Error;

#[derive(Clone)]
pub(super) struct Origin {
    /// What `available_cpus` was.
    pub(super) available: usize,
    pub(super) placement: Placement,
    /// Jobs are the host's code, and their subprocesses inherit the mask.
    signals: SignalMask,
}

#[derive(Clone, Debug)]
pub(super) enum Placement {
    /// Each worker on one of these CPUs, in turn.
    Pinned(Vec<usize>),
    /// Every worker on all of these.
    Shared(Vec<usize>),
    /// The system would not tell which CPUs are allowed.
    Inherited,
}

impl Origin {
    /// Records the calling thread's state.
    pub(super) fn here(pin: bool) -> Result<Self, Error> {
        let placement = match cpus::allowed() {
            allowed if pin => Placement::Pinned(allowed?),
            allowed => allowed.map_or(Placement::Inherited, Placement::Shared),
        };
        Ok(Self {
            available: available_cpus(),
            placement,
            signals: SignalMask::current(),
        })
    }

    /// Gives it to the calling thread, which is worker `id`.
    pub(super) fn apply(&self, id: usize) -> Result<(), Error> {
        match &self.placement {
            Placement::Pinned(cpus) => cpus::pin(cpus[id % cpus.len()])?,
            Placement::Shared(cpus) => cpus::restore(cpus),
            Placement::Inherited => {}
        }
        self.signals.apply();
        Ok(())
    }
}
