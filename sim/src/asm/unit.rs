//! The directives and instructions of one file.

use half::f16;

use super::expr::Expr;
use super::instruction::Instruction;
use super::object::{Item, Object};
use super::operand::Operand;
use super::source::{Line, Sources};
use super::stream::{Statement, Stream};
use super::text::{first_word, split_commas, unescape, unquote};
use crate::isa::{Code, Main};
use crate::{AsmError, Location, Target};

pub(super) fn assemble(
    lines: Vec<Line>,
    sources: &Sources,
    target: Target,
) -> Result<Object, AsmError> {
    let mut unit = Unit {
        target,
        object: Object::default(),
        bundle: None,
        is_supervisor: false,
        may_optimize: false,
        previous_section: 0,
        pushed_sections: Vec::new(),
    };
    unit.object.switch_to(".text", true);
    let mut stream = Stream::new(lines, sources);
    while let Some((statement, at)) = stream.next(&unit.object)? {
        let done = match statement {
            Statement::Label(name) => unit.object.define_label(&name, &at),
            Statement::Other(text) => unit.statement(&text, &at),
        };
        done.map_err(|cause| AsmError::at(&at, cause))?;
    }
    match unit.bundle {
        Some(Bundle { at, .. }) => Err(AsmError::at(&at, "this bundle has no closing brace")),
        None => Ok(unit.object),
    }
}

struct Unit {
    target: Target,
    object: Object,
    bundle: Option<Bundle>,
    is_supervisor: bool,
    /// After `.allow_optimizations`, the halves of a bundle may come in either order, and a `rpt`
    /// is padded to align its body.
    may_optimize: bool,
    previous_section: usize,
    pushed_sections: Vec<usize>,
}

struct Bundle {
    halves: Vec<Instruction>,
    /// The line of its main instruction, or until then of its brace.
    at: Location,
}

impl Unit {
    fn statement(&mut self, text: &str, at: &Location) -> Result<(), String> {
        let (word, rest) = first_word(text);
        if let Some(value) = rest.strip_prefix('=').filter(|_| !word.is_empty()) {
            return self.object.assign(word, value, at);
        }
        match (word, rest) {
            ("", "{") if self.bundle.is_some() => Err("bundles do not nest".to_owned()),
            ("", "{") => {
                let (halves, at) = (Vec::new(), at.clone());
                self.bundle = Some(Bundle { halves, at });
                Ok(())
            }
            ("", "}") => self.close_bundle(),
            ("", _) => Err(format!(
                "expected an instruction or a directive at `{text}`"
            )),
            _ if word.starts_with('.') => self.directive(word, &split_commas(rest), at),
            ("ldconst", _) => self.load_constant(&split_commas(rest), at),
            _ => self.instruction(Instruction::parse(word, rest, &self.object)?, at),
        }
    }

    fn instruction(&mut self, instruction: Instruction, at: &Location) -> Result<(), String> {
        instruction.check_now(&self.object)?;
        let mnemonic = &instruction.mnemonic;
        if mnemonic.starts_with("ldb8") && self.target != Target::C600 {
            return Err(format!("`{mnemonic}` needs the C600's ipu21"));
        }
        let mode = match self.is_supervisor {
            true => instruction.is_worker_only().then_some(".worker"),
            false => instruction.is_supervisor_only().then_some(".supervisor"),
        };
        if let Some(mode) = mode {
            let cause = format!("popc accepts `{mnemonic}` only after {mode}");
            self.object.warnings.push(AsmError::at(at, cause));
        }
        let Some(bundle) = &mut self.bundle else {
            return self.issue(vec![instruction], at);
        };
        if !instruction.is_aux() {
            bundle.at = at.clone();
        }
        bundle.halves.push(instruction);
        Ok(())
    }

    fn close_bundle(&mut self) -> Result<(), String> {
        let Bundle { mut halves, at } = self.bundle.take().ok_or("this brace closes no bundle")?;
        if self.may_optimize {
            halves.sort_by_key(Instruction::is_aux);
        }
        let [main, aux] = &halves[..] else {
            return Err(format!(
                "a bundle holds two instructions, not {}",
                halves.len()
            ));
        };
        if main.is_aux() || !aux.is_aux() || main.is_supervisor_only() {
            let (first, second) = (&main.mnemonic, &aux.mnemonic);
            return Err(format!(
                "a bundle is a worker's main instruction and then an aux one, \
                 not `{first}` and `{second}`"
            ));
        }
        if main.writes() & aux.writes() != 0 {
            return Err("both halves of the bundle write one register".to_owned());
        }
        self.issue(halves, &at)
    }

