//! Prints each case's figures, and its ratios against their targets. A figure is the median of the
//! rounds, with the least and the most; a ratio is taken within each round.

use crate::logs::Log;
use crate::spread::Spread;
use crate::{BATCHES, CASES, Case, Planner, Score, Scores};

/// The most CPU time for `fast` against MaxEmbed, and for the default against Mt-KaHyPar.
const FAST_CPU: f64 = 0.5;
const DEFAULT_CPU: f64 = 0.2;

type Figure = fn(&Score) -> f64;

const SINGLE: Figure = |score| score.reads[0];
const BATCHED: Figure = |score| score.reads[1];
const CPU: Figure = |score| score.cpu_seconds;
const PAGES: Figure = |score| score.pages.into();

pub(crate) fn print(logs: &[Log], scores: &Scores) {
    use Planner::{Default, Fast, KaHyPar, KaHyParLargeK, MaxEmbed};
    for (
        case,
        Case {
            replicate,
            pin,
            target,
        },
    ) in CASES.into_iter().enumerate()
    {
        println!("\n--replicate {replicate} --pin {pin}");
        let table = Table { logs, scores, case };
        table.print_figures();
        for (own, target) in [(Default, target), (Fast, 1.0)] {
            table.compare("reads", SINGLE, [own, MaxEmbed], Some(target), Some(1.0));
            table.compare("batched reads", BATCHED, [own, MaxEmbed], None, Some(1.0));
            table.compare("pages", PAGES, [own, MaxEmbed], None, Some(1.0));
        }
        table.compare("CPU", CPU, [Fast, MaxEmbed], None, Some(FAST_CPU));
        for (peer, target) in [(KaHyPar, Some(DEFAULT_CPU)), (KaHyParLargeK, None)] {
            table.compare("reads", SINGLE, [Default, peer], None, None);
            table.compare("CPU", CPU, [Default, peer], None, target);
        }
    }
}

struct Table<'a> {
    logs: &'a [Log],
    scores: &'a Scores,
    case: usize,
}

impl Table<'_> {
    fn print_figures(&self) {
        let batched = format!("in batches of {}", BATCHES[1]);
        println!(
            "{:26}{:28}{batched:28}{:28}pages",
            "", "reads a query", "CPU seconds"
        );
        for (&(case, log, planner), rounds) in self.scores {
            if case == self.case {
                print!("{:26}", format!("{} {planner:?}", self.logs[log].name));
                let spread = |figure: Figure| Spread::of(rounds.iter().map(figure));
                for figure in [SINGLE, BATCHED, CPU] {
                    print!("{:28}", spread(figure).show(3));
                }
                println!("{}", spread(PAGES).median());
            }
        }
    }

    /// Prints a ratio for each log and their geometric mean, unless a planner did not run.
    fn compare(
        &self,
        what: &str,
        figure: Figure,
        [own, peer]: [Planner; 2],
        mean_target: Option<f64>,
        log_target: Option<f64>,
    ) {
        let ratios = |log| {
            let [own, peer] = [own, peer].map(|it| self.scores.get(&(self.case, log, it)));
            let rounds = own?.iter().zip(peer?);
            Some(Vec::from_iter(
                rounds.map(|(own, peer)| figure(own) / figure(peer)),
            ))
        };
        let Some(by_log) = (0..self.logs.len()).map(ratios).collect::<Option<Vec<_>>>() else {
            return;
        };
        let mean = Spread::of((0..by_log[0].len()).map(|round| {
            let sum: f64 = by_log.iter().map(|ratios| ratios[round].ln()).sum();
            (sum / by_log.len() as f64).exp()
        }));
        let medians = by_log.into_iter().map(|ratios| Spread::of(ratios).median());
        let medians = Vec::from_iter(medians);
        let worst = medians.iter().copied().fold(0.0, f64::max);

        print!("{what}, {own:?} / {peer:?}: {};", mean.show(3));
        for (log, median) in self.logs.iter().zip(medians) {
            print!(" {} {median:.3}", log.name);
        }
        for (scope, ratio, target) in [
            ("mean", mean.median(), mean_target),
            ("each", worst, log_target),
        ] {
            if let Some(target) = target {
                let verdict = if ratio <= target { "met" } else { "MISSED" };
                print!("; {scope} at most {target}: {verdict}");
            }
        }
        println!();
    }
}
