//! One queue's way to one controller, shared with that controller's keeper.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tilefeed_block_io::Completion;

use super::controller::Controller;
use super::dma::Transfer;
use super::fault::Fault;
use super::lock;
use super::pair::{Landed, QueuePair};
use super::volume::Volume;

pub(super) struct Channel {
    depth: usize,
    state: Mutex<State>,
    /// The queue is gone, so the keeper may close the pair once it is idle.
    released: AtomicBool,
}

struct State {
    /// The pair, or what requests fail with while there is none.
    pair: Result<QueuePair, Fault>,
    /// What the keeper has reaped or aborted, until the queue next looks.
    landed: Vec<Landed>,
    /// How many inspections there have been since the queue last looked.
    unattended: u8,
}

/// The queue's side.
impl Channel {
    pub(super) fn new(depth: usize, until_connected: Fault) -> Self {
        Self {
            depth,
            state: Mutex::new(State {
                pair: Err(until_connected),
                landed: Vec::with_capacity(depth),
                unattended: 0,
            }),
            released: AtomicBool::new(false),
        }
    }

    /// Starts what fits of `waiting`, and collects what has landed. Says whether it was this
    /// call that found the pair lost.
    pub(super) fn exchange<'a>(
        &self,
        waiting: &mut VecDeque<Transfer>,
        volume_of: impl Fn(usize) -> &'a Volume,
        finished: &mut Vec<Completion>,
    ) -> bool {
        let State {
            pair,
            landed,
            unattended,
        } = &mut *lock(&self.state);
        *unattended = 0;
        let was_lost = pair.as_ref().is_ok_and(QueuePair::is_lost);

        while let Some(transfer) = waiting.pop_front() {
            let volume = volume_of(transfer.file());
            match (&mut *pair, volume.fault()) {
                (_, Some(fault)) => finished.push(transfer.fail(fault)),
                (Err(fault), None) => finished.push(transfer.fail(fault.clone())),
                (Ok(pair), None) => {
                    if let Err(transfer) = pair.start(transfer, &volume.shape) {
                        waiting.push_front(transfer);
                        break;
                    }
                }
            }
        }
        if let Ok(pair) = pair {
            pair.poll(landed);
        }
        for outcome in landed.drain(..) {
            match outcome {
                Landed::Finished(completion) => finished.push(completion),
                Landed::Partly(transfer) => waiting.push_front(transfer),
            }
        }
        !was_lost && pair.as_ref().is_ok_and(QueuePair::is_lost)
    }

    pub(super) fn release(&self) {
        self.released.store(true, Relaxed);
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        lock(&self.state).pair.as_ref().err().cloned()
    }
}

/// The keeper's side. Pairs are opened and closed outside the lock, since that can block.
impl Channel {
    pub(super) fn connect(&self, controller: &Arc<Controller>) -> Result<(), Fault> {
        let pair = QueuePair::open(controller, self.depth);
        let outcome = pair.as_ref().map(|_| ()).map_err(Fault::clone);
        let old = mem::replace(&mut lock(&self.state).pair, pair);
        drop(old);
        outcome
    }

    /// Fails the commands in flight, and all requests from now on.
    pub(super) fn disconnect(&self, fault: &Fault) {
        let old = mem::replace(&mut lock(&self.state).pair, Err(fault.clone()));
        if let Ok(pair) = old {
            let mut aborted = Vec::new();
            pair.abort(fault, &mut aborted);
            lock(&self.state).landed.append(&mut aborted);
        }
    }

    /// Polls for a reader that has looked away from one inspection to the next, and says whether
    /// to do so again soon. Only polling empties a socket or starts what SPDK has held back, so
    /// with one poll a tick a drive that works could time out.
    pub(super) fn deputise(&self) -> bool {
        match &mut *lock(&self.state) {
            State {
                pair: Ok(pair),
                landed,
                unattended: 2..,
            } => {
                pair.poll(landed);
                !pair.is_idle() && !pair.is_lost()
            }
            _ => false,
        }
    }

    /// How long the oldest command has waited. It polls first, so that a drive is not blamed for
    /// a reader that has not.
    pub(super) fn inspect(&self) -> Result<Duration, Fault> {
        let State {
            pair,
            landed,
            unattended,
        } = &mut *lock(&self.state);
        *unattended = unattended.saturating_add(1);
        let Ok(pair) = pair else {
            return Ok(Duration::ZERO);
        };
        loop {
            let before = landed.len();
            pair.poll(landed);
            if pair.is_lost() {
                return Err(Fault::lost());
            } else if landed.len() == before {
                return Ok(pair.longest_wait(Instant::now()));
            }
        }
    }

    /// Whether its queue is gone and the drive has nothing of it.
    pub(super) fn is_spent(&self) -> bool {
        self.released.load(Relaxed)
            && lock(&self.state)
                .pair
                .as_ref()
                .map_or(true, QueuePair::is_idle)
    }
}
