//! Turns a log into a placement.

use crate::placement::MAX_COPIES;
use crate::{Error, Placement, PlanOptions, Progress, QueryLog};

/// Plans which rows share a page: rows go onto pages in the order that the log first names them.
///
/// # Errors
///
/// If an option is out of range, or the log names a row past the table's end.
pub fn plan(
    log: &QueryLog,
    options: &PlanOptions,
    progress: &mut dyn FnMut(Progress),
) -> Result<Placement, Error> {
    options.check()?;
    let rows = options.rows.unwrap_or(log.rows());
    log.check_ids(rows)?;
    if rows > MAX_COPIES as u64 {
        return Err(Error::Limit {
            cause: format!("a placement holds at most {MAX_COPIES} rows, not {rows}"),
        });
    }
    let mut home = vec![None; crate::index(rows)];
    let mut placed = 0;
    for row in log.ids().iter().map(|&id| id as usize).chain(0..home.len()) {
        home[row].get_or_insert_with(|| {
            placed += 1;
            [(placed - 1) / options.rows_per_page]
        });
    }
    progress(Progress {
        stage: "placing rows",
        done: rows,
        total: rows,
    });
    Placement::from_copies(home.into_iter().flatten(), [])
}
