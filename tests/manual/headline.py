"""Draws docs/chart.svg from the table of targets in docs/performance.md.

That table's figures, which are in bold, come from the sections that its rows link to, and the
README's come from the table. `check` holds all three to each other.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

from pages import ROOT, anchor, table

NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
LINK = r"\[(.*?)\]\(.*?#(.*?)\)"

WIDTH, ROW, TOP = 880, 21, 52
PEER_LEFT, PLOT_LEFT, PLOT_RIGHT = 276, 366, 684
# The ends of the logarithmic axis. A longer one would hide the differences of a few percent.
LOWEST, HIGHEST = 1 / 3, 4
INK, FAINT = "#1f2328", "#d1d9e0"
MET, MISSED, NO_TARGET = "#0969da", "#bc4c00", "#6e7781"


@dataclass
class Row:
    work: str
    section: str
    peer: str
    target: str
    measured: str
    met: str

    @property
    def figures(self) -> list[str]:
        return re.findall(NUMBER, " ".join(re.findall(r"\*\*(.*?)\*\*", self.measured)))

    def advantage(self, ratio: str) -> float:
        """Above 1 where tilefeed is the better, whichever way round the ratio is."""
        return 1 / float(ratio) if self.target.startswith(("At most", "Below")) else float(ratio)

    @property
    def bound(self) -> str | None:
        found = re.search(NUMBER, self.target)
        return found and found[0]

    @property
    def is_within_target(self) -> bool:
        worst, bound = min(map(self.advantage, self.figures)), self.advantage(self.bound)
        return worst > bound if self.target.startswith("Below") else worst >= bound


def targets(performance: str) -> list[Row]:
    rows = table(performance, "| Work | Peer | Target | Measured | Met |")
    return [Row(*re.fullmatch(LINK, work).groups(), *rest) for work, *rest in rows]


def sections(text: str) -> dict[str, str]:
    parts = re.split(r"^## (.*)\n", text, flags=re.MULTILINE)
    return dict(zip(map(anchor, parts[1::2]), parts[2::2], strict=True))


def check(root: Path) -> Iterator[str]:
    performance = (root / "docs/performance.md").read_text()
    rows = targets(performance)
    for row in rows:
        there = re.findall(NUMBER, sections(performance).get(row.section, ""))
        for figure in row.figures:
            if figure not in there:
                yield f"performance.md: {figure}, for {row.work}, is not in #{row.section}"
        if not row.figures or (row.bound and row.met not in ("Yes", "No")):
            yield f"performance.md: {row.work} needs a figure in bold, and Yes or No"
        elif row.peer and row.bound and (row.met == "Yes") != row.is_within_target:
            yield f"performance.md: {row.met} does not follow from the figures for {row.work}"

    known = [[row.work, row.section, row.peer, row.measured] for row in rows]
    for work, *rest in table((root / "README.md").read_text(), "| Work | Peer | Measured |"):
        if [*re.fullmatch(LINK, work).groups(), *rest] not in known:
            yield f"README.md: the row {work} is not one of docs/performance.md"
    if (root / "docs/chart.svg").read_text() != chart(rows):
        yield "docs/chart.svg is stale: run .ci/manual chart"


def chart(rows: list[Row]) -> str:
    rows = [row for row in rows if row.peer and row.figures]
    bottom = TOP + ROW * len(rows)

    def x(ratio: float) -> int:
        share = math.log(ratio / LOWEST) / math.log(HIGHEST / LOWEST)
        return round(PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * min(max(share, 0), 1))

    def text(x: int, y: int, words: str, side: str = "start", fill: str = INK) -> str:
        plain = escape(words.replace("`", ""))
        return f'<text x="{x}" y="{y}" text-anchor="{side}" fill="{fill}">{plain}</text>'

    def box(left: int, right: int, y: int, height: int, fill: str, opacity: float = 1) -> str:
        left, width = min(left, right), max(abs(right - left), 1)
        size = f'x="{left}" y="{y}" width="{width}" height="{height}"'
        return f'<rect {size} fill="{fill}" opacity="{opacity}"/>'

    # It has a background of its own, since an image cannot see its page's colours.
    parts = [f'<rect width="{WIDTH}" height="{bottom + 58}" rx="8" fill="#ffffff"/>']
    parts += [text(16, 24, "Work", fill=NO_TARGET), text(PEER_LEFT, 24, "Peer", fill=NO_TARGET)]
    parts += [text(x(1) - 8, 24, "← the peer is better", "end")]
    parts += [text(x(1) + 8, 24, "tilefeed is better →")]
    for power in range(-1, 3):
        at = x(2**power)
        parts += [box(at, at, TOP - 16, bottom - TOP + 16, FAINT if power else INK)]
        parts += [text(at, bottom + 16, f"{2 ** abs(power)}×{' or more' * (power == 2)}", "middle")]
    for number, row in enumerate(rows):
        y = TOP + ROW * number - 8
        ends = sorted(map(row.advantage, row.figures))
        colour = {"Yes": MET, "No": MISSED}.get(row.met, NO_TARGET)
        parts += [text(16, y + 12, row.work), text(PEER_LEFT, y + 12, row.peer)]
        # Solid as far as every case goes, and pale over their range.
        parts += [box(x(1), x(min(max(ends[0], 1), ends[-1])), y, 14, colour)]
        parts += [box(x(ends[0]), x(ends[-1]), y, 14, colour, 0.4)]
        if row.bound:
            target = x(row.advantage(row.bound))
            parts += [box(target - 1, target + 1, y - 2, 18, INK)]
        figure = row.measured.replace("*", "").replace(" times", "×")
        parts += [text(PLOT_RIGHT + 14, y + 12, figure, fill=MISSED if row.met == "No" else INK)]

    y, left = bottom + 32, 16
    key = [
        ("Target met", MET, 14, 1),
        ("Target missed", MISSED, 14, 1),
        ("No target", NO_TARGET, 14, 1),
        ("Range of the cases", MET, 14, 0.4),
        ("The target", INK, 2, 1),
    ]
    for words, colour, width, opacity in key:
        parts += [box(left, left + width, y, 14, colour, opacity)]
        parts += [text(left + width + 6, y + 12, words)]
        left += width + 30 + 7 * len(words)

    size = f'viewBox="0 0 {WIDTH} {bottom + 58}" width="{WIDTH}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([head, "<title>tilefeed against its peers</title>", *parts, "</svg>\n"])


if __name__ == "__main__":
    (ROOT / "docs/chart.svg").write_text(chart(targets((ROOT / "docs/performance.md").read_text())))
