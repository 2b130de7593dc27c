//! `tilefeed sim`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use tilefeed::rt::{self, Action, Site, Trap, TrapCode};
use tilefeed::sim::{Assembler, Call, Checks, Options, Profile, Program, Run, Target, Tile};

use crate::memory::zeroed;
use crate::output::{self, Staged};
use crate::report::Report;
use crate::ui::{self, count};

/// Run IPU assembly on a simulated tile
///
/// Calls a supervisor function with a stack and a return address set up, waits for its workers,
/// and reports simulated cycles and a profile by function. A fault names its file and line, and
/// makes the exit status 1.
///
/// An ADDR or VALUE is a number, such as 0x80000 or -1, or a symbol of the program. Code starts at
/// 0x4c000 and the stacks end at 0xe8000; interleaved memory starts at 0x80000.
#[derive(Debug, Args)]
pub(crate) struct Sim {
    /// Assembly files, which are preprocessed and linked together
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The function to call
    #[arg(long, value_name = "SYMBOL")]
    entry: String,
    /// Search this folder for included files
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<PathBuf>,
    /// Define a preprocessor macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// Copy a file into tile memory before the call
    #[arg(long, value_name = "ADDR=FILE", value_parser = load)]
    load: Vec<(Word, PathBuf)>,
    /// Set one of $m0 to $m11 before the call, as in m2=0x80000
    #[arg(long, value_name = "REG=VALUE", value_parser = register)]
    reg: Vec<(u8, Word)>,
    /// Copy tile memory to a file after the call
    #[arg(long, value_name = "ADDR:BYTES=FILE", value_parser = dump)]
    dump: Vec<(Word, u32, PathBuf)>,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Start the entry on all six workers instead, as a MultiVertex whose state is at ADDR
    #[arg(long, value_name = "ADDR", value_parser = word)]
    on_all_workers: Option<Word>,
    /// Start the entry on one worker instead, as a Vertex whose state is at ADDR
    #[arg(long, value_name = "ADDR", value_parser = word, conflicts_with = "on_all_workers")]
    on_worker: Option<Word>,
    /// The chip: mk2, bow or c600
    #[arg(long, value_name = "CHIP", default_value_t)]
    target: Target,
    /// Stop a program that has not finished after this many cycles
    #[arg(long, value_name = "N", default_value_t = Options::DEFAULT_CYCLE_BUDGET)]
    max_cycles: u64,
    /// Turn checkers off
    #[arg(long, value_enum, value_name = "LIST", value_delimiter = ',')]
    no_check: Vec<Checker>,
    /// Report each trap and go on, instead of stopping at the first
    #[arg(long)]
    resume_traps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Checker {
    Banks,
    Stack,
    Unwritten,
    Races,
    All,
}

#[derive(Clone, Debug)]
enum Word {
    Number(u32),
    Symbol(String),
}

/// The traps of a run. A loop may raise millions, so only the first few are kept.
#[derive(Default)]
struct Traps {
    first: Vec<(rt::Context, TrapCode, u32)>,
    count: u64,
}

impl Sim {
    pub(super) fn run(&self) -> Result<Report> {
        let program = self.assemble()?;
        self.check_outputs(&program)?;
        let mut tile = Tile::new(self.target);
        tile.load(&program)?;
        for (address, path) in &self.load {
            let address = address.resolve(&program)?;
            load_file(&mut tile, address, path, self.target)
                .with_context(|| format!("{}: cannot load", path.display()))?;
        }
        // A dump that is out of range should not wait for the end of a long run to say so.
        self.read_dumps(&tile, &program)?;

        let traps = Arc::default();
        let run = tile.call(&self.call(&program)?, &self.options(&traps))?;
        let profile = tile.profile().context("the run left no profile")?;
        self.write_outputs(&self.read_dumps(&tile, &program)?, profile)?;

        let traps = traps.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(self.report(&run, &tile, profile, &traps, &program))
    }

    fn check_outputs(&self, program: &Program) -> Result<()> {
        let dumps = self.dump.iter().map(|(.., path)| path);
        let mut places = HashSet::new();
        for path in dumps.chain(&self.trace) {
            let loaded = self.load.iter().map(|(_, path)| path);
            let sources = self.files.iter().chain(program.included_files());
            output::check_path(path, sources.chain(loaded))?;
            let is_new = places.insert(output::resolve(path));
            ensure!(is_new, "{}: is named as an output twice", path.display());
        }
        Ok(())
    }

