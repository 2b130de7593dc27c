//! Races the planner against MaxEmbed and Mt-KaHyPar: page reads on held-out queries, and CPU time.
//!
//! `cargo bench -p tilefeed-plan --bench peers -- LOGS --maxembed DIR --python PYTHON`

mod child;
mod kahypar;
mod logs;
mod maxembed;
mod ours;
mod report;
#[path = "../../../benches/common/spread.rs"]
mod spread;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tilefeed_plan::{Placement, evaluate};

use kahypar::KaHyPar;
use logs::Log;
use maxembed::MaxEmbed;
use ours::Ours;

const ROWS_PER_PAGE: u32 = 16;
/// Each placement is counted on single queries, and on batches.
const BATCHES: [usize; 2] = [1, 32];
const CASES: [Case; 5] = [
    Case::new(0.0, 0.0, 0.94),
    Case::new(0.1, 0.0, 0.92),
    Case::new(0.4, 0.0, 0.92),
    Case::new(0.8, 0.0, 0.92),
    Case::new(0.4, 0.1, 0.91),
];

#[derive(Parser)]
struct Arguments {
    /// A folder of NAME.train.txt and NAME.test.txt, with one query of row numbers a line
    logs: Option<PathBuf>,
    /// A folder with MaxEmbed's partition_step and replication_step
    #[arg(long, default_value = ".")]
    maxembed: PathBuf,
    /// A Python that has the mtkahypar package
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// Leave out the default effort
    #[arg(long)]
    fast_only: bool,
    /// The batch size that tilefeed plans for
    #[arg(long, default_value_t = 1)]
    batch: usize,
    /// Leave the last round's placements in this folder
    #[arg(long)]
    keep: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy)]
struct Case {
    replicate: f64,
    pin: f64,
    /// The most reads that the default effort may need, against MaxEmbed's, over all logs.
    target: f64,
}

impl Case {
    const fn new(replicate: f64, pin: f64, target: f64) -> Self {
        Self {
            replicate,
            pin,
            target,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Planner {
    MaxEmbed,
    Fast,
    Default,
    /// Mt-KaHyPar with its default preset, and with its quicker one for many parts.
    KaHyPar,
    KaHyParLargeK,
}

/// How one placement did.
#[derive(Clone, Copy)]
struct Score {
    /// For each of [`BATCHES`], page reads a query.
    reads: [f64; 2],
    pages: u32,
    cpu_seconds: f64,
}

/// By case, log and planner: a score for each round.
type Scores = BTreeMap<(usize, usize, Planner), Vec<Score>>;

struct Race {
    arguments: Arguments,
    maxembed: Option<MaxEmbed>,
    kahypar: Option<KaHyPar>,
}

fn main() -> Result<()> {
    if ours::plan_if_asked()? {
        return Ok(());
    }
    let race = Race::new(Arguments::parse());
    let Some(folder) = &race.arguments.logs else {
        println!("skipped: name a folder of query logs; see --help");
        return Ok(());
    };
    let temporary = tempfile::tempdir()?;
    let scratch = race.arguments.keep.as_deref().unwrap_or(temporary.path());
    std::fs::create_dir_all(scratch)?;
    let logs = Log::all_in(folder, scratch)?;

    // The children inherit this one CPU. On more, the peers' threads only add to their CPU time.
    if let Some(&cpu) = core_affinity::get_core_ids().unwrap_or_default().last() {
        core_affinity::set_for_current(cpu);
    }
    report::print(&logs, &race.run(&logs, scratch)?);
    Ok(())
}

impl Race {
    fn new(arguments: Arguments) -> Self {
        let maxembed = MaxEmbed::find(&arguments.maxembed);
        if maxembed.is_none() {
            println!("MaxEmbed skipped: give --maxembed its programs (github.com/Ksitta/MaxEmbed)");
        }
        let kahypar = KaHyPar::find(&arguments.python);
        if kahypar.is_none() {
            println!("Mt-KaHyPar skipped: `pip install mtkahypar`, and give --python");
        }
        Self {
            arguments,
            maxembed,
            kahypar,
        }
    }

    fn run(&self, logs: &[Log], scratch: &Path) -> Result<Scores> {
        use Planner::{Default, Fast, KaHyPar, KaHyParLargeK, MaxEmbed};
        let mut planners = [MaxEmbed, Fast, Default, KaHyPar, KaHyParLargeK];
        let mut scores = Scores::new();
        for round in 0..self.arguments.rounds {
            for (log_number, log) in logs.iter().enumerate() {
                eprintln!("round {}: {}", round + 1, log.name);
                for (case_number, &case) in CASES.iter().enumerate() {
                    for planner in planners {
                        let Case { replicate, pin, .. } = case;
                        let name = format!("{}-{planner:?}-r{replicate}-p{pin}", log.name);
                        let score = self.turn(planner, log, case, round, &scratch.join(&name));
                        if let Some(score) = score.context(name)? {
                            let key = (case_number, log_number, planner);
                            scores.entry(key).or_default().push(score);
                        }
                    }
                }
            }
            planners.reverse();
        }
        Ok(scores)
    }

    /// Gives no score if the planner is missing, or does not enter this case.
    fn turn(
        &self,
        planner: Planner,
        log: &Log,
        case: Case,
        seed: u64,
        output: &Path,
    ) -> Result<Option<Score>> {
        let Arguments {
            fast_only, batch, ..
        } = self.arguments;
        let ours = |fast| Ours { fast, batch, seed }.plan(&log.train, case, output);
        let kahypar = |preset| {
            let peer = self.kahypar.as_ref().filter(|_| case.replicate == 0.0)?;
            Some(peer.plan(&log.train, preset, seed, output))
        };
        let seconds = match planner {
            Planner::MaxEmbed => {
                (self.maxembed.as_ref()).map(|it| it.plan(&log.train, case, output))
            }
            Planner::Fast => Some(ours(true)),
            Planner::Default => (!fast_only).then(|| ours(false)),
            Planner::KaHyPar => kahypar("DEFAULT"),
            Planner::KaHyParLargeK => kahypar("LARGE_K"),
        };
        let score = |seconds| score(planner, log, case, &Placement::read(output)?, seconds?);
        seconds.map(score).transpose()
    }
}

fn score(
    planner: Planner,
    log: &Log,
    case: Case,
    placement: &Placement,
    cpu_seconds: f64,
) -> Result<Score> {
    ensure!(placement.rows() as usize == log.rows(), "rows are missing");
    let widest = placement.widest_page();
    ensure!(widest <= ROWS_PER_PAGE, "a page has {widest} rows");
    let pinned = log.hottest(case.pin);
    let reads = |batch| {
        if planner == Planner::MaxEmbed {
            return Ok(maxembed::reads(placement, &log.test, batch, &pinned));
        }
        ensure!(placement.pinned() == pinned, "other rows are pinned");
        Ok(evaluate(placement, &log.test, batch)?.page_reads_per_query)
    };
    Ok(Score {
        reads: [reads(BATCHES[0])?, reads(BATCHES[1])?],
        pages: placement.pages(),
        cpu_seconds,
    })
}
