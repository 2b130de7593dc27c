"""Holds README.md and docs/ to the code. `.ci/manual` builds what this needs, and runs it."""

import argparse
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

import architecture
import commands
import headline
import pages

import examples

RUN = {"c", "console", "python", "rust", "sh"}


def check_blocks(
    page: pages.Page, not_run: commands.NotRun, tilefeed: Path | None
) -> Iterator[str]:
    """Every block is run, or is a file that another uses, or is listed, or is not code."""
    for block in page.blocks:
        if block.language == "sh":
            for line, command in commands.lines_of(block):
                if reason := not_run.reason(page, block, command):
                    print(page.at(line, f"not run: {reason}"))
                    yield from (page.at(line, it) for it in commands.check(command, tilefeed))
        elif block.language == "toml":
            try:
                tomllib.loads(block.text)
            except tomllib.TOMLDecodeError as error:
                yield page.at(block.line, str(error))
        elif block.language not in RUN | {"text"} and not is_used(block, page):
            yield page.at(
                block.line, f"nothing covers a block of {block.language or 'no language'}"
            )


def is_used(block: pages.Block, page: pages.Page) -> bool:
    later = (it for it in page.blocks if it.line > block.line and it.language in RUN)
    return block.file is not None and any(block.file in it.text for it in later)


def check_text(
    manual: list[pages.Page], not_run: commands.NotRun, tilefeed: Path | None
) -> Iterator[str]:
    yield from pages.check_links(manual)
    for page in manual:
        yield from pages.check_names(page)
        yield from check_blocks(page, not_run, tilefeed)
        for line, span in page.spans:
            is_command = span.startswith(("cargo ", ".ci/", "pytest ", "tilefeed "))
            if is_command and not pages.PLACEHOLDER.search(span):
                yield from (page.at(line, it) for it in commands.check(span, tilefeed))
    yield from (f"not-run.toml: no command fits {entry}" for entry in sorted(not_run.unused))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--run",
        nargs=3,
        type=Path,
        metavar=("ARTIFACTS", "PREFIX", "PYTHON"),
        help="run the examples too: cargo's JSON messages, the C library's prefix, and a Python",
    )
    parser.add_argument("--only", nargs="+", metavar="PAGE", help="run only these pages' examples")
    options = parser.parse_args()
    build = options.run and examples.Build(*(path.absolute() for path in options.run))

    manual = pages.read_all()
    not_run = commands.NotRun(Path(__file__).with_name("not-run.toml").read_text())
    problems = [*check_text(manual, not_run, build and build.tilefeed)]
    problems += [*architecture.check(pages.ROOT), *headline.check(pages.ROOT)]
    if build:
        chosen = [page for page in manual if not options.only or page.path.name in options.only]
        # Beside the build, since /tmp may have no direct I/O.
        with tempfile.TemporaryDirectory(dir=build.artifacts.parent) as work:
            problems += examples.run(chosen, not_run, build, Path(work))
    if problems:
        sys.exit("\n".join(f"error: {problem}" for problem in problems))
    print(f"{len(manual)} pages and {sum(len(page.blocks) for page in manual)} blocks are in order")


if __name__ == "__main__":
    main()
