"""Replacements for `torch.nn.Embedding` and `EmbeddingBag`, for inference from a table on disk.

    model.set_input_embeddings(tilefeed.torch.Embedding.from_pretrained(tilefeed.open(file, "wte")))

They have no parameters, and follow `.to()` in the device and the type of their result.
"""

import inspect
import itertools
import os
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias, cast

import torch
from torch import Tensor
from torch.nn import functional

from . import _store
from ._table import Table
from ._ticket import Ticket
from ._types import Array, Mode, Path

__all__ = ["Embedding", "EmbeddingBag"]

_Device: TypeAlias = torch.device | str | int | None
# Ids, offsets and weights.
_Batch: TypeAlias = tuple[Tensor, Tensor | None, Tensor | None]

_CPU = torch.device("cpu")
_PREFETCHES_MAX = 4
_STORED_TYPES = {"f16": torch.float16, "bf16": torch.bfloat16}
_RESULT_TYPES = (torch.float32, torch.float16, torch.bfloat16)

# An operator takes only tensors and numbers, so a compiled graph names a module by a number. That
# is in a tensor, so that modules can share a graph.
_modules: "weakref.WeakValueDictionary[int, _Rows]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class _Prefetch(NamedTuple):
    batch: _Batch
    options: dict[str, Any]
    process: int
    ticket: Ticket[Array]


def _are_equal(left: _Batch, right: _Batch) -> bool:
    return all(
        a is b if a is None or b is None else a.dtype == b.dtype and torch.equal(a, b)
        for a, b in zip(left, right, strict=True)
    )


def _is_recorded() -> bool:
    """Whether a graph is being made, which would miss rows that no operator wrote."""
    if torch.compiler.is_compiling():
        return True
    if torch._C._get_tracing_state() is not None:
        raise RuntimeError("torch.jit.trace cannot record a lookup: use torch.compile")
    return torch._C._len_torch_dispatch_stack() > 0


def _on_host(tensor: Tensor | None) -> Any:
    return tensor if tensor is None or tensor.is_cpu else tensor.cpu()


def _table_of(table: Table | Path | None) -> Table:
    if isinstance(table, Table):
        return table
    if isinstance(table, str | os.PathLike):
        return _store.open(table)
    raise TypeError(
        f"the rows must be a tilefeed.Table or a path, not {type(table).__name__}; "
        "tilefeed.pack stores a tensor"
    )


