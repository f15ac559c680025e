"""The operators that static quantization puts in place of layers: each is told its result's grid."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.compat import dispatch
from exportsafe.patterns.quantized._shared.grids import Grid, dequantize, snap
from exportsafe.patterns.quantized._shared.operands import (
    IN_FLOAT,
    call_torch,
    grid_after,
    grid_of,
    named,
    once_for,
    operand,
    operator,
    refuse,
    requantized,
    result_grid,
    traced,
)
from exportsafe.patterns.quantized._shared.packing import Layer, unpack_convolution, unpack_linear
from exportsafe.rules import Pattern
from exportsafe.tracing import is_static, onnx_op
from exportsafe.tracing.core.tensors import known_data

PATTERN = Pattern(
    "quantized-layer",
    title="A statically quantized model",
    cause="Its layers keep their weights in packed objects, which torch.export cannot trace.",
    cure="The weights are stored as integers, and each layer stands between DequantizeLinear and "
    "QuantizeLinear, which ONNX Runtime fuses into integer kernels.",
)

_LARGEST_BIAS = 2**30  # leaves room in an int32 for the sum of products


def _names(*templates: str) -> str:
    """Operators of the `quantized` namespace, with each rank in place of {}."""
    names = (template.format(rank) for template in templates for rank in (1, 2, 3))
    return " ".join(dict.fromkeys(f"quantized::{name}" for name in names))


def _activated(name: str, x: Tensor) -> Tensor:
    return x.relu() if name.endswith("_relu") else x


def _integer_bias(bias: Tensor | None, source: Grid, weight: Grid, result: Grid) -> Tensor | None:
    """The bias in the unit of the products, as integer kernels add it; None if that would distort it."""
    data = None if bias is None else known_data(bias)
    weight_scale = known_data(weight.scale) if isinstance(weight.scale, Tensor) else weight.scale
    if data is None or weight_scale is None or not (source.is_plain and result.is_plain):
        return None

    def convert() -> tuple[Tensor, Tensor] | None:
        unit = torch.as_tensor(weight_scale).float() * source.scale
        levels = (data.double() / unit).round()
        if unit.numel() not in (1, len(data)) or not (levels.abs() < _LARGEST_BIAS).all():
            return None
        is_coarse = ((levels * unit - data).abs() > result.scale / 2).any()
        return None if is_coarse else (levels.int(), unit)

    with dispatch.real_tensors():
        scales = source.scale, result.scale, *torch.as_tensor(weight_scale).flatten().tolist()
    converted = once_for(data, convert, scales)
    if converted is None:
        return None
    levels, unit = converted
    axis: dict[str, Any] = {"axis": 0} if unit.ndim else {}
    return onnx_op("DequantizeLinear", named(levels, "bias_levels"), unit, dtype=torch.float32, **axis)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, layer: Layer, transposed: bool) -> Tensor:
    rank = weight.ndim - 2
    output_padding = layer.output_padding if transposed else [0] * rank
    options = layer.stride, layer.padding, layer.dilation, transposed, output_padding, layer.groups
    return torch.convolution(x, weight, bias, *options)


def convolution_of(name: str, packed: Any) -> tuple[Layer, bool]:
    """The layer that an operator such as "conv_transpose2d" runs, and whether it is transposed."""
    transposed, rank = "transpose" in name, int(next(filter(str.isdigit, name)))
    return unpack_convolution(packed, rank, transposed), transposed


def _convolution(name: str, x: Tensor, packed: Any, result: Grid) -> Tensor:
    layer, transposed = convolution_of(name, packed)
    values, (levels, grid) = operand(x), layer.levels()
    bias = _integer_bias(layer.bias, grid_of(x), grid, result)
    y = convolve(values, dequantize(levels, grid), bias, layer, transposed)
    if bias is None and layer.bias is not None:
        return y + layer.bias.view(-1, *[1] * (y.ndim - 2))
    return y


@operator(PATTERN, _names("conv{}d", "conv{}d_relu", "conv_transpose{}d"), named=True)
def convolution(name: str, x: Tensor, packed: Any, *rest: Any) -> Tensor:
    result = result_grid(x, *rest[-2:])  # an old overload repeats the packed options before these
    return requantized(_activated(name, _convolution(name, x, packed, result)), result)


@operator(PATTERN, _names("conv2d_add", "conv2d_add_relu"), named=True)
def convolution_and_sum(name: str, x: Tensor, other: Tensor, packed: Any, *parameters: Any) -> Tensor:
    result = result_grid(x, *parameters)
    return requantized(_activated(name, _convolution(name, x, packed, result) + operand(other)), result)


@operator(PATTERN, _names("linear", "linear_relu", "linear_leaky_relu", "linear_tanh"), named=True)
def linear(name: str, x: Tensor, packed: Any, scale: Any, zero_point: Any, slope: float = 0) -> Tensor:
    layer, source, result = unpack_linear(packed), grid_of(x), result_grid(x, scale, zero_point)
    # Only Gemm has an integer kernel that takes a bias, and it takes only matrices.
    rows = operand(x) if x.ndim == 2 else snap(traced(x).reshape(-1, x.shape[-1]), source)
    levels, grid = layer.levels()
    bias = _integer_bias(layer.bias, source, grid, result)
    operands = [rows, dequantize(levels, grid), *([] if bias is None else [bias])]
    y = onnx_op("Gemm", *operands, shape=(rows.shape[0], levels.shape[0]), transB=1)
    if bias is None and layer.bias is not None:
        y = y + layer.bias
    if name == "linear_leaky_relu":
        y = F.leaky_relu(y, slope)
    else:
        y = y.tanh() if name == "linear_tanh" else _activated(name, y)
    y = requantized(y, result)
    return y if x.ndim == 2 else requantized(y.view(*x.shape[:-1], y.shape[1]), result)


@operator(PATTERN, _names("linear_prepack", "conv{}d_prepack"))
def pack(*parts: Any) -> Layer:
    """The functions of `torch.ao.nn.quantized.functional` pack their weights on every call."""
    return Layer(*parts)


@operator(
    PATTERN,
    _names("linear_unpack", "linear_unpack_fp16", "conv{}d_unpack", "conv_transpose{}d_unpack"),
    named=True,
)
def unpack(name: str, packed: Any) -> tuple[Tensor, Tensor | None]:
    layer = unpack_linear(packed) if name.startswith("linear") else convolution_of(name, packed)[0]
    return layer.weight, layer.bias


@operator(PATTERN, _names("add", "add_relu", "mul", "mul_relu", "matmul"), named=True)
def arithmetic(name: str, a: Any, b: Any, *parameters: Any) -> Tensor:
    if not parameters:
        return with_number(name, *((a, b) if isinstance(a, Tensor) else (b, a)))
    function = getattr(torch, name.removesuffix("_relu"))
    return requantized(_activated(name, function(operand(a), operand(b))), result_grid(a, *parameters))


@operator(PATTERN, _names("add_scalar", "add_scalar_relu", "mul_scalar", "mul_scalar_relu"), named=True)
def with_number(name: str, x: Tensor, number: Any) -> Tensor:
    """These keep the integers where they can, and move the grid instead."""
    number = number.item() if isinstance(number, Tensor) else number
    if not is_static(number):
        refuse("the result's scale would follow from a number that is computed at run time", IN_FLOAT)
    source = grid_of(x)
    result = grid_after(lambda probe: getattr(torch.ops.quantized, name)(probe, number), source)
    if name.startswith("mul"):
        return requantized(_activated(name, operand(x) * number), result)
    return requantized(_activated(name, operand(x) + round(number / source.scale) * source.scale), result)


@operator(PATTERN, _names("cat", "cat_relu"), named=True)
def concatenate(name: str, tensors: Any, dim: int, scale: Any, zero_point: Any) -> Tensor:
    first = grid_of(tensors[0])
    scale = first.scale if scale is None else scale
    zero_point = first.zero_point if zero_point is None else zero_point
    joined = call_torch(torch.cat, [operand(x) if isinstance(x, Tensor) else x for x in tensors], dim)
    return requantized(_activated(name, joined), result_grid(tensors[0], scale, zero_point))


@operator(PATTERN, _names("batch_norm", "batch_norm_relu", "batch_norm{}d", "batch_norm{}d_relu"), named=True)
@operator(PATTERN, "aten::quantized_batch_norm", named=True)
def batch_norm(
    name: str, x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, *rest: Any
) -> Tensor:
    eps, *parameters = rest
    y = F.batch_norm(operand(x), mean, variance, weight, bias, eps=eps)
    return requantized(_activated(name, y), result_grid(x, *parameters))


def _softmax(x: Tensor, dim: int) -> Tensor:
    """Not Softmax, which ONNX Runtime fuses into a kernel that rounds the reciprocal of the scale down."""
    return x.log_softmax(dim).exp()


def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    """torch multiplies the positive values by the weight's level nearest to 1, which may be far below it."""
    slope = snap(torch.ones(()), grid_of(weight))
    return x.relu() * slope + F.prelu(x.clamp(max=0), operand(weight))


