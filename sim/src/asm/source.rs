//! Finding and reading the files of a program.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io, sync::Arc};

use crate::{AsmError, Location};

const ARCHITECTURE: &str = include_str!("../../include/architecture.h");

/// The headers that real files expect from the Poplar SDK.
const BUILT_IN: [(&str, &str); 4] = [
    ("poplar/TileConstants.hpp", ARCHITECTURE),
    ("arch/gc_tile_defines.h", ARCHITECTURE),
    (
        "poplar/AvailableVTypes.h",
        include_str!("../../include/vector_layouts.h"),
    ),
    (
        "poplar/StackSizeDefs.hpp",
        include_str!("../../include/stack_sizes.h"),
    ),
];

/// A line of text, and where it came from.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub text: String,
    pub at: Location,
}

/// Something to assemble.
#[derive(Clone, Debug)]
pub(super) enum Input {
    File(PathBuf),
    Text { name: String, text: String },
}

pub(super) struct Source {
    pub name: Arc<str>,
    pub text: String,
}

impl Input {
    pub(super) fn open(&self) -> Result<Source, AsmError> {
        match self {
            Self::File(path) => Source::read(path).map_err(|error| {
                AsmError::general(format!("cannot read {}: {error}", path.display()))
            }),
            Self::Text { name, text } => Ok(Source::new(name, text)),
        }
    }
}

impl Source {
    pub(super) fn new(name: &str, text: &str) -> Self {
        Self {
            name: name.into(),
            text: text.strip_prefix('\u{feff}').unwrap_or(text).to_owned(),
        }
    }

    /// Bytes that are not UTF-8 do no harm in a comment, and anywhere else are a syntax error.
    fn read(path: &Path) -> io::Result<Self> {
        let bytes = fs::read(path)?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(Self::new(&path.to_string_lossy(), &text))
    }

    pub(super) fn line(&self, line: u32) -> Location {
        Location {
            file: self.name.clone(),
            line,
            expanded_from: None,
        }
    }
}

/// Where included files are looked for.
#[derive(Clone, Debug, Default)]
pub(super) struct Sources {
    pub headers: HashMap<String, String>,
    pub folders: Vec<PathBuf>,
}

impl Sources {
    /// Finds the file that the line at `from` includes.
    pub(super) fn find(&self, name: &str, from: &Location) -> Result<Source, AsmError> {
        if let Some(text) = self.headers.get(name) {
            return Ok(Source::new(name, text));
        }
        let includer = Path::new(from.file());
        let beside = includer.parent().filter(|_| includer.is_file());
        let folders = self.folders.iter().map(PathBuf::as_path);
        for path in beside.into_iter().chain(folders).map(|f| f.join(name)) {
            if path.is_file() {
                return Source::read(&path).map_err(|error| {
                    AsmError::at(from, format!("cannot read {}: {error}", path.display()))
                });
            }
        }
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == name);
        built_in
            .map(|(_, text)| Source::new(name, text))
            .ok_or_else(|| AsmError::at(from, format!("cannot find `{name}` to include")))
    }
}
