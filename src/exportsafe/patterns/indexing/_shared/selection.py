"""The elements that index tensors pick, and how to read and overwrite them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced, steps
from exportsafe.patterns.indexing._shared.layout import (
    along,
    flat,
    gather,
    is_single,
    may_be_wide,
    origin,
    require_shape,
    unexpanded,
    worth_tuning,
)
from exportsafe.rules import (
    Integer,
    broadcast,
    capabilities,
    check,
    cond,
    constant_value,
    is_static,
    known,
    onnx_op,
)

aten = torch.ops.aten
MASKS = (torch.bool, torch.uint8)
_NOTICEABLE = 8  # a second copy of values that are this fraction of the tensor is worth a branch


@dataclass
class Selection:
    """`x[indices]`, with an int64 index for each of `axes`. The indices have one shape."""

    x: Tensor
    axes: list[int]
    indices: list[Tensor]
    distinct: bool = False  # no element is picked twice

    @property
    def depth(self) -> int:
        return self.axes[-1] + 1

    @property
    def row(self) -> list[Any]:
        """The trailing axes, which are taken whole."""
        return list(self.x.shape[self.depth :])

    @property
    def adjacent(self) -> bool:
        return self.depth - self.axes[0] == len(self.axes)

    @property
    def place(self) -> int:
        """Where the indices' axes stand in the result."""
        return self.axes[0] if self.adjacent else 0

    @property
    def grid(self) -> list[Any]:
        """The result's shape, without `row`."""
        kept = [self.x.shape[axis] for axis in range(self.depth) if axis not in self.axes]
        return [*kept[: self.place], *self.indices[0].shape, *kept[self.place :]]

    def spread(self, picked: Tensor) -> Tensor:
        """A tensor of the indices' shape, ready to broadcast over `grid`."""
        after = len(self.grid) - self.place - picked.ndim
        return picked.reshape([*[1] * self.place, *picked.shape, *[1] * after])

    def _sliced(self) -> dict[int, Tensor]:
        kept, rank = [axis for axis in range(self.depth) if axis not in self.axes], self.indices[0].ndim
        return {
            axis: along(steps(self.x.shape[axis], self.x), i + rank * (i >= self.place), len(self.grid))
            for i, axis in enumerate(kept)
        }

    def coordinates(self) -> Tensor:
        """For each row of the result, its place on each of the first `depth` axes."""
        columns = self._sliced() | dict(zip(self.axes, map(self.spread, self.indices), strict=True))
        parts = [columns[axis].expand(self.grid).unsqueeze(-1) for axis in range(self.depth)]
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def keys(self) -> Tensor:
        """One number for each picked combination, counting over the indexed axes alone."""
        sizes = [self.x.shape[axis] for axis in self.axes]
        return self._weighted([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])

    def offsets(self) -> Tensor:
        """For each row of the result, its number among the rows of `x`."""
        if self.depth == 1:
            return self.indices[0]
        strides = [math.prod(self.x.shape[axis + 1 : self.depth]) for axis in range(self.depth)]
        total = self.spread(self._weighted([strides[axis] for axis in self.axes]))
        for axis, column in self._sliced().items():
            total = total + column * strides[axis]
        return total

    def _weighted(self, strides: list[Any]) -> Tensor:
        # A look-up wraps negative indices, and fails on those that would spill into the next row.
        terms = [
            gather(steps(self.x.shape[axis], index) * stride, 0, index)
            for axis, index, stride in zip(self.axes, self.indices, strides, strict=True)
        ]
        return sum(terms[1:], terms[0])


def _has_no_repeats(index: Tensor, size: Integer) -> bool:
    op, args, _ = origin(index)
    if known(index.numel() <= 1) or op is aten.arange.default:
        return True
    if op in (aten.arange.start, aten.arange.start_step) and all(known(bound >= 0) for bound in args[:2]):
        return all(isinstance(number, (int, torch.SymInt)) for number in args)
    values = constant_value(index)
    if values is None or ((values < 0).any() and not is_static(size)):
        return False
    return np.unique(values % max(size, 1) if is_static(size) else values).size == values.size


def select(x: Tensor, entries: Sequence[Tensor | None]) -> Selection:
    """Reads the `indices` argument of aten.index and aten.index_put."""
    axes, indices, telling = list[int](), list[Tensor](), list[int]()
    axis = 0
    for entry in entries:
        if entry is None:
            axis += 1
            continue
        if entry.dtype in MASKS:
            require_mask(x, axis, entry)
            found, unique = entry.nonzero(), True
            columns = [found.select(1, column) for column in range(entry.ndim)]
        else:
            check(entry.dtype in (torch.int32, torch.int64), "IndexError: indices must be integers or masks")
            columns, unique = [entry.long()], _has_no_repeats(entry, x.shape[axis])
        telling += [len(indices)] * unique
        axes += range(axis, axis + len(columns))
        indices += columns
        axis += len(columns)
    full = broadcast(*indices)
    return Selection(x, axes, full, any(known(indices[i].numel() == full[i].numel()) for i in telling))


def require_mask(x: Tensor, axis: int, mask: Tensor) -> None:
    message = "IndexError: the shape of the mask does not match the indexed tensor"
    require_shape(mask.shape, x.shape[axis : axis + mask.ndim], message)


def select_along(x: Tensor, dim: int, index: Tensor) -> Selection:
    return select(x, [*[None] * dim, index])