# These take the result's scale and zero point last.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "layer_norm": F.layer_norm,
    "group_norm": F.group_norm,
    "instance_norm": lambda x, weight, bias, eps: F.instance_norm(x, None, None, weight, bias, eps=eps),
    "hardswish": F.hardswish,
    "sigmoid": torch.sigmoid,
    "softmax": _softmax,
    "prelu": _prelu,
    "leaky_relu": lambda x, slope, inplace: F.leaky_relu(x, slope),  # torch ignores `inplace` here
}


@operator(PATTERN, _names(*_FUNCTIONS), named=True)
def function_of_values(name: str, x: Tensor, *rest: Any) -> Tensor:
    return requantized(_FUNCTIONS[name](operand(x), *rest[:-2]), result_grid(x, *rest[-2:]))


@operator(PATTERN, _names("elu", "celu"), named=True)
def exponential_unit(name: str, x: Tensor, scale: Any, zero_point: Any, *options: Any) -> Tensor:
    y = getattr(torch.ops.aten, name)(operand(x), *options)
    return requantized(y, result_grid(x, scale, zero_point))


@operator(PATTERN, _names("clamp", "threshold", "max_pool1d", "max_pool2d"), named=True)
@operator(PATTERN, " ".join(f"aten::quantized_max_pool{rank}d" for rank in (1, 2, 3)), named=True)
def on_the_same_grid(name: str, x: Tensor, *options: Any) -> Tensor:
    return requantized(getattr(torch, name.removeprefix("quantized_"))(operand(x), *options), grid_of(x))


@operator(PATTERN, _names("relu6"))
def relu6(x: Tensor, inplace: bool) -> Tensor:
    y = requantized(operand(x).clamp(0, 6), grid_of(x))
    return x.copy_(y) if inplace else y
