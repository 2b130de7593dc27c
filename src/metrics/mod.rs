//! Counters in the text format that Prometheus scrapes.

#[cfg(feature = "compute")]
mod devices;
mod stores;

use std::collections::BTreeMap;
use std::fmt::{self, Display};

/// The counters and gauges of some stores and devices, as they were when each was added. Its
/// [`Display`] is Prometheus's text format; serving that is left to the engine.
///
/// ```
/// # use tilefeed::{Codec, Lookup, Metrics, RowFormat, Table, npy_header};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("items.npy");
/// # std::fs::write(&path, [npy_header(RowFormat::new(Codec::F32, 1)?, 3)?, vec![0; 12]].concat())?;
/// let table = Table::open(&path)?;
/// table.reader()?.lookup(&Lookup::gather(&table, &[0, 2]), &mut [0.0; 2])?;
///
/// let text = Metrics::new().store(table.store()).to_string();
/// assert!(text.contains(&format!("tilefeed_ids_total{{store={path:?}}} 2\n")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    families: Vec<Family>,
}

#[derive(Clone, Debug)]
struct Family {
    /// Without the prefix. A counter's ends in `_total`.
    name: &'static str,
    help: &'static str,
    samples: Vec<(String, f64)>,
}

impl Metrics {
    /// With nothing in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn add(&mut self, name: &'static str, help: &'static str, labels: &[(&str, &str)], value: f64) {
        let escape = |text: &str| {
            text.replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
        };
        let labels: Vec<_> = labels
            .iter()
            .map(|(name, value)| format!("{name}=\"{}\"", escape(value)))
            .collect();
        if !self.families.iter().any(|family| family.name == name) {
            self.families.push(Family {
                name,
                help,
                samples: Vec::new(),
            });
        }
        let family = self.families.iter_mut().find(|family| family.name == name);
        family
            .expect("it was just added")
            .samples
            .push((labels.join(","), value));
    }
}

impl Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Family {
            name,
            help,
            samples,
        } in &self.families
        {
            let is_counter = name.ends_with("_total");
            let kind = if is_counter { "counter" } else { "gauge" };
            writeln!(
                f,
                "# HELP tilefeed_{name} {help}\n# TYPE tilefeed_{name} {kind}"
            )?;
            // Prometheus refuses a series that comes twice.
            let mut series = BTreeMap::new();
            for (labels, value) in samples {
                let merged: &mut f64 = series.entry(labels).or_default();
                *merged = if is_counter {
                    *merged + value
                } else {
                    merged.max(*value)
                };
            }
            for (labels, value) in series {
                writeln!(f, "tilefeed_{name}{{{labels}}} {value}")?;
            }
        }
        Ok(())
    }
}
