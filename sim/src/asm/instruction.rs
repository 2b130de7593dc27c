//! Matching an instruction to one of its forms, and filling in its operands.

use super::expr::{Expr, Scope};
use super::object::Object;
use super::operand::{Operand, Register};
use super::text::split_commas;
use crate::isa::{self, A0, Args, BROADCAST_HIGH, BROADCAST_LOW, Code, Form, Main, SINK, ZERO};

/// An instruction whose registers are decoded. Its immediates may have to wait for the linker.
#[derive(Clone, Debug)]
pub(super) struct Instruction {
    pub mnemonic: String,
    pub code: Code,
    args: Args,
    immediates: Vec<(Slot, Expr)>,
}

/// One alternative of one operand in a pattern of [`isa::forms`].
#[derive(Clone, Copy, Debug)]
struct Slot {
    field: char,
    class: &'static str,
}

impl Instruction {
    pub(super) fn parse(mnemonic: &str, text: &str, object: &Object) -> Result<Self, String> {
        let forms = isa::forms(mnemonic);
        if forms.is_none() && !isa::is_unmodelled(mnemonic) {
            return Err(format!("unknown instruction `{mnemonic}`"));
        }
        let operands = split_commas(text).into_iter();
        let operands = operands.map(|text| Operand::parse(text, object));
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        match forms {
            Some(_) => Self::new(mnemonic, &operands),
            None => Ok(Self::bare(mnemonic, Code::Main(Main::Unmodelled))),
        }
    }

    pub(super) fn new(mnemonic: &str, operands: &[Operand]) -> Result<Self, String> {
        let forms = isa::forms(mnemonic).unwrap_or_default();
        let Some((form, slots)) = forms.iter().find_map(|f| Some((f, fit(f, operands)?))) else {
            let forms: Vec<_> = forms.iter().map(|form| describe(mnemonic, form)).collect();
            let forms = forms.join(" or ");
            return Err(format!(
                "invalid operands for `{mnemonic}`; expected {forms}"
            ));
        };
        let mut instruction = Self::bare(mnemonic, form.code);
        for (slot, operand) in slots.into_iter().zip(operands) {
            match operand {
                Operand::Register(register) => instruction.set_register(slot, *register)?,
                Operand::Immediate(value) => instruction.immediates.push((slot, value.clone())),
            }
        }
        Ok(instruction)
    }

    fn bare(mnemonic: &str, code: Code) -> Self {
        Self {
            mnemonic: mnemonic.to_owned(),
            code,
            args: Args::NONE,
            immediates: Vec::new(),
        }
    }

