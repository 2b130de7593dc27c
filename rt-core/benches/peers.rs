//! The host team beside OpenMP, rayon and `std::sync::Barrier`, in one run.
//!
//! `cargo bench -p tilefeed-core --bench peers [-- THREADS]` needs a C compiler with OpenMP.
//!
//! Every entry of a table keeps the same number of threads busy. Entries take turns, each with new
//! threads, so that a change in the machine's mood falls on all alike. Each ratio is taken within a
//! turn, against the faster of the peer's settings, and the median is shown.

use std::error::Error;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::time::{ClockId, clock_gettime};
use tilefeed_core::host::{Team, available_cpus};

type Outcome<T = f64> = Result<T, Box<dyn Error + Send + Sync>>;
type Entry<'a> = (&'a str, &'a dyn Fn() -> Outcome);

const TURNS: usize = 9;
const ROUNDS: u32 = 30_000;
const CROWD: usize = 6;
const CROWDED_ROUNDS: u32 = 2_000;
/// OpenMP's settings for the least latency.
const EAGER: &[(&str, &str)] = &[("OMP_PROC_BIND", "true"), ("OMP_WAIT_POLICY", "active")];

fn main() -> Outcome<()> {
    let asked = env::args()
        .skip(1)
        .find_map(|argument| argument.parse().ok());
    let threads = asked.unwrap_or_else(available_cpus).max(2);
    let openmp = OpenMp::compile(threads)?;

    compare(
        &format!("Start and sync, {threads} busy threads"),
        &[
            ("OpenMP parallel region", &|| openmp.time("region", &[])),
            ("OpenMP parallel region, bound and active", &|| {
                openmp.time("region", EAGER)
            }),
        ],
        &[
            ("start_on_all_workers, sync_all_workers", &|| {
                start_and_sync(threads - 1, false, ROUNDS)
            }),
            ("the same, pinned", &|| {
                start_and_sync(threads - 1, true, ROUNDS)
            }),
            ("Team::run", &|| run(threads, false)),
            ("the same, pinned", &|| run(threads, true)),
            ("rayon broadcast, inside its pool", &|| {
                rayon_broadcast(threads)
            }),
        ],
    )?;
    default_team(&openmp)?;
    compare(
        &format!("Barrier, {threads} busy threads"),
        &[
            ("OpenMP barrier", &|| openmp.time("barrier", &[])),
            ("OpenMP barrier, bound and active", &|| {
                openmp.time("barrier", EAGER)
            }),
        ],
        &[
            ("Worker::barrier", &|| barrier(threads, false, ROUNDS)),
            ("the same, pinned", &|| barrier(threads, true, ROUNDS)),
        ],
    )?;
    on_one_core(|| crowded("one core"))?;
    on_one_core(|| beside_a_busy_thread(|| crowded("a core that is busy")))?;
    idle(threads)
}

/// `Team::new` has a worker on every CPU, so in a scope the supervisor is one thread too many.
fn default_team(openmp: &OpenMp) -> Outcome<()> {
    let cpus = available_cpus();
    let openmp = OpenMp {
        program: openmp.program.clone(),
        threads: cpus + 1,
        rounds: CROWDED_ROUNDS,
    };
    compare(
        &format!("The default team, {} busy threads on {cpus} CPUs", cpus + 1),
        &[
            ("OpenMP parallel region", &|| openmp.time("region", &[])),
            ("the same, bound and active", &|| {
                openmp.time("region", EAGER)
            }),
        ],
        &[("start_on_all_workers, sync_all_workers", &|| {
            start_and_sync(cpus, false, CROWDED_ROUNDS)
        })],
    )
}

fn crowded(place: &str) -> Outcome<()> {
    compare(
        &format!("Barrier, {CROWD} workers on {place}"),
        &[("std::sync::Barrier", &|| {
            Ok(std_barrier(CROWD, CROWDED_ROUNDS))
        })],
        &[("Worker::barrier", &|| barrier(CROWD, false, CROWDED_ROUNDS))],
    )
}

fn compare(title: &str, peers: &[Entry<'_>], others: &[Entry<'_>]) -> Outcome<()> {
    let entries = [peers, others].concat();
    let turn = |_| {
        entries
            .iter()
            .map(|(_, time)| time())
            .collect::<Outcome<Vec<_>>>()
    };
    let turns = (0..TURNS).map(turn).collect::<Outcome<Vec<_>>>()?;
    let best_peer = |turn: &[f64]| turn[..peers.len()].iter().copied().fold(f64::MAX, f64::min);

    println!(
        "\n{title:<50} {:>8} {:>17} {:>6}",
        "ns", "least..most", "ratio"
    );
    for (column, (name, _)) in entries.iter().enumerate() {
        let times = sorted(turns.iter().map(|turn| turn[column]));
        let ratios = sorted(turns.iter().map(|turn| turn[column] / best_peer(turn)));
        let spread = format!("{:.0}..{:.0}", times[0], times[TURNS - 1]);
        println!(
            "  {name:<48} {:>8.0} {spread:>17} {:>6.2}",
            times[TURNS / 2],
            ratios[TURNS / 2]
        );
    }
    Ok(())
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

/// Nanoseconds for each of `rounds`, after a warm-up a tenth as long.
fn time(rounds: u32, mut repeat: impl FnMut(u32) -> Outcome<()>) -> Outcome {
    repeat(rounds / 10)?;
    let start = Instant::now();
    repeat(rounds)?;
    Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(rounds))
}

