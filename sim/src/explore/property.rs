//! The explorer with proptest: generated inputs, and schedules as a strategy.

use std::fmt::{self, Debug};
use std::{ops::RangeInclusive, sync::Arc};

use proptest::prelude::{Strategy, any};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use tilefeed_core::Error;

use super::explorer::Tally;
use super::judge::Judge;
use super::schedule::Source;
use super::shrink::Shrinker;
use super::{Coverage, Explorer, Failure, Schedule, Team};

/// Schedules for teams of these sizes, to [`replay`](Explorer::replay) inside a property test.
///
/// They shrink towards fewer workers, and towards the plain order from an ever earlier step.
///
/// ```
/// use proptest::prelude::*;
/// use tilefeed_sim::explore::{Explorer, Team, schedules};
///
/// let rng_seed = proptest::test_runner::RngSeed::Fixed(0);
/// let config = ProptestConfig { rng_seed, failure_persistence: None, ..Default::default() };
/// proptest!(config, |(schedule in schedules(1..=6), data: Vec<u8>)| {
///     let wanted = data.iter().max().copied();
///     let got = Explorer::new().replay(&schedule, move |team: &mut Team| {
///         let maxima = team.run(|worker| data[worker.share(data.len())].iter().max())?;
///         Ok(maxima.flatten().max().copied())
///     })?;
///     prop_assert_eq!(got, wanted);
/// });
/// ```
pub fn schedules(workers: RangeInclusive<usize>) -> impl Strategy<Value = Schedule> + Clone {
    // Nearly every `until` lies beyond the end of the run. It is there to be shrunk.
    let parts = (workers, any::<u64>().no_shrink(), 0..u32::MAX);
    parts.prop_map(|(workers, seed, until)| match until {
        0 => Schedule::plain(workers),
        _ => Schedule {
            workers,
            source: Source::Seed { seed, until },
        },
    })
}

/// An input on which a routine fails, and how. `Debug` prints the whole report.
#[derive(Clone)]
#[non_exhaustive]
pub struct Counterexample<I> {
    /// The input, shrunk. There is none if the search could not be [set up](super::Kind::Setup).
    pub input: Option<I>,
    /// The failure on that input, shrunk.
    pub failure: Failure,
}

impl Explorer {
    /// Like [`explore`](Self::explore), but each seed also draws an input from `inputs`.
    ///
    /// # Errors
    ///
    /// The first failure, with its input, team and schedule all shrunk.
    pub fn explore_with<S, T, F>(
        &self,
        inputs: S,
        routine: F,
    ) -> Result<Coverage, Counterexample<S::Value>>
    where
        S: Strategy<Value: Send + Sync + 'static>,
        T: PartialEq + Debug + Send + 'static,
        F: Fn(&mut Team, &S::Value) -> Result<T, Error> + Send + Sync + 'static,
    {
        let routine = Arc::new(routine);
        let judge_of = |input: S::Value| {
            let routine = Arc::clone(&routine);
            Judge::new(self, Arc::new(move |team| routine(team, &input)))
        };
        let input = None;
        let cases = self.cases();
        let mut tally = Tally::default();
        for (seed, schedule) in cases.map_err(|failure| Counterexample { input, failure })? {
            let tree = (inputs.new_tree(&mut runner(seed))).map_err(|reason| Counterexample {
                input: None,
                failure: Failure::setup(schedule.workers, format!("no input: {reason}")),
            })?;
            match judge_of(tree.current()).try_out(&schedule) {
                Ok((_, record)) => tally.count(&schedule, record.fingerprint),
                Err(failure) => return Err(self.shrink(tree, judge_of, failure, seed)),
            }
        }
        Ok(tally.coverage())
    }

    fn shrink<'a, V: ValueTree, T: PartialEq + Debug + Send + 'static>(
        &self,
        mut tree: V,
        judge_of: impl Fn(V::Value) -> Judge<'a, T>,
        failure: Failure,
        seed: u64,
    ) -> Counterexample<V::Value> {
        let fewest = *self.workers.start();
        let mut shrinker = Shrinker::new(failure, seed);
        let mut input = tree.current();
        let mut judge = judge_of(tree.current());
        // A small team makes each attempt at the input cheap, and a small input may free more.
        shrinker.shrink_schedule(&mut judge, fewest);
        let mut moved = tree.simplify();
        while moved && !shrinker.is_spent() {
            let mut candidate = judge_of(tree.current());
            moved = if shrinker.find_again(&mut candidate, shrinker.workers()) {
                (input, judge) = (tree.current(), candidate);
                tree.simplify()
            } else {
                tree.complicate()
            };
        }
        shrinker.shrink_schedule(&mut judge, fewest);
        Counterexample {
            input: Some(input),
            failure: shrinker.finish(),
        }
    }
}

fn runner(seed: u64) -> TestRunner {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &key);
    TestRunner::new_with_rng(Config::default(), rng)
}

impl<I: Debug> fmt::Display for Counterexample<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.failure)?;
        (self.input.iter()).try_for_each(|input| write!(f, "\ninput: {input:?}"))
    }
}

impl<I: Debug> Debug for Counterexample<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<I: Debug> std::error::Error for Counterexample<I> {}