class _Rows(torch.nn.Module):
    """What the two modules share."""

    _like: Tensor

    def __init__(
        self,
        table: Table,
        shape: tuple[int, int],
        padding_idx: int | None,
        max_norm: float | None,
        norm_type: float,
        device: _Device,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        if shape != table.shape:
            raise ValueError(f"table {table.name!r} has shape {table.shape}, not {shape}")
        if padding_idx is not None and not table.has_keys:
            if not -shape[0] <= padding_idx < shape[0]:
                raise ValueError(f"padding_idx {padding_idx} is outside {shape[0]} embeddings")
            padding_idx %= shape[0]
        self.table, (self.num_embeddings, self.embedding_dim) = table, shape
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, max_norm, norm_type
        like = torch.empty(0, device=device, dtype=dtype)
        if not like.is_floating_point():
            raise TypeError(f"embeddings are floating-point numbers, not {dtype}")
        self.register_buffer("_like", like, persistent=False)
        self._register()

    def _register(self) -> None:
        number = next(_numbers)
        _modules[number] = self
        with torch.inference_mode(False):
            self._number = torch.tensor(number, device="cpu")
        # The oldest is dropped, and so cancelled, to make room.
        self._prefetches: deque[_Prefetch] = deque(maxlen=_PREFETCHES_MAX)

    def __getstate__(self) -> dict[str, Any]:
        state = cast(Any, super()).__getstate__()
        return {key: it for key, it in state.items() if key not in ("_number", "_prefetches")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        cast(Any, super()).__setstate__(state)
        self._register()

    def _options(self, is_pooled: bool) -> dict[str, Any]:
        """For `Table.lookup`."""
        return {}

    def _start(self, batch: _Batch) -> None:
        if _is_recorded():
            torch.ops.tilefeed.prefetch(self._number, *batch)
        else:
            self._submit(*batch)

    def _rows(
        self, batch: _Batch, shape: Sequence[int], dtype: torch.dtype | None = None
    ) -> Tensor:
        """The result of a batch, which has rows in this shape. By default of the module's type."""
        like = self._like
        dtype = dtype or like.dtype
        given = dtype if dtype in _RESULT_TYPES else torch.float32
        arguments = (*batch, [*shape, self.embedding_dim], given, like.device)
        if _is_recorded():
            rows: Tensor = torch.ops.tilefeed.lookup(self._number, *arguments)
        else:
            rows = self._lookup(*arguments)
        return rows if given is dtype else rows.to(dtype)

    def _submit(self, ids: Tensor, offsets: Tensor | None, weights: Tensor | None) -> None:
        ids, offsets, weights = (
            cast(Any, it if it is None else it.to("cpu", copy=True))
            for it in (ids, offsets, weights)
        )
        options = self._options(offsets is not None)
        try:
            ticket = self.table.submit(ids, offsets, weights=weights, **options)
        except BlockingIOError:
            # The store has all the tickets that it allows, and the call itself will read the rows.
            return
        self._prefetches.append(_Prefetch((ids, offsets, weights), options, os.getpid(), ticket))

    def _take(self, batch: _Batch, options: dict[str, Any]) -> Ticket[Array] | None:
        # Each step is atomic, so threads need no lock. At worst one misses a batch.
        others, ticket = [], None
        while ticket is None:
            try:
                it = self._prefetches.popleft()
            except IndexError:
                break
            if it.process != os.getpid():
                continue
            if it.options == options and _are_equal(it.batch, batch):
                ticket = it.ticket
            else:
                others.append(it)
        self._prefetches.extendleft(reversed(others))
        return ticket

    def _lookup(
        self,
        ids: Tensor,
        offsets: Tensor | None,
        weights: Tensor | None,
        shape: list[int],
        dtype: torch.dtype,
        device: torch.device,
    ) -> Tensor:
        ids, offsets, weights = _on_host(ids), _on_host(offsets), _on_host(weights)
        is_reachable = device == _CPU or (device.type == "cuda" and not torch.version.hip)
        out = torch.empty(shape, dtype=dtype, device=device if is_reachable else _CPU)
        options = self._options(offsets is not None)
        if self._prefetches and (ticket := self._take((ids, offsets, weights), options)):
            ticket.wait(out)
        else:
            self.table.lookup(ids, offsets, weights=weights, out=out, **options)
        return out if is_reachable else out.to(device)

    def _renormalised(self, ids: Tensor, max_norm: float) -> Tensor:
        """Float32 rows as PyTorch leaves those that it looks up. The table stays as it is."""
        rows = self._rows((ids, None, None), ids.shape, torch.float32)
        norms = torch.linalg.vector_norm(rows, self.norm_type, dim=-1, keepdim=True)
        scaled: Tensor = rows * (max_norm / (norms + 1e-7))
        return torch.where(norms > max_norm, scaled, rows)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, path={self.table.store.path!r}"


def _host_tags() -> dict[str, Any]:
    """The operators work on the host, so the compiler has to keep them out of CUDA graphs."""
    tag = getattr(torch.Tag, "cudagraph_unsafe", None)
    takes_tags = "tags" in inspect.signature(torch.library.custom_op).parameters
    return {"tags": (tag,)} if tag is not None and takes_tags else {}


@torch.library.custom_op("tilefeed::lookup", mutates_args=(), **_host_tags())
def _lookup(
    module: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    shape: list[int],
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    return _modules[int(module)]._lookup(ids, offsets, weights, shape, dtype, device)


@_lookup.register_fake
def _(*arguments: Any) -> Tensor:
    shape, dtype, device = arguments[4:]
    return torch.empty(shape, dtype=dtype, device=device)


# The compiler would remove an operator that neither returns nor changes anything.
@torch.library.custom_op("tilefeed::prefetch", mutates_args=("module",), **_host_tags())
def _prefetch(module: Tensor, ids: Tensor, offsets: Tensor | None, weights: Tensor | None) -> None:
    _modules[int(module)]._submit(ids, offsets, weights)


@torch.library.custom_op("tilefeed::checked_offsets", mutates_args=(), **_host_tags())
def _checked(offsets: Tensor, ids: int, has_end: bool) -> Tensor:
    """PyTorch lets through some offsets that a table refuses, and its modes then disagree."""
    if offsets.is_floating_point():
        raise TypeError(f"offsets must be integers, not {offsets.dtype}")
    bounds = offsets.cpu() if has_end else functional.pad(offsets.cpu(), (0, 1), value=ids)
    if len(bounds) == 0 or bounds[0] != 0 or bounds[-1] != ids or (bounds.diff() < 0).any():
        raise ValueError(f"the offsets must rise from 0, and cover the {ids} ids")
    return offsets.clone()


_checked.register_fake(lambda offsets, ids, has_end: torch.empty_like(offsets))


def _pretrained(embeddings: Table | Path, freeze: bool) -> tuple[Table, torch.dtype]:
    if not freeze:
        raise ValueError("a table on disk cannot be trained, so freeze must be true")
    table = _table_of(embeddings)
    return table, _STORED_TYPES.get(table.codec, torch.float32)


class Embedding(_Rows):
    """`torch.nn.Embedding`, with the rows in `table`. Options for gradients have no effect."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Table | Path | None = None,
        _freeze: bool = False,
        device: _Device = None,
        dtype: torch.dtype | None = None,
        *,
        table: Table | Path | None = None,
    ) -> None:
        table, shape = (
            _table_of(_weight if table is None else table),
            (num_embeddings, embedding_dim),
        )
        super().__init__(table, shape, padding_idx, max_norm, norm_type, device, dtype)
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Table | Path,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """Takes its shape from the table, and its type too if that is f16 or bf16."""
        table, dtype = _pretrained(embeddings, freeze)
        options = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
        return cls(len(table), table.width, *options, dtype=dtype, table=table)

    def prefetch(self, input: Tensor) -> None:
        """Starts the reads of a later call with equal ids."""
        self._start((input, None, None))

    def forward(self, input: Tensor) -> Tensor:
        if self.max_norm is None:
            return self._rows((input, None, None), input.shape)
        return self._renormalised(input, self.max_norm).to(self._like.dtype)


class EmbeddingBag(_Rows):
    """`torch.nn.EmbeddingBag`, with the rows in `table`. Options for gradients have no effect."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: Mode = "mean",
        sparse: bool = False,
        _weight: Table | Path | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: _Device = None,
        dtype: torch.dtype | None = None,
        *,
        table: Table | Path | None = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode has to be one of sum, mean or max, not {mode!r}")
        table, shape = (
            _table_of(_weight if table is None else table),
            (num_embeddings, embedding_dim),
        )
        super().__init__(table, shape, padding_idx, max_norm, norm_type, device, dtype)
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Table | Path,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: Mode = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """Takes its shape from the table, and its type too if that is f16 or bf16."""
        table, dtype = _pretrained(embeddings, freeze)
        options = (max_norm, norm_type, scale_grad_by_freq, mode, sparse, table)
        return cls(len(table), table.width, *options, include_last_offset, padding_idx, dtype=dtype)

    def _options(self, is_pooled: bool) -> dict[str, Any]:
        if not is_pooled:
            return {}
        return {
            "mode": self.mode,
            "padding_id": self.padding_idx,
            "include_last_offset": self.include_last_offset,
        }

    def _bags(
        self, input: Tensor, offsets: Tensor | None, weights: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Every form of input as one-dimensional ids, offsets and weights."""
        if weights is not None:
            if self.mode != "sum":
                raise NotImplementedError(f"mode {self.mode!r} takes no per_sample_weights")
            if weights.shape != input.shape:
                raise ValueError(
                    f"per_sample_weights have shape {weights.shape}, and input has {input.shape}"
                )
            weights = (weights.values() if weights.is_nested else weights.reshape(-1)).detach()
        if input.dim() == 1:
            if offsets is None or offsets.dim() != 1:
                raise ValueError("a one-dimensional input needs one-dimensional offsets")
            return input, offsets, weights
        if input.dim() != 2 or offsets is not None:
            raise ValueError("input has one dimension and offsets, or two dimensions and none")
        if input.is_nested:
            ids, bounds = input.values(), cast(Any, input).offsets()
        else:
            ids = input.reshape(-1)
            bounds = torch.arange(input.shape[0] + 1, device="cpu") * input.shape[1]
        return ids, bounds if self.include_last_offset else bounds[:-1], weights

    def prefetch(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> None:
        """Starts the reads of a later call with equal arguments."""
        batch = self._bags(input, offsets, per_sample_weights)
        self._start(batch if self.max_norm is None else (batch[0], None, None))

    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        ids, offsets, weights = self._bags(input, offsets, per_sample_weights)
        if self.max_norm is None:
            count = max(offsets.shape[0] - int(self.include_last_offset), 0)
            return self._rows((ids, offsets, weights), [count])

        # Rows are scaled before they are pooled, so PyTorch pools them.
        offsets = _checked(offsets, ids.shape[0], self.include_last_offset)
        rows = self._renormalised(ids, self.max_norm)
        places, spare = torch.arange(ids.shape[0], device=rows.device), None
        if self.padding_idx is not None:
            is_padding = ids.to(rows.device) == self.padding_idx
            places, spare = torch.where(is_padding, 0, places + 1), 0
            rows = functional.pad(rows, (0, 0, 1, 0))
        return functional.embedding_bag(
            places,
            rows,
            offsets.to(places),
            mode=self.mode,
            per_sample_weights=None if weights is None else weights.to(rows),
            include_last_offset=self.include_last_offset,
            padding_idx=spare,
        ).to(self._like.dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
