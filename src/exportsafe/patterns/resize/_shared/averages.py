"""Average pooling, adaptive or by a sliding window, at any size."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import replaced, steps
from exportsafe.patterns._shared.operands import widened
from exportsafe.patterns.resize._shared import filters
from exportsafe.patterns.resize._shared.axes import greatest, number, quotient
from exportsafe.patterns.resize._shared.windows import Window, gather_windows, padded, pool_node, sliding
from exportsafe.rules import is_static, known


def adaptive_windows(length: Any, size: Any, like: Tensor) -> tuple[Tensor, Tensor, Any]:
    """Where each of torch's windows starts, how long it is, and the greatest length."""
    divisor, edges = torch.sym_max(size, 1), steps(size, like) * length
    first = quotient(edges, divisor)
    counts = quotient(edges + (length + divisor - 1), divisor) - first
    return first, counts, greatest(counts, 1)


def _box_filter(x: Tensor, length: Any, size: Any) -> filters.Filter:
    first, counts, longest = adaptive_windows(length, size, x)
    weights = (steps(longest, x) < counts[:, None]).to(x.dtype) / counts[:, None].to(x.dtype)
    if not is_static(length, size):
        return filters.Filter(first, weights, counts)
    tiles = math.gcd(length, size)
    return filters.Filter(first, weights, counts, (length // tiles, size // tiles))


def divides_evenly(x: Tensor, sizes: Sequence[Any]) -> bool:
    pairs = zip(x.shape[-len(sizes) :], sizes, strict=True)
    return all(
        is_static(length, size) and 0 < size <= length and length % size == 0 for length, size in pairs
    )


def _divisors(x: Tensor, windows: Sequence[Window], count_include_pad: bool) -> Tensor:
    """torch never counts what ceil_mode reads beyond the padding."""
    divisors = number(1, torch.int64, x)
    for window in windows:
        margin = 0 if count_include_pad else window.padding
        starts, end = window.starts(x), window.length + 2 * window.padding - margin
        divisors = divisors[..., None] * ((starts + window.kernel).clamp(max=end) - starts.clamp(min=margin))
    return divisors.to(x.dtype)


def _sums(x: Tensor, windows: Sequence[Window]) -> Tensor:
    y = padded(x, windows)
    for axis, window in enumerate(windows, 2):
        if window.is_whole_axis:
            y = y.sum(axis, keepdim=True)
        else:
            y = gather_windows(y, axis, window.places(x)).sum(axis)
    return y


def average_pool(x: Tensor, windows: Sequence[Window], count_include_pad: bool, divisor: Any) -> Tensor:
    if x.ndim == len(windows) + 1:
        return average_pool(x[None], windows, count_include_pad, divisor).squeeze(0)
    for window in windows:
        window.validate()
    y = widened(x)
    if y.dtype == torch.float32 and all(window.is_fixed for window in windows):
        counts_padding = count_include_pad and any(window.padding for window in windows)
        if divisor is None and not (counts_padding and any(w.end_padding > w.padding for w in windows)):
            return pool_node("AveragePool", x, windows, count_include_pad=int(counts_padding))
        sums = pool_node("AveragePool", y, windows, count_include_pad=1) * math.prod(
            w.kernel for w in windows
        )
    else:
        sums = _sums(y, windows)
    divisors = _divisors(y, windows, count_include_pad) if divisor is None else number(divisor, y.dtype, y)
    return torch.div(sums, divisors, rounding_mode=None if x.is_floating_point() else "trunc").to(x.dtype)


def adaptive_average(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    """Pools the last `len(sizes)` axes."""
    if any(known(size == 0) for size in sizes):
        return x.new_zeros([*x.shape[: -len(sizes)], *sizes])
    if divides_evenly(x, sizes):
        lengths = x.shape[-len(sizes) :]
        kernel = [length // size for length, size in zip(lengths, sizes, strict=True)]
        return average_pool(x, sliding(lengths, kernel, None, 0), False, None)
    y, boxes = widened(x), {}
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        if known(size == x.shape[axis]):
            continue
        if known(size == 1):
            y = y.mean(axis).reshape(replaced(y.shape, axis, 1))
        else:
            boxes[axis] = _box_filter(y, x.shape[axis], size)
    return filters.apply(y, boxes, grows=False).to(x.dtype)
