//! One assembled file: sections with no address yet, and symbols.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::expr::{self, Dialect, Expr, Scope, Value};
use super::instruction::Instruction;
use super::text::{is_symbol_char, take_while, unquote};
use crate::target::{MEMORY_END, MEMORY_START};
use crate::{AsmError, Location};

const TILE_BYTES: u32 = MEMORY_END - MEMORY_START;

/// A file may hold more than a tile does, since the linker leaves out the sections not needed.
const MAX_FILE_BYTES: u32 = 4 * TILE_BYTES;

pub(super) struct Section {
    pub name: String,
    pub is_code: bool,
    pub alignment: u32,
    pub size: u32,
    /// Each with its offset.
    pub items: Vec<(u32, Item, Location)>,
}

pub(super) enum Item {
    /// One instruction, or the two of a bundle.
    Issue(Vec<Instruction>),
    Bytes(Vec<u8>),
    Integer {
        bytes: u32,
        value: Expr,
    },
}

impl Item {
    pub(super) fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Issue(halves) => halves.iter().flat_map(Instruction::expressions).collect(),
            Self::Bytes(_) => Vec::new(),
            Self::Integer { value, .. } => vec![value],
        }
    }
}

pub(super) struct Symbol {
    pub value: Expr,
    pub is_label: bool,
    pub at: Location,
}

#[derive(Default)]
pub(super) struct Object {
    pub sections: Vec<Section>,
    pub current: usize,
    pub symbols: HashMap<Rc<str>, Symbol>,
    /// The names given to `.globl`, `.weak` or `.extern`.
    pub exported: HashSet<String>,
    pub weak: HashSet<String>,
    pub functions: HashSet<String>,
    pub stack_usage: Vec<(String, u32)>,
    pub warnings: Vec<AsmError>,
    /// How many times each numeric label has been defined.
    numeric_labels: HashMap<String, usize>,
    section_indices: HashMap<String, usize>,
    /// The size of all sections together.
    bytes: u32,
}

impl Object {
    /// Goes on in the section `name`, which is made if it is new.
    pub(super) fn switch_to(&mut self, name: &str, is_code: bool) {
        let known = self.section_indices.entry(name.to_owned());
        self.current = *known.or_insert_with(|| {
            self.sections.push(Section {
                name: name.to_owned(),
                is_code,
                // So that where a section lands never moves the body of a `rpt` off its boundary.
                alignment: 8,
                size: 0,
                items: Vec::new(),
            });
            self.sections.len() - 1
        });
    }

    pub(super) fn section(&mut self) -> &mut Section {
        &mut self.sections[self.current]
    }

    /// Checks that `bytes` more could fit in a tile, before anything that large is allocated.
    pub(super) fn room_for(&self, bytes: i64) -> Result<u32, String> {
        let section = &self.sections[self.current];
        let room = (TILE_BYTES - section.size).min(MAX_FILE_BYTES - self.bytes);
        let fitting = u32::try_from(bytes).ok().filter(|&bytes| bytes <= room);
        fitting.ok_or_else(|| format!("{bytes} more bytes of {} cannot fit a tile", section.name))
    }

    pub(super) fn emit(&mut self, item: Item, at: &Location) -> Result<(), String> {
        let bytes = match &item {
            Item::Issue(halves) => 4 * halves.len(),
            Item::Bytes(bytes) => bytes.len(),
            Item::Integer { bytes, .. } => *bytes as usize,
        };
        let bytes = self.room_for(i64::try_from(bytes).unwrap_or(i64::MAX))?;
        let section = self.section();
        section.items.push((section.size, item, at.clone()));
        section.size += bytes;
        self.bytes += bytes;
        Ok(())
    }

    pub(super) fn define_label(&mut self, name: &str, at: &Location) -> Result<(), String> {
        let mut name = name.to_owned();
        if name.bytes().all(|c| c.is_ascii_digit()) {
            let count = self.numeric_labels.entry(name.clone()).or_default();
            *count += 1;
            name = format!("{name}:{count}");
        }
        self.define(&name, self.here(), true, at)
    }

    pub(super) fn assign(&mut self, name: &str, text: &str, at: &Location) -> Result<(), String> {
        if name == "." {
            return Err("`.` cannot be assigned; use .space or .align".to_owned());
        }
        let is_plain = name.starts_with(|c: char| !c.is_ascii_digit() && c != '$')
            && name.chars().all(is_symbol_char);
        if !is_plain && unquote(name) == name {
            return Err(format!("`{name}` is not the name of a symbol"));
        }
        let value = self.parse(text)?;
        let value = value.constant(self).map_or(value, Expr::Number);
        self.define(unquote(name), value, false, at)
    }

    fn define(
        &mut self,
        name: &str,
        value: Expr,
        is_label: bool,
        at: &Location,
    ) -> Result<(), String> {
        if let Some(old) = self
            .symbols
            .get(name)
            .filter(|old| old.is_label || is_label)
        {
            return Err(format!("`{name}` is already defined at {}", old.at));
        }
        let symbol = Symbol {
            value,
            is_label,
            at: at.clone(),
        };
        self.symbols.insert(name.into(), symbol);
        Ok(())
    }

    fn here(&self) -> Expr {
        Expr::Label(self.current, self.sections[self.current].size)
    }

    /// Parses an expression here. An assigned symbol may change later, so its value is taken now.
    pub(super) fn parse(&self, text: &str) -> Result<Expr, String> {
        expr::parse(text, Dialect::Assembler, &|name| {
            let (number, direction) = take_while(name, |c| c.is_ascii_digit());
            let defined = self.numeric_labels.get(number).copied().unwrap_or(0);
            Ok(
                match (number.is_empty(), direction, self.symbols.get(name)) {
                    (true, ".", _) => self.here(),
                    (false, "b", _) if defined == 0 => {
                        return Err(format!("no label `{number}` precedes `{name}`"));
                    }
                    (false, "b", _) => Expr::Symbol(format!("{number}:{defined}").into()),
                    (false, "f", _) => Expr::Symbol(format!("{number}:{}", defined + 1).into()),
                    (.., Some(symbol)) if !symbol.is_label => symbol.value.clone(),
                    _ => Expr::Symbol(name.into()),
                },
            )
        })
    }

    pub(super) fn constant(&self, text: &str) -> Result<i64, String> {
        self.parse(text)?.constant(self)
    }
}

impl Scope for Object {
    fn symbol(&self, name: &str, visited: &mut usize) -> Result<Value, String> {
        let symbol = self.symbols.get(name);
        let symbol = symbol.ok_or_else(|| expr::undefined(name))?;
        symbol.value.value(self, visited)
    }
}