def select_rows(x: Tensor, dim: int, index: Tensor) -> Selection | None:
    """What gather or scatter picks, if its index was only expanded over the trailing axes."""
    small = unexpanded(index)
    spread = [known(small.shape[axis] == 1) for axis in range(x.ndim)]
    if dim < x.ndim - 1 and spread[-1] and may_be_wide(index.shape[-1:]):
        spread[-1] = bool(index.shape[-1] == x.shape[-1])  # a branch, if only the run can tell
    whole = [spread[axis] and known(index.shape[axis] == x.shape[axis]) for axis in range(x.ndim)]
    depth = max([dim, *(axis for axis in range(x.ndim) if not whole[axis])]) + 1
    if is_single(x.shape[depth:]):
        return None
    if depth == dim + 1 and all(whole[:dim]):
        return select_along(x, dim, flat(small).expand(index.shape[dim]))
    columns = [along(steps(index.shape[axis], index), axis, depth) for axis in range(depth)]
    columns[dim] = small.reshape(small.shape[:depth]).long()
    return Selection(x, [*range(depth)], [column.expand(index.shape[:depth]) for column in columns])


def read(picked: Selection) -> Tensor:
    x, first, shape = picked.x, picked.axes[0], [*picked.grid, *picked.row]
    if len(picked.axes) == 1:
        return gather(x, first, picked.indices[0])
    if picked.adjacent and first == 0 and known(x.numel() > 0):  # GatherND fails on an empty tensor
        return onnx_op("GatherND", x, picked.coordinates(), shape=shape)
    if picked.adjacent:
        merged = [*x.shape[:first], math.prod(x.shape[first : picked.depth]), *picked.row]
        return gather(x.reshape(merged), first, picked.keys())
    if not may_be_wide(picked.row) and known(math.prod(shape) > x.numel()):
        x = x.permute([*picked.axes, *(axis for axis in range(x.ndim) if axis not in picked.axes)])
        return read(Selection(x, [*range(len(picked.axes))], picked.indices))
    return gather(x.reshape(math.prod(x.shape[: picked.depth]), *picked.row), 0, picked.offsets())


def fitted(picked: Selection, values: Tensor) -> Tensor:
    """The values, in the shape of what they overwrite."""
    shape = [*picked.grid, *picked.row]
    values = values.reshape(values.shape[max(values.ndim - len(shape), 0) :])
    values = values.to(picked.x.dtype).expand(shape)
    require_shape(
        values.shape, shape, "shape mismatch: the values cannot be broadcast to the indexed elements"
    )
    return values


def _write_repeated_rows(picked: Selection, values: Tensor) -> Tensor:
    """Gives every write to a row the last one's values, as ScatterND's threads write in any order."""
    keys, rank, coordinates = flat(picked.keys()), picked.indices[0].ndim, picked.coordinates()
    table, turns = (
        keys.new_zeros(math.prod(picked.x.shape[a] for a in picked.axes)),
        steps(keys.shape[0], keys),
    )
    winners = gather(onnx_op("ScatterElements", table, keys, turns), 0, keys)

    def last_values() -> Tensor:
        merged = [*values.shape[: picked.place], keys.shape[0], *values.shape[picked.place + rank :]]
        last = gather(values.reshape(merged), picked.place, winners.reshape(picked.indices[0].shape))
        return onnx_op("ScatterND", picked.x, coordinates, last)

    if not (worth_tuning(values.numel()) and known(values.numel() * _NOTICEABLE >= picked.x.numel())):
        return last_values()
    return cond(
        (winners != turns).any(), last_values, lambda: onnx_op("ScatterND", picked.x, coordinates, values)
    )


def _by_last_write(picked: Selection, values: Tensor) -> Tensor:
    """Reads each row from the last write to it. The standard defines repeated indices only in a reduction."""
    count, offsets = math.prod(picked.x.shape[: picked.depth]), flat(picked.offsets())
    rows = torch.cat([picked.x.reshape(count, *picked.row), values.reshape(offsets.shape[0], *picked.row)])
    turns = steps(offsets.shape[0], offsets) + count
    last = onnx_op("ScatterElements", steps(count, offsets), offsets, turns, reduction="max")
    return gather(rows, 0, last).reshape(picked.x.shape)


def write(picked: Selection, values: Tensor) -> Tensor:
    """`x` with the picked elements overwritten. Of several writes to one element, the last stays."""
    x, values = picked.x, fitted(picked, values)
    if capabilities().needs_distinct_indices and not picked.distinct:
        return _by_last_write(picked, values)
    if is_single(picked.row):  # ScatterElements is quicker here, and keeps the order
        if len(picked.axes) > 1:
            return onnx_op("ScatterElements", flat(x), flat(picked.offsets()), flat(values)).reshape(x.shape)
        dim, index = picked.axes[0], flat(picked.indices[0])
        shape = replaced(x.shape, dim, index.shape[0])
        spread = along(index, dim, x.ndim).expand(shape)
        return onnx_op("ScatterElements", x, spread, values.reshape(shape), axis=dim)
    varying = unexpanded(values).shape[picked.place : picked.place + picked.indices[0].ndim]
    if not picked.distinct and not is_single(varying):
        return _write_repeated_rows(picked, values)
    return onnx_op("ScatterND", x, picked.coordinates(), values)
