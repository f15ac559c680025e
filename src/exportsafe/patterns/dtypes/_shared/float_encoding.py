"""Between a float and its IEEE 754 bits, by arithmetic in which no step rounds."""

import math

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import is_negative, widened, working_dtype
from exportsafe.rules import onnx_op

SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes


class _Format:
    def __init__(self, dtype: torch.dtype) -> None:
        limits = torch.finfo(dtype)
        self.unit = round(1 / limits.eps)  # what the lowest bit of the exponent is worth
        self.bias = 1 - round(math.log2(limits.tiny))
        self.sign = -(2 ** (limits.bits - 1))
        self.integer = torch.int64 if limits.bits == 64 else torch.int32
        self.floating = working_dtype(dtype)

    def power(self, exponent: Tensor) -> Tensor:
        """The scale of each biased exponent. Pow need not be exact, so this is a table."""
        powers = [2.0 ** (max(biased, 1) - self.bias) for biased in range(2 * self.bias + 1)]
        return look_up(torch.tensor([*powers, math.inf], dtype=self.floating), exponent)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    flat = index.reshape(index.numel())
    return onnx_op("GatherElements", table.to(index.device), flat, shape=flat.shape).view(index.shape)


def encode(x: Tensor) -> Tensor:
    """The bits of a float of 16 bits or more, as a signed integer. Every NaN gives those of `math.nan`."""
    form, is_nan = _Format(x.dtype), x.isnan()
    size = torch.where(is_nan, math.inf, widened(x).abs())
    # The nearest power of two needs no exact logarithm. Subnormals are spaced like exponent 1, below 2.
    exponent = ((size.log() / math.log(2)).round() + form.bias).clamp(2, 2 * form.bias).to(form.integer)
    excess = (size / form.power(exponent)).clamp(max=2) - 1
    steps = torch.minimum(excess, excess * 2) + is_nan * 0.5  # they are twice as fine below the power
    bits = exponent * form.unit + (steps * form.unit).round().to(form.integer)
    return (bits + is_negative(x).to(form.integer) * form.sign).to(SIGNED[x.element_size()])


def decode(bits: Tensor, dtype: torch.dtype) -> Tensor:
    """The inverse of `encode`."""
    form = _Format(dtype)
    bits = bits.to(form.integer)
    magnitude = bits & ~form.sign
    exponent = onnx_op("Div", magnitude, magnitude.new_full((), form.unit))
    mantissa = (bits & (form.unit - 1)).to(form.floating) / form.unit + (exponent > 0)
    is_nan = magnitude > (2 * form.bias + 1) * form.unit
    size = torch.where(is_nan, math.nan, mantissa * form.power(exponent))
    return (size * (1 - 2 * (bits < 0).to(form.floating))).to(dtype)
