from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from exportsafe.patterns.signal._shared.planes import (
    Planes,
    common_dtype,
    complex_rule,
    join,
    join_broadcast,
    split,
)
from exportsafe.rules import Pattern

aten = torch.ops.aten
PATTERN = Pattern(
    "complex-arithmetic",
    title="Arithmetic and comparisons on complex tensors",
    cause="Few operators have a complex lowering, and those take neither complex numbers nor real tensors.",
    cure="Each operator is written on the real and imaginary parts, after torch's type promotion.",
)


def _operands(x: Any, y: Any) -> tuple[Planes, Planes]:
    dtype = common_dtype(x, y).to_real()
    return split(x, dtype), split(y, dtype)


def product(x: Planes, y: Planes) -> Planes:
    """Also for a real factor: its zero imaginary part decides the signs of zeros, and so their phase."""
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def quotient(x: Planes, y: Planes) -> Planes:
    """The divisor is scaled to about 1, so that its square neither overflows nor underflows."""
    scale, largest = torch.maximum(y[0].abs(), y[1].abs()), torch.finfo(y[0].dtype).max
    c, d = (part.clamp(-largest, largest) / scale.clamp(max=largest) for part in y)
    norm = c * c + d * d
    real, imag = product(x, (c / norm, -d / norm))
    return torch.where(scale == 0, x[0], real) / scale, torch.where(scale == 0, x[1], imag) / scale


def _scaled(y: Planes, alpha: Any) -> Planes:
    is_one = isinstance(alpha, (int, float, complex)) and alpha == 1
    return y if is_one else product(y, split(alpha, y[0].dtype))


@complex_rule(PATTERN, "add.Tensor", "add.Scalar")
def add(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    (a, b), other = _operands(x, y)
    c, d = _scaled(other, alpha)
    return join(a + c, b + d)


@complex_rule(PATTERN, "sub.Tensor", "sub.Scalar")
def subtract(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    (a, b), other = _operands(x, y)
    c, d = _scaled(other, alpha)
    return join(a - c, b - d)


@complex_rule(PATTERN, "rsub.Tensor", "rsub.Scalar")
def subtract_from(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    return subtract(y, x, alpha)


@complex_rule(PATTERN, "mul.Tensor", "mul.Scalar", "multiply.Tensor", "multiply.Scalar")
def multiply(x: Any, y: Any) -> Tensor:
    return join(*product(*_operands(x, y)))


@complex_rule(
    PATTERN, *(f"{name}.{y}" for name in ("div", "divide", "true_divide") for y in ("Tensor", "Scalar"))
)
@complex_rule(PATTERN, "div.Tensor_mode", "div.Scalar_mode")
def divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None:
        return NotImplemented
    (a, b), (c, d) = _operands(x, y)
    if isinstance(y, complex) or (isinstance(y, Tensor) and y.is_complex()):
        return join(*quotient((a, b), (c, d)))
    return join((a + b * 0) / c, (b - a * 0) / c)  # the zeros spread NaN and set signs as torch does


complex_rule(PATTERN, "subtract.Tensor", "subtract.Scalar")(subtract)


@complex_rule(PATTERN, "reciprocal")
def reciprocal(z: Tensor) -> Tensor:
    return join(*quotient(*_operands(1, z)))


@complex_rule(PATTERN, "_conj", "_conj_physical", "conj_physical", "_conj_copy")
def conjugate(z: Tensor) -> Tensor:
    real, imag = split(z)
    return join(real, -imag)


@complex_rule(PATTERN, "abs")
def magnitude(z: Tensor) -> Tensor:
    return torch.hypot(*split(z))


@complex_rule(PATTERN, "angle")
def angle(z: Tensor) -> Tensor:
    real, imag = split(z)
    return torch.atan2(imag, real)


@complex_rule(PATTERN, "sgn")
def sign(z: Tensor) -> Tensor:
    (real, imag), size = split(z), z.abs()
    size = torch.where(size == 0, 1, size)
    return join(real / size, imag / size)


@PATTERN.rewrites(aten.complex.default)
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    return join_broadcast(real, imag)


@PATTERN.rewrites(aten.polar.default)
def polar(size: Tensor, phase: Tensor) -> Tensor:
    return join(size * phase.cos(), size * phase.sin())


@complex_rule(PATTERN, "eq.Tensor", "eq.Scalar")
def equal(x: Any, y: Any) -> Tensor:
    (a, b), (c, d) = _operands(x, y)
    return (a == c) & (b == d)


@complex_rule(PATTERN, "ne.Tensor", "ne.Scalar")
def not_equal(x: Any, y: Any) -> Tensor:
    return ~equal(x, y)


@complex_rule(PATTERN, "isnan")
def is_nan(z: Tensor) -> Tensor:
    return torch.logical_or(*map(torch.isnan, split(z)))


@complex_rule(PATTERN, "isinf")
def is_infinite(z: Tensor) -> Tensor:
    return torch.logical_or(*map(torch.isinf, split(z)))


@complex_rule(PATTERN, "isfinite")
def is_finite(z: Tensor) -> Tensor:
    return torch.logical_and(*map(torch.isfinite, split(z)))


@complex_rule(PATTERN, "lerp.Tensor", "lerp.Scalar")
def lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    return start + (end - start) * weight
