//! Metrics and the timeline.

use std::path::{self, PathBuf};
use std::sync::Mutex;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tilefeed::Metrics;
use tilefeed::internal::create_output;

use crate::error::{Result, invalid, os_error};
use crate::lock;
use crate::search::Device;
use crate::store::Store;

/// Prometheus text.
#[pyfunction]
pub(crate) fn metrics(
    py: Python<'_>,
    stores: Vec<Py<Store>>,
    device: Option<Py<Device>>,
) -> Result<String> {
    let mut metrics = Metrics::new().device_memory();
    for store in &stores {
        metrics = metrics.store(&store.get().open(py)?.store);
    }
    let registry = device.as_ref().and_then(|it| it.get().registry.as_ref());
    Ok(py.detach(|| (registry.into_iter().fold(metrics, Metrics::devices)).to_string()))
}

/// The process's one recording.
#[pyclass(frozen, module = "tilefeed._native")]
pub(crate) struct Timeline {
    path: PathBuf,
    recording: Mutex<Option<tilefeed::Timeline>>,
}

#[pymethods]
impl Timeline {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, events_max: usize) -> Result<Self> {
        // A path that will not do is better found before the work than after it.
        py.detach(|| create_output(&path).map(drop))?;
        let path = path::absolute(&path).map_err(|cause| os_error(&path, "write", &cause))?;
        let timeline = tilefeed::Timeline::start(events_max)
            .map_err(|cause| PyRuntimeError::new_err(cause.to_string()))?;
        let recording = Mutex::new(Some(timeline));
        Ok(Self { path, recording })
    }

    /// Returns how many events did not fit.
    fn finish(&self, py: Python<'_>) -> Result<u64> {
        let timeline = lock(py, &self.recording).take();
        let timeline = timeline.ok_or_else(|| invalid("the timeline has been written"))?;
        let mut file = py.detach(|| create_output(&self.path))?;
        let written = py.detach(|| {
            let dropped = timeline.finish(&mut file)?;
            file.commit().map(|()| dropped)
        });
        written.map_err(|cause| os_error(&self.path, "write", &cause))
    }
}
