"""The `quantized_decomposed` operators, which work on plain integer tensors."""

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.quantized._shared.grids import (
    Grid,
    dequantize,
    extremes,
    make_grid,
    quantize,
    without_overflow,
)
from exportsafe.patterns.quantized._shared.operands import once_for
from exportsafe.rules import Pattern, argument_leaves, decline, known_data, map_arguments, operator_name

PATTERN = Pattern(
    "decomposed-quantization",
    title="The quantized_decomposed operators",
    cause="The lowering saturates to the dtype's range, and ignores `quant_min` and `quant_max`.",
    cure="QuantizeLinear is followed by a Clip where the range is narrower. Weights are stored as integers.",
)


def _decomposed(names: str) -> list[str]:
    return [f"quantized_decomposed::{name}" for name in names.split()]


def _bounds(*bounds: Any) -> list[int] | None:
    """None unless they are known."""
    if any(isinstance(bound, Tensor) and known_data(bound) is None for bound in bounds):
        return None
    return [int(bound) for bound in bounds]


def _quantize_weight(*args: Any) -> Tensor | None:
    """torch's own result, if the arguments depend on no input."""
    data = map_arguments(lambda x: known_data(x) if isinstance(x, Tensor) else x, args)
    if any(x is None for x in data):
        return None
    key = tuple(id(x) if isinstance(x, Tensor) else x for x in argument_leaves(data))
    operator = getattr(torch.ops.quantized_decomposed, operator_name())
    return once_for(data[0], lambda: (operator(*data), data), key)[0].clone()


def _dequantize(levels: Tensor, grid: Grid, dtype: torch.dtype | None) -> Tensor:
    return dequantize(*without_overflow(levels, grid)).to(dtype or torch.float32)


@PATTERN.rewrites(*_decomposed("quantize_per_tensor quantize_per_tensor.tensor quantize_per_tensor.tensor2"))
def quantize_per_tensor(
    x: Tensor, scale: Any, zero_point: Any, low: Any, high: Any, dtype: torch.dtype
) -> Any:
    if dtype.is_floating_point:
        return decline("the levels are floats")
    if (stored := _quantize_weight(x, scale, zero_point, low, high, dtype)) is not None:
        return stored
    bounds = _bounds(low, high)
    levels = quantize(x.float(), make_grid(scale, zero_point, dtype, *bounds or ()))
    return levels if bounds else levels.clamp(low.reshape(()).to(dtype), high.reshape(()).to(dtype))


@PATTERN.rewrites(
    *_decomposed("dequantize_per_tensor dequantize_per_tensor.tensor dequantize_per_tensor.tensor2")
)
def dequantize_per_tensor(levels: Tensor, scale: Any, zero_point: Any, *_: Any, out_dtype: Any = None) -> Any:
    if levels.is_floating_point():
        return decline("the levels are floats")
    return _dequantize(levels, make_grid(scale, zero_point, levels.dtype), out_dtype)


@PATTERN.rewrites(*_decomposed("quantize_per_channel"))
def quantize_per_channel(x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, *rest: Any) -> Any:
    low, high, dtype = rest
    if dtype.is_floating_point:
        return decline("the levels are floats")
    if (stored := _quantize_weight(x, scales, zero_points, axis, *rest)) is not None:
        return stored
    return quantize(x.float(), make_grid(scales, zero_points.long(), dtype, low, high, axis=axis))


@PATTERN.rewrites(*_decomposed("dequantize_per_channel"))
def dequantize_per_channel(
    levels: Tensor, scales: Tensor, zero_points: Tensor | None, axis: int, *_: Any, out_dtype: Any = None
) -> Any:
    if levels.is_floating_point():
        return decline("the levels are floats")
    zero_points = torch.zeros(scales.shape, dtype=torch.int64) if zero_points is None else zero_points
    return _dequantize(levels, make_grid(scales, zero_points, levels.dtype, axis=axis), out_dtype)


@PATTERN.rewrites(*_decomposed("choose_qparams.tensor choose_qparams_symmetric.tensor"))
def choose(x: Tensor, low: int, high: int, eps: float, dtype: torch.dtype) -> Any:
    """The scale and zero point that a min-max observer would give."""
    least, greatest = extremes(x.float())
    least, greatest = least.clamp(max=0), greatest.clamp(min=0)
    if operator_name().endswith("symmetric"):
        scale = (torch.maximum(-least, greatest) / ((high - low) / 2)).clamp(min=eps)
        zero_point = torch.full_like(scale, 128 if dtype == torch.uint8 else 0)
    else:
        scale = ((greatest - least) / (high - low)).clamp(min=eps)
        zero_point = (low - (least / scale).round()).clamp(low, high)
    return scale.double().reshape(1), zero_point.long().reshape(1)
