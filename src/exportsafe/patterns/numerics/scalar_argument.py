from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns._shared.operands import (
    HALVES,
    as_dtype,
    common_dtype,
    floating,
    has_axes,
    rule,
    widened,
)
from exportsafe.patterns.numerics.stable_formula import softplus
from exportsafe.rules import Pattern
from exportsafe.tracing import is_static, known

PATTERN = Pattern(
    "scalar-argument",
    title="Python numbers beside float16 and float64 tensors, or known only at run time",
    cause="The number is rounded to float16 or float32 before it is used, or must be fixed in an attribute.",
    cure="It enters the graph as a value, in the precision in which torch uses it.",
)


def _needs_care(dtype: torch.dtype, *numbers: Any) -> bool:
    return not is_static(*numbers) or dtype != torch.float32


@rule(PATTERN, "mul.Tensor mul.Scalar div.Tensor div.Scalar", named=True)
def scale(name: str, x: Any, factor: Any) -> Any:
    if not isinstance(x, Tensor) or has_axes(factor) or (dtype := common_dtype(x, factor)) not in HALVES:
        return NotImplemented
    if isinstance(factor, Tensor) and factor.dtype == dtype:
        return NotImplemented
    if isinstance(factor, (int, float)) and as_dtype(factor, dtype).item() == factor:
        return NotImplemented
    x, factor = x.to(dtype).float(), as_dtype(factor, torch.float32)
    return (x * factor if name == "mul" else x / factor).to(dtype)


@rule(PATTERN, "add.Tensor sub.Tensor add.Scalar sub.Scalar", priority=1, named=True)
def add(name: str, a: Any, b: Any, alpha: Any = 1) -> Any:
    if known(alpha == 1) or not _needs_care(dtype := common_dtype(a, b), alpha) or dtype == torch.bool:
        return NotImplemented
    a, b, alpha = (widened(as_dtype(operand, dtype)) for operand in (a, b, alpha))
    return (a + b * alpha if name == "add" else a - b * alpha).to(dtype)


@rule(PATTERN, "addcmul addcdiv", named=True)
def add_scaled(name: str, x: Tensor, a: Tensor, b: Tensor, *, value: Any = 1) -> Any:
    dtype = common_dtype(x, a, b)
    if not _needs_care(dtype, value) and (value == 1 or name == "addcmul"):
        return NotImplemented
    x, a, b = (widened(operand.to(dtype)) for operand in (x, a, b))
    a = a * as_dtype(value, a.dtype)
    return (x + (a * b if name == "addcmul" else a / b)).to(dtype)


@rule(PATTERN, "deg2rad rad2deg", named=True)
def convert_angle(name: str, x: Tensor) -> Any:
    if x.dtype not in (torch.float64, *HALVES):
        return NotImplemented
    return x * (torch.pi / 180 if name == "deg2rad" else 180 / torch.pi)


@rule(PATTERN, "leaky_relu")
def leaky_relu(x: Tensor, slope: Any) -> Any:
    if is_static(slope) and x.dtype != torch.float64:
        return NotImplemented
    return torch.where(x > 0, x, x * slope)


@rule(PATTERN, "elu")
def elu(x: Tensor, alpha: Any, scale: Any, input_scale: Any) -> Any:
    """The stock lowering also applies `input_scale` to the positive side."""
    if is_static(alpha, scale, input_scale) and input_scale == 1 and x.dtype != torch.float64:
        return NotImplemented
    return floating(lambda x: torch.where(x > 0, x * scale, (x * input_scale).expm1() * (alpha * scale)))(x)


@rule(PATTERN, "celu")
def celu(x: Tensor, alpha: Any) -> Any:
    if is_static(alpha) and alpha > 0 and x.dtype != torch.float64:
        return NotImplemented
    return torch.ops.aten.elu(x, alpha, 1, 1 / alpha)


@rule(PATTERN, "hardtanh")
def hardtanh(x: Tensor, low: Any, high: Any) -> Any:
    if is_static(low, high) and x.dtype in (torch.float32, *HALVES):
        return NotImplemented
    return x.clamp(as_dtype(low, x.dtype), as_dtype(high, x.dtype))


@rule(PATTERN, "softplus")
def scaled_softplus(x: Tensor, beta: Any, threshold: Any) -> Any:
    if is_static(beta, threshold) and (x.dtype == torch.float32 or beta == 1):
        return NotImplemented
    return floating(lambda x: torch.where(x * beta > threshold, x, softplus(x * beta) / beta))(x)


@rule(PATTERN, "lerp.Scalar lerp.Tensor")
def lerp(start: Tensor, end: Tensor, weight: Any) -> Any:
    if start.dtype == torch.float32 and isinstance(weight, float) and abs(weight) <= 0.5:
        return NotImplemented
    first, last = widened(start), widened(end)
    weight, span = as_dtype(weight, first.dtype), last - first
    return torch.where(weight.abs() < 0.5, first + weight * span, last - span * (1 - weight)).to(start.dtype)
