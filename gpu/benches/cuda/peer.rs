//! PyTorch, in a process that works only when it is asked to.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use crate::{Options, REPEATS, Result};

pub(crate) struct Peer {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    pub(crate) fn start(options: &Options) -> Result<Self> {
        let mut child = Command::new(&options.python)
            .args(["-c", include_str!("peer.py"), options.size("cuda", "cpu")])
            .arg(REPEATS.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().ok_or("no pipe")?);
        let mut peer = Self { child, answers };
        println!("{}", peer.line()?);
        Ok(peer)
    }

    /// Gives an order of `peer.py`, and returns its answer.
    pub(crate) fn ask(&mut self, order: &str) -> Result<f64> {
        writeln!(self.child.stdin.as_ref().ok_or("no pipe")?, "{order}")?;
        Ok(self.line()?.parse()?)
    }

    fn line(&mut self) -> Result<String> {
        let line = (&mut self.answers).lines().next();
        Ok(line.ok_or("its process has ended")??)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.child.wait();
    }
}

/// The time of the work that the peer was last given, or zero if there is no peer.
pub(crate) fn time(peer: &mut Option<&mut Peer>) -> Result<Duration> {
    let seconds = peer.as_mut().map_or(Ok(0.0), |peer| peer.ask("time"))?;
    Ok(Duration::from_secs_f64(seconds))
}
