"""Counters, Prometheus metrics and the timeline."""

import contextlib
import warnings
from collections.abc import Iterator

from . import _devices, _native
from ._reports import Stats
from ._store import Store
from ._table import Table
from ._types import Path


def stats(served: Table | Store) -> Stats:
    """The counters of a store."""
    return served.stats()


def metrics(*served: Table | Store) -> str:
    """Prometheus text for these stores, the devices that "auto" chose among, and GPUs' memory."""
    stores = dict.fromkeys(it._native for it in served)
    return _native.metrics(list(stores), _devices.opened("auto"))


@contextlib.contextmanager
def timeline(path: Path, *, max_events: int = 1_000_000) -> Iterator[None]:
    """Records the process's reads, copies and kernels, and writes a file that Perfetto opens.

    The file appears whole or not at all, and never replaces a store or a table file.
    """
    recording = _native.Timeline(path, max_events)
    try:
        yield
    finally:
        if dropped := recording.finish():
            warnings.warn(f"the timeline lacks {dropped} events: raise max_events", stacklevel=3)
