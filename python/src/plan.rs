//! Query logs, the planner and placements.

use std::path::PathBuf;

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use tilefeed::internal::{pinned_path, refuse_store, refuse_table};
use tilefeed::plan::{self, Effort, IdSpace, Ids, LogFormat, LogOptions, PlanOptions, QueryLog};

use crate::array::Array;
use crate::error::{Result, invalid};
use crate::pack::Keys;
use crate::progress::watch;
use crate::{Dict, fields};

/// The value that goes by `name` among the `choices` of an option.
fn choose<T: Copy>(option: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|choice| choice.0 == name);
    found.map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        invalid(format!("{option} must be one of {names:?}, not {name:?}"))
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Form {
    format: Option<String>,
    delimiter: Option<String>,
    header: Option<bool>,
    skip_lines: u64,
    columns: Vec<String>,
    ignore_columns: Vec<String>,
    group_by: Vec<String>,
    list_separator: Option<char>,
    missing: Vec<String>,
    hashes: bool,
    hex: bool,
    id_space: Option<String>,
    column_rows: Vec<u64>,
    vocabulary: Option<PathBuf>,
    skip_unknown: bool,
}

impl Form {
    fn options(self) -> Result<LogOptions> {
        const FORMATS: [(&str, LogFormat); 7] = [
            ("plain", LogFormat::Plain),
            ("maxembed", LogFormat::MaxEmbedText),
            ("maxembed-binary", LogFormat::MaxEmbedBinary),
            ("delimited", LogFormat::Delimited),
            ("spmf", LogFormat::Spmf),
            ("jsonl", LogFormat::JsonLines),
            ("parquet", LogFormat::Parquet),
        ];
        let mut options = LogOptions::new()
            .skip_lines(self.skip_lines)
            .columns(self.columns)
            .ignore_columns(self.ignore_columns)
            .group_by(self.group_by)
            .missing(self.missing)
            .ids(if self.hashes { Ids::Hashes } else { Ids::Rows })
            .hex(self.hex)
            .column_rows(self.column_rows)
            .skip_unknown(self.skip_unknown);
        options = self.delimiter.iter().fold(options, LogOptions::delimiter);
        options = self.header.into_iter().fold(options, LogOptions::header);
        if let Some(name) = &self.format {
            options = options.format(choose("format", name, &FORMATS)?);
        }
        if let Some(name) = &self.id_space {
            let spaces = [("shared", IdSpace::Shared), ("column", IdSpace::Column)];
            options = options.id_space(choose("id_space", name, &spaces)?);
        }
        if let Some(separator) = self.list_separator {
            let byte = u8::try_from(separator).ok().filter(u8::is_ascii);
            options =
                options.list_separator(byte.ok_or_else(|| invalid("list_separator is not ASCII"))?);
        }
        if let Some(path) = &self.vocabulary {
            options = options.vocabulary(plan::Vocabulary::read(path)?);
        }
        Ok(options)
    }
}

/// Queries in row numbers. Where there are `keys` it was given in those, less any unknown ones.
#[pyclass(frozen, module = "tilefeed._native")]
pub(crate) struct Log(QueryLog);

fn row_of(keys: &Py<Keys>, key: u64) -> Option<u32> {
    keys.get().0.row(key)?.try_into().ok()
}

#[pymethods]
impl Log {
    /// Query `i` is `ids[offsets[i]:offsets[i + 1]]`.
    #[new]
    fn new(
        py: Python<'_>,
        ids: Array,
        offsets: Vec<usize>,
        keys: Option<Py<Keys>>,
    ) -> Result<Self> {
        py.detach(|| {
            let (ids, mut queries) = (ids.words()?, Vec::with_capacity(offsets.len()));
            for (number, &[start, end]) in offsets.array_windows().enumerate() {
                let query = ids.get(start..end);
                let query = query.ok_or_else(|| invalid("the offsets do not fit the ids"))?;
                let row = |&id: &u64| match &keys {
                    Some(keys) => row_of(keys, id).map(Ok),
                    None => Some(u32::try_from(id).map_err(|_| {
                        let id = id.cast_signed();
                        PyIndexError::new_err(format!("query {number}: id {id} is out of range"))
                    })),
                };
                queries.push(query.iter().filter_map(row).collect::<PyResult<Vec<_>>>()?);
            }
            Ok(Self(QueryLog::from_queries(queries)))
        })
    }

