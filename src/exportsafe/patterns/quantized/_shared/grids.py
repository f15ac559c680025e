"""The integer grid of a quantized tensor, and the QuantizeLinear and DequantizeLinear nodes for it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from exportsafe.compat import dispatch
from exportsafe.rules import (
    capabilities,
    is_static,
    known_data,
    onnx_op,
    rearranged,
    recall,
    remember,
)
from exportsafe.tracing.functions.quantized import quantization

BYTES = (torch.uint8, torch.int8)
_SMALLEST_SCALE = 6.1e-5  # torch keeps a scale that it chooses within the normal range of float16


@dataclass(frozen=True, eq=False)
class Grid:
    """The values `(level - zero_point) * scale`, for the levels from `low` to `high`.

    `scale` and `zero_point` are vectors along `axis`. Without an axis they are Python numbers, or
    tensors of rank 0 if the graph computes them.
    """

    scale: Any
    zero_point: Any
    dtype: torch.dtype
    low: int
    high: int
    axis: int | None = None

    @property
    def is_plain(self) -> bool:
        return not isinstance(self.scale, Tensor) and not isinstance(self.zero_point, Tensor)

    def same(self, other: Grid) -> bool:
        return self is other or (self.is_plain and other.is_plain and vars(self) == vars(other))


def make_grid(scale: Any, zero_point: Any, dtype: torch.dtype, *bounds: int, axis: int | None = None) -> Grid:
    low, high = bounds or (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if axis is not None:
        return Grid(scale.clone(), zero_point.clone(), dtype, low, high, axis)
    return Grid(_scalar(scale, torch.float64), _scalar(zero_point, torch.int64), dtype, low, high)


def _scalar(number: Any, dtype: torch.dtype) -> Any:
    if not is_static(number):
        return torch.scalar_tensor(number, dtype=dtype)
    if not isinstance(number, Tensor):
        return number
    return number.reshape(()).clone() if known_data(number) is None else number.item()


def as_operand(parameter: Any, dtype: torch.dtype) -> Tensor:
    """ONNX Runtime fuses a node only if its parameters are stored in their final dtype."""
    if not isinstance(parameter, Tensor):
        return torch.tensor(parameter, dtype=dtype)
    return rearranged(("cast", dtype), lambda x: x.to(dtype), [parameter])


def _parameters(grid: Grid, rank: int) -> tuple[Tensor, Tensor, dict[str, Any]]:
    axis = {} if grid.axis is None else {"axis": grid.axis % rank}
    return as_operand(grid.scale, torch.float32), as_operand(grid.zero_point, grid.dtype), axis


def _aligned(parameter: Any, grid: Grid, rank: int) -> Any:
    return parameter if grid.axis is None else parameter.view(-1, *[1] * (rank - 1 - grid.axis % rank))


def _has_onnx_form(grid: Grid) -> bool:
    if grid.dtype not in BYTES:
        return False
    bounds, zero_point = torch.iinfo(grid.dtype), grid.zero_point
    if isinstance(zero_point, Tensor):
        if zero_point.is_floating_point():
            return False
        zero_point = known_data(zero_point)
        if zero_point is None:
            return True
    with dispatch.real_tensors():
        points = torch.as_tensor(zero_point).long()
        return bool(((points >= bounds.min) & (points <= bounds.max)).all())


def quantize(x: Tensor, grid: Grid) -> Tensor:
    """The nearest levels."""
    if not _has_onnx_form(grid):
        scale = _aligned(as_operand(grid.scale, torch.float32), grid, x.ndim)
        steps, zero_point = x * scale.reciprocal(), _aligned(grid.zero_point, grid, x.ndim)
        is_fractional = isinstance(zero_point, Tensor) and zero_point.is_floating_point()
        levels = (steps + zero_point).round() if is_fractional else steps.round().double() + zero_point
        return levels.clamp(grid.low, grid.high).to(grid.dtype)
    scale, zero_point, axis = _parameters(grid, x.ndim)
    levels = onnx_op("QuantizeLinear", x, scale, zero_point, dtype=grid.dtype, **axis)
    if grid.high > 127 or grid.low < 0:
        quantization().has_wide_activations = True
    if (grid.low, grid.high) == (torch.iinfo(grid.dtype).min, torch.iinfo(grid.dtype).max):
        return levels
    # After QuantizeLinear, where it does not keep the node before from fusing.
    return onnx_op("Clip", levels, as_operand(grid.low, grid.dtype), as_operand(grid.high, grid.dtype))


def dequantize(levels: Tensor, grid: Grid) -> Tensor:
    if not _has_onnx_form(grid):
        scale = _aligned(as_operand(grid.scale, torch.float32), grid, levels.ndim)
        return (levels.double() - _aligned(grid.zero_point, grid, levels.ndim)).float() * scale
    scale, zero_point, axis = _parameters(grid, levels.ndim)
    values = onnx_op("DequantizeLinear", levels, scale, zero_point, dtype=torch.float32, **axis)
    if known_data(scale) is not None:
        remember("dequantized", values, result=True)
    return values


def is_dequantized(x: Tensor) -> bool:
    """Whether a DequantizeLinear with a fixed scale gave it its value."""
    return bool(recall("dequantized", x))


def snap(x: Tensor, grid: Grid) -> Tensor:
    """The nearest values on the grid."""
    return dequantize(quantize(x, grid), grid)


def without_overflow(levels: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
    """The same weights in a form whose products ONNX Runtime adds up exactly on every CPU.

    On x86 without VNNI, it adds pairs of uint8 * int8 products in 16 bits, which overflow unless one of
    the factors has only 7 bits. Its kernels for uint8 * uint8 do not.
    """
    data = known_data(levels)
    if data is None or grid.dtype != torch.int8 or levels.ndim < 2 or not capabilities().tuned_for_cpu:
        return levels, grid
    with dispatch.real_tensors():
        is_narrow = bool(((data >= -64) & (data <= 64)).all())
    if is_narrow or not quantization().has_wide_activations or not _has_onnx_form(grid):
        return levels, grid
    unsigned = rearranged("unsigned", lambda x: (x.short() + 128).byte(), [levels])
    zero_point = grid.zero_point.long() if isinstance(grid.zero_point, Tensor) else grid.zero_point
    shifted = replace(grid, zero_point=zero_point + 128, low=grid.low + 128, high=grid.high + 128)
    return unsigned, replace(shifted, dtype=torch.uint8)


def extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest value; infinities if there is none."""
    return onnx_op("ReduceMin", x, shape=(), keepdims=0), onnx_op("ReduceMax", x, shape=(), keepdims=0)


