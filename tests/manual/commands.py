"""The manual's shell commands: which are not run, and what is checked of those instead."""

import argparse
import json
import os
import re
import shlex
import subprocess
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pages import ROOT, Block, Page, is_in_source, is_lost_path

# They name nothing of this repository's but its paths.
FOREIGN = {"apt", "apt-get", "export", "maturin", "micromamba", "pip", "pytest"}


def lines_of(block: Block) -> Iterator[tuple[int, str]]:
    """Each command with its continuations, and the page's line on which it starts."""
    for found in re.finditer(r"^[^#\n](?:\\\n|.)*", block.text, re.MULTILINE):
        yield block.line + 1 + block.text.count("\n", 0, found.start()), found[0]


class NotRun:
    """The list in not-run.toml."""

    def __init__(self, text: str):
        self.reasons = {
            entry: group["reason"]
            for group in tomllib.loads(text)["group"]
            for entry in group["commands"]
        }
        self.unused = set(self.reasons)

    def reason(self, page: Page, block: Block, command: str) -> str | None:
        for entry, reason in self.reasons.items():
            section, words = entry.split(": ", 1)
            if section == f"{page.path.name}#{block.section}" and words in command:
                self.unused.discard(entry)
                return reason
        return None


def check(line: str, tilefeed: Path | None) -> Iterator[str]:
    """Checks a command without running it. The flags of `tilefeed` need that program."""
    for command in line.replace("\\\n", " ").split("&&"):
        words = shlex.split(command, comments=True)
        while words and (re.match(r"\w+=", words[0]) or words[0] == "sudo"):
            del words[0]
        if not words:
            continue
        yield from (f"there is no {word}" for word in words if is_lost_path(word))
        if words[0] in ("compute-sanitizer", "mpirun"):
            words = words[words.index("tilefeed") :]
        elif words[0] == "python":
            del words[0]
        program, *args = words
        if program == "tilefeed":
            yield from check_tilefeed(args, tilefeed) if tilefeed else []
        elif program == "cargo":
            yield from check_cargo(args)
        elif (ROOT / program).is_file():
            yield from check_script(ROOT / program, args)
        elif program not in FOREIGN:
            yield f"{program} is neither run nor known"


def check_tilefeed(args: list[str], tilefeed: Path) -> Iterator[str]:
    # The flags and values before `--help` are parsed first.
    ran = subprocess.run([tilefeed, *args, "--help"], capture_output=True, text=True)
    if ran.returncode:
        yield ran.stderr.partition("\n")[0]


def check_script(script: Path, args: list[str]) -> Iterator[str]:
    if script.suffix != ".py" and not os.access(script, os.X_OK):
        yield f"{script.name} is not executable"
    # The arguments of a script in .ci are its steps.
    named = [arg for arg in args if arg.startswith("--") or script.parent.name == ".ci"]
    for arg in named:
        if not arg.isupper() and arg.partition("=")[0] not in script.read_text():
            yield f"{script.name} does not know {arg}"


def check_cargo(args: list[str]) -> Iterator[str]:
    ours, theirs = split_at("--", args)
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("verb")
    parser.add_argument("filters", nargs="*")
    for option in ("-p", "--path", "--features", "--bench", "--example", "--test"):
        parser.add_argument(option)
    for flag in ("--lib", "--locked", "--no-run", "--open", "--release", "--workspace"):
        parser.add_argument(flag, action="store_true")
    options, unknown = parser.parse_known_intermixed_args(ours)
    yield from (f"cargo is given {arg}, which this check does not know" for arg in unknown)

    chosen = packages(options)
    if not chosen:
        yield f"there is no package {options.p or options.path}"
        return
    for feature in options.features.split(",") if options.features else []:
        if not any(feature in package["features"] for package in chosen):
            yield f"there is no feature {feature}"
    for kind in ("bench", "example", "test"):
        name = getattr(options, kind)
        targets = [target for package in chosen for target in package["targets"]]
        if name and not any(t["name"] == name and kind in t["kind"] for t in targets):
            yield f"there is no {kind} {name}"

    if options.verb == "test":
        names = options.filters + [arg for arg in theirs if not arg.startswith("-")]
        wanted = [name.strip(":").split("::")[-1] for name in names]
    elif options.verb == "bench":
        flags = [arg[2:].partition("=")[0] for arg in theirs if arg.startswith("--")]
        criterion = ("measurement-time", "warm-up-time")
        wanted = [flag for flag in flags if flag not in criterion]
    else:
        return
    folders = [Path(package["manifest_path"]).parent for package in chosen]
    for word in wanted:
        spellings = (word, word.replace("-", "_"))
        if not any(is_in_source(it, folder) for it in spellings for folder in folders):
            yield f"{word} is nowhere in the package's source"


def split_at(mark: str, words: list[str]) -> tuple[list[str], list[str]]:
    at = words.index(mark) if mark in words else len(words)
    return words[:at], words[at + 1 :]


def packages(options: argparse.Namespace) -> list[dict]:
    def is_chosen(package: dict) -> bool:
        if options.p:
            return package["name"] == options.p
        if options.path:
            return Path(package["manifest_path"]).parent == ROOT / options.path
        return options.workspace or package["id"] in workspace()["workspace_default_members"]

    return list(filter(is_chosen, workspace()["packages"]))


@cache
def workspace() -> dict:
    metadata = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    return json.loads(subprocess.check_output(metadata, cwd=ROOT))
