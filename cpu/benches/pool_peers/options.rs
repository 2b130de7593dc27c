//! Which cases to run.

use std::thread;

use tilefeed_cpu::Codec;

use crate::{common::Result, memory::CAPACITY};

#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub(crate) name: &'static str,
    pub(crate) bytes: usize,
    pub(crate) huge: bool,
}

/// In a core's second-level cache, in the last level, and in neither. Huge pages stay once they are
/// made, so that table comes last.
const TABLES: [Table; 4] = [
    Table::new("256KiB", 256 << 10, false),
    Table::new("8MiB", 8 << 20, false),
    Table::new("1GiB", CAPACITY, false),
    Table::new("1GiB-huge", CAPACITY, true),
];

impl Table {
    const fn new(name: &'static str, bytes: usize, huge: bool) -> Self {
        Self { name, bytes, huge }
    }
}

pub(crate) struct Options {
    pub(crate) tables: Vec<Table>,
    /// A quantised one stands for each peer's own layout of int8.
    pub(crate) codecs: Vec<Codec>,
    pub(crate) widths: Vec<usize>,
    pub(crate) threads: Vec<usize>,
    /// The mean length.
    pub(crate) bag: u32,
}

impl Options {
    pub(crate) fn parse(arguments: impl Iterator<Item = String>) -> Result<Self> {
        let mut options = Self {
            tables: TABLES.into(),
            codecs: vec![Codec::F32, Codec::F16, Codec::Int8Fused],
            widths: vec![32, 64, 128, 256],
            threads: vec![1, 2],
            bag: 32,
        };
        for argument in arguments {
            let set = argument
                .split_once('=')
                .and_then(|(key, list)| options.set(key, list));
            set.ok_or(format!(
                "cannot use `{argument}`; the defaults are tables=256KiB,8MiB,1GiB,1GiB-huge \
                 types=f32,f16,int8 widths=32,64,128,256 threads=1,2 bag=32"
            ))?;
        }
        options.tables.sort_by_key(|table| table.huge);
        Ok(options)
    }

    fn set(&mut self, key: &str, list: &str) -> Option<()> {
        let table = |name| TABLES.into_iter().find(|table| table.name == name);
        let codec = |name| match name {
            "f32" => Some(Codec::F32),
            "f16" => Some(Codec::F16),
            "int8" => Some(Codec::Int8Fused),
            _ => None,
        };
        let number = |word: &str| word.parse().ok().filter(|n| (1..=4096usize).contains(n));
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = |word| number(word).filter(|&count| count <= cores);
        let words = list.split(',');
        match key {
            "tables" => self.tables = words.map(table).collect::<Option<_>>()?,
            "types" => self.codecs = words.map(codec).collect::<Option<_>>()?,
            "widths" => self.widths = words.map(number).collect::<Option<_>>()?,
            "threads" => self.threads = words.map(threads).collect::<Option<_>>()?,
            "bag" => self.bag = number(list)?.try_into().ok()?,
            _ => return None,
        }
        Some(())
    }
}
