//! A debug print that needs nothing of the engine but a tensor.
//!
//! A codelet that prints has one more field, a log with a section for each context, so contexts
//! never share a word. A section starts with the number of words that were offered to it. Each
//! record after that is the number of a format, and then the values. The host does the rest.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::body::Source;
use super::code::Code;
use super::types::sealed::Shown;
use super::types::{Context, F32x2, Ptr, Worker};
use super::value::{Value, Values};
use crate::WORKERS;
use crate::codelet::FieldKind;
use crate::compile::ir::Class;
use crate::element::DataType;

pub(crate) const LOG_FIELD: &str = "tilefeedLog";
const SECTION_WORDS: u32 = 256;
pub(crate) const LOG_WORDS: usize = (WORKERS + 1) * SECTION_WORDS as usize;
/// The workers' sections come first, by id.
const SUPERVISOR_SECTION: u32 = 6;
const _: () = assert!(SUPERVISOR_SECTION as usize == WORKERS);

/// The text of one print, and how to show each value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    text: String,
    values: Vec<Shown>,
}

impl<'f, C: Context> Code<'f, C> {
    /// Prints `text` with each `{}` replaced by one of `values`.
    ///
    /// The lines are collected from `Engine::prints` after the run. Each context has room for
    /// 255 words in a run, of which a line takes one, and one more for each number.
    pub fn print<V: Values<'f>>(&self, text: &str, values: V) {
        let body = self.body;
        let (gaps, given) = (text.matches("{}").count(), V::TYPES.len());
        if gaps != given {
            return body.refuse(format!(
                "it prints {given} values with {text:?}, which has {gaps} gaps"
            ));
        }
        let (log, number) = {
            let parts = &mut body.0.borrow_mut().parts;
            parts.formats.push(Format {
                text: text.into(),
                values: V::TYPES.iter().map(|&(_, shown)| shown).collect(),
            });
            let number = u32::try_from(parts.formats.len()).unwrap_or(u32::MAX);
            let log = parts
                .log
                .unwrap_or_else(|| parts.field(LOG_FIELD, FieldKind::InOut, DataType::U32));
            (*parts.log.insert(log), number)
        };

        let mut words = Vec::from([Source::Constant(number)]);
        for (&(class, _), source) in V::TYPES.iter().zip(values.sources()) {
            match class {
                Class::Main => words.push(source),
                Class::Aux => words.push(body.to_main(source)),
                Class::Pair => {
                    let lanes = Value::<F32x2>::new(body, source).lanes();
                    words.extend(lanes.map(|lane| lane.to_bits().source));
                }
            }
        }

        let log = self.field::<Ptr<u32>>(log);
        let section = match C::FUNCTION.is_worker() {
            true => log.offset(Code::<Worker>::new(body).id() * SECTION_WORDS),
            false => log.offset(SUPERVISOR_SECTION * SECTION_WORDS),
        };
        let before = self.load(section, 0);
        let after = before + words.iter().fold(0, |count: u32, _| count + 1);
        self.store(section, 0, after);
        Self::new(body).when(after.lt(SECTION_WORDS), |code| {
            let record = section.offset(before);
            for (index, word) in (1..).zip(words) {
                code.store(record, index, Value::<u32>::new(body, word));
            }
        });
    }
}

#[cfg(feature = "std")]
pub(crate) use self::read::read_log;

#[cfg(feature = "std")]
mod read {
    use alloc::string::ToString;

    use tilefeed_core::Context;

    use super::{Format, SECTION_WORDS, Shown, String, Vec, WORKERS, format};

    /// The supervisor's lines, and then each worker's.
    pub(crate) fn read_log(log: &[u32], formats: &[Format]) -> Vec<(Context, String)> {
        let sections = log.chunks_exact(SECTION_WORDS as usize).enumerate();
        let mut lines = Vec::new();
        for (id, section) in sections {
            let context = if id < WORKERS {
                Context::Worker(id)
            } else {
                Context::Supervisor
            };
            let offered = section[0] as usize;
            let mut words = section[1..].iter().copied().take(offered);
            // Formats count from 1, so the zeros where a record did not fit end the section.
            while let Some(line) = words.next().and_then(|number| {
                formats
                    .get((number as usize).wrapping_sub(1))?
                    .show(&mut words)
            }) {
                lines.push((context, line));
            }
            if offered >= section.len() {
                lines.push((context, "(later lines did not fit in the log)".into()));
            }
        }
        lines.sort_by_key(|&(context, _)| context);
        lines
    }

    impl Format {
        fn show(&self, words: &mut impl Iterator<Item = u32>) -> Option<String> {
            let mut pieces = self.text.split("{}");
            let mut line = String::from(pieces.next()?);
            for (shown, piece) in self.values.iter().zip(pieces) {
                let word = words.next()?;
                line += &match shown {
                    Shown::Unsigned => word.to_string(),
                    Shown::Signed => word.cast_signed().to_string(),
                    Shown::Bool => (word != 0).to_string(),
                    Shown::Bits => format!("{word:#x}"),
                    Shown::Float => format!("{:?}", f32::from_bits(word)),
                    Shown::FloatPair => format!("{:?}", [word, words.next()?].map(f32::from_bits)),
                };
                line += piece;
            }
            Some(line)
        }
    }
}
