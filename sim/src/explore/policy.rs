//! Which context runs next.
//!
//! Every schedule is measured against the plain one, and its departures from that are recorded.
//! The record replays the run without the seed, and is what shrinking works on.
//!
//! A context that polls for another must not starve it, or a correct program would look like a
//! livelock. So no context keeps the turn for more than a slice, and the second half of the step
//! budget goes round in short slices whatever the seed.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

use super::schedule::{Schedule, Source, Switch};
use super::step::Who;

const LONG_SLICE: u32 = 256;
const SHORT_SLICE: u32 = 16;

pub(super) struct Policy {
    guide: Guide,
    max_steps: u32,
    steps: u32,
    steps_by_context: Vec<u32>,
    /// Steps since the turn last changed hands.
    streak: u32,
    switches: Vec<Switch>,
    turns: DefaultHasher,
}

enum Guide {
    Script(HashMap<(Who, u32), Who>),
    Dice { dice: Dice, until: u32 },
}

impl Policy {
    pub(super) fn new(schedule: &Schedule, max_steps: u32) -> Self {
        let contexts = schedule.workers + 1;
        let guide = match schedule.source {
            Source::Seed { seed, until } => {
                let dice = Dice::new(seed, contexts);
                Guide::Dice { dice, until }
            }
            Source::Switches(ref switches) => {
                Guide::Script(switches.iter().map(|s| ((s.from, s.step), s.to)).collect())
            }
        };
        Self {
            guide,
            max_steps,
            steps: 0,
            steps_by_context: vec![0; contexts],
            streak: 0,
            switches: Vec::new(),
            turns: DefaultHasher::new(),
        }
    }

    /// Picks who follows `from` among `ready`, which is sorted and not empty. `None` when the
    /// step budget is spent.
    pub(super) fn choose(&mut self, from: Who, ready: &[Who]) -> Option<Who> {
        if self.steps == self.max_steps {
            return None;
        }
        self.steps += 1;
        self.streak += 1;
        self.steps_by_context[from.0] += 1;
        let step = self.steps_by_context[from.0];

        let late = self.steps > self.max_steps / 2;
        let slice_over = self.streak >= if late { SHORT_SLICE } else { LONG_SLICE };
        let plain = if ready.contains(&from) && !slice_over {
            from
        } else {
            *ready.iter().find(|&&who| who > from).unwrap_or(&ready[0])
        };
        let to = match &mut self.guide {
            Guide::Script(script) => {
                let scripted = script.get(&(from, step)).filter(|to| ready.contains(to));
                scripted.copied().unwrap_or(plain)
            }
            Guide::Dice { until, .. } if late || self.steps > *until => plain,
            Guide::Dice { dice, .. } if slice_over => {
                dice.demote(from);
                plain
            }
            Guide::Dice { dice, .. } => dice.choose(from, ready),
        };

        if to != plain {
            self.switches.push(Switch { from, step, to });
        }
        if to != from {
            self.streak = 0;
        }
        self.turns.write_usize(to.0);
        Some(to)
    }

    pub(super) fn steps(&self) -> u32 {
        self.steps
    }

    /// The departures from the plain order so far.
    pub(super) fn switches(&self) -> &[Switch] {
        &self.switches
    }

    /// Tells interleavings apart.
    pub(super) fn fingerprint(&self) -> u64 {
        self.turns.finish()
    }
}

/// A random scheduler, whose style the seed picks too.
///
/// A random walk finds bugs that need close interleaving, but almost never leaves one context far
/// behind. Priorities do: the first ready context in a ranking runs, and is now and then sent to
/// the back.
struct Dice {
    rng: Xoshiro256PlusPlus,
    /// Empty in a random walk.
    ranking: Vec<Who>,
    /// The running context is disturbed at one step in this many.
    calm: usize,
}

impl Dice {
    fn new(seed: u64, contexts: usize) -> Self {
        let mut dice = Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            ranking: Vec::new(),
            calm: 1,
        };
        if dice.below(2) == 0 {
            dice.calm = 1 << dice.below(4);
        } else {
            dice.calm = 4 << dice.below(7);
            for who in 0..contexts {
                let place = dice.below(who + 1);
                dice.ranking.insert(place, Who(who));
            }
        }
        dice
    }

    fn choose(&mut self, from: Who, ready: &[Who]) -> Who {
        let disturbed = self.below(self.calm) == 0;
        if disturbed {
            self.demote(from);
        }
        match self.ranking.iter().find(|who| ready.contains(who)) {
            Some(&first) => first,
            None if !disturbed && ready.contains(&from) => from,
            None => ready[self.below(ready.len())],
        }
    }

    fn demote(&mut self, who: Who) {
        if let Some(place) = self.ranking.iter().position(|&ranked| ranked == who) {
            self.ranking[place..].rotate_left(1);
        }
    }

    /// Not `rand`'s ranges, whose values may change between its releases while seeds must not.
    fn below(&mut self, bound: usize) -> usize {
        self.rng.next_u32() as usize % bound
    }
}
