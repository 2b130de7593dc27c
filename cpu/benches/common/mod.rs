//! What the benchmarks that take turns with a Python peer share.

use std::{
    env,
    error::Error,
    f32::consts::TAU,
    fmt,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use rand::Rng;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A script that answers each question with a line, in the interpreter that `PYTHON` names.
pub(crate) struct Script {
    process: Child,
    answers: BufReader<ChildStdout>,
    packages: &'static str,
}

impl Script {
    /// `packages` are named in the error, should the script end early.
    pub(crate) fn start(source: &str, arguments: &[usize], packages: &'static str) -> Result<Self> {
        let mut process = Command::new(env::var_os("PYTHON").unwrap_or("python3".into()))
            .args(["-c", source])
            .args(arguments.iter().map(usize::to_string))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| format!("cannot start Python: {error}"))?;
        let answers = BufReader::new(process.stdout.take().ok_or("no pipe")?);
        Ok(Self {
            process,
            answers,
            packages,
        })
    }

    pub(crate) fn ask(&mut self, question: impl AsRef<[u8]>) -> Result<String> {
        let questions = self.process.stdin.as_mut().ok_or("no pipe")?;
        let sent = questions.write_all(question.as_ref());
        let mut answer = String::new();
        if sent.is_err() || self.answers.read_line(&mut answer)? == 0 {
            return Err(format!("the peer ended: does PYTHON have {}?", self.packages).into());
        }
        Ok(answer.trim_end().into())
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // Waiting closes the script's input, which ends it.
        let _ = self.process.wait();
    }
}

/// Shows as the median, and then the least and the greatest.
#[derive(Default)]
pub(crate) struct Samples(Vec<f64>);

impl Samples {
    pub(crate) fn push(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    pub(crate) fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (median, least, most) = (self.median(), self.0[0], self.0[self.0.len() - 1]);
        let digits = f.precision().unwrap_or(1);
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}

/// The command line, less what cargo adds.
pub(crate) fn arguments() -> impl Iterator<Item = String> {
    env::args().skip(1).filter(|argument| argument != "--bench")
}

/// Standard normal values.
pub(crate) fn normal(rng: &mut impl Rng, count: usize) -> Vec<f32> {
    let value =
        |_| (-2.0 * (1.0 - rng.random::<f32>()).ln()).sqrt() * (TAU * rng.random::<f32>()).cos();
    (0..count).map(value).collect()
}
