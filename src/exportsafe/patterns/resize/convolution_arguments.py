import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.resize._shared.patches import patches
from exportsafe.patterns.resize._shared.windows import Window, numbers, require, sliding
from exportsafe.rules import Pattern, decline, is_static

aten = torch.ops.aten
PATTERN = Pattern(
    "convolution-arguments",
    title="A convolution with run-time groups, stride or padding, or unusual output_padding",
    cause="ONNX's convolutions take these as constants, so a kernel for each sample (groups=batch) fixes "
    "the batch size. ONNX Runtime also rejects an output_padding that is not below the stride.",
    cure="Padding becomes a node of its own. With run-time groups or strides, patches are multiplied "
    "by the weights.",
)


def _pad(x: Tensor, before: list[Any], after: list[Any]) -> Tensor:
    pairs = zip(reversed(before), reversed(after), strict=True)
    return torch.constant_pad_nd(x, [amount for pair in pairs for amount in pair])


def _by_patches(x: Tensor, weight: Tensor, windows: list[Window], groups: Any) -> Tensor:
    require(groups >= 1, "non-positive groups is not supported")
    fits = (x.shape[1] == groups * weight.shape[1]) & (weight.shape[0] % groups == 0)
    require(fits, "the channels do not match the weight and the groups")
    columns, depth = patches(x, windows), math.prod(weight.shape[1:])
    rows = weight.reshape(groups, weight.shape[0] // groups, depth)
    product = rows @ columns.reshape(x.shape[0], groups, depth, columns.shape[2])
    return product.reshape(x.shape[0], weight.shape[0], *(window.count for window in windows))


def _transposed_by_patches(
    x: Tensor, weight: Tensor, stride: list[Any], dilation: list[Any], groups: Any
) -> Tensor:
    """A convolution with the mirrored kernel, over the input spread out with zeros."""
    kernel = weight.shape[2:]
    for axis, step in enumerate(stride, 2):
        length, rest = x.shape[axis], [0, 0] * (x.ndim - axis - 1)
        x = torch.constant_pad_nd(x.unsqueeze(axis + 1), [*rest, 0, step - 1]).flatten(axis, axis + 1)
        x = x.narrow(axis, 0, (length - 1) * step + 1)
    inputs, outputs = weight.shape[0] // groups, weight.shape[1]
    swapped = weight.reshape(groups, inputs, outputs, *kernel).transpose(1, 2)
    mirrored = swapped.reshape(groups * outputs, inputs, *kernel).flip(list(range(2, x.ndim)))
    reach = [(taps - 1) * gap for taps, gap in zip(kernel, dilation, strict=True)]
    return _by_patches(x, mirrored, sliding(x.shape[2:], kernel, 1, reach, dilation), groups)


@PATTERN.rewrites("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[Any],
    padding: list[Any],
    dilation: list[Any],
    transposed: bool,
    output_padding: list[Any],
    groups: Any,
) -> Any:
    count = weight.ndim - 2
    if x.ndim != weight.ndim or count < 1:
        return decline("the input and the weight do not have one rank of 3 or more")
    stride, padding, dilation = (numbers(value, count) for value in (stride, padding, dilation))
    extra, zeros = numbers(output_padding if transposed else 0, count), [0] * count
    has_kernel = is_static(*stride, *dilation, groups)
    if has_kernel and is_static(*padding, *extra) and all(e < s for e, s in zip(extra, stride, strict=True)):
        if not transposed or len(output_padding) == count:
            return decline("one ONNX convolution says it")
        return aten.convolution(x, weight, bias, stride, padding, dilation, True, extra, groups)
    if has_kernel and not transposed:
        return aten.convolution(
            _pad(x, padding, padding), weight, bias, stride, zeros, dilation, False, zeros, groups
        )
    if not transposed:
        y = _by_patches(x, weight, sliding(x.shape[2:], weight.shape[2:], stride, padding, dilation), groups)
    else:
        if has_kernel:
            y = aten.convolution(x, weight, None, stride, zeros, dilation, True, zeros, groups)
        else:
            y = _transposed_by_patches(x, weight, stride, dilation, groups)
        y = _pad(_pad(y, zeros, extra), [-n for n in padding], [-n for n in padding])
    return y if bias is None else y + bias.reshape(-1, *[1] * count)


@PATTERN.rewrites("conv1d conv2d conv3d")
def forward(
    x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: Any
) -> Any:
    """torch.onnx does not repeat a list of one for each axis, and gives conv3d a zero bias of two columns."""
    count, lists = weight.ndim - 2, (stride, padding, dilation)
    is_plain = all(len(values) == count and is_static(*values) for values in lists) and is_static(groups)
    if is_plain and (count < 3 or bias is not None):
        return decline("one Conv says it")
    if x.ndim == weight.ndim:
        return aten.convolution(x, weight, bias, *lists, False, [0] * count, groups)
    return aten.convolution(x[None], weight, bias, *lists, False, [0] * count, groups).squeeze(0)


@PATTERN.rewrites("conv_tbc")
def time_first(x: Tensor, weight: Tensor, bias: Tensor, pad: int) -> Tensor:
    return torch.conv1d(x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad).permute(2, 0, 1)
