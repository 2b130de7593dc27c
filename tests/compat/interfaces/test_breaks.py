"""Each check tells a break from an addition, and both from a change that no user can see."""

import subprocess

import list_c
import list_commands
import list_python
import list_rust
import pytest
from main import HERE, compare, settle

BREAKS, ADDS, NOTHING = "breaks", "adds", "nothing"

RUST = """
mod inner {
    #[derive(Clone)]
    pub struct Table { pub rows: u64, cache: Box<u8> }
    impl Table { pub fn get(&self, id: u64) -> Option<f32> { None } }
}
pub use inner::Table;
pub enum Mode { Sum }
#[non_exhaustive] pub enum Error { Io }
pub struct Point { pub x: u8 }
pub trait Device { fn run(&self); }
fn private() {}
"""

C = """
#include <stddef.h>
#include <stdint.h>
#define LIB_SUM 1
typedef struct lib_input { uint32_t len; uint32_t kind; } lib_input;
typedef struct lib_options { size_t size; lib_input input; } lib_options;
int32_t lib_open(const char *path, const struct lib_options *options);
"""

PYTHON = """
from typing import Literal
_Mode = Literal["sum", "max"]
class Table:
    def get(self, ids, offsets=None, *, mode: _Mode = "sum") -> list: ...
    def _private(self): ...
def open(path): ...
"""

HELP = """Usage: tilefeed [OPTIONS] <LOG>

Arguments:
  <LOG>  Queries

Options:
  -o, --output <FILE>  Where to write
      --mode <MODE>
          How to pool

          [default: sum]
          [possible values: sum, max]
"""


def rust(folder, text):
    flags = ["--crate-name=lib", "--edition=2024", "-Zunstable-options", "--output-format=json"]
    command = [HERE / "rustdoc", "-", *flags, "-o", folder]
    subprocess.run(command, input=text.encode(), check=True)
    return list_rust.lines(folder, "lib")


def c(folder, text):
    (folder / "lib.h").write_text(text)
    return list_c.lines([folder / "lib.h"])


def python(folder, text):
    (folder / "lib").mkdir(exist_ok=True)
    (folder / "lib/__init__.py").write_text(text)
    return list_python.lines(folder, "lib")


def commands(folder, text):
    (folder / "program").write_text(f"#!/bin/sh\ncat <<'END'\n{text}END\n")
    (folder / "program").chmod(0o755)
    return list_commands.lines(folder / "program")


SOURCES = {rust: RUST, c: C, python: PYTHON, commands: HELP}
CHANGES = [
    (rust, "pub fn get", "fn get", BREAKS),
    (rust, "id: u64", "id: u32", BREAKS),
    (rust, "&self, id", "&mut self, id", BREAKS),
    (rust, "Box<u8>", "std::rc::Rc<u8>", BREAKS),
    (rust, "#[derive(Clone)]", "", BREAKS),
    (rust, "{ Sum }", "{ Sum, Max }", BREAKS),
    (rust, "pub x: u8", "pub x: u8, pub y: u8", BREAKS),
    (rust, "run(&self);", "run(&self); fn stop(&self);", BREAKS),
    (rust, "run(&self);", "run(&self); fn stop<T>(&self) {}", BREAKS),
    (rust, "run(&self);", "run(&self); fn stop(&self) {}", ADDS),
    (rust, "{ Io }", "{ Io, Full }", ADDS),
    (rust, "Clone", "Clone, Debug", ADDS),
    (rust, "fn private", "pub fn private", ADDS),
    (rust, "inner", "moved", NOTHING),
    (rust, "id: u64", "row: u64", NOTHING),
    (c, "LIB_SUM 1", "LIB_SUM 2", BREAKS),
    (c, "const char", "char", BREAKS),
    (c, "uint32_t len; uint32_t kind;", "uint32_t kind; uint32_t len;", BREAKS),
    (c, "uint32_t kind;", "uint32_t kind; uint32_t more;", BREAKS),
    (c, "size_t size;", "size_t size; size_t more;", BREAKS),
    (c, "lib_input input;", "lib_input input; size_t more;", ADDS),
    (c, "int32_t lib_open", "void lib_close(void); int32_t lib_open", ADDS),
    (c, "*path", "*name", NOTHING),
    (python, "def open", "def _open", BREAKS),
    (python, "(path)", "(file)", BREAKS),
    (python, "offsets=None", "weights=None, offsets=None", BREAKS),
    (python, '= "sum"', '= "max"', BREAKS),
    (python, ', "max"', "", BREAKS),
    (python, "(path)", "(path, *, io)", BREAKS),
    (python, "(path)", "(path, *, io=None)", ADDS),
    (python, '"max"', '"mean", "max"', ADDS),
    (python, "_private(self)", "_other(self, more)", NOTHING),
    (commands, "--output", "--out", BREAKS),
    (commands, "-o, ", "    ", BREAKS),
    (commands, "default: sum", "default: max", BREAKS),
    (commands, "sum, max", "sum", BREAKS),
    (commands, "] <LOG>", "] --output <FILE> <LOG>", BREAKS),
    (commands, "sum, max", "sum, mean, max", ADDS),
    (commands, "Options:", "Options:\n      --json  As JSON", ADDS),
    (commands, "<FILE>  Where to write", "<PATH>  The output", NOTHING),
]


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return {listing: listing(tmp_path_factory.mktemp("lib"), it) for listing, it in SOURCES.items()}


@pytest.mark.parametrize(("listing", "old", "new", "verdict"), CHANGES)
def test_a_change_gets_its_verdict(tmp_path, before, listing, old, new, verdict):
    source = SOURCES[listing]
    assert old in source
    broken, added = compare(before[listing], listing(tmp_path, source.replace(old, new)))
    assert (BREAKS if broken else ADDS if added else NOTHING) == verdict


def test_a_type_that_cannot_be_named_is_refused(tmp_path):
    hidden = "mod secret { pub struct Key; impl Key { pub fn get() {} } pub trait Seal {} }"
    rust(tmp_path, RUST + hidden + "pub trait Sealed: secret::Seal {}")
    with pytest.raises(ValueError, match="cannot be named: lib::secret::Key"):
        rust(tmp_path, RUST + hidden + "pub fn key() -> secret::Key { secret::Key }")


def test_any_difference_fails_until_it_is_recorded(tmp_path, capsys):
    path = tmp_path / "rust.txt"
    assert settle(path, ["fn a()"], record=True)
    for found, words in [(["fn a()", "fn b()"], "not recorded: fn b()"), ([], "BREAKS fn a()")]:
        assert not settle(path, found, record=False)
        assert words in capsys.readouterr().out
        assert settle(path, found, record=True) and settle(path, found, record=False)
