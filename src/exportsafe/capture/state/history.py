"""A list or deque that grows from call to call, as tensors that a graph can take and give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from exportsafe.tracing import primitives
from exportsafe.tracing.control.paths import fork, join
from exportsafe.tracing.control.segments import length_of
from exportsafe.tracing.functions.lists import build_tensor, computed, concatenate, map_items


@dataclass(frozen=True)
class History:
    """Items of one shape are stacked. Others are flattened and joined, beside a table of their shapes.

    Attributes:
        shape: of an item, with None for a size that varies.
        holds_numbers: the items are Python numbers.
    """

    dtype: torch.dtype
    shape: tuple[int | None, ...]
    holds_numbers: bool

    @property
    def is_ragged(self) -> bool:
        return None in self.shape

    def layout(self) -> dict[str, tuple[torch.dtype, list[int | None]]]:
        """The dtype and shape of each tensor, by the suffix of its name."""
        if self.is_ragged:
            return {".values": (self.dtype, [None]), ".shapes": (torch.int64, [None, len(self.shape)])}
        return {"": (self.dtype, [None, *self.shape])}

    def pack_values(self, items: Sequence[Any]) -> list[torch.Tensor]:
        """For the items that the model starts with."""
        tensors = [torch.as_tensor(item, dtype=self.dtype) for item in items]
        values = torch.cat([torch.zeros(0, dtype=self.dtype), *(x.flatten() for x in tensors)])
        if not self.is_ragged:
            return [values.view(len(items), *self.shape)]  # type: ignore[arg-type]
        shapes = torch.tensor([x.shape for x in tensors], dtype=torch.int64)
        return [values, shapes.view(len(items), len(self.shape))]

    def pack(self, items: list[Any]) -> list[torch.Tensor]:
        if self.holds_numbers:
            return [build_tensor(items, self.dtype)]

        def packed() -> list[torch.Tensor]:
            if not fork(length_of(items) > 0):
                return self.pack_values([])
            if not self.is_ragged:
                return [concatenate(items, 0, new_axis=True)]
            values = concatenate(map_items(items, torch.flatten), 0, new_axis=False)
            return [values, build_tensor(map_items(items, lambda x: tuple(x.shape)), torch.int64)]

        return join(packed)

    def unpack(self, values: torch.Tensor, shapes: torch.Tensor | None = None) -> Sequence[Any]:
        if shapes is None:
            return values.tolist() if self.holds_numbers else values.unbind(0)
        counts = shapes.prod(1)
        starts = counts.cumsum(0) - counts

        def item(index: Any) -> torch.Tensor:
            shape = [_size(shapes[index, axis]) if n is None else n for axis, n in enumerate(self.shape)]
            return values.narrow(0, _size(starts[index]), math.prod(shape)).view(shape)

        return computed(shapes.shape[0], item)


def _size(tensor: torch.Tensor) -> Any:
    size = tensor.item()
    primitives.assume(size >= 0)
    return size
