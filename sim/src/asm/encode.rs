//! Writing a placed section into the program's image.

use super::instruction::Instruction;
use super::link::FileScope;
use super::object::{Item, Section};
use crate::isa::{Code, Issue, Main, Op};
use crate::program::Image;
use crate::{AsmError, Location};

pub(super) fn section(
    section: &Section,
    start: u32,
    scope: &FileScope<'_>,
    image: &mut Image,
) -> Result<(), AsmError> {
    for (offset, item, at) in &section.items {
        let address = start + offset;
        let fail = |cause: String| AsmError::at(at, cause);
        match item {
            Item::Issue(halves) => {
                image.code[Image::index(address)] =
                    issue(halves, at, scope, image).map_err(fail)?;
                image.locations[Image::index(address)] = Some(at.clone());
            }
            Item::Bytes(bytes) => data(address, bytes, image),
            Item::Integer { bytes, value } => {
                let value = value.constant(scope).map_err(fail)?;
                let bits = 8 * bytes;
                if !(-(1 << (bits - 1))..1_i128 << bits).contains(&value.into()) {
                    return Err(fail(format!("{value} does not fit in {bits} bits")));
                }
                data(address, &value.to_le_bytes()[..*bytes as usize], image);
            }
        }
    }
    for (offset, item, at) in &section.items {
        if matches!(item, Item::Issue(halves) if halves[0].code == Code::Main(Main::Repeat)) {
            check_repeat(start + offset, start + section.size, at, image)?;
        }
    }
    Ok(())
}

fn data(address: u32, bytes: &[u8], image: &mut Image) {
    match image.data.last_mut() {
        Some((start, run)) if *start as usize + run.len() == address as usize => run.extend(bytes),
        _ => image.data.push((address, bytes.to_owned())),
    }
}

fn issue(
    halves: &[Instruction],
    at: &Location,
    scope: &FileScope<'_>,
    image: &mut Image,
) -> Result<Issue, String> {
    let mut issue = Issue::solo(Main::Nop, 0);
    for half in halves {
        let missing = half.expressions().find_map(|e| scope.missing_external(e));
        if let Some(name) = missing {
            let cause = format!("undefined symbol `{name}`; this instruction faults if it runs");
            image.warnings.push(AsmError::at(at, cause));
            issue = faulting(Main::Undefined, name.to_owned(), image);
            break;
        }
        let args = half.resolve(scope)?;
        match half.code {
            Code::Main(Main::Unmodelled) => {
                let note = format!("`{}`", half.mnemonic);
                let cause = format!("{note} is not modelled, and faults if it runs");
                image.warnings.push(AsmError::at(at, cause));
                issue = faulting(Main::Unmodelled, note, image);
                break;
            }
            Code::Main(code) => issue.main = Op { code, args },
            Code::Aux(code) => (issue.aux, issue.stall) = (Op { code, args }, code.slots() - 1),
        }
        issue.worker_only |= half.is_worker_only();
    }
    issue.words = if halves.len() == 2 { 2 } else { 1 };
    Ok(issue)
}

fn faulting(code: Main, note: String, image: &mut Image) -> Issue {
    let index = u32::try_from(image.notes.len()).expect("there is at most a note a word");
    image.notes.push(note);
    Issue::solo(code, index)
}

/// The hardware raises an exception for each of these, and they are all known before it runs.
fn check_repeat(pc: u32, end: u32, at: &Location, image: &Image) -> Result<(), AsmError> {
    let repeat = &image.code[Image::index(pc)];
    if repeat.main.code != Main::Repeat {
        return Ok(());
    }
    let first = pc + 4 * u32::from(repeat.words);
    if !first.is_multiple_of(8) {
        let cause = "the body of this `rpt` does not start at a multiple of 8 bytes";
        return Err(AsmError::at(at, cause));
    }
    for pc in (0..=repeat.main.args.b).map(|bundle| first + 8 * u32::from(bundle)) {
        let Some(line) = image.location(pc).filter(|_| pc < end) else {
            return Err(AsmError::at(
                at,
                "the body of this `rpt` runs past its code",
            ));
        };
        let issue = &image.code[Image::index(pc)];
        if issue.words != 2 {
            return Err(AsmError::at(line, "the body of a `rpt` holds only bundles"));
        }
        if issue.main.code.is_control() {
            let cause = "the body of a `rpt` cannot hold a control or system instruction";
            return Err(AsmError::at(line, cause));
        }
    }
    Ok(())
}
