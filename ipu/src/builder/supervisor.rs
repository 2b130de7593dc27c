//! The core's supervisor interface, as instructions.

use alloc::format;
use core::convert::Infallible;
use core::ops::Deref;

use tilefeed_core::{Join, Start, Supervise, TrapCode};

use super::Job;
use super::body::Body;
use super::code::Code;
use super::types::Supervisor;
use crate::WORKERS;
use crate::compile::ir::{Class, Kind, Operand, Unit};
use crate::compile::{Role, Routine};

/// The part of a supervisor's code during which its workers run.
///
/// It borrows the supervisor, so that no second `runall` can be written before the `sync`, which
/// dropping it writes too. Meanwhile it loads, stores, computes and prints like the [`Code`].
#[derive(Debug)]
pub struct Running<'a, 'f> {
    /// Taken when the `sync` is written.
    code: Option<&'a mut Code<'f, Supervisor>>,
}

/// Nothing runs while a program is written, so nothing fails.
impl Supervise for Code<'_, Supervisor> {
    type Error = Infallible;

    fn worker_count(&self) -> usize {
        WORKERS
    }

    fn trap(&mut self, code: TrapCode) -> Result<(), Infallible> {
        self.raise(code);
        Ok(())
    }
}

impl<'f> Start<Job> for Code<'f, Supervisor> {
    type Running<'a>
        = Running<'a, 'f>
    where
        Self: 'a;

    fn start_on_all_workers(&mut self, job: Job) -> Running<'_, 'f> {
        self.run_all(self.body.routine(job.owner, job.index))
    }

    /// The `run` instruction takes whichever worker is free. So this starts all six on a guard,
    /// which five of them leave at once.
    fn start_on_worker(&mut self, id: usize, job: Job) -> Running<'_, 'f> {
        if id >= WORKERS {
            self.body
                .refuse(format!("it starts worker {id}, but a tile has {WORKERS}"));
        }
        let job = self.body.routine(job.owner, job.index);
        let symbol = format!("{}__on_{id}", job.symbol);
        let header = crate::compile::header(&symbol, Role::Job, job.stack_bytes);
        let insts = [
            "get $m0, $WSR",
            "and $m0, $m0, CSR_W_WSR__CTXTID_M1__MASK",
            &format!("cmpeq $m0, $m0, {id}"),
            &format!("brnz $m0, {}", job.symbol),
            "exitz $mzero",
        ]
        .join("\n    ");
        let text = format!("{header}    {insts}\n.size {symbol}, . - {symbol}\n");
        let guard = Routine {
            symbol,
            text,
            ..job
        };
        {
            let routines = &mut self.body.0.borrow_mut().parts.routines;
            if routines
                .iter()
                .all(|routine| routine.symbol != guard.symbol)
            {
                routines.push(guard.clone());
            }
        }
        self.run_all(guard)
    }
}

impl<'f> Code<'f, Supervisor> {
    fn run_all(&mut self, job: Routine) -> Running<'_, 'f> {
        let body = self.body;
        let symbol = [Operand::Symbol(job.symbol)];
        let entry = body.define("setzi", Kind::Pure(Unit::Main), Class::Main, symbol);
        let operands = [Operand::read(entry), body.vertex(), Operand::Number(0)];
        body.emit("runall", Kind::System, operands);
        body.note_start(job.stack_bytes);
        body.0.borrow_mut().are_workers_running = true;
        Running { code: Some(self) }
    }
}

impl Body {
    /// Records that workers are started here, or in a function that is called here.
    pub(super) fn note_start(&self, stack_bytes: u32) {
        self.expect_idle_workers(
            "it starts workers, or calls a function that does, while they run",
        );
        let started = &mut self.0.borrow_mut().started_stack_bytes;
        *started = Some(stack_bytes).max(*started);
    }

    /// The borrow in [`Running`] cannot see into a callee, and ends early if it is leaked.
    pub(super) fn expect_idle_workers(&self, mistake: &str) {
        if self.0.borrow().are_workers_running {
            self.refuse(mistake);
        }
    }
}

impl<'a, 'f> Running<'a, 'f> {
    fn sync(&mut self) -> Option<&'a mut Code<'f, Supervisor>> {
        let zone = [Operand::Name("TEXCH_SYNCZONE_LOCAL")];
        self.code.take().inspect(|code| {
            code.body.emit("sync", Kind::System, zone);
            code.body.0.borrow_mut().are_workers_running = false;
        })
    }
}

impl<'a, 'f> Join<'a, Code<'f, Supervisor>> for Running<'a, 'f> {
    /// A job leaves its results in memory.
    type Results = ();

    fn sync_all_workers(self) -> Result<(), Infallible> {
        self.sync_and_discard().map(drop)
    }

    fn sync_and_discard(mut self) -> Result<&'a mut Code<'f, Supervisor>, Infallible> {
        Ok(self.sync().expect("it is only taken as `self` ends"))
    }

    fn trap(&mut self, code: TrapCode) -> Result<(), Infallible> {
        self.raise(code);
        Ok(())
    }
}

impl<'f> Deref for Running<'_, 'f> {
    type Target = Code<'f, Supervisor>;

    fn deref(&self) -> &Self::Target {
        self.code
            .as_deref()
            .expect("it is only taken as `self` ends")
    }
}

impl Drop for Running<'_, '_> {
    fn drop(&mut self) {
        self.sync();
    }
}
