//! Writes a scheduled function in Graphcore's syntax.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use super::Role;
use super::ir::{Class, FIRST_AUX, Inst, Kind, Listing, Mask, Operand, Reg, View};
use super::schedule::Slot;

const RPT_BUNDLES_MAX: usize = 256;

pub(super) struct Function<'a> {
    pub(super) symbol: &'a str,
    pub(super) role: Role,
    pub(super) listing: &'a Listing,
    pub(super) machine: &'a [u8],
    pub(super) stack_bytes: u32,
    /// Registers to keep for the caller, and where in the frame.
    pub(super) saved: Mask,
    pub(super) saved_at: u32,
}

/// Assembly text, and the number of 4-byte instructions in it.
struct Text {
    text: String,
    words: usize,
}

impl Text {
    fn solo(&mut self, inst: &str) {
        self.text += &format!("    {inst}\n");
        self.words += 1;
    }

    fn bundle(&mut self, main: &str, aux: &str) {
        self.text += &format!("  {{ {main:<38} ; {aux} }}\n");
        self.words += 2;
    }
}

impl Function<'_> {
    pub(super) fn text(&self, slots: &[Slot]) -> Result<String, String> {
        let mut out = Text {
            text: header(self.symbol, self.role, self.stack_bytes),
            words: 0,
        };
        let mut in_rpt = false;
        for (at, slot) in slots.iter().enumerate() {
            match (slot.main.map(|inst| (inst.kind, inst)), slot.aux) {
                (Some((Kind::Enter, _)), _) => self.prologue(&mut out),
                (Some((Kind::Return, _)), _) => self.epilogue(&mut out),
                (Some((Kind::Label(label), _)), _) => out.text += &(self.label(label) + ":\n"),
                (Some((Kind::RptEnd(_), _)), _) => in_rpt = false,
                (Some((Kind::Rpt(_), inst)), _) => {
                    // What follows is the body's label, and then its bundles.
                    self.rpt(inst, &slots[at + 2..], &mut out)?;
                    in_rpt = true;
                }
                (Some((_, only)), None) | (None, Some(only)) if !in_rpt => {
                    out.solo(&self.inst(only));
                }
                _ => out.bundle(
                    &slot.main.map_or("nop".into(), |inst| self.inst(inst)),
                    &slot.aux.map_or("fnop".into(), |inst| self.inst(inst)),
                ),
            }
        }
        Ok(format!("{0}.size {1}, . - {1}\n", out.text, self.symbol))
    }

    fn prologue(&self, out: &mut Text) {
        let frame = -i64::from(self.listing.frame_bytes);
        if self.role == Role::Job && self.stack_bytes > 0 {
            out.solo(&format!("add $sp, $mworker_base, {frame}"));
        } else if frame != 0 {
            out.solo(&format!("add $sp, $sp, {frame}"));
        }
        self.transfer_saved("st32", out);
    }

    fn epilogue(&self, out: &mut Text) {
        self.transfer_saved("ld32", out);
        if self.listing.frame_bytes > 0 {
            out.solo(&format!("add $sp, $sp, {}", self.listing.frame_bytes));
        }
        out.solo("br $lr");
    }

    fn transfer_saved(&self, name: &str, out: &mut Text) {
        let saved = (0..FIRST_AUX).filter(|register| self.saved >> register & 1 == 1);
        for (slot, register) in (self.saved_at / 4..).zip(saved) {
            out.solo(&format!("{name} $m{register}, $sp, $mzero, {slot}"));
        }
    }

    fn rpt(&self, inst: &Inst, rest: &[Slot], out: &mut Text) -> Result<(), String> {
        let mut alone = (0..)
            .zip(rest)
            .filter_map(|(at, slot)| Some((at, slot.main?.kind)))
            .filter(|(_, kind)| kind.unit().is_none());
        let Some((bundles, Kind::RptEnd(_))) = alone.next() else {
            return Err("the body of an `rpt` may only load, store and compute".into());
        };
        if bundles > RPT_BUNDLES_MAX {
            return Err(format!(
                "the body of an `rpt` takes {bundles} bundles, and the limit is {RPT_BUNDLES_MAX}"
            ));
        }
        if bundles > 0 {
            let rpt = format!("{}, {}", self.inst(inst), bundles - 1);
            // The body must start on 8 bytes. An `fnop` beside the `rpt` pads at no cost.
            match out.words % 2 {
                0 => out.bundle(&rpt, "fnop"),
                _ => out.solo(&rpt),
            }
        }
        Ok(())
    }

    fn label(&self, label: usize) -> String {
        format!(".L{}.{label}", self.symbol)
    }

    fn inst(&self, inst: &Inst) -> String {
        let operands = inst.operands.iter().filter_map(|operand| {
            Some(match operand {
                Operand::Reg(reg, _, view) => self.register(*reg, *view)?,
                Operand::Number(large @ 0x1_0000..) => format!("{large:#x}"),
                Operand::Number(number) => number.to_string(),
                Operand::Label(label) => self.label(*label),
                Operand::Name(name) => (*name).into(),
                Operand::Symbol(symbol) => symbol.clone(),
            })
        });
        format!("{} {}", inst.name, operands.collect::<Vec<_>>().join(", "))
    }

    fn register(&self, reg: Reg, view: View) -> Option<String> {
        let number = self.machine[reg] % FIRST_AUX;
        Some(match (self.listing.class(reg), view) {
            (_, View::Implicit) => return None,
            (_, View::Lane(lane)) => format!("$a{}", number + lane),
            (_, View::Broadcast) => format!("$a{number}:B"),
            (_, View::Step) => format!("$m{number}+="),
            (Class::Main, View::Whole) => format!("$m{number}"),
            (Class::Aux, View::Whole) => format!("$a{number}"),
            (Class::Pair, View::Whole) => format!("$a{number}:{}", number + 1),
        })
    }
}

/// The directives before a function's first instruction.
pub(crate) fn header(symbol: &str, role: Role, stack_bytes: u32) -> String {
    let (flags, context) = match role.is_worker() {
        true => ("FUNCTION_IS_WORKER", "worker"),
        false => ("\"ax\"", "supervisor"),
    };
    format!(
        "DEF_STACK_USAGE {stack_bytes} {symbol}\n\
         .section .text.{symbol}, {flags}\n\
         .globl {symbol}\n\
         .type {symbol}, @function\n\
         .align 8\n\
         .{context}\n\
         {symbol}:\n"
    )
}
