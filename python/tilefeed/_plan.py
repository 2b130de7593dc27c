"""Which rows share a page."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack

import numpy as np

from . import _arrays, _native
from ._calls import interruptibly, with_defaults
from ._types import Input, Path, Progress

Names: TypeAlias = str | int | Sequence[str | int]


@dataclass(frozen=True, eq=False)
class Log:
    """A log file with the options to read it by, which are those of the command line.

    A plain path does where the file says enough.
    """

    path: Path
    _: KW_ONLY
    format: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    columns: Names = ()
    ignore_columns: Names = ()
    group_by: Names = ()
    list_separator: str | None = None
    missing: Names = ()
    hashes: bool = False
    hex: bool = False
    id_space: Literal["shared", "column"] | None = None
    column_rows: Sequence[int] = ()
    vocabulary: Path | None = None
    skip_unknown: bool = False

    def _form(self) -> dict[str, Any]:
        form = dict(vars(self))
        for option in "columns", "ignore_columns", "group_by", "missing":
            names = form[option]
            form[option] = list(map(str, [names] if isinstance(names, str | int) else names))
        if delimiter := {"csv": ",", "tsv": "\t"}.get(self.format or ""):
            form.update(format="delimited", delimiter=self.delimiter or delimiter)
        return form


Queries: TypeAlias = Path | Log | Iterable[Input]


def read_log(log: Queries, rows: int | None, keys: _native.Keys | None = None) -> _native.Log:
    if isinstance(log, str | bytes | os.PathLike):
        log = Log(os.fsdecode(log))
    if isinstance(log, Log):
        file = log
        native, doubts = interruptibly(
            lambda: _native.Log.read(file.path, file._form(), rows, keys)
        )
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=3)
        return native

    queries = [_arrays.integer_array(query, "ids") for query in log]
    if any(query.ndim != 1 for query in queries):
        raise ValueError("a log is a sequence of queries, and each of those a sequence of ids")
    ids = np.concatenate([np.empty(0, np.uint64), *queries], dtype=np.uint64, casting="unsafe")
    return _native.Log(ids, np.cumsum([0, *map(len, queries)]).tolist(), keys)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What a log would cost with no cache."""

    queries: int
    rows_read: int
    rows_pinned: int
    page_reads: int
    page_reads_per_query: float


class Placement:
    """Which pages hold each row. It comes from `tilefeed.plan`, or from a file."""

    def __init__(self, native: _native.Placement) -> None:
        self._native = native
        self.rows, self.pages, self.replicas, self.pinned_rows = native.counts()

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads MaxEmbed's format, and `PATH.pinned` if there is one."""
        return cls(_native.Placement.read(path))

    def write(self, path: Path) -> None:
        self._native.write(path)

    def pages_of(self, row: int) -> list[int]:
        """The row's home page, and then those of its replicas."""
        return self._native.copies(row)

    def evaluate(self, log: Queries, *, batch: int = 1) -> Evaluation:
        """Counts the page reads of `log` with no I/O, `batch` queries to a lookup."""
        queries = read_log(log, self.rows)
        return Evaluation(**interruptibly(lambda: self._native.evaluate(queries, batch)))

    def __repr__(self) -> str:
        return f"<tilefeed.Placement of {self.rows} rows on {self.pages} pages>"


class Planning(TypedDict, total=False):
    replicate: float
    pin: float
    batch: int
    effort: Literal["fast", "default", "max"]
    seed: int
    threads: int


PLANNING: Planning = {
    "replicate": 0.0,
    "pin": 0.0,
    "batch": 1,
    "effort": "default",
    "seed": 0,
    "threads": 0,
}


def planner(rows_per_page: int, rows: int | None, planning: Mapping[str, Any]) -> _native.Planner:
    return _native.Planner(rows_per_page, rows, with_defaults(planning, PLANNING))


def plan(
    log: Queries,
    rows_per_page: int,
    *,
    rows: int | None = None,
    progress: Progress | None = None,
    **planning: Unpack[Planning],
) -> Placement:
    """Puts rows that are asked for together on the same page.

    Args:
        log: A file of past queries, or the queries themselves.
        rows_per_page: The page size divided by the row size.
        rows: The table's row count; by default the log's highest id plus one.
        replicate: The extra space for replica pages, as a share of the table.
        pin: The share of the rows to keep in memory.
        batch: How many consecutive queries will be looked up at once.
        effort: "fast", "default" or "max".
        seed: Seeds the search.
        threads: 0 is one for each CPU. The result does not depend on it.
    """
    return Placement(planner(rows_per_page, rows, planning).plan(read_log(log, rows), progress))