    fn issue(&mut self, halves: Vec<Instruction>, at: &Location) -> Result<(), String> {
        let section = self.object.section();
        if !section.is_code {
            return Err(format!("{} is not a section of code", section.name));
        }
        if !section.size.is_multiple_of(4) {
            return Err("an instruction must start at a multiple of 4 bytes".to_owned());
        }
        let is_repeat = halves[0].code == Code::Main(Main::Repeat);
        if self.may_optimize && is_repeat && (section.size as usize / 4 + halves.len()) % 2 == 1 {
            self.issue(vec![Instruction::new("nop", &[])?], at)?;
        }
        self.object.emit(Item::Issue(halves), at)
    }

    /// `setzi` for the low 20 bits, and `or` if any above are set. An address has none.
    fn load_constant(&mut self, operands: &[&str], at: &Location) -> Result<(), String> {
        let [register, value] = operands else {
            return Err("`ldconst` takes a register and a constant".to_owned());
        };
        if self.bundle.is_some() {
            return Err("`ldconst` cannot be part of a bundle".to_owned());
        }
        let register = Operand::parse(register, &self.object)?;
        let value = self.object.parse(value)?;
        let (low, high) = match value.constant(&self.object) {
            Ok(bits @ -0x8000_0000..=0xffff_ffff) => {
                (Expr::Number(bits & 0xf_ffff), bits & 0xfff0_0000)
            }
            Ok(bits) => return Err(format!("the constant {bits} does not fit in 32 bits")),
            Err(_) => (value, 0),
        };
        let operands = [register.clone(), Operand::Immediate(low)];
        self.instruction(Instruction::new("setzi", &operands)?, at)?;
        if high != 0 {
            let high = Operand::Immediate(Expr::Number(high));
            self.instruction(
                Instruction::new("or", &[register.clone(), register, high])?,
                at,
            )?;
        }
        Ok(())
    }

    fn directive(&mut self, word: &str, operands: &[&str], at: &Location) -> Result<(), String> {
        let names = operands.iter().map(|name| unquote(name).to_owned());
        let object = &mut self.object;
        match (word, operands) {
            (".worker", []) => self.is_supervisor = false,
            (".supervisor", []) => self.is_supervisor = true,
            (".allow_optimizations", []) => self.may_optimize = true,
            (".text" | ".data" | ".bss" | ".rodata", []) => self.section(word, ""),
            (".section" | ".pushsection", [name, flags @ ..]) => {
                if word == ".pushsection" {
                    self.pushed_sections.push(object.current);
                }
                self.section(unquote(name), flags.first().unwrap_or(&""));
            }
            (".popsection", []) => {
                object.current = self.pushed_sections.pop().ok_or("no section was pushed")?;
            }
            (".previous", []) => std::mem::swap(&mut object.current, &mut self.previous_section),
            (".globl" | ".global" | ".extern", [_, ..]) => object.exported.extend(names),
            (".weak", [_, ..]) => {
                object.exported.extend(names.clone());
                object.weak.extend(names);
            }
            (".type", [name, kind]) if kind.contains("function") => {
                object.functions.insert(unquote(name).to_owned());
            }
            (".equiv", [name, _]) if object.symbols.contains_key(unquote(name)) => {
                return Err(format!("`{name}` is already defined"));
            }
            (".set" | ".equ" | ".equiv", [name, value]) => object.assign(name, value, at)?,
            (".stack_usage", [bytes, name]) => {
                let bytes = u32::try_from(object.constant(bytes)?);
                let bytes = bytes.map_err(|_| "the stack usage is out of range")?;
                object.stack_usage.push(((*name).to_owned(), bytes));
            }
            (".error" | ".err", _) => return Err(format!("{word} {}", operands.join(", "))),
            (".warning", _) => object.warnings.push(AsmError::at(at, operands.join(", "))),
            // These describe the file to other tools, or relax checks that are kept here.
            (
                ".type"
                | ".size"
                | ".file"
                | ".loc"
                | ".ident"
                | ".hidden"
                | ".local"
                | ".addrsig"
                | ".addrsig_sym"
                | ".allow_invalid_repeat"
                | ".allow_invalid_operands"
                | ".allow_invalid_execution_mode"
                | ".error_on_invalid_operands"
                | ".error_on_invalid_execution_mode"
                | ".error_on_invalid_bundles",
                _,
            ) => {}
            _ if word.starts_with(".cfi_") => {}
            _ if self.bundle.is_some() => return Err(format!("`{word}` cannot be in a bundle")),
            _ => self.data(word, operands, at)?,
        }
        Ok(())
    }

