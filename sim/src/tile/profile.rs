//! Where the time went: a table by function, and a timeline for Perfetto.

use std::io::{self, Write};
use std::{cmp::Reverse, ops::Range};

use serde_json::json;

use super::thread::SUPERVISOR;
use crate::{Program, WORKERS};

/// Enough for a trace of about 100 MB, beyond which a viewer struggles.
const MAX_SPANS: usize = 1 << 20;

/// The time that each context spent in each function.
///
/// A function starts at each section of code, and at each label that is exported, typed
/// `@function`, called, or loaded with `setzi`. Its time does not include that of its callees.
#[derive(Clone, Debug)]
pub struct Profile {
    program: Program,
    functions: Vec<FunctionProfile>,
    current: [Option<Visit>; WORKERS + 1],
    spans: Vec<Span>,
    is_truncated: bool,
    /// The cycles of the earlier calls.
    elapsed: u64,
}

/// One function's row in a [`Profile`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionProfile {
    /// Its label.
    pub name: String,
    /// The instructions executed in it, by all contexts.
    pub instructions: u64,
    /// The cycles that the supervisor spent in it, waiting in `sync` included.
    pub supervisor_cycles: u64,
    /// The cycles that workers spent in it, added up over the six.
    pub worker_cycles: u64,
}

#[derive(Clone, Debug)]
struct Visit {
    function: usize,
    code: Range<u32>,
    since: u64,
}

#[derive(Clone, Debug)]
struct Span {
    context: usize,
    function: usize,
    cycles: Range<u64>,
}

impl Profile {
    pub(super) fn new(program: &Program) -> Self {
        // The first row takes whatever comes before the first function.
        let names = program.0.functions.iter().map(|(_, name)| name.as_str());
        let rows = std::iter::once("(host)").chain(names);
        Self {
            program: program.clone(),
            functions: rows
                .map(|name| FunctionProfile {
                    name: name.to_owned(),
                    ..FunctionProfile::default()
                })
                .collect(),
            current: Default::default(),
            spans: Vec::new(),
            is_truncated: false,
            elapsed: 0,
        }
    }

    /// The functions that ran, those with the most cycles first.
    pub fn functions(&self) -> Vec<&FunctionProfile> {
        let mut ran: Vec<_> = self.functions.iter().collect();
        ran.retain(|function| function.instructions > 0);
        ran.sort_by_key(|function| Reverse(function.supervisor_cycles + function.worker_cycles));
        ran
    }

    /// Whether the timeline stops early, at about a million spans. The table is always complete.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// Writes the timeline as Trace Event JSON, which Perfetto opens, with a track a context.
    ///
    /// Times are simulated cycles at the target's clock.
    ///
    /// # Errors
    ///
    /// The writer's.
    pub fn write_trace(&self, mut writer: impl Write) -> io::Result<()> {
        let target = self.program.target();
        let process = json!({
            "ph": "M", "name": "process_name", "pid": 1,
            "args": { "name": format!("simulated {target} tile") },
        });
        write!(
            writer,
            "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}"
        )?;
        let track = |context: usize| (context + 1) % (WORKERS + 1) + 1;
        for context in 0..=SUPERVISOR {
            let name = match context {
                SUPERVISOR => "supervisor".to_owned(),
                id => format!("worker {id}"),
            };
            let event = json!({
                "ph": "M", "name": "thread_name", "pid": 1, "tid": track(context),
                "args": { "name": name },
            });
            write!(writer, ",\n{event}")?;
        }
        // Perfetto keeps whole nanoseconds. Rounding both ends keeps neighbours from overlapping.
        let nanos = |cycle: u64| (cycle as f64 * 1e9 / target.clock_hz() as f64).round();
        for span in &self.spans {
            let Range { start, end } = span.cycles;
            let event = json!({
                "ph": "X", "name": self.functions[span.function].name,
                "pid": 1, "tid": track(span.context),
                "ts": nanos(start) / 1e3, "dur": (nanos(end) - nanos(start)) / 1e3,
                "args": { "first cycle": start, "cycles": end - start },
            });
            write!(writer, ",\n{event}")?;
        }
        writer.write_all(b"\n]}\n")?;
        writer.flush()
    }

    #[inline]
    pub(super) fn issued(&mut self, context: usize, pc: u32, words: u8, cycle: u64) {
        let function = match &self.current[context] {
            Some(visit) if visit.code.contains(&pc) => visit.function,
            _ => self.enter(context, pc, cycle),
        };
        self.functions[function].instructions += u64::from(words);
    }

    fn enter(&mut self, context: usize, pc: u32, cycle: u64) -> usize {
        self.left(context, cycle);
        let starts = &self.program.0.functions;
        let function = starts.partition_point(|(start, _)| *start <= pc);
        let start = function.checked_sub(1).map_or(0, |at| starts[at].0);
        let end = starts.get(function).map_or(u32::MAX, |(start, _)| *start);
        self.current[context] = Some(Visit {
            function,
            code: start..end,
            since: cycle,
        });
        function
    }

    pub(super) fn left(&mut self, context: usize, cycle: u64) {
        let Some(Visit {
            function, since, ..
        }) = self.current[context].take()
        else {
            return;
        };
        let row = &mut self.functions[function];
        match context {
            SUPERVISOR => row.supervisor_cycles += cycle - since,
            _ => row.worker_cycles += cycle - since,
        }
        self.is_truncated = self.spans.len() == MAX_SPANS;
        if !self.is_truncated {
            self.spans.push(Span {
                context,
                function,
                cycles: self.elapsed + since..self.elapsed + cycle,
            });
        }
    }

    pub(super) fn end_call(&mut self, cycles: u64) {
        (0..=SUPERVISOR).for_each(|context| self.left(context, cycles));
        self.elapsed += cycles;
    }
}
