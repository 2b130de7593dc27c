"""Exact nearest rows."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from . import _arrays, _devices
from ._types import Array, Input, Metric, Path, Progress

if TYPE_CHECKING:
    from ._table import Table


@dataclass(frozen=True, eq=False, kw_only=True)
class Neighbours:
    """The result of a search, nearest first. It unpacks as `ids, distances`."""

    ids: Array
    """int64: rows or keys, and -1 where there are too few."""
    distances: Array
    """float32, and infinite where there are too few."""
    device: str

    def __iter__(self) -> Iterator[Array]:
        return iter((self.ids, self.distances))


def search(
    table: "Table | Path",
    queries: Input,
    k: int,
    *,
    metric: Metric = "l2",
    device: str = "auto",
    progress: Progress | None = None,
) -> Neighbours:
    """Scans a table of any size for the `k` rows nearest to each query. Ties go to the lower id.

    Args:
        queries: Their last axis is as long as a row, and the result has `k` in its place.
        device: One that `tilefeed.devices` lists, which works or fails; or "auto" for the best.
    """
    from ._store import open
    from ._table import Table

    if not isinstance(table, Table):
        with open(table, cache_bytes=0) as opened:
            return search(opened, queries, k, metric=metric, device=device, progress=progress)

    queries, k = _arrays.floats(queries, "queries"), operator.index(k)
    if queries.shape[-1:] != (table.width,):
        raise ValueError(f"queries have shape {queries.shape}, and a row has {table.width} values")
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    shape, chosen = (*queries.shape[:-1], k), _devices.open_device(device)
    ids, distances = np.full(shape, -1, np.int64), np.full(shape, np.inf, np.float32)
    chosen.search((table._native, table._number), (queries, k, metric), (ids, distances), progress)
    return Neighbours(ids=ids, distances=distances, device=chosen.name)