    fn section(&mut self, name: &str, flags: &str) {
        self.previous_section = self.object.current;
        let is_code = name.starts_with(".text") || flags.contains('x');
        self.object.switch_to(name, is_code);
    }

    fn data(&mut self, word: &str, operands: &[&str], at: &Location) -> Result<(), String> {
        let object = &mut self.object;
        let optional = |index: usize| match operands.get(index) {
            None | Some(&"") => Ok(None),
            Some(text) => object.constant(text).map(Some),
        };
        match (word, operands) {
            (".align" | ".balign" | ".p2align", [amount] | [amount, _]) => {
                let amount = u32::try_from(object.constant(amount)?).unwrap_or(u32::MAX);
                let bytes = match word {
                    ".p2align" => 1_u32.unbounded_shl(amount),
                    _ => amount.max(1),
                };
                let fill = optional(1)?.unwrap_or(0);
                self.align(bytes, fill.to_le_bytes()[0], at)
            }
            (".space" | ".skip" | ".zero", [count] | [count, _]) => {
                let count = object.room_for(object.constant(count)?)? as usize;
                let fill = optional(1)?.unwrap_or(0).to_le_bytes()[0];
                object.emit(Item::Bytes(vec![fill; count]), at)
            }
            (".fill", [count, ..]) => {
                let (size, value) = (optional(1)?.unwrap_or(1), optional(2)?.unwrap_or(0));
                let count = object.room_for(object.constant(count)?)? as usize;
                let value = value.to_le_bytes();
                let pattern = usize::try_from(size)
                    .ok()
                    .and_then(|size| value.get(..size));
                let pattern = pattern.ok_or(".fill takes a size of 0 to 8")?;
                object.emit(Item::Bytes(pattern.repeat(count)), at)
            }
            (_, []) if datum(word, "0", object).is_some() => Ok(()),
            _ => {
                let unknown = || format!("unknown directive `{word}`, or wrong operands for it");
                operands.first().ok_or_else(unknown)?;
                operands.iter().try_for_each(|text| {
                    object.emit(datum(word, text, object).ok_or_else(unknown)??, at)
                })
            }
        }
    }

    fn align(&mut self, bytes: u32, fill: u8, at: &Location) -> Result<(), String> {
        if !bytes.is_power_of_two() || bytes > 1 << 15 {
            return Err("an alignment is a power of two, up to 32768 bytes".to_owned());
        }
        let section = self.object.section();
        section.alignment = section.alignment.max(bytes);
        let padding = section.size.next_multiple_of(bytes) - section.size;
        let nops = if section.is_code { padding / 4 } else { 0 };
        let filling = vec![fill; (padding - 4 * nops) as usize];
        if !filling.is_empty() {
            self.object.emit(Item::Bytes(filling), at)?;
        }
        (0..nops).try_for_each(|_| self.issue(vec![Instruction::new("nop", &[])?], at))
    }
}

/// One operand of a directive that lists values, or `None` if `word` is not such a directive.
fn datum(word: &str, text: &str, object: &Object) -> Option<Result<Item, String>> {
    let integer = |bytes| {
        Ok(Item::Integer {
            bytes,
            value: object.parse(text)?,
        })
    };
    let real = || {
        text.parse::<f32>()
            .map_err(|_| format!("`{text}` is not a number"))
    };
    let string = |end: &[u8]| match unquote(text) {
        inside if inside.len() < text.len() => Ok(Item::Bytes([&unescape(inside)?, end].concat())),
        _ => Err(format!("`{text}` is not a string")),
    };
    Some(match word {
        ".byte" => integer(1),
        ".half" if text.contains('.') && real().is_ok() => {
            real().map(|value| Item::Bytes(f16::from_f32(value).to_le_bytes().into()))
        }
        ".short" | ".half" | ".hword" | ".2byte" => integer(2),
        ".int" | ".long" | ".word" | ".4byte" => integer(4),
        ".quad" | ".8byte" => integer(8),
        ".float" | ".single" => real().map(|value| Item::Bytes(value.to_le_bytes().into())),
        ".ascii" => string(b""),
        ".asciz" | ".string" => string(b"\0"),
        _ => return None,
    })
}
