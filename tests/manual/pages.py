"""Reads the manual, and checks that what its text points to exists."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
MARKDOWN = MarkdownIt("commonmark").enable("table")
# A word in capitals, unless it is a variable that is set, stands for something of the reader's.
PLACEHOLDER = re.compile(r"\b[A-Z]{3,}\b(?!=)")
# The standard library's names, and CMake's targets.
FOREIGN = ("mem::", "std::", "u32::", "tilefeed::static", "tilefeed::tilefeed")


@dataclass
class Block:
    language: str
    file: str | None  # The fence's second word: the examples after it find the block there.
    text: str
    line: int  # That of the opening fence.
    section: str  # The anchor of the heading above it.


@dataclass
class Page:
    path: Path
    anchors: list[str] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    links: list[tuple[int, str]] = field(default_factory=list)
    spans: list[tuple[int, str]] = field(default_factory=list)

    def at(self, line: int, problem: str) -> str:
        return f"{self.path.name}:{line}: {problem}"


def read(path: Path) -> Page:
    page, line, is_heading = Page(path), 0, False
    for token in MARKDOWN.parse(path.read_text()):
        line = token.map[0] + 1 if token.map else line
        if token.type in ("fence", "code_block"):
            language, file, *_ = *token.info.split(), None, None
            section = page.anchors[-1] if page.anchors else ""
            page.blocks.append(Block(language or "", file, token.content, line, section))
        elif is_heading:
            page.anchors.append(anchor("".join(part.content for part in token.children)))
        for part in token.children or []:
            if part.type in ("link_open", "image"):
                page.links.append((line, part.attrs.get("href") or part.attrs["src"]))
            elif part.type == "code_inline":
                page.spans.append((line, part.content))
        is_heading = token.type == "heading_open"
    return page


def read_all(root: Path = ROOT) -> list[Page]:
    return [read(path) for path in [root / "README.md", *sorted(root.glob("docs/**/*.md"))]]


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def table(text: str, header: str) -> Iterator[list[str]]:
    """The cells of each row of the table whose first line starts with `header`."""
    lines = text[text.index(f"\n{header}") + 1 :].partition("\n\n")[0].splitlines()
    return ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:])


def check_links(pages: list[Page]) -> Iterator[str]:
    """The first page is the README, which has to list all the others."""
    anchors = {page.path: page.anchors for page in pages}
    unlisted = {page.path for page in pages[1:]}
    for page in pages:
        for name in sorted({name for name in page.anchors if page.anchors.count(name) > 1}):
            yield page.at(1, f"two headings have the anchor #{name}")
        for line, link in page.links:
            url = urlsplit(link)
            if url.scheme:
                continue
            target = (page.path.parent / url.path).resolve() if url.path else page.path
            if not target.exists():
                yield page.at(line, f"{link} leads to no file")
            elif url.fragment and url.fragment not in anchors.get(target, []):
                yield page.at(line, f"{link} leads to no heading")
            if page is pages[0]:
                unlisted.discard(target)
    yield from (f"README.md does not list {path.name}" for path in sorted(unlisted))


def check_names(page: Page) -> Iterator[str]:
    """Paths of the repository, tilefeed's variables and Rust's items, wherever they are quoted."""
    for line, span in page.spans + [(block.line, block.text) for block in page.blocks]:
        for variable in re.findall(r"\bTILEFEED_\w+", span):
            if not is_in_source(variable):
                yield page.at(line, f"nothing reads {variable}")
    for line, span in page.spans:
        if is_lost_path(span):
            yield page.at(line, f"there is no {span}")
        item = re.match(r"(?:tilefeed::)?([A-Za-z]\w*(?:::\w+)+)", span)
        if item and not span.startswith(FOREIGN) and not is_public(item[1]):
            yield page.at(line, f"{item[1]} is not in the recorded Rust interface")


def is_lost_path(word: str) -> bool:
    top = re.fullmatch(r"([\w.-]+)/[\w./-]+", word)
    if not top or top[1] in ("target", ".", "..") or PLACEHOLDER.search(word):
        return False
    return (ROOT / top[1]).is_dir() and not (ROOT / word).exists()


@cache
def is_in_source(word: str, folder: Path = ROOT) -> bool:
    search = ["git", "grep", "--quiet", "-F", "-e", word, "--", ".", ":!*.md", ":!tests/manual"]
    return subprocess.run(search, cwd=folder).returncode == 0


def is_public(path: str) -> bool:
    # The list has each item under its shortest path, which need not be the manual's.
    owner, name = path.split("::")[-2:]
    wanted = rf"\b{owner}(<.*?>)?::{name}\b" if owner[0].isupper() else rf"[ :]{name}\b"
    return re.search(wanted, recorded_interface()) is not None


@cache
def recorded_interface() -> str:
    return (ROOT / "tests/compat/interfaces/recorded/rust.txt").read_text()
