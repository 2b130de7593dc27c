//! `tilefeed search --index`.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use tilefeed::Table;
use tilefeed::compute::plugin::Index;
use tilefeed::compute::{Matrix, Metric, Neighbour};
use tilefeed::serve::index_table;

use super::devices::{Choice, Chosen};
use crate::ui::{self, Bar, count};

/// A table in a plugin's index.
pub(super) struct Indexed {
    index: Index,
    pub(super) chosen: Chosen,
    pub(super) seconds: f64,
}

impl Indexed {
    pub(super) fn build(
        table: &Table,
        device: &Choice,
        recipe: &str,
        metric: Metric,
        memory_bytes: usize,
    ) -> Result<Self> {
        let Choice::Named(backend) = device else {
            bail!("--index needs a --device that is a plugin; see `tilefeed devices`");
        };
        let plugin = tilefeed::load_plugin(backend.name())
            .context("--index needs one plugin as its --device")?
            .open()?;
        let (bar, started) = (Bar::new("indexing"), Instant::now());
        let progress = |done| bar.set(done, table.rows());
        // The store has up to two chunks beside the one that it hands over.
        let index = index_table(table, &plugin, recipe, metric, memory_bytes / 3, progress)?;
        drop(bar);
        if index.left_out() > 0 {
            ui::warn(format_args!(
                "rows left out of the index for NaN, infinity or vast values: {}",
                count(index.left_out())
            ));
        }
        Ok(Self {
            index,
            chosen: Chosen::named(Arc::new(plugin)),
            seconds: started.elapsed().as_secs_f64(),
        })
    }

    pub(super) fn search(&self, queries: Matrix, k: usize) -> Result<Vec<Vec<Neighbour>>> {
        Ok(self.index.search(queries, k, "")?)
    }
}
