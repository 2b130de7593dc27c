//! What a command has to say when it ends, for people and for programs.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tilefeed::DriveStatus;

pub(crate) struct Report {
    json: Value,
    text: String,
    failure: Option<String>,
}

impl Report {
    pub(crate) fn new(json: Value) -> Self {
        Self {
            json,
            text: String::new(),
            failure: None,
        }
    }

    pub(crate) fn line(&mut self, line: impl Display) -> &mut Self {
        self.text += &format!("{line}\n");
        self
    }

    /// A line with a label, lined up with the others.
    pub(crate) fn field(&mut self, label: &str, value: impl Display) -> &mut Self {
        self.line(format_args!("{label:<12} {value}"))
    }

    /// Makes the command fail, after its findings have been printed.
    pub(crate) fn fail(&mut self, cause: String) {
        self.failure = Some(cause);
    }

    pub(crate) fn print(self, json: bool) -> Result<()> {
        let text = if json {
            format!("{:#}\n", self.json)
        } else {
            self.text
        };
        let mut stdout = std::io::stdout().lock();
        match stdout
            .write_all(text.as_bytes())
            .and_then(|()| stdout.flush())
        {
            // As in `tilefeed info x | head -1`: the reader has what it wanted.
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => {}
            written => written.context("cannot write to standard output")?,
        }
        match self.failure {
            Some(cause) => bail!(cause),
            None => Ok(()),
        }
    }
}

pub(crate) fn drives_json(drives: &[DriveStatus]) -> Value {
    let entry = |drive: &DriveStatus| {
        json!({
            "path": drive.path.display().to_string(),
            "reads": drive.reads,
            "bad_reads": drive.bad_reads,
            "trouble": drive.trouble,
        })
    };
    drives.iter().map(entry).collect()
}
