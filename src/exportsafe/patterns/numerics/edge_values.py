import math
from typing import Any

import torch
from torch import Tensor

from exportsafe.compat.behaviour import angle_reads_sign_bit
from exportsafe.patterns._shared.operands import (
    HALVES,
    as_dtype,
    common_dtype,
    floating,
    has_axes,
    is_negative,
    sign_factor,
    widened,
)
from exportsafe.rules import (
    Pattern,
    assumes_finite,
    constant_value,
    decline,
    is_static,
    onnx_op,
    operator_name,
)

PATTERN = Pattern(
    "edge-values",
    title="atan2, sign, clamp and others at zero, infinity and NaN",
    cause="Their lowerings are right for ordinary numbers only: atan2 gives -pi on the negative x axis, "
    "sign keeps NaN, and a float64 of 1e300 counts as infinite.",
    cure="Each edge is given the value that torch gives it.",
)


@PATTERN.rewrites("atan2")
@floating
def atan2(y: Tensor, x: Tensor) -> Tensor:
    rise, run = y.abs(), x.abs()
    acute = torch.where(rise == run, (rise > 0).to(y.dtype), rise / run).atan()
    return torch.where(is_negative(x), math.pi - acute, acute) * sign_factor(y)


@PATTERN.rewrites("angle")
@floating
def angle(x: Tensor) -> Tensor:
    negative = is_negative(x) if angle_reads_sign_bit() else x < 0
    return torch.where(x.isnan(), x, negative.to(x.dtype) * math.pi)


@PATTERN.rewrites("sign sgn")
def sign(x: Tensor) -> Any:
    if x.is_floating_point() and not assumes_finite():
        return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
    return decline("there is no NaN")


@PATTERN.rewrites("heaviside")
def heaviside(x: Tensor, values: Tensor) -> Tensor:
    return torch.where(x == 0, values, (x > 0).to(x.dtype))


@PATTERN.rewrites("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other")
@floating
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x == 0) & ~y.isnan(), 0, x * y.log())


@PATTERN.rewrites("isinf isposinf isneginf isnan isfinite")
def classify(x: Tensor) -> Any:
    name = operator_name()
    if not x.is_floating_point():
        return torch.full_like(x, name == "isfinite", dtype=torch.bool)
    if x.dtype != torch.float64 or name in ("isnan", "isfinite"):
        return decline("only a test for infinity in float64 needs mending")
    negative, positive = int(name != "isposinf"), int(name != "isneginf")
    return onnx_op("IsInf", x, dtype=torch.bool, detect_negative=negative, detect_positive=positive)


@PATTERN.rewrites("isclose")
def isclose(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    same = a == b
    if not a.is_floating_point():
        a, b = a.to(torch.get_default_dtype()), b.to(torch.get_default_dtype())
    elif equal_nan:
        same = same | (a.isnan() & b.isnan())
    error = (a - b).abs()
    return same | ((error < math.inf) & (error <= atol + (b * rtol).abs()))


def _may_be_nan(bound: Any) -> bool:
    if isinstance(bound, Tensor):
        if not bound.is_floating_point():
            return False
        value = constant_value(bound.double())
        return value is None or math.isnan(value)
    return isinstance(bound, torch.SymFloat) or (bound is not None and is_static(bound) and math.isnan(bound))


@PATTERN.rewrites("clamp clamp_min clamp_max clamp_min.Tensor clamp_max.Tensor")
def clamp(x: Tensor, *bounds: Any) -> Any:
    """Clip takes a bound of NaN for no bound."""
    name = operator_name()
    if assumes_finite() or any(has_axes(bound) for bound in bounds) or not any(map(_may_be_nan, bounds)):
        return decline("no single-number bound can be NaN")
    dtype = common_dtype(x, *(bound for bound in bounds if bound is not None))
    x = x.to(dtype)
    for limit, bound in zip((torch.maximum, torch.minimum)[name == "clamp_max" :], bounds, strict=False):
        x = x if bound is None else limit(x, as_dtype(bound, dtype))
    return x


@PATTERN.rewrites("pow.Tensor_Scalar")
def root(x: Tensor, exponent: Any) -> Any:
    """torch takes these for square roots, which differ from powers at -inf and -0.0."""
    if not is_static(exponent) or abs(exponent) != 0.5 or x.dtype == torch.float16:
        return decline("torch takes no square root here")
    return x.sqrt() if exponent > 0 else x.rsqrt()


@PATTERN.rewrites("round.decimals")
def round_to(x: Tensor, *, decimals: int) -> Any:
    if not x.is_floating_point() or (decimals >= 0 and x.dtype not in HALVES):
        return decline("torch.onnx is right for this dtype and these decimals")
    wide, unit = widened(x), 10.0 ** abs(decimals)
    return ((wide / unit).round() * unit if decimals < 0 else (wide * unit).round() / unit).to(x.dtype)