    fn set_register(&mut self, slot: Slot, register: Register) -> Result<(), String> {
        let is_updated = slot.class.ends_with(['=', '+', '@', '!']);
        let is_destination = slot.field.is_ascii_uppercase();
        let args = &mut self.args;
        if is_destination || is_updated {
            if register.is_read_only() {
                return Err("$mworker_base and $mvertex_base are read-only".to_owned());
            }
            if args.writes & register.mask() != 0 {
                return Err(format!(
                    "`{}` would write one register twice",
                    self.mnemonic
                ));
            }
            args.writes |= register.mask();
        }
        if !is_destination || is_updated {
            args.reads |= register.mask();
        }
        let number = match register.is_zero() {
            true if is_destination => SINK,
            // The interpreter restores only this one after an update.
            true if is_updated && register.count == 1 => ZERO,
            true if is_updated => return Err("a pair of addresses must be writable".to_owned()),
            _ => register.first,
        };
        match slot.field.to_ascii_lowercase() {
            'd' => args.d = number,
            'e' => args.e = number,
            'a' => args.a = number,
            'b' => args.b = number,
            _ => args.c = number,
        }
        if let Code::Aux(_) = self.code {
            let is_wide = register.count > 1;
            match (slot.field, register.mark) {
                ('D', _) if is_wide => args.e = number + 1,
                ('a', ":BU") => args.imm = BROADCAST_HIGH,
                ('a', _) if slot.class == "H" => args.imm = BROADCAST_LOW,
                ('a', _) => args.c = number + u8::from(is_wide),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.immediates.iter().map(|(_, value)| value)
    }

    pub(super) fn writes(&self) -> u32 {
        self.args.writes
    }

    /// Whether this belongs in the second half of a bundle.
    pub(super) fn is_aux(&self) -> bool {
        match self.code {
            Code::Main(Main::Unmodelled) => self.mnemonic.starts_with('f'),
            code => matches!(code, Code::Aux(_)),
        }
    }

    pub(super) fn is_supervisor_only(&self) -> bool {
        matches!(self.code, Code::Main(main) if main.is_supervisor_only())
    }

    pub(super) fn is_worker_only(&self) -> bool {
        use Main::{Exit, Load, LoadStep, Repeat, Store64, Store64Step, StorePace};
        let Args { reads, writes, .. } = self.args;
        match self.code {
            Code::Aux(_) | Code::Main(Exit(_) | Repeat | Store64 | Store64Step | StorePace) => true,
            Code::Main(Load(width) | LoadStep(width)) if width.bytes() > 4 => true,
            Code::Main(_) => (reads | writes) >> A0 != 0,
        }
    }

    /// The operands, with each immediate evaluated and found to fit.
    pub(super) fn resolve(&self, scope: &dyn Scope) -> Result<Args, String> {
        let mut args = self.args;
        for (slot, value) in &self.immediates {
            let value = value.constant(scope)?;
            let bits = encode(slot.class, value).ok_or_else(|| {
                let (mnemonic, range) = (&self.mnemonic, range(slot.class));
                format!("the immediate {value} is out of range; `{mnemonic}` takes {range}")
            })?;
            match slot.field {
                'b' => args.b = bits.to_le_bytes()[0],
                _ => args.imm = bits,
            }
        }
        Ok(args)
    }

    /// Reports a bad immediate at once, if it needs no linker.
    pub(super) fn check_now(&self, object: &Object) -> Result<(), String> {
        if self.expressions().all(|value| value.leaves().is_empty()) {
            self.resolve(object)?;
        }
        Ok(())
    }
}

fn slots(operand: &'static str) -> impl Iterator<Item = Slot> {
    operand.trim_start_matches('?').split('|').map(|text| Slot {
        field: text.as_bytes()[0].into(),
        class: &text[2..],
    })
}

/// The slot of each operand, if they fit `form`.
fn fit(form: &'static Form, operands: &[Operand]) -> Option<Vec<Slot>> {
    let mut wanted: Vec<_> = form.pattern.split_whitespace().collect();
    if operands.len() < wanted.len() {
        wanted.retain(|operand| !operand.starts_with('?'));
    }
    (operands.len() == wanted.len()).then_some(())?;
    let pairs = wanted.into_iter().zip(operands);
    pairs
        .map(|(wanted, operand)| slots(wanted).find(|slot| accepts(*slot, operand)))
        .collect()
}

fn accepts(slot: Slot, operand: &Operand) -> bool {
    let class = slot.class;
    let Operand::Register(register) = operand else {
        return !class.starts_with(['m', 'a', 'B', 'H']);
    };
    let file = if register.first < A0 { "m" } else { "a" };
    let shape = file.repeat(register.count.into());
    match class {
        // Real files have `$azero` in addresses, where it is encoded as `$mzero` is.
        "m" if register.first == A0 + 15 && slot.field == 'b' => register.mark.is_empty(),
        "B" => shape == "a" && matches!(register.mark, ":B" | ":BL"),
        "H" => shape == "a" && matches!(register.mark, ":B" | ":BL" | ":BU"),
        _ => class.trim_end_matches('!') == shape + register.mark,
    }
}

/// The values of an immediate class that is one interval.
fn bounds(class: &str) -> (i64, i64) {
    let (kind, bits) = class.split_at(1);
    let count = 1_i64 << bits.parse::<u32>().unwrap_or(20);
    match kind {
        "s" => (-count / 2, count / 2 - 1),
        "x" => (-count / 2, count - 1),
        "n" => (1 - count / 2, count / 2),
        _ => (0, count - 1),
    }
}

fn encode(class: &str, value: i64) -> Option<u32> {
    let word = u32::try_from(value).or(i32::try_from(value).map(i32::cast_unsigned));
    let word = word.ok()?;
    let (low, high) = bounds(class);
    // A 32-bit pattern such as 0xffffffff counts as the negative number that it is.
    let fits = (low..=high).contains(&word.cast_signed().into());
    match class {
        "t12" => (fits || word.trailing_zeros() >= 20).then_some(word),
        "pc" => (fits && word % 4 == 0).then_some(word),
        "n16" => fits.then_some(word.wrapping_neg()),
        _ => fits.then_some(word),
    }
}

fn range(class: &str) -> String {
    match (class, bounds(class)) {
        ("t12", _) => "the lowest or the highest 12 bits of a word".to_owned(),
        ("pc", _) => "the address of an instruction".to_owned(),
        (_, (low, high)) => format!("{low} to {high}"),
    }
}

fn describe(mnemonic: &str, form: &'static Form) -> String {
    let class = |slot: Slot| match slot.class.trim_end_matches('!') {
        "B" => "$a:B".to_owned(),
        "H" => "$a:BL/$a:BU".to_owned(),
        "pc" => "label".to_owned(),
        class if class.starts_with(['m', 'a']) => {
            let class = class.replace("aaaa", "a0:3").replace("aa", "a0:1");
            format!("${}", class.replace("mm", "m0:1"))
        }
        _ => "immediate".to_owned(),
    };
    let operands = form.pattern.split_whitespace();
    let operands = operands.map(|operand| slots(operand).map(class).collect::<Vec<_>>().join("/"));
    let operands = operands.collect::<Vec<_>>().join(", ");
    format!("`{}`", format!("{mnemonic} {operands}").trim_end())
}
