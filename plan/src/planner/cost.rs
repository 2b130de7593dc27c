//! What a page costs, given its *load*: the weight of the queries that read it.
//!
//! For single queries the load is the cost. A batch reads a page once however many of its queries
//! want it, so there the cost levels off. A little of that curve is kept for single queries too:
//! it gathers rows of like heat where the log has no better advice, which guards against batches.

/// A page's load as a share of its rows' heat, which is less than 1 as they share queries.
const LOAD_PER_HEAT: f32 = 0.8;
/// The curve is that of batches at least this large.
const LEAST_BATCH: f32 = 24.0;

#[derive(Clone, Copy)]
pub(super) struct PageCost {
    /// The weight of the straight part. The curved part has the rest of 1.
    linear: f32,
    /// The load of a page that every query reads.
    queries: f32,
    /// The reciprocal of the knee, the load at which the curved part bends.
    per_knee: f32,
    /// The load of a page of rows that each have a heat of 1.
    like_rows: f32,
    /// The weight of the curved part in an entry price.
    guard: f32,
}

impl PageCost {
    /// `mean_query` is the mean number of vertices in a query. If annealing will follow, it guards
    /// against batches at less cost, and only dense logs pay an [entry price](Self::entry_price).
    pub(super) fn new(
        heat: &[f32],
        mean_query: f32,
        width: usize,
        batch: usize,
        annealed: bool,
    ) -> Self {
        let total = sum(heat.iter().copied());
        let queries = (total / mean_query).max(1.0);
        let curve = Self {
            linear: 0.0,
            queries,
            per_knee: (batch as f32 / 2.0).max(LEAST_BATCH) / queries,
            like_rows: LOAD_PER_HEAT * width as f32,
            guard: 0.0,
        };
        // How many of a batch's queries share a read, if the rows lie in order of heat. The more
        // do, the fewer reads are left, and the larger a part of them each one is.
        let read = sum(heat.iter().map(|heat| curve.read(heat * curve.like_rows)));
        let sharing = (total * curve.like_rows * curve.per_knee / read).max(1.0);
        let curved = |batch: usize| sharing * ((batch as f32).powf(0.25) - 0.75);
        let linear = (1.0 + curved(batch)).recip();
        let density = (sharing / 2.0 - 1.0).clamp(0.0, 1.0);
        // The price is too rough a guess to rise with the batch.
        let guard = if annealed { density } else { 1.0 } * curved(1) * linear;
        Self {
            linear,
            guard,
            ..curve
        }
    }

    pub(super) fn share_of_queries(self, load: f32) -> f32 {
        load / self.queries
    }

    /// Close to `exp(load / knee) - 1`, the odds that a batch reads the page.
    #[inline]
    fn odds(self, load: f32) -> f32 {
        let x = (load * self.per_knee).clamp(0.0, 1e9);
        x * (1.0 + x * (0.5 + x / 6.0))
    }

    /// The chance that a batch reads the page.
    #[inline]
    fn read(self, load: f32) -> f32 {
        let odds = self.odds(load);
        odds / (1.0 + odds)
    }

    #[inline]
    pub(super) fn slope(self, load: f32) -> f32 {
        self.linear + (1.0 - self.linear) / (1.0 + self.odds(load))
    }

    /// The cost of adding `more` to `load`. The slope at the midpoint gives the same size for a
    /// change and for its reverse, and stays precise where a difference of two costs would not.
    #[inline]
    pub(super) fn change(self, load: f32, more: f32) -> f32 {
        more * self.slope(load + 0.5 * more)
    }

    /// For a page of rows of heat `hot`, how many queries a cooler row must share with it to earn
    /// a place, by that row's heat. It pushes a hotter row on to the next page, and so on down to
    /// its own, and each of those pages pays for that at a steeper slope.
    pub(super) fn entry_price(self, hot: f32) -> impl Fn(f32) -> f32 {
        let load = hot * self.like_rows;
        let read = self.read(load);
        let knee = (self.like_rows * self.per_knee).recip();
        let scale = self.guard / self.slope(load);
        move |heat| {
            let area = knee * (read - self.read(heat * self.like_rows));
            scale * (area - (hot - heat) * (1.0 - read)).max(0.0)
        }
    }
}

/// Adds in `f64`, or the small terms would vanish beside the total.
#[expect(clippy::cast_possible_truncation, reason = "rounds the total")]
fn sum(terms: impl Iterator<Item = f32>) -> f32 {
    terms.map(f64::from).sum::<f64>() as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_price_is_nothing_among_equals_and_rises_as_a_row_cools() {
        let heat = Vec::from_iter((1..1000u16).map(|rank| 1e4 / f32::from(rank)));
        for batch in [1, 32] {
            let price = PageCost::new(&heat, 8.0, 16, batch, false).entry_price(500.0);
            let prices = [500.0, 100.0, 10.0, 1.0].map(price);
            assert_eq!(prices[0], 0.0);
            assert!(prices.is_sorted_by(|a, b| a < b), "{prices:?}");
        }
        let endless = PageCost::new(&heat, 8.0, 16, usize::MAX, false);
        assert!(endless.entry_price(500.0)(1.0).is_finite());
    }
}
