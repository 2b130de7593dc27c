"""Opening stores and checkpoints, and lookups that span tables."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from . import _arrays, _native
from ._calls import interruptibly, with_defaults
from ._reports import Info, Stats, Verified
from ._table import Table
from ._ticket import Ticket
from ._types import Array, DType, Input, Io, Mode, Path, Progress, Shape, Stream
from ._writer import Writer

Out = TypeVar("Out")


class Options(TypedDict, total=False):
    cache_bytes: int
    io: Io
    replicas: Path | None
    scale: str | None
    scale_block: tuple[int, int] | None
    layout: str | None
    depth: int
    max_tickets: int


_DEFAULTS: Options = {
    "cache_bytes": 32 << 20,
    "io": "auto",
    "replicas": None,
    "scale": None,
    "scale_block": None,
    "layout": None,
    "depth": 128,
    "max_tickets": 64,
}


def open(path: Path, tensor: str | None = None, **options: Unpack[Options]) -> Table:
    """Opens one table of a packed store, or of a table file or checkpoint folder in place.

    Args:
        tensor: Its name, which may be left out if there is only one.
        cache_bytes: The most that the row cache may take; 32 MiB by default.
        io: "auto", or "uring" or "pread", which then work or fail.
        replicas: A side file from `pack(keep_order=True)`.
        scale: The tensor that an FP8 table is multiplied by, or "none".
        scale_block: How many rows and columns share a scale.
        layout: What a tensor of plain bytes holds, such as "int8-fused".
        depth: The reads that one lookup keeps in flight; 128 by default.
        max_tickets: The most tickets in flight; 64 by default.
    """
    store, number = _open(path, tensor, True, options)
    assert number is not None
    return Table(store=store, number=number)


def open_store(path: Path, **options: Unpack[Options]) -> "Store":
    """Opens every table of a store or a checkpoint, with the options of `tilefeed.open`."""
    return _open(path, None, False, options)[0]


def _open(
    path: Path, tensor: str | None, is_one_table: bool, given: Mapping[str, Any]
) -> tuple["Store", int | None]:
    options, path = with_defaults(given, _DEFAULTS), os.fsdecode(path)

    def start() -> tuple[_native.Store, int | None]:
        return _native.Store.open_path(path, {**options, "tensor": tensor}, options, is_one_table)

    # A side file may have to be compared with the whole checkpoint.
    replicas = options["replicas"]
    native, number = start() if replicas is None else interruptibly(start)
    again = {**options, "replicas": replicas and _anchored(os.fsdecode(replicas))}
    return Store(native, path, (_anchored(path), tensor, is_one_table, again)), number


def _anchored(path: str) -> str:
    """A set of drives is not a path, and is left as it is."""
    return os.path.join(os.getcwd(), path) if os.path.exists(path) and path[0] != "/" else path


def _reopen(*arguments: Any) -> "Store":
    return _open(*arguments)[0]


@dataclass(frozen=True, eq=False)
class Lookup:
    """One table's part of a batch, with the arguments of `Table.lookup`."""

    table: str | Table
    ids: Input
    offsets: Input | None = None
    _: KW_ONLY
    mode: Mode | None = None
    weights: Input | None = None
    padding_id: int | None = None
    include_last_offset: bool = True


class Store(Mapping[str, Table]):
    """Tables by name, which share a row cache. It comes from `tilefeed.open_store`."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, native: _native.Store, path: str, arguments: tuple[object, ...]) -> None:
        self._native, self._path, self._arguments = native, path, arguments
        self._tables = native.tables()
        self._numbers = {table[0]: number for number, table in enumerate(self._tables)}

    @property
    def path(self) -> str:
        return self._path

    def __getitem__(self, name: str) -> Table:
        return Table(store=self, number=self._numbers[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def _own(self, table: str | Table) -> Table:
        if not isinstance(table, Table):
            return self[table]
        if table.store is not self:
            raise ValueError(f"table {table.name!r} belongs to another open store")
        return table

    @overload
    def lookup(
        self,
        lookups: Iterable[Lookup],
        *,
        dtype: DType = None,
        out: None = None,
        stream: Stream = None,
        timeout: float | None = None,
    ) -> list[Array]: ...
    @overload
    def lookup(
        self,
        lookups: Iterable[Lookup],
        *,
        dtype: DType = None,
        out: Out,
        stream: Stream = None,
        timeout: float | None = None,
    ) -> Out: ...
    def lookup(
        self,
        lookups: Iterable[Lookup],
        *,
        dtype: DType = None,
        out: Any = None,
        stream: Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Serves lookups as one batch, and returns an array for each.

        An `out` is one-dimensional, takes the results end to end, and is returned whole.
        """
        batch = _Batch(self, lookups, stream)
        result, target = _arrays.output(out, dtype, stream, *batch.flat_shapes())
        self._native.lookup(batch.requests, target, timeout)
        return batch.split(result) if out is None else out

    def submit(
        self, lookups: Iterable[Lookup], *, stream: Stream = None, timeout: float | None = None
    ) -> Ticket[list[Array]]:
        """Starts a `lookup`, and returns at once."""
        batch = _Batch(self, lookups, stream)
        native = self._native.submit(batch.requests, timeout)
        batch.requests.clear()
        return Ticket(native, batch.flat_shapes(), batch.split)

    def writer(self, *, max_log_bytes: int = 1 << 30) -> Writer:
        """Takes the one right to update the store, or raises `BlockingIOError`."""
        return Writer(self, _native.Writer(self._native, max_log_bytes))

    def refresh(self) -> bool:
        """Catches up with what other processes have written, and says whether there was any."""
        return self._native.refresh()

    def verify(self, *, progress: Progress | None = None) -> Verified:
        """Reads and checks every page."""
        return Verified(**self._native.verify(progress))

    def stats(self) -> Stats:
        return Stats(**self._native.stats())

    def info(self) -> Info:
        return Info(**self._native.info())

    @property
    def closed(self) -> bool:
        return self._native.is_closed()

    def close(self) -> None:
        """Refuses new calls. Those that have begun, tickets and a writer may still finish."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        if self.closed:
            raise ValueError("the store is closed")
        return _reopen, self._arguments

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"tables {list(self)}"
        return f"<tilefeed.Store {self.path!r}, {state}>"


class _Batch:
    def __init__(self, store: Store, lookups: Iterable[Lookup], stream: Stream) -> None:
        self.requests, self._shapes, self._stored_shapes = [], [], []
        self._pools = False
        for it in lookups:
            if not isinstance(it, Lookup):
                raise TypeError(f"a batch is made of tilefeed.Lookup, not {type(it).__name__}")
            table, has_end = store._own(it.table), it.include_last_offset
            request, shape, stored_shape = table._request(
                it.ids, it.offsets, it.mode, it.weights, it.padding_id, has_end, stream
            )
            self.requests.append(request)
            self._shapes.append(shape)
            self._stored_shapes.append(stored_shape or ())
            self._pools |= stored_shape is None

    def flat_shapes(self) -> tuple[Shape, Shape | None]:
        stored = None if self._pools else (sum(map(math.prod, self._stored_shapes)),)
        return (sum(map(math.prod, self._shapes)),), stored

    def split(self, flat: Array) -> list[Array]:
        shapes = self._stored_shapes if flat.itemsize == 1 else self._shapes
        spans = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        return [flat[a:b].reshape(shape) for (a, b), shape in zip(spans, shapes, strict=True)]
