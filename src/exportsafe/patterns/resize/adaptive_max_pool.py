from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch.nn import functional

from exportsafe.patterns.resize._shared.averages import adaptive_windows, divides_evenly
from exportsafe.patterns.resize._shared.axes import number, steps
from exportsafe.patterns.resize._shared.maxima import max_pool
from exportsafe.patterns.resize._shared.windows import largest, output_sizes, require, sliding, winning_tap
from exportsafe.rules import Pattern
from exportsafe.tracing import is_static

PATTERN = Pattern(
    "adaptive-max-pool",
    title="Adaptive or fractional max pooling",
    cause="ONNX has neither. Only a fixed size that the output divides evenly can be exported.",
    cure="The graph computes the windows, gathers them and takes their maxima.",
)


def _pool(count: int, x: torch.Tensor, output_size: Any) -> tuple[torch.Tensor, ...]:
    sizes, lengths = output_sizes(x, output_size, count), x.shape[-count:]
    if divides_evenly(x, sizes):
        kernel = [length // size for length, size in zip(lengths, sizes, strict=True)]
        return max_pool(x, sliding(lengths, kernel, None, 0), with_indices=True)
    places = {}
    for axis, size in enumerate(sizes, x.ndim - count):
        require(x.shape[axis] > 0, "adaptive max pooling needs an input that is not empty")
        first, counts, longest = adaptive_windows(x.shape[axis], size, x)
        places[axis] = first[:, None] + torch.minimum(steps(longest, x), counts[:, None] - 1)
    values, indices = largest(x, places)
    is_global = is_static(*sizes) and set(sizes) == {1}
    return (x.amax(list(places), keepdim=True) if is_global else values), indices


def _to_run_time_size(
    count: int, with_indices: bool, input: torch.Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    sizes = output_sizes(input, output_size, count)
    if is_static(*sizes):
        return NotImplemented
    results = _pool(count, input, sizes)
    return results if with_indices or return_indices else results[0]


for _count in (1, 2, 3):
    _name = f"adaptive_max_pool{_count}d"
    PATTERN.rewrites(f"aten::{_name}")(functools.partial(_pool, _count))
    for _suffix in ("", "_with_indices"):
        _rule = functools.partial(_to_run_time_size, _count, bool(_suffix))
        PATTERN.intercepts(getattr(functional, _name + _suffix))(_rule)


@PATTERN.rewrites(torch.ops.aten.fractional_max_pool2d.default, torch.ops.aten.fractional_max_pool3d.default)
def fractional(x: torch.Tensor, kernel: list[int], sizes: list[int], samples: torch.Tensor) -> Any:
    """Each plane has its own windows, placed by its random sample."""
    count = len(kernel)
    if x.ndim == count + 1:
        return tuple(result.squeeze(0) for result in fractional(x[None], kernel, sizes, samples))
    samples = (samples.flip(2) if count == 2 else samples)[: x.shape[0]]  # in 2-D the width comes first
    planes, places = x.shape[:2], x.new_zeros((), dtype=torch.int64)
    for axis, (taps, size) in enumerate(zip(kernel, sizes, strict=True)):
        length, sample, outputs = x.shape[axis + 2], samples[:, :, axis, None], steps(size, x)
        require(size + taps - 1 <= length, "the window is too large for the input")
        stride = number(length - taps, x.dtype, x) / number(max(size - 1, 1), x.dtype, x)
        starts = ((outputs + sample) * stride).long() - (sample * stride).long()
        starts = torch.where(outputs == size - 1, number(length - taps, torch.int64, x), starts)
        shape = [1] * (2 * count)
        shape[axis], shape[count + axis] = size, taps
        places = places * length + (starts[..., None] + steps(taps, x)).reshape(*planes, *shape)
    places = places.reshape(*planes, *sizes, math.prod(kernel))
    values = x.flatten(2).gather(2, places.flatten(2)).reshape(places.shape)
    tap = winning_tap(values, values.ndim - 1)
    return values.gather(-1, tap).squeeze(-1), places.gather(-1, tap).squeeze(-1)