    /// Also returns what may have been meant in another way.
    #[staticmethod]
    fn read(
        py: Python<'_>,
        path: PathBuf,
        form: Form,
        rows: Option<u64>,
        keys: Option<Py<Keys>>,
    ) -> Result<(Self, Vec<String>)> {
        py.detach(|| {
            let options = form.options()?;
            let mut log = match keys {
                Some(_) => options.ids(Ids::Keys).read(&path)?,
                None => options.rows(rows).read(&path)?,
            };
            let doubts = log.doubts().map(str::to_owned).collect();
            if let (Some(keys), Some(named)) = (&keys, log.keys()) {
                log = log.map_ids(|id| row_of(keys, named[id as usize]));
            }
            Ok((Self(log), doubts))
        })
    }
}

/// The planner's settings.
#[pyclass(frozen, module = "tilefeed._native")]
pub(crate) struct Planner(PlanOptions);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Planning {
    replicate: f64,
    pin: f64,
    batch: usize,
    effort: String,
    seed: u64,
    threads: usize,
}

#[pymethods]
impl Planner {
    #[new]
    fn new(rows_per_page: u32, rows: Option<u64>, planning: Planning) -> Result<Self> {
        let efforts = [
            ("fast", Effort::Fast),
            ("default", Effort::Default),
            ("max", Effort::Max),
        ];
        let options = PlanOptions::new(rows_per_page)
            .replicate(planning.replicate)
            .pin(planning.pin)
            .batch(planning.batch)
            .effort(choose("effort", &planning.effort, &efforts)?)
            .seed(planning.seed)
            .threads(planning.threads);
        Ok(Self(rows.into_iter().fold(options, PlanOptions::rows)))
    }

    fn plan(&self, py: Python<'_>, log: Py<Log>, progress: Option<Py<PyAny>>) -> Result<Placement> {
        watch(py, progress, |report| {
            let mut report = |at: plan::Progress| report(at.stage, at.done, at.total);
            Ok(Placement(plan::plan(&log.get().0, &self.0, &mut report)?))
        })
    }

    fn replica_pages(
        &self,
        py: Python<'_>,
        log: Py<Log>,
        progress: Option<Py<PyAny>>,
    ) -> Result<ReplicaPages> {
        watch(py, progress, |report| {
            let mut report = |at: plan::Progress| report(at.stage, at.done, at.total);
            let pages = plan::replica_pages(&log.get().0, &self.0, &mut report)?;
            Ok(ReplicaPages(pages))
        })
    }
}

/// The pages of a side file.
#[pyclass(frozen, module = "tilefeed._native")]
pub(crate) struct ReplicaPages(pub(crate) Vec<Vec<u32>>);

/// Which pages hold each row.
#[pyclass(frozen, module = "tilefeed._native")]
pub(crate) struct Placement(pub(crate) plan::Placement);

#[pymethods]
impl Placement {
    #[staticmethod]
    fn read(py: Python<'_>, path: PathBuf) -> Result<Self> {
        Ok(Self(py.detach(|| plan::Placement::read(path))?))
    }

    fn write(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        for file in [&path, &pinned_path(&path)] {
            py.detach(|| refuse_table(file).and_then(|()| refuse_store(file)))?;
        }
        Ok(py.detach(|| self.0.write(path))?)
    }

    /// Its rows, pages, replicas and pinned rows.
    fn counts(&self) -> (u32, u32, u64, usize) {
        let it = &self.0;
        (it.rows(), it.pages(), it.replicas(), it.pinned().len())
    }

    fn copies(&self, row: i64) -> PyResult<Vec<u32>> {
        let rows = self.0.rows();
        match u32::try_from(row) {
            Ok(row) if row < rows => Ok(self.0.copies(row).to_vec()),
            _ => Err(PyIndexError::new_err(format!(
                "row {row} is outside a placement of {rows} rows"
            ))),
        }
    }

    fn evaluate<'py>(&self, py: Python<'py>, log: Py<Log>, batch: usize) -> Result<Dict<'py>> {
        let evaluation = py.detach(|| plan::evaluate(&self.0, &log.get().0, batch))?;
        Ok(fields!(
            py,
            evaluation,
            [
                queries,
                rows_read,
                rows_pinned,
                page_reads,
                page_reads_per_query
            ]
        ))
    }
}
