"""Max pooling that keeps NaN and negative infinity."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from exportsafe.patterns._shared.axes import steps
from exportsafe.patterns._shared.operands import widened
from exportsafe.patterns.resize._shared.axes import is_finite, is_small, quotient
from exportsafe.patterns.resize._shared.windows import Window, largest, pool_attributes, pool_node
from exportsafe.rules import assumes_finite, capabilities, cond, is_static, onnx_op, onnx_outputs, produced_by

aten = torch.ops.aten


def has_kernel(windows: Sequence[Window]) -> bool:
    """ONNX Runtime wants less padding than taps, even where they are dilated."""
    return all(window.is_fixed and window.end_padding < window.kernel for window in windows)


def by_gathering(x: Tensor, windows: Sequence[Window]) -> tuple[Tensor, Tensor]:
    """Taps in the padding read the nearest real tap once more."""
    places = {}
    for axis, window in enumerate(windows, x.ndim - len(windows)):
        window.validate()
        starts, gap = window.starts(x)[:, None] - window.padding, window.dilation
        first = quotient((-starts).clamp(min=0) + (gap - 1), gap)
        last = quotient(window.length - 1 - starts, gap)
        taps = torch.minimum(torch.maximum(steps(window.kernel, x), first), last)
        places[axis] = starts + taps * gap
    return largest(x, places)


def _mended(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """A second pooling finds the windows that hold a NaN (2), or nothing but -inf (0)."""
    kinds = pool_node("MaxPool", x.isnan().float() * 2 + (x > -math.inf).float(), windows)
    pooled = pool_node("MaxPool", x, windows)
    return torch.where(kinds == 2, math.nan, torch.where(kinds == 0, -math.inf, pooled))


def _of_rectified(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Adds 0, or NaN where a window's sum is NaN. These nodes run in the blocked layout of convolutions."""
    channels = x.shape[1]
    # A quantized AveragePool is ten times slower than a quantized Conv.
    if capabilities().tuned_for_cpu and is_static(channels):
        attributes, shape = pool_attributes(windows), [*x.shape[:2], *(window.count for window in windows)]
        taps = x.new_full([channels, 1, *(window.kernel for window in windows)], -1)
        negated_sum = onnx_op("Conv", x, taps, shape=shape, group=channels, **attributes)
        return onnx_op("Add", pool_node("MaxPool", x, windows), onnx_op("Relu", negated_sum))
    # Any beta up to 0 would do, but OpenVINO takes 0 for the default, 0.5.
    mean = pool_node("AveragePool", x, windows, count_include_pad=1)
    return onnx_op(
        "Add", pool_node("MaxPool", x, windows), onnx_op("HardSigmoid", mean, alpha=-1.0, beta=-1.0)
    )


def _values(x: Tensor, windows: Sequence[Window]) -> Tensor:
    if not x.is_floating_point() or assumes_finite():
        return pool_node("MaxPool", x, windows)
    is_rectified = produced_by(x)[0] is aten.relu.default
    if is_rectified and x.dtype != torch.float64 and all(window.dilation == 1 for window in windows):
        return _of_rectified(x, windows)
    if not capabilities().tuned_for_cpu or is_small(x):
        return _mended(x, windows)
    return cond(is_finite(widened(x)), lambda: pool_node("MaxPool", x, windows), lambda: _mended(x, windows))


def _indices(x: Tensor, windows: Sequence[Window]) -> Tensor:
    def quick() -> Tensor:
        shape = [*x.shape[:2], *(window.count for window in windows)]
        outputs = [(x.dtype, shape), (torch.int64, shape)]
        index = onnx_outputs("MaxPool", x, outputs=outputs, **pool_attributes(windows))[1]
        planes = steps(x.shape[0] * x.shape[1], x).reshape(*x.shape[:2], *[1] * len(windows))
        return index - planes * math.prod(x.shape[2:])

    if "MaxPool indices" in capabilities().lacks:
        return by_gathering(x, windows)[1]
    if not x.is_floating_point() or assumes_finite():
        return quick()
    return cond(is_finite(widened(x)), quick, lambda: by_gathering(x, windows)[1])


def max_pool(x: Tensor, windows: Sequence[Window], with_indices: bool) -> tuple[Tensor, ...]:
    if not has_kernel(windows):
        return by_gathering(x, windows)[: 1 + with_indices]
    if x.ndim == len(windows) + 1:
        return tuple(result.squeeze(0) for result in max_pool(x[None], windows, with_indices))
    for window in windows:
        window.validate()
    return (_values(x, windows), _indices(x, windows)) if with_indices else (_values(x, windows),)
