//! The thread that owns a controller: it attaches, keeps alive, times out and reconnects.
//!
//! Any failure is handled in one way. The controller is halted, every pair is closed, and the
//! controller is detached; reconnecting is then the same as attaching for the first time.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::controller::Controller;
use super::environment::Environment;
use super::fault::Fault;
use super::lock;
use super::target::Target;
use super::volume::Volume;
use crate::SpdkOptions;

const TICK_MAX: Duration = Duration::from_millis(100);
/// The pause between polls of a pair whose reader is away.
const POLL_PAUSE: Duration = Duration::from_millis(1);
const BACKOFF_MIN: Duration = Duration::from_millis(50);
const BACKOFF_MAX: Duration = Duration::from_secs(2);
/// How long SPDK waits for a target to greet a new queue pair.
const GREETING_LIMIT: Duration = Duration::from_secs(2);

pub(super) type Reply<T> = Sender<Result<T, Fault>>;

pub(super) enum Order {
    Open {
        id: u32,
        writable: bool,
        /// After this nobody is listening.
        deadline: Instant,
        reply: Reply<Arc<Volume>>,
    },
    /// Give this channel a pair, now and after each reconnection. An error means that a
    /// controller that works has refused.
    Adopt(Arc<Channel>, Reply<()>),
    /// A pair was lost or released; do not wait for the next tick.
    Look,
}

pub(super) struct Keeper {
    environment: Environment,
    target: Target,
    options: SpdkOptions,
    /// Why there is no controller, for those who should not wait to be told.
    outage: Arc<Mutex<Option<Fault>>>,
    controller: Option<Arc<Controller>>,
    channels: Vec<Arc<Channel>>,
    volumes: Vec<Weak<Volume>>,
    /// When next to try for a missing controller or pair.
    retry: Option<Instant>,
    backoff: Duration,
}

impl Keeper {
    pub(super) fn new(
        environment: Environment,
        target: Target,
        options: SpdkOptions,
        outage: Arc<Mutex<Option<Fault>>>,
    ) -> Self {
        Self {
            environment,
            target,
            options,
            outage,
            controller: None,
            channels: Vec::new(),
            volumes: Vec::new(),
            retry: None,
            backoff: BACKOFF_MIN,
        }
    }

