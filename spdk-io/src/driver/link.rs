//! The callers' handle on a controller's keeper. A process has one for each controller in use.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tilefeed_core::host::Thread;

use super::channel::Channel;
use super::environment::Environment;
use super::fault::Fault;
use super::keeper::{Keeper, Order};
use super::lock;
use super::target::Target;
use super::volume::Volume;
use crate::SpdkOptions;

static LINKS: Mutex<BTreeMap<Target, Entry>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Entry {
    link: Weak<Link>,
    /// Held by a keeper for its whole life, which may outlast its link. The next one for the same
    /// controller waits here, since SPDK cannot attach what it is still detaching.
    turn: Arc<Mutex<()>>,
}

#[derive(Debug)]
pub(super) struct Link {
    pub(super) environment: Environment,
    pub(super) target: Target,
    timeout: Duration,
    outage: Arc<Mutex<Option<Fault>>>,
    /// `None` only while dropping.
    line: Option<Line>,
}

#[derive(Debug)]
struct Line {
    orders: Sender<Order>,
    /// Nothing is sent: the keeper hangs up when it has detached.
    ended: Mutex<Receiver<()>>,
}

impl Link {
    pub(super) fn to(
        target: Target,
        environment: Environment,
        options: &SpdkOptions,
    ) -> io::Result<Arc<Self>> {
        let mut links = lock(&LINKS);
        links.retain(|_, it| it.link.strong_count() > 0 || Arc::strong_count(&it.turn) > 1);
        let entry = links.entry(target.clone()).or_default();
        if let Some(link) = entry.link.upgrade() {
            return Ok(link);
        }

        let unattached = Fault::new(ErrorKind::NotConnected, "the drive is not attached");
        let outage = Arc::new(Mutex::new(Some(unattached)));
        let keeper = Keeper::new(environment, target.clone(), options.clone(), outage.clone());
        let ((orders, inbox), (ending, ended)) = (mpsc::channel(), mpsc::channel());
        let turn = Arc::clone(&entry.turn);
        let serve = move || {
            let _turn = lock(&turn);
            keeper.run(&inbox);
            drop(ending);
        };
        Thread::spawn("tilefeed-nvme", serve)
            .map_err(|cause| Fault::while_doing("cannot start a thread for the drive", &cause))?;

        let ended = Mutex::new(ended);
        let link = Arc::new(Self {
            environment,
            target,
            timeout: options.timeout,
            outage,
            line: Some(Line { orders, ended }),
        });
        entry.link = Arc::downgrade(&link);
        Ok(link)
    }

    pub(super) fn open(&self, id: u32, writable: bool) -> Result<Arc<Volume>, Fault> {
        let (reply, answer) = mpsc::channel();
        self.send(Order::Open {
            id,
            writable,
            deadline: Instant::now() + self.timeout,
            reply,
        });
        let answer = answer.recv_timeout(self.timeout);
        answer.unwrap_or_else(|_| Err(Fault::silent(self.timeout)))
    }

    /// A new channel, which the caller must release. If the drive is down or silent, its
    /// requests fail until the drive is back: a queue over several drives has to start without
    /// one.
    pub(super) fn channel(&self, depth: usize) -> Result<Arc<Channel>, Fault> {
        let outage = lock(&self.outage).clone();
        let meanwhile = outage
            .clone()
            .unwrap_or_else(|| Fault::silent(self.timeout));
        let channel = Arc::new(Channel::new(depth, meanwhile));
        let (reply, answer) = mpsc::channel();
        self.send(Order::Adopt(Arc::clone(&channel), reply));
        if outage.is_none()
            && let Ok(Err(refusal)) = answer.recv_timeout(self.timeout)
        {
            channel.release();
            return Err(refusal);
        }
        Ok(channel)
    }

    pub(super) fn wake_keeper(&self) {
        self.send(Order::Look);
    }

    fn send(&self, order: Order) {
        // The keeper outlives the line, and whoever expects a reply has a timeout anyway.
        drop(self.line.as_ref().map(|line| line.orders.send(order)));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let line = self.line.take();
        if self.environment.is_inherited() {
            // The keeper is not in this process, and may have held a lock at the fork.
            return mem::forget(line);
        }
        if let Some(Line { orders, ended }) = line {
            drop(orders);
            // A drive that works is shut down in order, before the process can exit.
            if lock(&self.outage).is_none() {
                let _ = lock(&ended).recv_timeout(self.timeout);
            }
        }
    }
}
