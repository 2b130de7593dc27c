//! The metrics of a store.

use tilefeed_store::Store;

use super::Metrics;

impl Metrics {
    /// Adds a store, its tables and its drives. The counters of stores that were opened from one
    /// path add up.
    #[must_use]
    pub fn store(mut self, store: &Store) -> Self {
        let (path, stats) = (store.path().to_string_lossy(), store.stats());
        let own = ("store", &*path);
        for (name, help, value) in [
            ("batches_total", "Batches that ended.", stats.batches),
            (
                "failed_batches_total",
                "Batches that failed, timed out or were cancelled.",
                stats.failed_batches,
            ),
            ("ids_total", "Ids that were looked up.", stats.ids),
            (
                "page_reads_total",
                "Pages, or runs of sectors, that were read.",
                stats.page_reads,
            ),
            (
                "read_bytes_total",
                "Bytes that were read.",
                stats.bytes_read,
            ),
            (
                "bad_reads_total",
                "Reads that failed or were damaged.",
                stats.bad_reads,
            ),
            (
                "cache_bytes",
                "The size of the row cache.",
                store.cache_bytes() as u64,
            ),
        ] {
            self.add(name, help, &[own], value as f64);
        }
        self.add(
            "wait_seconds_total",
            "Time for which readers were blocked.",
            &[own],
            stats.waited.as_secs_f64(),
        );
        for (from, rows) in [
            ("updates", stats.updated_hits),
            ("pinned", stats.pinned_hits),
            ("cache", stats.cache_hits),
            ("disk", stats.misses),
            ("default", stats.unknown_keys),
        ] {
            self.add(
                "rows_total",
                "Distinct rows of a batch, by where they came from.",
                &[own, ("from", from)],
                rows as f64,
            );
        }
        for (name, help, value) in [
            (
                "generation",
                "The generation that is being served.",
                store.generation(),
            ),
            (
                "update_batch",
                "The last batch of updates that is being served.",
                store.batch(),
            ),
            (
                "update_log_bytes",
                "Updates that have yet to be compacted.",
                store.log_bytes(),
            ),
        ] {
            self.add(name, help, &[own], value as f64);
        }
        for table in store.tables() {
            let (labels, it) = ([own, ("table", table.name())], table.footprint());
            self.add(
                "table_rows",
                "Rows in a table.",
                &labels,
                table.rows() as f64,
            );
            let bytes = it.index_bytes + it.pinned_bytes + it.updated_bytes;
            self.add(
                "table_memory_bytes",
                "Memory for a table's index, and its pinned and updated rows.",
                &labels,
                bytes as f64,
            );
        }
        for drive in store.drives() {
            let name = drive.path.to_string_lossy();
            let labels = [own, ("drive", &*name)];
            self.add(
                "drive_up",
                "Whether a drive is present and answering.",
                &labels,
                drive.trouble.is_none().into(),
            );
        }
        self
    }
}