    /// Serves until nobody can send orders, then drains the pairs, closes them and detaches.
    pub(super) fn run(mut self, orders: &Receiver<Order>) {
        let mut next_tick = Instant::now() + self.tick();
        loop {
            let mut pause = next_tick.saturating_duration_since(Instant::now());
            for channel in &self.channels {
                if channel.deputise() {
                    pause = pause.min(POLL_PAUSE);
                }
            }
            match orders.recv_timeout(pause) {
                Ok(Order::Open {
                    id,
                    writable,
                    deadline,
                    reply,
                }) if Instant::now() < deadline => drop(reply.send(self.open(id, writable))),
                Ok(Order::Adopt(channel, reply)) => drop(reply.send(self.adopt(channel))),
                Ok(Order::Look) => self.watch(),
                Ok(Order::Open { .. }) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if Instant::now() >= next_tick {
                self.watch();
                if self.retry.is_some_and(|time| Instant::now() >= time) {
                    drop(self.restore());
                }
                next_tick = Instant::now() + self.tick();
            }
        }
        while self.controller.is_some() && !self.channels.is_empty() {
            self.watch();
            thread::sleep(POLL_PAUSE);
        }
    }

    fn tick(&self) -> Duration {
        TICK_MAX.min(self.options.timeout / 20)
    }

    fn open(&mut self, id: u32, writable: bool) -> Result<Arc<Volume>, Fault> {
        self.watch();
        let controller = match &self.controller {
            Some(controller) => Arc::clone(controller),
            None => self.restore()?,
        };
        let volume = Arc::new(Volume::new(controller.shape(id)?, writable));
        self.volumes.push(Arc::downgrade(&volume));
        Ok(volume)
    }

    fn adopt(&mut self, channel: Arc<Channel>) -> Result<(), Fault> {
        let outcome = self.connect(&channel);
        // Kept even if refused: its queue may have stopped waiting, and gone on without a pair.
        self.channels.push(channel);
        if outcome.is_err() {
            self.retry_later();
        }
        self.controller.as_ref().map_or(Ok(()), |_| outcome)
    }

    /// Gives `channel` a pair. If that shows the controller to be lost, it is gone on return.
    fn connect(&mut self, channel: &Channel) -> Result<(), Fault> {
        let start = Instant::now();
        let outcome = self.controller.as_ref().map(|it| channel.connect(it));
        match outcome {
            Some(Ok(())) => return Ok(()),
            // SPDK does not say why. A refusal is quick, so a slow failure is silence.
            Some(Err(_)) if start.elapsed() >= self.options.timeout.min(GREETING_LIMIT) => {
                self.lose(&Fault::silent(self.options.timeout.min(GREETING_LIMIT)));
            }
            Some(Err(refusal)) => {
                let knocked = self.target.knock(self.options.timeout);
                match knocked.and_then(|()| self.check()) {
                    Ok(()) => return Err(refusal),
                    Err(fault) => self.lose(&fault),
                }
            }
            None => {}
        }
        let fault = lock(&self.outage).clone().unwrap_or_else(Fault::lost);
        channel.disconnect(&fault);
        Err(fault)
    }

    fn watch(&mut self) {
        if let Err(fault) = self.check() {
            self.lose(&fault);
        }
        self.volumes.retain(|volume| volume.strong_count() > 0);
        for spent in self.channels.extract_if(.., |channel| channel.is_spent()) {
            spent.disconnect(&Fault::lost());
        }
    }

    fn check(&self) -> Result<(), Fault> {
        let Some(controller) = &self.controller else {
            return Ok(());
        };
        controller.tend()?;
        self.volumes().for_each(|volume| volume.review(controller));
        // A command is first seen up to a tick late, and so is the end of its time.
        let limit = self.options.timeout - 2 * self.tick();
        for channel in &self.channels {
            if channel.inspect()? >= limit {
                return Err(Fault::silent(self.options.timeout));
            }
        }
        Ok(())
    }

    fn lose(&mut self, fault: &Fault) {
        self.volumes().for_each(|volume| volume.interrupt(fault));
        // Even idle pairs would otherwise wait on the drive as they close.
        if let Some(controller) = &self.controller {
            controller.halt();
        }
        self.announce(fault);
        self.controller = None;
        self.retry_later();
    }

    fn announce(&self, fault: &Fault) {
        *lock(&self.outage) = Some(fault.clone());
        for channel in &self.channels {
            channel.disconnect(fault);
        }
    }

    /// Attaches if need be, and gives a pair to each channel that lacks one.
    fn restore(&mut self) -> Result<Arc<Controller>, Fault> {
        self.retry = None;
        if self.controller.is_none() {
            let attached = Controller::attach(self.environment, &self.target, &self.options);
            let controller = attached.inspect_err(|fault| {
                self.announce(fault);
                self.retry_later();
            })?;
            self.volumes().for_each(|volume| volume.review(&controller));
            self.controller = Some(Arc::new(controller));
            *lock(&self.outage) = None;
        }
        for channel in self.channels.clone() {
            if channel.fault().is_some()
                && let Err(fault) = self.connect(&channel)
            {
                if self.controller.is_none() {
                    return Err(fault);
                }
                self.retry_later();
            }
        }
        if self.retry.is_none() {
            self.backoff = BACKOFF_MIN;
        }
        self.controller.clone().ok_or_else(Fault::lost)
    }

    fn retry_later(&mut self) {
        // With nothing open there is nobody to reconnect for, and the next `open` tries itself.
        if self.retry.is_none() && !(self.volumes.is_empty() && self.channels.is_empty()) {
            self.retry = Some(Instant::now() + self.backoff);
            self.backoff = BACKOFF_MAX.min(2 * self.backoff);
        }
    }

    fn volumes(&self) -> impl Iterator<Item = Arc<Volume>> {
        self.volumes.iter().filter_map(Weak::upgrade)
    }
}
