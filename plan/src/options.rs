//! What a caller tells the planner, and what it hears back while it waits.

use crate::Error;

/// How long the planner may search.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// Builds pages greedily and stops.
    Fast,
    /// Also refines them.
    #[default]
    Default,
    /// Refines them several times as long.
    Max,
}

/// How far one stage of planning has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// A few words for a progress bar, such as `growing pages`.
    pub stage: &'static str,
    /// Steps done. It never falls within a stage, and ends at `total`.
    pub done: u64,
    /// Steps in this stage.
    pub total: u64,
}

/// Settings for [`plan`](crate::plan), which checks them.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct PlanOptions {
    pub(crate) rows_per_page: u32,
    pub(crate) rows: Option<u64>,
    pub(crate) replicate: f64,
    pub(crate) pin: f64,
    pub(crate) batch: usize,
    pub(crate) effort: Effort,
    pub(crate) seed: u64,
    pub(crate) threads: usize,
    pub(crate) pin_threads: bool,
}

impl PlanOptions {
    /// Plans pages of `rows_per_page` rows for single queries, with no replicas or pinned rows.
    pub fn new(rows_per_page: u32) -> Self {
        Self {
            rows_per_page,
            rows: None,
            replicate: 0.0,
            pin: 0.0,
            batch: 1,
            effort: Effort::Default,
            seed: 0,
            threads: 0,
            pin_threads: false,
        }
    }

    /// The table's row count. The default is the log's [`rows`](crate::QueryLog::rows).
    pub fn rows(self, rows: u64) -> Self {
        Self {
            rows: Some(rows),
            ..self
        }
    }

    /// The most extra space to spend on replica pages, as a share of the table: 0.4 is 40%.
    pub fn replicate(self, replicate: f64) -> Self {
        Self { replicate, ..self }
    }

    /// The share of the rows, from 0 to 1, that will stay in memory. The most used are taken.
    pub fn pin(self, pin: f64) -> Self {
        Self { pin, ..self }
    }

    /// How many consecutive queries will be looked up as one request.
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// How long to search.
    pub fn effort(self, effort: Effort) -> Self {
        Self { effort, ..self }
    }

    /// Seeds the search. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many threads to plan on; 0, the default, is one for each CPU that the process may use.
    /// The placement does not depend on it.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Whether to pin the planner's own threads to CPUs. The default is not to.
    pub fn pin_threads(self, pin_threads: bool) -> Self {
        Self {
            pin_threads,
            ..self
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Self { replicate, pin, .. } = *self;
        require(self.rows_per_page > 0, "rows per page", || {
            "a page holds at least 1 row, not 0".into()
        })?;
        require(self.rows != Some(0), "rows", || {
            "a table has at least 1 row, not 0".into()
        })?;
        check_replicate(replicate)?;
        require((0.0..=1.0).contains(&pin), "pin", || {
            format!("{pin} is not a share of the rows from 0 to 1, such as 0.1 for 10%")
        })?;
        check_batch(self.batch)
    }
}

pub(crate) fn check_replicate(share: f64) -> Result<(), Error> {
    require(share.is_finite() && share >= 0.0, "replicate", || {
        format!("{share} is not a share of the table from 0 up, such as 0.4 for 40% more space")
    })
}

pub(crate) fn check_batch(batch: usize) -> Result<(), Error> {
    require(batch > 0, "batch", || {
        "a batch holds at least 1 query, not 0".into()
    })
}

pub(crate) fn require(
    holds: bool,
    name: &'static str,
    cause: impl FnOnce() -> String,
) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error::InvalidOption {
            name,
            cause: cause(),
        })
    }
}
