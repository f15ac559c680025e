import math
from typing import Any

import torch

from exportsafe.patterns._shared.axes import spatial_rank
from exportsafe.patterns.resize._shared.averages import average_pool
from exportsafe.patterns.resize._shared.maxima import max_pool
from exportsafe.patterns.resize._shared.windows import Window, functions, numbers, require, sliding
from exportsafe.rules import Pattern, decline, is_static, operator_name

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


@PATTERN.intercepts(*functions("avg_pool{}d"))
def average(
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Any:
    windows = sliding(input.shape[-spatial_rank() :], kernel_size, stride, padding, 1, ceil_mode)
    (divisor,) = numbers(divisor_override, 1)
    if _is_fixed(windows) and is_static(divisor):
        return decline("the window and the divisor are fixed")
    _check_padding(windows)
    return average_pool(input, windows, count_include_pad, divisor)


@PATTERN.intercepts(*functions("max_pool{}d max_pool{}d_with_indices"))
@PATTERN.intercepts(torch.max_pool1d, torch.max_pool2d, torch.max_pool3d)
def maximum(
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    windows = sliding(input.shape[-spatial_rank() :], kernel_size, stride, padding, dilation, ceil_mode)
    if _is_fixed(windows):
        return decline("the window is fixed")
    _check_padding(windows)
    with_indices = return_indices or operator_name().endswith("with_indices")
    results = max_pool(input, windows, with_indices)
    return results if with_indices else results[0]


@PATTERN.intercepts(*functions("lp_pool{}d"))
def power_mean(
    input: torch.Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Any:
    windows = sliding(input.shape[-spatial_rank() :], kernel_size, stride, 0, 1, ceil_mode)
    if _is_fixed(windows):
        return decline("the window is fixed")
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        return max_pool(input.abs() * sign, windows, with_indices=False)[0] * sign
    mean = average_pool(input.pow(norm_type), windows, True, None)
    return (mean * math.prod(window.kernel for window in windows)).pow(1.0 / norm_type)
