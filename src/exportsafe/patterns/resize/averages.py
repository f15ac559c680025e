"""Adaptive average pooling at any size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from exportsafe.patterns.resize import filters
from exportsafe.patterns.resize.axes import greatest, quotient, resized, steps, widened
from exportsafe.tracing import is_static, known


def adaptive_windows(length: Any, size: Any, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, Any]:
    """Where each of torch's windows starts, how long it is, and the greatest length."""
    divisor, edges = torch.sym_max(size, 1), steps(size, like) * length
    first = quotient(edges, divisor)
    counts = quotient(edges + (length + divisor - 1), divisor) - first
    return first, counts, greatest(counts, 1)


def _box_filter(x: torch.Tensor, length: Any, size: Any) -> filters.Filter:
    first, counts, longest = adaptive_windows(length, size, x)
    weights = (steps(longest, x) < counts[:, None]).to(x.dtype) / counts[:, None].to(x.dtype)
    if not is_static(length, size):
        return filters.Filter(first, weights, counts)
    tiles = math.gcd(length, size)
    return filters.Filter(first, weights, counts, (length // tiles, size // tiles))


def adaptive_average(x: torch.Tensor, sizes: Sequence[Any]) -> torch.Tensor:
    """Pools the last `len(sizes)` axes."""
    if any(known(size == 0) for size in sizes):
        return x.new_zeros([*x.shape[: -len(sizes)], *sizes])
    y, boxes = widened(x), {}
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        if known(size == x.shape[axis]):
            continue
        if known(size == 1):
            y = y.mean(axis).reshape(resized(y, axis, 1))
        else:
            boxes[axis] = _box_filter(y, x.shape[axis], size)
    return filters.apply(y, boxes, grows=False).to(x.dtype)
