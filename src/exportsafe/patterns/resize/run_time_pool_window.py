from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch.nn import functional

from exportsafe.patterns.resize._shared.averages import average_pool
from exportsafe.patterns.resize._shared.maxima import max_pool
from exportsafe.patterns.resize._shared.windows import Window, numbers, require, sliding
from exportsafe.rules import Pattern
from exportsafe.tracing import is_static

PATTERN = Pattern(
    "run-time-pool-window",
    title="Pooling whose kernel, stride or padding comes from a shape",
    cause="ONNX's pooling takes these as constants, so the example's numbers are kept for every input.",
    cure="The graph gathers the windows and reduces them. A window as large as the input is one reduction.",
)


def _is_fixed(windows: list[Window]) -> bool:
    return all(window.is_fixed for window in windows)


def _check_padding(windows: list[Window]) -> None:
    for window in windows:
        require(2 * window.padding <= window.kernel, "pad should be at most half of the kernel size")


def _average(
    count: int,
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Any:
    windows = sliding(input.shape[-count:], kernel_size, stride, padding, 1, ceil_mode)
    (divisor,) = numbers(divisor_override, 1)
    if _is_fixed(windows) and is_static(divisor):
        return NotImplemented
    _check_padding(windows)
    return average_pool(input, windows, count_include_pad, divisor)


def _maximum(
    count: int,
    with_indices: bool,
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    windows = sliding(input.shape[-count:], kernel_size, stride, padding, dilation, ceil_mode)
    if _is_fixed(windows):
        return NotImplemented
    _check_padding(windows)
    results = max_pool(input, windows, with_indices or return_indices)
    return results if with_indices or return_indices else results[0]


def _power_mean(
    count: int,
    input: torch.Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Any:
    windows = sliding(input.shape[-count:], kernel_size, stride, 0, 1, ceil_mode)
    if _is_fixed(windows):
        return NotImplemented
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        return max_pool(input.abs() * sign, windows, with_indices=False)[0] * sign
    mean = average_pool(input.pow(norm_type), windows, True, None)
    return (mean * math.prod(window.kernel for window in windows)).pow(1.0 / norm_type)


for _count in (1, 2, 3):
    _name = f"max_pool{_count}d"
    PATTERN.intercepts(getattr(functional, f"avg_pool{_count}d"))(functools.partial(_average, _count))
    PATTERN.intercepts(getattr(functional, f"lp_pool{_count}d"))(functools.partial(_power_mean, _count))
    PATTERN.intercepts(getattr(functional, _name), getattr(torch, _name))(
        functools.partial(_maximum, _count, False)
    )
    PATTERN.intercepts(getattr(functional, f"{_name}_with_indices"))(
        functools.partial(_maximum, _count, True)
    )