def choose_parameters(
    least: Tensor, greatest: Tensor, low: int, high: int, symmetric: bool = False
) -> tuple[Tensor, Tensor]:
    """The scale and zero point that torch's kernels choose for a range of values."""
    least, greatest = least.clamp(max=0).double(), greatest.clamp(min=0).double()
    straddles = (least < 0) & (greatest > 0)
    if symmetric:
        above = (high - low) // 2
        step = torch.maximum(least.float() / -(above + 1), greatest.float() / above).double()
        least = torch.where(straddles, (step * -(above + 1)).float().double(), least)
        greatest = torch.where(straddles, (step * above).float().double(), greatest)
    scale = (greatest - least) / (high - low)
    is_flat = scale < 1 / torch.finfo(torch.float32).max
    scale = torch.where(is_flat, 0.1, scale)
    zero_point = low - least / scale
    if abs(low) >= abs(high):
        zero_point = torch.where(is_flat, high, zero_point)
    if symmetric:
        zero_point = torch.where(straddles, (low + high) / 2, zero_point)
    return scale.clamp(min=_SMALLEST_SCALE).float(), zero_point.clamp(low, high).round().int()


def choose_grid(x: Tensor, dtype: torch.dtype, reduce_range: bool) -> Grid:
    """The grid that dynamic quantization chooses for these values."""
    bounds = torch.iinfo(dtype)
    low, high = (bounds.min // 2, bounds.max // 2) if reduce_range else (bounds.min, bounds.max)
    return make_grid(*choose_parameters(*extremes(x), low, high), dtype)
