//! Which CPUs the process may use, and how much of them.

use std::vec::Vec;

use nix::{errno::Errno, sched, unistd::Pid};

use crate::Error;

/// How many threads can run at once without being throttled. At least one.
///
/// It is the number of CPUs in the calling thread's affinity mask, or fewer if the cgroup (version
/// 1 or 2) or one of its ancestors has a smaller CPU quota. A quota is rounded down.
pub fn available_cpus() -> usize {
    let allowed = allowed().map_or_else(
        // The mask does not fit a `cpu_set_t` on a machine with over 1,024 CPUs.
        |_| std::thread::available_parallelism().map_or(1, usize::from),
        |cpus| cpus.len(),
    );
    allowed
        .min(super::cgroup::quota().unwrap_or(usize::MAX))
        .max(1)
}

/// The CPUs in the calling thread's affinity mask.
pub(super) fn allowed() -> Result<Vec<usize>, Error> {
    let mask = sched::sched_getaffinity(Pid::from_raw(0)).map_err(|errno| Error::Os {
        action: "read the allowed CPUs",
        errno: errno as i32,
    })?;
    Ok((0..sched::CpuSet::count())
        .filter(|&cpu| mask.is_set(cpu) == Ok(true))
        .collect())
}

/// Moves the calling thread to `cpus`, which [`allowed`] gave. If its cpuset has lost them all
/// since, the thread stays where it can run.
pub(super) fn restore(cpus: &[usize]) {
    // A sandbox may forbid the call, so it is not made for nothing.
    if allowed().is_ok_and(|now| now != cpus) {
        let mut mask = sched::CpuSet::new();
        let _ = (cpus.iter().try_for_each(|&cpu| mask.set(cpu)))
            .and_then(|()| sched::sched_setaffinity(Pid::from_raw(0), &mask));
    }
}

/// Pins the calling thread.
pub(super) fn pin(cpu: usize) -> Result<(), Error> {
    if core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        Ok(())
    } else {
        Err(Error::Os {
            action: "pin a worker thread",
            errno: Errno::last_raw(),
        })
    }
}
