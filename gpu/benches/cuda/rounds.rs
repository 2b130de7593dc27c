//! One value for each round of a benchmark.

use std::fmt;

pub(crate) struct Rounds(Vec<f64>);

impl Rounds {
    pub(crate) fn times(&self, factor: f64) -> Self {
        self.0.iter().map(|value| value * factor).collect()
    }

    /// How much of `work` is done a second, if these are seconds.
    pub(crate) fn rate(&self, work: f64) -> Self {
        self.0.iter().map(|seconds| work / seconds).collect()
    }

    /// Each round's own ratio.
    pub(crate) fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect()
    }

    pub(crate) fn median(&self) -> f64 {
        self.sorted()[self.0.len() / 2]
    }

    fn sorted(&self) -> Vec<f64> {
        let mut values = self.0.clone();
        values.sort_by(f64::total_cmp);
        values
    }
}

impl FromIterator<f64> for Rounds {
    fn from_iter<T: IntoIterator<Item = f64>>(values: T) -> Self {
        Self(values.into_iter().collect())
    }
}

/// The median, and the range.
impl fmt::Display for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (sorted, places) = (self.sorted(), f.precision().unwrap_or(3));
        let (median, least, most) = (self.median(), sorted[0], sorted[sorted.len() - 1]);
        write!(f, "{median:.places$} ({least:.places$} to {most:.places$})")
    }
}
