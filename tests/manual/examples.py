"""Runs the manual's examples.

Each page becomes a shell script, which takes its blocks in order in a folder of its own. All Rust
blocks become one program, with a function for each page, in which a block sees the variables of
those above it. Every generated file keeps the page's line numbers, so errors point into the page.
"""

import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import commands
import fixtures
from pages import Block, Page

SECONDS_MAX = 300
C_HEADERS = ["-include", "stdio.h", "-include", "tilefeed.h"]
C_FLAGS = ["-std=c11", "-Wall", "-Werror", "-fsanitize=address,undefined"]
# The README's first command, without its release build, and so on a smaller table.
DEMO = ("cargo run --release -- demo", "tilefeed demo --rows 10000")


@dataclass
class Build:
    """What the examples run on."""

    artifacts: Path  # The messages of `cargo build --message-format json`.
    prefix: Path  # Where the C library is installed.
    python: Path  # One that has the wheel, PyTorch and transformers.

    def artifact(self, name: str, kind: str) -> Path:
        for message in map(json.loads, self.artifacts.read_text().splitlines()):
            target = message.get("target", {})
            if "filenames" in message and target["name"] == name and kind in target["kind"]:
                return Path(message["filenames"][0])
        raise LookupError(f"the build has no {kind} {name}")

    @property
    def tilefeed(self) -> Path:
        return self.artifact("tilefeed", "bin")


class Lines:
    """A file whose text is put at given lines."""

    def __init__(self, first: str = ""):
        self.text = first

    def put(self, line: int, text: str) -> None:
        self.text += "\n" * max(line - 1 - self.text.count("\n"), 0) + text


def name_of(page: Page) -> str:
    return page.path.stem.lower().replace("-", "_") + "_md"


def rust_blocks(page: Page) -> list[Block]:
    return [block for block in page.blocks if block.language == "rust"]


def rust_module(page: Page) -> str:
    module = Lines("pub fn run() -> Result<(), Box<dyn std::error::Error>> {")
    for block in rust_blocks(page):
        call = "main()?;" if "fn main(" in block.text else ""
        module.put(block.line, "{\n" + block.text + call)
    return module.text + "}" * len(rust_blocks(page)) + "Ok(()) }\n"


def compile_rust(pages: list[Page], build: Build, work: Path) -> subprocess.Popen:
    modules = {name_of(page): rust_module(page) for page in pages if rust_blocks(page)}
    for name, text in modules.items():
        (work / f"{name}.rs").write_text(text)
    arms = "".join(f'"{name}" => {name}::run().unwrap(),' for name in modules)
    (work / "examples.rs").write_text(
        "".join(f"mod {name};" for name in modules)
        + f"fn main() {{ match &*std::env::args().nth(1).unwrap() {{ {arms} _ => panic!() }} }}"
    )
    # Only the facade is offered, as it is to a user. proptest's types are in its interface.
    rustc = ["rustc", "--edition=2024", "-Dwarnings", "-Aunused-variables", "examples.rs"]
    for name in ("tilefeed", "proptest"):
        library = build.artifact(name, "lib")
        rustc += ["--extern", f"{name}={library}", "-L", f"dependency={library.parent}"]
    rustc += ["-L", f"dependency={build.tilefeed.parent / 'deps'}"]
    return subprocess.Popen(rustc, cwd=work)


def script(page: Page, not_run: commands.NotRun, work: Path) -> str:
    """Empty if the page has nothing to run."""
    lines = Lines()
    for block in page.blocks:
        source = work / f"{name_of(page)}_{block.line}"
        source.write_text("\n" * block.line + block.text)
        steps = []
        if block.file:
            steps.append(f"tail -n +{block.line + 1} {source} >{shlex.quote(block.file)}")
        if block.language == "sh":
            for line, command in commands.lines_of(block):
                if not not_run.reason(page, block, command):
                    # Without `eval`, `set -e` would pass over a failure before `&&`.
                    lines.put(line, f"eval {shlex.quote(command.replace(*DEMO))}\n")
        elif block.language == "console":
            command, output = block.text.removeprefix("$ ").split("\n", 1)
            source.write_text(output)
            steps.append(f"{command} | diff {source} -")
        elif block.language == "python":
            steps.append(f"python {source}")
        elif block.language == "c":
            flags = C_FLAGS
            if "main(" not in block.text:
                source.write_text("int main(void) {" + source.read_text() + "}")
                flags = C_FLAGS + C_HEADERS
            library = "$(pkg-config --cflags --libs tilefeed)"
            steps += [f"cc {shlex.join(flags)} -x c {source} {library} -o example", "./example"]
        elif block in rust_blocks(page)[-1:]:
            steps.append(f"{work / 'examples'} {name_of(page)}")
        if steps:
            lines.put(block.line, "; ".join(steps) + "\n")
    return lines.text and f"PS4='+ {page.path.name}:$LINENO: '; set -euxo pipefail; {lines.text}"


def run(pages: list[Page], not_run: commands.NotRun, build: Build, work: Path) -> Iterator[str]:
    rustc = compile_rust(pages, build, work)
    (work / "fixtures").mkdir()
    fixtures.make(work / "fixtures", build.tilefeed)
    if rustc.wait():
        yield "the Rust examples do not compile; rustc's lines are those of the pages"
        return

    # Only these two, since the folders that hold them have other programs of the same names.
    (work / "bin").mkdir()
    (work / "bin/tilefeed").symlink_to(build.tilefeed)
    (work / "bin/python").write_text(f'#!/bin/sh\nexec {shlex.quote(str(build.python))} "$@"\n')
    (work / "bin/python").chmod(0o755)
    environment = os.environ | {
        "PATH": f"{work / 'bin'}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": f"{build.prefix}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{build.prefix}/lib",
        "HF_HUB_OFFLINE": "1",
        "TMPDIR": str(work),
    }

    def run_page(page: Page, text: str) -> str | None:
        folder = shutil.copytree(work / "fixtures", work / name_of(page), symlinks=True)
        start = time.monotonic()
        ran = subprocess.run(
            ["timeout", str(SECONDS_MAX), "bash", "-c", text],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(f"ran {page.path.name} in {time.monotonic() - start:.1f} s", flush=True)
        if ran.returncode:
            end = "\n".join(ran.stdout.splitlines()[-15:])
            return f"{page.path.name} ended with status {ran.returncode}:\n{end}"
        return None

    scripts = [(page, text) for page in pages if (text := script(page, not_run, work))]
    # Importing PyTorch is the longest wait, so it starts first.
    scripts.sort(key=lambda it: "python" not in it[1])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield from filter(None, pool.map(lambda it: run_page(*it), scripts))
