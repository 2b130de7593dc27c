//! Each contender lives in a process of its own, under a cap of its own, and so keeps its caches
//! while the others take their turns. It reads a line of JSON with its [`Entry`], and then answers
//! each [`Turn`] with an [`Outcome`].

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::cap::Cap;
use super::contender::Contender;
use super::queries::Queries;
use super::turn::{Outcome, Turn};

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) contender: Contender,
    pub(super) rows: u64,
    pub(super) zipf_exponent: f64,
}

pub(super) struct Process {
    child: Child,
    answers: BufReader<ChildStdout>,
    pub(super) cap: Cap,
}

impl Process {
    pub(super) fn start(entry: &Entry, cap: Cap) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .arg("contend")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut process = Self {
            child,
            answers,
            cap,
        };
        process.cap.admit(process.child.id())?;
        process.tell(entry)?;
        Ok(process)
    }

    pub(super) fn take(&mut self, turn: &Turn) -> Result<Outcome> {
        self.tell(turn)?;
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            let status = self.child.wait()?;
            bail!("its process ended with {status} (SIGKILL means that it outgrew the cap)");
        }
        Ok(serde_json::from_str(&line)?)
    }

    fn tell(&mut self, message: &impl Serialize) -> Result<()> {
        let pipe = self.child.stdin.as_mut().context("its process has ended")?;
        Ok(writeln!(pipe, "{}", serde_json::to_string(message)?)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This closes its input, which ends it. Only an empty cgroup can be removed.
        let _ = self.child.wait();
    }
}

/// The child's side.
pub(crate) fn contend() -> Result<()> {
    let mut lines = io::stdin().lines();
    let entry: Entry = serde_json::from_str(&lines.next().context("no entry")??)?;
    let queries = Queries::new(entry.rows, entry.zipf_exponent)?;
    let server = entry.contender.open()?;
    for line in lines {
        let turn: Turn = serde_json::from_str(&line?)?;
        let outcome = turn.run(&*server, &queries)?;
        println!("{}", serde_json::to_string(&outcome)?);
    }
    Ok(())
}