    fn assemble(&self) -> Result<Program> {
        let mut assembler = Assembler::new(self.target).keep(&self.entry);
        assembler = self.files.iter().fold(assembler, Assembler::file);
        assembler = self.include.iter().fold(assembler, Assembler::include_dir);
        for define in &self.define {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            assembler = assembler.define(name, value);
        }
        let words = (self.load.iter().map(|(address, _)| address))
            .chain(self.reg.iter().map(|(_, value)| value))
            .chain(self.dump.iter().map(|(address, ..)| address))
            .chain(self.on_all_workers.iter().chain(&self.on_worker));
        for word in words {
            if let Word::Symbol(name) = word {
                assembler = assembler.keep(name);
            }
        }
        let program = assembler.assemble()?;
        program.warnings().iter().for_each(ui::warn);
        Ok(program)
    }

    fn call(&self, program: &Program) -> Result<Call> {
        let entry = program.symbol(&self.entry)?;
        let call = match (&self.on_all_workers, &self.on_worker) {
            (Some(state), _) => Call::on_all_workers(entry, state.resolve(program)?),
            (_, Some(state)) => Call::on_worker(entry, state.resolve(program)?),
            (None, None) => Call::supervisor(entry),
        };
        self.reg.iter().try_fold(call, |call, (index, value)| {
            Ok(call.register(*index, value.resolve(program)?))
        })
    }

    fn options(&self, traps: &Arc<Mutex<Traps>>) -> Options {
        const KEPT: usize = 100;
        let is_on = |checker| {
            ![checker, Checker::All]
                .iter()
                .any(|c| self.no_check.contains(c))
        };
        let mut checks = Checks::ALL;
        checks.banks = is_on(Checker::Banks);
        checks.stack = is_on(Checker::Stack);
        checks.unwritten = is_on(Checker::Unwritten);
        checks.races = is_on(Checker::Races);
        let options = Options::new().checks(checks).profile(true);
        let options = options.cycle_budget(self.max_cycles);
        if !self.resume_traps {
            return options;
        }
        let traps = Arc::clone(traps);
        options.trap_hook(move |trap: &Trap<'_>| {
            let mut traps = traps.lock().unwrap_or_else(PoisonError::into_inner);
            traps.count += 1;
            if let Site::Tile { pc, .. } = trap.site
                && traps.first.len() < KEPT
            {
                traps.first.push((trap.context, trap.code, pc));
            }
            Action::Resume
        })
    }

    fn read_dumps(&self, tile: &Tile, program: &Program) -> Result<Vec<Vec<u8>>> {
        let read = |(address, len, path): &(Word, u32, PathBuf)| {
            let mut bytes = zeroed(*len as usize, "a dump")?;
            tile.read(address.resolve(program)?, &mut bytes)
                .with_context(|| format!("{}: cannot dump", path.display()))?;
            Ok(bytes)
        };
        self.dump.iter().map(read).collect()
    }

    /// Writes every output before it puts any in place, so that a failure leaves none.
    fn write_outputs(&self, dumps: &[Vec<u8>], profile: &Profile) -> Result<()> {
        let mut staged = Vec::new();
        for ((.., path), bytes) in self.dump.iter().zip(dumps) {
            staged.push(Staged::new(path, |file| file.write_all(bytes))?);
        }
        if let Some(path) = &self.trace {
            staged.push(Staged::new(path, |file| profile.write_trace(file))?);
            if profile.is_truncated() {
                ui::warn("the trace stops after its first million spans");
            }
        }
        staged.into_iter().try_for_each(Staged::commit)
    }

