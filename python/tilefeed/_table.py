"""One table of an open store."""

import math
import operator
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import numpy as np

from . import _arrays
from ._reports import Stats
from ._search import Neighbours, search
from ._ticket import Ticket
from ._types import Array, DType, Input, Metric, Mode, Progress, Shape, Stream

if TYPE_CHECKING:
    from ._native import _Request
    from ._store import Store

Out = TypeVar("Out")


class Table:
    """Rows on disk, from `tilefeed.open` or a `Store`. Threads and forked children may share it.

    It pickles as its path and options, and is then opened again.
    """

    __slots__ = ("__weakref__", "_description", "_native", "_number", "_store")

    # Python would iterate by indexing until an id is refused, which with a default row none is.
    __iter__ = None

    def __init__(self, *, store: "Store", number: int) -> None:
        self._store, self._native, self._number = store, store._native, number
        self._description = store._tables[number]

    @property
    def store(self) -> "Store":
        return self._store

    @property
    def name(self) -> str:
        return self._description[0]

    @property
    def codec(self) -> str:
        """The stored type, such as `f32`, `bf16` or `q4_k`."""
        return self._description[1]

    @property
    def width(self) -> int:
        return self._description[2]

    @property
    def row_bytes(self) -> int:
        return self._description[3]

    @property
    def has_keys(self) -> bool:
        """Whether its ids are sparse 64-bit keys, and not row numbers."""
        return self._description[4]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return self._native.rows(self._number)

    def row_of(self, id: int) -> int | None:
        """The row of an id, for planning. `None` if it is unknown, or is a key that has been
        inserted since the last compaction."""
        return self._native.row_of(self._number, _arrays.bits(operator.index(id)))

    def __getitem__(self, ids: Input | slice) -> Array:
        """The rows as float32, in the shape of `ids` and one axis more."""
        if isinstance(ids, (slice, tuple)):
            if not isinstance(ids, slice):
                raise TypeError("a table has one index: write table[ids][..., columns]")
            if self.has_keys:
                raise TypeError(f"table {self.name!r} has keys, which cannot be sliced")
            ids = np.arange(*ids.indices(len(self)))
        flat, shape = _arrays.integers(ids, "ids", None)
        out = np.empty(shape + (self._description[2],), _arrays.FLOAT32)
        self._native.lookup([(self._number, flat, None, None, None)], out, None)
        return out

    @overload
    def lookup(
        self,
        ids: Input,
        offsets: Input | None = None,
        *,
        mode: Mode | None = None,
        weights: Input | None = None,
        padding_id: int | None = None,
        include_last_offset: bool = True,
        dtype: DType = None,
        out: None = None,
        stream: Stream = None,
        timeout: float | None = None,
    ) -> Array: ...
    @overload
    def lookup(
        self,
        ids: Input,
        offsets: Input | None = None,
        *,
        mode: Mode | None = None,
        weights: Input | None = None,
        padding_id: int | None = None,
        include_last_offset: bool = True,
        dtype: DType = None,
        out: Out,
        stream: Stream = None,
        timeout: float | None = None,
    ) -> Out: ...
    def lookup(
        self,
        ids: Input,
        offsets: Input | None = None,
        *,
        mode: Mode | None = None,
        weights: Input | None = None,
        padding_id: int | None = None,
        include_last_offset: bool = True,
        dtype: DType = None,
        out: Any = None,
        stream: Stream = None,
        timeout: float | None = None,
    ) -> Any:
        """Gathers rows, or pools them if there are `offsets` or a `mode`.

        Args:
            ids: Row numbers, or the keys of a table that has keys.
            offsets: Bag `i` is `ids[offsets[i]:offsets[i + 1]]`. Without them, the bags lie along
                the last axis of `ids`.
            mode: "sum", which is the default with offsets, "mean" or "max".
            weights: One for each id. Only a sum takes them.
            padding_id: Is left out of every bag, and gives zeros when gathered. A negative row
                number counts from the end.
            include_last_offset: If false, the last bag runs to the end of the ids.
            dtype: float32, float16, "bfloat16", or "stored" for the bytes of gathered rows.
            out: A C-contiguous NumPy array or DLPack tensor to fill and return.
            stream: For CUDA tensors; by default the current one of PyTorch or CuPy.
            timeout: Seconds until `TimeoutError`.
        """
        request, shape, stored_shape = self._request(
            ids, offsets, mode, weights, padding_id, include_last_offset, stream
        )
        out, target = _arrays.output(out, dtype, stream, shape, stored_shape)
        self._native.lookup([request], target, timeout)
        return out

    def submit(
        self,
        ids: Input,
        offsets: Input | None = None,
        *,
        mode: Mode | None = None,
        weights: Input | None = None,
        padding_id: int | None = None,
        include_last_offset: bool = True,
        stream: Stream = None,
        timeout: float | None = None,
    ) -> Ticket[Array]:
        """Starts a `lookup`, and returns at once. The arguments may be changed afterwards."""
        request, shape, stored_shape = self._request(
            ids, offsets, mode, weights, padding_id, include_last_offset, stream
        )
        return Ticket(self._native.submit([request], timeout), (shape, stored_shape))

    def _request(
        self,
        ids: Input,
        offsets: Input | None,
        mode: Mode | None,
        weights: Input | None,
        padding_id: int | None,
        has_end: bool,
        stream: Stream,
    ) -> tuple["_Request", Shape, Shape | None]:
        """Also returns the shapes of the result, in values and as stored."""
        _, _, width, row_bytes, has_keys = self._description
        flat, shape = _arrays.integers(ids, "ids", stream)
        if weights is not None:
            weights = _arrays.floats(weights, "weights", stream)
            if weights.shape != shape:
                raise ValueError(f"weights have shape {weights.shape}, and ids have shape {shape}")
            weights = weights.reshape(-1)
        if has_keys and padding_id is not None and 2**63 <= padding_id < 2**64:
            padding_id = int(padding_id) - 2**64

        if offsets is not None:
            starts, count = _arrays.integers(offsets, "offsets", stream)
            if len(shape) != 1 or len(count) != 1:
                raise ValueError(
                    f"ids and offsets must be one-dimensional, not of shapes {shape} and {count}"
                )
            bags = (starts, bool(has_end), "sum" if mode is None else mode)
            result: Shape = (count[0] - 1 if has_end and count[0] else count[0], width)
        elif mode is not None:
            if not shape:
                raise ValueError("a single id has no axis to pool along")
            bags = (np.arange(math.prod(shape[:-1]) + 1) * shape[-1], True, mode)
            result = (*shape[:-1], width)
        else:
            gather = (self._number, flat, None, weights, padding_id)
            return gather, shape + (width,), shape + (row_bytes,)
        return (self._number, flat, bags, weights, padding_id), result, None

    def search(
        self,
        queries: Input,
        k: int,
        *,
        metric: Metric = "l2",
        device: str = "auto",
        progress: Progress | None = None,
    ) -> Neighbours:
        """The `k` rows nearest to each query. See `tilefeed.search`."""
        return search(self, queries, k, metric=metric, device=device, progress=progress)

    def stats(self) -> Stats:
        """The counters of its store."""
        return self._store.stats()

    @property
    def closed(self) -> bool:
        return self._store.closed

    def close(self) -> None:
        """Closes its store."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        return operator.getitem, (self._store, self.name)

    def __repr__(self) -> str:
        size = "closed" if self.closed else f"{len(self)} x {self.width} {self.codec}"
        return f"<tilefeed.Table {self.name!r} of {self._store.path!r}, {size}>"