/// The supervisor is a busy thread too, so this is called with one worker fewer.
fn start_and_sync(workers: usize, pin: bool, rounds: u32) -> Outcome {
    let mut team = Team::builder().workers(workers).pin(pin).build()?;
    time(rounds, |rounds| {
        Ok(team.scope(|supervisor| {
            for round in 0..rounds as usize {
                let running = supervisor.start_on_all_workers(move |worker| round + worker.id());
                black_box(running.sync_all_workers()?.sum::<usize>());
            }
            Ok(())
        })?)
    })
}

fn run(workers: usize, pin: bool) -> Outcome {
    let mut team = Team::builder().workers(workers).pin(pin).build()?;
    time(ROUNDS, |rounds| {
        for round in 0..rounds as usize {
            black_box(team.run(move |worker| round + worker.id())?.sum::<usize>());
        }
        Ok(())
    })
}

fn barrier(workers: usize, pin: bool, rounds: u32) -> Outcome {
    let mut team = Team::builder().workers(workers).pin(pin).build()?;
    time(rounds, |rounds| {
        let mut results = team.run(|worker| (0..rounds).try_for_each(|_| worker.barrier()))?;
        Ok(results.try_for_each(|result| result)?)
    })
}

fn rayon_broadcast(threads: usize) -> Outcome {
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()?;
    pool.install(|| {
        time(ROUNDS / 5, |rounds| {
            for round in 0..rounds as usize {
                black_box(rayon::broadcast(|context| round + context.index()));
            }
            Ok(())
        })
    })
}

fn std_barrier(threads: usize, rounds: u32) -> f64 {
    let barrier = Barrier::new(threads);
    let take_part = || {
        time(rounds, |rounds| {
            (0..rounds).for_each(|_| _ = barrier.wait());
            Ok(())
        })
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| _ = scope.spawn(take_part));
        take_part().expect("waiting cannot fail")
    })
}

/// Threads inherit their maker's affinity, so all that `body` starts share its core.
fn on_one_core(body: impl FnOnce() -> Outcome<()> + Send) -> Outcome<()> {
    let core = core_affinity::get_core_ids().and_then(|mut cores| cores.pop());
    let pinned = || match core.is_some_and(core_affinity::set_for_current) {
        true => body(),
        false => Err("cannot pin a thread".into()),
    };
    thread::scope(|scope| {
        scope
            .spawn(pinned)
            .join()
            .expect("the benchmark does not panic")
    })
}

fn beside_a_busy_thread(body: impl FnOnce() -> Outcome<()>) -> Outcome<()> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                std::hint::spin_loop();
            }
        });
        let outcome = body();
        done.store(true, Relaxed);
        outcome
    })
}

fn idle(workers: usize) -> Outcome<()> {
    let cpu_time = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
    let mut team = Team::with_workers(workers)?;
    team.scope(|supervisor| {
        supervisor
            .start_on_all_workers(|_| ())
            .sync_all_workers()
            .map(drop)
    })?;
    let before = cpu_time()?;
    thread::sleep(Duration::from_secs(1));
    println!(
        "\nCPU time of the process in the second after a round: {:?}",
        cpu_time()? - before
    );
    Ok(())
}

/// `openmp.c`, run as a process of its own so that its idle threads spin on nobody else's time.
struct OpenMp {
    program: PathBuf,
    threads: usize,
    rounds: u32,
}

impl OpenMp {
    fn compile(threads: usize) -> Outcome<Self> {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/openmp.c");
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("openmp-peer");
        let mut compiler = Command::new(env::var_os("CC").unwrap_or("cc".into()));
        compiler
            .args(["-O3", "-fopenmp", "-o"])
            .args([&program, &source]);
        if !compiler.status()?.success() {
            return Err("cannot compile openmp.c: the C compiler needs OpenMP".into());
        }
        Ok(Self {
            program,
            threads,
            rounds: ROUNDS,
        })
    }

    fn time(&self, what: &str, settings: &[(&str, &str)]) -> Outcome {
        let output = Command::new(&self.program)
            .args([what, &self.threads.to_string(), &self.rounds.to_string()])
            .envs(settings.iter().copied())
            .output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
    }
}
