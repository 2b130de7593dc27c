//! The operands of an instruction, as they are written.

use super::expr::Expr;
use super::object::Object;
use super::text::{is_word_char, take_while};
use crate::isa::{A0, LR, SP, VERTEX_BASE, WORKER_BASE, ZERO, ZEROS};

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Register(Register),
    Immediate(Expr),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Register {
    /// In the numbering of [`crate::isa`].
    pub first: u8,
    pub count: u8,
    /// What follows the name: `+=`, `++`, `>>`, `@`, `:B`, `:BL`, `:BU` or nothing.
    pub mark: &'static str,
}

impl Register {
    /// `$m14` and `$a8` upwards read as zero and discard writes, as `$mzero` does.
    pub(super) fn is_zero(self) -> bool {
        matches!(self.first, 14 | ZERO) || self.first >= A0 + 8
    }

    pub(super) fn is_read_only(self) -> bool {
        matches!(self.first, WORKER_BASE | VERTEX_BASE)
    }

    pub(super) fn mask(self) -> u32 {
        if self.is_zero() {
            0
        } else {
            ((1 << self.count) - 1) << self.first
        }
    }
}

impl Operand {
    pub(super) fn parse(text: &str, object: &Object) -> Result<Self, String> {
        let name = text.strip_prefix('$').map(str::trim_start);
        let (name, rest) = take_while(name.unwrap_or(""), is_word_char);
        let Some((first, mut count)) = named(name) else {
            return object.parse(text).map(Self::Immediate);
        };
        let rest: String = rest.split_whitespace().collect();
        let mut rest = rest.as_str();
        let range = rest.strip_prefix(':').unwrap_or("");
        let (last, after) = take_while(range, |c| c.is_ascii_digit());
        if !last.is_empty() {
            let low = first % A0;
            let span = last.parse::<u8>().ok().filter(|&last| last < A0);
            count = match span.and_then(|last| last.checked_sub(low)) {
                Some(1) if low.is_multiple_of(2) => 2,
                Some(3) if low.is_multiple_of(4) && first >= A0 => 4,
                // Only `ld64a32` takes this.
                Some(2) if low % 4 == 1 && first >= A0 => 3,
                _ => {
                    return Err(format!(
                        "`{text}` is not an aligned pair or quad of registers"
                    ));
                }
            };
            rest = after;
        }
        let marks = ["", "+=", "++", ">>", "@", ":B", ":BL", ":BU"];
        let mark = marks.into_iter().find(|mark| *mark == rest);
        let mark = mark.ok_or_else(|| format!("unexpected `{rest}` after `${name}`"))?;
        Ok(Self::Register(Register { first, count, mark }))
    }
}

fn named(name: &str) -> Option<(u8, u8)> {
    let single = match name {
        "bp" => 8,
        "fp" => 9,
        "lr" => LR,
        "sp" => SP,
        "mworker_base" => WORKER_BASE,
        "mvertex_base" => VERTEX_BASE,
        "mzero" => ZERO,
        "azero" => A0 + 15,
        "azeros" => return Some((ZEROS, 2)),
        _ => {
            let (file, number) = name.split_at_checked(1)?;
            let number = number.parse::<u8>().ok().filter(|&number| number < A0)?;
            match file {
                "m" => number,
                "a" => A0 + number,
                _ => return None,
            }
        }
    };
    Some((single, 1))
}