    fn report(
        &self,
        run: &Run,
        tile: &Tile,
        profile: &Profile,
        traps: &Traps,
        program: &Program,
    ) -> Report {
        let functions = profile.functions();
        let rows = functions.iter().map(|function| {
            json!({
                "function": function.name,
                "instructions": function.instructions,
                "supervisor_cycles": function.supervisor_cycles,
                "worker_cycles": function.worker_cycles,
            })
        });
        let place = |pc| program.location(pc).map(ToString::to_string);
        let first_traps = traps.first.iter().map(|(context, code, pc)| {
            json!({ "code": code.to_string(), "context": context.to_string(), "at": place(*pc) })
        });
        let mut report = Report::new(json!({
            "target": self.target.to_string(),
            "simulated": true,
            "cycles": run.cycles,
            "instructions": run.instructions,
            "issues": run.issues,
            "failed_workers": run.failed_workers,
            "supervisor_stack_bytes": run.supervisor_stack_bytes,
            "worker_stack_bytes": run.worker_stack_bytes,
            "registers": tile.registers(),
            "trap_count": traps.count,
            "traps": first_traps.collect::<Value>(),
            "profile": rows.collect::<Value>(),
        }));

        let micros = ui::ratio(run.cycles, self.target.clock_hz()) * 1e6;
        let (cycles, target) = (count(run.cycles), self.target);
        report
            .field(
                "cycles",
                format_args!("{cycles} simulated, {micros:.3} µs on a {target}"),
            )
            .field("instructions", count(run.instructions));
        if run.failed_workers > 0 {
            let failed = count(run.failed_workers);
            report.field(
                "workers",
                format_args!("{failed} exited with the status false"),
            );
        }
        for (context, code, pc) in &traps.first {
            let at = place(*pc).unwrap_or_default();
            report.field("trap", format_args!("{code} in {context} at {at}"));
        }
        if traps.count > traps.first.len() as u64 {
            report.field("traps", format_args!("{} in all", count(traps.count)));
        }
        report.line("\ninstructions  supervisor cycles  worker cycles  function");
        for it in functions {
            let [instructions, supervisor, workers] =
                [it.instructions, it.supervisor_cycles, it.worker_cycles]
                    .map(|n| count(n).to_string());
            let name = &it.name;
            report.line(format_args!(
                "{instructions:>12}  {supervisor:>17}  {workers:>13}  {name}"
            ));
        }
        report
    }
}

fn load_file(tile: &mut Tile, address: u32, path: &Path, target: Target) -> Result<()> {
    let (mut bytes, most) = (Vec::new(), target.memory().len());
    File::open(path)?
        .take(most as u64 + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= most,
        "it is larger than a tile's {}",
        ui::bytes(most)
    );
    Ok(tile.write(address, &bytes)?)
}

impl Word {
    fn resolve(&self, program: &Program) -> Result<u32> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Symbol(name) => Ok(program.symbol(name)?),
        }
    }
}

fn number(text: &str) -> Option<u32> {
    if let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        return u32::from_str_radix(digits, 16).ok();
    }
    text.parse().or(text.parse().map(i32::cast_unsigned)).ok()
}

fn word(text: &str) -> Result<Word> {
    if text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_' || c == '.') {
        return Ok(Word::Symbol(text.to_owned()));
    }
    let number = number(text).map(Word::Number);
    number.with_context(|| format!("{text:?} is neither a 32-bit number nor a symbol"))
}

fn load(text: &str) -> Result<(Word, PathBuf)> {
    let (address, path) = text.split_once('=').context("expected ADDR=FILE")?;
    Ok((word(address)?, path.into()))
}

fn register(text: &str) -> Result<(u8, Word)> {
    let (name, value) = text.split_once('=').context("expected REG=VALUE")?;
    let index = match name.trim_start_matches('$') {
        "bp" => Some(8),
        "fp" => Some(9),
        "lr" => Some(10),
        "sp" => Some(11),
        name => name.strip_prefix('m').and_then(|index| index.parse().ok()),
    };
    let index = index.filter(|&index| index < 12);
    Ok((index.context("the registers are m0 to m11")?, word(value)?))
}

fn dump(text: &str) -> Result<(Word, u32, PathBuf)> {
    const FORM: &str = "expected ADDR:BYTES=FILE";
    let (span, path) = text.split_once('=').context(FORM)?;
    let (address, bytes) = span.split_once(':').context(FORM)?;
    let size = number(bytes).or_else(|| parse_size::parse_size(bytes).ok()?.try_into().ok());
    let size = size.filter(|&size| size as usize <= Target::default().memory().len());
    let size = size.with_context(|| format!("{bytes:?} is not a size within a tile's memory"))?;
    Ok((word(address)?, size, path.into()))
}
