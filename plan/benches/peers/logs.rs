//! The logs of a folder: `NAME.train.txt` to plan on, and `NAME.test.txt` to count reads on.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tilefeed_plan::QueryLog;

pub(crate) struct Log {
    pub(crate) name: String,
    /// In MaxEmbed's binary form, which all contestants read.
    pub(crate) train: PathBuf,
    pub(crate) test: QueryLog,
    /// Every row, from the most used down.
    by_use: Vec<u32>,
}

impl Log {
    pub(crate) fn all_in(folder: &Path, scratch: &Path) -> Result<Vec<Self>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
            let file = entry?.file_name();
            let name = file.to_str().and_then(|it| it.strip_suffix(".train.txt"));
            names.extend(name.map(str::to_owned));
        }
        let place = folder.display();
        ensure!(!names.is_empty(), "{place} has no NAME.train.txt");
        names.sort();
        let read = |name| Self::read(folder, name, scratch);
        names.into_iter().map(read).collect()
    }

    fn read(folder: &Path, name: String, scratch: &Path) -> Result<Self> {
        let read = |part| QueryLog::read(folder.join(format!("{name}.{part}.txt")), None);
        let (train, test) = (read("train")?, read("test")?);
        ensure!(!test.is_empty(), "{name} has no test queries");
        let rows = train.plausible_rows()?.max(test.plausible_rows()?);

        // MaxEmbed takes a repeat within a query for a second row.
        let train = QueryLog::from_queries(train.iter().map(|query| {
            let mut distinct = query.to_vec();
            distinct.sort_unstable();
            distinct.dedup();
            distinct
        }));
        let path = scratch.join(format!("{name}.train"));
        train.write_binary(&path)?;
        // The header's row count must cover the rows that only the test queries name.
        let mut bytes = fs::read(&path)?;
        bytes[8..16].copy_from_slice(&rows.to_le_bytes());
        fs::write(&path, bytes)?;

        let mut uses = vec![0u32; rows.try_into()?];
        train.ids().iter().for_each(|&row| uses[row as usize] += 1);
        let mut by_use = Vec::from_iter(0..u32::try_from(rows)?);
        by_use.sort_by_key(|&row| Reverse(uses[row as usize]));
        Ok(Self {
            name,
            train: path,
            test,
            by_use,
        })
    }

    pub(crate) fn rows(&self) -> usize {
        self.by_use.len()
    }

    /// The most used rows, up to `share` of all, in rising order.
    pub(crate) fn hottest(&self, share: f64) -> Vec<u32> {
        let fits = |&(count, _): &(u32, _)| f64::from(count) / self.rows() as f64 <= share;
        let hottest = (1..).zip(&self.by_use).take_while(fits);
        let mut rows = Vec::from_iter(hottest.map(|(_, &row)| row));
        rows.sort_unstable();
        rows
    }
}
