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

WIDTH, ROW, TOP = 860, 24, 52
PLOT_LEFT, PLOT_RIGHT = 400, 690
INK, FAINT, MET, MISSED = "#1f2328", "#d1d9e0", "#0969da", "#d1590b"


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
    def bound(self) -> str:
        return re.search(NUMBER, self.target)[0]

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
        if not row.figures or not row.met.startswith(("Yes", "No")):
            yield f"performance.md: {row.work} needs a figure in bold, and Yes or No"
        elif row.peer and row.met.startswith("Yes") and not row.is_within_target:
            yield f"performance.md: {row.work} does not meet its target"

    known = [[row.work, row.section, row.peer, row.measured] for row in rows]
    for work, *rest in table((root / "README.md").read_text(), "| Work | Peer | Measured |"):
        if [*re.fullmatch(LINK, work).groups(), *rest] not in known:
            yield f"README.md: the row {work} is not one of docs/performance.md"
    if (root / "docs/chart.svg").read_text() != chart(rows):
        yield "docs/chart.svg is stale: run .ci/manual chart"


def chart(rows: list[Row]) -> str:
    rows = [row for row in rows if row.peer and row.figures]
    ratios = [row.advantage(it) for row in rows for it in [*row.figures, row.bound]]
    low, high = math.floor(math.log2(min(*ratios, 0.5))), math.ceil(math.log2(max(*ratios, 2)))
    bottom = TOP + ROW * len(rows)

    def x(ratio: float) -> int:
        return round(PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * (math.log2(ratio) - low) / (high - low))

    def text(x: int, y: int, words: str, side: str = "start") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{side}">{escape(words)}</text>'

    def box(left: int, right: int, y: int, height: int, fill: str, opacity: float = 1) -> str:
        left, width = min(left, right), max(abs(right - left), 1)
        size = f'x="{left}" y="{y}" width="{width}" height="{height}"'
        return f'<rect {size} fill="{fill}" opacity="{opacity}"/>'

    # It has a background of its own, since an image cannot see its page's colours.
    parts = [f'<rect width="{WIDTH}" height="{bottom + 58}" rx="8" fill="#ffffff"/>']
    parts += [text(x(1) - 8, 24, "← the peer is better", "end")]
    parts += [text(x(1) + 8, 24, "tilefeed is better →")]
    for power in range(low, high + 1):
        at = x(2**power)
        parts += [box(at, at, TOP - 16, bottom - TOP + 16, FAINT if power else INK)]
        parts += [text(at, bottom + 16, f"{2 ** abs(power)}×", "middle")]
    for number, row in enumerate(rows):
        y = TOP + ROW * number - 8
        colour = MET if row.met.startswith("Yes") else MISSED
        ends = sorted(map(row.advantage, row.figures))
        parts += [text(16, y + 12, f"{row.work}, against {row.peer}".replace("`", ""))]
        parts += [box(x(1), x(ends[0]), y, 14, colour)]
        if len(ends) > 1:
            parts += [box(x(ends[0]), x(ends[-1]), y, 14, colour, 0.35)]
        target = x(row.advantage(row.bound))
        parts += [box(target - 1, target + 1, y - 3, 20, INK)]
        parts += [
            text(PLOT_RIGHT + 14, y + 12, row.measured.replace("*", "").replace(" times", "×"))
        ]

    y, left = bottom + 32, 16
    key = [
        ("Target met", MET, 14, 1),
        ("Missed", MISSED, 14, 1),
        ("From the worst case to the best", MET, 14, 0.35),
        ("The target", INK, 2, 1),
    ]
    for words, colour, width, opacity in key:
        parts += [box(left, left + width, y, 14, colour, opacity)]
        parts += [text(left + width + 6, y + 12, words)]
        left += width + 30 + 7 * len(words)

    size = f'viewBox="0 0 {WIDTH} {bottom + 58}" width="{WIDTH}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([head, "<title>tilefeed against its peers</title>", *parts, "</svg>\n"])


if __name__ == "__main__":
    (ROOT / "docs/chart.svg").write_text(chart(targets((ROOT / "docs/performance.md").read_text())))
