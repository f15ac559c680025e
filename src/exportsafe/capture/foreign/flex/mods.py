"""The score_mod and mask_mod of `flex_attention`: functions of one position, mapped over all."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.capture.foreign.transforms import natively
from exportsafe.compat import functorch
from exportsafe.patterns._shared.operands import as_dtype

Mod = Callable[..., Any]


def _look_up(table: Tensor, positions: Sequence[Any]) -> Tensor:
    """As a row of the flattened table, since vmap's rule for indexing branches on sizes."""
    sizes, rest = table.shape[: len(positions)], table.shape[len(positions) :]
    count, place = math.prod(sizes), torch.zeros((), dtype=torch.int64, device=table.device)
    for position, size in zip(positions, sizes, strict=True):
        position = as_dtype(position, torch.int64)
        position = torch.where(position < 0, position + size, position)
        place = place * size + torch.where((position < 0) | (position >= size), count, position)
    # Both fail from `count` on. For a table that is itself mapped, vmap's embedding would fix sizes.
    if functorch.is_wrapped(table):
        return torch.ops.aten.index(table.reshape(count, *rest), [place])
    return torch.embedding(table.reshape(count, math.prod(rest)), place).reshape(rest)


class _IndexByTensors(torch.overrides.TorchFunctionMode):
    """`table[position]` would read the position as a Python number, which vmap cannot give."""

    def __torch_function__(
        self, func: Any, types: Sequence[type], args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not Tensor.__getitem__:
            return func(*args, **(kwargs or {}))
        table, entries = args[0], args[1] if isinstance(args[1], tuple) else (args[1],)
        if all(type(entry) is int for entry in entries) or not all(map(_is_position, entries)):
            return func(*args)
        return _look_up(table, entries)


def _is_position(entry: Any) -> bool:
    if isinstance(entry, Tensor):
        return entry.dtype in (torch.int32, torch.int64)
    return type(entry) in (int, torch.SymInt)


def at_each_score(mod: Mod, scores: Tensor, *, takes_score: bool) -> Tensor:
    """Maps a function of one position (batch, head, query, key) over all of them."""
    positions = [torch.arange(size, device=scores.device) for size in scores.shape]
    for axis in reversed(range(4)):
        mod = torch.vmap(mod, (*[0][:takes_score], *(0 if other == axis else None for other in range(4))))

    def run() -> Tensor:
        with _IndexByTensors():
            return mod(*[scores][:takes_score], *positions)

    return natively(run)
