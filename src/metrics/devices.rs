//! The metrics of compute devices, their memory and their caches.

use tilefeed_compute::lease::Ledger;
use tilefeed_compute::{Health, Registry};
use tilefeed_serve::DeviceCache;

use super::Metrics;

impl Metrics {
    /// Adds the compute devices of a registry.
    #[must_use]
    pub fn devices(mut self, registry: &Registry) -> Self {
        for status in registry.status() {
            let (own, counts) = (("device", status.name.as_str()), status.counts);
            let is_up = status.missing.is_none() && status.health == Health::Healthy;
            for (name, help, value) in [
                (
                    "device_up",
                    "Whether a device is present and healthy.",
                    is_up.into(),
                ),
                (
                    "device_operations_total",
                    "Operations that a device completed.",
                    counts.completed,
                ),
                (
                    "device_retries_total",
                    "Operations that were tried again.",
                    counts.retries,
                ),
            ] {
                self.add(name, help, &[own], value as f64);
            }
            for (cause, count) in [
                ("unsupported", counts.fallbacks_unsupported),
                ("failed", counts.fallbacks_failed),
                ("unhealthy", counts.fallbacks_unhealthy),
            ] {
                self.add(
                    "device_fallbacks_total",
                    "Operations that went to the CPU.",
                    &[own, ("cause", cause)],
                    count as f64,
                );
            }
        }
        self
    }

    /// Adds the memory budget of every device that this process has opened.
    #[must_use]
    pub fn device_memory(mut self) -> Self {
        for ledger in Ledger::all() {
            let (labels, it) = ([("device", ledger.name())], ledger.balance());
            let mut add = |name, help, value| self.add(name, help, &labels, value);
            if let Some(bytes) = it.budget_bytes {
                add(
                    "device_budget_bytes",
                    "The most that may be leased.",
                    bytes as f64,
                );
            }
            add(
                "device_reserve_bytes",
                "The part that is the model's alone.",
                it.reserve_bytes as f64,
            );
            add(
                "device_leased_bytes",
                "What all leases hold.",
                it.leased_bytes as f64,
            );
            add(
                "device_model_bytes",
                "What the model's leases hold.",
                it.model_bytes as f64,
            );
            add(
                "device_lease_waiters",
                "Requests that wait for memory.",
                it.waiting as f64,
            );
            add(
                "device_lease_wait_seconds_total",
                "Time for which requests waited for memory.",
                it.waited.as_secs_f64(),
            );
            for (event, count) in [
                ("granted", it.granted),
                ("refused", it.refused),
                ("waited", it.waits),
                ("shrunk", it.shrinks),
                ("narrowed", it.narrowed),
                ("restarted", it.restarts),
            ] {
                self.add(
                    "device_lease_events_total",
                    "Requests for memory, and what was done when it was short.",
                    &[labels[0], ("event", event)],
                    count as f64,
                );
            }
        }
        self
    }

    /// Adds a cache of rows in device memory.
    #[must_use]
    pub fn device_cache(mut self, cache: &DeviceCache) -> Self {
        let (path, it) = (cache.store().path().to_string_lossy(), cache.stats());
        let (device, store) = (("device", cache.device().name()), ("store", &*path));
        self.add(
            "device_cache_bytes",
            "The device memory that a cache has.",
            &[device, store],
            it.bytes as f64,
        );
        self.add(
            "device_cache_bypasses_total",
            "Requests that went round a device's cache.",
            &[device, store],
            it.bypasses as f64,
        );
        for (found, rows) in [("hit", it.hits), ("miss", it.misses)] {
            self.add(
                "device_cache_rows_total",
                "Distinct rows of a request, by whether they were on the device.",
                &[device, store, ("found", found)],
                rows as f64,
            );
        }
        for (cause, rows) in [("updated", it.invalidated), ("replaced", it.replaced)] {
            self.add(
                "device_cache_evictions_total",
                "Rows that left a device's cache.",
                &[device, store, ("cause", cause)],
                rows as f64,
            );
        }
        self
    }
}
