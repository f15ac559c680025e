"""Separable filters: along each axis, an output is a weighted sum of a few neighbouring inputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import product, replaced, steps
from exportsafe.patterns.resize._shared.axes import greatest, is_finite, is_small, number, pick
from exportsafe.rules import Integer, assumes_finite, capabilities, cond, is_static, known

_LARGEST_BLOCK = 32  # outputs that share one matrix product
_WIDEST_BLOCK = 24  # inputs that those outputs may advance over


@dataclass(frozen=True)
class Filter:
    """Output i is the sum of `weights[i, t] * x[first[i] + t]`. Past its ends, `x` repeats its edge.

    Attributes:
        first: rises with i.
        counts: where windows differ in length, how many taps each has. The other weights are 0.
        period: (inputs, outputs), if the filter is made of equal tiles that do not overlap.
    """

    first: Tensor
    weights: Tensor
    counts: Tensor | None = None
    period: tuple[int, int] | None = None

    @property
    def size(self) -> Any:
        return self.weights.shape[0]

    def matrix(self, start: Any, width: Integer) -> Tensor:
        """The weights of each output over the `width` inputs from its `start`."""
        taps = self.weights.shape[1]
        places = steps(width, self.first) + (start - self.first + 1)[:, None]
        padded = torch.constant_pad_nd(self.weights, [1, 1])
        return padded.gather(1, places.clamp(0, taps + 1))


def _blocks(x: Tensor, axis: int, size: Integer, index: Tensor, weights: Tensor) -> Tensor:
    """Multiplies the inputs at index [block, input] by weights [block, output, input]."""
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    is_last = axis == x.ndim - 1  # it is transposed, so that whole rows are gathered
    rows = x.reshape(outer, length).t() if is_last else x.reshape(outer, length, inner)
    windows = pick(rows, rows.ndim - 2, index.clamp(0, length - 1))
    y = product(weights.to(x.dtype), windows)
    return y.reshape(size, outer).t() if is_last else y


def _tap_by_tap(x: Tensor, axis: int, taps: Filter) -> Tensor:
    """Each output reads its own window alone, so NaN and infinity go only where torch takes them."""
    offsets, weights = steps(taps.weights.shape[1], x), taps.weights
    if taps.counts is not None:
        # A weight of 0 would turn infinity into NaN, so spare taps share the last real one.
        last = (taps.counts - 1).clamp(min=0)[:, None]
        shares = torch.where(offsets >= last, weights.shape[1] - last, 1)
        offsets = torch.minimum(offsets, last)
        weights = weights.gather(1, offsets) / shares
    return _blocks(x, axis, taps.size, taps.first[:, None] + offsets, weights[:, None])


def _tiled(x: Tensor, axis: int, matrix: Tensor, tiles: Any) -> Tensor:
    inputs, matrix = matrix.shape[1], matrix.to(x.dtype)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    if axis == x.ndim - 1:
        return product(x.reshape(outer * tiles, inputs), matrix.t())
    return product(matrix, x.reshape(outer, tiles, inputs, inner))


def _block_size(size: Integer, length: Integer, like: Tensor) -> Any:
    """The largest divisor that is small enough. Padding to a round size would cost a copy of the output."""
    candidates = steps(_LARGEST_BLOCK, like) + 1
    divides = number(size, torch.int64, like) % candidates == 0
    return greatest(torch.where(divides & (candidates * length <= _WIDEST_BLOCK * size), candidates, 1), 1)


def _by_blocks(x: Tensor, axis: int, taps: Filter) -> Tensor:
    """Neighbouring outputs share a small matrix product. Its zeros would spread NaN and infinity."""
    size, length = taps.size, x.shape[axis]
    if taps.period and taps.period[1] <= _LARGEST_BLOCK:
        inputs, outputs = taps.period
        return _tiled(x, axis, taps.matrix(0, inputs)[:outputs], size // outputs)
    if taps.counts is not None and known(size <= _LARGEST_BLOCK):
        return _tiled(x, axis, taps.matrix(0, length), 1)
    block = _block_size(size, length, x)
    count = size // block
    first = taps.first.reshape(count, block)
    start = first[:, :1]
    width = greatest(first - start, 0) + taps.weights.shape[1]
    weights = taps.matrix(start.expand(count, block).reshape(size), width)
    return _blocks(x, axis, size, start + steps(width, x), weights.reshape(count, block, width))


def apply(x: Tensor, filters: Mapping[int, Filter], grows: bool) -> Tensor:
    """Filters a floating-point tensor along each axis. `grows` is a guess that affects only the speed."""
    if all(is_static(taps.size, x.shape[axis]) for axis, taps in filters.items()):
        grows = math.prod(taps.size for taps in filters.values()) > math.prod(x.shape[a] for a in filters)

    if not filters:
        return x.clone()
    *earlier, last = sorted(filters, reverse=grows)  # the innermost axis is slowest: it gets the least data
    shape = [filters[axis].size if axis in filters else length for axis, length in enumerate(x.shape)]

    def run(step: Callable[[Tensor, int, Filter], Tensor]) -> Tensor:
        """The result is not yet in shape: a Reshape at the end of a branch would copy it."""
        y = x
        for axis in earlier:
            y = step(y, axis, filters[axis]).reshape(replaced(y.shape, axis, filters[axis].size))
        return step(y, last, filters[last])

    if not capabilities().tuned_for_cpu or is_small(x):
        return run(_tap_by_tap).reshape(shape)
    if assumes_finite():
        return run(_by_blocks).reshape(shape)
    if grows:
        return cond(is_finite(x), lambda: run(_by_blocks), lambda: run(_tap_by_tap)).reshape(shape)
    quick = run(_by_blocks)
    return cond(is_finite(quick), lambda: quick, lambda: run(_tap_by_tap)).reshape(shape)


def apply_to_finite(x: Tensor, axis: int, taps: Filter) -> Tensor:
    return _by_blocks(x, axis, taps).reshape(replaced(x.shape, axis, taps.size))
