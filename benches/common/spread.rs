//! The summary of several turns. It needs only `std`, so any crate's benchmarks can include it.

/// Some figures, in rising order.
pub(crate) struct Spread(Vec<f64>);

impl Spread {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub(crate) fn median(&self) -> f64 {
        let last = self.0.len() - 1;
        self.0[last / 2].midpoint(self.0[last.div_ceil(2)])
    }

    pub(crate) fn show(&self, digits: usize) -> String {
        let Some((least, most)) = self.0.first().zip(self.0.last()) else {
            return "skipped".into();
        };
        let median = self.median();
        format!("{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}
