from __future__ import annotations

import functools
from typing import Any

import torch
from torch.nn import functional

from exportsafe.patterns.resize._shared.averages import adaptive_average, divides_evenly
from exportsafe.patterns.resize._shared.interpolation import scaled_size
from exportsafe.patterns.resize._shared.windows import numbers, output_sizes
from exportsafe.rules import Pattern
from exportsafe.tracing import is_static

PATTERN = Pattern(
    "adaptive-average-pool",
    title='Adaptive average pooling, or interpolation with mode="area"',
    cause="ONNX has no adaptive pooling. The windows are fixed at the example's size, or gathered one "
    "element at a time.",
    cure="The graph computes the windows, and averages along each axis by small matrix products.",
)


def _pool(count: int, x: torch.Tensor, output_size: Any) -> Any:
    sizes = output_sizes(x, output_size, count)
    if (is_static(*sizes) and set(sizes) == {1}) or (count < 3 and divides_evenly(x, sizes)):
        return NotImplemented
    return adaptive_average(x, sizes)


for _count in (1, 2, 3):
    PATTERN.rewrites(f"aten::adaptive_avg_pool{_count}d")(functools.partial(_pool, _count))


@PATTERN.rewrites(torch.ops.aten._adaptive_avg_pool2d.default, torch.ops.aten._adaptive_avg_pool3d.default)
def pool_in_windows(x: torch.Tensor, sizes: list[Any]) -> Any:
    return NotImplemented if len(sizes) == 2 and divides_evenly(x, sizes) else adaptive_average(x, sizes)


@PATTERN.intercepts(functional.adaptive_avg_pool1d)
def pool_to_run_time_length(input: torch.Tensor, output_size: Any) -> Any:
    sizes = output_sizes(input, output_size, 1)
    return NotImplemented if is_static(*sizes) else adaptive_average(input, sizes)


@PATTERN.intercepts(functional.interpolate, priority=-1)
def area_of_sequence(
    input: torch.Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any
) -> Any:
    """For one axis, torch passes the size to an operator that takes only a plain number."""
    if mode != "area" or input.ndim != 3 or (size is None) == (scale_factor is None):
        return NotImplemented
    if options.get("antialias") or options.get("align_corners") is not None:
        return NotImplemented
    if size is None:
        size = [scaled_size(input, 2, scale) for scale in numbers(scale_factor, 1)]
    return pool_to_run_time_length(input, size)
