//! The verdict on one schedule: the run's own, then its result against the plain schedule's.

use std::collections::{HashMap, hash_map::Entry};
use std::{fmt::Debug, sync::Arc};

use super::execution::Record;
use super::explorer::check_size;
use super::failure::Finding;
use super::platform::{Routine, run};
use super::{Explorer, Failure, Kind, Schedule};

/// How many characters of a result a report shows, from a little before the first difference.
const EXCERPT: usize = 160;

pub(super) struct Judge<'a, T> {
    options: &'a Explorer,
    routine: Routine<T>,
    /// The plain schedule's result for each team size.
    references: HashMap<usize, T>,
}

impl<'a, T: PartialEq + Debug + Send + 'static> Judge<'a, T> {
    pub(super) fn new(options: &'a Explorer, routine: Routine<T>) -> Self {
        Self {
            options,
            routine,
            references: HashMap::new(),
        }
    }

    pub(super) fn try_out(&mut self, schedule: &Schedule) -> Result<(T, Record), Failure> {
        check_size(schedule.workers)?;
        let attempt = |schedule| match run(self.options, schedule, Arc::clone(&self.routine)) {
            (Ok(value), record) => Ok((value, record)),
            (Err(finding), record) => Err(Failure::new(finding, schedule, record)),
        };
        let plain = Schedule::plain(schedule.workers);
        let (value, record) = attempt(schedule)?;
        let reference = match self.references.entry(schedule.workers) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(attempt(&plain)?.0),
        };
        if same(&value, reference) {
            return Ok((value, record));
        }

        let (again, plain_record) = attempt(&plain)?;
        if !same(&again, reference) {
            let [first, then] = excerpts(reference, &again);
            let message = format!("one schedule gave {first} and then {then}");
            let finding = Finding::new(Kind::Unrepeatable, message);
            return Err(Failure::new(finding, &plain, plain_record));
        }
        let [got, wanted] = excerpts(&value, reference);
        let message = format!("this schedule gives {got}, but the plain one gives {wanted}");
        let finding = Finding::new(Kind::ScheduleDependent, message);
        Err(Failure::new(finding, schedule, record))
    }
}

/// A result that holds a NaN is not equal to itself, but prints the same.
fn same<T: PartialEq + Debug>(a: &T, b: &T) -> bool {
    a == b || format!("{a:?}") == format!("{b:?}")
}

fn excerpts<T: Debug>(a: &T, b: &T) -> [String; 2] {
    let [a, b] = [a, b].map(|value| format!("{value:?}"));
    let common = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
    let skipped = common.saturating_sub(EXCERPT / 2);
    [a, b].map(|text| {
        let mut rest = text.chars().skip(skipped);
        let shown: String = rest.by_ref().take(EXCERPT).collect();
        let dots = |cut| if cut { "..." } else { "" };
        format!(
            "{}{shown}{}",
            dots(skipped > 0),
            dots(rest.next().is_some())
        )
    })
}
