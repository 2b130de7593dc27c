//! Compute devices, and exact search on them.

use std::ops::ControlFlow;
use std::sync::Arc;

use pyo3::prelude::*;
use tilefeed::compute::{self, Cpu, Family, Matrix, Registry};
use tilefeed::serve::Scan;

use crate::array::{Array, ArrayMut};
use crate::error::{Result, invalid, parse};
use crate::progress::watch;
use crate::store::Store;

/// The name and kind of each back end, and why it is missing.
#[pyfunction]
pub(crate) fn devices(py: Python<'_>) -> Vec<(String, String, Option<String>)> {
    let devices = py.detach(tilefeed::devices).into_iter();
    let describe = |it: tilefeed::DeviceInfo| (it.name, it.kind.to_string(), it.reason);
    devices.map(describe).collect()
}

/// An open compute device.
#[pyclass(frozen, module = "tilefeed._native")]
pub(crate) struct Device {
    pub(crate) device: Arc<dyn compute::Device>,
    /// Of `auto`. Not the process's own, which a forked child could not replace.
    pub(crate) registry: Option<Registry>,
}

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python<'_>, name: &str) -> Result<Self> {
        py.detach(|| {
            if name != "auto" {
                return Ok(Self {
                    device: tilefeed::open_device(name)?,
                    registry: None,
                });
            }
            let registry = Registry::new(Cpu::new(), tilefeed::backends());
            registry.initialise();
            let best = registry.select(Family::Vector);
            let best = best.ok_or_else(|| compute::Error::unavailable(name, "no device works"))?;
            Ok(Self {
                device: Arc::new(best),
                registry: Some(registry),
            })
        })
    }

    #[getter]
    fn name(&self) -> &str {
        self.device.name()
    }

    /// Writes each query's neighbours to the start of its row of `k` ids and distances.
    fn search(
        &self,
        py: Python<'_>,
        table: (Py<Store>, usize),
        search: (Array, usize, String),
        mut out: (ArrayMut, ArrayMut),
        progress: Option<Py<PyAny>>,
    ) -> Result<()> {
        let (open, (queries, k, metric)) = (table.0.get().open(py)?, search);
        let table = open.table(table.1)?;
        watch(py, progress, |report| {
            let queries = Matrix::new(queries.floats()?, table.format().width());
            let scan = Scan::new(table, queries.map_err(invalid)?, parse(&metric)?, k)?;
            let found = scan.run_with(&*self.device, |done| {
                report("searching", done, table.rows());
                ControlFlow::Continue(())
            })?;
            let ids = out.0.bytes().as_chunks_mut().0.chunks_mut(k);
            let distances = out.1.bytes().as_chunks_mut().0.chunks_mut(k);
            for (nearest, (ids, distances)) in found.neighbours.iter().zip(ids.zip(distances)) {
                for (neighbour, (id, distance)) in nearest.iter().zip(ids.iter_mut().zip(distances))
                {
                    (*id, *distance) =
                        (neighbour.id.to_ne_bytes(), neighbour.distance.to_ne_bytes());
                }
            }
            Ok(())
        })
    }
}
