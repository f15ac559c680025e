"""Making and unmaking quantized tensors, and torch's ordinary functions on them."""

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.quantized._shared.functions import ANY_FUNCTION, ordinary_function
from exportsafe.patterns.quantized._shared.grids import Grid, choose_grid, dequantize, make_grid
from exportsafe.patterns.quantized._shared.operands import (
    QUANTIZED_DTYPES,
    level_dtype,
    levels_of,
    on_floats,
    on_grid,
    once_for,
    requantized,
    spellings,
    traced,
)
from exportsafe.patterns.quantized._shared.packing import is_qnnpack
from exportsafe.rules import Pattern, known_data, map_arguments

PATTERN = Pattern(
    "quantized-tensor",
    title="A quantized tensor",
    cause="torch.export cannot trace tensors of quint8, qint8 or qint32.",
    cure="Each operator on one stands between DequantizeLinear and QuantizeLinear, with torch's own scale "
    "and zero point.",
)


def _quantize(x: Tensor, grid: Grid) -> Tensor:
    """Weights are quantized by torch itself, and stored as integers."""
    call: list[Any] = [
        known_data(y) if isinstance(y, Tensor) else y for y in (x, grid.scale, grid.zero_point)
    ]
    if any(argument is None for argument in call):
        return requantized(x, grid)
    data, scale, zero_point = call
    dtype = QUANTIZED_DTYPES[grid.dtype]

    def by_torch() -> tuple[Tensor, Any]:
        if grid.axis is None:
            return torch.quantize_per_tensor(data, scale, zero_point, dtype), call
        return torch.quantize_per_channel(data, scale, zero_point, grid.axis, dtype), call

    parameters = (scale, zero_point) if grid.axis is None else (id(scale), id(zero_point))
    return traced(once_for(data, by_torch, (*parameters, grid.axis, dtype))[0])


@PATTERN.intercepts(*spellings("aten::quantize_per_tensor"))
@on_floats
def per_tensor(x: Any, scale: Any, zero_point: Any, dtype: torch.dtype) -> Any:
    levels = level_dtype(dtype)
    if not isinstance(x, Tensor):
        return tuple(_quantize(item, make_grid(scale[i], zero_point[i], levels)) for i, item in enumerate(x))
    return _quantize(x, make_grid(scale, zero_point, levels))


@PATTERN.intercepts(*spellings("aten::quantize_per_channel"))
@on_floats
def per_channel(x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
    return _quantize(x, make_grid(scales, zero_points, level_dtype(dtype), axis=axis))


@PATTERN.intercepts(*spellings("aten::quantize_per_tensor_dynamic"))
@on_floats
def per_tensor_dynamic(x: Tensor, dtype: torch.dtype, reduce_range: bool) -> Tensor:
    if dtype == torch.float16:
        return x.half()
    reduce_range = reduce_range and not is_qnnpack()
    return requantized(x, choose_grid(x, level_dtype(dtype), reduce_range))


@PATTERN.intercepts(
    *spellings("aten::_make_per_tensor_quantized_tensor aten::_make_per_channel_quantized_tensor")
)
@on_floats
def from_levels(levels: Tensor, scale: Any, zero_point: Any, axis: int | None = None) -> Tensor:
    grid = make_grid(scale, zero_point, levels.dtype, axis=axis)
    return on_grid(dequantize(levels, grid), grid)


@PATTERN.intercepts(*spellings("aten::dequantize"))
@on_floats
def to_float(x: Any) -> Any:
    values = map_arguments(lambda item: traced(item).to(torch.float32, copy=True), x)
    return values if isinstance(x, Tensor) else tuple(values)


@PATTERN.intercepts(*spellings("aten::int_repr"))
@on_floats
def to_levels(x: Tensor) -> Tensor:
    return levels_of(x)


PATTERN.intercepts(ANY_FUNCTION)(ordinary_function)
