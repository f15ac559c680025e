"""Separable filters: along each axis, an output is a weighted sum of a few neighbouring inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from exportsafe.patterns.resize.axes import greatest, is_finite, is_small, number, pick, resized, steps
from exportsafe.tracing import cond, is_static, known, onnx_op, target

_LARGEST_BLOCK = 32  # outputs that share one matrix product
_FEW_ELEMENTS = 4096  # below this, a test for NaN costs more than it can save


@dataclass(frozen=True)
class Filter:
    """Output i is the sum of `weights[i, t] * x[first[i] + t]`. Past its ends, `x` repeats its edge.

    Attributes:
        first: rises with i.
        counts: where windows differ in length, how many taps each has. The other weights are 0.
        period: (inputs, outputs), if the filter is made of equal tiles that do not overlap.
    """

    first: torch.Tensor
    weights: torch.Tensor
    counts: torch.Tensor | None = None
    period: tuple[int, int] | None = None

    @property
    def size(self) -> Any:
        return self.weights.shape[0]

    def matrix(self, start: Any, width: Any) -> torch.Tensor:
        """The weights of each output over the `width` inputs from its `start`."""
        taps = self.weights.shape[1]
        places = steps(width, self.first) + (start - self.first + 1)[:, None]
        padded = torch.constant_pad_nd(self.weights, [1, 1])
        return padded.gather(1, places.clamp(0, taps + 1))


def _product(a: torch.Tensor, b: torch.Tensor, shape: list[Any]) -> torch.Tensor:
    return onnx_op("MatMul", a, b, shape=shape)


def _along(
    x: torch.Tensor, axis: int, size: Any, mix: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """Runs `mix` on `x` seen as [outer, axis, inner], with whole rows as the inner part."""
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    if axis < x.ndim - 1:
        return mix(x.reshape(outer, length, inner)).reshape(resized(x, axis, size))
    rows = mix(x.reshape(outer, length).t()[None])
    return rows.reshape(size, outer).t().reshape(resized(x, axis, size))


def _blocks(
    x: torch.Tensor, axis: int, size: Any, index: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Multiplies the inputs at index [block, input] by weights [block, output, input]."""
    index = index.clamp(0, x.shape[axis] - 1)

    def mix(rows: torch.Tensor) -> torch.Tensor:
        shape = [rows.shape[0], *weights.shape[:2], rows.shape[2]]
        return _product(weights.to(x.dtype), pick(rows, 1, index), shape)

    return _along(x, axis, size, mix)


def _tap_by_tap(x: torch.Tensor, axis: int, taps: Filter) -> torch.Tensor:
    """Each output reads its own window alone, so NaN and infinity go only where torch takes them."""
    offsets, weights = steps(taps.weights.shape[1], x), taps.weights
    if taps.counts is not None:
        # A weight of 0 would turn infinity into NaN, so spare taps share the last real one.
        last = (taps.counts - 1).clamp(min=0)[:, None]
        shares = torch.where(offsets >= last, weights.shape[1] - last, 1)
        offsets = torch.minimum(offsets, last)
        weights = weights.gather(1, offsets) / shares
    return _blocks(x, axis, taps.size, taps.first[:, None] + offsets, weights[:, None])


def _tiled(x: torch.Tensor, axis: int, size: Any, matrix: torch.Tensor, tiles: Any) -> torch.Tensor:
    (outputs, inputs), matrix = matrix.shape, matrix.to(x.dtype)
    outer, inner = math.prod(x.shape[:axis]) * tiles, math.prod(x.shape[axis + 1 :])
    if axis == x.ndim - 1:
        y = _product(x.reshape(outer, inputs), matrix.t(), [outer, outputs])
    else:
        y = _product(matrix, x.reshape(outer, inputs, inner), [outer, outputs, inner])
    return y.reshape(resized(x, axis, size))


def _block_size(size: Any, like: torch.Tensor) -> Any:
    """The largest divisor that is small enough. Padding to a round size would cost a copy of the output."""
    candidates = steps(_LARGEST_BLOCK, like) + 1
    return greatest(torch.where(number(size, torch.int64, like) % candidates == 0, candidates, 1), 1)


def by_blocks(x: torch.Tensor, axis: int, taps: Filter) -> torch.Tensor:
    """Neighbouring outputs share a small matrix product. Its zeros would spread NaN and infinity."""
    size, length = taps.size, x.shape[axis]
    if taps.period and taps.period[1] <= _LARGEST_BLOCK:
        inputs, outputs = taps.period
        return _tiled(x, axis, size, taps.matrix(0, inputs)[:outputs], size // outputs)
    if taps.counts is not None and known(size <= _LARGEST_BLOCK):
        return _tiled(x, axis, size, taps.matrix(0, length), 1)
    block = _block_size(size, x)
    count = size // block
    first = taps.first.reshape(count, block)
    start = first[:, :1]
    width = greatest(first - start, 0) + taps.weights.shape[1]
    weights = taps.matrix(start.expand(count, block).reshape(size), width)
    return _blocks(x, axis, size, start + steps(width, x), weights.reshape(count, block, width))


def apply(x: torch.Tensor, filters: Mapping[int, Filter], grows: bool) -> torch.Tensor:
    """Filters a floating-point tensor along each axis. `grows` is a guess that affects only the speed."""
    if all(is_static(taps.size, x.shape[axis]) for axis, taps in filters.items()):
        grows = math.prod(taps.size for taps in filters.values()) > math.prod(x.shape[a] for a in filters)

    def run(step: Callable[[torch.Tensor, int, Filter], torch.Tensor]) -> torch.Tensor:
        y = x
        for axis in sorted(filters, reverse=grows):  # the last axis is the slowest: do it on the least data
            y = step(y, axis, filters[axis])
        return y

    if target() != "cpu" or not filters or is_small(x, _FEW_ELEMENTS):
        return run(_tap_by_tap)
    if grows:
        return cond(is_finite(x), lambda: run(by_blocks), lambda: run(_tap_by_tap))
    quick = run(by_blocks)
    return cond(is_finite(quick), lambda: quick, lambda: run(_tap_by_tap))
