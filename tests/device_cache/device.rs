//! A device on the stand-in driver. Its rows really cross to the driver's memory, and the CPU then
//! computes from what it finds there.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tilefeed::compute::driver::Context;
use tilefeed::compute::{Cpu, Device, Error, Gather, Pool, Usage};
use tilefeed_compute::BufferLookup;

use crate::driver::{self, Board};

type Hook = Box<dyn FnOnce() -> Result<(), Error> + Send>;

pub(crate) struct StandIn {
    pub(crate) context: Context,
    pub(crate) board: Arc<Board>,
    /// Runs in the next lookup among buffers, before their rows are read.
    hook: Mutex<Option<Hook>>,
}

impl StandIn {
    pub(crate) fn new() -> Self {
        let (context, board) = driver::open();
        Self {
            context,
            board,
            hook: Mutex::default(),
        }
    }

    pub(crate) fn in_next_lookup(&self, hook: impl FnOnce() -> Result<(), Error> + Send + 'static) {
        *self.hook.lock().unwrap() = Some(Box::new(hook));
    }

    /// The bytes that have crossed to it since the last call.
    pub(crate) fn take_uploaded(&self) -> usize {
        self.board.uploaded_bytes.swap(0, Relaxed)
    }

    fn send(&self, rows: &[u8]) -> Result<(), Error> {
        self.context.operate(|| {
            let (mut stream, tile) = (self.context.stream()?, self.context.budget_bytes() / 2);
            (rows.chunks(tile.max(1)))
                .try_for_each(|tile| stream.write(tile, &self.context.allocate(tile.len())?))
        })
    }
}

impl Device for StandIn {
    fn name(&self) -> &str {
        self.context.name()
    }

    fn context(&self) -> Option<Context> {
        Some(self.context.clone())
    }

    fn gather(&self, job: &Gather, output: &mut [f32]) -> Result<Usage, Error> {
        self.send(job.bytes())?;
        Cpu::on_caller().gather(job, output)
    }

    fn pool(&self, job: &Pool, output: &mut [f32]) -> Result<Usage, Error> {
        self.send(job.picked().bytes())?;
        Cpu::on_caller().pool(job, output)
    }

    fn lookup_in_buffers(&self, job: &BufferLookup, output: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(output)?;
        let hook = self.hook.lock().unwrap().take();
        hook.map_or(Ok(()), |hook| hook())?;
        let (mut stream, mut rows) = (self.context.stream()?, Vec::new());
        for buffer in job.buffers() {
            let start = rows.len();
            rows.resize(start + buffer.len(), 0_u8);
            stream.read(buffer, &mut rows[start..])?;
        }
        let gather = Gather::new(job.format(), &rows, job.picks())?;
        let Some((offsets, mode)) = job.bags() else {
            return Cpu::on_caller().gather(&gather, output);
        };
        let pool = gather.pool(offsets, mode)?;
        let pool = (job.weights()).map_or(Ok(pool), |weights| pool.with_weights(weights))?;
        Cpu::on_caller().pool(&pool, output)
    }
}

impl std::fmt::Debug for StandIn {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.context.fmt(f)
    }
}
