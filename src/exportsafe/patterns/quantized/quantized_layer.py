"""The operators that static quantization puts in place of layers: each is told its result's grid."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exportsafe.compat import dispatch
from exportsafe.patterns._shared.operands import as_number
from exportsafe.patterns.quantized._shared.grids import Grid, dequantize, snap
from exportsafe.patterns.quantized._shared.operands import (
    IN_FLOAT,
    call_torch,
    grid_after,
    grid_of,
    named,
    on_floats,
    once_for,
    operand,
    refuse,
    requantized,
    result_grid,
    spellings,
    traced,
)
from exportsafe.patterns.quantized._shared.packing import Layer, unpack_convolution, unpack_linear
from exportsafe.rules import Pattern, is_static, known_data, onnx_op, operator_name

PATTERN = Pattern(
    "quantized-layer",
    title="A statically quantized model",
    cause="Its layers keep their weights in packed objects, which torch.export cannot trace.",
    cure="The weights are stored as integers, and each layer stands between DequantizeLinear and "
    "QuantizeLinear, which ONNX Runtime fuses into integer kernels.",
)

_LARGEST_BIAS = 2**30  # leaves room in an int32 for the sum of products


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


@PATTERN.intercepts(*spellings("conv{}d conv{}d_relu conv_transpose{}d"))
@on_floats
def convolution(x: Tensor, packed: Any, *rest: Any) -> Tensor:
    name = operator_name()
    result = result_grid(x, *rest[-2:])  # an old overload repeats the packed options before these
    return requantized(_activated(name, _convolution(name, x, packed, result)), result)


@PATTERN.intercepts(*spellings("conv2d_add conv2d_add_relu"))
@on_floats
def convolution_and_sum(x: Tensor, other: Tensor, packed: Any, *parameters: Any) -> Tensor:
    name = operator_name()
    result = result_grid(x, *parameters)
    return requantized(_activated(name, _convolution(name, x, packed, result) + operand(other)), result)


@PATTERN.intercepts(*spellings("linear linear_relu linear_leaky_relu linear_tanh"))
@on_floats
def linear(x: Tensor, packed: Any, scale: Any, zero_point: Any, slope: float = 0) -> Tensor:
    name = operator_name()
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


@PATTERN.intercepts(*spellings("linear_prepack conv{}d_prepack"))
@on_floats
def pack(*parts: Any) -> Layer:
    """The functions of `torch.ao.nn.quantized.functional` pack their weights on every call."""
    return Layer(*parts)


@PATTERN.intercepts(*spellings("linear_unpack linear_unpack_fp16 conv{}d_unpack conv_transpose{}d_unpack"))
@on_floats
def unpack(packed: Any) -> tuple[Tensor, Tensor | None]:
    name = operator_name()
    layer = unpack_linear(packed) if name.startswith("linear") else convolution_of(name, packed)[0]
    return layer.weight, layer.bias


@PATTERN.intercepts(
    *spellings("add add_relu mul mul_relu matmul add_scalar add_scalar_relu mul_scalar mul_scalar_relu")
)
@on_floats
def arithmetic(a: Any, b: Any, *parameters: Any) -> Tensor:
    name = operator_name()
    if not parameters:
        return _with_number(name, *((a, b) if isinstance(a, Tensor) else (b, a)))
    function = getattr(torch, name.removesuffix("_relu"))
    return requantized(_activated(name, function(operand(a), operand(b))), result_grid(a, *parameters))


def _with_number(name: str, x: Tensor, number: Any) -> Tensor:
    """These keep the integers where they can, and move the grid instead."""
    number = as_number(number)
    if not is_static(number):
        refuse("the result's scale would follow from a number that is computed at run time", IN_FLOAT)
    source = grid_of(x)
    result = grid_after(lambda probe: getattr(torch.ops.quantized, name)(probe, number), source)
    if name.startswith("mul"):
        return requantized(_activated(name, operand(x) * number), result)
    return requantized(_activated(name, operand(x) + round(number / source.scale) * source.scale), result)


@PATTERN.intercepts(*spellings("cat cat_relu"))
@on_floats
def concatenate(tensors: Any, dim: int, scale: Any, zero_point: Any) -> Tensor:
    first = grid_of(tensors[0])
    scale = first.scale if scale is None else scale
    zero_point = first.zero_point if zero_point is None else zero_point
    joined = call_torch(torch.cat, [operand(x) if isinstance(x, Tensor) else x for x in tensors], dim)
    return requantized(_activated(operator_name(), joined), result_grid(tensors[0], scale, zero_point))


@PATTERN.intercepts(
    *spellings("batch_norm batch_norm_relu batch_norm{}d batch_norm{}d_relu aten::quantized_batch_norm")
)
@on_floats
def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, *rest: Any) -> Tensor:
    eps, *parameters = rest
    y = F.batch_norm(operand(x), mean, variance, weight, bias, eps=eps)
    return requantized(_activated(operator_name(), y), result_grid(x, *parameters))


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


@PATTERN.intercepts(*spellings(" ".join(_FUNCTIONS)))
@on_floats
def function_of_values(x: Tensor, *rest: Any) -> Tensor:
    return requantized(_FUNCTIONS[operator_name()](operand(x), *rest[:-2]), result_grid(x, *rest[-2:]))


@PATTERN.intercepts(*spellings("elu celu"))
@on_floats
def exponential_unit(x: Tensor, scale: Any, zero_point: Any, *options: Any) -> Tensor:
    y = getattr(torch.ops.aten, operator_name())(operand(x), *options)
    return requantized(y, result_grid(x, scale, zero_point))


@PATTERN.intercepts(*spellings("clamp threshold max_pool1d max_pool2d aten::quantized_max_pool{}d"))
@on_floats
def on_the_same_grid(x: Tensor, *options: Any) -> Tensor:
    name = operator_name()
    return requantized(getattr(torch, name.removeprefix("quantized_"))(operand(x), *options), grid_of(x))


@PATTERN.intercepts(*spellings("relu6"))
@on_floats
def relu6(x: Tensor, inplace: bool) -> Tensor:
    y = requantized(operand(x).clamp(0, 6), grid_of(x))
    return x.copy_(y) if inplace else y
